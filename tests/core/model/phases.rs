//! The end of every history: a calm in which take-backs must stop, and a drain in which all must run that can.

use super::{
    Progress, World,
    facts::{Health, Owner, Pod, Size, State, UNLIMITED, Work},
    seconds,
};

impl World {
    /// Nothing arrives or finishes. Cordoned and dead nodes stay so, and Closed queues too.
    pub(super) fn calm_down(&mut self) {
        self.note("calm", String::new());
        (self.is_calm, self.network.trap) = (true, None);
        for node in 0..self.truth.nodes.len() {
            if self.truth.nodes[node].health == Health::Stalled {
                self.set_health(node, Health::Open);
            }
        }
        for queue in 0..self.truth.queues.len() {
            if self.truth.queues[queue].is_spent {
                self.edit_queue(queue, |queue| queue.is_spent = false);
            }
            if !self.truth.queues[queue].releases() {
                self.edit_queue(queue, |queue| queue.state = State::Open);
            }
        }
        self.pass(seconds(600));
        self.judge(self.every_end_is_counted());
        self.stay_calm(|world| world.pass(seconds(300)));
    }

    /// Nothing may be reclaimed during `spell`, unless a timeout or a lost node has changed what runs.
    pub fn stay_calm(&mut self, spell: impl FnOnce(&mut Self)) {
        let changes = |world: &Self| world.count("start timeout") + world.count("expire");
        let before = (self.count("reclaim"), changes(self));
        spell(self);
        // Guaranteed work that no node takes claims room again after each backoff, and times out only later.
        let may_claim = |queue: usize| self.truth.queues[queue].guaranteed > 0 || self.truth.outranks_a_peer(queue);
        let retries = |it: &Progress| it.work.unplaceable && it.timed_out && may_claim(it.work.queue);
        if self.count("reclaim") > before.0 && changes(self) == before.1 && !self.works.iter().any(retries) {
            self.judge(Err("reclaim cycle: it never ends".into()));
        }
    }

    /// First beside the services, and then without them. In the end nothing may be left charged or held.
    pub fn drain(&mut self) {
        self.note("drain all", String::new());
        self.is_calm = true;
        self.clocks.reset();
        (0..self.truth.nodes.len()).for_each(|node| self.set_health(node, Health::Open));
        self.works.iter_mut().for_each(|progress| progress.work.unplaceable = false);
        self.run_to_the_end();
        let services = (0..self.works.len()).filter(|index| self.works[*index].work.owner == Owner::Service);
        for index in services.collect::<Vec<_>>() {
            self.cancel(index);
        }
        self.run_to_the_end();

        (0..self.works.len()).for_each(|index| self.cancel(index));
        self.pass(seconds(110));
        // Holds do not show in usage, but any that was left would keep out a pod as large as the queue.
        for queue in 0..self.truth.queues.len() {
            self.edit_queue(queue, |queue| queue.state = State::Open);
            let (spec, pool) = (self.truth.queues[queue], self.truth.pool_of(queue));
            let most = spec.quota.each(pool.capacity, u32::min);
            let nodes = self.truth.nodes.iter().filter(|node| Some(node.pool) == spec.pool);
            let size = Size(most.0.min(nodes.map(|node| node.cpus).max().unwrap_or(UNLIMITED)), most.1 % UNLIMITED, 0);
            self.settle(false);
            let probe = self.submit(Work { queue, size, width: 1, ..Work::default() });
            self.settle(false);
            self.cancel(probe);
        }
        self.settle(false);
    }

    /// Whatever runs succeeds, until nothing has run for longer than any backoff.
    fn run_to_the_end(&mut self) {
        for _ in 0..200 {
            self.clocks.reset();
            self.settle(true);
            let may_back_off = self.works.iter().any(|progress| progress.timed_out && !progress.cancelled);
            let has_work = !self.truth.ids(Pod::is_live).is_empty() || self.truth.jobs.values().any(|job| !job.ended);
            if has_work {
                self.pass_until(seconds(if may_back_off { 4000 } else { 200 }), |world| !world.running().is_empty());
            }
            let running = self.running();
            if running.is_empty() || self.fault.is_some() {
                self.judge(self.every_end_is_counted());
                return self.judge(self.nothing_is_stranded());
            }
            running.into_iter().for_each(|id| self.finish(id, true));
        }
        self.judge(Err("livelock: work never runs out".into()));
    }
}

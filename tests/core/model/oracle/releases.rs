//! The rules of release: caps, gangs, launchers and order.

use std::time::Duration;

use super::backlog::Backlog;
use crate::model::{
    World,
    facts::{Node, Owner, Phase, Pod, Size, UNLIMITED},
    manifests::{amounts, queue_id},
    network::Decision,
    require,
};

impl World {
    pub(in crate::model) fn may_release(&self, id: usize) -> Result<(), String> {
        let shown = &self.shown;
        let pod = shown.pods.get(&id).filter(|pod| pod.is_active() && self.is_ready(pod) && !self.is_charged(pod));
        let pod = pod.ok_or(format!("not waiting: p{id} is gone, ended or released, or lacks something"))?;
        let (queue, capacity) = (&shown.queues[pod.queue], shown.pool_of(pod.queue).capacity);
        require!(queue.releases(), "not open: p{id} left a paused or deleted queue");

        let total = |with_it: bool, within: &dyn Fn(usize) -> bool| {
            shown.total(|other| within(other.queue) && (self.is_surely_charged(other) || (with_it && other.id == id)))
        };
        let in_queue = total(true, &|other| other == pod.queue);
        let in_pool = total(true, &|other| shown.share_a_pool(pod.queue, other));
        let mut cost = in_queue.each(total(false, &|other| other == pod.queue), u32::saturating_sub);
        // A claim that is allocated is charged already.
        if pod.claim.as_ref().is_some_and(|name| shown.claims[name].allocated) {
            cost.2 = 0;
        }
        let may_replace = self.work_of(pod).owner == Owner::Service && {
            let is_replaced = |other: &Pod| other.revision != pod.revision || other.is_deleting();
            !self.shown_of(pod.work, |other| self.is_charged(other) && is_replaced(other)).is_empty()
        };
        let quota = if may_replace { queue.with_surge() } else { queue.quota };
        require!(!in_queue.overshoots(quota, cost), "over quota: p{id} makes it {in_queue:?}");
        require!(!in_pool.overshoots(capacity, cost), "over capacity: p{id} makes it {in_pool:?}");
        self.keeps_to_its_budget(pod)?;
        self.nodes_have_room_for(pod)?;
        self.launchers_keep_their_share(pod)?;
        self.is_its_turn(pod, &self.backlogs())
    }

    /// Half of the quota, or else of the pool, and one may always run.
    fn launchers_keep_their_share(&self, pod: &Pod) -> Result<(), String> {
        let is_launcher = |other: &Pod| other.queue == pod.queue && self.work_of(other).is_launcher;
        let others = self.shown.total(|other| is_launcher(other) && other.is_active() && self.is_charged(other)).0;
        let quota = self.shown.queues[pod.queue].quota.0;
        let whole = if quota < UNLIMITED { quota } else { self.shown.pool_of(pod.queue).capacity.0 };
        let is_within = !is_launcher(pod) || others == 0 || (others + pod.size.0) * 2 <= whole;
        require!(is_within, "launchers fill the queue: p{} joins {others} CPUs of them, of {whole}", pod.id);
        Ok(())
    }

    fn is_its_turn(&self, pod: &Pod, backlogs: &[Backlog]) -> Result<(), String> {
        let (id, shown, backlog) = (pod.id, &self.shown, &backlogs[pod.queue]);
        let (queue, pool) = (&shown.queues[pod.queue], shown.pool_of(pod.queue));
        let Some(position) = backlog.units.iter().position(|unit| unit.pods.contains(&id)) else { return Ok(()) };
        let (head, unit) = (&backlog.units[0], &backlog.units[position]);
        let is_due = |after| self.now >= unit.arrival + after && self.may_be_owed(pod.queue, unit.size.0);
        // This very plan may take back a pod that has found no node, and the rest of its Job with it.
        let may_time_out = |other: &Pod| {
            let is_late = self.now >= other.arrival + shown.queues[other.queue].start_timeout;
            other.queue == pod.queue && other.is_active() && self.is_charged(other) && other.node.is_none() && is_late
        };
        if pool.reclaim_after.is_some_and(is_due) || !shown.ids(may_time_out).is_empty() {
            return Ok(());
        }
        if queue.shares {
            return self.is_its_users_turn(pod, unit, backlog);
        }
        // Lent room goes to the shortest first.
        let earlier = (0..position).find(|earlier| self.must_go(backlogs, pod.queue, *earlier));
        if let Some(earlier) = earlier.filter(|earlier| *earlier == 0 || !self.may_borrow(pod)) {
            return Err(format!("out of turn: p{id} went before {:?}, which fits", backlog.units[earlier].pods));
        }
        let has_reserved = self.now >= head.arrival + queue.overtake_for
            && backlog.loose == Size::default()
            && self.is_surely_unblocked(pod.queue, head, backlogs);
        // In a live pool, only the room that is free on the head's own nodes is kept, and they could be any.
        let has_its_room = |(node, free): &(Node, u32)| *free >= node.cpus.min(head.size.0);
        let is_alone = shown.peers(pod.queue).all(|peer| peer == pod.queue || backlogs[peer].units.is_empty());
        let is_all_kept = !pool.live
            || (is_alone
                && self.arriving_cpus(pod.queue) == 0
                && self.free(pod.queue, |_| true).iter().all(has_its_room));
        if position > 0 && has_reserved && is_all_kept {
            let crowds = |within: &dyn Fn(usize) -> bool, cap| {
                let used = shown.total(|other| within(other.queue) && self.is_surely_charged(other));
                (used + head.size + unit.size).overshoots(cap, unit.size)
            };
            let is_crowded = crowds(&|other| other == pod.queue, queue.quota)
                || crowds(&|other| shown.share_a_pool(pod.queue, other), pool.capacity);
            require!(
                !is_crowded || self.may_pass(pod, unit, backlogs),
                "starvation: p{id} took room that was reserved for {:?}",
                head.pods
            );
        }
        Ok(())
    }

    /// `released` is every release of one plan.
    pub(in crate::model) fn gangs_start_whole(&self, released: &[usize]) -> Result<(), String> {
        for pod in released.iter().filter_map(|id| self.shown.pods.get(id)) {
            let Some(size) = self.work_of(pod).gang.filter(|_| !self.started.contains(&(pod.work, pod.round))) else {
                continue;
            };
            let is_there = |other: &Pod| released.contains(&other.id) || (other.is_active() && self.is_charged(other));
            // A Job remembers its successes after their pods are deleted.
            let seen = self.shown_of(pod.work, |other| other.phase == Phase::Succeeded).len();
            let done = seen.max(self.shown.jobs.get(&pod.work).map_or(0, |job| job.succeeded as usize));
            let there = self.shown_of(pod.work, is_there).len() + done;
            require!(there >= size as usize, "part of a gang: p{} starts with {there} of {size}", pod.id);
        }
        Ok(())
    }

    /// The invariant itself, on the API server's pods, just after a release was stored.
    pub(in crate::model) fn truly_within_caps(&self, id: usize, decision: Decision) -> Result<(), String> {
        let (truth, pod) = (&self.truth, &self.truth.pods[&id]);
        if !pod.is_live() {
            return Ok(());
        }
        let total = |within: &dyn Fn(usize) -> bool| {
            let counts = |other: &Pod| other.is_released() && other.counts_until.is_none_or(|until| self.now < until);
            let pods = truth.select(|other| counts(other) && within(other.queue));
            pods.iter().map(|other| other.least).sum::<Size>() + Size(0, 0, truth.sum(&pods).2)
        };
        let shares_a_claim =
            !truth.ids(|other| other.id != id && other.is_released() && other.claim == pod.claim).is_empty();
        let cost = if shares_a_claim { pod.size } else { truth.sum(&[pod]) };
        let used = total(&|queue| queue == pod.queue);
        require!(!used.overshoots(decision.quota, cost), "truly over quota: p{id} made it {used:?}");
        let used = total(&|queue| truth.share_a_pool(pod.queue, queue));
        require!(!used.overshoots(decision.capacity, cost), "truly over capacity: p{id} made it {used:?}");
        Ok(())
    }

    pub(in crate::model) fn truly_in_one_rack(&self, id: usize) -> Result<(), String> {
        let pod = &self.truth.pods[&id];
        // What is left of a gang that was taken back may still be there when it moves.
        if !self.work_of(pod).in_one_rack || self.works[pod.work].taken_back && self.works[pod.work].round == 0 {
            return Ok(());
        }
        let is_fellow =
            |other: &Pod| (other.work, other.round) == (pod.work, pod.round) && other.is_active() && !other.gated;
        let elsewhere = self.truth.ids(|other| is_fellow(other) && (other.rack.is_none() || other.rack != pod.rack));
        require!(elsewhere.is_empty(), "split gang: p{id} is confined to rack {:?}, but not {elsewhere:?}", pod.rack);
        Ok(())
    }

    /// A pod fails for `maxWait` only after it, and never for waiting behind its own workload.
    pub(in crate::model) fn may_expire(&self, id: usize) -> Result<(), String> {
        // The writes are paced, so the pod may have gone since.
        let Some(pod) = self.shown.pods.get(&id) else { return Ok(()) };
        let work = self.work_of(pod);
        let due = self.shown.queues[pod.queue].max_wait.map_or(Duration::MAX, |most| pod.arrival + most);
        let may_fail = self.now >= due && !self.is_charged(pod) && work.owner != Owner::Service;
        require!(may_fail, "early failure: p{id} was not waiting, or not for maxWait");
        let was_released_in_time = |other: &Pod| self.expected.get(&other.id).is_none_or(|at| *at < due);
        let own = self.shown_of(pod.work, |other| other.is_running() && was_released_in_time(other));
        let ran_in_time = self.works[pod.work].seen_running.is_some_and(|since| since < due);
        let waits_for_its_own = work.owner == Owner::Job && work.gang.is_none() && !own.is_empty() && ran_in_time;
        require!(!waits_for_its_own, "failed behind its own: p{id} waited while p{} ran", own[0].id);
        Ok(())
    }

    /// With nothing in flight, usage is the sum of the pods that exist.
    pub(in crate::model) fn usage_agrees(&self) -> Result<(), String> {
        for queue in 0..self.shown.queues.len() {
            let mut got = self.leader.used(&queue_id(queue));
            let pods = got.as_object_mut().unwrap().remove("pods");
            let least = self.shown.select(|pod| pod.queue == queue && self.is_surely_charged(pod));
            let most = self.shown.select(|pod| pod.queue == queue && self.may_be_charged(pod));
            // A shared claim stays allocated for a moment, or a pod is about to stop counting.
            if least.len() < most.len() || self.used(queue) != self.shown.sum(&most) {
                continue;
            }
            let (want, count) =
                (amounts(self.shown.sum(&least)), (!least.is_empty()).then(|| least.len().to_string().into()));
            require!(
                got == want && pods == count,
                "wrong usage: q{queue} is charged {got} and {pods:?} pods, but runs {want}"
            );
        }
        Ok(())
    }
}

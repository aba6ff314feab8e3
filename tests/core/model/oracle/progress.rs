//! The rules that have a time: guarantees are met, every hold ends, and what can run does.

use std::{collections::BTreeMap, time::Duration};

use super::backlog::{Backlog, Unit};
use crate::model::{
    Progress, World,
    facts::{Health, Job, Owner, Pod, Size},
    require, seconds,
};

/// For a retry, and for times that are stored in whole seconds.
const SLACK: Duration = Duration::from_secs(5);

/// The Job controller's pause after as many failures as a Job here may have.
const LONGEST_JOB_BACKOFF: Duration = Duration::from_secs(20);

/// What the leader owes, by rule and pod, and by when. It holds only while the cluster answers at once.
#[derive(Default)]
pub struct Clocks {
    deadlines: BTreeMap<(&'static str, usize), Duration>,
    /// How long the log was when they were last checked.
    checked: usize,
}

impl Clocks {
    pub fn next_deadline(&self) -> Option<Duration> {
        self.deadlines.values().min().copied()
    }

    /// After a disturbance, the leader gets its whole time again.
    pub fn reset(&mut self) {
        self.deadlines.clear();
    }
}

impl World {
    /// For a cluster that has settled.
    pub(in crate::model) fn check_clocks(&mut self) {
        if self.clocks.checked == self.log.len() && self.clocks.deadlines.is_empty() {
            return;
        }
        self.clocks.checked = self.log.len();
        let (backlogs, mut owed) = (self.backlogs(), Vec::new());
        for (queue, backlog) in backlogs.iter().enumerate() {
            let claims = backlog
                .units
                .iter()
                .filter_map(|unit| Some((unit.pods[0], self.time_to_meet(queue, unit, &backlogs)?)));
            owed.extend(claims.map(|(id, time)| (("guarantee withheld", id), time)));
        }
        let holds = self.shown.select(|pod| self.must_be_taken_back(pod));
        // A gang's time runs from the arrival of the member that has waited longest.
        let waits = |other: &Pod| other.is_active() && !self.is_charged(other);
        for pod in holds {
            let debt = match pod.node.and(self.shown_of(pod.work, waits).first()) {
                Some(member) => ("endless hold: a member waits", member.id),
                None => ("endless hold", pod.id),
            };
            owed.push((debt, self.shown.queues[pod.queue].start_timeout));
        }

        let earlier = std::mem::take(&mut self.clocks.deadlines);
        for (debt, time) in owed {
            let deadline = earlier.get(&debt).copied().unwrap_or(self.now + time + SLACK);
            if deadline <= self.now {
                self.judge(Err(format!("{}: p{} has had its {time:?}", debt.0, debt.1)));
            } else {
                self.clocks.deadlines.insert(debt, deadline);
            }
        }
    }

    /// Whether the leader may stop the pod, and it will then go.
    fn can_be_stopped(&self, pod: &Pod) -> bool {
        let (work, pool) = (self.work_of(pod), self.shown.pool_of(pod.queue));
        let is_protected = work.budget.is_some() && pool.override_budgets_after.is_none();
        let has_member_on_dead_node = !self.shown_of(pod.work, |other| self.shown.is_on_dead_node(other)).is_empty();
        (work.is_remade() || pool.reclaim_bare) && !is_protected && !has_member_on_dead_node
    }

    /// The longest that the unit may wait, if it is surely within its guarantee and borrowed work alone is in its way.
    fn time_to_meet(&self, queue: usize, unit: &Unit, backlogs: &[Backlog]) -> Option<Duration> {
        let (shown, backlog) = (&self.shown, &backlogs[queue]);
        let (spec, pool) = (&shown.queues[queue], shown.pool_of(queue));
        let after = pool.reclaim_after.filter(|_| spec.releases())?;
        // Whatever else waits in its queue may go first. Only CPUs are guaranteed.
        let others =
            backlog.units.iter().filter(|other| other.pods != unit.pods && self.may_be_owed(queue, other.size.0));
        let own = backlog.used + backlog.held + backlog.loose + unit.size + others.map(|other| other.size).sum();
        if !own.within(spec.quota) || !own.within(Size::cpus(spec.guaranteed)) {
            return None;
        }
        let must_stay = |pod: &Pod| self.may_be_charged(pod) && !self.can_be_stopped(pod);
        let floor = |peer: usize| {
            let staying = shown.total(|pod| pod.queue == peer && must_stay(pod)).0 + backlogs[peer].held.0;
            staying.max(shown.queues[peer].guaranteed)
        };
        if shown.peers(queue).map(floor).sum::<u32>() > pool.capacity.0 {
            return None;
        }
        if pool.live {
            let is_stalled =
                shown.nodes.iter().any(|node| Some(node.pool) == spec.pool && node.health == Health::Stalled);
            let is_rival =
                |peer: &usize| *peer != queue && (shown.queues[*peer].guaranteed > 0 || shown.outranks_a_peer(*peer));
            let rivals = shown.peers(queue).filter(is_rival).any(|peer| {
                !backlogs[peer].units.is_empty() || backlogs[peer].loose + backlogs[peer].held != Size::default()
            });
            let is_alone = own == backlog.used + unit.size && !rivals && self.arriving_cpus(queue) == 0;
            let stays = |pod: &Pod| must_stay(pod) || shown.queues[pod.queue].guaranteed > 0;
            if is_stalled || !is_alone || !self.fits_nodes(queue, unit, stays) {
                return None;
            }
        }
        let in_pool = shown.select(|pod| shown.share_a_pool(queue, pod.queue) && self.is_charged(pod));
        let grace = |pod: &&Pod| match pool.max_victim_grace {
            Some(most) if pod.is_active() => self.work_of(pod).grace.min(most),
            _ => self.work_of(pod).grace,
        };
        let has_budgets = in_pool.iter().any(|pod| self.work_of(pod).budget.is_some());
        let overriding = pool.override_budgets_after.filter(|_| has_budgets).unwrap_or_default();
        Some(after.max(overriding) + in_pool.iter().map(grace).max().unwrap_or_default())
    }

    /// Whether the pod holds room for nothing: no node takes it, or its gang has a member that waits.
    fn must_be_taken_back(&self, pod: &Pod) -> bool {
        let work = self.work_of(pod);
        let is_stoppable = self.can_be_stopped(pod) && work.budget.is_none() && self.shown.queues[pod.queue].releases();
        let lacks_a_member = work.gang == Some(work.width) && {
            let waiting = self.shown_of(pod.work, |other| other.is_active() && !self.is_charged(other));
            !waiting.is_empty()
        };
        pod.is_active() && !pod.gated && is_stoppable && (pod.node.is_none() || lacks_a_member)
    }

    /// Deletes one pod of a service in a cluster that has settled. Its replacement must get its room, whatever else waits.
    pub fn replace_service_pod(&mut self, id: usize) {
        let pod = Pod::clone(&self.truth.pods[&id]);
        let (work, backlogs) = (*self.work_of(&pod), self.backlogs());
        let taken = |queue: usize| backlogs[queue].used + backlogs[queue].held;
        let is_within_caps = taken(pod.queue).within(self.shown.queues[pod.queue].quota)
            && self.shown.peers(pod.queue).map(taken).sum::<Size>().within(self.shown.pool_of(pod.queue).capacity);
        let node_is_open = self.shown.nodes.get(pod.node.unwrap()).is_none_or(|node| node.health == Health::Open);
        let is_alone = self.shown_of(pod.work, |other| !other.is_running()).is_empty() && self.sent.is_empty();
        let is_plain =
            pod.size == work.size && work.revision == 0 && !work.other_gate && !self.works[pod.work].taken_back;
        let is_owed = is_within_caps && node_is_open && is_alone && is_plain && self.shown.queues[pod.queue].releases();
        // Room that is only borrowed goes to a claim instead, which spares a victim.
        let is_borrowed = taken(pod.queue).0 > self.shown.queues[pod.queue].guaranteed;
        let may_claim = |other: &Progress| {
            let queue = other.work.queue;
            let has_a_right = self.shown.queues[queue].guaranteed > 0 || self.shown.outranks(queue, pod.queue);
            queue != pod.queue && self.shown.share_a_pool(queue, pod.queue) && has_a_right
        };
        let may_be_claimed = self.shown.pool_of(pod.queue).reclaim_after.is_some() && self.works.iter().any(may_claim);
        // kube-scheduler may give the node to a pod that was released long ago.
        let has_rivals = self.shown.pool_of(pod.queue).live && !self.shown.ids(Pod::is_unplaced).is_empty();
        // Other work that has started has as good a right to it.
        let has_started = |it: &Pod| match self.work_of(it).gang {
            Some(_) => self.has_started(it.work),
            None => self.work_of(it).owner == Owner::Service && self.works[it.work].has_lost_a_pod,
        };
        let is_rival =
            |it: &Pod| self.shown.share_a_pool(pod.queue, it.queue) && it.is_active() && it.gated && has_started(it);
        let has_rivals = has_rivals || !self.shown.ids(is_rival).is_empty();
        let is_owed = is_owed && !(is_borrowed && may_be_claimed) && !has_rivals;
        let (before, take_backs) = (self.shown_of(pod.work, Pod::is_running).len(), self.count("reclaim"));
        // A gang that lacks another member too needs room for both at once.
        let is_owed = is_owed && work.gang.is_none_or(|size| before >= size as usize);

        self.note("replace", format!("p{id}"));
        self.delete_pod(id, false);
        self.pass(work.grace + seconds(1));
        let after = self.shown_of(pod.work, |other| other.is_active() && !other.gated).len();
        if is_owed && after < before && !self.works[pod.work].taken_back && self.count("reclaim") == take_backs {
            self.judge(Err(format!("room not returned: the replacement of p{id} still waits")));
        }
    }

    /// Once all has run that will, only what cannot run beside the rest may be left.
    pub(in crate::model) fn nothing_is_stranded(&self) -> Result<(), String> {
        let (shown, backlogs) = (&self.shown, self.backlogs());
        for (index, progress) in self.works.iter().enumerate().filter(|(_, progress)| !progress.cancelled) {
            let (work, job) = (&progress.work, shown.jobs.get(&index).filter(|job| !job.ended));
            require!(!job.is_some_and(|job| job.suspended), "stranded: w{index} is suspended");
            let left = self.shown_of(index, |pod| pod.is_active() && !self.is_charged(pod));
            let size = work.gang.unwrap_or(1) as usize;
            let Some(first) = left.first() else {
                let whole = (0..size).map(|_| work.size + Size(0, 0, 1)).sum();
                let may_back_off = |job: &Job| job.failed > 0 && self.now <= progress.heard + LONGEST_JOB_BACKOFF;
                let has_no_pods =
                    job.is_some_and(|job| !may_back_off(job)) && self.shown_of(index, Pod::is_active).is_empty();
                require!(
                    !has_no_pods || !self.is_within_caps(work.queue, whole),
                    "stranded: the pods of w{index} are refused"
                );
                continue;
            };
            let seen = self.shown_of(index, |pod| self.has_done_its_work(pod)).len();
            let done = seen.max(job.map_or(0, |job| job.succeeded as usize));
            // A member that arrives after its gang has finished begins the next run. A new process cannot tell when that was.
            let done = if first.arrival.max(self.last_restart) > progress.last_success { done % size } else { done };
            let running = self.shown_of(index, |pod| pod.is_active() && self.is_charged(pod)).len();
            let needed = size.saturating_sub(done + running).max(1);
            if left.len() < needed || work.lacks_volume || (work.in_one_rack && running > 0) {
                continue;
            }
            let wanted = shown.sum(&left[..needed]);
            let in_pool: Size = shown.peers(work.queue).map(|peer| backlogs[peer].used).sum();
            let is_launching =
                |pod: &Pod| pod.queue == work.queue && self.work_of(pod).is_launcher && self.is_charged(pod);
            let rolls_out = !self.shown_of(index, |pod| pod.is_running() && pod.revision < first.revision).is_empty();
            let quota = if rolls_out { shown.queues[work.queue].with_surge() } else { shown.queues[work.queue].quota };
            let can_run = (backlogs[work.queue].used + wanted).within(quota)
                && (in_pool + wanted).within(shown.pool_of(work.queue).capacity)
                && self.nodes_take(work.queue, index, needed, |_| true)
                && (!work.is_launcher || shown.ids(is_launching).is_empty());
            require!(!can_run, "stranded: p{} of w{index} fits beside all that still runs", first.id);
        }
        Ok(())
    }

    /// The services that run and could be replaced.
    pub(in crate::model) fn service_pods(&self) -> Vec<usize> {
        self.truth.ids(|pod| pod.is_running() && pod.ready && self.work_of(pod).owner == Owner::Service)
    }
}

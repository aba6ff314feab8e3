//! The rules of taking work back.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::Value;

use crate::model::{
    World,
    facts::{Job, Owner, Pod, Size},
    require,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Means {
    Eviction,
    /// Neither of these asks a PodDisruptionBudget.
    Suspension,
    Deletion,
}

/// The take-backs of one plan.
#[derive(Default)]
pub struct Victims {
    pub pods: BTreeMap<usize, Means>,
    /// Whether each pod's Event says that it was reclaimed, or else that it timed out.
    is_reclaimed: BTreeMap<usize, bool>,
    /// A request failed, so these may be part of one choice and all of another.
    pub is_disturbed: bool,
}

impl Victims {
    pub fn read_event(&mut self, body: &[u8], pod_ids: &BTreeMap<String, usize>) {
        let event: Value = serde_json::from_slice(body).unwrap();
        if let Some(id) = event["involvedObject"]["name"].as_str().and_then(|name| pod_ids.get(name)) {
            self.is_reclaimed.insert(*id, event["reason"] == "Reclaimed");
        }
    }
}

impl World {
    pub(in crate::model) fn judge_victims(&mut self, victims: &Victims) {
        // A pod that is being deleted anyway only has its grace period cut.
        let pods = self.shown.select(|pod| victims.pods.contains_key(&pod.id) && pod.is_active());
        // A victim that was not stopped gets no Event, and is excused by either rule.
        let (reclaimed, timed_out): (Vec<_>, Vec<_>) =
            pods.iter().partition(|pod| victims.is_reclaimed.get(&pod.id).copied().unwrap_or(!self.may_time_out(pod)));
        let mut verdict = pods.iter().try_for_each(|pod| self.may_be_stopped(pod, victims));
        if let Some(early) = timed_out.iter().find(|pod: &&&Pod| !self.may_time_out(pod)) {
            verdict = verdict.and(Err(format!("no timeout: p{} did not fail to start in time", early.id)));
        }
        verdict =
            verdict.and_then(|()| reclaimed.iter().try_for_each(|pod| self.may_reclaim(pod, &reclaimed, victims)));

        let works = |pods: &[&Pod]| pods.iter().map(|pod| pod.work).collect::<BTreeSet<_>>();
        let (reclaimed, timed_out) = (works(&reclaimed), works(&timed_out));
        for (what, works) in [("reclaim", &reclaimed), ("start timeout", &timed_out)] {
            if !works.is_empty() {
                self.note(what, format!("works {works:?}"));
            }
        }
        for work in reclaimed.union(&timed_out) {
            self.works[*work].round += u32::from(!victims.is_disturbed);
            self.works[*work].timed_out |= timed_out.contains(work);
        }
        self.judge(verdict);
    }

    /// The pods that go with this one: its gang, unless that has extra members, which are units of their own.
    fn fellows<'a>(&'a self, pod: &'a Pod) -> Vec<&'a Pod> {
        let work = self.work_of(pod);
        if work.gang.is_some_and(|size| work.width <= size) {
            self.shown_of(pod.work, |other| other.is_active() && self.is_charged(other))
        } else {
            vec![pod]
        }
    }

    fn may_be_stopped(&self, pod: &Pod, victims: &Victims) -> Result<(), String> {
        let (id, work, pool) = (pod.id, self.work_of(pod), self.shown.pool_of(pod.queue));
        require!(work.is_remade() || pool.reclaim_bare, "bare victim: nothing would make p{id} again");
        let is_whole = self
            .fellows(pod)
            .iter()
            .all(|it| victims.pods.contains_key(&it.id) || !self.truth.pods.contains_key(&it.id));
        require!(is_whole || victims.is_disturbed, "split victim: p{id} goes without the rest of its gang");

        let skips_budget =
            |other: &Pod| other.ready && victims.pods.get(&other.id).is_some_and(|by| *by != Means::Eviction);
        let unasked = self.shown_of(pod.work, skips_budget).len() as u32;
        if self.shown.budgets.get(&pod.work).is_some_and(|allowed| unasked > *allowed) {
            let has_yielded =
                pool.override_budgets_after.is_some_and(|after| !self.claimants(pod.queue, after).is_empty());
            require!(has_yielded, "budget broken: {unasked} pods of w{} are stopped against it", pod.work);
        }
        Ok(())
    }

    /// Whether the pod or its gang has had its `startTimeout`, and is not wholly on nodes.
    fn may_time_out(&self, pod: &Pod) -> bool {
        let progress = &self.works[pod.work];
        let timeout = self.shown.queues[pod.queue].start_timeout;
        let Some(size) = progress.work.gang else { return pod.node.is_none() && self.now >= pod.arrival + timeout };
        let placed = self.shown_of(pod.work, |other| other.is_running() && other.ready).len();
        let is_short = placed < size as usize || pod.node.is_none();
        is_short && self.now >= progress.submitted + timeout
    }

    /// The waiting pods of the pool that may be within their guarantee or outrank this queue, and whose work has waited this long.
    pub(super) fn claimants(&self, queue: usize, waited: Duration) -> Vec<&Pod> {
        self.shown.select(|pod| {
            let progress = &self.works[pod.work];
            // A release that shows late may have been a claimant's when the victims were chosen.
            let waits = pod.is_active() && pod.gated && self.shown.queues[pod.queue].releases();
            let own = self
                .shown
                .total(|other| other.queue == pod.queue && other.is_running() && !self.works[other.work].taken_back);
            let is_owed =
                own.0 + pod.size.0 <= self.shown.queues[pod.queue].guaranteed || self.shown.outranks(pod.queue, queue);
            self.shown.share_a_pool(queue, pod.queue) && waits && is_owed && self.now >= progress.submitted + waited
        })
    }

    fn may_reclaim(&self, pod: &Pod, reclaimed: &[&Pod], victims: &Victims) -> Result<(), String> {
        let (id, shown) = (pod.id, &self.shown);
        let after = shown.pool_of(pod.queue).reclaim_after.ok_or("no reclaim: the pool does not ask for it")?;
        require!(
            !self.claimants(pod.queue, after).is_empty(),
            "no claimant: none within a guarantee has waited {after:?}"
        );

        // The victims may have been chosen just before a refusal came in.
        let was_charged = |other: &Pod| self.is_charged(other) || self.refused.get(&other.id) == Some(&self.now);
        let charged = shown.total(|other| other.queue == pod.queue && other.is_active() && was_charged(other)).0;
        let own: Vec<_> = reclaimed.iter().filter(|other| other.queue == pod.queue).collect();
        // Every victim but the last must leave the queue over its guarantee.
        let whole = |victim: &Pod| {
            let is_fellow = |other: &&&&Pod| {
                other.id == victim.id || (other.work == victim.work && self.work_of(victim).gang.is_some())
            };
            own.iter().filter(is_fellow).map(|other| other.size.0).sum::<u32>()
        };
        let taken: u32 = own.iter().map(|victim| victim.size.0).sum();
        let before_last =
            if victims.is_disturbed { 0 } else { taken - own.iter().map(|victim| whole(victim)).max().unwrap() };
        let is_borrowed = charged > shown.queues[pod.queue].guarantee() + before_last;
        require!(is_borrowed, "guaranteed victim: q{} runs {charged} CPUs, and loses {taken}", pod.queue);

        let could_be_spared = !victims.is_disturbed && self.could_be_spared(pod, reclaimed);
        require!(!could_be_spared, "needless victim: every claim fits with p{id} left running");
        Ok(())
    }

    /// Whether all that may be claimed would fit beside this victim, once the others have gone.
    fn could_be_spared(&self, pod: &Pod, reclaimed: &[&Pod]) -> bool {
        let (shown, pool, backlogs) = (&self.shown, self.shown.pool_of(pod.queue), self.backlogs());
        let is_spared =
            |other: &Pod| other.id == pod.id || (other.work == pod.work && self.work_of(pod).gang.is_some());
        let goes = |other: &Pod| reclaimed.iter().any(|victim| victim.id == other.id) && !is_spared(other);
        let claimants = self.claimants(pod.queue, Duration::ZERO);
        let (mut needed, mut staying) = (Size::default(), Size::default());
        for peer in shown.peers(pod.queue) {
            let mut claims =
                shown.sum(&claimants.iter().copied().filter(|other| other.queue == peer).collect::<Vec<_>>());
            if !shown.outranks_a_peer(peer) {
                claims.0 = claims.0.min(shown.queues[peer].guaranteed);
            }
            needed = needed + claims + backlogs[peer].held;
            let gone: Size =
                shown.select(|other| other.queue == peer && goes(other)).iter().map(|other| other.size).sum();
            staying = staying + backlogs[peer].used.each(gone, u32::saturating_sub);
        }
        let on_nodes = needed.0 + self.arriving_cpus(pod.queue);
        let a_node_has_room =
            !pool.live || self.free(pod.queue, |other| !goes(other)).iter().any(|(_, free)| *free >= on_nodes);
        let may_need_its_rack = pool.live && claimants.iter().any(|claimant| self.work_of(claimant).in_one_rack);
        (staying + needed).within(pool.capacity) && a_node_has_room && !may_need_its_rack
    }

    /// A Job's count of failures holds only pods that something other than a take-back has ended.
    pub(in crate::model) fn no_failure_is_ours(&self, work: usize, job: Job) -> Result<(), String> {
        let harmed = self.works[work].harmed.len();
        require!(
            job.failed as usize <= harmed,
            "backoffLimit spent: w{work} counts {} failures of {harmed}",
            job.failed
        );
        Ok(())
    }

    /// A pod that outlived its take-back has its finalizer again, and every success of one that was not stopped is counted.
    pub(in crate::model) fn every_end_is_counted(&self) -> Result<(), String> {
        for (work, job) in self.truth.jobs.iter().filter(|(_, job)| !job.ended) {
            let progress = &self.works[*work];
            let untracked = self.truth.ids(|pod| pod.work == *work && pod.is_active() && !pod.tracked);
            require!(untracked.is_empty(), "end not counted: {untracked:?} run on without their Job's finalizer");
            let successes =
                progress.succeeded.iter().filter(|id| !progress.stopped.contains(id) && !progress.harmed.contains(id));
            let (successes, counted) = (successes.count(), job.succeeded as usize);
            let is_counted =
                progress.work.owner == Owner::Job && counted >= successes.min(progress.work.completions as usize);
            require!(is_counted, "end not counted: w{work} counts {counted} of {successes} successes");
        }
        Ok(())
    }
}

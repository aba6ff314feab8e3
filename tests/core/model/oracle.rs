//! The rules of release, recomputed from nothing each time.
//!
//! A decision is judged on what the core had been shown, and its effect on the truth. Where the rules leave a choice,
//! such as how much a gang that has lost members holds, a bound is taken that excuses every permitted one.

use std::{cmp::Reverse, time::Duration};

use super::{
    Progress, World,
    facts::{Phase, Pod, Size},
    leader::Flight,
    require,
};
use crate::wire::NAMESPACE;

/// The longest that a refused release may be left alone.
const RETRY: Duration = Duration::from_secs(30);
const COMEBACK: Duration = Duration::from_secs(30);

/// A pod, or a whole gang that has not started.
pub struct Unit {
    pub pods: Vec<usize>,
    pub size: Size,
    pub arrival: Duration,
    priority: u32,
}

#[derive(Default)]
pub struct Backlog {
    /// In order, without what can never fit.
    pub units: Vec<Unit>,
    /// Waiting pods whose place the rules do not fix: the rest of a started gang, extras, returning victims.
    pub loose: Size,
    /// The most that may be kept for lost members and returning victims.
    held: Size,
    used: Size,
}

impl World {
    pub(super) fn is_charged(&self, pod: &Pod) -> bool {
        pod.is_released() || self.sent.contains_key(&pod.id)
    }

    fn shown_of(&self, work: usize, wanted: impl Fn(&Pod) -> bool) -> Vec<&Pod> {
        self.shown.pods.values().map(AsRef::as_ref).filter(|pod| pod.work == work && wanted(pod)).collect()
    }

    fn can_ever_fit(&self, queue: usize, pods: usize, size: Size) -> bool {
        let queue = &self.shown.queues[queue];
        size.within(queue.quota)
            && (!queue.pooled || size.within(self.shown.pool.capacity))
            && self.shown.nodes_can_hold(pods, size.0)
    }

    pub(super) fn backlog(&self, queue: usize) -> Backlog {
        let mut backlog = Backlog::default();
        let mut waiting = std::collections::BTreeMap::<usize, Vec<&Pod>>::new();
        for pod in self.shown.pods.values().filter(|pod| pod.queue == queue) {
            if self.is_charged(pod) {
                backlog.used = backlog.used + pod.size;
            } else if pod.is_active() {
                waiting.entry(pod.work).or_default().push(pod);
            }
        }
        let started = |work| self.started.range((work, 0)..(work + 1, 0)).next().is_some();
        for (index, pods) in waiting {
            let (progress, total) = (&self.works[index], |pods: &[&Pod]| pods.iter().map(|pod| pod.size).sum::<Size>());
            let unit = |pods: &[&Pod]| Unit {
                pods: pods.iter().map(|pod| pod.id).collect(),
                size: total(pods),
                arrival: pods[pods.len() - 1].arrival,
                priority: progress.work.priority,
            };
            let shy = pods.iter().any(|pod| self.refused.get(&pod.id).is_some_and(|at| self.now < *at + RETRY));
            let ready: Vec<_> = pods.iter().copied().filter(|pod| !pod.other_gate).collect();
            match progress.work.gang.map(|size| size as usize) {
                _ if shy || progress.taken_back => backlog.loose = backlog.loose + total(&pods),
                Some(size) if started(index) || pods.len() > size => backlog.loose = backlog.loose + total(&pods),
                Some(size) => backlog.units.extend((ready.len() == size).then(|| unit(&ready))),
                None => backlog.units.extend(ready.chunks(1).map(unit)),
            }
        }
        backlog.units.retain(|unit| self.can_ever_fit(queue, unit.pods.len(), unit.size));
        backlog.units.sort_by_key(|unit| (Reverse(unit.priority), unit.arrival));
        for (index, progress) in self.works.iter().enumerate() {
            let Some(size) = progress.work.gang.filter(|_| progress.work.queue == queue && started(index)) else {
                continue;
            };
            if self.now < progress.heard + self.shown.queues[queue].start_timeout {
                let present = self
                    .shown_of(index, |pod| pod.phase == Phase::Succeeded || (pod.is_active() && self.is_charged(pod)));
                backlog.held = backlog.held + (present.len()..size as usize).map(|_| progress.largest).sum();
            }
        }
        backlog
    }

    fn backlogs(&self) -> Vec<Backlog> {
        (0..self.shown.queues.len()).map(|queue| self.backlog(queue)).collect()
    }

    /// Whether the rules leave no cause at all for this unit to wait.
    fn must_go(&self, backlogs: &[Backlog], queue: usize, position: usize) -> bool {
        let claimed = |index: usize, patience: Duration| {
            let Backlog { units, loose, held, used } = &backlogs[index];
            let head = units.first().filter(|head| self.now >= head.arrival + patience);
            let reserved = head.filter(|_| (index, position) != (queue, 0)).map(|head| head.size);
            *used + *held + *loose + reserved.unwrap_or_default()
        };
        let (spec, pool, size) = (&self.shown.queues[queue], &self.shown.pool, backlogs[queue].units[position].size);
        let members = self.shown.queues.iter().enumerate().filter(|(_, other)| other.pooled);
        let in_pool = members.map(|(index, other)| {
            let Backlog { units, used, .. } = &backlogs[index];
            let owed = units.first().is_some_and(|head| (*used + head.size).0 <= other.guaranteed);
            let claim = claimed(index, if owed { Duration::ZERO } else { other.overtake_for });
            // A queue's guarantee is not lent while a Job that it lost whole is on its way back.
            let returning = |victim: &Progress| victim.taken_back && self.now <= victim.heard + COMEBACK;
            let kept = self.works.iter().any(|victim| victim.work.queue == index && returning(victim));
            claim + Size(if kept { other.guaranteed.saturating_sub(used.0) } else { 0 }, 0)
        });
        let in_pool: Size = in_pool.sum();
        let spoken_for = || in_pool.0 - backlogs.iter().map(|backlog| backlog.used.0).sum::<u32>();
        spec.is_open()
            && (claimed(queue, spec.overtake_for) + size).within(spec.quota)
            && (!spec.pooled || (in_pool + size).within(pool.capacity))
            && (pool.nodes.is_none() || self.a_node_surely_has(size.0 + spoken_for()))
    }

    pub(super) fn nothing_waits_in_vain(&self) -> Result<(), String> {
        let backlogs = self.backlogs();
        for (queue, backlog) in backlogs.iter().enumerate() {
            for (position, unit) in backlog.units.iter().enumerate() {
                require!(!self.must_go(&backlogs, queue, position), "idle: {:?} fits in q{queue} but waits", unit.pods);
            }
        }
        Ok(())
    }

    /// `batch` is every release of this plan.
    pub(super) fn may_release(&self, id: usize, batch: &[usize]) -> Result<(), String> {
        let pod = self.shown.pods.get(&id).filter(|pod| pod.is_active() && !pod.other_gate && !self.is_charged(pod));
        let pod = pod.ok_or(format!("not waiting: p{id} is gone, ended, gated by another or released already"))?;
        let (queue, backlogs) = (&self.shown.queues[pod.queue], self.backlogs());
        require!(queue.is_open(), "not open: p{id} left a paused or deleted queue");
        let members = backlogs.iter().zip(&self.shown.queues).filter(|(_, other)| other.pooled);
        let in_pool: Size = members.map(|(backlog, _)| backlog.used).sum();
        let (backlog, capacity) =
            (&backlogs[pod.queue], if queue.pooled { self.shown.pool.capacity } else { Size::ANY });
        require!(
            !(backlog.used + pod.size).overshoots(queue.quota, pod.size),
            "over quota: p{id} on {:?}",
            backlog.used
        );
        require!(!(in_pool + pod.size).overshoots(capacity, pod.size), "over capacity: p{id} on {in_pool:?}");

        self.nodes_have_room_for(pod)?;

        if let Some(size) = self.works[pod.work].work.gang.filter(|_| !self.started.contains(&(pod.work, pod.round))) {
            let there = self.shown_of(pod.work, |other| batch.contains(&other.id) || other.phase == Phase::Succeeded);
            require!(there.len() >= size as usize, "part of a gang: p{id} starts with {} of {size}", there.len());
        }

        let Some(position) = backlog.units.iter().position(|unit| unit.pods.contains(&id)) else { return Ok(()) };
        if let Some(earlier) = (0..position).find(|earlier| self.must_go(&backlogs, pod.queue, *earlier)) {
            return Err(format!("out of turn: p{id} went before {:?}, which fits", backlog.units[earlier].pods));
        }
        let (head, size) = (&backlog.units[0], backlog.units[position].size);
        if position > 0 && backlog.loose == Size::default() && self.now >= head.arrival + queue.overtake_for {
            let crowds = |used: Size, cap| (used + head.size + size).overshoots(cap, size);
            let crowded = crowds(backlog.used, queue.quota) || crowds(in_pool, capacity);
            require!(!crowded, "starvation: p{id} took room that was reserved for {:?}", head.pods);
        }
        Ok(())
    }

    /// The invariant itself, on the API server's pods, just after a release was stored.
    pub(super) fn truly_within_caps(&self, flight: &Flight) -> Result<(), String> {
        let pod = &self.truth.pods[&flight.pod];
        let total = |counts: &dyn Fn(usize) -> bool| -> Size {
            self.truth.pods.values().filter(|pod| pod.is_released() && counts(pod.queue)).map(|pod| pod.least).sum()
        };
        if !pod.is_live() {
            return Ok(());
        }
        let used = total(&|queue| queue == pod.queue);
        require!(!used.overshoots(flight.quota, pod.size), "truly over quota: p{} made it {used:?}", pod.id);
        let pooled = |queue: usize| self.truth.queues[queue].pooled;
        let used = total(&pooled);
        let over = pooled(pod.queue) && used.overshoots(flight.capacity, pod.size);
        require!(!over, "truly over capacity: p{} made it {used:?}", pod.id);
        Ok(())
    }

    /// With nothing in flight, usage is the sum of the pods that exist.
    pub(super) fn books_agree(&self) -> Result<(), String> {
        for queue in 0..self.truth.queues.len() {
            let want = self.truth.total(|pod| pod.queue == queue && pod.is_released()).json();
            let mut got = self.core.used(NAMESPACE, &format!("q{queue}"));
            let pods = got.as_object_mut().unwrap().remove("pods");
            let agree = got == want && pods.is_some() == want.get("cpu").is_some();
            require!(agree, "wrong books: q{queue} is charged {got} and {pods:?} pods, but runs {want}");
        }
        Ok(())
    }

    /// Once all else has run, only what never can may be left.
    pub(super) fn nothing_is_stranded(&self) -> Result<(), String> {
        for (index, progress) in self.works.iter().enumerate() {
            let left = self.shown_of(index, Pod::is_active);
            let done = self.shown_of(index, |pod| pod.phase == Phase::Succeeded).len();
            let size = progress.work.gang.unwrap_or(1) as usize;
            // A member that arrives after its gang has finished begins the next run.
            let next_run = left.first().is_some_and(|pod| pod.arrival > progress.last_success);
            let needed = size.saturating_sub(if next_run { done % size } else { done }).max(1);
            let runnable = left.len() >= needed && {
                self.can_ever_fit(progress.work.queue, needed, left[..needed].iter().map(|pod| pod.size).sum())
            };
            require!(!runnable, "stranded: p{} of w{index} waits in an empty cluster", left[0].id);
            let suspended = self.truth.jobs.get(&index).is_some_and(|job| job["spec"]["suspend"] == true);
            require!(!suspended || progress.succeeded == progress.work.completions, "stranded: w{index} is suspended");
        }
        Ok(())
    }
}

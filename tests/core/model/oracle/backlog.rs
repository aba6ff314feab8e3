//! Each queue's line, and the most that may be kept from it.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use crate::model::{
    World,
    facts::{Claims, Owner, Pod, Size, State},
};

/// The longest that a refused release may be left alone.
const RETRY: Duration = Duration::from_secs(30);
/// The longest that a take-back keeps anything waiting for its victim.
pub const COMEBACK: Duration = Duration::from_secs(30);
/// How long the room of a service's pod is held for its replacement.
const REPLACEMENT_WAIT: Duration = Duration::from_secs(10);
const DEFAULT_START_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// A pod, or a whole gang that has not started.
#[derive(Clone)]
pub struct Unit {
    pub pods: Vec<usize>,
    pub work: usize,
    pub size: Size,
    /// Its timers run from this.
    pub arrival: Duration,
    /// Its launcher's arrival, or else its own.
    place: Duration,
    priority: u32,
}

#[derive(Default)]
pub struct Backlog {
    /// In order, without what can never fit.
    pub units: Vec<Unit>,
    /// Waiting pods whose place the rules do not fix: replacements, a gang's extra members, returning victims.
    pub loose: Size,
    /// The most that may be kept for lost pods.
    pub held: Size,
    /// The most that the queue may be charged.
    pub used: Size,
}

impl World {
    pub(super) fn backlogs(&self) -> Vec<Backlog> {
        (0..self.shown.queues.len()).map(|queue| self.backlog(queue)).collect()
    }

    fn backlog(&self, queue: usize) -> Backlog {
        let mut backlog = Backlog { held: self.held(queue), used: self.used(queue), ..Backlog::default() };
        let mut waiting = BTreeMap::<usize, Vec<&Pod>>::new();
        for pod in self.shown.select(|pod| pod.queue == queue && pod.is_active() && !self.is_charged(pod)) {
            waiting.entry(pod.work).or_default().push(pod);
        }
        for (index, pods) in waiting.into_iter().filter(|(index, _)| !self.works[*index].work.lacks_volume) {
            match self.units(index, &pods) {
                Some(units) => backlog.units.extend(units),
                None => backlog.loose = backlog.loose + self.shown.sum(&pods),
            }
        }
        backlog.units.retain(|unit| self.is_within_caps(queue, unit.size) && self.fits_nodes(queue, unit, |_| false));
        backlog.units.sort_by_key(|unit| (Reverse(unit.priority), unit.place, unit.arrival));
        backlog
    }

    /// A claim stays charged until it is deallocated, which may show after its pod has gone.
    pub(super) fn used(&self, queue: usize) -> Size {
        let pods = self.shown.select(|pod| pod.queue == queue && self.may_be_charged(pod));
        let is_used = |name: &String| pods.iter().any(|pod| pod.claim.as_ref() == Some(name));
        let claims = self.shown.claims.iter().filter(|(_, claim)| self.works[claim.work].work.queue == queue);
        let left_over = claims.filter(|(name, claim)| claim.allocated && !is_used(name)).count();
        let unseen =
            pods.iter().filter_map(|pod| pod.claim.as_ref()).filter(|name| !self.shown.claims.contains_key(*name));
        self.shown.sum(&pods) + Size(0, 0, (left_over + unseen.count()) as u32)
    }

    /// Whether nothing but room keeps the pod back.
    pub(super) fn is_ready(&self, pod: &Pod) -> bool {
        let work = self.work_of(pod);
        let claim = pod.claim.as_ref().and_then(|name| self.shown.claims.get(name));
        !pod.other_gate
            && !work.lacks_volume
            && (work.claims == Claims::None || claim.is_some_and(|claim| !claim.deleting))
    }

    pub(super) fn has_started(&self, work: usize) -> bool {
        self.started.range((work, 0)..(work + 1, 0)).next().is_some()
    }

    /// The units that a work's waiting pods make up. `None` if the rules do not fix their place.
    fn units(&self, index: usize, pods: &[&Pod]) -> Option<Vec<Unit>> {
        let progress = &self.works[index];
        let work = &progress.work;
        let is_shy = pods.iter().any(|pod| self.refused.get(&pod.id).is_some_and(|at| self.now < *at + RETRY));
        let may_replace = work.owner == Owner::Service && (progress.has_lost_a_pod || work.revision > 0);
        // Whether a second launcher may go depends on how its share is reckoned, and is judged when one does.
        let is_launching = |pod: &Pod| pod.queue == work.queue && self.work_of(pod).is_launcher && self.is_charged(pod);
        let may_exceed_share = work.is_launcher && !self.shown.ids(is_launching).is_empty();
        // It is out of the line from its maxWait on, though the write that fails it may come later.
        let most = self.shown.queues[work.queue].max_wait.filter(|_| work.owner != Owner::Service);
        let may_be_failed = most.is_some_and(|most| self.now >= pods[0].arrival + most);
        if is_shy || may_be_failed || progress.taken_back || may_replace || may_exceed_share {
            return None;
        }
        if self.shown.queues[work.queue].is_spent {
            return (!self.may_go_on(index)).then(Vec::new);
        }
        let launcher = match work.owner {
            Owner::Launcher(launcher) if !self.works[launcher].taken_back => {
                Some(self.shown_of(launcher, Pod::is_running).first()?.arrival)
            }
            Owner::Launcher(_) => return None,
            _ => None,
        };
        let unit = |pods: &[&Pod]| {
            let arrival = pods[pods.len() - 1].arrival;
            Unit {
                pods: pods.iter().map(|pod| pod.id).collect(),
                work: index,
                size: self.shown.sum(pods),
                arrival,
                place: launcher.unwrap_or(arrival),
                priority: work.priority,
            }
        };
        let ready: Vec<_> = pods.iter().copied().filter(|pod| self.is_ready(pod)).collect();
        let is_under_way = || self.has_started(index) || !self.shown_of(index, |pod| self.is_charged(pod)).is_empty();
        match work.gang.map(|size| size as usize) {
            Some(size) if pods.len() > size || is_under_way() => None,
            Some(size) => Some(Vec::from_iter((ready.len() == size).then(|| unit(&ready)))),
            None => Some(ready.chunks(1).map(unit).collect()),
        }
    }

    fn held(&self, queue: usize) -> Size {
        let (spec, mut held) = (&self.shown.queues[queue], Size::default());
        let start_timeout = if spec.state == State::Deleted { DEFAULT_START_TIMEOUT } else { spec.start_timeout };
        for (index, progress) in self.works.iter().enumerate().filter(|(_, progress)| progress.work.queue == queue) {
            let work = &progress.work;
            let (size, patience) = match work.gang {
                Some(size) if self.has_started(index) => (size, start_timeout),
                None if work.owner == Owner::Service && progress.has_lost_a_pod => (work.width, REPLACEMENT_WAIT),
                _ => continue,
            };
            // The time of a pod that nothing confirms as gone begins when it stops counting.
            let has_leavers = !self.shown_of(index, Pod::is_deleting).is_empty();
            if self.now < progress.heard + patience || has_leavers {
                let is_present = |pod: &Pod| self.has_done_its_work(pod) || (pod.is_active() && self.is_charged(pod));
                let each = progress.largest + Size(0, 0, (work.claims != Claims::None).into());
                // A new process takes a pod that it finds leaving for lost, though its replacement may run already.
                let may_be_doubled =
                    work.owner == Owner::Service && self.now < self.last_restart + work.grace + patience;
                // A rollout deletes a pod whose successor runs already, which looks like any other loss. And a
                // pod that was shrunk leaves too little room for its replacement to take over.
                let present = if work.revision > 0 || progress.was_shrunk || may_be_doubled {
                    0
                } else {
                    self.shown_of(index, is_present).len()
                };
                held = held + (present..size as usize + work.revision as usize).map(|_| each).sum();
            }
        }
        held
    }
}

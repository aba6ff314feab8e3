//! Ends the holds that nothing else would end: `startTimeout`, `maxWait`, and a preemption that was left half done.

use std::time::Duration;

use super::{
    Scheduler,
    backlog::obstacles::Obstacle,
    decision::{Cause, Decision, Overdue, TakeBack},
    protection::{Guard, Protection},
    scope::{is_paused, rules_of},
    take_back::{Chosen, goes_by_suspension},
    unit::Topology,
};
use crate::{
    api::{flavor::MOST_FLAVORS, marks::Requeue, time::Moment},
    index::{
        Index,
        gangs::{Gang, GangKey},
        pods::{Entry, Placement, PodKey, Role},
        timers::Timers,
    },
};

const FIRST_BACKOFF: Duration = Duration::from_secs(30);
const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);
const REMEMBERED_DOMAINS: usize = 16;
/// When overdue work is looked at again that cannot be taken back now, and that nothing would recreate.
const RETRY_PROTECTED: Duration = Duration::from_secs(10);
const RETRY_BARE: Duration = Duration::from_secs(3600);
/// A write that the watch has not shown after so long is sent again.
const RETRY_UNMARK: Duration = Duration::from_secs(5);
const RETRY_EXPIRY: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum Check {
    /// A released pod that has no node.
    Pod(PodKey),
    /// A gang with members that have no node, or that wait.
    Gang(GangKey),
    /// When a gang with a member that waits must be whole. It is apart, so that it puts off no check of another member.
    Whole(GangKey),
    /// A pod with the mark of a preemption that is not under way.
    Mark(PodKey),
}

#[derive(Debug, Default)]
pub(super) struct Timeouts {
    checks: Timers<Check>,
    /// When each pod will have waited its queue's `maxWait`.
    expiries: Timers<PodKey>,
}

fn is_wrongly_marked(index: &Index, entry: &Entry) -> bool {
    entry.pod.preempted && entry.pod.deleting().is_none() && entry.stopping_until <= index.now()
}

fn is_overdue(entry: &Entry) -> bool {
    entry.standing.role == Role::Running && entry.standing.placement == Placement::Overdue
}

/// When the pod will have waited too long. The time in which its own workload runs does not count, unless its gang lacks it:
/// the members that run wait for it, and not the other way round.
fn expiry(index: &Index, entry: &Entry) -> Option<Moment> {
    let can_expire = entry.standing.role == Role::Waiting && !entry.pod.profile.is_service;
    let most = can_expire.then(|| rules_of(index, &entry.standing.queue).spec.max_wait)??;
    if index.dependency_of(entry).is_some() || entry.pod.details().has_unread_owners {
        return None;
    }
    let is_missed = index.gang_of(entry).is_some_and(|gang| gang.missed_since().is_some() && !gang.running.is_empty());
    let last_ran = match index.workload_of(entry).filter(|_| !is_missed) {
        Some(workload) if workload.is_charged() => index.now(),
        workload => workload.map(|workload| workload.last_ran).unwrap_or_default(),
    };
    Some(index.ready_since(entry).max(last_ran) + most.0)
}

/// When a gang that runs in part must be whole again. With no member waiting, none may ever come, and the rest are left to run.
fn whole_by(index: &Index, key: &GangKey, gang: &Gang) -> Option<Moment> {
    Some(gang.started_at?.max(gang.missed_since()?) + index.start_timeout(&key.queue_id()))
}

impl Timeouts {
    pub(super) fn pod_changed(&mut self, index: &Index, pod: PodKey) {
        let entry = index.pod(pod);
        self.expiries.set(&pod, entry.and_then(|entry| expiry(index, entry)));
        let is_marked = entry.is_some_and(|entry| is_wrongly_marked(index, entry));
        for (check, applies) in [(Check::Pod(pod), entry.is_some_and(is_overdue)), (Check::Mark(pod), is_marked)] {
            if applies {
                self.check_soon(check, index.now());
            } else {
                self.checks.set(&check, None);
            }
        }
    }

    pub(super) fn gang_changed(&mut self, index: &Index, key: &GangKey) {
        let (check, gang) = (Check::Gang(key.clone()), index.gang(key));
        let deadline = gang.and_then(|gang| whole_by(index, key, gang));
        self.checks.set(&Check::Whole(key.clone()), deadline.filter(|deadline| *deadline > index.now()));
        if deadline.is_some_and(|deadline| deadline <= index.now()) {
            self.check_soon(check, index.now());
        } else if gang.is_none_or(|gang| gang.unplaced == 0) {
            self.checks.set(&check, None);
        }
    }

    /// Unless a check is due already, or has just been put off.
    fn check_soon(&mut self, check: Check, now: Moment) {
        if self.checks.get(&check).is_none() {
            self.checks.set(&check, Some(now));
        }
    }

    /// The rules have changed, so what was put off is looked at again.
    pub(super) fn check_again(&mut self, index: &Index, entry: &Entry) {
        self.checks.set(&Check::Pod(entry.key), None);
        if let Some(gang) = entry.standing.gang.as_deref() {
            self.checks.set(&Check::Gang(gang.clone()), Some(index.now()));
        }
        self.pod_changed(index, entry.key);
    }

    pub(super) fn next_check(&self) -> Option<Moment> {
        self.checks.next()
    }
}

impl Scheduler {
    pub fn next_expiry(&self) -> Option<Moment> {
        self.timeouts.expiries.next()
    }

    /// A pod that has waited its queue's `maxWait`. It must be passed to [`Self::expired`].
    pub fn next_overdue<'a>(&mut self, index: &'a Index) -> Option<&'a Entry> {
        loop {
            let pod = self.timeouts.expiries.pop_due(index.now())?;
            let Some((entry, due)) = index.pod(pod).and_then(|entry| Some((entry, expiry(index, entry)?))) else {
                continue;
            };
            let held_until = self.backlog.obstacles.leaving_until(pod).unwrap_or_default();
            if due.max(held_until) <= index.now() {
                return Some(entry);
            }
            self.timeouts.expiries.set(&pod, Some(due.max(held_until)));
        }
    }

    /// The pod is being failed. If it still waits after a while, the write was lost, and it may be released again. So this
    /// gives the time after which that write must not be sent.
    pub fn expired(&mut self, index: &Index, pod: PodKey) -> Moment {
        let retry = index.now() + RETRY_EXPIRY;
        self.hold(index, pod, Obstacle::Leaving, retry);
        self.timeouts.expiries.set(&pod, Some(retry));
        index.now() + RETRY_EXPIRY * 2 / 3
    }

    /// Makes one check that is due. `None` if there is none, and `Some(None)` if nothing came of it.
    pub(super) fn check_timeout(&mut self, index: &Index) -> Option<Option<Decision>> {
        let check = self.timeouts.checks.pop_due(index.now())?;
        Some(match &check {
            Check::Mark(pod) => index.pod(*pod).filter(|entry| is_wrongly_marked(index, entry)).map(|_| {
                self.timeouts.checks.set(&check, Some(index.now() + RETRY_UNMARK));
                Decision::Unmark(*pod)
            }),
            Check::Pod(pod) => index.pod(*pod).and_then(|entry| self.check_pod(index, entry)),
            Check::Gang(key) | Check::Whole(key) => index.gang(key).and_then(|gang| self.check_gang(index, key, gang)),
        })
    }

    fn check_pod(&mut self, index: &Index, entry: &Entry) -> Option<Decision> {
        // A member that its gang cannot do without is judged with the gang.
        let is_needed = index.gang_of(entry).is_some_and(|gang| needs_placed(gang, entry));
        if let Some(gang) = entry.standing.gang.as_deref().filter(|_| is_needed) {
            self.timeouts.check_soon(Check::Gang(gang.clone()), index.now());
            return None;
        }
        // Without a Queue, a pod holds nothing.
        if !is_overdue(entry) || entry.standing.queue.name.is_empty() {
            return None;
        }
        let overdue = Overdue::Pod { timeout: index.start_timeout(&entry.standing.queue) };
        self.take_back_overdue(index, Check::Pod(entry.key), entry, vec![entry.key], overdue)
    }

    fn check_gang(&mut self, index: &Index, key: &GangKey, gang: &Gang) -> Option<Decision> {
        let (name, timeout) = (key.id.name.clone(), index.start_timeout(&key.queue_id()));
        let (check, mut running) = (Check::Gang(key.clone()), index.pods(&gang.running));
        let (first, overdue) = match running.find(|entry| is_overdue(entry) && needs_placed(gang, entry)) {
            Some(first) => (
                first,
                Overdue::GangUnplaced { gang: name, unplaced: gang.unplaced, running: gang.running.len(), timeout },
            ),
            None => {
                let deadline = whole_by(index, key, gang)?;
                // An administrator who pauses a queue means to stop nothing that runs.
                if deadline > index.now() || is_paused(index, &key.queue_id()) {
                    let ahead = Some(deadline).filter(|deadline| *deadline > index.now());
                    self.timeouts.checks.set(&Check::Whole(key.clone()), ahead);
                    return None;
                }
                (
                    index.pods(&gang.running).next()?,
                    Overdue::GangIncomplete { gang: name, vacant: gang.vacant, timeout },
                )
            }
        };
        self.take_back_overdue(index, check, first, gang.running.iter().copied().collect(), overdue)
    }

    fn take_back_overdue(
        &mut self,
        index: &Index,
        check: Check,
        first: &Entry,
        pods: Vec<PodKey>,
        overdue: Overdue,
    ) -> Option<Decision> {
        let (now, queue) = (index.now(), &first.standing.queue);
        let mut guard = Guard::new(index, &self.spared);
        let protection = guard.protected(&pods).map(|(_, protection)| protection);
        if protection.is_some() || guard.price(&pods).1.is_some() {
            let is_lasting = protection.as_ref().is_some_and(|protection| *protection != Protection::Temporary);
            self.timeouts.checks.set(&check, Some(now + if is_lasting { RETRY_BARE } else { RETRY_PROTECTED }));
            return (protection == Some(Protection::Bare)).then_some(Decision::LeaveOverdue(first.key, overdue));
        }

        let obstacles = &mut self.backlog.obstacles;
        let mut terms = obstacles.take_back_of(index, first).cloned().unwrap_or_default();
        let first_backoff = index.start_timeout(queue).min(FIRST_BACKOFF);
        let backoff = first_backoff.saturating_mul(2u32.saturating_pow(terms.attempts)).min(LONGEST_BACKOFF);
        terms.avoid.extend(Topology::of(index, first).and_then(|topology| topology.domain_of(index, first)).cloned());
        // What we cannot see may keep it from so tight a domain, so the next attempt has more nodes.
        let tightest = Topology::preferred(first, &terms.avoid).first().map(|level| level.key.clone());
        terms.avoid.extend(tightest);
        terms.avoid.drain(..terms.avoid.len().saturating_sub(REMEMBERED_DOMAINS));
        terms.failed_flavors = obstacles.flavor_terms(index, first).failed;
        if let Some(flavor) = first.standing.flavor.as_ref().filter(|_| is_overdue(first)) {
            terms.failed_flavors.retain(|failed| failed != flavor);
            terms.failed_flavors.push(flavor.clone());
            terms.failed_flavors.drain(..terms.failed_flavors.len().saturating_sub(MOST_FLAVORS));
            first
                .pod
                .workload()
                .into_iter()
                .for_each(|it| obstacles.note_failed_flavors(it, terms.failed_flavors.clone(), now));
            let waiting = index.workload_of(first).into_iter().flat_map(|workload| &workload.waiting);
            waiting.for_each(|pod| self.backlog.pod_changed(index, *pod));
        }
        let obstacles = &mut self.backlog.obstacles;
        let (attempts, place) = (terms.attempts.saturating_add(1), obstacles.waiting_since(index, first));
        let terms = Requeue { attempts, not_before: now + backoff, at: now, place, ..terms };
        if let Check::Gang(gang) = check
            && !goes_by_suspension(index, first)
        {
            obstacles.back_off(gang, terms.clone());
            let waiting = index.gang_of(first).into_iter().flat_map(|gang| &gang.waiting);
            waiting.for_each(|(_, pod)| self.backlog.pod_changed(index, *pod));
        }
        let victims = self.victims(index, vec![Chosen { pods, overrides_budget: false }], |_| terms.clone());
        let cause = Cause::StartTimeout { overdue, backoff, attempt: attempts.saturating_add(1) };
        Some(Decision::TakeBack(TakeBack { cause, victims }))
    }
}

/// Whether the gang would fall short without this member, which has no node, and the others that have none.
fn needs_placed(gang: &Gang, member: &Entry) -> bool {
    match gang.roster.plan {
        Some(_) => !gang.can_spare(member),
        None => gang.is_real() && gang.unplaced > gang.beyond_size,
    }
}

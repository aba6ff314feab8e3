//! Takes released work back, whole, so that it queues again.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{
    api::{
        Name,
        kind::Kind,
        marks::{self, Requeue},
        meta::Id,
        names,
        patch::{self, Patch},
        time::Span,
    },
    index::{
        COMEBACK, Index,
        agenda::Subject,
        books::{Entry, HoldReason, Role},
    },
    writes::action::{self, Action, TakeBack, Victim},
};

/// If its pods are still there after this, the take-back has failed and they count as running again.
const PATIENCE: Duration = Duration::from_secs(30);
const FIRST_BACKOFF: Duration = Duration::from_secs(30);
const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);
const REMEMBERED_DOMAINS: usize = 16;
const SETBACK_MEMORY: Duration = Duration::from_secs(24 * 3600);

/// What becomes of a victim.
#[derive(Clone, Copy)]
pub(super) enum Fate {
    /// Its Job is suspended, and then resumed.
    Resumed,
    /// It is evicted, and its controller makes another.
    Replaced,
    /// It is evicted, and has no controller.
    Gone,
}

pub(super) const GONE: &str = "it is evicted, and nothing recreates a pod that has no controller";

/// The pods that must go if this one does: its gang, and all of each Job involved.
pub(super) fn whole<'a>(state: &'a Index, entry: &'a Entry) -> Vec<&'a Entry> {
    let gang = state.gang_of(entry).filter(|gang| gang.is_real());
    let members: Vec<_> = gang.map_or_else(|| vec![entry], |gang| state.pods(&gang.running).collect());
    let jobs: BTreeSet<_> = members.iter().filter_map(|member| Some(&member.pod.job()?.uid)).collect();
    let of_jobs = jobs.into_iter().flat_map(|uid| state.pods_of_job(uid));
    let others = members.into_iter().filter(|member| member.pod.job().is_none());
    of_jobs.chain(others).filter(|member| matches!(member.booking.role, Role::Running | Role::Waiting)).collect()
}

/// Whether we released all of it, and something will bring it back.
pub(super) fn can_take(state: &Index, pods: &[&Entry], bare_too: bool) -> bool {
    pods.iter().all(|entry| {
        let returns = match entry.pod.job() {
            Some(_) => state.catalog.job_of(&entry.pod).is_some_and(|job| !job.suspended && !job.ended),
            None => bare_too || entry.pod.profile.owner.is_some(),
        };
        returns
            && !entry.is_held(&HoldReason::Spared)
            && (entry.booking.role == Role::Waiting || entry.released().is_some())
    })
}

/// Marks the pods as leaving, and gives the writes that make them. `terms` is completed for each Job.
pub(super) fn take(state: &mut Index, uids: &[Name], terms: &Requeue, say: impl Fn(Fate) -> String) -> Vec<Victim> {
    let mut by_job: BTreeMap<Option<Id>, Vec<&Entry>> = BTreeMap::new();
    for entry in state.pods(uids) {
        by_job
            .entry(entry.pod.job().map(|job| Id::new(&entry.pod.id.namespace, job.name.clone())))
            .or_default()
            .push(entry);
    }
    let (mut victims, mut comebacks) = (Vec::new(), Vec::new());
    for (id, pods) in by_job {
        let Some(first) = pods.first() else { continue };
        let job = id.zip(state.catalog.job_of(&first.pod)).map(|(id, job)| {
            let piecemeal = !state.gang_of(first).is_some_and(|gang| gang.is_real());
            let place = pods.iter().map(|entry| entry.booking.arrival).min().unwrap_or(state.now);
            let queue = first.booking.queue.name.clone();
            let mark =
                Requeue { queue, place, at: state.now, generation: job.generation + 1, piecemeal, ..terms.clone() };
            comebacks.extend(piecemeal.then(|| first.booking.queue.clone()));
            let mut patch = Patch::default();
            patch.test("/metadata/uid", &*job.uid);
            // If its owner has suspended it meanwhile, it must not become ours to resume.
            patch.test("/metadata/generation", job.generation);
            patch.add("/spec/suspend", true);
            patch.set_keys(patch::ANNOTATIONS, job.annotated, [(names::REQUEUE, marks::text(&mark))]);
            (action::Subject { kind: Kind::Job, id, uid: job.uid.clone() }, patch)
        });
        let running = pods.iter().filter(|entry| entry.booking.role == Role::Running).map(|entry| action::Eviction {
            pod: action::Subject::pod(&entry.pod),
            mark: Patch::default(),
            grace: None,
            deletes: false,
        });
        let fate = match job {
            Some(_) => Fate::Resumed,
            None if pods.iter().all(|entry| entry.pod.profile.owner.is_some()) => Fate::Replaced,
            None => Fate::Gone,
        };
        victims.push(Victim {
            namespace: first.pod.id.namespace.clone(),
            job,
            pods: running.collect(),
            message: say(fate),
        });
    }
    comebacks.into_iter().for_each(|queue| state.keep_guarantee(queue, state.now + COMEBACK));
    // A Job's waiting pods are kept back by its mark, once the watch shows that.
    let charged: Vec<_> =
        victims.iter().flat_map(|victim| &victim.pods).map(|eviction| eviction.pod.uid.clone()).collect();
    let waiting = uids.iter().filter(|uid| !charged.contains(uid));
    waiting.for_each(|uid| state.hold(uid, HoldReason::Taken, state.now + Duration::from_secs(2)));
    charged.iter().for_each(|uid| state.hold(uid, HoldReason::Taken, state.now + PATIENCE));
    state.settle(state.now);
    victims
}

/// Takes back the gangs that were not placed within `startTimeout`.
pub(super) fn overdue(state: &mut Index, actions: &mut Vec<Action>) {
    for key in std::mem::take(&mut state.agenda.overdue) {
        let (now, queue) = (state.now, key.queue_id());
        let Some(gang) = state.gangs.get(&key) else { continue };
        let Some(first) = state.pods(&gang.running).find(|entry| entry.pod.node.is_none()) else { continue };
        let (timeout, pods) = (state.start_timeout(&queue), whole(state, first));
        let unplaced = state.pods(&gang.running).filter(|entry| entry.pod.node.is_none()).count();
        let facts = format!(
            "gang {} has {unplaced} of {} pods without a node {} after its release",
            key.id.name,
            gang.running.len(),
            Span(timeout)
        );
        let pool = state.catalog.queues.get(&queue).and_then(|queue| state.catalog.pool_of(queue));
        if !can_take(state, &pods, pool.is_some_and(|pool| pool.spec.reclaim_bare_pods)) {
            let bare = pods.iter().any(|entry| entry.pod.profile.owner.is_none());
            let message =
                format!("{facts}; it keeps its quota, since nothing would recreate it. Delete it, or run it as a Job");
            let event = action::Subject::pod(&first.pod).event(true, "StartTimeout", &message, now);
            if bare && state.agenda.turn("stuck", Subject::Gang(key.clone()), now, now + LONGEST_BACKOFF).is_ok() {
                actions.push(Action::Write(event));
            }
            continue;
        }

        let mut terms = state.setback(&first.pod, Some(&key)).cloned().unwrap_or_default();
        let backoff =
            timeout.min(FIRST_BACKOFF).saturating_mul(2u32.saturating_pow(terms.attempts)).min(LONGEST_BACKOFF);
        terms.avoid.extend(state.topology(first).and_then(|topology| state.domain_of(first, topology.key)).cloned());
        terms.avoid.drain(..terms.avoid.len().saturating_sub(REMEMBERED_DOMAINS));
        (terms.attempts, terms.not_before, terms.at, terms.place) =
            (terms.attempts.saturating_add(1), now + backoff, now, first.booking.arrival);
        let (pause, attempt) = (Span::about(backoff), terms.attempts.saturating_add(1));
        let say = |fate| match fate {
            Fate::Gone => format!("{facts} (startTimeout); {GONE}"),
            _ => format!("{facts} (startTimeout); it queues again in {pause}, for attempt {attempt}"),
        };
        let uids: Vec<_> = pods.iter().map(|entry| entry.pod.uid.clone()).collect();
        if first.pod.job().is_none() {
            state.setbacks.retain(|_, old| old.at + SETBACK_MEMORY > now);
            state.setbacks.insert(key, terms.clone());
        }
        actions.push(Action::TakeBack(TakeBack { reason: "StartTimeout", victims: take(state, &uids, &terms, say) }));
    }
}

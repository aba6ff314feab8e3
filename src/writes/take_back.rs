//! The requests that stop victims, and what each is told.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    action::{Eviction, Subject, TakeBack, Victim, Write},
    causes, nodes,
};
use crate::{
    api::{
        count,
        kind::Kind,
        marks::{self, Requeue},
        meta::Id,
        names,
        patch::{self, Patch},
        queue::TakenBack,
        time::Span,
        verb::Verb,
    },
    index::{Index, pods::Entry},
    scheduler::decision::{self, Cause, Ground, Overdue},
};

/// Queues that a victim's Event names.
const NAMED_CLAIMANTS: usize = 3;

pub(super) fn take_back(index: &Index, decision: &decision::TakeBack) -> TakeBack {
    let mut relieves = None;
    let (reason, why) = match &decision.cause {
        Cause::Reclaimed { pool, claimants, cost, after } => {
            let (who, whose) = name_claimants(claimants);
            let after = Span(*after);
            (
                "Reclaimed",
                format!("it ran on room borrowed from pool {pool}, and {who} waited {after} for {cost} within {whose}"),
            )
        }
        Cause::Preempted { ground, claimant, work, cost, waited } => {
            let wait = format!("has waited {} for {cost}", Span::about(*waited));
            let why = match ground {
                Ground::PodPriority => {
                    format!("{work}, which has a higher priority in its queue, {wait} (preemptAfter)")
                }
                Ground::Guarantee(pool) | Ground::QueuePriority(pool) | Ground::FairShare(pool) => {
                    let right = match ground {
                        Ground::QueuePriority(_) => "has a higher priority there",
                        Ground::FairShare(_) => "has less than its fair share of it",
                        _ => "is in a pool that is within its guarantee",
                    };
                    format!("it ran on room borrowed from pool {pool}, and queue {claimant}, which {right}, {wait}")
                }
            };
            (if *ground == Ground::PodPriority { "Preempted" } else { "Reclaimed" }, why)
        }
        Cause::StartTimeout { overdue, .. } => ("StartTimeout", format!("{} (startTimeout)", describe(overdue))),
        Cause::Relief { node, cause } => {
            let entry = index.fleet().entry(*node);
            relieves = entry.and_then(|entry| Some(nodes::subject(&entry.name, entry.node.as_ref()?)));
            ("Relief", entry.map(|entry| causes::describe(entry, cause)).unwrap_or_default())
        }
    };
    let of_victim = |victim: &decision::Victim| {
        let pods: Vec<_> = index.pods(&victim.pods).collect();
        let job = victim.job.as_ref().and_then(|(id, terms)| suspension(index, id, terms));
        let evict = |entry: &&Entry| Eviction {
            pod: Subject::pod(&entry.pod),
            mark: if job.is_some() { Patch::default() } else { mark(index, entry, relieves.as_ref()) },
            grace: Some(index.most_grace(entry)).filter(|most| entry.pod.profile.grace > *most).map(seconds),
            deletes: victim.overrides_budget,
        };
        Some(Victim {
            namespace: pods.first()?.pod.id.namespace.clone(),
            message: format!("{why}; {}", fate(&decision.cause, victim, &pods)),
            pods: pods.iter().map(evict).collect(),
            job,
            relieves: relieves.clone(),
            record: record(index, pods.first()?, reason),
        })
    };
    TakeBack { reason, victims: decision.victims.iter().filter_map(of_victim).collect() }
}

fn record(index: &Index, entry: &Entry, reason: &str) -> Option<(Id, TakenBack)> {
    let (work, workload) = (entry.pod.owner_name(), entry.pod.profile.workload.as_ref()?.to_string());
    let record = TakenBack { work, workload, reason: reason.into(), times: 1, last: index.now().whole_seconds() };
    Some((entry.standing.queue.clone(), record))
}

/// No grace at all would delete a pod without waiting for its kubelet, and its room would be given out while it still runs.
fn seconds(grace: Duration) -> u64 {
    grace.as_secs().max(1)
}

fn name_claimants(claimants: &[Id]) -> (String, &'static str) {
    let named = claimants.iter().take(NAMED_CLAIMANTS).map(ToString::to_string).collect::<Vec<_>>().join(", ");
    match claimants.len() {
        1 => (format!("queue {named} has"), "its guarantee"),
        ..=NAMED_CLAIMANTS => (format!("queues {named} have"), "their guarantees"),
        all => (format!("queues {named} and {} more have", all - NAMED_CLAIMANTS), "their guarantees"),
    }
}

fn describe(overdue: &Overdue) -> String {
    match overdue {
        Overdue::Pod { timeout } => format!("no node has taken it {} after its release", Span(*timeout)),
        Overdue::GangUnplaced { gang, unplaced, running, timeout } => {
            format!("gang {gang} has {unplaced} of {running} pods without a node {} after its release", Span(*timeout))
        }
        Overdue::GangIncomplete { gang, vacant, timeout } => {
            format!("gang {gang} has lacked {} for {}", count(*vacant, "member"), Span(*timeout))
        }
    }
}

/// What becomes of a victim.
fn fate(cause: &Cause, victim: &decision::Victim, pods: &[&Entry]) -> String {
    let how = if victim.overrides_budget { "it is deleted despite its PodDisruptionBudget" } else { "it is evicted" };
    let gone = pods.iter().find(|entry| !entry.pod.profile.is_remade).map(|entry| &entry.pod.profile.owner);
    let backs_off = victim.job.is_some() || pods.iter().all(|it| it.standing.gang.is_some() && it.pod.job().is_none());
    match (gone, cause) {
        (Some(None), _) => format!("{how}, and nothing recreates a pod that has no controller"),
        (Some(Some(owner)), _) => format!("{how}, and its {} is not expected to make it again", owner.kind),
        (None, Cause::StartTimeout { backoff, attempt, .. }) if backs_off => {
            format!("it queues again in {}, for attempt {attempt}", Span::about(*backoff))
        }
        (None, Cause::Relief { .. }) if pods.iter().all(|entry| entry.pod.job().is_some()) => {
            format!("{how}, which its Job does not count as a failure, and its replacement takes its place")
        }
        (None, Cause::Relief { .. }) => format!("{how}, and its replacement takes its place"),
        (None, _) if victim.job.is_some() => "it keeps its place and starts again when there is room".to_owned(),
        (None, _) if pods.iter().all(|entry| entry.pod.job().is_some()) => {
            format!("{how}, which its Job does not count as a failure, and its replacement queues as a new pod")
        }
        (None, _) => format!("{how}, and its replacement queues as a new pod"),
    }
}

fn suspension(index: &Index, id: &Id, terms: &Requeue) -> Option<(Subject, Patch)> {
    let (job, mut patch) = (index.catalog().jobs.get(id)?, Patch::default());
    patch.test("/metadata/uid", &*job.uid);
    // If its owner has suspended it meanwhile, it must not become ours to resume.
    patch.test("/metadata/generation", job.generation);
    patch.add("/spec/suspend", true);
    patch.set_keys(patch::ANNOTATIONS, job.annotated, [(names::REQUEUE, marks::text(terms))]);
    Some((Subject { kind: Kind::Job, id: id.clone(), uid: job.uid.clone() }, patch))
}

/// Marks a pod as preempted. The same patch hides its end from the Job controller, so neither can be stored without the other.
fn mark(index: &Index, entry: &Entry, relieves: Option<&Subject>) -> Patch {
    let (pod, mut patch) = (&entry.pod, Patch::default());
    patch.test("/metadata/uid", &*pod.uid);
    if let Some(position) = pod.progress.tracking {
        // The controller may be counting a pod that has ended. If that were unmarked later, it would be counted twice.
        patch.test("/status/phase", if pod.progress.started { "Running" } else { "Pending" });
        let finalizer = format!("/metadata/finalizers/{position}");
        patch.test(&finalizer, names::JOB_TRACKING);
        patch.remove(finalizer);
    }
    let moved = relieves.map(|node| (names::MOVED, node.id.name.to_string()));
    let marks = [(names::PREEMPTED, index.now().to_string())].into_iter().chain(moved);
    patch.set_keys(patch::ANNOTATIONS, pod.profile.annotated, marks);
    patch
}

pub(super) fn unmark(entry: &Entry) -> Write {
    let pod = &entry.pod;
    let mut metadata = json!({"uid": pod.uid, "annotations": {names::PREEMPTED: null}});
    if pod.moved {
        metadata["annotations"][names::MOVED] = Value::Null;
    }
    if pod.job().is_some() {
        metadata["finalizers"] = json!([names::JOB_TRACKING]);
    }
    Write::new("unmark", Verb::StrategicPatch, Subject::pod(pod).path(), json!({"metadata": metadata}))
}

/// Evicting a pod that is being deleted shortens its grace period, and no PodDisruptionBudget is asked.
pub(super) fn cut_grace(index: &Index, entry: &Entry, grace: Duration) -> Write {
    let pod = Subject::pod(&entry.pod);
    let options = json!({"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": seconds(grace)});
    let metadata = json!({"name": pod.id.name, "namespace": pod.id.namespace});
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options});
    let message =
        format!("other work has a claim to its room, so its grace period is cut to {} (maxVictimGrace)", Span(grace));
    let event = pod.event(true, "GraceCut", &message, index.now());
    Write::new("evict", Verb::Create, format!("{}/eviction", pod.path()), eviction).then(Some(event))
}

pub(super) fn left(index: &Index, entry: &Entry, overdue: &Overdue) -> Write {
    let message = format!(
        "{}; it keeps its quota, since nothing would recreate it. Delete it, or run it as a Job",
        describe(overdue)
    );
    Subject::pod(&entry.pod).event(true, "StartTimeout", &message, index.now())
}

//! The table of the workloads in queues, and the pods of one. Its page asks for `why` separately.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Query, bars::requests};
use crate::{
    api::{kind::Kind, names, pod::Pod, time::Moment},
    cli::dashboard::{Dashboard, mirror::Mirror},
    index::{
        Index,
        pods::{Entry, Role},
        records::{Phase, PodRecord},
    },
    resources::amounts::Amounts,
};

const MOST_RUNS: usize = 20;

/// What `why` takes for the pod's workload, such as `job/train`.
pub fn workload_name(pod: &PodRecord) -> String {
    match (&pod.profile.workload, &pod.profile.owner) {
        _ if pod.top_owner().is_some() => pod.work_name(),
        (Some(workload), _) if workload.starts_with("deployment/") => workload.to_string(),
        (_, Some(owner)) if owner.kind == Kind::StatefulSet.name() => format!("statefulset/{}", owner.name),
        _ => pod.work_name(),
    }
}

/// The pods of one workload in one queue.
#[derive(Default)]
struct Workload<'a> {
    running: Vec<&'a Entry>,
    waiting: Vec<&'a Entry>,
}

impl Workload<'_> {
    fn longest_waiting(&self) -> Option<&PodRecord> {
        self.waiting.iter().map(|entry| &entry.pod).min_by_key(|pod| pod.arrival)
    }

    /// Since when it has waited, or else run.
    fn since(&self) -> Option<Moment> {
        let runs_since = || self.running.iter().map(|entry| entry.charged_since()).min();
        self.longest_waiting().map(|pod| pod.arrival).or_else(runs_since)
    }
}

/// The pods that run or wait in a queue.
pub(super) fn queued_pods(index: &Index) -> impl Iterator<Item = &Entry> {
    let is_active = |role: Role| role == Role::Waiting || role.is_charged();
    index.all_pods().filter(move |entry| is_active(entry.standing.role) && !entry.standing.queue.name.is_empty())
}

pub(super) fn list(dashboard: &Dashboard, query: &Query) -> Value {
    let (mirror, is_wanted) = (dashboard.mirror.borrow(), query.filter());
    let mut by_name = BTreeMap::<_, Workload<'_>>::new();
    for entry in queued_pods(&mirror.index) {
        let workload = by_name.entry((&entry.standing.queue, workload_name(&entry.pod))).or_default();
        match entry.standing.role {
            Role::Waiting => workload.waiting.push(entry),
            _ => workload.running.push(entry),
        }
    }
    let mut workloads = Vec::from_iter(by_name);
    workloads.retain(|((queue, name), workload)| {
        let is_in_stage = match query.get("stage") {
            "waiting" => !workload.waiting.is_empty(),
            "running" => !workload.running.is_empty(),
            _ => true,
        };
        is_in_stage && is_wanted(&format!("{queue} {name}"))
    });
    workloads.sort_by_cached_key(|(_, workload)| (workload.waiting.is_empty(), workload.since()));
    query.part(&workloads, |((queue, name), workload)| {
        let charge: Amounts = workload.running.iter().chain(&workload.waiting).map(|it| &*it.standing.charge).sum();
        json!({
            "namespace": queue.namespace,
            "name": name,
            "queue": queue.name,
            "running": workload.running.len(),
            "waiting": workload.waiting.len(),
            "since": workload.since(),
            "requests": requests(&charge),
            "told": workload.longest_waiting().and_then(|pod| told(&mirror, pod)),
        })
    })
}

/// What the leader has told the pod. Far back in a long line, that is nothing.
fn told(mirror: &Mirror, pod: &PodRecord) -> Option<Value> {
    let conditions = mirror.object::<Pod>(Kind::Pod, &pod.id)?.status.conditions;
    let condition = conditions.of(names::ADMITTED_CONDITION).filter(|condition| condition.status == "False")?;
    Some(json!({"reason": condition.reason, "message": condition.message}))
}

fn stage(entry: &Entry) -> &'static str {
    match entry.pod.phase {
        Phase::Succeeded => "succeeded",
        Phase::Failed => "failed",
        Phase::Live if entry.pod.deleting().is_some() => "terminating",
        Phase::Live if entry.pod.gate.is_some() => "waiting",
        Phase::Live if entry.pod.node.is_none() => "unscheduled",
        Phase::Live => "running",
    }
}

pub(super) fn one(dashboard: &Dashboard, query: &Query) -> Value {
    let (mirror, id) = (dashboard.mirror.borrow(), query.id());
    let belongs = |pod: &PodRecord| match id.name.split_once('/') {
        Some(("pod", name)) => pod.id.name == name,
        Some(("gang" | "podgroup", name)) => pod.profile.gang.as_ref().is_some_and(|(gang, _)| gang == name),
        _ => workload_name(pod) == *id.name,
    };
    let mut pods: Vec<_> = mirror.index.pods_in(&id.namespace).filter(|entry| belongs(&entry.pod)).collect();
    pods.sort_by_key(|entry| {
        (entry.pod.phase != Phase::Live, entry.pod.gate.is_some(), entry.pod.arrival, &entry.pod.id)
    });
    let mut stages = BTreeMap::<_, usize>::new();
    pods.iter().for_each(|entry| *stages.entry(stage(entry)).or_default() += 1);

    let mut runs: Vec<_> = mirror.ended.all().filter(|(queue, _)| queue.namespace == id.namespace).collect();
    runs.retain(|(_, run)| run.workload == *id.name || id.name.strip_prefix("pod/") == Some(&run.pod));
    let queue = pods.first().map(|entry| &entry.standing.queue).or(runs.first().map(|(queue, _)| *queue));
    let table = query.part(&pods, |entry| {
        json!({
            "name": entry.pod.id.name,
            "stage": stage(entry),
            "node": entry.pod.node,
            "flavor": entry.standing.flavor,
            "requests": requests(&entry.standing.charge),
            "arrival": entry.pod.arrival,
            "released": entry.released().map(|released| released.at),
        })
    });
    json!({
        "queue": queue.map(|queue| &queue.name).filter(|name| !name.is_empty()),
        "partOf": pods.first().map(|entry| workload_name(&entry.pod)).filter(|name| *name != *id.name),
        "stages": stages,
        "pods": table,
        "runs": runs.iter().rev().take(MOST_RUNS).map(|(_, run)| run).collect::<Vec<_>>(),
    })
}

//! Why a pod, a Job or a gang has not started, and when it will.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{apps, history::History, waiting::Waiting};
use crate::{
    api::{Name, meta::Id, names, pod::Pod, pool::PoolStatus},
    cli::{
        Common,
        shared::{
            connection::{CORE, Connection, Failure, escape, path, unless},
            json::{meta, read, text},
            output::{self, Tone, age, clean, field, paint},
            snapshot::Snapshot,
            target::Target,
        },
    },
    index::{
        pods::{Entry, Role},
        records::Phase,
    },
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    namespace: Name,
    object: String,
    /// How many of its pods are in each stage.
    pods: BTreeMap<&'static str, usize>,
    #[serde(flatten)]
    waiting: Option<Waiting>,
    history: History,
    /// What holds it up, or ended it, outside the queue.
    notes: Vec<String>,
}

pub async fn run(target: &Target, common: &Common, cluster: &Connection) -> anyhow::Result<()> {
    let snapshot = Snapshot::load(cluster, &cluster.namespace).await?;
    let pods = snapshot.pods_of(target)?;
    let mut waiting = snapshot.next_of(&pods).and_then(|entry| Waiting::new(&snapshot, entry));
    if let Some(Waiting { pool: Some(pool), pool_shares, outside, .. }) = &mut waiting {
        let pool = cluster.get(&format!("{}/{}", path(names::API_VERSION, None, "pools"), escape(pool))).await;
        let status = unless(&[403, 404], pool)?.and_then(|pool| read::<PoolStatus>(&pool["status"]));
        PoolStatus { queues: *pool_shares, outside: *outside, .. } = status.unwrap_or_default();
    }
    let mut stages = BTreeMap::new();
    pods.iter().for_each(|entry| *stages.entry(stage(entry)).or_default() += 1);
    // Of each stage one pod speaks for all, and one whose node stalls before any other.
    let first_of_each = stages.keys().filter_map(|wanted| {
        pods.iter().filter(|entry| stage(entry) == *wanted).min_by_key(|entry| !entry.pod.progress.told_of_stall)
    });
    let mut notes: Vec<_> = first_of_each.filter_map(|entry| note(&snapshot, entry)).collect();
    if let Target::Job(name) = target {
        notes.extend(job_note(cluster, &snapshot, name, &pods).await?);
    }
    if let Target::Framework(framework, name) = target {
        let is_short = pods.is_empty() || pods.iter().any(|entry| snapshot.is_in_incomplete_gang(entry));
        if is_short {
            notes.extend(super::frameworks::notes(cluster, framework, name, !pods.is_empty()).await?);
        }
    }
    if let Some(kind) = target.app_kind() {
        notes.extend(apps::notes(cluster, &snapshot, (kind, target), !pods.is_empty()).await?);
    }
    let job = snapshot.index.catalog().jobs.get(&Id::new(&snapshot.namespace, target.name()));
    let history = History::new(&snapshot, &pods, job.filter(|_| matches!(target, Target::Job(_))).map(|job| &job.uid));
    let (namespace, object) = (snapshot.namespace.clone(), target.to_string());
    let report = Report { namespace, object, pods: stages, waiting, history, notes };
    output::show(common.output, &report, || report.text(matches!(target, Target::Pod(_))))
}

fn stage(entry: &Entry) -> &'static str {
    match entry.pod.phase {
        Phase::Succeeded => "succeeded",
        Phase::Failed => "failed",
        Phase::Live if entry.pod.deleting().is_some() => "terminating",
        Phase::Live if entry.pod.gate.is_some() => "waiting",
        Phase::Live if entry.pod.node.is_none() => "unscheduled",
        Phase::Live => "started",
    }
}

fn note(snapshot: &Snapshot, entry: &Entry) -> Option<String> {
    let object = snapshot.object(entry);
    let conditions = read::<Pod>(object).unwrap_or_default().status.conditions;
    // The condition from the time of the gate stays until kube-scheduler has tried the pod.
    let scheduler = || Some(conditions.of("PodScheduled").filter(|it| it.reason != "SchedulingGated")?.message.clone());
    let stall = conditions.of(names::NODE_STALLED_CONDITION).filter(|condition| condition.status == "True");
    if let Some(stall) = stall.filter(|_| matches!(stage(entry), "started" | "unscheduled")) {
        let place = entry.pod.node.as_ref().map_or("has no node".into(), |node| format!("is on node {node}"));
        let told = stall.last_transition_time.map(|at| format!(" for {}", age(at))).unwrap_or_default();
        return Some(format!("pod/{} {place}, and has been affected{told}: {}", entry.pod.id.name, stall.message));
    }
    let note = match stage(entry) {
        "waiting" if entry.standing.role == Role::OptedOut => {
            "is gated in a namespace that is no longer enabled; a running leader lifts that, as does `stallgate release`".into()
        }
        "unscheduled" if entry.pod.details().other_gate.is_some() => "is not held by stallgate, but by another controller's gate".into(),
        "unscheduled" => format!("is not held by stallgate; the scheduler says: {}", scheduler().unwrap_or("nothing yet".into())),
        "failed" => format!("failed: {}: {}", object["status"]["reason"].as_str()?, text(&object["status"]["message"])),
        "started" => format!("is on node {}", entry.pod.node.as_ref()?),
        _ => return None,
    };
    Some(format!("pod/{} {note}", entry.pod.id.name))
}

/// Why a Job has fewer pods than it wants.
async fn job_note(
    cluster: &Connection,
    snapshot: &Snapshot,
    name: &str,
    pods: &[&Entry],
) -> Result<Option<String>, Failure> {
    let Some(job) = snapshot.index.catalog().jobs.get(&Id::new(&snapshot.namespace, name)) else { return Ok(None) };
    let live = pods.iter().filter(|entry| entry.pod.phase == Phase::Live).count();
    let note = match () {
        () if job.ended => {
            if job.failed {
                "the Job has failed"
            } else {
                "the Job has ended"
            }
        }
        () if job.requeue.is_some() => {
            "stallgate took the Job back; it is resumed, and queues again, once its pods are going"
        }
        () if job.suspended => "the Job is suspended, and not by stallgate; set spec.suspend to false to run it",
        () if live >= job.width() as usize => return Ok(None),
        () => {
            let events = path(CORE, Some(&snapshot.namespace), "events");
            let refusals =
                format!("{events}?fieldSelector=reason=FailedCreate,involvedObject.uid={}", escape(&job.uid));
            let latest = cluster
                .list_if_allowed(&refusals)
                .await?
                .into_iter()
                .max_by_key(|event| meta(event).creation_timestamp);
            return Ok(
                latest.map(|event| format!("the Job controller could not create a pod: {}", text(&event["message"])))
            );
        }
    };
    Ok(Some(note.into()))
}

impl Report {
    fn text(&self, is_one_pod: bool) -> String {
        let stages =
            self.pods.iter().map(|(stage, pods)| if is_one_pod { (*stage).into() } else { format!("{pods} {stage}") });
        let stages =
            Some(stages.collect::<Vec<_>>().join(", ")).filter(|stages| !stages.is_empty()).unwrap_or("no pods".into());
        let object = paint(&self.object, Tone::Strong);
        let mut text = match &self.waiting {
            None => format!("{object} is not waiting in a queue: {stages}\n"),
            Some(waiting) => {
                let pods = if is_one_pod { String::new() } else { field("pods", &stages) };
                format!("{object} {}\n{pods}{}", clean(&waiting.summary()), waiting.text())
            }
        };
        text += &self.history.text();
        self.notes.iter().for_each(|note| text += &field("note", note));
        text
    }
}

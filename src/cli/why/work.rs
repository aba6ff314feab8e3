//! Why a pod, a Job or a gang has not started, and when it will.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use serde::Serialize;

use super::{
    apps,
    estimate::{Start, estimate},
};
use crate::{
    api::{
        Name, count,
        meta::Id,
        names,
        pod::Pod,
        pool::{Member, Outsider, PoolStatus},
        time::Span,
    },
    cli::{
        Common,
        shared::{
            connection::{CORE, Connection, Failure, escape, path, unless},
            json::{meta, read, text},
            output::{self, Tone, age, clean, field, paint, some_of},
            snapshot::Snapshot,
            target::Target,
        },
    },
    index::{
        Index,
        pods::{Entry, Role},
        records::Phase,
        usage::QueueUsage,
    },
    resources::{amounts::Amounts, limits::Limits},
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
    /// What holds it up, or ended it, outside the queue.
    notes: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Waiting {
    queue: Name,
    position: Option<usize>,
    of: usize,
    waited_seconds: u64,
    reason: String,
    message: String,
    needs: Amounts,
    usage: String,
    ahead: Vec<String>,
    holders: Vec<Holder>,
    pool: Option<Name>,
    /// Empty for a user who may not read the Pool.
    pool_shares: Vec<Member>,
    /// What takes the pool's room from outside it. Empty for such a user too.
    outside: Vec<Outsider>,
    #[serde(skip_serializing_if = "Option::is_none")]
    estimate: Option<Start>,
    /// Why there is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    no_estimate: Option<String>,
}

#[derive(Serialize)]
struct Holder {
    name: String,
    holds: Amounts,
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
    let report =
        Report { namespace: snapshot.namespace.clone(), object: target.to_string(), pods: stages, waiting, notes };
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
    let scheduler = || Some(conditions.of("PodScheduled")?.message.clone());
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

impl Waiting {
    fn new(snapshot: &Snapshot, entry: &Entry) -> Option<Self> {
        let (index, id) = (&snapshot.index, &entry.standing.queue);
        let usage = index.usage(id).filter(|_| entry.standing.role == Role::Waiting)?;
        let (unit, line, wait) = (snapshot.unit_of(entry), snapshot.line(id), snapshot.wait(entry));
        let cause = snapshot.cause(entry, &wait);
        let queue = index.catalog().queues.get(id);
        let quota = queue.map(|queue| queue.quota.clone()).unwrap_or_default();
        let used = match queue {
            // The leader counts devices that this user cannot.
            Some(queue) if !cause.is_local && cause.reason == "Quota" => &queue.status.used,
            _ => &usage.totals.used,
        };
        let units_ahead = unit.as_ref().and_then(|unit| line.iter().position(|other| other.order == unit.order));
        let ahead = line.iter().take(units_ahead.unwrap_or(0)).filter_map(|unit| unit.first(index));
        let estimate = estimate(snapshot, entry, &wait, &cause);
        Some(Self {
            usage: if quota.0.is_empty() { "unlimited".into() } else { quota.usage(used) },
            queue: id.name.clone(),
            position: units_ahead.map(|units| units + 1),
            of: line.len(),
            waited_seconds: index.now().since(entry.pod.arrival).as_secs(),
            reason: cause.reason,
            message: cause.message,
            needs: capped(unit.as_ref().map_or(&entry.standing.charge, |unit| &unit.cost), &quota),
            ahead: ahead.map(|first| first.pod.work_name()).collect(),
            holders: holders(index, usage, &quota),
            pool: snapshot.pool(id).cloned(),
            pool_shares: Vec::new(),
            outside: Vec::new(),
            no_estimate: estimate.as_ref().err().cloned(),
            estimate: estimate.ok(),
        })
    }

    fn text(&self) -> String {
        let list =
            |label, items: Vec<String>| if items.is_empty() { String::new() } else { field(label, &some_of(&items)) };
        let ahead = self.ahead.chunk_by(PartialEq::eq).map(|same| match same.len() {
            1 => same[0].clone(),
            pods => format!("{} ({})", same[0], count(pods, "pod")),
        });
        let mut text = field("reason", &format!("{}: {}", self.reason, self.message))
            + &field("needs", &self.needs.to_string())
            + &field("quota", &self.usage)
            + &list(
                "held by",
                self.holders.iter().map(|holder| format!("{} ({})", holder.name, holder.holds)).collect(),
            )
            + &list("ahead", ahead.collect());
        if let Some(pool) = &self.pool {
            let shares: Vec<_> =
                self.pool_shares.iter().map(|member| format!("{} {}%", member.queue, member.share)).collect();
            text += &field(
                "pool",
                &if shares.is_empty() { pool.to_string() } else { format!("{pool}: {}", some_of(&shares)) },
            );
        }
        text += &list("outside", self.outside.iter().map(ToString::to_string).collect());
        text += &field(
            "estimate",
            &self.estimate.as_ref().map(Start::text).or(self.no_estimate.clone()).unwrap_or_default(),
        );
        text
    }
}

/// What runs in a queue, by Job, gang or pod, the largest first.
fn holders(index: &Index, usage: &QueueUsage, quota: &Limits) -> Vec<Holder> {
    let (mut by_work, mut counted) = (BTreeMap::<String, Amounts>::new(), HashSet::new());
    for entry in index.pods(&usage.running) {
        // A claim that pods share goes to the last of them.
        by_work.entry(entry.pod.work_name()).or_default().add(&index.refund(entry, |pod| counted.contains(&pod)));
        counted.insert(entry.key);
    }
    let mut holders: Vec<_> =
        by_work.into_iter().map(|(name, holds)| Holder { name, holds: capped(&holds, quota) }).collect();
    holders.sort_by(|a, b| quota.dominant_share(&b.holds).total_cmp(&quota.dominant_share(&a.holds)));
    holders
}

/// The part of `amounts` that `quota` caps; all of it, if that is nothing.
fn capped(amounts: &Amounts, quota: &Limits) -> Amounts {
    let part: Amounts =
        amounts.iter().filter(|(key, _)| quota.0.stated(key).is_some()).map(|(key, n)| (key.clone(), n)).collect();
    if part.is_empty() { amounts.clone() } else { part }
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
                let place = waiting
                    .position
                    .map_or("not in line yet".into(), |position| format!("position {position} of {}", waiting.of));
                let waited = Span::about(Duration::from_secs(waiting.waited_seconds));
                let queue = if waiting.queue.is_empty() {
                    String::new()
                } else {
                    format!(" in queue {}", clean(&waiting.queue))
                };
                let pods = if is_one_pod { String::new() } else { field("pods", &stages) };
                format!("{object} has waited {waited}{queue}: {place}\n{pods}{}", waiting.text())
            }
        };
        self.notes.iter().for_each(|note| text += &field("note", note));
        text
    }
}

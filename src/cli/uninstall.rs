//! `stallgate uninstall`: takes away everything of ours that could hold a pod back. It needs no running server.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use futures::{StreamExt, stream};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Common,
    shared::{
        connection::{CORE, Connection, Failure, escape, path, unless},
        installed::{self, ADMISSION, POLICIES, WEBHOOKS, ours},
        json::{each, meta, read, text},
        output::{self, clean},
    },
};
use crate::{
    api::{
        gang_plan::GangPlan,
        kind::Kind,
        marks::{self, Requeue},
        meta::Id,
        names,
        patch::{ANNOTATIONS, Patch, child},
        pod::Taint,
        verb::Verb,
    },
    writes::gang_groups::pod_group,
};

/// How long replicas get to stop, and how long sweeps may go on removing nothing.
const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(500);
const AT_ONCE: usize = 16;

#[derive(clap::Args)]
#[command(
    after_help = "Every waiting pod starts at once. Queues, Pools, policies and the CRDs stay. It is safe to run again.
-n names the namespace that stallgate is installed in.

Examples:
  stallgate uninstall --yes && kubectl delete --ignore-not-found -f manifests/install.yaml"
)]
pub struct Args {
    /// Go ahead. Without it, nothing is changed
    #[arg(long)]
    yes: bool,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    deleted: Vec<String>,
    stopped: bool,
    gates: usize,
    taints: usize,
    conditions: usize,
    jobs: usize,
    /// Pods that a leader had marked as preempted, and had not stopped.
    #[serde(skip_serializing_if = "is_zero")]
    spared: usize,
    warnings: Vec<String>,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

#[derive(Clone, Copy)]
enum Leftover {
    Gate,
    Taint,
    Condition,
    Job,
    Preemption,
}

/// One patch that removes one leftover.
struct Removal {
    what: Leftover,
    path: String,
    verb: Verb,
    patch: Value,
}

pub async fn run(args: &Args, common: &Common, cluster: &Connection) -> anyhow::Result<()> {
    if !args.yes {
        bail!(
            "this removes stallgate from {} and starts every waiting pod at once; add --yes to go ahead",
            cluster.server
        );
    }
    let namespace = installed::namespace(cluster, common).await?;
    let mut report = Report::default();
    // These go first, or new pods would be gated or refused behind us, and our own guard would refuse the patches. With no
    // webhook, the policy that holds pods would gate them all, so it goes before any other.
    for collection in installed::hold_policies(cluster).await? {
        report.delete(cluster, &collection, installed::HOLD).await?;
    }
    for plural in WEBHOOKS {
        report.delete(cluster, &path(ADMISSION, None, plural), names::INSTALL).await?;
    }
    for plural in POLICIES {
        for object in cluster.list(&ours(plural)).await? {
            report.delete(cluster, &path(ADMISSION, None, plural), &meta(&object).name).await?;
        }
    }
    report.stop(cluster, &namespace).await?;
    report.make_pod_groups(cluster).await?;
    report.sweep(cluster).await?;
    report.delete(cluster, &installed::leases(&namespace), names::INSTALL).await?;
    output::show(common.output, &report, || report.text())
}

impl Report {
    async fn delete(&mut self, cluster: &Connection, collection: &str, name: &str) -> Result<(), Failure> {
        if unless(&[404], cluster.send(Verb::Delete, &format!("{collection}/{}", escape(name)), &Value::Null).await)?
            .is_some()
        {
            self.deleted.push(format!("{}/{name}", collection.rsplit('/').next().unwrap_or_default()));
        }
        Ok(())
    }

    /// A leader that is still running would put its taints back.
    async fn stop(&mut self, cluster: &Connection, namespace: &str) -> Result<(), Failure> {
        let scale = format!("{}/{}/scale", path("apps/v1", Some(namespace), "deployments"), names::INSTALL);
        let Some(before) = unless(&[404], cluster.get(&scale).await)? else { return Ok(()) };
        self.stopped = before["spec"]["replicas"].as_u64().is_some_and(|replicas| replicas > 0);
        cluster.send(Verb::MergePatch, &scale, &json!({"spec": {"replicas": 0}})).await?;
        let selector = escape(text(&before["status"]["selector"]));
        let pods = format!("{}?labelSelector={selector}", path(CORE, Some(namespace), "pods"));
        // Scaling stops only the Deployment's own pods, so another with the same labels is not waited for.
        let is_replica = |pod: &Value| {
            pod["status"]["phase"] == "Running"
                && meta(pod).controller().is_some_and(|owner| &*owner.kind == "ReplicaSet")
        };
        let deadline = Instant::now() + PATIENCE;
        while !cluster.list_where(&pods, is_replica).await?.is_empty() {
            if Instant::now() > deadline {
                self.warnings.push(format!("a replica in {namespace} has not stopped; run this again when it has"));
                break;
            }
            tokio::time::sleep(PAUSE).await;
        }
        Ok(())
    }

    /// The leader makes the PodGroup of a framework's gang only as that starts, and no pod is placed without its group.
    async fn make_pod_groups(&mut self, cluster: &Connection) -> Result<(), Failure> {
        let Some(native) = cluster.workload_api().await? else { return Ok(()) };
        let group_of = |pod: &Value| {
            let name = pod["spec"]["schedulingGroup"]["podGroupName"]
                .as_str()
                .filter(|_| pod["spec"]["nodeName"].is_null())?;
            let meta = meta(pod);
            Some((Id::new(&meta.namespace, name), GangPlan::of(&meta)?.pod_group?))
        };
        let pods = cluster.list_where(&path(CORE, None, "pods"), |pod| group_of(pod).is_some()).await?;
        for (id, plan) in pods.iter().filter_map(group_of).collect::<BTreeMap<_, _>>() {
            let (collection, group) =
                (Kind::PodGroup.collection(Some(native), &id.namespace), pod_group(&id, &plan, native, None));
            // A plan is a tenant's word, and must not be able to stop this.
            if let Err(failure) = unless(&[409], cluster.send(Verb::Create, &collection, &group).await) {
                self.warnings.push(format!("the pods of PodGroup {id} will not start until it is made: {failure}"));
            }
        }
        Ok(())
    }

    /// Goes round until nothing is left, as an API server takes a moment to forget a deleted webhook or policy.
    async fn sweep(&mut self, cluster: &Connection) -> anyhow::Result<()> {
        let (mut rounds, mut was_clean) = (0, self.deleted.is_empty());
        let mut progress = Instant::now();
        loop {
            let removals = leftovers(cluster).await?;
            if removals.is_empty() && was_clean {
                return Ok(());
            }
            was_clean = removals.is_empty();
            let apply = async |it: Removal| (it.what, unless(&[404], cluster.send(it.verb, &it.path, &it.patch).await));
            let outcomes: Vec<_> = stream::iter(removals).map(apply).buffer_unordered(AT_ONCE).collect().await;
            let mut failure = None;
            for (what, outcome) in outcomes {
                match outcome {
                    Ok(_) => {
                        *self.tally(what) += 1;
                        progress = Instant::now();
                    }
                    Err(error) => failure = Some(error),
                }
            }
            rounds += usize::from(failure.is_none());
            match failure {
                Some(failure) if failure.lacks_a_right() || progress.elapsed() > PATIENCE => {
                    return Err(failure).context("some marks are left; run this again");
                }
                _ if rounds > 20 => {
                    bail!("something keeps putting the marks back; stop every `stallgate serve` and run this again")
                }
                _ => tokio::time::sleep(PAUSE).await,
            }
        }
    }

    fn tally(&mut self, what: Leftover) -> &mut usize {
        match what {
            Leftover::Gate => &mut self.gates,
            Leftover::Taint => &mut self.taints,
            Leftover::Condition => &mut self.conditions,
            Leftover::Job => &mut self.jobs,
            Leftover::Preemption => &mut self.spared,
        }
    }

    fn text(&self) -> String {
        let mut lines: Vec<_> = self.deleted.iter().map(|object| format!("deleted {object}")).collect();
        lines.extend(self.stopped.then(|| format!("scaled deployments/{} to 0", names::INSTALL)));
        lines.push(format!(
            "pods ungated: {}; nodes untainted: {}; conditions removed: {}; Jobs handed back: {}",
            self.gates, self.taints, self.conditions, self.jobs
        ));
        lines.extend((self.spared > 0).then(|| format!("preemptions called off: {}", self.spared)));
        lines.extend(self.warnings.iter().map(|warning| format!("warning: {warning}")));
        lines.iter().map(|line| clean(line) + "\n").collect()
    }
}

async fn leftovers(cluster: &Connection) -> Result<Vec<Removal>, Failure> {
    let mut all = Vec::new();
    type Finder = fn(&Value, &str) -> Vec<Removal>;
    let kinds: [(_, _, Finder); 3] = [(CORE, "nodes", on_node), (CORE, "pods", on_pod), ("batch/v1", "jobs", on_job)];
    for (version, plural, find) in kinds {
        for object in cluster.list_where(&path(version, None, plural), |object| !find(object, "").is_empty()).await? {
            let meta = meta(&object);
            let namespace = Some(&*meta.namespace).filter(|namespace| !namespace.is_empty());
            all.extend(find(&object, &format!("{}/{}", path(version, namespace, plural), escape(&meta.name))));
        }
    }
    Ok(all)
}

fn condition(object: &Value, path: &str, name: &str) -> Option<Removal> {
    each(&object["status"]["conditions"]).any(|condition| condition["type"] == name).then(|| Removal {
        what: Leftover::Condition,
        path: format!("{path}/status"),
        verb: Verb::StrategicPatch,
        patch: json!({"status": {"conditions": [{"type": name, "$patch": "delete"}]}}),
    })
}

fn on_pod(pod: &Value, path: &str) -> Vec<Removal> {
    let gate = each(&pod["spec"]["schedulingGates"]).any(|gate| gate["name"] == names::GATE).then(|| Removal {
        what: Leftover::Gate,
        path: path.to_owned(),
        verb: Verb::StrategicPatch,
        patch: json!({"spec": {"schedulingGates": [{"name": names::GATE, "$patch": "delete"}]}}),
    });
    let conditions = [names::ADMITTED_CONDITION, names::NODE_STALLED_CONDITION].map(|name| condition(pod, path, name));
    gate.into_iter().chain(conditions.into_iter().flatten()).chain(preemption(pod, path)).collect()
}

/// A pod that was marked and not stopped. Without the tracking finalizer, its Job would never count its end.
fn preemption(pod: &Value, path: &str) -> Option<Removal> {
    let meta = meta(pod);
    if meta.annotation(names::PREEMPTED).is_none() || meta.deletion_timestamp.is_some() {
        return None;
    }
    let mut metadata = json!({"uid": meta.uid, "annotations": {names::PREEMPTED: null, names::MOVED: null}});
    if meta.controller().is_some_and(|owner| owner.is_job()) {
        // A strategic patch adds this to the finalizers that are there.
        metadata["finalizers"] = json!([names::JOB_TRACKING]);
    }
    let patch = json!({"metadata": metadata});
    Some(Removal { what: Leftover::Preemption, path: path.to_owned(), verb: Verb::StrategicPatch, patch })
}

fn on_node(node: &Value, path: &str) -> Vec<Removal> {
    let mut patch = Patch::default();
    let taints: Vec<Taint> = read(&node["spec"]["taints"]).unwrap_or_default();
    // By index and from the end, each with a test: taints have no merge key, and another writer's must survive.
    for (index, taint) in taints.iter().enumerate().rev().filter(|(_, taint)| taint.is_ours()) {
        patch.test(format!("/spec/taints/{index}/key"), &*taint.key);
        patch.remove(format!("/spec/taints/{index}"));
    }
    let taints = (!patch.is_empty()).then(|| Removal::new(Leftover::Taint, path, &patch));
    taints.into_iter().chain(condition(node, path, names::STALLED_CONDITION)).collect()
}

fn on_job(job: &Value, path: &str) -> Vec<Removal> {
    let meta = meta(job);
    let Some(mark) = marks::read::<Requeue>(&meta, names::REQUEUE) else { return Vec::new() };
    let mut patch = Patch::default();
    patch.test("/metadata/generation", meta.generation);
    patch.remove(child(ANNOTATIONS, names::REQUEUE));
    if mark.still_suspends(meta.generation) {
        patch.add("/spec/suspend", false);
    }
    vec![Removal::new(Leftover::Job, path, &patch)]
}

impl Removal {
    fn new(what: Leftover, path: &str, patch: &Patch) -> Self {
        Self { what, path: path.to_owned(), verb: Verb::JsonPatch, patch: json!(patch) }
    }
}

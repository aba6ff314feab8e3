//! Reads a workload as a user writes it, or as a trace gives it.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    cluster::Cluster,
    json::{self, text},
    replicas::Replicas,
    scenario::{SIMULATE_FOR, TraceJob},
    workloads::{Controller, Workload, WorkloadKey},
};
use crate::{
    api::{
        charge,
        job::JobSpec,
        meta::{Id, Named, Specified, Undecodable},
        names,
        pod::Pod,
        time::Span,
    },
    resources::amounts::Amounts,
};

/// The most pods that one workload may run at once, and in all.
const MOST_AT_ONCE: u32 = 100_000;
const MOST_IN_ALL: u32 = 1_000_000;

#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct ReplicasSpec {
    replicas: Option<u32>,
    template: Pod,
}

pub fn fault(field: &str, problem: impl Into<String>) -> Undecodable {
    Undecodable { field: field.into(), problem: problem.into() }
}

/// Takes an annotation out, so that the leader never sees it.
pub fn take_duration(object: &mut Value, annotation: &str) -> Result<Option<Duration>, Undecodable> {
    let mut found = None;
    for holder in ["/spec/template/metadata/annotations", "/metadata/annotations"] {
        let Some(value) = json::take(object, holder, annotation) else { continue };
        let field = format!("{}.{annotation}", holder[1..].replace('/', "."));
        let written = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        found = Some(written.parse::<Span>().map_err(|problem| fault(&field, problem))?.0);
    }
    Ok(found)
}

/// The kind, if it is a workload that can be simulated.
pub fn workload_kind(object: &Value) -> Option<&'static str> {
    let known =
        [("", "Pod"), ("batch", "Job"), ("apps", "Deployment"), ("apps", "ReplicaSet"), ("apps", "StatefulSet")];
    let own = (json::api_of(object).0, text(&object["kind"]));
    known.into_iter().find(|known| *known == own).map(|(_, kind)| kind)
}

fn at_most(field: &str, pods: u32, most: u32) -> Result<u32, Undecodable> {
    if pods > most {
        return Err(fault(field, format!("{pods} pods are too many to simulate; the most is {most}")));
    }
    Ok(pods)
}

/// How many pods it runs at once, and what each is like.
fn shape(kind: &str, manifest: &Value) -> Result<(u32, Pod), Undecodable> {
    match kind {
        "Pod" => Ok((1, json::read(manifest)?)),
        "Job" => {
            let job = json::read::<Specified<JobSpec>>(manifest)?.spec;
            at_most("spec.completions", job.completions.unwrap_or(0), MOST_IN_ALL)?;
            Ok((at_most("spec.parallelism", job.width(), MOST_AT_ONCE)?, job.template))
        }
        _ => {
            let ReplicasSpec { replicas, template } = json::read::<Specified<ReplicasSpec>>(manifest)?.spec;
            if !template.runs_for_ever() {
                return Err(fault("spec.template.spec.restartPolicy", format!("a {kind} allows only Always")));
            }
            if template.spec.active_deadline_seconds.is_some() {
                let problem = format!("a {kind} may not set this; use the annotation {SIMULATE_FOR}");
                return Err(fault("spec.template.spec.activeDeadlineSeconds", problem));
            }
            Ok((at_most("spec.replicas", replicas.unwrap_or(1), MOST_AT_ONCE)?, template))
        }
    }
}

impl Cluster {
    /// Makes a workload known, which is created when it arrives.
    pub(super) fn declare(&mut self, mut manifest: Value) -> Result<WorkloadKey, Undecodable> {
        let kind = workload_kind(&manifest)
            .ok_or_else(|| fault("kind", "only a Pod, Job, Deployment, ReplicaSet or StatefulSet can be simulated"))?;
        let run = take_duration(&mut manifest, SIMULATE_FOR)?;
        let (meta, (width, pod)) = (json::read::<Named>(&manifest)?.metadata, shape(kind, &manifest)?);
        if meta.name.is_empty() {
            let name = format!("{}{}", meta.generate_name, self.next_serial());
            json::set(&mut manifest, &["metadata", "name"], name);
        }
        let id = json::id_of(&manifest);
        let controller = match kind {
            "Pod" => Controller::Bare,
            "Job" => Controller::Job(Box::default()),
            _ => Controller::Replicas(Box::new(Replicas::new(kind, manifest.clone()))),
        };
        let key = self.add_workload(Workload::new(id.clone(), manifest, controller, width, run));
        // Both stand if it is refused. Otherwise its first pod tells better.
        let queue = pod.meta().labels().text(names::QUEUE).or(meta.labels().text(names::QUEUE));
        let queue = Id::new(&id.namespace, queue.unwrap_or(names::DEFAULT_QUEUE));
        self.report.describe(key, Some(queue), charge::requests(&pod).times(width));
        if kind == "Pod" {
            self.workloads.named.insert((kind, id), key);
        }
        Ok(key)
    }

    /// Submits a workload now. If it names a pod that was submitted earlier as its owner, it is created once that pod runs.
    pub fn submit(&mut self, mut manifest: Value) -> Result<WorkloadKey, String> {
        forget_cluster_fields(&mut manifest);
        let key = self.declare(manifest).map_err(|error| error.to_string())?;
        self.link_to_launcher(key);
        self.arrive(key);
        Ok(key)
    }

    pub(super) fn submit_trace_job(&mut self, id: Id, job: &TraceJob) -> WorkloadKey {
        let mut pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": id.name, "namespace": id.namespace, "labels": {names::QUEUE: job.queue.name}},
            "spec": {
                "restartPolicy": "Never",
                "priority": job.priority,
                "containers": [{"name": "main", "resources": {"requests": job.requests}}],
            },
        });
        if let Some(user) = &job.user {
            json::set(&mut pod, &["metadata", "labels", "user"], user.as_str());
        }
        if let Some(limit) = job.limit {
            let seconds = limit.max(job.run).as_secs_f64().ceil().max(1.0);
            json::set(&mut pod, &["spec", "activeDeadlineSeconds"], seconds as u64);
        }
        let key = self.add_workload(Workload::new(id, pod, Controller::Bare, 1, Some(job.run)));
        self.report.describe(key, Some(job.queue.clone()), Amounts::clone(&job.requests));
        self.arrive(key);
        key
    }
}

/// An export from a cluster is submitted as a new object.
pub fn forget_cluster_fields(manifest: &mut Value) {
    json::take(manifest, "", "status");
    for field in ["uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "finalizers"] {
        json::take(manifest, "/metadata", field);
    }
}

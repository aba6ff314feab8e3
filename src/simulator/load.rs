//! Checks a scenario, and builds the cluster that it starts from.

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};

use super::{
    cluster::Cluster,
    existing::Adopted,
    json::{self, text},
    manifests::{fault, forget_cluster_fields, take_duration, workload_kind},
    scenario::{Error, Origin, SIMULATE_AT, SIMULATE_FOR, Scenario, TraceJob},
    workloads::WorkloadKey,
};
use crate::{
    api::{
        kind::Kind,
        meta::{Id, Undecodable},
        names,
        workload::Native,
    },
    index::object::Decoder,
};

/// A kubelet's default.
const PODS_PER_NODE: u32 = 110;

pub(super) enum Arrival {
    Workload(WorkloadKey),
    /// A change to a Queue, a Node or the like.
    Object(Value),
    /// With its row.
    Trace(usize, TraceJob),
}

pub(super) struct Loaded {
    pub cluster: Cluster,
    /// The earliest first.
    pub arrivals: Vec<(Duration, Arrival)>,
    /// The workloads of the outcome, but for the trace's.
    pub workloads: Vec<WorkloadKey>,
    pub native: Option<Native>,
}

fn located(origin: Origin) -> impl Fn(Undecodable) -> Error {
    move |Undecodable { field, problem }| Error { origin, field, problem }
}

pub(super) fn load(scenario: Scenario) -> Result<Loaded, Error> {
    let Scenario { start, objects, existing, trace, .. } = scenario;
    let mut cluster = Cluster::new(start);
    let all = || existing.iter().chain(&objects);
    let is_native = |object: &&Value| json::kind_of(object).is_some_and(Kind::is_native);
    let native = all().filter(is_native).find_map(|object| Native::from_version(json::api_of(object).1));

    // One that is given replaces these.
    let mut namespaces: BTreeSet<_> = all().map(|object| json::id_of(object).namespace).collect();
    namespaces.extend(trace.iter().map(|job| job.queue.namespace.clone()));
    for name in namespaces.iter().filter(|name| !name.is_empty()) {
        let labels = json!({names::ENABLED: "true", "kubernetes.io/metadata.name": name});
        cluster.store(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}));
    }

    let replaced: BTreeSet<_> =
        objects.iter().filter_map(|object| Some((workload_kind(object)?, json::id_of(object)))).collect();
    let (mut work, settings): (Vec<_>, Vec<_>) =
        existing.into_iter().enumerate().partition(|(_, object)| workload_kind(object).is_some());
    settings.into_iter().for_each(|(_, object)| cluster.store(object));

    let (mut arrivals, mut manifests) = (Vec::new(), Vec::new());
    for (index, mut object) in objects.into_iter().enumerate() {
        let origin = Origin::Object(index);
        let at = take_duration(&mut object, SIMULATE_AT).map_err(located(origin))?;
        if workload_kind(&object).is_some() {
            manifests.push((origin, at.unwrap_or_default(), object));
            continue;
        }
        prepare_setting(&mut object, at.is_some()).map_err(located(origin))?;
        match at.filter(|at| !at.is_zero()) {
            Some(at) => arrivals.push((at, Arrival::Object(object))),
            None => cluster.store(object),
        }
    }

    let mut adopted = Adopted::default();
    work.retain(|(_, object)| !is_replaced(object, &replaced));
    // Owners come before their pods, and the pods that are being deleted after their replacements.
    work.sort_by_key(|(_, object)| (object["kind"] == "Pod", !object["metadata"]["deletionTimestamp"].is_null()));
    for (index, object) in work {
        let result = match workload_kind(&object) {
            Some("Pod") => cluster.adopt_pod(object, &mut adopted),
            Some("Job") => cluster.adopt_job(object, &mut adopted),
            _ => Ok(()),
        };
        result.map_err(located(Origin::Existing(index)))?;
    }
    // Work outside the enabled namespaces only takes room on nodes.
    let mut workloads = adopted.keys;
    workloads.retain(|key| cluster.report.jobs[key.0].run.queue != Id::default());

    let first_declared = workloads.len();
    for (origin, at, mut manifest) in manifests {
        forget_cluster_fields(&mut manifest);
        let key = cluster.declare(manifest).map_err(located(origin))?;
        workloads.push(key);
        arrivals.push((at, Arrival::Workload(key)));
    }
    workloads[first_declared..].iter().for_each(|key| cluster.link_to_launcher(*key));

    arrivals.extend(trace.into_iter().enumerate().map(|(row, job)| (job.submit, Arrival::Trace(row, job))));
    arrivals.sort_by_key(|(at, _)| *at);
    Ok(Loaded { cluster, arrivals, workloads, native })
}

/// Whether a file has a pod or a Job of the same name as this one, or as its Job.
fn is_replaced(object: &Value, replaced: &BTreeSet<(&'static str, Id)>) -> bool {
    let id = json::id_of(object);
    let owner = &object["metadata"]["ownerReferences"][0];
    let job = (owner["kind"] == "Job").then(|| ("Job", Id::new(&id.namespace, text(&owner["name"]))));
    let own = workload_kind(object).map(|kind| (kind, id));
    own.into_iter().chain(job).any(|name| replaced.contains(&name))
}

/// Checks an object that is not a workload, and fills in what a cluster would.
fn prepare_setting(object: &mut Value, is_timed: bool) -> Result<(), Undecodable> {
    let has_run_time = take_duration(object, SIMULATE_FOR)?.is_some();
    let kind = json::kind_of(object).filter(|kind| *kind != Kind::CronJob);
    if has_run_time || (is_timed && kind.is_none()) {
        let problem =
            "this kind cannot be simulated as work; write the Pod, Job, Deployment or StatefulSet that it makes";
        return Err(fault("kind", problem));
    }
    let Some(kind) = kind else { return Ok(()) };
    if let Some(fault) = Decoder::default().decode(kind, &object.to_string()).0.fault() {
        return Err(fault.clone());
    }
    if kind == Kind::Namespace {
        let name = object["metadata"]["name"].clone();
        json::set(object, &["metadata", "labels", "kubernetes.io/metadata.name"], name);
    }
    if kind == Kind::Node {
        prepare_node(object)?;
    }
    Ok(())
}

fn prepare_node(node: &mut Value) -> Result<(), Undecodable> {
    let status = &node["status"];
    let sizes = [&status["allocatable"], &status["capacity"]].into_iter().find(|sizes| sizes.is_object()).cloned();
    let mut sizes =
        sizes.ok_or_else(|| fault("status.allocatable", "give the Node a size, such as {cpu: 8, memory: 32Gi}"))?;
    if sizes["pods"].is_null() {
        json::set(&mut sizes, &["pods"], PODS_PER_NODE);
    }
    json::set(node, &["status", "allocatable"], sizes);
    if node["metadata"]["labels"]["kubernetes.io/hostname"].is_null() {
        let name = node["metadata"]["name"].clone();
        json::set(node, &["metadata", "labels", "kubernetes.io/hostname"], name);
    }
    Ok(())
}

//! The pods of a PyTorchJob and of an MPIJob.

use serde_json::Value;

use super::layout::{Group, Role, number};

pub(super) const NAME: &str = "training.kubeflow.org/job-name";
const REPLICA_TYPE: &str = "training.kubeflow.org/replica-type";

pub(super) fn pytorch(object: &Value) -> Vec<Group> {
    let (spec, specs) = (&object["spec"], &object["spec"]["pytorchReplicaSpecs"]);
    let (master, mut workers) = (role(specs, "master", REPLICA_TYPE, 1), role(specs, "worker", REPLICA_TYPE, 1));
    let fewest = number(&spec["elasticPolicy"]["minReplicas"]);
    workers.least = fewest_workers(spec, &master).or(fewest).map_or(workers.pods, |least| least.min(workers.pods));
    let group = Group::new(object, NAME, vec![master, workers]);
    vec![Group { is_elastic: group.is_elastic || fewest.is_some(), ..group }]
}

pub(super) fn mpi(object: &Value) -> Vec<Group> {
    let (spec, specs) = (&object["spec"], &object["spec"]["mpiReplicaSpecs"]);
    // The training operator has a kind of this name too.
    let label = if object["apiVersion"] == "kubeflow.org/v1" { REPLICA_TYPE } else { "training.kubeflow.org/job-role" };
    let (mut launcher, mut workers) = (role(specs, "launcher", label, 1), role(specs, "worker", label, 0));
    if spec["launcherCreationPolicy"] == "WaitForWorkersReady" {
        // That takes every worker, so none is optional.
        launcher.stage = 1;
    } else if let Some(least) = fewest_workers(spec, &launcher) {
        workers.least = least.min(workers.pods);
    }
    vec![Group::new(object, NAME, vec![launcher, workers])]
}

/// The operators take a replica type in any letter case.
fn role(specs: &Value, name: &str, label: &'static str, unless_stated: u32) -> Role {
    let found = specs.as_object().into_iter().flatten().find(|(key, _)| key.eq_ignore_ascii_case(name));
    let role = match found {
        Some((_, spec)) => Role::new(name, number(&spec["replicas"]).unwrap_or(unless_stated), &spec["template"]),
        None => Role::new(name, 0, &Value::Null),
    };
    role.with_label(label, name)
}

/// `minAvailable` counts the chief too.
fn fewest_workers(spec: &Value, chief: &Role) -> Option<u32> {
    Some(number(&spec["runPolicy"]["schedulingPolicy"]["minAvailable"])?.saturating_sub(chief.pods))
}

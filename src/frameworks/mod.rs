//! What we know of other projects' pods. We link none of their code.

mod argo;
mod jobset;
mod kubeflow;
pub mod layout;
mod lws;
pub mod owner;
mod ray;
mod table;
pub mod trainer;

pub use self::table::Framework;
use self::table::{FRAMEWORKS, Remakes};
use crate::api::{
    Name,
    labels::Labels,
    meta::{Meta, Owner},
    names,
    pod::Pod,
};

/// A kind and a name.
const LONGEST_MARK: usize = 320;
/// The API group and kind of each controller that replaces any pod that it loses.
const REMAKERS: [(&str, &str); 4] =
    [("batch/v1", "Job"), ("apps/v1", "ReplicaSet"), ("apps/v1", "StatefulSet"), ("v1", "ReplicationController")];

/// A pod can belong to several: Airflow may start a Spark driver.
fn all_of(labels: &Labels) -> impl Iterator<Item = &'static Framework> {
    FRAMEWORKS.iter().filter(|framework| framework.labels.iter().any(|key| labels.get(key).is_some()))
}

pub fn of(labels: &Labels) -> Option<&'static Framework> {
    all_of(labels).next()
}

/// Those that have a kind of their own.
pub fn kinds() -> impl Iterator<Item = &'static Framework> {
    FRAMEWORKS.iter().filter(|framework| !framework.api_version.is_empty())
}

/// In any version of its API group.
pub fn of_kind(api_version: &str, kind: &str) -> Option<&'static Framework> {
    fn group(api_version: &str) -> Option<&str> {
        Some(api_version.split_once('/')?.0)
    }
    kinds().find(|framework| framework.kind == kind && group(framework.api_version) == group(api_version))
}

/// Whether the pod is of a framework whose pods can form gangs.
pub fn may_be_in_gang(labels: &Labels) -> bool {
    all_of(labels).any(|framework| framework.gangs.is_some())
}

fn has(labels: &Labels, label: Option<(&str, &str)>) -> bool {
    label.is_some_and(|(key, value)| labels.text(key) == Some(value))
}

pub fn is_launcher(meta: &Meta) -> bool {
    let labels = meta.labels();
    let declared = [labels.text(names::LAUNCHER), meta.annotation(names::LAUNCHER)].contains(&Some("true"));
    declared || all_of(labels).any(|framework| has(labels, framework.launcher))
}

/// Whether it is a pod of which only some make another, so that it counts as a launcher only once it has.
pub fn may_launch(labels: &Labels) -> bool {
    all_of(labels).any(|framework| has(labels, framework.may_launch))
}

/// The name that the pods of one run share by label, with their launcher if they have one.
pub fn application(labels: &Labels) -> Option<Name> {
    let is_named = |keys: &&[&str]| keys.first().is_some_and(|key| labels.get(key).is_some());
    // The last is the innermost: a Spark driver that Airflow has started launches for Spark.
    let keys = all_of(labels).map(|framework| framework.workload_labels).filter(is_named).last()?;
    let pairs: Vec<_> = keys.iter().filter_map(|key| Some(format!("{key}={}", labels.get(key)?))).collect();
    Some(pairs.join(",").into())
}

/// A name for the work that the pod does, which the next run of that work has too.
pub fn task(labels: &Labels, owner: Option<&Owner>) -> Option<String> {
    let mut tasks = FRAMEWORKS.iter().map(|framework| framework.task_labels).filter(|keys| !keys.is_empty());
    if let Some(values) = tasks.find_map(|keys| keys.iter().map(|key| labels.text(key)).collect::<Option<Vec<_>>>()) {
        return Some(format!("task/{}", values.join("/")));
    }
    let job = &owner.filter(|owner| owner.is_job())?.name;
    // A CronJob names each Job after itself, with the minute for which it was scheduled.
    let is_minute = |suffix: &str| suffix.len() == 8 && suffix.bytes().all(|byte| byte.is_ascii_digit());
    Some(match job.rsplit_once('-') {
        Some((cron_job, minute)) if is_minute(minute) => format!("cronjob/{cron_job}"),
        _ => format!("job/{job}"),
    })
}

/// What the pods of one workload share within their namespace: mostly their owner's uid.
pub fn workload(meta: &Meta) -> Option<Name> {
    if let Some(deployment) = deployment(meta) {
        return Some(format!("deployment/{deployment}").into());
    }
    let launcher = || meta.owner_references.iter().find(|owner| &*owner.kind == "Pod");
    match meta.controller().or_else(launcher) {
        Some(owner) if of_kind(&owner.api_version, &owner.kind).is_some_and(|framework| framework.is_a_step) => {
            application(meta.labels()).or(Some(owner.uid.clone()))
        }
        Some(owner) => Some(owner.uid.clone()),
        None if is_launcher(meta) || may_launch(meta.labels()) => None,
        None => application(meta.labels()),
    }
}

/// What keeps the pod's gang apart from others of its name. See [`names::GANG_OF`].
pub fn gang_of(meta: &Meta) -> Option<Name> {
    match meta.annotation(names::GANG_OF).filter(|_| meta.labels().get(names::GANG).is_some())? {
        names::OWN_WORKLOAD => workload(meta),
        other => (other.len() <= LONGEST_MARK).then(|| other.into()),
    }
}

/// A Deployment's ReplicaSets are named after it, with the hash that its pods have as a label.
fn deployment(meta: &Meta) -> Option<&str> {
    let owner = meta.controller().filter(|owner| &*owner.kind == "ReplicaSet")?;
    owner.name.strip_suffix(meta.labels().text("pod-template-hash")?)?.strip_suffix('-')
}

/// The first owner of a pod or a Job that is worth reading. One that the labels name has no uid, and spares the reads of
/// those in between.
pub fn first_owner(meta: &Meta) -> Option<Owner> {
    let controller = meta.controller()?;
    let named = |api_version: &str, kind: &str, name: &str| Owner {
        api_version: api_version.into(),
        kind: kind.into(),
        name: name.into(),
        ..Owner::default()
    };
    if let Some(deployment) = deployment(meta) {
        return Some(named("apps/v1", "Deployment", deployment));
    }
    let mut distant = kinds().filter(|framework| framework.owns_through == Some(&controller.kind));
    let distant = distant.find_map(|it| Some(named(it.api_version, it.kind, it.named_in(meta.labels())?)));
    Some(distant.unwrap_or_else(|| controller.clone()))
}

/// Whether another pod will be made if this one is stopped.
///
/// An unknown controller keeps a service running, as that is what one is for. Its batch pod may be a step that runs once.
pub fn is_remade(pod: &Pod) -> bool {
    let (labels, Some(owner)) = (pod.meta().labels(), pod.meta().controller()) else { return false };
    match of_kind(&owner.api_version, &owner.kind).map(|framework| framework.remakes) {
        Some(Remakes::Always) => true,
        Some(Remakes::Never) => false,
        Some(Remakes::IfItMayRestart) => pod.spec.restart_policy.as_deref() != Some("Never"),
        None if &*owner.kind == "Pod" => all_of(labels).any(|framework| has(labels, framework.remade_by_launcher)),
        None if REMAKERS.contains(&(&owner.api_version, &owner.kind)) => true,
        None => pod.runs_for_ever() && !matches!(&*owner.kind, "Node" | "DaemonSet"),
    }
}

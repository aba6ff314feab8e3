//! What we know of other projects' pods. We link none of their code.

use crate::api::{
    Name,
    labels::Labels,
    meta::{Meta, Owner},
    names,
};

#[derive(Debug, Eq, Hash, PartialEq)]
pub struct Framework {
    /// Its pods have one of these labels.
    labels: &'static [&'static str],
    /// The label and value of a pod that makes other pods, and waits for them.
    launcher: Option<(&'static str, &'static str)>,
    /// The label whose value a launcher shares with its pods.
    workload_label: Option<&'static str>,
    /// The labels whose values together name a task that runs again and again.
    task_labels: &'static [&'static str],
    /// It shows a pod's condition to its users only if that has this reason.
    pub shown_reason: Option<&'static str>,
    /// What its users should know when a pod waits.
    pub hint: Option<&'static str>,
}

const PLAIN: Framework =
    Framework { labels: &[], launcher: None, workload_label: None, task_labels: &[], shown_reason: None, hint: None };

static FRAMEWORKS: [Framework; 3] = [
    // Airflow
    Framework {
        labels: &["kubernetes_pod_operator", "airflow_version"],
        task_labels: &["dag_id", "task_id"],
        hint: Some(
            "Airflow gives up on a waiting pod after 120 s unless the task sets schedule_timeout_seconds \
             (task_queued_timeout for the KubernetesExecutor)",
        ),
        ..PLAIN
    },
    // Argo Workflows
    Framework { labels: &["workflows.argoproj.io/workflow"], shown_reason: Some("Unschedulable"), ..PLAIN },
    // Spark
    Framework {
        labels: &["spark-role"],
        launcher: Some(("spark-role", "driver")),
        workload_label: Some("spark-app-selector"),
        ..PLAIN
    },
];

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

pub fn is_launcher(meta: &Meta) -> bool {
    let labels = meta.labels();
    let declared = [labels.text(names::LAUNCHER), meta.annotation(names::LAUNCHER)].contains(&Some("true"));
    let mut known = all_of(labels).filter_map(|framework| framework.launcher);
    declared || known.any(|(key, value)| labels.text(key) == Some(value))
}

/// The name that a launcher and its pods share by label, if their framework gives them one.
pub fn application(labels: &Labels) -> Option<Name> {
    let key = all_of(labels).find_map(|framework| framework.workload_label)?;
    Some(format!("{key}={}", labels.get(key)?).into())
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
        Some(owner) => Some(owner.uid.clone()),
        None if is_launcher(meta) => None,
        None => application(meta.labels()),
    }
}

/// A Deployment's ReplicaSets are named after it, with the hash that its pods have as a label.
fn deployment(meta: &Meta) -> Option<&str> {
    let owner = meta.controller().filter(|owner| &*owner.kind == "ReplicaSet")?;
    owner.name.strip_suffix(meta.labels().text("pod-template-hash")?)?.strip_suffix('-')
}

/// Whether another pod will be made if this one is stopped.
///
/// An unknown controller keeps a service running, as that is what one is for. Its batch pod may be a step that runs once.
pub fn is_remade(meta: &Meta, is_service: bool) -> bool {
    let Some(owner) = meta.controller() else { return false };
    let known = REMAKERS.contains(&(&owner.api_version, &owner.kind));
    known || (is_service && !matches!(&*owner.kind, "Pod" | "Node" | "DaemonSet"))
}

//! What tenants' work meets: the workload API, the Queues, and other systems that queue.

use super::{Findings, Level, finding, nodes::gates, ok, or_ok, problem, some_of};
use crate::{
    api::{Name, count, names, workload},
    cli::{
        connection::{CORE, Connection, Failure, meta, path, text, unless},
        queues::Report,
    },
};

const WORKLOAD_GATES: [&str; 6] = [
    "GenericWorkload",
    "GangScheduling",
    "TopologyAwareWorkloadScheduling",
    "WorkloadAwarePreemption",
    "DRAWorkloadResourceClaims",
    "WorkloadWithJob",
];

async fn labelled(cluster: &Connection, value: &str) -> Result<Vec<Name>, Failure> {
    let selected = format!("{}?labelSelector={}={value}", path(CORE, None, "namespaces"), names::ENABLED);
    let live = cluster.list_where(&selected, |namespace| namespace["status"]["phase"] != "Terminating").await?;
    Ok(live.iter().map(|namespace| meta(namespace).name).collect())
}

pub async fn enabled(cluster: &Connection) -> Result<Vec<Name>, Failure> {
    labelled(cluster, "true").await
}

pub async fn workload_api(cluster: &Connection) -> Findings {
    let Some(native) = cluster.workload_api().await? else {
        return Ok(vec![ok("PodGroups are not served, so gangs go by label and stallgate picks their domain")]);
    };
    let served = format!("PodGroups are served as {}/{}", workload::GROUP, native.version());
    let Some(metrics) = unless(&[403], cluster.text("/metrics").await)? else {
        return Ok(vec![ok(format!("{served}; listing the feature gates needs the right to get /metrics"))]);
    };
    let (on, off): (Vec<_>, Vec<_>) =
        gates(&metrics).filter(|(name, _)| WORKLOAD_GATES.contains(name)).partition(|(_, on)| *on);
    let names = |gates: &[(&str, bool)]| gates.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    let mut found = vec![ok(format!("{served}; on in the API server: {}", names(&on)))];
    // stallgate makes a Job's PodGroup itself.
    let missed: Vec<_> = off.into_iter().filter(|(name, _)| *name != "WorkloadWithJob").collect();
    if !missed.is_empty() {
        let message =
            format!("off in the API server, so the fields that they guard are dropped or ignored: {}", names(&missed));
        found.push(finding(
            Level::Warning,
            message,
            "add them to --feature-gates on the API server, scheduler and controller manager",
        ));
    }
    Ok(found)
}

pub async fn queues(cluster: &Connection) -> Findings {
    let report = Report::fetch(cluster, None).await?;
    let (enabled, audited) = (enabled(cluster).await?, labelled(cluster, "audit").await?);
    let quotas = cluster.list(&path(CORE, None, "resourcequotas")).await?;
    let mut found = Vec::new();
    for queue in report.queues.iter().filter(|q| !enabled.contains(&q.namespace) && !audited.contains(&q.namespace)) {
        found.push(problem(
            format!("Queue {}/{} limits nothing, as its namespace is not enabled", queue.namespace, queue.name),
            format!("kubectl label namespace {} {}=true", queue.namespace, names::ENABLED),
        ));
    }
    let _ = quotas;
    or_ok(found, format!("{} in {}", count(report.queues.len(), "Queue"), count(enabled.len(), "enabled namespace")))
}

pub async fn kueue(cluster: &Connection) -> Findings {
    let Some(group) = unless(&[404], cluster.get("/apis/kueue.x-k8s.io").await)? else {
        return Ok(vec![ok("Kueue is not installed")]);
    };
    let theirs = cluster.list(&path(text(&group["preferredVersion"]["groupVersion"]), None, "localqueues")).await?;
    let mut shared = enabled(cluster).await?;
    shared.retain(|namespace| theirs.iter().any(|queue| meta(queue).namespace == *namespace));
    let clash = (!shared.is_empty()).then(|| {
        problem(
            format!(
                "Kueue has LocalQueues in {}, where work can hold Kueue's quota while it waits for ours",
                some_of(&shared)
            ),
            format!(
                "give each namespace to one of the two: delete its LocalQueues, or remove its label {}",
                names::ENABLED
            ),
        )
    });
    or_ok(clash.into_iter().collect(), "Kueue is installed, and has no LocalQueue in an enabled namespace")
}

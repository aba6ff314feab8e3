//! What tenants' work meets: the workload API, the Queues, and other systems that queue.

use super::{Findings, Level, finding, nodes::gates, ok, or_ok, problem, some_of};
use crate::{
    api::{Name, count, kind::Kind, names, workload},
    checks::advice::{self, About, Advice, Fix},
    cli::shared::{
        connection::{CORE, Connection, Failure, escape, path, unless},
        json::{meta, text},
        snapshot::fill,
    },
    index::Index,
};

const WORKLOAD_GATES: [&str; 6] = [
    "GenericWorkload",
    "GangScheduling",
    "TopologyAwareWorkloadScheduling",
    "WorkloadAwarePreemption",
    "DRAWorkloadResourceClaims",
    "WorkloadWithJob",
];

pub async fn enabled(cluster: &Connection) -> Result<Vec<Name>, Failure> {
    let selected = format!(
        "{}?labelSelector={}",
        path(CORE, None, "namespaces"),
        escape(&format!("{} in (true,best-effort)", names::ENABLED))
    );
    let live = cluster.list_where(&selected, |namespace| namespace["status"]["phase"] != "Terminating").await?;
    Ok(live.iter().map(|namespace| meta(namespace).name).collect())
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

/// The leader's own advice, worked out here since the leader may be what is wrong.
pub async fn queues(cluster: &Connection) -> Findings {
    let mut index = Index::default();
    let kinds = [Kind::Namespace, Kind::Node, Kind::PriorityClass, Kind::ResourceQuota];
    for kind in kinds.into_iter().chain(Kind::all().filter(|kind| kind.is_ours())) {
        fill(&mut index, kind, &cluster.list(&kind.collection(None, "")).await?);
    }
    let (catalog, mut found) = (index.catalog(), Vec::new());
    let mut add = |level, object: String, advice: Vec<Advice>| {
        for Advice { wrong, fix, .. } in advice {
            let fix = match &fix {
                Some(Fix::Command(fix) | Fix::Words(fix)) => fix,
                None => "correct it with kubectl edit",
            };
            found.push(finding(level, format!("{object}: {wrong}"), fix));
        }
    };
    for (id, queue) in catalog.queues.iter() {
        let advice = advice::queue(&index, id, queue, catalog.enablement(&id.namespace));
        let (mild, grave) = advice.into_iter().partition(|advice| advice.about == About::Guarantee);
        add(Level::Problem, format!("Queue {id}"), grave);
        add(Level::Warning, format!("Queue {id}"), mild);
        add(
            Level::Warning,
            format!("Queue {id}"),
            advice::bypassed(queue.status.bypassed.unwrap_or(0) as usize).into_iter().collect(),
        );
    }
    for (id, pool) in catalog.pools.iter() {
        add(Level::Warning, format!("Pool {}", id.name), advice::pool(&index, &id.name, pool));
    }
    for (id, policy) in catalog.workload_policies.iter() {
        add(Level::Warning, format!("WorkloadPolicy {}", id.name), advice::workload_policy(&index, policy));
    }
    for (id, policy) in catalog.pressure_policies.iter() {
        add(Level::Warning, format!("PressurePolicy {}", id.name), advice::pressure_policy(&index, policy));
    }
    or_ok(
        found,
        format!("nothing is wrong with {}, or with any Pool or policy", count(catalog.queues.iter().count(), "Queue")),
    )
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

//! What tenants' work meets: the workload API, the Queues, and other systems that queue.

use std::collections::BTreeSet;

use super::{Finding, Findings, Level, finding, nodes::gates, ok, or_ok, problem, some_of};
use crate::{
    api::{Name, count, kind::Kind, meta::Id, names, workload},
    checks::{
        advice::{self, About, Advice, Fix},
        restarts::Rules,
    },
    cli::shared::{
        connection::{CORE, Connection, Failure, escape, path, unless},
        json::{meta, text},
        snapshot::fill,
    },
    index::{Index, records::Enablement},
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

/// The leader's own advice, worked out here since the leader may be what is wrong. Then the rest of what the statuses warn of.
pub async fn queues(cluster: &Connection) -> Findings {
    let mut index = Index::default();
    let kinds = [Kind::Namespace, Kind::Node, Kind::PriorityClass, Kind::ResourceQuota, Kind::LimitRange];
    let apps = [Kind::Deployment, Kind::StatefulSet, Kind::CronJob];
    for kind in kinds.into_iter().chain(apps).chain(Kind::all().filter(|kind| kind.is_ours())) {
        fill(&mut index, kind, &cluster.list(&kind.collection(None, "")).await?);
    }
    let (catalog, mut found, mut said) = (index.catalog(), Vec::new(), BTreeSet::new());
    for (id, namespace) in catalog.namespaces.iter() {
        let level = if namespace.enablement == Enablement::On { Level::Problem } else { Level::Warning };
        for refusal in Rules::of(&index, &id.name).refusals() {
            let words = refusal.words(namespace.enablement);
            let (wrong, fix) = words.rsplit_once("; ").unwrap_or((&words, ""));
            found.push(finding(level, format!("namespace {}: {wrong}", id.name), fix));
            said.insert((format!("Queue {}/{}", id.name, refusal.queue), words));
        }
    }
    let mut add = |object: String, advice: Vec<Advice>, is_grave: &dyn Fn(&Advice) -> bool, stored: &[String]| {
        for advice in advice {
            let fix = match &advice.fix {
                Some(Fix::Command(fix) | Fix::Words(fix)) => fix,
                None => "correct it with kubectl edit",
            };
            let level = if is_grave(&advice) { Level::Problem } else { Level::Warning };
            found.push(finding(level, format!("{object}: {}", advice.wrong), fix));
            said.insert((object.clone(), advice.to_string()));
        }
        for warning in stored.iter().filter(|it| !said.contains(&(object.clone(), (*it).clone()))) {
            let (wrong, fix) = warning.rsplit_once("; ").unwrap_or((warning, "correct it with kubectl edit"));
            found.push(finding(Level::Warning, format!("{object}: {wrong}"), fix));
        }
    };
    for (id, queue) in catalog.queues.iter() {
        let enablement = catalog.enablement(&id.namespace);
        // In audit, nothing that is wrong with a Queue holds work back yet.
        let is_grave = |advice: &Advice| advice.about != About::Guarantee && enablement != Enablement::Audit;
        add(format!("Queue {id}"), advice::queue(&index, id, queue, enablement), &is_grave, &queue.status.warnings);
    }
    for (id, pool) in catalog.pools.iter() {
        add(format!("Pool {}", id.name), advice::pool(&index, &id.name, pool), &|_| false, &pool.status.warnings);
    }
    for (id, policy) in catalog.workload_policies.iter() {
        add(
            format!("WorkloadPolicy {}", id.name),
            advice::workload_policy(&index, policy),
            &|_| false,
            &policy.status.warnings,
        );
    }
    for (id, policy) in catalog.pressure_policies.iter() {
        add(
            format!("PressurePolicy {}", id.name),
            advice::pressure_policy(&index, policy),
            &|_| false,
            &policy.status.warnings,
        );
    }
    let all_is_well =
        format!("nothing is wrong with {}, or with any Pool or policy", count(catalog.queues.len(), "Queue"));
    Ok(or_ok(found, all_is_well)?.into_iter().chain(audits(&index)).collect())
}

/// One finding for each namespace that is in audit.
fn audits(index: &Index) -> impl Iterator<Item = Finding> {
    let catalog = index.catalog();
    let audited = catalog.namespaces.iter().filter(|(_, namespace)| namespace.enablement == Enablement::Audit);
    audited.map(|(Id { name, .. }, _)| {
        if !catalog.has_queues(name) {
            let fix = format!(
                "give it a Queue; `stallgate import resourcequota -n {name}` writes one from its ResourceQuotas"
            );
            return finding(
                Level::Warning,
                format!("namespace {name} is in audit and has no Queue, so nothing is counted"),
                fix,
            );
        }
        let counts = catalog.queues.within(name).filter_map(|(_, queue)| queue.status.would_have_waited);
        let pods = count(counts.fold(0, u64::saturating_add) as usize, "pod");
        ok(format!("namespace {name} is in audit, where {pods} would have waited; see `stallgate queues -n {name}`"))
    })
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

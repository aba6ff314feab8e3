//! What is wrong with one of our own objects. The same words serve at creation and in its status.

use crate::{
    api::{
        Name,
        meta::{Id, Undecodable},
        names,
        pressure_policy::{PressurePolicySpec, PressurePolicyStatus},
    },
    checks::lint,
    index::{
        Index,
        records::{Custom, Enablement, Pool, Queue, WorkloadPolicy},
        room::Scope,
    },
    resources::amounts::{Amounts, Key},
};

fn unreadable(broken: Option<&Undecodable>, effect: &str) -> Vec<String> {
    broken.iter().map(|error| format!("it cannot be read, so {effect}: {error}")).collect()
}

pub fn queue(state: &Index, id: &Id, queue: &Queue, enablement: Enablement) -> Vec<String> {
    let (spec, namespace) = (&queue.spec, &id.namespace);
    let mut found = unreadable(queue.broken.as_ref(), "it is Paused");
    if enablement == Enablement::Off {
        found.push(format!(
            "namespace {namespace} is not enabled, so nothing queues; run: kubectl label namespace {namespace} {}=true",
            names::ENABLED
        ));
    }
    for (other, quota) in state.catalog.resource_quotas.within(namespace) {
        let counts_pods = |key: &&Key| {
            let key = Key::from_quota(key.as_str());
            let name = key.as_str();
            !matches!(key, Key::Other(_))
                || name.ends_with("ephemeral-storage")
                || name.starts_with("hugepages-")
                || name.ends_with("/devices")
        };
        let extended = |key: &&Key| key.as_str().starts_with("requests.") && key.as_str().contains('/');
        let keys: Vec<_> = quota
            .hard
            .iter()
            .map(|(key, _)| key)
            .filter(|key| counts_pods(key) || extended(key))
            .map(Key::as_str)
            .collect();
        if !keys.is_empty() {
            let keys = keys.join(", ");
            found.push(format!(
                "ResourceQuota {} counts waiting pods and would reject them; move {keys} from it to this Queue",
                other.name
            ));
        }
    }
    found.extend(lint::suspects("quota", &spec.quota));
    found.extend(lint::suspects("guaranteed", &spec.guaranteed));
    match &spec.pool {
        Some(pool) if state.catalog.pool_of(queue).is_none() => {
            found.push(format!("Pool {pool} does not exist; nothing is released until it does"))
        }
        None if !spec.guaranteed.is_empty() => found.push("guaranteed has no effect without a pool".to_owned()),
        _ => {}
    }
    found.extend(
        queue
            .quota
            .shortfall(&queue.guarantee.0)
            .map(|short| format!("it is guaranteed {}, over its quota of {}", short.needs(), short.has())),
    );
    found
}

pub fn pool(state: &Index, name: &Name, pool: &Pool) -> Vec<String> {
    let mut found = unreadable(pool.broken.as_ref(), "nothing is released");
    found.extend(pool.spec.capacity.iter().flat_map(|capacity| lint::suspects("capacity", capacity)));
    if pool.nodes().is_some_and(|selector| !state.fleet.nodes().any(|(_, node, _)| selector.matches(&node.labels))) {
        found.push("nodeSelector matches no node, so nothing is released".to_owned());
    }
    found.extend(overcommitted(state, name, pool, None));
    found
}

/// `arriving` is a Queue that is not stored yet, or not in this form.
pub fn overcommitted(state: &Index, name: &Name, pool: &Pool, arriving: Option<(&Id, &Queue)>) -> Option<String> {
    let others = state.members.get(name).into_iter().flatten().filter(|id| arriving.is_none_or(|(new, _)| new != *id));
    let queues = others.filter_map(|id| state.catalog.queues.get(id)).chain(arriving.map(|(_, queue)| queue));
    let promised: Amounts = queues.map(|queue| &queue.guarantee.0).sum();
    let scope = Scope::of_pool(state, name, pool);
    let short = scope.capacity(state, &scope.live(state)).shortfall(&promised)?;
    Some(format!(
        "the guarantees in pool {name} add up to {}, more than its {}; lower them, or not all can be met at once",
        short.needs(),
        short.has()
    ))
}

pub fn unknown_topology(state: &Index, key: &str) -> Option<String> {
    let known = state.fleet.nodes().any(|(_, node, _)| node.labels.get(key).is_some());
    (!known).then(|| {
        format!(
            "no node has the topology label {key:?}, so gangs would wait for ever; label the nodes, or correct the key"
        )
    })
}

pub fn workload_policy(state: &Index, policy: &WorkloadPolicy) -> Vec<String> {
    let mut found = unreadable(policy.broken.as_ref(), "it sets nothing");
    found.extend(policy.spec.topology_key.as_ref().and_then(|key| unknown_topology(state, key)));
    let class = policy
        .spec
        .priority_class_name
        .as_deref()
        .filter(|class| state.catalog.priority_classes.named(&Name::from(*class)).is_none());
    found.extend(class.map(|class| format!("PriorityClass {class:?} does not exist, and is not set until it does")));
    found
}

pub fn pressure_policy(state: &Index, policy: &Custom<PressurePolicySpec, PressurePolicyStatus>) -> Vec<String> {
    let mut found = unreadable(policy.broken.as_ref(), "it governs no node");
    if !state.fleet.nodes().any(|(_, node, _)| policy.spec.node_selector.0.matches(&node.labels)) {
        found.push("nodeSelector matches no node".to_owned());
    }
    found
}

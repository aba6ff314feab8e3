//! What a pod costs: kube-scheduler's own formula, and the same for limits.

use std::collections::BTreeMap;

use crate::{
    api::pod::{Container, Pod, PodSpec, Resources},
    resources::{
        amounts::{Amounts, Key},
        quantity::Quantity,
    },
};

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Requests,
    Limits,
}

impl Side {
    fn of(self, resources: &Resources) -> &Amounts {
        if self == Self::Requests { &resources.requests } else { &resources.limits }
    }
}

/// The pod's effective requests, before overhead.
pub(super) fn asked(pod: &Pod) -> Amounts {
    effective(pod, Side::Requests)
}

/// What the pod takes on a node: its effective requests, and one of `pods`.
pub fn requests(pod: &Pod) -> Amounts {
    let mut total = asked(pod).plus(&pod.spec.overhead);
    *total.slot(&Key::Pods) = Quantity::ONE;
    total
}

/// What the pod is charged, in quota keys, before its claims.
pub fn charge(pod: &Pod) -> Amounts {
    with_limits(pod, requests(pod))
}

/// The same, from its [`requests`].
pub fn with_limits(pod: &Pod, requests: Amounts) -> Amounts {
    let with_overhead = |(key, limit): (&Key, Quantity)| {
        // Overhead cannot make a limit out of none.
        let overhead = if limit == Quantity::ZERO { limit } else { pod.spec.overhead.get(key) };
        (key.limit(), limit.plus(overhead))
    };
    let limits = effective(pod, Side::Limits);
    requests.iter().map(|(key, request)| (key.clone(), request)).chain(limits.iter().map(with_overhead)).collect()
}

/// A valid pod can have thousands of containers, each with resources of its own, so no step goes over the others again.
fn effective(pod: &Pod, side: Side) -> Amounts {
    let status = &pod.status;
    let infeasible = status.conditions.of("PodResizePending").is_some_and(|pending| pending.reason == "Infeasible");
    // During a resize the larger size counts, unless the node has turned the new one down.
    let resized = |wanted: &Resources, actual: Option<&Resources>, allocated: &Amounts| {
        let Some(actual) = actual else { return side.of(wanted).clone() };
        let mut most = side.of(actual).clone();
        if side == Side::Requests {
            most.raise_to(allocated);
        }
        if !infeasible {
            most.raise_to(side.of(wanted));
        }
        most
    };
    let statuses = status.container_statuses.iter().chain(&*status.init_container_statuses);
    let statuses: BTreeMap<_, _> = statuses.filter(|it| it.resources.is_some()).map(|it| (&it.name, it)).collect();
    let add = |total: &mut BTreeMap<Key, Quantity>, container: &Container| {
        let found = statuses.get(&container.name);
        let now = found.map(|it| resized(&container.resources, it.resources.as_ref(), &it.allocated_resources));
        for (key, quantity) in now.as_ref().unwrap_or(side.of(&container.resources)).iter() {
            let sum = total.entry(key.clone()).or_default();
            *sum = sum.plus(quantity);
        }
    };
    let raise = |most: &mut BTreeMap<Key, Quantity>, key: Key, quantity: Quantity| {
        let most = most.entry(key).or_default();
        *most = quantity.max(*most);
    };

    let (mut total, mut startup) = (BTreeMap::new(), BTreeMap::new());
    for container in pod.spec.init_containers.iter() {
        if container.restart_policy.as_deref() == Some("Always") {
            add(&mut total, container);
            continue;
        }
        for (key, quantity) in side.of(&container.resources).iter() {
            // The sidecars before it are already running.
            raise(&mut startup, key.clone(), quantity.plus(total.get(key).copied().unwrap_or_default()));
        }
    }
    pod.spec.containers.iter().for_each(|container| add(&mut total, container));
    startup.into_iter().for_each(|(key, quantity)| raise(&mut total, key, quantity));

    let whole_pod = resized(&pod.spec.resources, status.resources.as_ref(), &status.allocated_resources);
    for (key, _) in side.of(&pod.spec.resources).iter().filter(|(key, _)| is_pod_level(key)) {
        total.insert(key.clone(), whole_pod.get(key));
    }
    total.into_iter().collect()
}

fn is_pod_level(key: &Key) -> bool {
    matches!(key, Key::Cpu | Key::Memory) || key.as_str().starts_with("hugepages-")
}

/// The CPU and memory keys that the pod leaves open. It would run uncharged for those.
pub fn unstated(spec: &PodSpec, charge: &Amounts) -> Vec<Key> {
    let limited = |resources: &Resources, key: &Key| resources.limits.get(key) > Quantity::ZERO;
    let mut open = Vec::new();
    for key in [Key::Cpu, Key::Memory] {
        if charge.get(&key) <= spec.overhead.get(&key) {
            open.push(key.clone());
        }
        // One container without a limit leaves the whole pod without one.
        let all = || {
            spec.containers.iter().chain(&*spec.init_containers).all(|container| limited(&container.resources, &key))
        };
        if !limited(&spec.resources, &key) && !all() {
            open.push(key.limit());
        }
    }
    open
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::{Value, from_value, json};

    use super::*;

    fn cpu_of(spec: Value) -> String {
        charge(&from_value(json!({"spec": spec})).unwrap()).get(&Key::Cpu).to_string()
    }

    #[test]
    fn agrees_with_the_kubernetes_libraries() {
        #[derive(Deserialize)]
        struct Case {
            pod: Pod,
            requests: Amounts,
            limits: Amounts,
        }
        for line in include_str!("../../tests/data/accounting/pod-requests.jsonl").lines() {
            let case: Case = serde_json::from_str(line).unwrap();
            let limits = case.limits.iter().map(|(key, limit)| (key.limit(), limit));
            let want: Amounts = limits.chain([(Key::Pods, Quantity::ONE)]).collect();
            assert_eq!(charge(&case.pod), want.plus(&case.requests), "{}", case.pod.meta().name);
        }
    }

    #[test]
    fn a_sidecar_also_runs_beside_later_init_containers() {
        let wants = |cpu| json!({"resources": {"requests": {"cpu": cpu}}});
        let (sidecar, init, app) = (
            json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": "100m"}}}),
            wants("200m"),
            wants("100m"),
        );
        assert_eq!(cpu_of(json!({"initContainers": [sidecar, init], "containers": [app]})), "300m");
        assert_eq!(cpu_of(json!({"initContainers": [init, sidecar], "containers": [app]})), "200m");
        assert_eq!(
            cpu_of(json!({"initContainers": [sidecar, init], "containers": [app], "overhead": {"cpu": "50m"}})),
            "350m"
        );
        assert_eq!(
            cpu_of(json!({"containers": [app], "resources": {"requests": {"cpu": 2}}, "overhead": {"cpu": "50m"}})),
            "2050m"
        );
    }

    #[test]
    fn a_zero_request_or_one_unlimited_container_is_unstated() {
        let limited = json!({"resources": {"requests": {"cpu": 0, "memory": "1Mi"}, "limits": {"memory": "1Mi"}}});
        let pod: Pod = from_value(json!({"spec": {"containers": [limited, {}], "overhead": {"cpu": "10m"}}})).unwrap();
        assert_eq!(unstated(&pod.spec, &charge(&pod)), [Key::Cpu, Key::LimitsCpu, Key::LimitsMemory]);
    }
}

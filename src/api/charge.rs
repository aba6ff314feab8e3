//! What a pod costs: kube-scheduler's own formula, and the same for limits.

use crate::{
    api::pod::{Container, Pod, PodSpec, Resources},
    resources::{
        amounts::{Amounts, Key},
        limits::Limits,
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
pub fn with_limits(pod: &Pod, mut total: Amounts) -> Amounts {
    for (key, limit) in effective(pod, Side::Limits).iter() {
        // Overhead cannot make a limit out of none.
        let overhead = if limit == Quantity::ZERO { limit } else { pod.spec.overhead.get(key) };
        *total.slot(&key.limit()) = limit.plus(overhead);
    }
    total
}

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
    let long_lived = |container: &Container| {
        let mut statuses = status.init_container_statuses.iter().chain(&*status.container_statuses);
        match statuses.find(|found| found.name == container.name) {
            Some(found) => resized(&container.resources, found.resources.as_ref(), &found.allocated_resources),
            None => side.of(&container.resources).clone(),
        }
    };

    let (mut total, mut startup) = (Amounts::default(), Amounts::default());
    for container in pod.spec.init_containers.iter() {
        if container.restart_policy.as_deref() == Some("Always") {
            total.add(&long_lived(container));
        } else {
            // The sidecars before it are already running.
            startup.raise_to(&side.of(&container.resources).clone().plus(&total));
        }
    }
    pod.spec.containers.iter().for_each(|container| total.add(&long_lived(container)));
    total.raise_to(&startup);

    let whole_pod = resized(&pod.spec.resources, status.resources.as_ref(), &status.allocated_resources);
    for (key, _) in side.of(&pod.spec.resources).iter().filter(|(key, _)| is_pod_level(key)) {
        *total.slot(key) = whole_pod.get(key);
    }
    total
}

fn is_pod_level(key: &Key) -> bool {
    matches!(key, Key::Cpu | Key::Memory) || key.as_str().starts_with("hugepages-")
}

/// The CPU and memory keys that `caps` limits and the pod leaves open. It would run uncharged for those.
pub fn unstated(spec: &PodSpec, charge: &Amounts, caps: &Limits) -> Vec<Key> {
    let limited = |resources: &Resources, key: &Key| resources.limits.get(key) > Quantity::ZERO;
    let mut open = Vec::new();
    for key in [Key::Cpu, Key::Memory] {
        if caps.0.stated(&key).is_some() && charge.get(&key) <= spec.overhead.get(&key) {
            open.push(key.clone());
        }
        // One container without a limit leaves the whole pod without one.
        let all = || {
            spec.containers.iter().chain(&*spec.init_containers).all(|container| limited(&container.resources, &key))
        };
        if caps.0.stated(&key.limit()).is_some() && !limited(&spec.resources, &key) && !all() {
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
        let caps = Limits(from_value(json!({"cpu": 4, "limits.memory": "1Gi"})).unwrap());
        let limited = json!({"resources": {"requests": {"cpu": 0}, "limits": {"memory": "1Mi"}}});
        let pod: Pod = from_value(json!({"spec": {"containers": [limited, {}], "overhead": {"cpu": "10m"}}})).unwrap();
        assert_eq!(unstated(&pod.spec, &charge(&pod), &caps), [Key::Cpu, Key::LimitsMemory]);
    }
}

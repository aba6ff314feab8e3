//! The objects that the model's records stand for.

use std::time::Duration;

use serde_json::{Map, Value, json};
use stallgate::simulator::Id;

use super::facts::{Claims, Facts, Health, Node, Owner, Pool, Queue, Size, UNLIMITED, Work};
use crate::wire::{GANG, GANG_SIZE, QUEUE};

pub const GPU: &str = "example.com/gpu";
pub const DEVICES: &str = "fabric.deviceclass.resource.k8s.io/devices";
pub const RACK: &str = "example.com/rack";
pub const OTHER_GATE: &str = "example.com/other";
const OURS: &str = "stallgate.dev/v1alpha1";
const NAMESPACES: [&str; 2] = ["ml", "web"];
/// Low, so that histories reach a Job that fails, and its backoffs stay short.
const BACKOFF_LIMIT: u32 = 2;

pub fn namespace_of(queue: usize) -> &'static str {
    NAMESPACES[queue % 2]
}

/// Two queues have each name, in different namespaces.
pub fn queue_id(queue: usize) -> Id {
    Id::new(&namespace_of(queue).into(), format!("q{}", queue / 2))
}

/// The number in a name such as `w3-17`.
pub fn index_in(name: &str) -> Option<usize> {
    name.get(1..)?.split('-').next()?.parse().ok()
}

fn object(api_version: &str, kind: &str, namespace: Option<&str>, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec})
}

fn span(duration: Duration) -> String {
    format!("{}s", duration.as_secs())
}

pub fn amounts(size: Size) -> Value {
    let stated = [("cpu", size.0), (GPU, size.1), (DEVICES, size.2)].into_iter();
    let stated = stated.filter(|(_, n)| (1..UNLIMITED).contains(n));
    stated.map(|(key, n)| (key.to_owned(), n.to_string().into())).collect::<Map<_, _>>().into()
}

pub fn queue(index: usize, queue: &Queue) -> Value {
    let spec = json!({
        "state": format!("{:?}", queue.state),
        "quota": amounts(queue.quota),
        "pool": queue.pool.map(|pool| format!("p{pool}")),
        "guaranteed": amounts(Size::cpus(queue.guaranteed)),
        "surge": amounts(Size::cpus(queue.surge)),
        "weight": queue.weight,
        "priority": queue.priority,
        "overtakeFor": span(queue.overtake_for),
        "startTimeout": span(queue.start_timeout),
        "maxWait": queue.max_wait.map(span),
        "backfill": format!("{:?}", queue.backfill),
        "shareBy": queue.shares.then_some("user"),
        "budget": queue.is_spent.then(|| json!({"per": "Month", "hours": {"cpu": 0}})),
    });
    object(OURS, "Queue", Some(namespace_of(index)), &queue_id(index).name, spec)
}

pub fn pool(index: usize, pool: &Pool) -> Value {
    let name = format!("p{index}");
    let spec = json!({
        "capacity": amounts(pool.capacity),
        "nodeSelector": pool.live.then(|| json!({"pool": name})),
        "reclaimAfter": pool.reclaim_after.map(span),
        "reclaimBarePods": pool.reclaim_bare,
        "maxVictimGrace": pool.max_victim_grace.map(span),
        "overrideDisruptionBudgetsAfter": pool.override_budgets_after.map(span),
        "usageHalfLife": pool.half_life.map(span),
    });
    object(OURS, "Pool", None, &name, spec)
}

pub fn node(index: usize, node: &Node) -> Value {
    let stalled = json!({"key": "stallgate.dev/stalled", "effect": "NoSchedule"});
    let taints = Vec::from_iter((node.health == Health::Stalled).then_some(stalled));
    let spec = json!({"taints": taints, "unschedulable": node.health == Health::Cordoned});
    let mut object = object("v1", "Node", None, &format!("n{index}"), spec);
    object["metadata"]["labels"] = json!({"pool": format!("p{}", node.pool), RACK: format!("r{}", node.rack)});
    object["status"] = json!({
        "allocatable": {"cpu": node.cpus, GPU: 100, "pods": 110},
        "conditions": [{"type": "Ready", "status": if node.health == Health::Dead { "Unknown" } else { "True" }}],
    });
    object
}

/// All that a cluster holds before any work arrives.
pub fn settings(facts: &Facts) -> Vec<Value> {
    let shared = json!([{"name": "fabric", "resourceClaimTemplateName": "fabric", "scope": "Group"}]);
    let policies = [
        ("gangs", json!({"gang": {"jobs": "Indexed"}})),
        ("racks", json!({"selector": {"matchLabels": {"rack": "one"}}, "topologyKey": RACK})),
        ("shared", json!({"selector": {"matchLabels": {"claims": "Shared"}}, "resourceClaims": shared})),
    ];
    let mut objects = Vec::from(policies.map(|(name, spec)| object(OURS, "WorkloadPolicy", None, name, spec)));
    for name in NAMESPACES {
        let labels = json!({"stallgate.dev/enabled": "true"});
        objects.push(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}));
        // Keeps the namespace from becoming unlimited when the other Queues are deleted.
        objects.push(object(OURS, "Queue", Some(name), "default", json!({})));
        let claim = json!({"spec": {"devices": {"requests": [{"exactly": {"deviceClassName": "fabric"}}]}}});
        objects.push(object("resource.k8s.io/v1", "ResourceClaimTemplate", Some(name), "fabric", claim));
    }
    objects.extend(facts.queues.iter().enumerate().map(|(index, spec)| queue(index, spec)));
    objects.extend(facts.pools.iter().enumerate().map(|(index, spec)| pool(index, spec)));
    objects.extend(facts.nodes.iter().enumerate().map(|(index, spec)| node(index, spec)));
    objects
}

fn template(name: &str, work: &Work) -> Value {
    let mut labels = json!({QUEUE: queue_id(work.queue).name, "work": name, "claims": format!("{:?}", work.claims)});
    let mut annotations = json!({"revision": work.revision.to_string()});
    let mut spec = json!({
        "restartPolicy": if work.owner == Owner::Service { "Always" } else { "Never" },
        "priority": work.priority,
        "terminationGracePeriodSeconds": work.grace.as_secs(),
        "containers": [{"name": "main", "resources": {"requests": amounts(work.size)}}],
    });
    labels["user"] = format!("u{}", work.user).into();
    if let Some(days) = work.days {
        spec["activeDeadlineSeconds"] = (days * 24 * 3600).into();
    }
    // The policies make a Job a gang, and give it its topology.
    if let Some(size) = work.gang.filter(|_| work.owner != Owner::Job) {
        labels[GANG] = name.into();
        annotations[GANG_SIZE] = size.to_string().into();
        if work.in_one_rack {
            annotations["stallgate.dev/topology-key"] = RACK.into();
        }
    } else if work.in_one_rack {
        labels["rack"] = "one".into();
    }
    if work.is_launcher {
        labels["stallgate.dev/launcher"] = "true".into();
    }
    if work.claims == Claims::Own {
        spec["resourceClaims"] = json!([{"name": "fabric", "resourceClaimTemplateName": "fabric"}]);
    }
    if work.other_gate {
        spec["schedulingGates"] = json!([{"name": OTHER_GATE}]);
    }
    if work.lacks_volume {
        spec["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}]);
    }
    json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": spec})
}

/// A Job, a Deployment, or each bare pod.
pub fn workloads(index: usize, work: &Work) -> Vec<Value> {
    let (name, namespace) = (format!("w{index}"), Some(namespace_of(work.queue)));
    let template = template(&name, work);
    let bare_pod = |number: u32| {
        let mut pod = object("v1", "Pod", namespace, &format!("{name}-{number}"), template["spec"].clone());
        json_patch::merge(&mut pod["metadata"], &template["metadata"]);
        if number > 0 {
            pod["spec"].as_object_mut().unwrap().remove("schedulingGates");
        }
        if let Owner::Launcher(launcher) = work.owner {
            pod["metadata"]["ownerReferences"] = json!([{"kind": "Pod", "name": format!("w{launcher}-0")}]);
        }
        pod
    };
    match work.owner {
        Owner::Nobody | Owner::Launcher(_) => (0..work.width).map(bare_pod).collect(),
        Owner::Service => {
            vec![object(
                "apps/v1",
                "Deployment",
                namespace,
                &name,
                json!({"replicas": work.width, "template": template}),
            )]
        }
        Owner::Job => {
            let spec = json!({
                "parallelism": work.width,
                "completions": work.completions,
                "completionMode": if work.gang.is_some() { "Indexed" } else { "NonIndexed" },
                "backoffLimit": BACKOFF_LIMIT,
                "template": template,
            });
            let mut job = object("batch/v1", "Job", namespace, &name, spec);
            job["metadata"]["labels"] = template["metadata"]["labels"].clone();
            vec![job]
        }
    }
}

pub fn budget(index: usize, work: &Work) -> Option<Value> {
    let name = format!("w{index}");
    let spec = json!({"maxUnavailable": work.budget?, "selector": {"matchLabels": {"work": name}}});
    Some(object("policy/v1", "PodDisruptionBudget", Some(namespace_of(work.queue)), &name, spec))
}

//! The cause of a stall is named, and is evicted only where that is safe and of use.

use serde_json::{Value, json};

use super::{Fleet, Reading, assert_once, list};
use crate::{
    fixture::*,
    pools::victims,
    wire::{self, timestamp},
};

fn with_memory(pod: Value, memory: &str) -> Value {
    pod.spec(containers(json!({"cpu": "1", "memory": memory})))
}

/// A pod of the Deployment `deployment` that asks for 64Mi.
fn leaky(name: &str, deployment: &str) -> Value {
    with_memory(service(name, deployment, "1", 1), "64Mi")
}

fn place(fleet: &mut Fleet, pod: Value, node: &str) {
    fleet.cluster.put(pod.with(json!({"spec": {"nodeName": node}, "status": {"phase": "Running"}})));
}

/// On `n0`, a database is the largest pod and within its request. `cause` is called `leak`, and uses 960Mi.
fn stalling(nodes: usize, policy: Value, cause: Value) -> Fleet {
    let mut fleet = Fleet::new(nodes, json!({}), json!({"relief": {}}).with(policy));
    let name = format!("{}/leak", cause["metadata"]["namespace"].as_str().unwrap_or(wire::NAMESPACE));
    place(&mut fleet, with_memory(service("db", "db", "1", 1), "2Gi"), "n0");
    place(&mut fleet, leaky("small", "small"), "n0");
    place(&mut fleet, cause, "n0");
    fleet.turn(1, Reading::stalled().with_pod("db", 2000, 0.0).with_pod("small", 300, 0.0).with_pod(&name, 960, 0.0));
    fleet
}

fn leaking(nodes: usize) -> Fleet {
    stalling(nodes, json!({}), leaky("leak", "report"))
}

/// The pods that are chosen in so many seconds. Each is then deleted.
fn evicted_in(fleet: &mut Fleet, seconds: u64) -> Vec<String> {
    let mut evicted = Vec::new();
    for _ in 0..seconds / 10 {
        fleet.wait(10);
        for victim in victims(&mut fleet.cluster) {
            fleet.cluster.terminate(&victim, 0);
            fleet.cluster.delete("Pod", &victim);
            evicted.push(victim);
        }
    }
    evicted
}

#[test]
fn the_pod_furthest_over_its_request_is_named_and_then_evicted() {
    let mut fleet = leaking(2);
    let facts = "pod ml/leak asked for 64Mi and uses 960Mi";
    assert_once(fleet.events("n0", "Stalled"), &["memory.full.avg10", facts]);
    assert_once(fleet.events("leak", "StallCause"), &["node n0", facts]);
    assert!(!fleet.cluster.get("Node", "n0").to_string().contains("leak"), "a refusal quotes the condition to anyone");

    assert_eq!(evicted_in(&mut fleet, 110), NOTHING);
    assert_eq!(evicted_in(&mut fleet, 10), ["leak"]);
    assert_eq!(evicted_in(&mut fleet, 110), NOTHING, "the node gets time to recover");
    assert_eq!(evicted_in(&mut fleet, 3600), ["small"], "a pod within its request never goes");

    fleet.turn(1, Reading::calm());
    let status = fleet.cluster.get("PressurePolicy", "all")["status"].take();
    let [stall] = list(&status["history"]) else { panic!("{status}") };
    assert_eq!(stall["causes"][0], json!({"pod": "ml/leak", "requestedBytes": 64 << 20, "usedBytes": 960 << 20}));
    assert!(stall["node"] == "n0" && stall["until"].is_string(), "{stall}");
    assert_eq!(list(&status["evictions"]).iter().map(|it| &it["pod"]).collect::<Vec<_>>(), ["ml/leak", "ml/small"]);
}

#[test]
fn some_pods_are_never_evicted_and_no_other_goes_in_their_place() {
    let leak = || leaky("leak", "report");
    let in_namespace = |namespace| leak().with(json!({"metadata": {"namespace": namespace}}));
    for (cause, why) in [
        (leak().with(json!({"metadata": {"ownerReferences": null}})), "nothing would make it again"),
        (leak().owned_by("apps/v1", "DaemonSet", "agent"), "DaemonSet"),
        (with_memory(member("g", 0, 1, 1), "64Mi").with(json!({"metadata": {"name": "leak"}})), "gang"),
        (in_namespace("kube-system"), "namespace"),
        (in_namespace("stallgate-system"), "namespace"),
        (leak().with(json!({"metadata": {"annotations": {"stallgate.dev/relief": "off"}}})), "stallgate.dev/relief"),
        (leak().spec(json!({"nodeSelector": {"kubernetes.io/hostname": "n0"}})), "no other node"),
    ] {
        let mut fleet = stalling(2, json!({}), cause);
        assert_eq!(evicted_in(&mut fleet, 600), NOTHING, "{why}");
        assert_once(fleet.events("leak", "ReliefWithheld"), &[why]);
    }
}

#[test]
fn only_enforce_with_relief_evicts() {
    for (policy, would) in [(json!({"mode": "Audit"}), 1), (json!({"mode": "Prefer"}), 1), (json!({}), 0)] {
        let mut fleet = stalling(2, policy, leaky("leak", "report"));
        if would == 0 {
            fleet.cluster.edit("PressurePolicy", "all", json!({"spec": {"relief": null}}));
        }
        assert_eq!(evicted_in(&mut fleet, 600), NOTHING);
        assert_eq!([fleet.events("leak", "StallCause").len(), fleet.events("leak", "WouldRelieve").len()], [1, would]);
    }
}

#[test]
fn an_eviction_waits_for_whatever_stands_in_its_way() {
    fn budget(allowed: u32) -> Value {
        let spec = json!({"selector": {"matchLabels": {"pod-template-hash": "1"}}});
        let status = json!({"disruptionsAllowed": allowed, "observedGeneration": 1});
        object("policy/v1", "PodDisruptionBudget", "careful", spec).with(json!({"status": status}))
    }
    fn cordon(fleet: &mut Fleet, on: bool) {
        ["n1", "n2"].iter().for_each(|node| fleet.cluster.edit("Node", node, json!({"spec": {"unschedulable": on}})));
    }
    type Switch = fn(&mut Fleet, bool);
    let obstacles: [(&str, Switch); 3] = [
        ("PodDisruptionBudget careful", |fleet, on| fleet.cluster.put(budget(u32::from(!on)))),
        ("most nodes are stalled", |fleet, on| {
            fleet.readings[1] = if on { Reading::stalled() } else { Reading::calm() }
        }),
        ("no other node", cordon),
    ];
    for (why, set) in obstacles {
        let mut fleet = leaking(3);
        fleet.cluster.edit("Pod", "leak", json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}));
        set(&mut fleet, true);
        assert_eq!(evicted_in(&mut fleet, 600), NOTHING, "{why}");
        assert_once(fleet.events("leak", "ReliefWithheld"), &[why]);
        set(&mut fleet, false);
        assert_eq!(evicted_in(&mut fleet, 60), ["leak"], "{why}");
    }
}

#[test]
fn evictions_are_bounded_across_the_fleet_and_across_leaders() {
    let mut fleet = Fleet::new(8, json!({}), json!({"relief": {"maxPerHour": 2}}));
    for index in 0..3 {
        let name = format!("leak{index}");
        place(&mut fleet, leaky(&name, &name), &format!("n{index}"));
        fleet.readings[index] = Reading::stalled().with_pod(&name, 960, 0.0);
    }
    assert_eq!(evicted_in(&mut fleet, 190).len(), 1, "one at a time");
    assert_eq!(evicted_in(&mut fleet, 60).len(), 1);
    fleet.fail_over();
    assert_eq!(evicted_in(&mut fleet, 3500), NOTHING);
    assert_eq!(evicted_in(&mut fleet, 60).len(), 1);
}

#[test]
fn a_workload_that_stalls_its_next_node_too_is_not_chased() {
    let mut fleet = leaking(3);
    assert_eq!(evicted_in(&mut fleet, 120), ["leak"]);
    fleet.turn(1, Reading::calm());
    fleet.fail_over();
    place(&mut fleet, leaky("again", "report"), "n1");
    fleet.readings[1] = Reading::stalled().with_pod("again", 960, 0.0);
    assert_eq!(evicted_in(&mut fleet, 7200), NOTHING);
    assert_once(fleet.events("again", "ReliefWithheld"), &["has stalled node n0 too"]);
}

#[test]
fn a_stall_on_io_names_no_cause() {
    let mut fleet = Fleet::new(2, json!({}), json!({"gate": {"full": {"io": 20}}, "relief": {}}));
    place(&mut fleet, leaky("large", "report"), "n0");
    fleet.turn(1, Reading { io_full: [50.0; 3], ..Reading::calm() }.with_pod("large", 960, 0.0));
    assert!(fleet.is_closed("n0"));
    assert_eq!(evicted_in(&mut fleet, 600), NOTHING);
    assert!(!json!(fleet.cluster.events).to_string().contains("960Mi"));
}

#[test]
fn a_moved_pod_keeps_its_place_in_its_queue() {
    let mut fleet = Fleet::new(2, json!({}), json!({"relief": {}}));
    fleet.cluster.queue("default", json!({"pool": "fleet", "quota": {"cpu": 1}}));
    fleet.cluster.create([indexed_job("train", 1, 1)]);
    let of_job = |fleet: &Fleet, name| with_memory(fleet.cluster.pod_of("train", name), "64Mi");
    fleet.cluster.start(of_job(&fleet, "leak"), "n0");
    assert_eq!(fleet.cluster.submit(pods("later", 3, 1)), NOTHING);
    fleet.turn(1, Reading::stalled().with_pod("leak", 960, 0.0));
    fleet.wait(120);
    let message = fleet.cluster.only_action()["victims"][0]["message"].take();
    lab::assert_says(message.as_str().unwrap(), &["does not count as a failure", "takes its place"]);

    let marks = json!({"stallgate.dev/preempted": timestamp(fleet.cluster.now), "stallgate.dev/moved": "n0"});
    fleet.cluster.edit("Pod", "leak", json!({"metadata": {"annotations": marks}}));
    assert_eq!([fleet.cluster.terminate("leak", 30), fleet.cluster.delete("Pod", "leak")].concat(), NOTHING);
    assert_eq!(fleet.cluster.submit([of_job(&fleet, "again")]), ["again"]);
    assert_eq!(fleet.nodes_for("again"), ["n1"]);
}

#[test]
fn a_policy_keeps_its_last_hundred_stalls() {
    let mut fleet = Fleet::new(1, json!({}), json!({"mode": "Audit", "gate": {"grace": "0s", "clearAfter": "0s"}}));
    for stall in 0..105 {
        for reading in
            [Reading { memory_full: [f64::from(stall) / 10.0 + 6.0, 0.0, 0.0], ..Reading::calm() }, Reading::calm()]
        {
            fleet.readings[0] = reading;
            fleet.wait(10);
        }
        if stall == 50 {
            fleet.fail_over();
        }
    }
    let status = fleet.cluster.get("PressurePolicy", "all")["status"].take();
    assert_eq!((list(&status["history"]).len(), &status["stalls"]), (100, &json!(105)));
    lab::assert_says(status["history"][0]["reason"].as_str().unwrap(), &["was 6.5%"]);
}

//! Nobody is locked out of a closed node, or left to guess why a pod is slow.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Fleet, Reading, assert_once};
use crate::{
    fixture::*,
    wire::{self, timestamp},
};

const STALLED: &str = "stallgate.dev/NodeStalled";

fn on_hosts(hosts: &[&str]) -> Value {
    json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": hosts}]}]})
}

/// `n0` is closed, and the claim `data` is bound to a volume that only these nodes can reach.
fn with_volume_on(hosts: &[&str]) -> Fleet {
    let mut fleet = Fleet::enforcing(2);
    let volume =
        json!({"claimRef": {"namespace": "ml", "name": "data"}, "nodeAffinity": {"required": on_hosts(hosts)}});
    fleet.cluster.put(object("v1", "PersistentVolume", "local", volume));
    fleet.cluster.put(object("v1", "PersistentVolumeClaim", "data", json!({"volumeName": "local"})));
    fleet.turn(1, Reading::stalled());
    assert!(fleet.is_closed("n0"));
    fleet
}

fn mounting(pod: Value) -> Value {
    pod.spec(json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}))
}

fn database() -> Value {
    pod("db-0", 1).owned_by("apps/v1", "StatefulSet", "db").spec(json!({"restartPolicy": "Always"}))
}

#[test]
fn a_service_that_can_run_on_no_other_node_is_let_onto_a_closed_one() {
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": on_hosts(&["n0"])}});
    for (case, hosts, pod, is_let_on) in [
        ("a local volume", &["n0"][..], mounting(database()), true),
        ("a nodeSelector", &["n0"], database().spec(json!({"nodeSelector": {"kubernetes.io/hostname": "n0"}})), true),
        ("node affinity", &["n0"], database().spec(json!({"affinity": affinity})), true),
        ("a volume that an open node reaches", &["n0", "n1"], mounting(database()), false),
        ("no constraint", &["n0"], database(), false),
    ] {
        let mut queued = with_volume_on(hosts);
        assert_eq!(queued.cluster.submit([pod.clone()]), ["db-0"], "{case}");
        assert_eq!(queued.tolerates_stall("db-0"), is_let_on, "{case}");

        let mut outside = with_volume_on(hosts);
        outside.cluster.put(wire::namespace("no"));
        outside.cluster.put(pod);
        outside.wait(60);
        assert_eq!(outside.tolerates_stall("db-0"), is_let_on, "{case}, outside any queue");
        assert_eq!(outside.events("db-0", "LetOntoClosedNode").len(), usize::from(is_let_on), "{case}");
    }
}

#[test]
fn batch_work_that_needs_a_closed_node_waits_for_it_and_is_told() {
    let mut fleet = with_volume_on(&["n0"]);
    assert_eq!(fleet.cluster.submit([mounting(pod("backup", 1))]), NOTHING);
    assert_eq!(fleet.cluster.why("backup")["reason"], "Pressure");
    fleet.cluster.put(mounting(pod("released", 1)));
    fleet.wait(60);
    assert!(!fleet.tolerates_stall("released"));
    assert_once(fleet.events("released", "NodeStalled"), &["node n0 is stalled", "can run on no open node"]);
    assert_eq!(fleet.turn(1, Reading::calm()), ["backup"]);
}

#[test]
fn a_pod_is_told_once_that_its_node_stalls_and_of_no_other_tenant() {
    let mut fleet = Fleet::new(2, json!({}), json!({"mode": "Audit"})).with_services();
    fleet.cluster.put(pod("leak", 1).with(json!({"metadata": {"namespace": "secret"}, "spec": {"nodeName": "n0"}})));
    fleet.turn(1, Reading::stalled().with_pod("secret/leak", 3000, 0.0));
    fleet.fail_over();
    fleet.wait(600);
    assert_once(fleet.events("web0", "NodeStalled"), &["node n0 is stalled", "memory.full.avg10 was 9%"]);
    assert_eq!(fleet.condition("Pod", "web0", STALLED)["status"], "True");
    for readable in [fleet.cluster.get("Pod", "web0"), json!(fleet.events("web0", "NodeStalled"))] {
        assert!(!readable.to_string().contains("secret"), "{readable}");
    }
    assert_eq!(fleet.condition("Pod", "web1", STALLED), Value::Null);

    fleet.turn(1, Reading::calm());
    assert_eq!(fleet.condition("Pod", "web0", STALLED)["status"], "False");
}

#[test]
fn open_until_holds_a_node_open_until_then() {
    let mut fleet = with_volume_on(&["n0"]);
    let hold = |fleet: &mut Fleet, until: &str| {
        fleet.cluster.edit("Node", "n0", json!({"metadata": {"annotations": {"stallgate.dev/open-until": until}}}));
        fleet.wait(10);
    };
    hold(&mut fleet, "tomorrow");
    assert!(fleet.is_closed("n0"), "what is not a time holds nothing open");
    let until = timestamp(fleet.cluster.now + Duration::from_secs(3600));
    hold(&mut fleet, &until);
    fleet.wait(3570);
    assert_eq!((fleet.is_closed("n0"), fleet.verdict("n0")), (false, json!("Stalled")));
    fleet.wait(30);
    assert!(fleet.is_closed("n0"));
}

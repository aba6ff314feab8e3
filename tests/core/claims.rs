//! A device is charged once for its ResourceClaim, until it is deallocated.

use serde_json::{Value, json};

use crate::{fixture::*, wire::NAMESPACE};

const GPUS: &str = "gpu.deviceclass.resource.k8s.io/devices";

fn claim(name: &str, count: u64) -> Value {
    object("resource.k8s.io/v1", "ResourceClaim", name, devices("gpu", count))
}

fn using(name: &str, claim: &str) -> Value {
    pod(name, 1).spec(json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": claim}]}))
}

fn with_gpus(count: u32) -> Cluster {
    Cluster::new(json!({"quota": {GPUS: count}}))
}

#[test]
fn a_shared_claim_is_charged_once_and_until_it_is_deallocated() {
    let mut cluster = with_gpus(2);
    cluster.put(claim("shared", 2));
    cluster.put(claim("other", 1));
    assert_eq!(cluster.submit([using("a", "shared"), using("b", "shared"), using("c", "other")]), ["a", "b"]);
    cluster.edit("ResourceClaim", "shared", json!({"status": {"allocation": {"devices": {}}}}));
    cluster.restart();
    assert_eq!(cluster.used(GPUS), "2");
    assert_eq!([cluster.end("a", "Succeeded"), cluster.end("b", "Succeeded")].concat(), NOTHING);
    cluster.restart();
    assert_eq!((cluster.run().len(), cluster.used(GPUS).as_str()), (0, "2"));
    cluster.edit("ResourceClaim", "shared", json!({"status": null}));
    assert_eq!(cluster.run(), ["c"]);
    cluster.delete("Pod", "c");
    assert_eq!(cluster.used(GPUS), "0");
}

#[test]
fn a_gang_that_shares_a_claim_needs_it_once() {
    let mut cluster = with_gpus(1);
    cluster.put(claim("fabric", 1));
    let shares = json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "fabric"}]});
    assert_eq!(cluster.submit(gang("g", 3, 1).into_iter().map(|pod| pod.spec(shares.clone()))), ["g0", "g1", "g2"]);
    assert_eq!(cluster.used(GPUS), "1");
}

#[test]
fn a_pod_waits_uncharged_for_its_claim() {
    let mut cluster = with_gpus(2);
    assert_eq!(cluster.submit([using("a", "late")]), NOTHING);
    assert_eq!(cluster.used("cpu"), "0");
    cluster.put(claim("late", 2));
    assert_eq!(cluster.run(), ["a"]);
    assert_eq!(cluster.used(GPUS), "2");
}

#[test]
fn each_pod_is_charged_for_the_claim_generated_from_its_template() {
    let mut cluster = with_gpus(3);
    cluster.put(object("resource.k8s.io/v1", "ResourceClaimTemplate", "two", json!({"spec": devices("gpu", 2)})));
    let from_template = json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "two"}]});
    assert_eq!(cluster.submit(["a", "b"].map(|name| pod(name, 1).spec(from_template.clone()))), NOTHING);
    for name in ["a", "b"] {
        let uid = cluster.get("Pod", name)["metadata"]["uid"].take();
        let metadata = json!({
            "annotations": {"resource.kubernetes.io/pod-claim-name": "gpu"},
            "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid, "controller": true}],
        });
        cluster.put(claim(&format!("{name}-gpu"), 2).with(json!({"metadata": metadata})));
        let status = json!({"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": format!("{name}-gpu")}]});
        cluster.edit("Pod", name, json!({"status": status}));
    }
    assert_eq!(cluster.run(), ["a"]);
    assert_eq!(cluster.end("a", "Succeeded"), ["b"]);
}

#[test]
fn a_claim_cannot_be_swapped_for_a_larger_one_between_release_and_binding() {
    let mut cluster = with_gpus(1);
    cluster.put(claim("mine", 1));
    assert_eq!(cluster.submit([using("a", "mine")]), ["a"]);
    cluster.delete("ResourceClaim", "mine");
    assert!(cluster.try_create(claim("mine", 8)).is_err());
}

#[test]
fn two_of_the_largest_counts_never_fit() {
    let mut cluster = with_gpus(8);
    let largest = |name| json!({"name": name, "exactly": {"deviceClassName": "gpu", "count": i64::MAX}});
    let spec = json!({"spec": {"devices": {"requests": [largest("a"), largest("b")]}}});
    cluster.put(object("resource.k8s.io/v1", "ResourceClaimTemplate", "huge", spec));
    let greedy = pod("a", 1).spec(json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "huge"}]}));
    assert!(cluster.try_create(greedy).unwrap_err().contains("never"));
}

#[test]
fn a_device_asked_for_as_an_extended_resource_counts_against_its_class() {
    let mut cluster = with_gpus(2);
    cluster.put(object("resource.k8s.io/v1", "DeviceClass", "gpu", json!({"extendedResourceName": "example.com/gpu"})));
    cluster.put(claim("one", 1));
    let by_name = asking("a", json!({"example.com/gpu": "1"}));
    let by_class = asking("b", json!({"deviceclass.resource.kubernetes.io/gpu": "1"}));
    assert_eq!(cluster.submit([by_name, by_class, using("c", "one")]), ["a", "b"]);
}

/// `default` and `gpu` may hold two devices each, and `gpu` has one. The claim `held` has two, and no pod holds it.
fn with_an_allocated_claim() -> Cluster {
    let mut cluster = with_gpus(2);
    cluster.queue("gpu", json!({"quota": {GPUS: 2}}));
    cluster.put(claim("held", 2).with(json!({"status": {"allocation": {"devices": {}}}})));
    cluster.put(claim("other", 1));
    assert_eq!(cluster.submit([using("first", "other").in_queue("gpu")]), ["first"]);
    cluster
}

#[test]
fn a_claim_that_moves_to_a_pods_queue_must_fit_there() {
    let mut cluster = with_an_allocated_claim();
    assert_eq!(cluster.submit([using("a", "held").in_queue("gpu")]), NOTHING);
    assert_eq!(cluster.end("first", "Succeeded"), ["a"]);
    assert_eq!((cluster.used(GPUS).as_str(), &cluster.core.used(NAMESPACE, "gpu")[GPUS]), ("0", &json!("2")));
}

#[test]
fn a_claim_that_stays_with_its_payer_costs_nothing_more() {
    let mut cluster = with_an_allocated_claim();
    assert_eq!(cluster.submit([using("a", "held").in_queue("gpu")]), NOTHING);
    assert_eq!(cluster.submit([using("b", "held")]), ["b", "a"]);
    assert_eq!((cluster.used(GPUS).as_str(), &cluster.core.used(NAMESPACE, "gpu")[GPUS]), ("2", &json!("1")));
}

#[test]
fn a_claim_whose_payer_is_deleted_must_fit_its_next_one() {
    let mut cluster = with_an_allocated_claim();
    cluster.queue("gone", json!({}));
    assert_eq!(cluster.submit([using("payer", "held").in_queue("gone")]), ["payer"]);
    cluster.edit("Queue", "gpu", json!({"spec": {"state": "Paused"}}));
    assert_eq!(cluster.submit([using("a", "held").in_queue("gpu")]), NOTHING);
    cluster.delete("Queue", "gone");
    cluster.edit("Queue", "gpu", json!({"spec": {"state": "Open"}}));
    assert_eq!(cluster.run(), NOTHING);
    assert_eq!(cluster.end("first", "Succeeded"), ["a"]);
    assert_eq!(cluster.core.used(NAMESPACE, "gpu")[GPUS], "2", "it pays from its release");
}

//! What is charged, from when and until when.

use serde_json::{Value, json};
use stallgate::offline;

use crate::{
    fixture::*,
    wire::{self, NAMESPACE},
};

#[test]
fn quantities_are_read_exactly_and_bad_text_is_never_zero() {
    for (text, want) in [
        ("0.5Gi", "512Mi"),
        (".5", "500m"),
        ("1e3", "1000"),
        ("1E3", "1000"),
        ("1E", "1E"),
        ("1Ei", "1Ei"),
        ("100m", "100m"),
        ("1n", "1n"),
        ("0.1n", "1n"),
        ("128974848000m", "123Mi"),
    ] {
        assert_eq!(offline::quantity(text).as_deref(), Ok(want), "{text}");
    }
    for bad in ["1K", "1Gb", "", "-1"] {
        assert!(offline::quantity(bad).is_err(), "{bad:?}");
    }
    let mut cluster = Cluster::new(json!({"quota": {"memory": "1Gi", "cpu": 1.5}}));
    let half = |name| asking(name, json!({"memory": "0.5Gi", "cpu": 0.5}));
    assert_eq!(cluster.submit(["a", "b", "c"].map(half)), ["a", "b"]);
    assert_eq!([cluster.used("memory"), cluster.used("cpu")], ["1Gi", "1"]);
}

#[test]
fn a_pod_is_charged_as_the_scheduler_counts_it() {
    let cpu = |amount: &str| json!({"requests": {"cpu": amount}});
    let sidecar = json!({"name": "sidecar", "restartPolicy": "Always", "resources": cpu("100m")});
    let init = json!({"name": "init", "resources": cpu("200m")});
    for (case, spec, want) in [
        ("a sidecar runs during later init containers", json!({"initContainers": [sidecar, init]}), "300m"),
        ("but not during earlier ones", json!({"initContainers": [init, sidecar]}), "200m"),
        ("overhead is on top", json!({"initContainers": [sidecar, init], "overhead": {"cpu": "50m"}}), "350m"),
        (
            "the pod's level wins",
            json!({"initContainers": [init], "resources": cpu("1"), "overhead": {"cpu": "50m"}}),
            "1050m",
        ),
    ] {
        let mut cluster = Cluster::with_cpus(2);
        cluster.submit([asking("a", json!({"cpu": "100m"})).spec(spec)]);
        assert_eq!(cluster.used("cpu"), want, "{case}");
    }
}

#[test]
fn a_limit_becomes_the_request_before_a_limit_range_can_fill_it() {
    let mut cluster = Cluster::with_cpus(5);
    let limits = json!({"limits": [{"type": "Container", "defaultRequest": {"cpu": "1"}}]});
    cluster.put(object("v1", "LimitRange", "defaults", limits));
    let job = |width, resources: Value| {
        let template = json!({
            "metadata": {"labels": {wire::GANG: "g"}, "annotations": {wire::GANG_SIZE: format!("{width}")}},
            "spec": {"containers": [{"name": "main", "resources": resources}]},
        });
        indexed_job("job", width, 0).spec(json!({"template": template}))
    };
    let three = json!({"limits": {"cpu": "3"}});
    assert_eq!(
        cluster
            .core
            .admit(&job(1, three.clone()).with(json!({"metadata": {"namespace": NAMESPACE}})), cluster.now)
            .unwrap()["charge"]["cpu"],
        "3"
    );
    assert!(cluster.try_create(job(2, three)).is_err());
    assert_eq!(cluster.try_create(job(2, json!({}))), Ok(()));
}

#[test]
fn a_sidecar_injected_after_us_is_charged() {
    let mut cluster = Cluster::with_cpus(4);
    let mut injected = cluster.mutate(&pod("a", 3));
    injected["spec"]["containers"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "proxy", "resources": {"requests": {"cpu": "1"}}}));
    cluster.put(injected);
    assert_eq!(cluster.submit([pod("b", 1)]), ["a"]);
    assert_eq!(cluster.used("cpu"), "4");
}

#[test]
fn huge_figures_never_wrap() {
    let mut cluster = Cluster::new(json!({"quota": {"cpu": "1E"}}));
    assert_eq!(cluster.submit([asking("a", json!({"cpu": "1E"})), pod("b", 1)]), ["a"]);
    assert_eq!(cluster.delete("Pod", "a"), ["b"]);
    assert_eq!(cluster.used("cpu"), "1");
    cluster.put(wire::ours("WorkloadPolicy", "gangs", json!({"gang": {"jobs": "Indexed"}})));
    let widest = indexed_job("wide", i32::MAX.unsigned_abs(), 0);
    let refusal = cluster.try_create(widest.spec(json!({"template": {"spec": containers(json!({"cpu": "1E"}))}})));
    assert!(refusal.unwrap_err().contains("never"));
}

#[test]
fn a_burst_never_overshoots_while_the_watch_is_silent() {
    let mut cluster = Cluster::new(json!({"quota": {"pods": 10}}));
    let mut releases = Vec::new();
    for n in 0..200 {
        cluster.create([pod(&format!("p{n}"), 1)]);
        releases.extend(cluster.plan());
    }
    assert_eq!(releases.len(), 10);
    // Nine are confirmed. The tenth's outcome stays unknown through a relist and a status update.
    releases[1..].iter().for_each(|release| drop(cluster.carry_out(release)));
    cluster.edit("Pod", "p0", json!({"status": {"phase": "Pending"}}));
    let pods: Vec<_> = (0..200).map(|n| cluster.get("Pod", &format!("p{n}"))).collect();
    cluster.core.relist("Pod", &pods, cluster.now);
    assert_eq!(cluster.wait(3600), NOTHING);
    assert_eq!(cluster.used("pods"), "10");
}

#[test]
fn a_refused_release_frees_its_room_and_is_tried_again() {
    let mut cluster = Cluster::with_cpus(1);
    cluster.create([pod("a", 1), pod("b", 1)]);
    let release = cluster.plan().remove(0);
    cluster.core.refused(release["uid"].as_str().unwrap(), cluster.now);
    assert_eq!(cluster.run(), ["b"]);
    assert_eq!([cluster.end("b", "Succeeded"), cluster.wait(60)].concat(), ["a"]);
}

#[test]
fn a_release_applies_only_to_the_pod_that_was_priced() {
    let mut cluster = Cluster::with_cpus(4);
    cluster.create([pod("a", 1)]);
    let release = cluster.plan().remove(0);
    for (case, change) in [
        ("another pod of that name", json!({"metadata": {"uid": "other"}})),
        ("resized", json!({"metadata": {"generation": 2}, "spec": containers(json!({"cpu": "4"}))})),
        ("moved", json!({"metadata": {"labels": {wire::QUEUE: "other"}}})),
    ] {
        assert!(wire::apply(&mut cluster.get("Pod", "a").with(change), &release["patch"]).is_err(), "{case}");
    }
    cluster.edit("Pod", "a", json!({"spec": containers(json!({"cpu": "3"}))}));
    assert_eq!(cluster.run(), ["a"]);
    assert_eq!(cluster.used("cpu"), "3");
}

#[test]
fn a_new_term_forgets_pods_that_went_during_a_gap() {
    let mut cluster = Cluster::with_cpus(2);
    assert_eq!(cluster.submit([pod("a", 1), pod("b", 1), pod("c", 2)]), ["a", "b"]);
    cluster.core.lead();
    cluster.core.relist("Pod", &[cluster.get("Pod", "c")], cluster.now);
    assert_eq!(cluster.run(), ["c"]);
    assert_eq!(cluster.used("cpu"), "2");
}

#[test]
fn a_pod_gets_no_finalizer_and_is_charged_until_it_is_terminal_or_gone() {
    let mut cluster = Cluster::with_cpus(1);
    assert_eq!(cluster.submit(["a", "b", "c", "d", "e"].map(|name| pod(name, 1))), ["a"]);
    assert!(["a", "b"].iter().all(|name| cluster.get("Pod", name)["metadata"]["finalizers"].is_null()));
    let deleting = json!({"metadata": {"deletionTimestamp": wire::timestamp(cluster.now)}});
    cluster.bind("a", "node");
    cluster.edit("Pod", "a", deleting.clone());
    cluster.edit("Pod", "b", deleting);
    assert_eq!(cluster.wait(3600), NOTHING);
    assert_eq!(cluster.delete("Pod", "a"), ["c"]);
    assert_eq!(cluster.end("c", "Failed"), ["d"]);
    assert_eq!(cluster.end("d", "Succeeded"), ["e"]);
    cluster.delete("Pod", "e");
    assert_eq!(cluster.core.used(NAMESPACE, "default"), json!({}));
}

#[test]
fn pods_from_before_the_queue_count_and_are_left_alone() {
    let mut cluster = Cluster::serving(None);
    cluster.put(pod("old", 3).spec(json!({"nodeName": "node"})));
    assert_eq!(cluster.submit([pod("unlimited", 2)]), ["unlimited"]);
    cluster.queue("default", json!({"quota": {"cpu": 4}}));
    assert_eq!(cluster.submit([pod("new", 2)]), NOTHING);
    assert_eq!((cluster.used("cpu").as_str(), &cluster.actions[..]), ("5", &[][..]));
    assert_eq!(cluster.delete("Pod", "old"), ["new"]);
}

#[test]
fn a_shrink_frees_quota_only_once_the_kubelet_has_followed() {
    let mut cluster = Cluster::with_cpus(4);
    let actual =
        |cpus| json!({"status": {"containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": cpus}}}]}});
    cluster.submit([pod("a", 4), pod("b", 2)]);
    cluster.bind("a", "node");
    cluster.edit("Pod", "a", actual("4").spec(containers(json!({"cpu": "2"}))));
    assert_eq!(cluster.run(), NOTHING);
    cluster.edit("Pod", "a", actual("2"));
    assert_eq!(cluster.run(), ["b"]);
}

#[test]
fn refusals_that_waiting_cannot_cure_do_not_invite_a_retry() {
    let mut cluster = Cluster::new(json!({"quota": {"cpu": 4}, "maxWaiting": 2}));
    cluster.queue("shut", json!({"state": "Closed"}));
    for (refused, names) in [
        (pod("a", 5), "never"),
        (pod("a", 1).in_queue("typo"), "typo"),
        (pod("a", 1).in_queue("shut"), "Closed"),
        (asking("a", json!({})), "LimitRange"),
        (pod("a", 0), "LimitRange"),
        (pod("a", 1).spec(json!({"nodeName": "node"})), "nodeSelector"),
    ] {
        let message = cluster.try_create(refused).unwrap_err();
        assert!(message.contains(names) && !message.contains("exceeded quota"), "{names}: {message}");
    }
    cluster.create([pod("a", 1), member("g", 0, 2, 1)]);
    assert!(cluster.try_create(pod("b", 1)).unwrap_err().contains("exceeded quota"));
    assert_eq!(cluster.try_create(member("g", 1, 2, 1)), Ok(()), "the rest of a gang that was let in");
}

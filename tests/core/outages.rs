//! Pods that come from a restore, and pods that were made while no webhook answered.

use serde_json::{Value, json};

use crate::{fixture::*, wire};

const ARRIVAL: &str = "stallgate.dev/arrival";
const LONG_AGO: &str = "2001-01-01T00:00:00Z";

fn annotated(pod: Value, annotations: Value) -> Value {
    pod.with(json!({"metadata": {"annotations": annotations}}))
}

/// As the admission policy leaves a pod.
fn held(pod: Value) -> Value {
    pod.spec(json!({"schedulingGates": [{"name": wire::GATE}]}))
}

#[test]
fn only_a_pod_that_has_been_in_a_queue_waits_for_it() {
    for (case, marks, waits) in [
        ("only the label, which users write", json!({}), false),
        ("it was queued", json!({ARRIVAL: LONG_AGO}), true),
        ("it was made where there was no Queue", json!({ARRIVAL: LONG_AGO, "stallgate.dev/unqueued": "true"}), false),
        ("the admission policy has seen it", json!({"stallgate.dev/restored": "true"}), true),
    ] {
        let mut cluster = Cluster::serving(None);
        // A second call of the webhook changes nothing.
        let once = cluster.mutate(&annotated(pod("a", 1).in_queue("batch"), marks));
        assert_eq!(cluster.submit([once]).is_empty(), waits, "{case}");
        if waits {
            cluster.restart();
            assert_eq!(cluster.why("a")["reason"], "QueueMissing", "{case}");
            cluster.queue("batch", json!({}));
            assert_eq!(cluster.run(), ["a"], "{case}");
        }
    }
}

#[test]
fn a_mistyped_queue_is_refused_however_often_the_webhook_is_called() {
    let mut cluster = Cluster::with_cpus(1);
    let once = cluster.mutate(&pod("a", 1).in_queue("mistyped"));
    assert!(cluster.try_create(once).unwrap_err().contains("does not exist"));
}

#[test]
fn a_held_pod_is_judged_by_the_rules_of_its_queue() {
    let no_size = pod("a", 1).labelled(json!({wire::GANG: "g"}));
    for (case, spec, pod, reason, says) in [
        ("no request", json!({"quota": {"cpu": 2}}), asking("a", json!({})), "Inadmissible", "requests.cpu"),
        ("no limit", json!({"quota": {"limits.cpu": 2}}), pod("a", 1), "Inadmissible", "limits.cpu"),
        ("a Closed queue", json!({"state": "Closed"}), pod("a", 1), "Inadmissible", "Closed"),
        ("a gang without a size", json!({}), no_size, "Inadmissible", "gang-size"),
        ("too large", json!({"quota": {"cpu": 2}}), pod("a", 3), "NeverFits", "3 cpu"),
        ("an unknown queue", json!({}), pod("a", 1).in_queue("other"), "QueueMissing", "does not exist"),
    ] {
        let mut cluster = Cluster::new(spec);
        cluster.put(held(pod));
        assert_eq!(cluster.run(), NOTHING, "{case}");
        let why = cluster.why("a");
        assert!(why["reason"] == reason && why["blocked"] == true, "{case}: {why}");
        lab::assert_says(lab::text(&why["message"]), &[says]);
    }
}

#[test]
fn a_held_pod_starts_once_the_rule_has_gone_and_stays_in_the_queue_that_was_charged() {
    let mut cluster = Cluster::new(json!({"pool": "fleet", "maxRunTime": "1m"}));
    cluster.queue("other", json!({"selector": {"matchLabels": {"kind": "other"}}}));
    cluster.put(wire::ours("Pool", "fleet", json!({"capacity": {"memory": "1Gi"}})));
    cluster.put(held(pod("a", 1)));
    assert_eq!(cluster.run(), NOTHING);
    cluster.put(wire::ours("Pool", "fleet", json!({"capacity": {"cpu": 1}})));
    assert_eq!(cluster.run(), ["a"]);
    assert_eq!(cluster.get("Pod", "a")["spec"]["activeDeadlineSeconds"], 60);
    cluster.edit("Pod", "a", json!({"metadata": {"labels": {"kind": "other"}}}));
    assert_eq!(cluster.used("cpu"), "1");
}

#[test]
fn in_a_best_effort_namespace_what_cannot_be_judged_is_refused() {
    let mut cluster = Cluster::with_cpus(2);
    let unreadable = wire::review(&asking("a", json!({"cpu": "much"}))).to_string();
    assert_eq!(cluster.core.respond("/mutate", unreadable.as_bytes(), cluster.now).0, 400);

    cluster.put(wire::namespace("best-effort"));
    for (pod, cause) in [
        (asking("a", json!({"cpu": "much"})), "requests.cpu"),
        (pod("a", 1).spec(json!({"more": vec![0; 200_001]})), "200000 JSON values"),
        (pod("a", 1), "lacks the scheduling gate"),
    ] {
        lab::assert_says(&cluster.validate(&wire::review(&pod)).unwrap_err(), &[cause]);
    }
}

#[test]
fn a_pod_that_bypassed_the_queue_is_charged_whatever_marks_it_brought() {
    let mut cluster = Cluster::with_cpus(2);
    cluster.put(wire::namespace("best-effort"));
    let marks = json!({ARRIVAL: LONG_AGO, "stallgate.dev/released-at": LONG_AGO});
    cluster.put(annotated(pod("forged", 2).in_queue("nowhere"), marks));
    assert_eq!((cluster.submit([pod("next", 1)]).len(), &*cluster.used("cpu")), (0, "2"));
    assert_eq!(cluster.end("forged", "Succeeded"), ["next"]);
}

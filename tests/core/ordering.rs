//! Who goes next in one queue, and who stops waiting.

use serde_json::{Value, json};

use crate::{fixture::*, wire};

#[test]
fn priority_goes_before_arrival_and_arrival_is_finer_than_a_second() {
    let mut cluster = Cluster::new(json!({"state": "Paused"}));
    let urgent = |name| pod(name, 1).spec(json!({"priority": 10}));
    assert_eq!(cluster.submit([pod("z", 1), urgent("y"), pod("x", 1), urgent("w")]), NOTHING);
    cluster.restart();
    cluster.queue("default", json!({"state": "Closed"}));
    assert_eq!(cluster.run(), ["y", "w", "z", "x"]);
}

#[test]
fn a_blocked_head_reserves_only_what_it_needs_and_only_after_a_while() {
    let gpus = |name, n: u32| asking(name, json!({"cpu": "1", "example.com/gpu": n.to_string()}));
    let quota = |gpus| json!({"quota": {"cpu": 6, "example.com/gpu": gpus}, "overtakeFor": "1m"});
    let mut cluster = Cluster::new(quota(16));
    cluster.create([gpus("impossible", 16)]);
    cluster.queue("default", quota(8));
    assert_eq!(cluster.submit([gpus("s1", 1), gpus("head", 8)]), ["s1"]);
    cluster.wait(59);
    assert_eq!(cluster.submit([gpus("s2", 1)]), ["s2"]);
    cluster.wait(1);
    assert_eq!(cluster.submit([gpus("s3", 1), pod("fits-beside", 3), pod("does-not", 1)]), ["fits-beside"]);
    assert_eq!(cluster.end("s1", "Succeeded"), ["does-not"]);
    assert_eq!(cluster.end("s2", "Succeeded"), ["head"]);
    assert_eq!(cluster.end("head", "Succeeded"), ["s3"]);
}

#[test]
fn a_pod_that_another_controller_gates_holds_nothing_and_keeps_that_gate() {
    let mut cluster = Cluster::new(json!({"quota": {"cpu": 2}, "overtakeFor": "0s"}));
    let held = pod("held", 2).spec(json!({"schedulingGates": [{"name": "example.com/other"}]}));
    assert_eq!(cluster.submit([held, pod("a", 2), pod("b", 2)]), ["a"]);
    let gates = cluster.get("Pod", "held")["spec"]["schedulingGates"].take();
    assert_eq!(gates, json!([{"name": "example.com/other"}, {"name": wire::GATE}]));
    cluster.edit("Pod", "held", json!({"spec": {"schedulingGates": [{"name": wire::GATE}]}}));
    assert_eq!(cluster.end("a", "Succeeded"), ["held"]);
}

#[test]
fn a_selector_outranks_the_label_and_the_first_by_name_wins() {
    let mut cluster = Cluster::with_cpus(1);
    cluster.queue("chosen", json!({}));
    for name in ["second", "first"] {
        cluster.queue(name, json!({"selector": {"matchLabels": {"role": "launcher"}}}));
    }
    let launcher = pod("a", 1).in_queue("chosen").with(json!({"metadata": {"labels": {"role": "launcher"}}}));
    for (pod, want) in [(launcher, "first"), (pod("a", 1).in_queue("chosen"), "chosen"), (pod("a", 1), "default")] {
        assert_eq!(cluster.mutate(&pod)["metadata"]["labels"][wire::QUEUE], want);
    }
}

#[test]
fn deleting_or_breaking_a_queue_lets_no_backlog_out_but_opting_out_does() {
    let mut cluster = Cluster::with_cpus(1);
    assert_eq!(cluster.submit([pod("a", 1), pod("b", 1), pod("c", 1)]), ["a"]);
    assert_eq!(cluster.delete("Queue", "default"), NOTHING);
    cluster.restart();
    assert_eq!(cluster.run(), NOTHING);
    cluster.queue("default", json!({"quota": {"cpu": 2}}));
    assert_eq!(cluster.run(), ["b"]);
    let broken = wire::ours("Queue", "default", json!({"state": "Sideways"}));
    assert!(cluster.core.apply(&broken, cluster.now).unwrap_err().contains("Sideways"));
    assert_eq!(cluster.end("a", "Succeeded"), NOTHING);
    cluster.put(wire::namespace("false"));
    assert_eq!(cluster.run(), ["c"]);
}

#[test]
fn max_wait_fails_a_waiting_pod_unless_it_runs_for_ever() {
    let mut cluster = Cluster::new(json!({"quota": {"cpu": 1}, "maxWait": "1m"}));
    cluster.submit([pod("running", 1), pod("late", 1), pod("server", 1).spec(json!({"restartPolicy": "Always"}))]);
    cluster.wait(59);
    cluster.restart();
    cluster.run();
    assert_eq!(cluster.actions, Vec::<Value>::new());
    cluster.wait(2);
    let write = cluster.only_action();
    assert_eq!(write["path"], "/api/v1/namespaces/ml/pods/late/status");
    cluster.edit("Pod", "late", write["body"].clone());
    let status = cluster.get("Pod", "late")["status"].take();
    assert_eq!([&status["phase"], &status["reason"]], ["Failed", "QueueTimeout"]);
    cluster.wait(3600);
    assert_eq!((cluster.end("running", "Succeeded"), cluster.actions.len()), (vec!["server".into()], 0));
}

#[test]
fn max_run_time_only_ever_shortens_a_deadline() {
    for (spec, want) in [
        (json!({}), json!(60)),
        (json!({"activeDeadlineSeconds": 61}), json!(60)),
        (json!({"activeDeadlineSeconds": 59}), json!(59)),
        (json!({"restartPolicy": "Always"}), Value::Null),
    ] {
        let mut cluster = Cluster::new(json!({"maxRunTime": "1m"}));
        cluster.submit([pod("a", 1).spec(spec.clone())]);
        assert_eq!(cluster.get("Pod", "a")["spec"]["activeDeadlineSeconds"], want, "{spec}");
    }
}

//! `import resourcequota`.

use lab::{assert_says, build, build::Edit};
use serde_json::{Value, json};

use crate::{Run, import_kueue::checked_specs, run};

fn import(objects: &[Value]) -> Run {
    run(&["import", "resourcequota", "-n", "mine", "-f", "-"], json!(objects).to_string())
}

fn quota(namespace: &str, name: &str, spec: Value) -> Value {
    build::object("v1", "ResourceQuota", namespace, name).merge(json!({"spec": spec}))
}

#[test]
fn the_tightest_caps_on_pods_become_a_queue_and_the_rest_stays() {
    let mixed = json!({"cpu": 6, "requests.example.com/gpu": 2, "requests.storage": "1Ti", "count/jobs.batch": 9});
    let by_class = json!({"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["a"]}]});
    let imported = import(&[
        quota("", "compute", json!({"hard": {"requests.cpu": 8, "limits.memory": "4Gi", "count/pods": 20}})),
        quota("", "mixed", json!({"hard": mixed})),
        quota("", "scoped", json!({"hard": {"cpu": 1}, "scopes": ["Terminating"], "scopeSelector": by_class})),
        quota("other", "objects", json!({"hard": {"secrets": 5}})),
        quota("kube-system", "critical", json!({"hard": {"pods": 5}})),
        quota("queued", "compute", json!({"hard": {"cpu": 3}})),
        build::queue("queued", "batch", json!({})),
        build::object("v1", "ConfigMap", "", "c"),
    ]);
    let caps = json!({"cpu": "6", "pods": "20", "limits.memory": "4Gi", "example.com/gpu": "2"});
    assert_eq!(checked_specs(&imported), json!({"Queue/mine/default": {"quota": caps}}));
    assert_says(
        &imported.err,
        &[
            "kubectl delete resourcequota compute -n mine",
            "take out cpu, requests.example.com/gpu, and keep count/jobs.batch, requests.storage",
            r#"mixed -n mine --type merge -p '{"spec":{"hard":{"cpu":null,"requests.example.com/gpu":null}}}'"#,
            "mine/scoped: not imported, since a Queue has no scopes (Terminating, PriorityClass)",
            "other/objects: keep it",
            "kube-system/critical: keep it",
            "namespace queued has Queues already (batch), so none is written for it",
            "ConfigMap",
        ],
    );
}

#[test]
fn bad_input_is_named_and_nothing_in_it_reaches_a_shell() {
    for (object, fault) in [
        (quota("", "q", json!({"hard": {"cpu": "lots"}})), "spec.hard.cpu"),
        (quota("", "q; true", json!({})), "metadata.name: not a valid name"),
        (build::queue("", "q", json!({})), "no ResourceQuota"),
    ] {
        assert_says(import(&[object]).failure(2), &[fault]);
    }
    let quoted = import(&[quota("", "q", json!({"hard": {"requests.a/b'c": 1, "secrets": 1}}))]);
    assert_says(&quoted.err, &[r#"-p '{"spec":{"hard":{"requests.a/b\u0027c":null}}}'"#]);
}

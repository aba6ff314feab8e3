//! What can never work is refused with its cause, and what is merely large is charged exactly.

use serde_json::{Value, json};

use crate::{fixture::*, wire};

#[test]
fn our_kinds_are_refused_if_they_can_never_work_unless_they_are_stored_already() {
    let cluster = Cluster::with_cpus(1);
    let keys = |count: usize| (0..count).map(|index| (format!("example.com/r{index}"), 1)).collect::<Value>();
    let bad_label = json!({"matchLabels": {"rack": "a b"}});
    for (object, cause) in [
        (wire::ours("Queue", &"q".repeat(63), json!({"quota": keys(256)})), None),
        (wire::ours("Queue", &"q".repeat(64), json!({})), Some("metadata.name")),
        (wire::ours("Queue", "q", json!({"guaranteed": keys(257)})), Some("spec.guaranteed: it has 257 keys")),
        (wire::ours("Queue", "q", json!({"selector": bad_label})), Some("spec.selector")),
        (wire::ours("Pool", "p", json!({"capacity": keys(257)})), Some("spec.capacity")),
        (wire::ours("Pool", "p", json!({"nodeSelector": {"a key": "a"}})), Some("not a valid label key")),
        (wire::ours("PressurePolicy", "p", json!({"nodeSelector": bad_label})), Some("spec.nodeSelector")),
        (wire::ours("WorkloadPolicy", "p", json!({"topologyKey": "a/b/c"})), Some("spec.topologyKey")),
    ] {
        let mut review = wire::review(&object);
        let refusal = cluster.validate(&review).err();
        assert_eq!(refusal.is_some(), cause.is_some(), "{refusal:?}");
        lab::assert_says(&refusal.unwrap_or_default(), cause.as_slice());

        review["request"]["operation"] = "UPDATE".into();
        review["request"]["oldObject"] = object;
        assert_eq!(cluster.validate(&review), Ok(()), "{cause:?}");
    }
}

#[test]
fn annotations_must_leave_room_for_the_marks() {
    let cluster = Cluster::with_cpus(4);
    let filled = |bytes: usize| json!({"metadata": {"annotations": {"a": "x".repeat(bytes - 1)}}});
    for (bytes, fits) in [(255 << 10, true), ((255 << 10) + 1, false)] {
        let job = indexed_job("job", 1, 1);
        let of_template = job.clone().spec(json!({"template": filled(bytes)}));
        for object in [pod("a", 1).with(filled(bytes)), job.with(filled(bytes)), of_template] {
            let response = wire::call(&cluster.core, "/mutate", &wire::review(&object), cluster.now);
            assert_eq!(response["allowed"], fits, "{}: {}", object["kind"], response["status"]);
            let judged = if fits { cluster.mutate(&object) } else { object };
            assert_eq!(cluster.validate(&wire::review(&judged)).is_ok(), fits);
        }
    }
}

#[test]
fn thousands_of_containers_with_resources_of_their_own_are_charged_exactly() {
    let container = |index: usize| {
        let requests = json!({"cpu": "1m", format!("example.com/r{}", 8000 - index): 1});
        let policy = index.is_multiple_of(2).then_some("Always");
        json!({"name": format!("c{index}"), "restartPolicy": policy, "resources": {"requests": requests}})
    };
    let mut cluster = Cluster::new(json!({}));
    cluster.put(pod("a", 1).spec(json!({"initContainers": (0..8000).map(container).collect::<Value>()})));
    assert_eq!(["cpu", "example.com/r1", "example.com/r8000"].map(|key| cluster.used(key)), ["5", "1", "1"]);
    let status =
        cluster.core.reports(cluster.now).into_iter().find(|write| lab::text(&write["path"]).contains("queues"));
    let used = status.unwrap()["body"]["status"]["used"].take();
    assert_eq!((used.as_object().unwrap().len(), &used["cpu"]), (256, &json!("5")));
}

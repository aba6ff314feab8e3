//! What the leader tells of work that waits, or would have.

use lab::{items, text};
use serde_json::{Value, json};

use crate::{
    fixture::*,
    wire::{self, ours},
};

/// The last condition that each of these pods is given while the leader settles.
fn told<const N: usize>(cluster: &mut Cluster, pods: [&str; N]) -> [String; N] {
    let mut writes = Vec::new();
    for _ in 0..3 {
        cluster.wait(31);
        writes.extend(cluster.core.reasons(cluster.now));
    }
    pods.map(|pod| {
        let last = writes.iter().rfind(|write| text(&write["path"]).ends_with(&format!("/pods/{pod}/status")));
        text(&last.unwrap()["body"]["status"]["conditions"][0]["message"]).to_owned()
    })
}

#[test]
fn a_pod_that_can_never_fit_has_no_position_and_is_ahead_of_nobody() {
    for (case, queue, pool, head) in [
        ("the quota", json!({"quota": {"cpu": 2}}), json!({}), Some("pod/next")),
        ("the capacity", json!({}), json!({"capacity": {"cpu": 2}}), Some("pod/next")),
        ("every node", json!({}), json!({"nodeSelector": {}}), None),
    ] {
        let mut cluster = Cluster::new(json!({"pool": "p", "state": "Paused"}));
        cluster.put(ours("Pool", "p", json!({"capacity": {"cpu": 9}})));
        ["a", "b"].into_iter().for_each(|name| cluster.put(node(name, "r", 2)));
        cluster.create([pod("huge", 3), pod("first", 2), pod("second", 2), pod("next", 2)]);
        cluster.edit("Pool", "p", json!({"spec": pool}));
        cluster.edit("Queue", "default", json!({"spec": queue.with(json!({"state": "Open"}))}));
        if cluster.run() == ["first"] {
            cluster.delete("Pod", "second");
        }

        let [huge, next] = told(&mut cluster, ["huge", "next"]);
        assert!(huge.starts_with("in queue default: "), "{case}: {huge}");
        assert!(next.starts_with("position 1 of 1 in queue default: "), "{case}: {next}");
        let status = cluster.status("default");
        let flags: Value = items(&status["forecasts"]).iter().map(|it| json!([it["pod"], it["neverFits"]])).collect();
        assert_eq!(flags, json!([["huge", true], ["next", null]]), "{case}");
        assert!(head.is_none_or(|head| status["head"]["name"] == head), "{case}: {status}");
    }
}

#[test]
fn an_audit_adds_up_the_time_over_the_quota_across_leaders() {
    let mut cluster = Cluster::with_cpus(2);
    cluster.put(wire::namespace("audit"));
    cluster.create([pod("holder", 2)]);
    for (name, seconds, want) in [("a", 40, json!([1, 40])), ("b", 20, json!([2, 60]))] {
        cluster.create([pod(name, 1)]);
        cluster.wait(seconds);
        cluster.end(name, "Succeeded");
        let status = cluster.status("default");
        assert_eq!(json!([status["wouldHaveWaited"], status["overQuotaSeconds"]]), want);
        cluster.restart();
    }
}

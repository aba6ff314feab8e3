//! Fair share between the users of a queue, and between queues over time.

use serde_json::json;

use super::{by, strict};
use crate::{fixture::*, wire::ours};

#[test]
fn a_notebook_does_not_wait_behind_a_colleagues_sweep() {
    let of_job = |job, pod: serde_json::Value| pod.owned_by("batch/v1", "Job", job);
    for (share_by, labelled, next) in
        [(json!("user"), true, "notebook"), (json!("user"), false, "notebook"), (json!(null), true, "sweep4")]
    {
        let mut cluster = strict(json!({"shareBy": share_by}));
        let whose = |user, pod| if labelled { by(user, pod) } else { of_job(user, pod) };
        assert_eq!(cluster.submit(pods("sweep", 2000, 1).into_iter().map(|pod| whose("ann", pod))).len(), 4);
        assert_eq!(cluster.submit([whose("bob", pod("notebook", 1))]), NOTHING);
        cluster.restart();
        assert_eq!(cluster.end("sweep0", "Succeeded"), [next]);
    }
}

#[test]
fn users_take_turns_within_a_priority() {
    let mut cluster = strict(json!({"state": "Paused"}));
    for user in ["a", "b"] {
        cluster.create(pods(user, 4, 1).into_iter().map(|pod| by(user, pod)));
    }
    cluster.submit([by("a", pod("urgent", 1)).spec(json!({"priority": 5}))]);
    cluster.edit("Queue", "default", json!({"spec": {"shareBy": "user"}}));
    let front = cluster.status("default")["forecasts"].take();
    assert_eq!([0, 1, 2, 3].map(|at| front[at]["pod"].clone()), ["urgent", "b0", "a0", "b1"]);
    cluster.edit("Queue", "default", json!({"spec": {"state": "Open"}}));
    assert_eq!(cluster.run(), ["urgent", "b0", "a0", "b1"]);
}

#[test]
fn a_wide_head_keeps_its_turn_while_room_is_kept_for_it() {
    let mut cluster = strict(json!({"shareBy": "user"}));
    cluster.start(by("ann", service("web", "web", "a", 1)), "n");
    assert_eq!(cluster.submit(pods("b", 9, 1).into_iter().map(|pod| by("bob", pod))).len(), 3);
    cluster.submit([by("ann", pod("wide", 3))]);
    assert_eq!([cluster.end("b0", "Succeeded"), cluster.end("b1", "Succeeded")].concat(), NOTHING);
    assert_eq!(cluster.end("b2", "Succeeded"), ["wide"]);
}

#[test]
fn a_queue_that_has_had_the_pool_goes_last_until_that_has_faded() {
    for (half_life, weight, next) in
        [(json!(null), 1, "a"), (json!("1h"), 1, "b"), (json!("1m"), 1, "a"), (json!("1h"), 20, "a")]
    {
        let mut cluster = Cluster::new(json!({"pool": "p", "weight": weight}));
        cluster.put(ours("Pool", "p", json!({"capacity": {"cpu": 4}, "usageHalfLife": half_life})));
        ["other", "third"].into_iter().for_each(|name| cluster.queue(name, json!({"pool": "p"})));
        cluster.teach(pod("long-ago", 4), 3600);
        cluster.teach(pod("lately", 4).in_queue("other"), 300);
        cluster.start(pod("holder", 4).in_queue("third"), "n");
        cluster.submit([pod("a", 4), pod("b", 4).in_queue("other")]);
        cluster.report();
        cluster.restart();
        assert_eq!(cluster.end("holder", "Succeeded"), [next], "a half-life of {half_life}, and weight {weight}");
    }
}

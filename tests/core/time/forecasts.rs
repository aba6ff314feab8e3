//! The expected starts in a Queue's status.

use serde_json::{Value, json};
use stallgate::simulator::Moment;

use super::{by, limited, strict};
use crate::{
    fixture::*,
    wire::{START, ours},
};

/// Each as seconds from the start of the test and its basis, or else the words that say why there is none.
fn forecasts(cluster: &mut Cluster, queue: &str) -> Vec<String> {
    let status = cluster.status(queue);
    assert_eq!(status["head"]["expectedStart"], status["forecasts"][0]["start"]);
    let words = |it: &Value| match it["start"].as_str() {
        Some(at) => format!(
            "{} {}",
            at.parse::<Moment>().unwrap().since(Moment::default() + START).as_secs(),
            it["basis"].as_str().unwrap()
        ),
        None => it["message"].as_str().unwrap().replace("no expected start, as ", ""),
    };
    status["forecasts"].as_array().unwrap().iter().map(words).collect()
}

const UNKNOWN: &str = "work in its way has no deadline, and none like it has finished yet";

#[test]
fn a_line_is_played_out_on_deadlines() {
    let web = service("web", "web", "a", 2);
    let never = "it would not fit even once all batch work has ended";
    for (case, running, waiting, want) in [
        (
            "one after another",
            vec![limited("a", 4, 100)],
            vec![limited("b", 4, 50), pod("c", 4), pod("d", 4)],
            vec!["100 deadlines", "150 deadlines", UNKNOWN],
        ),
        ("two must end", vec![limited("a", 2, 30), limited("b", 2, 50)], vec![pod("c", 4)], vec!["50 deadlines"]),
        ("one has no end", vec![limited("a", 2, 30), pod("b", 2)], vec![pod("c", 4)], vec![UNKNOWN]),
        (
            "behind a service",
            vec![web, limited("a", 2, 30)],
            vec![pod("b", 3), pod("c", 2)],
            vec![never, "30 deadlines"],
        ),
        (
            "a short one passes",
            vec![limited("a", 2, 30), limited("b", 2, 100)],
            vec![limited("c", 4, 50), limited("long", 2, 80), limited("short", 2, 60)],
            vec!["100 deadlines", "150 deadlines", "30 deadlines"],
        ),
    ] {
        let mut cluster = strict(json!({}));
        running.into_iter().for_each(|pod| cluster.start(pod, "n"));
        assert_eq!(cluster.submit(waiting), NOTHING);
        assert_eq!(forecasts(&mut cluster, "default"), want, "{case}");
    }
}

#[test]
fn a_guess_moves_as_a_pod_outlives_it() {
    let mut cluster = strict(json!({}));
    cluster.teach(by("ann", pod("past", 4)), 100);
    cluster.start(by("ann", pod("now", 4)), "n");
    cluster.submit([pod("next", 4)]);
    assert_eq!(forecasts(&mut cluster, "default"), ["200 history"]);
    cluster.wait(140);
    assert_eq!(forecasts(&mut cluster, "default"), ["400 history"]);
}

#[test]
fn a_pool_is_played_out_in_the_order_of_its_queues() {
    let mut cluster = Cluster::new(json!({"pool": "p"}));
    cluster.put(ours("Pool", "p", json!({"capacity": {"cpu": 4}})));
    cluster.queue("urgent", json!({"pool": "p", "priority": 1}));
    cluster.queue("owner", json!({"pool": "p", "guaranteed": {"cpu": 1}}));
    cluster.start(limited("holder", 4, 3600).in_queue("urgent"), "n");
    cluster.submit([pod("mine", 4), limited("theirs", 4, 600).in_queue("urgent")]);
    assert_eq!(forecasts(&mut cluster, "default"), ["4200 deadlines"]);
    assert_eq!(forecasts(&mut cluster, "urgent"), ["3600 deadlines"]);

    cluster.edit("Pool", "p", json!({"spec": {"reclaimAfter": "60s"}}));
    cluster.submit([pod("owed", 1).in_queue("owner")]);
    assert_eq!(forecasts(&mut cluster, "owner"), ["70 reclaim"]);
}

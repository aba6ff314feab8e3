//! The order between a pool's queues.

use lab::{Lab, assert_says, build, build::Edit, items, json};

use super::{peak, pool, submit};
use crate::team::{Team, running};

/// Returns when the leader has seen every pod of the team.
fn backlog(team: Team, count: usize) {
    submit(team, count);
    team.waits(&format!("pod-{}", count - 1), "PoolFull");
}

pub fn a_busy_pool_is_shared_by_weight(lab: &Lab) {
    let queues = [("weight-first", json!({})), ("weight-1", json!({})), ("weight-3", json!({"weight": 3}))];
    let teams @ [first, light, heavy] = pool(lab, "weighted", json!({"capacity": {"cpu": 8}}), queues);
    first.run(&first.pod("all", "8"));
    // A pod's priority counts only inside its queue.
    light.add(&build::priority_class("pushy", 1000));
    (0..8).for_each(|n| {
        drop(light.add(&light.pod(&format!("p-{n}"), "1").pod_spec(json!({"priorityClassName": "pushy"}))))
    });
    backlog(heavy, 8);
    first.finish("all");
    heavy.has(6, running);
    light.has(2, running);
    assert_eq!(peak(&teams), 8);
}

pub fn guarantees_go_first_and_then_queue_priority(lab: &Lab) {
    let queues = [
        ("rank-ordinary", json!({})),
        ("rank-priority", json!({"priority": 10})),
        ("rank-guaranteed", json!({"guaranteed": {"cpu": 1}, "priority": -10})),
    ];
    let [ordinary, priority, guaranteed] = pool(lab, "ranked", json!({"capacity": {"cpu": 3}}), queues);
    ordinary.run(&ordinary.pod("all", "3"));
    [ordinary, priority].into_iter().for_each(|team| submit(team, 3));
    backlog(guaranteed, 3);
    ordinary.finish("all");
    guaranteed.has(1, running);
    priority.has(2, running);
    assert_eq!(ordinary.order(), ["all"]);
}

pub fn a_large_unit_is_not_starved_by_another_queue(lab: &Lab) {
    // It reserves from the moment that it is seen, so nothing here rests on how long a step takes.
    let queues = [("stream", json!({})), ("large", json!({"overtakeFor": "0s"}))];
    let teams @ [stream, large] = pool(lab, "starving", json!({"capacity": {"cpu": 4}}), queues);
    submit(stream, 8);
    let started = stream.has(4, running);
    large.hold(&large.pod("large", "4"), "PoolFull");
    started.iter().for_each(|pod| stream.finish(&pod.name));
    large.finish("large");
    stream.has(4, |pod| running(pod) && started.iter().all(|earlier| earlier.uid != pod.uid));
    assert_eq!(peak(&teams), 4);
}

pub fn status_and_warnings(lab: &Lab) {
    let queues = [("status-a", json!({"guaranteed": {"cpu": 3}})), ("status-b", json!({"guaranteed": {"cpu": 3}}))];
    let [a, b] = pool(lab, "oversold", json!({"capacity": {"cpu": 4}}), queues);
    a.refuses(&a.pod("vast", "5"), &["oversold", "4"]);
    a.run(&a.pod("running", "3"));
    assert_says(&b.hold(&b.pod("waiting", "2"), "PoolFull"), &["oversold"]);
    let pool = a.until("Pool", "oversold", "counts both", |pool| pool["status"]["waiting"] == 1);
    assert_eq!(pool["status"]["usage"], "cpu 3/4");
    assert_eq!(items(&pool["status"]["queues"])[0], json!({"queue": "status-a/default", "share": 75, "waiting": 0}));
    assert_says(&pool["status"]["warnings"].to_string(), &["guarantee", "6", "4"]);
    let used = || lab.leader().metric("stallgate_pool_used", &[("pool", "oversold"), ("resource", "cpu")]);
    lab.wait_until("the pool's use is a metric", 30, || used() == 3.0);
}

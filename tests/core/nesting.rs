//! Pools inside pools.

use serde_json::{Value, json};

use crate::{
    fixture::*,
    pools::{replica, victims},
    progress::assert_told,
    wire::ours,
};

/// `company` has 8 CPUs and two departments. The queues `a1` and `a2` are in `a`, and `b1` is in `b`.
fn company(top: Value, a: Value, b: Value) -> Cluster {
    let mut cluster = Cluster::serving(None);
    cluster.put(ours("Pool", "company", json!({"capacity": {"cpu": 8}}).with(top)));
    for (name, spec) in [("a", a), ("b", b)] {
        cluster.put(ours("Pool", name, json!({"parent": "company"}).with(spec)));
    }
    ["a1", "a2", "b1"].iter().for_each(|name| cluster.queue(name, json!({"pool": name[..1]})));
    cluster
}

fn work(queue: &str, numbers: std::ops::Range<u32>) -> Vec<Value> {
    numbers.map(|n| replica(&format!("{queue}-{n}"), 1).in_queue(queue)).collect()
}

fn run(cluster: &mut Cluster, queue: &str, count: u32) {
    work(queue, 0..count).into_iter().for_each(|pod| cluster.start(pod, "node"));
}

/// How many of these pods each of `a1`, `a2` and `b1` has.
fn shares(pods: &[String]) -> [usize; 3] {
    ["a1", "a2", "b1"].map(|queue| pods.iter().filter(|pod| pod.starts_with(queue)).count())
}

fn reclaiming() -> Value {
    json!({"reclaimAfter": "1m"})
}

#[test]
fn no_release_takes_a_pool_over_its_capacity_at_any_of_six_levels() {
    for tightest in 0..6 {
        let mut cluster = Cluster::new(json!({"pool": "p5"}));
        for level in 0..6u32 {
            let parent = level.checked_sub(1).map(|above| format!("p{above}"));
            let capacity = if level == tightest { 3 } else { 10 };
            cluster.put(ours(
                "Pool",
                &format!("p{level}"),
                json!({"capacity": {"cpu": capacity}}).with(json!({"parent": parent})),
            ));
        }
        assert_eq!(cluster.submit(pods("p", 5, 1)).len(), 3);
        assert_told(&mut cluster, "p3", "PoolFull", false, &[&format!("in pool p{tightest}")]);
        assert!(cluster.try_create(pod("large", 4)).unwrap_err().contains(&format!("pool \"p{tightest}\"")));
        cluster.restart();
        assert_eq!([cluster.run(), cluster.end("p0", "Succeeded")].concat(), ["p3"]);
    }
}

#[test]
fn departments_share_by_their_own_terms_however_many_queues_they_have() {
    for (case, a, b, want) in [
        ("equal", json!({}), json!({}), [2, 2, 4]),
        ("weights", json!({"weight": 3}), json!({}), [3, 3, 2]),
        ("priority", json!({"priority": 1}), json!({}), [4, 4, 0]),
        ("a guarantee before priority", json!({"priority": 1}), json!({"guaranteed": {"cpu": 2}}), [3, 3, 2]),
        ("a capacity", json!({"capacity": {"cpu": 2}}), json!({}), [1, 1, 6]),
    ] {
        let mut cluster = company(json!({}), a, b);
        assert_eq!(shares(&cluster.submit(["a1", "a2", "b1"].map(|queue| work(queue, 0..8)).concat())), want, "{case}");
    }
}

#[test]
fn departments_with_equal_shares_take_turns() {
    let mut cluster = company(json!({"capacity": {"cpu": 1}}), json!({}), json!({}));
    let mut started = cluster.submit([work("a1", 0..4), work("b1", 0..4)].concat());
    for ended in 0..3 {
        let next = cluster.delete("Pod", &started[ended]);
        started.extend(next);
    }
    assert_eq!(started, ["a1-0", "b1-0", "a1-1", "b1-1"]);
}

#[test]
fn a_head_that_waits_for_its_own_department_keeps_no_room_from_another() {
    let mut cluster = company(json!({}), json!({"capacity": {"cpu": 4}}), json!({}));
    cluster.queue("a2", json!({"pool": "a", "overtakeFor": "0s"}));
    run(&mut cluster, "a1", 2);
    assert_eq!(cluster.submit([pod("large", 4).in_queue("a2")]), NOTHING);
    assert_eq!(cluster.submit(work("a1", 2..3)), NOTHING, "it does from its own");
    assert_eq!(cluster.submit(work("b1", 0..8)).len(), 6);
}

#[test]
fn a_guarantee_is_reclaimed_where_the_branches_meet() {
    let four = || json!({"guaranteed": {"cpu": 4}});
    for (case, a, of_queue, want) in [
        ("the department's", four(), json!({}), 4),
        ("the queue's, in a department that states none", json!({}), json!({"guaranteed": {"cpu": 3}}), 3),
        ("the queue's, in a department that has less", json!({"guaranteed": {"cpu": 1}}), four(), 1),
        ("none", json!({}), json!({}), 0),
    ] {
        let mut cluster = company(reclaiming(), a, json!({}));
        cluster.queue("a1", of_queue.with(json!({"pool": "a"})));
        run(&mut cluster, "b1", 8);
        cluster.create(work("a1", 0..6));
        cluster.wait(61);
        let victims = victims(&mut cluster);
        assert_eq!(victims.len(), want, "{case}");
        let released: Vec<_> = victims.iter().flat_map(|victim| cluster.delete("Pod", victim)).collect();
        assert_eq!(shares(&released), [want, 0, 0], "{case}");
    }
}

#[test]
fn siblings_lend_to_each_other_first() {
    for (case, department, want) in [("within its guarantee", 4, [0, 0, 1]), ("at it", 2, [0, 1, 0])] {
        let mut cluster = company(reclaiming(), json!({"guaranteed": {"cpu": department}}), json!({}));
        cluster.queue("a1", json!({"pool": "a", "guaranteed": {"cpu": 2}}));
        run(&mut cluster, "b1", 6);
        run(&mut cluster, "a2", 2);
        cluster.create(work("a1", 0..1));
        cluster.wait(61);
        assert_eq!(shares(&victims(&mut cluster)), want, "{case}");
    }
}

#[test]
fn a_department_within_its_guarantee_loses_nothing_to_another() {
    let mut cluster = company(reclaiming(), json!({"guaranteed": {"cpu": 4}}), json!({"priority": 9}));
    run(&mut cluster, "a1", 5);
    run(&mut cluster, "b1", 3);
    cluster.create(work("b1", 3..8));
    cluster.wait(61);
    assert_eq!(victims(&mut cluster), ["a1-4"]);
}

#[test]
fn a_cycle_or_a_missing_parent_releases_nothing_beneath_it_and_says_why() {
    for (parent, reason, of_pool, words) in [
        ("gone", "PoolMissing", "ParentMissing", "Pool gone does not exist"),
        ("inner", "PoolCycle", "PoolCycle", "(a -> inner -> a)"),
    ] {
        let mut cluster = company(json!({}), json!({"parent": parent}), json!({}));
        cluster.put(ours("Pool", "inner", json!({"parent": "a"})));
        assert_eq!(cluster.submit([work("a1", 0..1), work("b1", 0..1)].concat()), ["b1-0"]);
        assert_told(&mut cluster, "a1-0", reason, true, &[words]);
        assert_eq!(cluster.status("a1")["conditions"][0]["reason"], reason);
        let status = cluster.get("Pool", "a")["status"].take();
        assert_eq!(
            (&status["conditions"][0]["status"], &status["conditions"][0]["reason"]),
            (&json!("False"), &json!(of_pool))
        );
        assert!(status["warnings"][0].as_str().unwrap().contains(words), "{status}");

        cluster.edit("Pool", "a", json!({"spec": {"parent": "company"}}));
        assert_eq!(cluster.run(), ["a1-0"]);
    }
}

#[test]
fn moving_a_pool_or_a_queue_moves_its_usage_and_evicts_nothing() {
    for (kind, name, change) in [("Pool", "a", json!({"parent": "small"})), ("Queue", "a1", json!({"pool": "small"}))] {
        let mut cluster = company(reclaiming(), json!({}), json!({}));
        cluster.put(ours("Pool", "small", json!({"capacity": {"cpu": 2}, "reclaimAfter": "1m"})));
        run(&mut cluster, "a1", 8);
        cluster.create([work("a1", 8..9), work("b1", 0..8)].concat());
        cluster.edit(kind, name, json!({"spec": change}));
        assert_eq!(shares(&cluster.wait(600)), [0, 0, 8], "{kind}");
        assert_eq!(victims(&mut cluster), NOTHING);
        assert_told(&mut cluster, "a1-8", "PoolFull", false, &["in pool small"]);
    }
}

#[test]
fn the_pods_beneath_a_deleted_pool_still_count_above_it() {
    let mut cluster = company(json!({}), json!({}), json!({}));
    run(&mut cluster, "a1", 6);
    cluster.delete("Pool", "a");
    assert_eq!(shares(&cluster.submit([work("a1", 6..7), work("b1", 0..8)].concat())), [0, 0, 2]);
    assert_eq!(shares(&cluster.end("a1-0", "Succeeded")), [0, 0, 1]);
}

#[test]
fn a_pool_is_confined_to_the_nodes_of_those_above_it_and_reclaims_its_own() {
    let top = json!({"capacity": null, "nodeSelector": {"site": "x"}, "reclaimAfter": "1m"});
    let mut cluster = company(top, json!({"nodeSelector": {RACK: "a"}, "guaranteed": {"cpu": 2}}), json!({}));
    for (name, rack, site) in [("xa", "a", "x"), ("xb", "b", "x"), ("ya", "a", "y")] {
        cluster.put(node(name, rack, 2).labelled(json!({"site": site})));
    }
    cluster.start(replica("on-a", 2).in_queue("b1"), "xa");
    cluster.start(replica("on-b", 2).in_queue("b1"), "xb");
    assert_eq!(cluster.get("Pod", "on-b")["spec"]["nodeSelector"], json!({"site": "x"}));
    assert_eq!([cluster.submit(work("a1", 0..1)), cluster.wait(61)].concat(), NOTHING);
    assert_eq!(victims(&mut cluster), ["on-a"]);
    assert_eq!(cluster.delete("Pod", "on-a"), ["a1-0"]);
    assert_eq!(cluster.get("Pod", "a1-0")["spec"]["nodeSelector"], json!({"site": "x", RACK: "a"}));
}

#[test]
fn flavors_and_budgets_count_at_every_level() {
    let fast =
        |name, cpus| json!({"flavors": [{"name": name, "nodeLabels": {"kind": "fast"}, "capacity": {"cpu": cpus}}]});
    let budget = json!({"budget": {"per": "Month", "hours": {"cpu": 5}}});
    let mut cluster = company(fast("fast", 5).with(budget), fast("fast", 2), json!({}));
    assert_eq!(shares(&cluster.submit([work("a1", 0..3), work("b1", 0..4)].concat())), [2, 0, 3]);
    ["a1-0", "a1-1", "b1-0", "b1-1", "b1-2"].iter().for_each(|pod| cluster.bind(pod, "node"));
    cluster.wait(3601);
    assert_eq!(cluster.end("a1-0", "Succeeded"), NOTHING);
    assert_told(&mut cluster, "a1-2", "BudgetSpent", false, &["pool company's budget"]);
    cluster.status("a1");
    assert_eq!(cluster.get("Pool", "company")["status"]["flavors"][0]["used"]["cpu"], "4");

    // Under another name, the same nodes would escape the capacity above.
    let mut cluster = company(fast("fast", 1), fast("quick", 8), json!({}));
    assert_eq!(cluster.submit(work("a1", 0..3)), NOTHING);
}

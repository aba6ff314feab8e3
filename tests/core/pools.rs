//! Queues that share a pool: its live size, their order, and reclaim.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{fixture::*, placement::requeue, wire::ours};

const RELEASED_POOL: &str = "stallgate.dev/released-pool";

pub fn pool(spec: Value, queues: [(&str, Value); 2]) -> Cluster {
    let mut cluster = Cluster::serving(None);
    cluster.put(ours("Pool", "fleet", spec));
    queues.into_iter().for_each(|(name, spec)| cluster.queue(name, spec.with(json!({"pool": "fleet"}))));
    cluster
}

/// Rack `a` is the pool: two nodes of four CPUs.
pub fn live(spec: Value) -> Cluster {
    let spec = spec.with(json!({"nodeSelector": {RACK: "a"}}));
    let mut cluster = pool(spec, [("default", json!({})), ("owner", json!({"guaranteed": {"cpu": 4}}))]);
    [("a1", "a"), ("a2", "a"), ("b1", "b")].iter().for_each(|(name, rack)| cluster.put(node(name, rack, 4)));
    cluster
}

pub fn small(count: u32) -> Vec<Value> {
    (0..count).map(|n| pod(&format!("p{n}"), 1)).collect()
}

pub fn replica(name: &str, cpus: u32) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "web", "controller": true});
    pod(name, cpus).with(json!({"metadata": {"ownerReferences": [owner]}}))
}

#[test]
fn a_live_pool_is_what_its_open_nodes_have_free() {
    for (case, spec, change, want) in [
        ("all open", json!({}), json!({}), 8),
        ("a lower fixed cap", json!({"capacity": {"cpu": 6}}), json!({}), 6),
        ("a higher fixed cap", json!({"capacity": {"cpu": 60}}), json!({}), 8),
        ("closed", json!({}), taint("stallgate.dev/stalled", "NoSchedule"), 4),
        ("only pressured", json!({}), taint("stallgate.dev/pressured", "PreferNoSchedule"), 8),
        ("cordoned", json!({}), json!({"spec": {"unschedulable": true}}), 4),
        ("not ready", json!({}), json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}), 4),
        ("relabelled", json!({}), json!({"metadata": {"labels": {RACK: "b"}}}), 4),
    ] {
        let mut cluster = live(spec);
        cluster.edit("Node", "a2", change);
        assert_eq!(cluster.submit(small(10)).len(), want, "{case}");
        let spec = cluster.get("Pod", "p0")["spec"].take();
        assert_eq!(spec["nodeSelector"][RACK], "a", "{case}: the pool confines its pods");
    }
}

#[test]
fn pods_from_outside_shrink_a_live_pool() {
    let mut cluster = live(json!({}));
    for (name, node) in [("inside", "a1"), ("beside", "b1")] {
        let stranger = pod(name, 3).spec(json!({"nodeName": node}));
        cluster
            .core
            .apply(&stranger.with(json!({"metadata": {"namespace": "other", "uid": name}})), cluster.now)
            .unwrap();
    }
    assert_eq!(cluster.submit(small(10)).len(), 5);
}

#[test]
fn a_node_that_closes_evicts_nothing_and_refills_when_it_reopens() {
    let mut cluster = live(json!({"reclaimAfter": "10s"}));
    assert_eq!(cluster.submit([replica("first", 4)]), ["first"]);
    cluster.bind("first", "a1");
    cluster.edit("Node", "a2", taint("stallgate.dev/stalled", "NoSchedule"));
    assert_eq!([cluster.submit([replica("second", 4)]), cluster.wait(600)].concat(), NOTHING);
    cluster.put(node("a2", "a", 4));
    assert_eq!(cluster.run(), ["second"]);
    cluster.bind("second", "a2");
    cluster.edit("Node", "a2", taint("stallgate.dev/stalled", "NoSchedule"));
    cluster.wait(600);
    assert_eq!(cluster.actions, Vec::<Value>::new());
    assert_eq!([cluster.submit([pod("third", 1)]), cluster.end("second", "Succeeded")].concat(), NOTHING);
}

#[test]
fn a_pod_that_fits_the_sum_but_no_node_waits_and_blocks_nobody() {
    let mut cluster = live(json!({}));
    assert_eq!([cluster.submit([pod("wide", 6)]), cluster.wait(3600)].concat(), NOTHING);
    assert_eq!(cluster.submit([pod("narrow", 4)]), ["narrow"]);
    cluster.put(node("a3", "a", 6));
    assert_eq!(cluster.run(), ["wide"]);
}

#[test]
fn a_queue_whose_pool_is_missing_releases_nothing() {
    let mut cluster = Cluster::new(json!({"pool": "fleet"}));
    assert_eq!(cluster.submit(small(2)), NOTHING);
    cluster.put(ours("Pool", "fleet", json!({"capacity": {"cpu": 1}})));
    assert_eq!(cluster.run(), ["p0"]);
    assert_eq!(cluster.delete("Pool", "fleet"), NOTHING);
}

#[test]
fn queues_go_by_guarantee_then_priority_then_weighted_dominant_share() {
    // x runs 1 CPU and 6Gi, which is 60% of the pool, and y runs 2 CPUs and 1Gi, which is 50%.
    for (case, x, y, want) in [
        ("the lower dominant share", json!({}), json!({}), "y"),
        ("over weight", json!({"weight": 2}), json!({}), "x"),
        ("priority before share", json!({"priority": 1}), json!({"weight": 100}), "x"),
        ("a guarantee before priority", json!({"guaranteed": {"cpu": 2}}), json!({"priority": 9}), "x"),
        ("but not one that is used up", json!({"guaranteed": {"cpu": 1}}), json!({}), "y"),
    ] {
        let mut cluster = pool(json!({"capacity": {"cpu": 4, "memory": "10Gi"}}), [("x", x), ("y", y)]);
        let ask = |name, cpus, memory| asking(name, json!({"cpu": cpus, "memory": memory}));
        cluster.submit([ask("x0", "1", "6Gi").in_queue("x"), ask("y0", "2", "1Gi").in_queue("y")]);
        let next =
            [ask("x", "1", "1Gi").in_queue("x").spec(json!({"priority": 1000})), ask("y", "1", "1Gi").in_queue("y")];
        assert_eq!(cluster.submit(next), [want], "{case}");
    }
}

/// The queue `default` borrows, and `owner` is guaranteed half of the eight CPUs.
pub fn lender(spec: Value) -> Cluster {
    let spec = json!({"capacity": {"cpu": 8}, "reclaimAfter": "1m"}).with(spec);
    pool(spec, [("default", json!({})), ("owner", json!({"guaranteed": {"cpu": 4}}))])
}

pub fn victims(cluster: &mut Cluster) -> Vec<String> {
    let victims =
        std::mem::take(&mut cluster.actions).into_iter().flat_map(|a| a["victims"].as_array().unwrap().clone());
    let pods = victims.flat_map(|victim| victim["pods"].as_array().unwrap().clone());
    let mut names: Vec<_> = pods.map(|pod| pod["name"].as_str().unwrap().to_owned()).collect();
    names.sort();
    names
}

#[test]
fn reclaim_takes_the_least_important_and_as_little_as_will_do() {
    let even = || ["a", "b", "c", "d"].map(|name| replica(name, 2)).to_vec();
    let mut ranked = even();
    ranked[1]["spec"]["priority"] = (-1).into();
    let bare = || vec![replica("a", 4), pod("b", 4)];
    for (case, spec, borrowed, claim, want) in [
        ("the newest", json!({}), even(), 2, &["d"][..]),
        ("enough of them", json!({}), even(), 3, &["c", "d"]),
        ("lowest priority before newest", json!({}), ranked, 2, &["b"]),
        ("not one that proves needless", json!({}), vec![replica("a", 7), replica("b", 1)], 4, &["a"]),
        ("not a bare pod", json!({}), bare(), 4, &["a"]),
        ("unless the pool allows it", json!({"reclaimBarePods": true}), bare(), 4, &["b"]),
        ("nothing if that would not do", json!({}), vec![pod("a", 6), replica("b", 2)], 4, &[]),
        ("nothing for more than the guarantee", json!({}), even(), 5, &[]),
        ("nothing unless the pool asks", json!({"reclaimAfter": null}), even(), 2, &[]),
    ] {
        let mut cluster = lender(spec);
        for pod in borrowed {
            let name = cluster.submit([pod]).remove(0);
            cluster.bind(&name, "node");
            cluster.wait(2);
        }
        cluster.create([pod("claimant", claim).in_queue("owner")]);
        cluster.wait(59);
        assert_eq!(victims(&mut cluster), NOTHING, "{case}");
        cluster.wait(2);
        assert_eq!(victims(&mut cluster), want, "{case}");
    }
}

#[test]
fn reclaimed_room_is_kept_for_the_claimant() {
    let mut cluster = lender(json!({}));
    cluster.submit(["a", "b", "c", "d"].map(|name| replica(name, 2)));
    cluster.create([pod("claimant", 4).in_queue("owner"), replica("eager", 2)]);
    cluster.wait(61);
    assert_eq!(victims(&mut cluster), ["c", "d"]);
    assert_eq!([cluster.delete("Pod", "c"), cluster.wait(5)].concat(), NOTHING);
    assert_eq!(cluster.delete("Pod", "d"), ["claimant"]);
    assert_eq!(victims(&mut cluster), NOTHING);
}

#[test]
fn a_victim_that_a_disruption_budget_spares_gives_way_to_another() {
    let mut cluster = lender(json!({}));
    cluster.submit([replica("a", 4), replica("b", 4)]);
    cluster.create([pod("claimant", 4).in_queue("owner")]);
    cluster.wait(61);
    assert_eq!(victims(&mut cluster), ["b"]);
    let uid = cluster.get("Pod", "b")["metadata"]["uid"].take();
    cluster.core.spared(&[uid.as_str().unwrap()], cluster.now);
    cluster.wait(2);
    assert_eq!(victims(&mut cluster), ["a"]);
}

#[test]
fn a_reclaimed_job_is_resumed_even_by_a_successor_and_keeps_its_place() {
    for restart in [false, true] {
        let mut cluster = lender(json!({}));
        cluster.create([indexed_job("job", 1, 8)]);
        let released = cluster.submit([cluster.pod_of("job", "before"), pod("later", 8)]);
        cluster.bind("before", "node");
        cluster.create([pod("claimant", 4).in_queue("owner")]);
        cluster.wait(61);
        requeue(&mut cluster, "Reclaimed", &released, restart);
        assert_eq!(cluster.submit([cluster.pod_of("job", "after")]), NOTHING);
        assert_eq!(cluster.end("claimant", "Succeeded"), ["after"]);
    }
}

#[test]
fn a_job_that_its_owner_suspended_stays_suspended() {
    let mut cluster = lender(json!({}));
    cluster.create([indexed_job("job", 1, 8)]);
    cluster.submit([cluster.pod_of("job", "before")]);
    cluster.create([pod("claimant", 4).in_queue("owner")]);
    cluster.wait(61);
    // The owner gets in between our decision and our patch.
    cluster.edit("Job", "job", json!({"spec": {"suspend": true}}));
    let action = cluster.only_action();
    assert!(crate::wire::apply(&mut cluster.get("Job", "job"), &action["victims"][0]["job"]["patch"]).is_err());
    assert_eq!(cluster.delete("Pod", "before"), ["claimant"]);
    cluster.wait(3600);
    assert_eq!(cluster.actions, Vec::<Value>::new());
}

#[test]
fn a_released_pod_takes_live_room_before_it_is_bound() {
    let mut cluster = live(json!({}));
    assert_eq!(cluster.submit([pod("a", 4), pod("b", 4), pod("c", 4)]), ["a", "b"]);
    cluster.restart();
    assert_eq!(cluster.run(), NOTHING, "a successor counts it too");

    for closed in ["a1", "a2"] {
        let mut cluster = live(json!({}));
        assert_eq!(cluster.submit([pod("a", 4)]), ["a"]);
        cluster.edit("Node", closed, taint("stallgate.dev/stalled", "NoSchedule"));
        assert_eq!(cluster.submit([pod("b", 4)]), NOTHING, "it needs the node that is left");
    }
}

#[test]
fn the_pods_of_a_deleted_queue_still_fill_its_pool() {
    let mut cluster = lender(json!({"reclaimAfter": null}));
    assert_eq!(cluster.submit([pod("a", 8).in_queue("owner"), pod("b", 8)]), ["a"]);
    assert_eq!(cluster.delete("Queue", "owner"), NOTHING);
    assert_eq!(cluster.end("a", "Succeeded"), ["b"]);
}

#[test]
fn a_job_keeps_its_guaranteed_part_and_loses_only_what_it_borrowed() {
    let mut cluster = lender(json!({}));
    cluster.queue("default", json!({"pool": "fleet", "guaranteed": {"cpu": 4}}));
    cluster.create([indexed_job("job", 2, 4)]);
    cluster.submit(["a", "b"].map(|name| cluster.pod_of("job", name)));
    cluster.create(["claimant", "borrower"].map(|name| replica(name, 4).in_queue("owner")));
    cluster.wait(61);
    assert_eq!(cluster.actions[0]["victims"][0]["job"], Value::Null, "the Job is not suspended");
    assert_eq!(victims(&mut cluster), ["b"]);
    assert_eq!(cluster.delete("Pod", "b"), ["claimant"]);
    assert_eq!([cluster.submit([cluster.pod_of("job", "c")]), cluster.wait(600)].concat(), NOTHING);
    assert_eq!(victims(&mut cluster), NOTHING);
}

#[test]
fn a_release_in_another_pool_does_not_cost_a_pool_its_wake_up() {
    let mut cluster = live(json!({}));
    cluster.put(ours("Pool", "later", json!({"nodeSelector": {RACK: "b"}})));
    cluster.queue("other", json!({"pool": "later"}));
    cluster.edit("Node", "a2", taint("stallgate.dev/stalled", "NoSchedule"));
    assert_eq!(cluster.submit([pod("first", 4), pod("second", 4)]), ["first"]);

    cluster.create([pod("elsewhere", 1).in_queue("other")]);
    assert_eq!(cluster.plan().len(), 1);
    cluster.put(node("a2", "a", 4));
    assert_eq!(cluster.run(), ["second"]);
}

#[test]
fn a_successor_counts_the_pods_of_a_deleted_queue_in_its_pool() {
    let mut cluster = lender(json!({"reclaimAfter": null}));
    assert_eq!(cluster.submit([pod("a", 8).in_queue("owner"), pod("b", 8)]), ["a"]);
    cluster.delete("Queue", "owner");
    cluster.restart();
    assert_eq!(cluster.run(), NOTHING);
    assert_eq!(cluster.get("Pod", "a")["metadata"]["annotations"][RELEASED_POOL], "fleet");
    cluster.queue("owner", json!({}));
    assert_eq!(cluster.run(), ["b"], "a Queue that exists says which pool it is in");
}

#[test]
fn a_pool_mark_counts_only_if_a_release_wrote_it() {
    let marks = json!({RELEASED_POOL: "fleet", "stallgate.dev/arrival": "2027-01-01T00:00:00Z"});
    let forged = pod("forged", 8).in_queue("none").with(json!({"metadata": {"annotations": marks}}));
    let mut cluster = lender(json!({}));
    assert_eq!(cluster.mutate(&forged)["metadata"]["annotations"][RELEASED_POOL], Value::Null);
    let unguarded = forged.with(json!({"metadata": {"namespace": "not-enabled", "uid": "forged"}}));
    cluster.core.apply(&unguarded, cluster.now).unwrap();
    assert_eq!(cluster.submit([pod("a", 8)]), ["a"]);
}

fn unplaceable(name: &str, cpus: u32) -> Value {
    pod(name, cpus).spec(json!({"nodeSelector": {"disk": "none"}}))
}

#[test]
fn a_pod_that_fits_no_node_does_not_rank_its_queue() {
    let mut cluster = live(json!({}));
    cluster.queue("default", json!({"pool": "fleet", "guaranteed": {"cpu": 1}}));
    cluster.queue("owner", json!({"pool": "fleet", "guaranteed": {"cpu": 4}}));
    cluster.edit("Node", "a2", json!({"spec": {"unschedulable": true}}));
    let pods = [unplaceable("tiny", 1), pod("borrower", 4), pod("owed", 4).in_queue("owner")];
    assert_eq!(cluster.submit(pods), ["owed"]);
}

#[test]
fn a_head_behind_a_pod_that_fits_no_node_keeps_its_turn() {
    let mut cluster = live(json!({"capacity": {"cpu": 5}}));
    cluster.queue("default", json!({"pool": "fleet", "overtakeFor": "0s"}));
    cluster.queue("owner", json!({"pool": "fleet", "weight": 2}));
    let theirs = |name| pod(name, 1).in_queue("owner");
    assert_eq!(cluster.submit([pod("own", 1), theirs("a"), theirs("b"), theirs("c")]).len(), 4);
    assert_eq!(cluster.submit([unplaceable("tiny", 1), pod("head", 4), theirs("d")]), NOTHING);
    assert_eq!([cluster.end("a", "Succeeded"), cluster.end("b", "Succeeded")].concat(), NOTHING);
    assert_eq!(cluster.end("c", "Succeeded"), ["head"]);
}

#[test]
fn a_pod_that_fits_no_node_does_not_stop_its_queues_reclaim() {
    for cpus in [1, 5] {
        let mut cluster = live(json!({"reclaimAfter": "1m"}));
        for (name, node) in [("a", "a1"), ("b", "a2")] {
            cluster.submit([replica(name, 4)]);
            cluster.bind(name, node);
        }
        cluster.create([unplaceable("stuck", cpus), pod("claimant", 4)].map(|pod| pod.in_queue("owner")));
        cluster.wait(61);
        assert_eq!(victims(&mut cluster), ["b"], "{cpus}");
    }
}

#[test]
fn a_victim_is_told_who_claims_its_room_and_what_becomes_of_it() {
    let mut cluster = lender(json!({"reclaimBarePods": true}));
    cluster.queue("second", json!({"pool": "fleet", "guaranteed": {"cpu": 4}}));
    cluster.create([indexed_job("job", 1, 4)]);
    cluster.submit([cluster.pod_of("job", "of-job"), replica("replica", 2), pod("bare", 2)]);
    cluster.create(["owner", "second"].map(|queue| pod(queue, 4).in_queue(queue)));
    cluster.now += Duration::from_secs(61);
    cluster.run();
    let action = cluster.only_action();
    let told = |name: &str| {
        let victim = action["victims"].as_array().unwrap().iter().find(|victim| victim["pods"][0]["name"] == name);
        victim.unwrap()["message"].as_str().unwrap().split_once("; ").unwrap()
    };
    let cause = "it ran on room borrowed from pool fleet, and queues ml/owner, ml/second have waited 1m \
                 for 8 cpu, 2 pods within their guarantees";
    assert_eq!(told("of-job"), (cause, "it keeps its place and starts again when there is room"));
    assert_eq!(told("replica"), (cause, "it is evicted, and its replacement queues as a new pod"));
    assert_eq!(told("bare"), (cause, "it is evicted, and nothing recreates a pod that has no controller"));
}

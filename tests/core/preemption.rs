//! A guarantee is honoured, with the least harm.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{
    fixture::*,
    pools::{lender, live, replica, victims},
    progress::assert_told,
    wire::{ours, timestamp},
};

fn claimant(cpus: u32) -> Value {
    pod("claimant", cpus).in_queue("owner")
}

/// Both nodes of the live pool are full of borrowers.
fn borrowed_nodes() -> Cluster {
    let mut cluster = live(json!({"reclaimAfter": "1m"}));
    cluster.start(replica("a", 4), "a1");
    cluster.start(replica("b", 4), "a2");
    cluster
}

#[test]
fn a_closed_node_does_not_stop_reclaim() {
    for (case, change, within) in [
        ("cordoned", json!({"spec": {"unschedulable": true}}), 61),
        ("dead", json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}), 61),
        ("stalled", taint("stallgate.dev/stalled", "NoSchedule"), 661),
    ] {
        let mut cluster = borrowed_nodes();
        cluster.put(node("a3", "a", 4).with(change));
        cluster.create([claimant(4)]);
        cluster.wait(within);
        assert_eq!(victims(&mut cluster).first().map(|name| &**name), Some("b"), "{case}");
        assert_eq!(cluster.delete("Pod", "b"), ["claimant"], "{case}");
    }
}

#[test]
fn a_drained_service_is_back_within_reclaim_after() {
    let mut cluster = live(json!({"reclaimAfter": "1m"}));
    cluster.start(service("old", "web", "1", 4).in_queue("owner"), "a1");
    cluster.start(replica("borrower", 4), "a2");
    cluster.edit("Node", "a1", json!({"spec": {"unschedulable": true}}));
    cluster.delete("Pod", "old");
    assert_eq!([cluster.submit([service("new", "web", "1", 4).in_queue("owner")]), cluster.wait(61)].concat(), NOTHING);
    assert_eq!(victims(&mut cluster), ["borrower"]);
    assert_eq!(cluster.delete("Pod", "borrower"), ["new"]);
}

#[test]
fn a_guarantee_is_honoured_behind_a_head_that_is_beyond_it() {
    let mut cluster = borrowed_nodes();
    cluster.create([member("g", 0, 2, 4).in_queue("owner"), member("g", 1, 2, 4).in_queue("owner"), claimant(4)]);
    cluster.wait(61);
    assert_eq!(victims(&mut cluster), ["b"]);
    assert_eq!(cluster.delete("Pod", "b"), ["claimant"]);
}

#[test]
fn room_that_is_held_for_a_borrowers_lost_member_does_not_delay_a_claim() {
    let mut cluster = lender(json!({}));
    let members = gang("g", 2, 4).into_iter().map(|member| member.owned_by("apps/v1", "ReplicaSet", "set"));
    assert_eq!(cluster.submit(members).len(), 2);
    cluster.bind("g0", "node");
    cluster.end("g1", "Failed");
    assert_eq!([cluster.submit([claimant(4)]), cluster.wait(59)].concat(), NOTHING);
    assert_eq!(cluster.wait(2), ["claimant"]);
}

fn strict_budget(cluster: &mut Cluster) {
    let budget = object("policy/v1", "PodDisruptionBudget", "strict", json!({"selector": {}, "maxUnavailable": 0}));
    cluster.put(budget.with(json!({"status": {"disruptionsAllowed": 0, "observedGeneration": 1}})));
}

#[test]
fn a_disruption_budget_is_named_and_can_be_overridden() {
    for (spec, want) in [(json!({}), &[][..]), (json!({"overrideDisruptionBudgetsAfter": "5m"}), &["a"])] {
        let mut cluster = lender(spec);
        cluster.start(replica("a", 8), "node");
        let ready = json!({"type": "Ready", "status": "True"});
        cluster.edit("Pod", "a", json!({"status": {"conditions": [ready]}}));
        strict_budget(&mut cluster);
        cluster.create([claimant(4)]);
        cluster.wait(299);
        assert_eq!(victims(&mut cluster), NOTHING);
        assert_told(&mut cluster, "claimant", "DisruptionBudget", true, &["pod/a (PodDisruptionBudget strict)"]);
        cluster.wait(2);
        assert_eq!(victims(&mut cluster), want);
    }
}

#[test]
fn three_claims_of_one_cpu_stop_three_pods_of_a_job() {
    let mut cluster = lender(json!({"capacity": {"cpu": 32}}));
    cluster.queue("default", json!({"pool": "fleet", "guaranteed": {"cpu": 24}}));
    cluster.create([indexed_job("job", 32, 1)]);
    (0..32).for_each(|n| cluster.start(cluster.pod_of("job", &format!("t{n}")), "node"));
    for name in ["x", "y", "z"] {
        cluster.create([pod(name, 1).in_queue("owner")]);
        cluster.wait(61);
        assert_eq!(cluster.actions[0]["victims"][0]["job"], Value::Null);
        let [victim] = &victims(&mut cluster)[..] else { panic!("not one victim") };
        assert_eq!(cluster.delete("Pod", victim), [name]);
        assert_eq!(cluster.submit([cluster.pod_of("job", &format!("{victim}-again"))]), NOTHING);
    }
}

#[test]
fn victims_come_from_the_lowest_queue_priority_then_the_largest_borrower_then_batch() {
    let urgent = |pod: Value| pod.spec(json!({"priority": 1}));
    for (case, modest, want) in
        [("the largest borrower", json!({}), "batch"), ("priority", json!({"priority": -1}), "only")]
    {
        let mut cluster = lender(json!({"capacity": {"cpu": 20}}));
        cluster.queue("modest", modest.with(json!({"pool": "fleet"})));
        cluster.start(urgent(replica("batch", 2)), "node");
        (0..8).for_each(|n| cluster.start(urgent(service(&format!("s{n}"), "api", "1", 2)), "node"));
        cluster.start(replica("only", 2).in_queue("modest"), "node");
        cluster.create([claimant(2)]);
        cluster.wait(61);
        assert_eq!(victims(&mut cluster), [want], "{case}");
    }
}

#[test]
fn a_pod_that_its_owner_would_not_make_again_counts_as_bare() {
    let owned = |api_version, kind| pod("a", 8).owned_by(api_version, kind, "owner");
    for borrower in [owned("argoproj.io/v1alpha1", "Workflow"), owned("v1", "Pod")] {
        let mut cluster = lender(json!({}));
        cluster.start(borrower, "node");
        cluster.create([claimant(4)]);
        cluster.wait(600);
        assert_eq!(victims(&mut cluster), NOTHING);
        assert_told(&mut cluster, "claimant", "PoolFull", true, &["pod/a (nothing would recreate it)"]);

        cluster.edit("Pool", "fleet", json!({"spec": {"reclaimBarePods": true}}));
        cluster.wait(1);
        let message = cluster.only_action()["victims"][0]["message"].to_string();
        assert!(!message.contains("replacement queues"), "{message}");
    }
}

#[test]
fn only_a_real_daemon_sets_pod_is_spared() {
    for (uid, want) in [("agent", &[][..]), ("another", &["a"])] {
        let mut cluster = lender(json!({"reclaimBarePods": true}));
        cluster.put(object("apps/v1", "DaemonSet", "agent", json!({})).with(json!({"metadata": {"uid": uid}})));
        cluster.start(pod("a", 8).owned_by("apps/v1", "DaemonSet", "agent"), "node");
        cluster.create([claimant(4)]);
        cluster.wait(61);
        assert_eq!(victims(&mut cluster), want);
    }
}

#[test]
fn a_victim_that_sticks_gives_way_to_another_with_no_event() {
    let mut cluster = borrowed_nodes();
    cluster.create([claimant(4)]);
    cluster.wait(61);
    assert_eq!(victims(&mut cluster), ["b"]);
    cluster.terminate("b", 30);
    cluster.wait(85);
    assert_eq!(victims(&mut cluster), NOTHING);
    cluster.wait(10);
    assert_eq!(victims(&mut cluster), ["a"]);
}

#[test]
fn a_preempted_service_is_not_given_its_room_back() {
    let mut cluster = lender(json!({}));
    cluster.start(service("old", "web", "1", 8), "node");
    cluster.create([claimant(4)]);
    cluster.wait(61);
    assert_eq!(victims(&mut cluster), ["old"]);
    assert_eq!([cluster.terminate("old", 30), cluster.submit([service("new", "web", "1", 8)])].concat(), NOTHING);
    assert_eq!([cluster.delete("Pod", "old"), cluster.wait(600)].concat(), ["claimant"]);
}

#[test]
fn pod_priority_does_not_preempt_another_queue_through_kube_scheduler() {
    for (elastic, want) in [(false, &[][..]), (true, &["urgent"])] {
        let mut cluster = lender(json!({"capacity": {"cpu": 64}, "elastic": elastic}));
        cluster.put(node("only", "a", 4));
        cluster.start(pod("theirs", 4).in_queue("owner"), "only");
        assert_eq!(cluster.submit([pod("urgent", 4).spec(json!({"priority": 1000}))]), want);
        if !elastic {
            assert_told(&mut cluster, "urgent", "NoNode", false, &["preempt"]);
            assert_eq!(cluster.end("theirs", "Succeeded"), ["urgent"]);
        }
    }
}

#[test]
fn a_successor_undoes_a_preemption_that_was_left_half_done() {
    let mut cluster = lender(json!({}));
    cluster.put(ours("Pool", "fleet", json!({"capacity": {"cpu": 8}})));
    cluster.create([indexed_job("job", 2, 4)]);
    cluster.start(cluster.pod_of("job", "a"), "node");
    cluster.edit("Pod", "a", json!({"metadata": {"annotations": {"stallgate.dev/preempted": "2027-01-01T00:00:00Z"}}}));
    cluster.restart();
    cluster.run();
    let metadata = cluster.only_action()["body"]["metadata"].take();
    assert_eq!(metadata["annotations"], json!({"stallgate.dev/preempted": null}));
}

#[test]
fn a_guarantee_is_kept_only_for_a_job_that_can_return() {
    for (case, state, backoff, want) in [
        ("on its way back", "Open", 0, &[][..]),
        ("its queue is Paused", "Paused", 0, &["borrower"]),
        ("it backs off", "Open", 20, &["borrower"]),
    ] {
        let mut cluster = lender(json!({}));
        cluster.queue("owner", json!({"pool": "fleet", "guaranteed": {"cpu": 4}, "state": state}));
        let [at, not_before] = [0, backoff].map(|seconds| timestamp(cluster.now + Duration::from_secs(seconds)));
        let mark = json!({"queue": "owner", "at": at, "notBefore": not_before, "piecemeal": true});
        let annotations = json!({"stallgate.dev/requeued": mark.to_string()});
        cluster.put(indexed_job("job", 1, 4).with(json!({"metadata": {"annotations": annotations}})));
        assert_eq!(cluster.submit([pod("borrower", 8)]), want, "{case}");
        assert_eq!(cluster.wait(31).len() + want.len(), 1, "{case}: the hold ends");
    }
}

//! Preemption beyond a guarantee, and what holds it back: `minRunTime` and `lendable`.

use serde_json::{Value, json};

use crate::{
    fixture::*,
    pools::{lender, replica, victims},
    progress::assert_told,
};

fn ranked(pod: Value, priority: i32) -> Value {
    pod.spec(json!({"priority": priority}))
}

fn fill(cluster: &mut Cluster, queue: &str, count: u32) {
    (0..count).for_each(|n| cluster.start(replica(&format!("{queue}{n}"), 1).in_queue(queue), "node"));
}

fn waiting(queue: &str, count: u32) -> Vec<Value> {
    (0..count).map(|n| pod(&format!("new{n}"), 1).in_queue(queue)).collect()
}

fn told(cluster: &Cluster) -> String {
    format!("{} {}", cluster.actions[0]["reason"], cluster.actions[0]["victims"][0]["message"])
}

#[test]
fn urgent_work_stops_as_little_of_its_own_queue_as_will_do() {
    let never = json!({"preemptionPolicy": "Never"});
    for (case, after, urgent, want) in [
        ("the lowest first", json!("1m"), ranked(pod("urgent", 1), 9), &["lowest"][..]),
        ("no needless one", json!("1m"), ranked(pod("urgent", 2), 9), &["low"]),
        ("both", json!("1m"), ranked(pod("urgent", 3), 9), &["low", "lowest"]),
        ("not in vain", json!("1m"), ranked(pod("urgent", 4), 9), &[]),
        ("not its equals", json!("1m"), ranked(pod("urgent", 2), 2), &[]),
        ("not by default", json!(null), ranked(pod("urgent", 1), 9), &[]),
        ("not against its policy", json!("1m"), ranked(pod("urgent", 1), 9).spec(never), &[]),
    ] {
        let mut cluster = Cluster::new(json!({"quota": {"cpu": 4}}).with(json!({"preemptAfter": after})));
        for (name, cpus, priority) in [("lowest", 1, 1), ("low", 2, 2), ("high", 1, 9)] {
            cluster.start(ranked(replica(name, cpus), priority), "node");
        }
        cluster.create([urgent]);
        cluster.wait(59);
        assert_eq!(victims(&mut cluster), NOTHING, "{case}");
        let why = cluster.why("urgent")["message"].to_string();
        assert_eq!(why.contains("it may preempt pods of lower priority"), !want.is_empty(), "{case}: {why}");
        cluster.wait(2);
        if !want.is_empty() {
            assert_told(&mut cluster, "urgent", "Quota", false, &["the pods in its way are being stopped"]);
            assert!(
                told(&cluster).starts_with("\"Preempted\" \"pod/urgent, which has a higher priority"),
                "{}",
                told(&cluster)
            );
        }
        assert_eq!(victims(&mut cluster), want, "{case}");
        let released: Vec<_> = want.iter().flat_map(|victim| cluster.delete("Pod", victim)).collect();
        assert_eq!(released.len(), want.len().min(1), "{case}");
    }
}

#[test]
fn urgent_work_in_a_full_pool_takes_from_borrowers_before_its_own_queue() {
    for (case, own, want) in [("within its guarantee", 3, "default4"), ("at it", 4, "owner3")] {
        let mut cluster = lender(json!({}));
        cluster.edit("Queue", "owner", json!({"spec": {"preemptAfter": "1m"}}));
        fill(&mut cluster, "default", 8 - own);
        fill(&mut cluster, "owner", own);
        cluster.create([ranked(pod("urgent", 1), 9).in_queue("owner")]);
        cluster.wait(61);
        assert_eq!(victims(&mut cluster), [want], "{case}");
        assert_eq!([cluster.submit([pod("rival", 1)]), cluster.delete("Pod", want)].concat(), ["urgent"], "{case}");
    }
}

#[test]
fn a_workload_does_not_preempt_itself() {
    let mut cluster = Cluster::new(json!({"quota": {"cpu": 1}, "preemptAfter": "0s"}));
    cluster.start(service("old", "web", "1", 1), "node");
    cluster.create([ranked(service("new", "web", "2", 1), 9)]);
    cluster.wait(60);
    assert_eq!(victims(&mut cluster), NOTHING);
}

#[test]
fn a_queue_of_higher_priority_takes_what_a_lower_one_borrows_and_no_more() {
    for (case, priority, want) in [("higher", 1, 4), ("equal", 0, 0), ("lower", -1, 0)] {
        let mut cluster = lender(json!({}));
        cluster.queue("default", json!({"pool": "fleet", "priority": priority}));
        fill(&mut cluster, "owner", 8);
        cluster.create(waiting("default", 6));
        cluster.wait(61);
        if want > 0 {
            assert!(told(&cluster).contains("default, which has a higher priority there"), "{}", told(&cluster));
        }
        let stopped = victims(&mut cluster);
        assert_eq!(stopped.len(), want, "{case}");
        assert_eq!(stopped.iter().flat_map(|victim| cluster.delete("Pod", victim)).count(), want, "{case}");
        cluster.wait(600);
        assert_eq!(victims(&mut cluster), NOTHING, "{case}");
    }
}

#[test]
fn fair_share_evens_out_weighted_shares_and_then_rests() {
    for (reclaim_for, weight, want) in [("FairShare", 1, 4), ("FairShare", 3, 6), ("Guarantee", 1, 0)] {
        let mut cluster = lender(json!({"reclaimFor": reclaim_for}));
        cluster.queue("owner", json!({"pool": "fleet", "weight": weight}));
        fill(&mut cluster, "default", 8);
        cluster.create(waiting("owner", 8));
        cluster.wait(61);
        let stopped = victims(&mut cluster);
        assert_eq!(stopped.len(), want, "{reclaim_for}, weight {weight}");
        for victim in &stopped {
            cluster.create([replica(&format!("{victim}-again"), 1)]);
            let [released] = &cluster.delete("Pod", victim)[..] else { panic!("not one release") };
            assert!(released.starts_with("new"), "{released}");
            cluster.bind(released, "node");
        }
        cluster.wait(600);
        assert_eq!(victims(&mut cluster), NOTHING);
    }
}

#[test]
fn young_work_is_never_a_victim_and_the_wait_for_it_ends() {
    for (case, pool, queue, claimant) in [
        ("a guarantee", json!({}), json!({}), pod("a", 1).in_queue("owner")),
        ("fair share", json!({"reclaimFor": "FairShare"}), json!({"guaranteed": null}), pod("a", 1).in_queue("owner")),
        ("a queue's priority", json!({}), json!({"guaranteed": null, "priority": 1}), pod("a", 1).in_queue("owner")),
        ("a pod's priority", json!({}), json!({}), ranked(pod("a", 1), 9)),
    ] {
        let mut cluster = lender(pool.with(json!({"minRunTime": "10m"})));
        cluster.edit("Queue", "owner", json!({"spec": queue}));
        cluster.edit("Queue", "default", json!({"spec": {"preemptAfter": "0s"}}));
        fill(&mut cluster, "default", 1);
        cluster.wait(100);
        cluster.start(replica("younger", 7), "node");
        cluster.create([claimant]);
        cluster.wait(499);
        assert_eq!(victims(&mut cluster), NOTHING, "{case}");
        assert_told(&mut cluster, "a", "PoolFull", false, &["minRunTime"]);
        cluster.wait(2);
        assert_eq!(victims(&mut cluster), ["default0"], "{case}");
    }
}

#[test]
fn others_borrow_no_more_of_an_idle_guarantee_than_is_lendable() {
    for (lendable, in_use, want) in [
        (json!(null), 0, 8),
        (json!({"cpu": 1}), 0, 5),
        (json!({"cpu": 0}), 0, 4),
        (json!({"cpu": 1}), 2, 5),
        (json!({"cpu": 1}), 4, 4),
    ] {
        let mut cluster = lender(json!({}));
        cluster.edit("Queue", "owner", json!({"spec": {"lendable": lendable}}));
        fill(&mut cluster, "owner", in_use);
        assert_eq!(cluster.submit(waiting("default", 9)).len(), want, "{lendable}, {in_use} in use");
    }

    let mut cluster = lender(json!({}));
    cluster.edit("Queue", "owner", json!({"spec": {"lendable": {"cpu": 1}}}));
    cluster.submit(waiting("default", 6));
    assert_told(&mut cluster, "new5", "PoolFull", false, &["lendable"]);
    assert_eq!(cluster.submit([pod("own", 3).in_queue("owner")]), ["own"], "what is kept is there at once");
}

#[test]
fn unlent_room_is_not_taken_by_a_claim_either() {
    for claimant in [json!({"guaranteed": {"cpu": 2}}), json!({"priority": 1})] {
        let mut cluster = lender(json!({}));
        cluster.edit("Queue", "owner", json!({"spec": {"lendable": {"cpu": 0}}}));
        cluster.queue("third", claimant.with(json!({"pool": "fleet"})));
        fill(&mut cluster, "default", 4);
        assert_eq!([cluster.submit(waiting("third", 1)), cluster.wait(61)].concat(), NOTHING);
        assert_eq!(victims(&mut cluster), ["default3"]);
        assert_eq!(cluster.delete("Pod", "default3"), ["new0"]);
    }
}

#[test]
fn queues_that_lend_nothing_do_not_block_each_other_in_a_pool_that_has_shrunk() {
    let mut cluster = lender(json!({"capacity": {"cpu": 4}}));
    for queue in ["default", "owner"] {
        cluster.queue(queue, json!({"pool": "fleet", "guaranteed": {"cpu": 4}, "lendable": {"cpu": 0}}));
    }
    assert_eq!(cluster.submit(waiting("default", 5)).len(), 4);
}

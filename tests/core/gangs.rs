//! A gang is released whole, and stays whole.

use serde_json::{Value, json};

use crate::fixture::*;

/// A gang `g` of three that runs, in a queue of four CPUs, with a pod of two waiting.
fn started() -> Cluster {
    let mut cluster = Cluster::new(json!({"quota": {"cpu": 4}, "startTimeout": "1m", "overtakeFor": "1h"}));
    assert_eq!(cluster.submit(gang("g", 3, 1)), ["g0", "g1", "g2"]);
    ["g0", "g1", "g2"].iter().for_each(|name| cluster.bind(name, "node"));
    assert_eq!([cluster.submit([pod("next", 2)]), cluster.wait(100)].concat(), NOTHING);
    cluster
}

#[test]
fn interleaved_gangs_do_not_split_the_quota() {
    let mut cluster = Cluster::with_cpus(4);
    for index in 0..3 {
        assert_eq!(cluster.submit([member("a", index, 4, 1), member("b", index, 4, 1)]), NOTHING);
    }
    assert_eq!(cluster.used("cpu"), "0");
    assert_eq!(cluster.submit([member("b", 3, 4, 1), member("a", 3, 4, 1)]), ["b0", "b1", "b2", "b3"]);
    for name in ["b0", "b1", "b2"] {
        assert_eq!(cluster.end(name, "Succeeded"), NOTHING);
    }
    assert_eq!(cluster.end("b3", "Succeeded"), ["a0", "a1", "a2", "a3"]);
}

#[test]
fn an_incomplete_gang_blocks_nobody() {
    let mut cluster = Cluster::new(json!({"quota": {"cpu": 4}, "overtakeFor": "0s"}));
    cluster.create([member("g", 0, 2, 2)]);
    cluster.wait(3600);
    assert_eq!(cluster.submit([pod("a", 4)]), ["a"]);
}

#[test]
fn a_successor_finishes_a_half_released_gang_first() {
    let mut cluster = Cluster::with_cpus(4);
    cluster.create(gang("g", 4, 1));
    cluster.plan()[..2].iter().for_each(|release| drop(cluster.carry_out(release)));
    cluster.create([pod("urgent", 2).spec(json!({"priority": 1000}))]);
    cluster.restart();
    assert_eq!(cluster.run(), ["g2", "g3"]);
}

#[test]
fn a_member_that_succeeded_frees_its_charge_and_still_counts() {
    let mut cluster = started();
    assert_eq!(cluster.end("g0", "Succeeded"), ["next"]);
    cluster.delete("Pod", "g1");
    cluster.delete("Pod", "g2");
    cluster.restart();
    assert_eq!(cluster.submit([member("g", 3, 3, 1), member("g", 4, 3, 1)]), ["g3", "g4"]);
}

#[test]
fn a_lost_members_charge_is_kept_for_its_replacement() {
    let ways: [fn(&mut Cluster) -> Vec<String>; 2] = [|c| c.end("g1", "Failed"), |c| c.delete("Pod", "g1")];
    for lose in ways {
        let mut cluster = started();
        assert_eq!([lose(&mut cluster), cluster.wait(59)].concat(), NOTHING);
        assert_eq!(cluster.submit([member("g", 3, 3, 1)]), ["g3"]);
        assert_eq!(cluster.used("cpu"), "3");

        let mut cluster = started();
        assert_eq!([lose(&mut cluster), cluster.wait(59)].concat(), NOTHING);
        assert_eq!(cluster.wait(2), ["next"], "the hold ends at startTimeout");
        assert_eq!(cluster.submit([member("g", 3, 3, 1)]), NOTHING);
        assert_eq!(cluster.end("next", "Succeeded"), ["g3"], "a gang that has started stays complete");
    }
}

#[test]
fn a_successor_keeps_the_charge_of_a_member_that_failed() {
    let mut cluster = started();
    cluster.end("g1", "Failed");
    cluster.restart();
    assert_eq!(cluster.run(), NOTHING);
    assert_eq!(cluster.submit([member("g", 3, 3, 1)]), ["g3"]);
}

#[test]
fn a_gang_that_is_deleted_whole_holds_nothing() {
    let mut cluster = started();
    let released = ["g0", "g1", "g2"].map(|name| cluster.delete("Pod", name));
    assert_eq!(released.concat(), ["next"]);
}

#[test]
fn a_larger_replacement_cannot_use_the_gang_to_jump_the_line() {
    let mut cluster = started();
    cluster.delete("Pod", "g1");
    assert_eq!(cluster.submit([member("g", 3, 3, 2)]), NOTHING);
    assert_eq!(cluster.wait(61), ["next"]);
}

#[test]
fn members_beyond_the_size_queue_like_anyone_else() {
    let mut cluster = started();
    assert_eq!(cluster.submit([member("g", 3, 3, 2)]), NOTHING);
    assert_eq!(cluster.end("g0", "Succeeded"), ["next"]);
    assert_eq!(cluster.end("next", "Succeeded"), ["g3"]);
}

#[test]
fn a_gang_is_refused_once_it_is_certain_never_to_fit() {
    let mut cluster = Cluster::with_cpus(4);
    cluster.create([member("g", 0, 3, 3)]);
    let message = cluster.try_create(member("g", 1, 3, 2)).unwrap_err();
    assert!(message.contains("never") && !message.contains("exceeded quota"), "{message}");
}

fn grouped(version: &'static str, policy: Value) -> Cluster {
    let mut cluster = Cluster::serving(Some(version));
    cluster.queue("default", json!({"quota": {"cpu": 4}}));
    cluster.submit([pod("running", 2)]);
    let member = |name| pod(name, 1).spec(json!({"schedulingGroup": {"podGroupName": "group"}}));
    assert_eq!(cluster.submit(["a", "b", "c"].map(member)), NOTHING, "the PodGroup does not exist yet");
    cluster.put(object(
        &format!("scheduling.k8s.io/{version}"),
        "PodGroup",
        "group",
        json!({"schedulingPolicy": policy}),
    ));
    cluster
}

#[test]
fn from_1_37_the_whole_pod_group_is_the_unit() {
    let (basic, of) = (json!({"basic": {}}), |n| json!({"gang": {"minCount": n}}));
    for (version, policy, at_once, later) in [
        ("v1alpha2", basic.clone(), &["a", "b"][..], &["c"][..]),
        ("v1alpha2", of(2), &["a", "b"], &["c"]),
        ("v1alpha2", of(3), &[], &["a", "b", "c"]),
        ("v1beta1", basic.clone(), &[], &["a", "b", "c"]),
        ("v1beta1", of(2), &[], &["a", "b", "c"]),
        ("v1alpha3", basic, &[], &["a", "b", "c"]),
        ("v1beta1", of(4), &[], &[]),
    ] {
        let mut cluster = grouped(version, policy.clone());
        assert_eq!(cluster.run(), at_once, "{version} {policy}");
        assert_eq!(cluster.end("running", "Succeeded"), later, "{version} {policy}");
    }
}

#[test]
fn a_member_whose_release_is_refused_keeps_its_room() {
    let mut cluster = Cluster::with_cpus(4);
    cluster.create(gang("g", 2, 2).into_iter().chain([pod("next", 2)]));
    let releases = cluster.plan();
    cluster.carry_out(&releases[0]);
    cluster.core.refused(releases[1]["uid"].as_str().unwrap(), cluster.now);
    assert_eq!(cluster.wait(60), ["g1"]);
}

#[test]
fn a_member_that_held_itself_back_cannot_ride_on_a_started_gang() {
    let mut cluster = Cluster::new(json!({"quota": {"cpu": 4}, "overtakeFor": "1h"}));
    let stowaway = member("g", 0, 2, 3).spec(json!({"schedulingGates": [{"name": "example.com/own"}]}));
    assert_eq!(cluster.submit([pod("first", 2)]), ["first"]);
    assert_eq!(cluster.submit([stowaway, member("g", 1, 2, 1), member("g", 2, 2, 1)]), ["g1", "g2"]);

    assert_eq!(cluster.submit([pod("urgent", 2).spec(json!({"priority": 10}))]), NOTHING);
    cluster.edit("Pod", "g0", json!({"spec": {"schedulingGates": [{"name": "stallgate.dev/queue"}]}}));
    assert_eq!(cluster.delete("Pod", "g1"), NOTHING);
    assert_eq!(cluster.end("first", "Succeeded"), ["urgent"]);
}

#[test]
fn a_second_run_under_the_same_name_starts_whole() {
    let mut cluster = Cluster::with_cpus(4);
    for name in cluster.submit(gang("g", 2, 1)) {
        cluster.end(&name, "Succeeded");
    }
    assert_eq!(cluster.submit([member("g", 2, 2, 1)]), NOTHING);
    assert_eq!(cluster.submit([member("g", 3, 2, 1)]), ["g2", "g3"]);
}

#[test]
fn only_a_gangs_size_may_follow_it_into_a_full_or_closed_queue() {
    let gated = json!({"schedulingGates": [{"name": "example.com/own"}]});
    let claiming = json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "missing"}]});
    for lack in [json!({}), gated, claiming] {
        for (shut, words) in [(json!({"maxWaiting": 1}), "maxWaiting"), (json!({"state": "Closed"}), "Closed")] {
            let (mut cluster, member) = (Cluster::with_cpus(8), |index| member("g", index, 3, 1).spec(lack.clone()));
            cluster.create([member(0)]);
            cluster.queue("default", shut);
            cluster.create([member(1), member(2)]);
            assert!(cluster.try_create(member(3)).is_err_and(|why| why.contains(words)), "{lack} {words}");
        }
    }
}

#[test]
fn a_successor_releases_a_member_that_was_left_over_from_a_finished_run() {
    let mut cluster = Cluster::with_cpus(2);
    assert_eq!(
        cluster.submit([member("g", 0, 2, 1), member("g", 1, 2, 1), member("g", 2, 2, 1), pod("a", 2)]).len(),
        2
    );
    ["g0", "g1"].iter().for_each(|name| cluster.edit("Pod", name, json!({"status": {"phase": "Succeeded"}})));
    cluster.restart();
    assert_eq!(cluster.run(), ["g2"]);
}

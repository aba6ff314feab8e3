//! Which pods become a gang.

use lab::{build::Edit as _, frameworks::*};
use serde_json::json;

use super::{ML, World, of_three};
use crate::{
    fixture::{Edit, pod},
    wire::{GANG, ours},
};

#[test]
fn every_kind_starts_whole_and_holds_nothing_until_then() {
    for (object, fails_over) in of_three("work").into_iter().flat_map(|it| [(it.clone(), false), (it, true)]) {
        let (case, mut world) = (format!("{}, {fails_over}", object["kind"]), World::with_cpus(3));
        world.add(pod("busy", 1));
        world.add(object);
        assert_eq!((world.count("work").0, &*world.reason("work")), (0, "Quota"), "{case}");
        if fails_over {
            world.fail_over();
        }
        world.finish("busy");
        assert_eq!(world.count("work"), (3, 0), "{case}");
        assert_eq!(world.values("work", ["metadata", "labels", GANG]).len(), 1, "{case}");
    }
}

#[test]
fn a_policy_makes_gangs_only_of_the_frameworks_that_it_lists() {
    for (listed, want) in [
        ("JobSet", &["JobSet", "TrainJob"][..]),
        ("TrainJob", &["TrainJob"]),
        ("LeaderWorkerSet", &["LeaderWorkerSet"]),
        ("PyTorchJob", &["PyTorchJob"]),
        ("MPIJob", &["MPIJob"]),
        ("RayCluster", &["RayCluster", "RayJob"]),
    ] {
        for object in of_three("work") {
            let (kind, mut world) = (object["kind"].clone(), World::with_cpus(3));
            world.policy(json!({"gang": {"frameworks": [listed]}}));
            world.add(pod("busy", 1));
            world.add(object);
            let running = if want.iter().any(|it| kind == *it) { 0 } else { 2 };
            assert_eq!(world.count("work").0, running, "{kind} under {listed}");
        }
    }
}

#[test]
fn a_policy_selects_on_the_objects_labels_and_an_object_can_opt_out() {
    let selected = || pytorch_job(ML, "work", 2).labelled(json!({"kind": "training"}));
    let off = json!({"metadata": {"annotations": {"stallgate.dev/defaults": "off"}}});
    for (object, running) in [(selected(), 0), (pytorch_job(ML, "work", 2), 2), (selected().with(off), 2)] {
        let mut world = World::with_cpus(3);
        world.policy(json!({"selector": {"matchLabels": {"kind": "training"}}}));
        world.add(pod("busy", 1));
        world.add(object.clone());
        assert_eq!(world.count("work").0, running, "{}", object["metadata"]);
    }
}

#[test]
fn of_two_groups_in_a_quota_for_one_a_whole_group_runs() {
    for startup in ["LeaderCreated", "LeaderReady"] {
        let set = leader_worker_set(ML, "lws", 2, 2).spec(json!({"startupPolicy": startup}));
        let mut world = World::without_policy(json!({"quota": {"cpu": 2}}));
        world.add(set.clone());
        assert_eq!(world.running(""), ["lws-0", "lws-1"], "without a policy, the leaders take the room");

        let mut world = World::with_cpus(2);
        world.add(set);
        world.wait(600);
        assert_eq!(world.running(""), ["lws-0", "lws-0-0"], "{startup}");
        world.put(ours("Queue", "default", json!({"quota": {"cpu": 4}})));
        world.wait(10);
        assert_eq!(world.count(""), (4, 0), "{startup}");
    }
}

#[test]
fn a_lost_member_of_every_kind_gets_its_room_back() {
    for object in of_three("work") {
        let (kind, mut world) = (object["kind"].clone(), World::with_cpus(3));
        world.add(object);
        world.add(pod("next", 1));
        let lost = world.running("work").pop().unwrap();
        world.cluster.evict(&super::id(&lost)).unwrap();
        world.wait(60);
        assert_eq!((world.count("work"), world.count("next")), ((3, 0), (0, 1)), "{kind}");
    }
}

#[test]
fn pods_from_before_the_policy_are_not_waited_for() {
    let mut world = World::without_policy(json!({"quota": {"cpu": 3}}));
    world.add(ray_cluster(ML, "ray", 2));
    world.policy(json!({}));
    world.delete("Pod", "ray-small-worker-0");
    world.wait(60);
    assert_eq!(world.count("ray"), (3, 0));
}

#[test]
fn a_gang_is_finished_although_its_policy_has_gone() {
    let mut world = World::with_cpus(2);
    world.create(ray_job(ML, "ray", 0));
    world.wait(2);
    assert_eq!(world.count("ray"), (1, 0));
    world.policy(json!({"gang": {"frameworks": []}}));
    world.add(pod("other", 1));
    assert_eq!((world.count("ray"), world.count("other")), ((2, 0), (0, 1)));
}

#[test]
fn a_jobset_that_restarts_is_a_new_gang() {
    let mut world = World::with_cpus(3);
    world.add(job_set(ML, "set", &[("a", 1), ("b", 2)]));
    let before = world.values("set", ["metadata", "labels", GANG]);
    world.put(job_set(ML, "set", &[("a", 1), ("b", 2)]).with(json!({"status": {"restarts": 1}})));
    ["set-a-0", "set-b-0"].iter().for_each(|job| world.delete("Job", job));
    world.wait(45);
    assert_eq!(world.count("set"), (3, 0));
    assert_ne!(world.values("set", ["metadata", "labels", GANG]), before);
}

#[test]
fn the_steps_of_a_jobset_that_follow_each_other_are_gangs_of_their_own() {
    let mut set = job_set(ML, "set", &[("fetch", 2), ("train", 3)]);
    set["spec"]["replicatedJobs"][1]["dependsOn"] = json!([{"name": "fetch", "status": "Complete"}]);
    let mut world = World::with_cpus(3);
    world.add(pod("busy", 1));
    world.add(set);
    assert_eq!(world.count("set"), (2, 0));
    world.finish("set-fetch");
    assert_eq!(world.count("set"), (0, 3));
    world.finish("busy");
    assert_eq!(world.count("set"), (3, 0));
}

#[test]
fn a_workload_that_supplies_a_whole_gang_keeps_it_to_itself() {
    let job = |name: &str, pods| lab::build::job(ML, name, pods, "1").gang("same", 2);
    let mut world = World::without_policy(json!({"quota": {"cpu": 3}}));
    world.add(job("one", 2));
    world.add(job("two", 2));
    assert_eq!([world.count("one"), world.count("two")], [(2, 0), (0, 2)], "the second is no surplus of the first");

    let mut world = World::without_policy(json!({"quota": {"cpu": 3}}));
    world.add(job("one", 1));
    assert_eq!(world.reason("one"), "GangIncomplete");
    world.add(job("two", 1));
    assert_eq!(world.count(""), (2, 0), "smaller ones share the name");
}

#[test]
fn a_label_by_hand_makes_a_gang_of_each_replica_group() {
    let mut set = leader_worker_set(ML, "lws", 2, 2);
    let template = &mut set["spec"]["leaderWorkerTemplate"]["workerTemplate"];
    *template = template.take().gang("model", 2);
    let mut world = World::without_policy(json!({"quota": {"cpu": 2}}));
    world.add(set);
    assert_eq!(world.running(""), ["lws-0", "lws-0-0"]);
}

#[test]
fn a_waiting_gang_follows_its_object_when_that_shrinks() {
    let mut world = World::with_cpus(4);
    world.add(pod("busy", 1));
    world.add(pytorch_job(ML, "work", 3));
    world.put(pytorch_job(ML, "work", 2));
    world.wait(15);
    assert_eq!(world.count("work"), (3, 0));
}

//! Gangs whose later pods are made only once the first run.

use lab::frameworks::*;
use serde_json::{Value, json};

use super::{ML, World};
use crate::{
    fixture::{Cluster, Edit, RACK, node, pod},
    wire::{GANG, ours},
};

/// Each has three pods in all, and the number in its first stage.
pub(super) fn staged() -> [(Value, usize); 5] {
    let mut depends = job_set(ML, "work", &[("server", 1), ("clients", 2)]);
    let in_order = depends.clone().spec(json!({"startupPolicy": {"startupPolicyOrder": "InOrder"}}));
    depends["spec"]["replicatedJobs"][1]["dependsOn"] = json!([{"name": "server", "status": "Ready"}]);
    [
        (ray_job(ML, "work", 1), 2),
        (leader_worker_set(ML, "work", 1, 3).spec(json!({"startupPolicy": "LeaderReady"})), 1),
        (mpi_job(ML, "work", 2).spec(json!({"launcherCreationPolicy": "WaitForWorkersReady"})), 2),
        (in_order, 1),
        (depends, 1),
    ]
}

/// Leaves the first stage running, with a controller that makes nothing more.
fn start_first_stage(world: &mut World, object: Value, pods: usize) {
    world.create(object);
    for _ in 0..5 {
        world.wait(1);
        world.stand_ins_run &= world.count("work").0 == 0;
    }
    assert_eq!(world.count("work"), (pods, 0));
}

#[test]
fn the_room_of_later_stages_is_held_for_them() {
    for ((object, first), fails_over) in staged().into_iter().flat_map(|it| [(it.clone(), false), (it, true)]) {
        let (case, mut world) = (format!("{}, {fails_over}", object["kind"]), World::with_cpus(3));
        start_first_stage(&mut world, object, first);
        if fails_over {
            world.fail_over();
        }
        world.add(pod("other", 1));
        assert_eq!(world.count("other"), (0, 1), "{case}");
        world.stand_ins_run = true;
        world.wait(5);
        assert_eq!((world.count("work"), world.count("other")), ((3, 0), (0, 1)), "{case}");
    }
}

#[test]
fn the_room_of_later_stages_is_held_on_nodes_too() {
    for (object, first) in staged() {
        let (kind, mut world) = (object["kind"].clone(), World::new(json!({"pool": "fleet"})));
        world.put(ours("Pool", "fleet", json!({"nodeSelector": {"fleet": "yes"}})));
        world.put(ours("Queue", "other", json!({"pool": "fleet"})));
        world.put(node("only", "a", 3).labelled(json!({"fleet": "yes"})));
        // The pool has this room in sum, but no pod here tolerates the node.
        world.put(
            node("tainted", "a", 8).labelled(json!({"fleet": "yes"})).with(crate::fixture::taint("no", "NoSchedule")),
        );
        start_first_stage(&mut world, object, first);
        world.add(pod("other", 1).in_queue("other"));
        assert_eq!(world.count("other"), (0, 1), "{kind}");
        world.stand_ins_run = true;
        world.wait(5);
        assert_eq!(world.count("work"), (3, 0), "{kind}");
    }
}

#[test]
fn that_hold_ends_after_the_start_timeout_and_a_gang_that_then_lacks_room_is_taken_back() {
    for (object, first) in staged() {
        let (kind, mut world) =
            (object["kind"].clone(), World::new(json!({"quota": {"cpu": 3}, "startTimeout": "1m"})));
        start_first_stage(&mut world, object, first);
        world.add(pod("other", 1));
        world.wait(40);
        assert_eq!(world.count("other"), (0, 1), "{kind}");
        world.wait(10);
        assert_eq!(world.count("other"), (1, 0), "{kind}");

        world.stand_ins_run = true;
        world.wait(130);
        assert_eq!(world.count("work").0, 0, "{kind} holds room that it cannot use");
        world.finish("other");
        world.wait(120);
        assert_eq!(world.count("work"), (3, 0), "{kind}");
    }
}

#[test]
fn a_rayjob_gives_all_its_room_back_and_is_worth_waiting_for() {
    let mut world = World::new(json!({"quota": {"cpu": 4}, "overtakeFor": "0s", "backfill": "None"}));
    world.add(ray_job(ML, "first", 1));
    world.add(ray_job(ML, "second", 2));
    world.add(pod("small", 1));
    assert_eq!((world.count("first"), &*world.reason("small")), ((3, 0), "Reserved"));
    let submitter = world.running("first").into_iter().find(|pod| !pod.contains("cluster")).unwrap();
    world.finish(&submitter);
    world.wait(35);
    assert_eq!((world.count("first"), world.count("second")), ((0, 0), (4, 0)));
}

#[test]
fn a_gang_whose_later_stages_could_never_fit_is_refused_at_its_first_pod() {
    let mut cluster = Cluster::with_cpus(2);
    cluster.put(ours("WorkloadPolicy", "all", json!({"gang": {"frameworks": ["All"]}})));
    cluster.put(ray_job(ML, "work", 1));
    cluster.put(wanted_by(&cluster.get("RayJob", "work"), &[]).remove(0));
    let head = wanted_by(&cluster.get("RayCluster", "work-cluster"), &[]).remove(0);
    lab::assert_says(&cluster.try_create(head.clone()).unwrap_err(), &["of 3 needs 3 cpu", "can never fit"]);

    let cleaner = cluster.mutate(&head.labelled(json!({"ray.io/node-type": "redis-cleanup"})));
    assert_eq!(cleaner["metadata"]["labels"][GANG], Value::Null, "it runs after the cluster, and alone");
}

#[test]
fn the_room_of_later_stages_is_held_in_the_gangs_flavor() {
    for (object, first) in staged() {
        let flavors = json!([{"name": "small", "quota": {"cpu": 2}}, {"name": "large", "quota": {"cpu": 3}}]);
        let (kind, mut world) = (object["kind"].clone(), World::new(json!({"pool": "fleet", "flavors": flavors})));
        let flavor = |name| json!({"name": name, "nodeLabels": {RACK: name}, "capacity": {"cpu": 8}});
        world.put(ours(
            "Pool",
            "fleet",
            json!({"capacity": {"cpu": 16}, "flavors": [flavor("small"), flavor("large")]}),
        ));
        ["small", "large"].iter().for_each(|name| world.put(node(name, name, 8)));
        start_first_stage(&mut world, object, first);
        ["a", "b", "c", "d"].iter().for_each(|name| world.add(pod(&format!("other-{name}"), 1)));
        assert_eq!(world.count("other"), (2, 2), "{kind}");
        world.stand_ins_run = true;
        world.wait(5);
        assert_eq!(world.count("work"), (3, 0), "{kind}");
    }
}

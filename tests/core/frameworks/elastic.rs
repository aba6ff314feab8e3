//! Workers beyond a gang's minimum.

use lab::frameworks::*;
use serde_json::{Value, json};

use super::{ML, World};
use crate::{
    fixture::{Edit, pod},
    wire::ours,
};

/// Each needs three pods, and has five.
pub(super) fn elastic() -> [Value; 4] {
    let at_least = json!({"runPolicy": {"schedulingPolicy": {"minAvailable": 3}}});
    let mut ray = ray_cluster(ML, "work", 4);
    ray["spec"]["workerGroupSpecs"][0]["minReplicas"] = 2.into();
    [
        pytorch_job(ML, "work", 4).spec(json!({"elasticPolicy": {"minReplicas": 2, "maxReplicas": 4}})),
        pytorch_job(ML, "work", 4).spec(at_least.clone()),
        mpi_job(ML, "work", 4).spec(at_least),
        ray,
    ]
}

#[test]
fn the_minimum_starts_whole_and_the_rest_one_by_one() {
    for object in elastic() {
        let (kind, mut world) = (object["kind"].clone(), World::with_cpus(5));
        ["a", "b", "c"].into_iter().for_each(|name| world.add(pod(name, 1)));
        world.add(object);
        for (ends, running) in [("nothing", 0), ("a", 3), ("b", 4), ("c", 5)] {
            world.finish(ends);
            assert_eq!(world.count("work"), (running, 5 - running), "{kind} after {ends}");
        }
    }
}

#[test]
fn elastic_workers_are_the_first_victims_and_the_gang_goes_on() {
    for object in elastic() {
        let (kind, mut world) = (object["kind"].clone(), World::new(json!({"pool": "fleet"})));
        world.put(ours("Pool", "fleet", json!({"capacity": {"cpu": 6}, "reclaimAfter": "10s"})));
        world.put(ours("Queue", "owner", json!({"pool": "fleet", "guaranteed": {"cpu": 6}})));
        world.add(object);
        world.add(lab::build::job(ML, "newest", 1, "1"));
        assert_eq!(world.count(""), (6, 0), "{kind}");

        world.add(pod("claim-1", 2).in_queue("owner"));
        world.wait(45);
        assert_eq!(
            [world.count("claim"), world.count("work"), world.count("newest")],
            [(1, 0), (3, 2), (1, 0)],
            "{kind}"
        );
        world.add(pod("claim-2", 3).in_queue("owner"));
        world.wait(45);
        assert_eq!([world.count("claim").0, world.count("work").0], [2, 0], "{kind}: the minimum goes whole");
    }
}

#[test]
fn a_worker_that_an_autoscaler_adds_waits_alone_and_takes_nothing_back() {
    let cluster = |workers| ray_cluster(ML, "ray", workers).spec(json!({"enableInTreeAutoscaling": true}));
    let mut world = World::new(json!({"quota": {"cpu": 2}, "startTimeout": "1m"}));
    world.add(cluster(0));
    assert_eq!(world.count("ray"), (1, 0));
    world.put(cluster(3));
    world.wait(200);
    assert_eq!((world.count("ray"), &*world.reason("ray")), ((2, 2), "Quota"));
}

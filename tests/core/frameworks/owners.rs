//! The queue label on an owner, and owners that cannot be read.

use lab::frameworks::*;
use serde_json::{Value, json};

use super::{ML, World, of_three};
use crate::{
    fixture::{Cluster, Edit, indexed_job, object, pod},
    wire::{QUEUE, ours},
};

fn app(kind: &str) -> Value {
    object("apps/v1", kind, "work", json!({"replicas": 3, "template": template("Always")}))
}

fn owners() -> impl Iterator<Item = Value> {
    let apps = ["Deployment", "StatefulSet", "ReplicaSet"].map(app);
    of_three("work").into_iter().chain(apps).chain([workflow(ML, "work", &["a", "b", "c"])])
}

fn with_serving() -> World {
    let mut world = World::with_cpus(8);
    world.put(ours("Queue", "serving", json!({"quota": {"cpu": 3}})));
    world
}

#[test]
fn the_queue_label_works_on_any_top_owner() {
    for owner in owners() {
        let (kind, mut world) = (owner["kind"].clone(), with_serving());
        world.add(owner.in_queue("serving"));
        assert_eq!((world.count("work"), world.queues("work")), ((3, 0), vec!["serving".into()]), "{kind}");
    }
}

#[test]
fn a_cron_jobs_label_reaches_its_pods_and_a_nearer_label_wins() {
    let mut cluster = Cluster::with_cpus(8);
    ["serving", "near"].iter().for_each(|name| cluster.queue(name, json!({})));
    cluster.put(
        object("batch/v1", "CronJob", "cron", json!({})).in_queue("serving").with(json!({"metadata": {"uid": "cron"}})),
    );
    let job = || indexed_job("job", 1, 1).owned_by("batch/v1", "CronJob", "cron");
    let on_template = json!({"template": {"metadata": {"labels": {QUEUE: "near"}}}});
    for (job, want) in [(job(), "serving"), (job().in_queue("near"), "near"), (job().spec(on_template), "near")] {
        assert_eq!(cluster.mutate(&job)["spec"]["template"]["metadata"]["labels"][QUEUE], want);
    }
}

#[test]
fn an_owner_that_is_missing_or_is_another_of_its_name_is_ignored() {
    let mut world = with_serving();
    world.stand_ins_run = false;
    world.create(pytorch_job(ML, "reborn", 2).in_queue("serving"));
    let labels = json!({"training.kubeflow.org/job-name": "reborn", "training.kubeflow.org/replica-type": "worker"});
    for (name, api_version, kind, owner) in [
        ("a", "kubeflow.org/v1", "PyTorchJob", "gone"),
        ("b", "kubeflow.org/v1", "PyTorchJob", "reborn"),
        ("c", "example.com/v1", "Unknown", "x"),
        ("d", "example.com/v1", "Unknown", "../x?y"),
    ] {
        world.add(pod(name, 1).labelled(labels.clone()).owned_by(api_version, kind, owner));
    }
    assert_eq!((world.count(""), world.queues("")), ((4, 0), vec!["default".into()]));
}

#[test]
fn a_failed_read_is_tried_again_and_gives_neither_the_default_queue_nor_single_pods() {
    for (owner, fails_over) in owners().flat_map(|it| [(it.clone(), false), (it, true)]) {
        let (kind, mut world) = (owner["kind"].clone(), with_serving());
        let is_gang = of_three("").iter().any(|it| it["kind"] == kind);
        world.add(pod("busy", 1).in_queue("serving"));
        world.cluster.fail_reads_of_owners(true);
        world.add(owner.in_queue("serving"));
        world.wait(20);
        assert_eq!(world.count("work").0, 0, "{kind}");
        // Argo shows only its own reason.
        assert_eq!(world.reason("work"), if kind == "Workflow" { "Unschedulable" } else { "OwnerUnread" }, "{kind}");

        if fails_over {
            world.fail_over();
        }
        world.cluster.fail_reads_of_owners(false);
        world.wait(15);
        assert_eq!(world.count("work").0, if is_gang { 0 } else { 2 }, "{kind}");
        world.finish("busy");
        assert_eq!((world.count("work"), world.queues("work")), ((3, 0), vec!["serving".into()]), "{kind}");
    }
}

#[test]
fn a_pod_that_an_owner_could_not_change_does_not_wait_for_it() {
    let mut world = with_serving();
    world.cluster.fail_reads_of_owners(true);
    world.add(app("ReplicaSet").spec(json!({"template": {"metadata": {"labels": {QUEUE: "serving"}}}})));
    assert_eq!(world.count("work"), (3, 0));
}

#[test]
fn a_closed_queue_lets_the_later_pods_of_an_object_in() {
    let mut world = World::with_cpus(3);
    world.add(workflow(ML, "flow", &["first"]));
    world.put(ours("Queue", "default", json!({"quota": {"cpu": 3}, "state": "Closed"})));
    world.put(workflow(ML, "flow", &["first", "second"]));
    world.add(workflow(ML, "new", &["first"]));
    assert_eq!((world.count("flow"), world.count("new")), ((2, 0), (0, 0)));
}

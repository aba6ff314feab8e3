//! Where the cluster serves PodGroups, a framework's gang gets one.

use lab::frameworks::*;
use serde_json::{Value, json};

use super::ML;
use crate::{
    fixture::{Cluster, Edit},
    wire::{GANG, ours},
};

/// Stores the object, and gives the pods that its controller makes.
fn pods_of(cluster: &mut Cluster, object: Value) -> Vec<Value> {
    let (kind, name) = key(&object);
    cluster.put(ours("WorkloadPolicy", "all", json!({"gang": {"frameworks": ["All"]}})));
    cluster.queue("default", json!({}));
    cluster.put(object);
    wanted_by(&cluster.get(&kind, &name), &[])
}

#[test]
fn the_group_is_made_as_the_gang_starts_and_deleted_after_its_last_member() {
    let mut cluster = Cluster::serving(Some("v1alpha2"));
    let pods = pods_of(&mut cluster, pytorch_job(ML, "work", 2));
    let released = cluster.submit(pods);
    let group = cluster.only_action()["body"].take();
    assert_eq!(group["spec"]["schedulingPolicy"], json!({"gang": {"minCount": 3}}));
    assert_eq!(group["metadata"]["ownerReferences"][0]["uid"], cluster.get("PyTorchJob", "work")["metadata"]["uid"]);
    for pod in released.iter().map(|name| cluster.get("Pod", name)) {
        assert_eq!(pod["spec"]["schedulingGroup"]["podGroupName"], group["metadata"]["name"]);
    }

    cluster.create([group]);
    released.iter().for_each(|pod| drop(cluster.end(pod, "Succeeded")));
    cluster.restart();
    cluster.wait(59);
    assert_eq!(cluster.actions, Vec::<Value>::new());
    cluster.wait(2);
    assert_eq!(cluster.only_action()["method"], "DELETE");
}

#[test]
fn the_group_waits_only_for_the_first_stage() {
    let mut cluster = Cluster::serving(Some("v1alpha2"));
    let workers =
        pods_of(&mut cluster, mpi_job(ML, "work", 2).spec(json!({"launcherCreationPolicy": "WaitForWorkersReady"})));
    assert_eq!(cluster.submit(workers).len(), 2);
    assert_eq!(cluster.only_action()["body"]["spec"]["schedulingPolicy"], json!({"gang": {"minCount": 2}}));
}

#[test]
fn an_elastic_gang_has_no_group_where_one_gated_member_would_hold_all() {
    for (served, has_group) in [(None, false), (Some("v1alpha2"), true), (Some("v1beta1"), false)] {
        let mut cluster = Cluster::serving(served);
        let pods = pods_of(&mut cluster, pytorch_job(ML, "work", 4).spec(json!({"elasticPolicy": {"minReplicas": 2}})));
        let pod = cluster.mutate(&pods[0]);
        assert!(pod["metadata"]["labels"][GANG].is_string());
        assert_eq!(pod["spec"]["schedulingGroup"].is_object(), has_group, "{served:?}");
    }
}

#[test]
fn pods_whose_namespace_opts_out_get_a_group_that_holds_nothing_back() {
    for restarts in [false, true] {
        let mut cluster = Cluster::serving(Some("v1alpha2"));
        let pods = pods_of(&mut cluster, pytorch_job(ML, "work", 2));
        assert_eq!((cluster.submit(pods.into_iter().take(2)).len(), cluster.actions.len()), (0, 0));
        cluster.put(crate::wire::namespace("false"));
        if restarts {
            cluster.restart();
        }
        assert_eq!(cluster.run().len(), 2);
        let group = cluster.only_action()["body"].take();
        assert_eq!(group["spec"]["schedulingPolicy"], json!({"basic": {}}));
        cluster.put(group);
        cluster.wait(600);
        assert_eq!(cluster.actions, Vec::<Value>::new(), "it stays for as long as its owner does");
    }
}

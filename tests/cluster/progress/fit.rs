//! What fits is found, and the real kube-scheduler then places it.

use std::collections::BTreeSet;

use lab::{Lab, build::Edit, items, json};

use super::{GPU, node, runs_as, team_on, with_gpus};
use crate::team::running;

pub fn a_gang_of_unlike_pods_starts(lab: &Lab) {
    let team = team_on(lab, "unlike", ["a", "b", "c"].map(|name| node("unlike", name, "8")), json!({}));
    let leader = team.pod("leader", "4").node_selector("kubernetes.io/hostname", "unlike-a");
    for pod in [leader, team.pod("worker-0", "6"), team.pod("worker-1", "6")] {
        team.add(&pod.gang("trio", 3));
    }
    team.has(3, running);
}

pub fn small_device_pods_leave_whole_nodes_free(lab: &Lab) {
    let nodes = ["a", "b", "c", "d"].map(|name| node("packed", name, "8").capacity(GPU, "8"));
    let team = team_on(lab, "packed", nodes, json!({}));
    let own = json!({"weight": 1, "preference": {"matchExpressions": [{"key": "fleet", "operator": "Exists"}]}});
    let affinity = json!({"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [own]}}});
    team.run(&with_gpus(team.pod("small-0", "1"), "1"));
    team.add(&with_gpus(team.pod("small-1", "1"), "1").pod_spec(affinity));
    for name in ["small-2", "small-3"] {
        team.add(&with_gpus(team.pod(name, "1"), "1"));
    }
    let used: BTreeSet<_> = team.has(4, running).into_iter().map(|pod| pod.node).collect();
    assert_eq!(used.len(), 1, "{used:?}");
    let affinity = &team.get("Pod", "small-1")["spec"]["affinity"]["nodeAffinity"];
    assert!(items(&affinity["preferredDuringSchedulingIgnoredDuringExecution"]).contains(&own), "{affinity}");

    for name in ["big-0", "big-1"] {
        team.add(&with_gpus(team.pod(name, "1"), "8").gang("big", 2));
    }
    team.has(2, runs_as("big"));
}

//! Every hold ends.

use lab::{Lab, assert_says, build, build::Edit, json};

use super::{is_reported_blocked, node, team_on};
use crate::{pools::pool, team::running};

pub fn a_missing_volume_claim_holds_no_room(lab: &Lab) {
    let queues = ["volume-careless", "volume-other"].map(|ns| (ns, json!({"overtakeFor": "0s"})));
    let [careless, other] = pool(lab, "volume", json!({"capacity": {"cpu": 8}}), queues);
    let volumes = json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "results"}}]});
    assert_says(&careless.hold(&careless.pod("reader", "8").pod_spec(volumes), "VolumeMissing"), &["results"]);
    is_reported_blocked(careless, "VolumeMissing");
    other.run(&other.pod("whole-pool", "8"));
    other.finish("whole-pool");

    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    careless.add(&careless.object("v1", "PersistentVolumeClaim", "results", claim));
    lab.wait_for_pod(careless.ns, "reader", "is released", |pod| !pod.gated);
}

pub fn a_gang_that_loses_a_node_moves_to_another_rack(lab: &Lab) {
    let nodes = [("a", 0), ("a", 1), ("b", 0), ("b", 1)]
        .map(|(rack, number)| node("racks", &format!("{rack}{number}"), "4").label("rack", rack));
    let team = team_on(lab, "racks", nodes, json!({"startTimeout": "5s"}));
    let job = build::indexed_job(team.ns, "job", 2, "4").merge(json!({"spec": {"backoffLimit": 1}}));
    team.add(&job.gang("pair", 2).pod_annotation("stallgate.dev/topology-key", "rack"));
    let lost = team.has(2, running).remove(0);
    let dead_node = lost.node.unwrap();
    let old_rack = &dead_node[..dead_node.len() - 1];

    team.delete("Node", &dead_node);
    lab.finish_pod(team.ns, &lost.name, 137);
    team.has(2, |pod| running(pod) && pod.node.as_ref().is_some_and(|node| !node.starts_with(old_rack)));
    assert_eq!(team.peak(), 8.0);
}

//! The queue label on an owner, and owners that cannot be read.

use lab::{Interference, Lab, build, build::Edit, frameworks::pytorch_job, json};

use crate::team::{GATE, Team, running, waiting};

fn with_serving<'a>(lab: &'a Lab, ns: &'a str) -> Team<'a> {
    let team = Team::with_cpus(lab, ns, 8);
    lab.queue(ns, "serving", json!({"quota": {"cpu": 4}}));
    team
}

pub fn the_label_works_on_the_built_in_kinds(lab: &Lab) {
    let team = with_serving(lab, "built-in");
    for (kind, name) in [("Deployment", "web"), ("StatefulSet", "store"), ("ReplicaSet", "bare")] {
        team.add(&team.app(kind, name, json!({})).label(GATE, "serving"));
    }
    let spec =
        json!({"schedule": "@daily", "suspend": true, "jobTemplate": {"spec": build::job("", "", 1, "1")["spec"]}});
    team.add(&team.object("batch/v1", "CronJob", "report", spec).label(GATE, "serving"));
    team.has(3, running);
    team.fire("report");
    assert!(team.has(4, running).iter().all(|pod| pod.label(GATE) == Some("serving")));
}

pub fn a_forbidden_owner_is_ignored(lab: &Lab) {
    let team = with_serving(lab, "forbidden");
    let owner = team.add(&build::object("v1", "ConfigMap", team.ns, "owner").label(GATE, "serving"));
    let reference = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner["metadata"]["uid"], "controller": true});
    team.add(&team.pod("owned", "1").merge(json!({"metadata": {"ownerReferences": [reference]}})));
    assert_eq!(team.runs("owned").label(GATE), Some("default"));
}

pub fn a_failed_read_is_tried_again(lab: &Lab) {
    let (team, leader) = (with_serving(lab, "unread"), lab.leader());
    team.policy(json!({"gang": {"frameworks": ["PyTorchJob"]}}));
    leader.relay().interfere(|_, path| match path.contains("/namespaces/unread/pytorchjobs/") {
        true => Interference::Answer(500, "{}".into()),
        false => Interference::Pass,
    });
    team.add(&pytorch_job(team.ns, "train", 2).label(GATE, "serving"));
    team.has(3, waiting).iter().for_each(|pod| drop(team.waits(&pod.name, "OwnerUnread")));

    leader.relay().restore();
    for pod in team.has(3, running) {
        assert_eq!((pod.label(GATE), pod.label("stallgate.dev/owners")), (Some("serving"), None));
        assert_eq!(team.get("Pod", &pod.name)["metadata"]["annotations"]["stallgate.dev/gang-size"], "3");
    }
}

//! Other projects' workloads, through the shipped RBAC. Their controllers are stand-ins, and those of Kubernetes are real.

mod examples;
mod owners;
mod topology;
mod why;

use std::time::Duration;

use lab::{Lab, Launch, NodeSpec, Options, Value, build::Edit, frameworks::*, json, text};

use crate::{
    harness::scenarios,
    team::{Team, running, waiting},
};

#[test]
fn their_pods_become_gangs_in_their_owners_queues() {
    let lab = Lab::start(Options { workloads: false, ..crate::options() });
    lab.add_node(NodeSpec::new("common").cpu("100"));
    lab.install();
    lab.launch(&Launch::new(&["--shutdown-delay", "0s"]).relayed());
    with_stand_ins(&lab, || {
        scenarios!(
            lab,
            [
                examples::job_set,
                examples::leader_worker_set,
                examples::pytorch_job,
                examples::mpi_job,
                examples::train_job,
                examples::ray_job,
                examples::workflow,
                owners::the_label_works_on_the_built_in_kinds,
                owners::a_forbidden_owner_is_ignored,
                owners::a_failed_read_is_tried_again,
                topology::each_gang_gets_a_rack_of_devices,
                topology::a_gang_goes_to_the_tightest_level_that_its_volume_allows,
                why::takes_their_kinds,
                topology::an_elastic_pool_shows_a_gang_to_the_autoscaler,
            ]
        );
    });
}

pub fn with_stand_ins(lab: &Lab, work: impl FnOnce()) {
    lab.add_framework_kinds();
    lab.meanwhile(Duration::from_millis(500), |_| lab.run_stand_ins(), work);
}

/// For a cluster that serves PodGroups.
pub fn a_gang_gets_a_pod_group(lab: &Lab) {
    let team = Team::with_cpus(lab, "framework-groups", 8);
    team.policy(json!({"gang": {"frameworks": ["All"]}}));
    let elastic = json!({"spec": {"elasticPolicy": {"minReplicas": 1}}});
    let owners = [
        (job_set(team.ns, "set", &[("driver", 1), ("workers", 2)]), 3),
        (pytorch_job(team.ns, "elastic", 2).merge(elastic), 2),
        (ray_job(team.ns, "staged", 0), 1),
    ];
    let owners = owners.map(|(object, min_count)| (team.add(&object), min_count));
    let pods = team.has(8, running);

    let groups = team.list("PodGroup");
    assert_eq!(groups.len(), owners.len(), "{groups:?}");
    for (owner, min_count) in &owners {
        let is_its = |group: &&Value| group["metadata"]["ownerReferences"][0]["uid"] == owner["metadata"]["uid"];
        let group = groups.iter().find(is_its).expect("each owner has a group");
        assert_eq!(group["spec"]["schedulingPolicy"], json!({"gang": {"minCount": min_count}}));
        for pod in pods.iter().filter(|pod| pod.name.starts_with(text(&owner["metadata"]["name"]))) {
            assert_eq!(
                team.get("Pod", &pod.name)["spec"]["schedulingGroup"]["podGroupName"],
                group["metadata"]["name"]
            );
        }
    }
}

/// For such a cluster too. It uninstalls stallgate.
pub fn a_waiting_gang_starts_once_stallgate_lets_go_of_it(lab: &Lab) {
    let [opts_out, stays] = ["opts-out", "stays"].map(|ns| {
        let team = Team::new(lab, ns, json!({"state": "Paused"}));
        team.policy(json!({"gang": {"frameworks": ["All"]}, "disruptionMode": "Group"}));
        team.add(&pytorch_job(ns, "train", 2));
        team.has(3, waiting);
        assert_eq!(team.list("PodGroup"), Vec::<Value>::new());
        team
    });
    lab.api.patch("Namespace", "", opts_out.ns, &json!({"metadata": {"labels": {"stallgate.dev/enabled": null}}})).ok();
    opts_out.has(3, running);
    lab.stop(&lab.leader());
    lab::succeed(&mut lab.cli(&["uninstall", "--yes"]));
    stays.has(3, running);
}

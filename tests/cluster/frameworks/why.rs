//! `why` on a framework's object.

use lab::{Lab, assert_says, build::Edit, frameworks::*, json, succeed, text};

use crate::{
    cli::{User, expect, report},
    team::{Team, waiting},
};

pub fn takes_their_kinds(lab: &Lab) {
    let team = Team::new(lab, "why", json!({"quota": {"cpu": 3}}));
    team.policy(json!({"gang": {"frameworks": ["All"]}}));
    team.run(&team.pod("busy", "3"));
    let objects = [
        job_set(team.ns, "set", &[("driver", 1), ("workers", 2)]),
        train_job(team.ns, "train", 3),
        leader_worker_set(team.ns, "lws", 1, 3),
        pytorch_job(team.ns, "torch", 2),
        mpi_job(team.ns, "mpi", 2),
        ray_cluster(team.ns, "ray", 2),
    ];
    let others = [ray_job(team.ns, "staged", 1), workflow(team.ns, "flow", &["only"])];
    objects.iter().chain(&others).for_each(|object| drop(team.add(object)));
    team.has(3 * objects.len() + 3, waiting);

    // This tenant may read none of those objects.
    let tenant = User::new(lab, team.ns, "view");
    let sizes = objects.iter().map(|object| (object, 3, "3")).chain([(&others[0], 2, "3"), (&others[1], 1, "1")]);
    for (object, pods, cpus) in sizes {
        let target = format!("{}/{}", text(&object["kind"]), text(&object["metadata"]["name"]));
        let told = report(&mut tenant.cli(&["why", &target]));
        let found = json!([told["object"], told["reason"], told["pods"]["waiting"], told["needs"]["cpu"]]);
        assert_eq!(found, json!([target.to_lowercase(), "Quota", pods, cpus]));
    }

    let why = |target| lab.cli(&["why", target, "-n", team.ns]);
    expect(&mut why("jobset/none"), 1, &["there is no jobset/none"]);
    team.add(&workflow(team.ns, "later", &[]).merge(json!({"spec": {"suspend": true}})));
    expect(&mut why("wf/later"), 0, &["no pods", "suspended"]);
    team.add(&leader_worker_set(team.ns, "huge", 1, 4));
    team.event("huge", "FailedCreate");
    assert_says(&succeed(&mut why("lws/huge")), &["no pods", "its controller last warned", "can never fit"]);
}

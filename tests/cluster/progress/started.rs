//! Started work goes on.

use lab::{Lab, build, build::Edit, json};

use super::{driver, executor, runs_as};
use crate::team::{Team, running, succeeded, waiting};

pub fn a_drivers_executors_pass_the_head(lab: &Lab) {
    let team = Team::new(lab, "executors", json!({"quota": {"cpu": 8}, "overtakeFor": "0s"}));
    team.run(&driver(team, "driver"));
    team.add(&team.pod("big", "8"));
    for number in 0..3 {
        team.add(&executor(team, "driver", number).run_for(0.5));
    }
    team.has(3, succeeded);
    team.finish("driver");
    team.runs("big");
    assert_eq!(team.peak(), 8.0);
}

pub fn a_services_replacement_gets_its_room_back(lab: &Lab) {
    let team = Team::with_cpus(lab, "replacement", 4);
    team.add(&team.app("Deployment", "web", json!({"replicas": 1})));
    let evicted = team.has(1, running).remove(0).name;
    for number in 0..8 {
        team.add(&team.pod(&format!("batch-{number}"), "1"));
    }
    team.has(3, runs_as("batch"));

    let eviction = build::object("policy/v1", "Eviction", team.ns, &evicted);
    lab.api.post("Pod", team.ns, &format!("{evicted}/eviction"), &eviction).ok();
    team.has(1, |pod| runs_as("web")(pod) && pod.name != evicted);
    assert_eq!(team.pods(waiting).len(), 5, "the backlog got none of the service's room");
    assert_eq!(team.peak(), 4.0);
}

pub fn a_closed_queue_finishes_its_job(lab: &Lab) {
    let team = Team::with_cpus(lab, "closed", 2);
    team.add(&build::job(team.ns, "job", 6, "1").merge(json!({"spec": {"parallelism": 2}})));
    team.has(2, running);
    team.set_queue(json!({"state": "Closed"}));
    team.refuses(&team.pod("newcomer", "1"), &["Closed"]);
    for done in [2, 4, 6] {
        team.has(2, running).iter().for_each(|pod| team.finish(&pod.name));
        team.has(done, succeeded);
    }
    team.job_is("job", "Complete");
}

pub fn max_wait_spares_a_job_that_waits_behind_itself(lab: &Lab) {
    let team = Team::new(lab, "patient", json!({"quota": {"cpu": 2}, "maxWait": "4s"}));
    team.add(&build::job(team.ns, "job", 10, "1").run_for(2.0));
    assert!(team.job_is("job", "Complete")["status"]["failed"].is_null());
    assert_eq!(team.peak(), 2.0);
}

pub fn a_rollout_surges_over_a_full_quota(lab: &Lab) {
    let team = Team::new(lab, "surge", json!({"quota": {"cpu": 2}, "surge": {"cpu": 1}}));
    let strategy = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
    team.add(&team.app("Deployment", "web", json!({"replicas": 2, "strategy": strategy})));
    team.has(2, running);
    team.hold(&team.pod("outsider", "1"), "Quota");

    team.patch("Deployment", "web", json!({"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}}));
    team.has(2, |pod| running(pod) && pod.label("version") == Some("2"));
    team.has(2, |pod| pod.ended());
    team.waits("outsider", "Quota");
    assert_eq!(team.peak(), 3.0);
}

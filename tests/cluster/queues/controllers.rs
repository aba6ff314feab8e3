//! Stock controllers queue with no integration.

use lab::{Lab, assert_says, build, build::Edit, json};

use crate::team::{Team, running, succeeded, waiting};

pub fn an_array_job_flows_through(lab: &Lab) {
    let team = Team::with_cpus(lab, "array", 32);
    // With WorkloadWithJob, parallelism == completions would ask for all of them at once.
    let parallelism = if lab.has_workloads() { 99 } else { 100 };
    let job = build::indexed_job(team.ns, "array", 100, "1").merge(json!({"spec": {"parallelism": parallelism}}));
    team.add(&job);
    team.has(32, running);
    while team.pods(succeeded).len() < 100 {
        let some = || Some(team.pods(running)).filter(|pods| !pods.is_empty());
        let wave = lab.wait_for("more of the array runs", 60, some);
        wave.iter().for_each(|pod| team.finish(&pod.name));
        wave.iter().for_each(|pod| drop(lab.wait_for_pod(team.ns, &pod.name, "has ended", succeeded)));
    }
    team.job_is("array", "Complete");
    assert_eq!(team.peak(), 32.0);
}

pub fn a_deployment_scales_and_rolls(lab: &Lab) {
    let team = Team::with_cpus(lab, "deployment", 2);
    team.add(&team.app("Deployment", "web", json!({"replicas": 2})));
    team.has(2, running);
    team.patch("Deployment", "web", json!({"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}}));
    let surge = team.has(1, waiting).remove(0);
    assert_says(&team.waits(&surge.name, "Quota"), &["maxUnavailable: 1"]);

    team.patch("Deployment", "web", json!({"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": 1}}}}));
    team.has(2, |pod| running(pod) && pod.label("version") == Some("2"));
    assert_eq!(team.peak(), 2.0);
}

pub fn a_stateful_set_recovers(lab: &Lab) {
    let team = Team::with_cpus(lab, "stateful", 2);
    team.add(&team.app("StatefulSet", "db", json!({"replicas": 3})));
    team.waits("db-2", "Quota");
    let first = team.runs("db-0");
    team.set_queue(json!({"quota": {"cpu": 3}}));
    team.has(3, running);
    team.delete("Pod", "db-0");
    lab.wait_for_pod(team.ns, "db-0", "runs again", |pod| running(pod) && pod.uid != first.uid);
    assert_eq!(team.peak(), 3.0);
}

pub fn a_cron_job_queues(lab: &Lab) {
    let team = Team::with_cpus(lab, "cron", 1);
    team.run(&team.pod("busy", "1"));
    team.fire_cron_job("nightly", &build::job(team.ns, "", 1, "1").run_for(0.1));
    team.waits(&team.has(1, waiting)[0].name, "Quota");
    team.finish("busy");
    team.until("CronJob", "nightly", "succeeds", |cron| cron["status"]["lastSuccessfulTime"].is_string());
    assert_eq!(team.peak(), 1.0);
}

pub fn a_daemon_set_waits(lab: &Lab) {
    let team = Team::with_cpus(lab, "daemon", 1);
    team.run(&team.pod("busy", "1"));
    team.add(&team.app("DaemonSet", "agent", json!({})));
    let agent = team.has(1, waiting).remove(0);
    team.waits(&agent.name, "Quota");
    team.finish("busy");
    team.runs(&agent.name);
}

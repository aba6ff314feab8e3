//! What a waiting pod is told, the time limits, and audit mode.

use lab::{Lab, Reply, assert_says, build, build::Edit, items, json, succeed, text};

use crate::{
    harness::eventually,
    team::{ADMITTED, Team, is_gated, lift_gates, running},
};

pub fn a_waiting_pod_is_told_its_place(lab: &Lab) {
    let team = Team::with_cpus(lab, "told", 4);
    team.run(&team.pod("busy", "3"));
    team.add(&team.pod("first", "2"));
    team.add(&team.pod("task", "4").label("kubernetes_pod_operator", "True").label("airflow_version", "3.0.0"));
    assert_says(&team.waits("first", "Quota"), &["position 1 of ", " in queue default: ", "needs 2 cpu", "1 cpu free"]);
    assert_says(&team.waits("task", "Quota"), &["position 2 of 2 in queue default: "]);
    assert_says(&team.event("task", "Quota"), &["position 2", "schedule_timeout_seconds"]);
    let queue = team.until("Queue", "default", "counts both", |queue| queue["status"]["waiting"] == 2);
    assert_eq!((&queue["status"]["running"], &queue["status"]["head"]["name"]), (&json!(1), &json!("pod/first")));
    for (name, value) in [("stallgate_queue_waiting_pods", 2.0), ("stallgate_queue_running_pods", 1.0)] {
        lab.wait_until(name, 30, || lab.leader().metric(name, &[("namespace", team.ns)]) == value);
    }

    team.finish("busy");
    team.until("Pod", "first", "is admitted", |pod| build::condition(pod, ADMITTED)["status"] == "True");
    let moved_up = |pod: &_| text(&build::condition(pod, ADMITTED)["message"]).starts_with("position 1 of 1");
    team.until("Pod", "task", "moves up", moved_up);
}

pub fn a_paused_queue_and_a_missing_pool_say_so(lab: &Lab) {
    let team = Team::new(lab, "paused", json!({"state": "Paused"}));
    team.hold(&team.pod("a", "1"), "QueuePaused");
    team.set_queue(json!({"state": "Open", "pool": "later"}));
    assert_says(&team.waits("a", "PoolMissing"), &["later"]);
    team.add(&build::pool("later", json!({"capacity": {"cpu": 1}})));
    team.runs("a");
}

pub fn a_refused_release_blocks_nobody(lab: &Lab) {
    let team = Team::new(lab, "vetoed", json!({"state": "Paused", "quota": {"cpu": 1}}));
    team.add(&team.pod("vetoed", "1"));
    let probe = |api: &lab::Api| api.patch("Pod", team.ns, "vetoed", &lift_gates());
    team.obstruct("", "pods", "request.name == 'vetoed' && !has(object.spec.schedulingGates)", probe);
    team.set_queue(json!({"state": "Open"}));
    assert_says(&team.waits("vetoed", "ReleaseRefused"), &["obstructed"]);
    team.run(&team.pod("next", "1"));
    team.clear_obstruction();
    team.finish("next");
    team.runs("vetoed");
    assert_eq!(team.peak(), 1.0);
}

pub fn max_wait_fails_the_pod_and_its_job(lab: &Lab) {
    let team = Team::new(lab, "max-wait", json!({"quota": {"cpu": 1}, "maxWait": "5s"}));
    team.run(&team.pod("busy", "1"));
    team.add(&team.pod("server", "1").pod_spec(json!({"restartPolicy": "Always"})));
    team.add(&team.pod("late", "1"));
    team.add(&build::job(team.ns, "job", 1, "1"));
    lab.wait_for_pod(team.ns, "late", "fails", |pod| pod.phase == "Failed");
    assert_says(&team.event("late", "QueueTimeout"), &["5s"]);
    let table = succeed(&mut lab.kubectl(&["get", "pod", "late", "-n", team.ns]));
    assert_says(&table, &["QueueTimeout"]);
    team.job_is("job", "Failed");
    team.finish("busy");
    team.runs("server");
}

pub fn max_run_time_starts_when_the_pod_runs(lab: &Lab) {
    let team = Team::new(lab, "max-run-time", json!({"quota": {"cpu": 1}, "maxRunTime": "2s"}));
    let deadline = |spec| {
        let pod = lab.api.dry_run().create(&team.pod("probe", "1").pod_spec(spec)).ok();
        pod["spec"]["activeDeadlineSeconds"].as_u64()
    };
    assert_eq!(deadline(json!({"activeDeadlineSeconds": 3600})), Some(2));
    assert_eq!(deadline(json!({"activeDeadlineSeconds": 1})), Some(1));
    assert_eq!(deadline(json!({"restartPolicy": "Always"})), None);
    let timed = build::job(team.ns, "timed", 1, "1").merge(json!({"spec": {"activeDeadlineSeconds": 60}}));
    team.warns(&timed, "activeDeadlineSeconds");

    team.add(&team.pod("endless", "1"));
    team.add(&team.pod("brief", "1").run_for(1.0));
    team.until("Pod", "endless", "is stopped", |pod| pod["status"]["reason"] == "DeadlineExceeded");
    lab.wait_for_pod(team.ns, "brief", "succeeds", |pod| pod.phase == "Succeeded");
}

pub fn audit_only_warns_and_counts(lab: &Lab) {
    lab.namespace("audited", json!({"stallgate.dev/enabled": "audit"}));
    let team = Team { lab, ns: "audited" };
    lab.queue(team.ns, "default", json!({"quota": {"cpu": 2}, "maxRunTime": "1h"}));
    team.run(&team.pod("fits", "2"));
    let warned = |reply: &Reply| reply.is_ok() && !reply.warnings.is_empty();
    for pod in [team.pod("would-wait", "1"), team.pod("would-be-refused", "3")] {
        eventually(lab, "audit warns", || lab.api.dry_run().create(&pod), warned);
        let stored = team.add(&pod);
        assert!(!is_gated(&stored) && stored["spec"]["activeDeadlineSeconds"].is_null(), "{stored}");
        assert!(!stored["metadata"].to_string().contains("stallgate.dev/"), "{stored}");
    }
    team.has(3, running);
    let queue = team.until("Queue", "default", "counts two", |queue| queue["status"]["wouldHaveWaited"] == 2);
    assert_eq!(queue["status"]["waiting"], 0);
    assert!(items(&queue["status"]["warnings"]).iter().all(|warning| !text(warning).contains("not enabled")));
}

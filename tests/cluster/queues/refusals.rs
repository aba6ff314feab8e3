//! What is turned away. Clients retry a 403 that says "exceeded quota", so only a full backlog may say it.

use lab::{Lab, Value, assert_says, build, build::Edit, json};

use crate::{
    harness::eventually,
    team::{Team, running, waiting},
};

#[track_caller]
fn refuses_for_good(team: Team, object: &Value, phrases: &[&str]) {
    let message = team.refuses(object, phrases);
    assert!(!message.contains("exceeded quota"), "{message}");
}

pub fn what_can_never_fit(lab: &Lab) {
    let team = Team::with_cpus(lab, "never-fits", 4);
    refuses_for_good(team, &team.pod("pod", "5"), &["5", "4", "default"]);
    refuses_for_good(team, &build::job(team.ns, "job", 1, "5"), &["5", "4"]);
    refuses_for_good(team, &build::indexed_job(team.ns, "gang-job", 6, "1").gang("six", 6), &["6", "4"]);
    team.warns(&team.pod("first", "3").gang("bare", 2), "6");
    team.add(&team.pod("first", "3").gang("bare", 2));
    refuses_for_good(team, &team.pod("second", "3").gang("bare", 2), &["6", "4"]);
    refuses_for_good(team, &team.pod("pinned", "1").pod_spec(json!({"nodeName": "roomy"})), &["nodeSelector"]);

    // The quota, not the fleet, decides: a node that is large enough may be on its way.
    team.set_queue(json!({"quota": {"cpu": 5000}}));
    eventually(lab, "the larger quota applies", || lab.api.create(&team.pod("vast", "2000")), lab::Reply::is_ok);
}

pub fn unknown_and_closed_queues(lab: &Lab) {
    let team = Team::without_queue(lab, "no-such-queue");
    team.run(&team.pod("unlimited", "100"));
    lab.queue(team.ns, "only", json!({"quota": {"cpu": 1}}));
    refuses_for_good(team, &team.pod("unlabelled", "1"), &["default", "only"]);
    let queued = |name, queue| team.pod(name, "1").label("stallgate.dev/queue", queue);
    refuses_for_good(team, &queued("misspelt", "onyl"), &["onyl"]);

    team.run(&queued("a", "only"));
    team.add(&queued("b", "only"));
    team.patch("Queue", "only", json!({"spec": {"state": "Closed"}}));
    refuses_for_good(team, &queued("c", "only"), &["only", "Closed"]);
    team.finish("a");
    team.runs("b");
}

pub fn a_missing_request_or_limit(lab: &Lab) {
    let team = Team::new(lab, "unstated", json!({"quota": {"cpu": 4, "limits.memory": "1Gi"}}));
    let limited = |name, cpu| team.pod(name, cpu).resource("limits", "memory", "16Mi");
    refuses_for_good(team, &team.pod("no-limit", "1"), &["memory", "LimitRange"]);
    refuses_for_good(team, &limited("zero", "0"), &["cpu", "LimitRange"]);
    // Only warned of: another webhook may yet give its pods a limit.
    team.warns(&build::job(team.ns, "job", 1, "1"), "LimitRange");
    team.run(&limited("stated", "1"));
}

pub fn a_full_backlog(lab: &Lab) {
    let team = Team::new(lab, "backlog", json!({"state": "Paused", "maxWaiting": 2}));
    team.add(&team.pod("single", "1"));
    team.add(&team.pod("gang-0", "1").gang("gang", 3));
    team.refuses(&team.pod("too-many", "1"), &["exceeded quota", "2"]);
    team.add(&team.pod("gang-1", "1").gang("gang", 3));
    team.add(&team.pod("gang-2", "1").gang("gang", 3));
    team.refuses(&team.pod("gang-3", "1").gang("gang", 3), &["exceeded quota"]);
    team.has(4, waiting);

    team.set_queue(json!({"state": "Open"}));
    team.has(4, running);
    eventually(lab, "the backlog has room", || lab.api.create(&team.pod("too-many", "1")), lab::Reply::is_ok);
}

pub fn a_resize_past_the_free_quota(lab: &Lab) {
    let team = Team::with_cpus(lab, "resize", 4);
    let resize = |name: &str, cpu: &str| {
        let patch = json!([{"op": "replace", "path": "/spec/containers/0/resources/requests/cpu", "value": cpu}]);
        lab.api.patch("Pod", team.ns, &format!("{name}/resize"), &patch)
    };
    // A kubelet that can resize reports what each container has.
    let report = |cpu: &str| {
        let has = json!({"requests": {"cpu": cpu, "memory": "16Mi"}});
        let patch = json!([{"op": "add", "path": "/status/containerStatuses/0/resources", "value": has}]);
        team.patch("Pod", "growing/status", patch);
    };
    team.run(&team.pod("other", "1"));
    team.run(&team.pod("growing", "1"));
    report("1");
    assert_says(&resize("growing", "3500m").refused(403), &["cpu", "default"]);
    resize("growing", "3").ok();
    report("3");
    team.charged("cpu", "4");

    // A shrink frees nothing until the kubelet has made it, and a waiting pod is charged at its new size.
    resize("growing", "1").ok();
    team.hold(&team.pod("next", "1"), "Quota");
    resize("next", "2").ok();
    report("1");
    team.runs("next");
    team.charged("cpu", "4");
}

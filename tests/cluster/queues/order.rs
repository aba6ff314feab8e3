//! Who goes first, and that the quota holds whatever changes around it.

use lab::{Lab, assert_says, build, build::Edit, in_parallel, json};

use crate::team::{Team, running, succeeded, waiting};

pub fn priority_then_arrival(lab: &Lab) {
    let team = Team::with_cpus(lab, "order", 1);
    team.add(&build::priority_class("urgent", 100));
    team.run(&team.pod("first", "1"));
    // The names run against the order of arrival, which all falls within a second or so.
    for (name, class) in [("z", None), ("y", Some("urgent")), ("x", None), ("w", Some("urgent")), ("v", None)] {
        team.add(&team.pod(name, "1").run_for(0.1).pod_spec(json!({"priorityClassName": class})));
    }
    team.waits("v", "Quota");
    team.finish("first");
    team.has(6, succeeded);
    assert_eq!(team.order(), ["first", "y", "w", "z", "x", "v"]);
    assert_eq!(team.peak(), 1.0);
}

pub fn a_burst_never_overshoots(lab: &Lab) {
    let team = Team::with_cpus(lab, "burst", 10);
    let pod = team.pod("", "1").run_for(0.3).merge(json!({"metadata": {"name": null, "generateName": "burst-"}}));
    in_parallel(200, 200, |_| drop(team.add(&pod)));
    team.has(200, succeeded);
    assert_eq!(team.peak(), 10.0);
    team.charged("cpu", "0");
}

pub fn raising_releases_and_lowering_evicts_nothing(lab: &Lab) {
    let team = Team::with_cpus(lab, "resized-quota", 1);
    team.run(&team.pod("a", "1"));
    team.add(&team.pod("b", "1"));
    team.hold(&team.pod("c", "1"), "Quota");
    team.set_queue(json!({"quota": {"cpu": 3}}));
    team.has(3, running);

    team.set_queue(json!({"quota": {"cpu": 1}}));
    team.hold(&team.pod("d", "1"), "Quota");
    assert_eq!(team.pods(running).len(), 3);
    team.finish("a");
    team.finish("b");
    team.charged("cpu", "1");
    team.waits("d", "Quota");
    team.finish("c");
    team.runs("d");
}

pub fn a_blocked_head_is_overtaken_and_then_reserves(lab: &Lab) {
    let team = Team::new(lab, "head-of-line", json!({"quota": {"example.com/gpu": 8}, "overtakeFor": "1h"}));
    let gpus = |name, count| team.pod(name, "1").resource("limits", "example.com/gpu", count);
    team.run(&gpus("small-0", "1"));
    team.hold(&gpus("head", "8"), "Quota");
    team.run(&gpus("small-1", "1"));

    team.set_queue(json!({"overtakeFor": "1s"}));
    team.until("Queue", "default", "counts the head", |queue| queue["status"]["head"]["name"] == "pod/head");
    team.run(&team.pod("cpu-only", "4"));
    assert_says(&team.hold(&gpus("small-2", "1"), "Reserved"), &["head"]);
    team.run(&team.pod("cpu-only-too", "4"));
    team.finish("small-0");
    team.finish("small-1");
    team.finish("head");
    team.runs("small-2");
    assert_eq!(team.order()[4..], ["head", "small-2"]);
}

pub fn what_cannot_start_blocks_nobody(lab: &Lab) {
    let team = Team::new(lab, "bystanders", json!({"quota": {"cpu": 8}, "overtakeFor": "0s"}));
    team.run(&team.pod("running", "1"));
    team.hold(&team.pod("outgrown", "8"), "Quota");
    team.set_queue(json!({"quota": {"cpu": 4}}));
    team.waits("outgrown", "NeverFits");
    let held = team.pod("held", "3").pod_spec(json!({"schedulingGates": [{"name": "example.com/approval"}]}));
    assert_says(&team.hold(&held, "OtherGate"), &["example.com/approval", "the controller of that gate"]);
    team.run(&team.pod("later", "3"));

    team.patch("Pod", "held", json!([{"op": "remove", "path": "/spec/schedulingGates/0"}]));
    team.waits("held", "Quota");
    team.finish("later");
    team.runs("held");
}

pub fn a_selector_outranks_the_label(lab: &Lab) {
    let team = Team::with_cpus(lab, "several-queues", 8);
    lab.queue(team.ns, "launchers", json!({"selector": {"matchLabels": {"role": "launcher"}}}));
    lab.queue(team.ns, "nightly", json!({}));
    let named = |name| team.pod(name, "1").label("stallgate.dev/queue", "nightly");
    team.add(&team.pod("plain", "1"));
    team.add(&named("labelled"));
    team.add(&named("selected").label("role", "launcher"));
    team.add(&build::job(team.ns, "via-job", 1, "1").label("stallgate.dev/queue", "nightly"));
    let pods = team.has(4, running);
    let queues: Vec<_> = pods.iter().filter_map(|pod| pod.label("stallgate.dev/queue")).collect();
    assert_eq!(queues, ["nightly", "default", "launchers", "nightly"]);
}

pub fn a_recreated_queue_lets_no_backlog_out(lab: &Lab) {
    let team = Team::with_cpus(lab, "recreated", 1);
    team.run(&team.pod("a", "1"));
    team.add(&team.pod("b", "1"));
    team.hold(&team.pod("c", "1"), "Quota");
    team.delete("Queue", "default");
    team.waits("b", "QueueMissing");
    lab.queue(team.ns, "default", json!({"quota": {"cpu": 1}}));
    team.waits("b", "Quota");
    team.finish("a");
    team.runs("b");
    assert_eq!(team.peak(), 1.0);
}

pub fn leaving_strands_no_pod(lab: &Lab) {
    let [opted_out, deleted] = ["opted-out", "deleted"].map(|ns| {
        let team = Team::with_cpus(lab, ns, 1);
        team.run(&team.pod("a", "1"));
        team.add(&team.pod("b", "1"));
        team.has(1, waiting);
        team
    });
    opted_out.patch("Namespace", opted_out.ns, json!({"metadata": {"labels": {"stallgate.dev/enabled": null}}}));
    opted_out.has(2, running);
    deleted.delete("Namespace", deleted.ns);
    deleted.until("Namespace", deleted.ns, "is gone", |status| status["code"] == 404);
}

//! A fleet of tenants: changes of rules, onboarding, deploys beside builds, offboarding, and Jobs from AWS Batch.

use lab::{Lab, NodeSpec, Value, assert_says, build, build::Edit, items, json, succeed, text};

use crate::{
    cli::{doctor::finds, expect, report, why::apps_are_explained},
    harness::{self, eventually, roomy_node, scenarios},
    team::{Team, running, succeeded, waiting},
};

const ENABLED: &str = "stallgate.dev/enabled";

#[test]
fn tenants_come_change_and_go_without_surprises() {
    let own_node = NodeSpec::new("box").cpu("6").label("box", "one").taint("box", "NoSchedule");
    let lab = harness::start(crate::options(), [roomy_node(), own_node]);
    scenarios!(
        lab,
        [
            a_change_of_rules_names_what_could_not_restart,
            apps_are_explained,
            a_tenant_comes_and_goes,
            deploys_do_not_wait_on_builds,
            jobs_wait_for_jobs,
            imported_jobs_run
        ]
    );
}

fn a_change_of_rules_names_what_could_not_restart(lab: &Lab) {
    lab.namespace("rules", json!({ENABLED: "audit"}));
    lab.queue("rules", "default", json!({"quota": {"cpu": 2}}));
    let team = Team { lab, ns: "rules" };
    let bare =
        team.app("Deployment", "bare", json!({})).pod_spec(json!({"containers": [{"name": "main", "image": "i"}]}));
    team.warns(&bare, "audit: its pods would be refused");
    for app in [
        bare,
        team.app("Deployment", "pinned", json!({})).pod_spec(json!({"nodeName": "roomy"})),
        team.app("StatefulSet", "db", json!({})),
    ] {
        team.add(&app);
    }
    team.has(3, running);
    let names = |queue: &Value| {
        items(&queue["status"]["wouldRefuse"]).iter().map(|it| text(&it["workload"])).collect::<Vec<_>>().join(" ")
    };
    team.until("Queue", "default", "names them", |queue| names(queue) == "deployment/bare deployment/pinned");

    let enabled = lab.api.patch("Namespace", "", team.ns, &json!({"metadata": {"labels": {ENABLED: "true"}}}));
    assert_says(&enabled.warnings.join("\n"), &["deployment/bare could not restart: ", "deployment/pinned could not"]);
    let capped =
        lab.api.dry_run().patch("Queue", team.ns, "default", &json!({"spec": {"quota": {"limits.memory": "1Gi"}}}));
    assert_says(&capped.warnings.join("\n"), &["statefulset/db could not restart"]);
    assert_says(&lab.api.dry_run().delete("Queue", team.ns, "default").warnings.join("\n"), &["no quota"]);
    let larger =
        json!([{"op": "replace", "path": "/spec/template/spec/containers/0/resources/requests/cpu", "value": "3"}]);
    assert_says(
        &lab.api.dry_run().patch("StatefulSet", team.ns, "db", &larger).warnings.join("\n"),
        &["can never fit"],
    );

    team.delete("Pod", &team.pods(|pod| pod.label("app") == Some("bare")).remove(0).name);
    team.until("Queue", "default", "counts refusals", |queue| queue["status"]["refused"].as_u64() > Some(0));
    assert!(lab.leader().metric("stallgate_refusals_total", &[("namespace", team.ns), ("queue", "default")]) > 0.0);
    expect(&mut lab.cli(&["queues", "-n", team.ns]), 0, &["REFUSED", "deployment/bare could not restart"]);
    finds(lab, || lab.cli(&["doctor"]), ["queues", "problem", "deployment/bare could not restart", "LimitRange"]);

    let job = build::job(team.ns, "job", 1, "1");
    let runs = json!({"schedule": "@yearly", "startingDeadlineSeconds": 60, "jobTemplate": {"spec": job["spec"]}});
    team.warns(&team.object("batch/v1", "CronJob", "cron", runs), "concurrencyPolicy: Forbid");
    team.add(&job);
    let moved =
        lab.api.patch("Job", team.ns, "job", &json!({"metadata": {"labels": {"stallgate.dev/queue": "other"}}}));
    assert_says(&moved.refused(403), &["create it again"]);
}

fn a_tenant_comes_and_goes(lab: &Lab) {
    let (selector, budget) =
        (json!({"matchLabels": {"tenant": "shop"}}), json!({"per": "Month", "hours": {"cpu": "50m"}}));
    let spec = json!({"capacity": {"cpu": 200}, "namespaceSelector": selector, "defaultQueue": {"quota": {"cpu": 100}}, "budget": budget});
    lab.api.create(&build::pool("shops", spec)).ok();
    let is_ready = |it: &Value| {
        build::condition(it, "Ready")["status"] == "True"
            && it["status"]["observedGeneration"] == it["metadata"]["generation"]
    };
    lab.wait_until("the Pool is ready", 60, || is_ready(&lab.api.get("Pool", "", "shops").body));
    lab.namespace("shop", json!({ENABLED: "true", "tenant": "shop"}));
    let team = Team { lab, ns: "shop" };
    team.run(&team.pod("first", "100"));
    assert_eq!(team.get("Pod", "first")["metadata"]["annotations"]["stallgate.dev/released-pool"], "shops");
    let first = team.until("Queue", "default", "is ready", is_ready);
    lab.wait_until("the budget is spent", 60, || {
        lab.api.get("Pool", "", "shops").body["status"]["warnings"].to_string().contains("is spent, so")
    });
    team.finish("first");

    team.delete("Queue", "default");
    team.until("Queue", "default", "is back", |queue| {
        is_ready(queue) && queue["metadata"]["uid"] != first["metadata"]["uid"]
    });
    assert_says(&team.hold(&team.pod("second", "1"), "BudgetSpent"), &["pool shops's budget"]);
    lab.api.delete("Namespace", "", team.ns).ok();
    lab.wait_until("the namespace has no Queue", 90, || team.list("Queue").is_empty());
    lab.wait_until("its hours are still billed", 60, || {
        let rows = report(&mut lab.cli(&["usage"]));
        let own = items(&rows).iter().filter(|row| row["namespace"] == team.ns);
        own.filter_map(|row| row["hours"]["cpu"].as_f64()).sum::<f64>() >= 0.05
    });

    let server = lab.api.with_token(&lab.token(lab::NAMESPACE, "stallgate")).dry_run();
    assert_says(
        &server.create(&build::queue("default", "default", json!({"pool": "shops"}))).refused(403),
        &["may create no Queue but"],
    );
}

fn deploys_do_not_wait_on_builds(lab: &Lab) {
    let on_the_box = |object: Value| {
        object.pod_spec(json!({"tolerations": [{"key": "box", "operator": "Exists"}]})).node_selector("box", "one")
    };
    lab.api.create(&build::pool("box", json!({"nodeSelector": {"box": "one"}, "reclaimAfter": "3s"}))).ok();
    let shop = Team::new(lab, "deploys", json!({"pool": "box", "guaranteed": {"cpu": 4}}));
    let builds = Team::new(lab, "builds", json!({"pool": "box"}));
    shop.add(&on_the_box(shop.app("Deployment", "web", json!({"replicas": 3}))).pod_annotation("lab/stop-after", "1"));
    shop.has(3, running);
    builds.add(&on_the_box(build::job(builds.ns, "build", 9, "1")));
    builds.has(3, running);

    shop.patch("Deployment", "web", json!({"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}}));
    shop.has(3, |pod| running(pod) && pod.label("version") == Some("2"));
    assert_eq!(
        (builds.order().len(), builds.pods(running).len()),
        (3, 2),
        "the rollout took one victim, and kept its room"
    );
    builds.has(3, running);

    lab.namespace("edge", json!({}));
    let edge = Team { lab, ns: "edge" };
    edge.add(&on_the_box(edge.pod("ingress", "2")).pod_spec(json!({"restartPolicy": "Always"})));
    edge.until("Pod", "ingress", "finds no node", |pod| {
        build::condition(pod, "PodScheduled")["reason"] == "Unschedulable"
    });
    builds.pods(running).iter().take(2).for_each(|pod| builds.finish(&pod.name));
    edge.runs("ingress");
    assert_eq!(builds.order().len(), 4);

    finds(
        lab,
        || lab.cli(&["doctor"]),
        ["queues", "warning", "outside the pool, by namespace edge (2 cpu", "give it a Queue"],
    );
    expect(&mut lab.cli(&["queues", "-A"]), 0, &["OUTSIDE", "edge (2 cpu"]);
    expect(&mut lab.cli(&["why", "job/build", "-n", builds.ns]), 0, &["outside   namespace edge"]);
    let twin = lab.api.create(&build::pool("twin", json!({"nodeSelector": {"box": "one"}, "headroom": {"cpu": 1}})));
    assert_says(&twin.warnings.join("\n"), &["shares 1 node with pool box"]);
    finds(lab, || lab.cli(&["doctor"]), ["queues", "warning", "Pool box: it shares 1 node with pool twin", ""]);

    lab.api.create(&build::pool("kept", json!({"capacity": {"cpu": 2}, "headroom": {"cpu": 1}}))).ok();
    let borrower = Team::new(lab, "kept", json!({"pool": "kept"}));
    borrower.run(&borrower.pod("first", "1"));
    assert_says(&borrower.hold(&borrower.pod("second", "1"), "PoolFull"), &["headroom"]);
}

fn jobs_wait_for_jobs(lab: &Lab) {
    let team = Team::with_cpus(lab, "after", 4);
    let job = |name, after: &str| {
        let more = json!({"metadata": {"annotations": {"stallgate.dev/after": after}}, "spec": {"backoffLimit": 0}});
        build::job(team.ns, name, 1, "1").merge(more)
    };
    team.warns(&job("load", "extract"), "does not exist");
    team.add(&job("load", "extract"));
    team.add(&job("report", "load"));
    team.has(2, waiting).iter().for_each(|pod| drop(team.waits(&pod.name, "Dependency")));
    expect(&mut lab.cli(&["why", "job/report", "-n", team.ns]), 0, &["Job extract, which does not exist"]);

    team.add(&job("extract", "").merge(json!({"spec": {"ttlSecondsAfterFinished": 0}})).run_for(0.1));
    let load = team.has(1, |pod| running(pod) && pod.name.starts_with("load")).remove(0);
    team.until("Job", "load", "is marked", |job| {
        job["metadata"]["annotations"]["stallgate.dev/after-met"] == "extract"
    });
    lab.finish_pod(team.ns, &load.name, 1);
    team.job_is("report", "Failed");
    assert_says(&team.event("report", "DependencyFailed"), &["Job load"]);
    assert_eq!(team.order().len(), 2);
}

fn imported_jobs_run(lab: &Lab) {
    let team = Team::with_cpus(lab, "batch", 3);
    team.policy(json!({"gang": {"jobs": "Indexed"}}));
    let import = |flags: &[&str]| {
        let args = [&["import", "aws-batch", "tests/cli/data/job-definitions.json", "-n", team.ns], flags].concat();
        lab::documents(&succeed(lab.cli(&args).current_dir(lab::repository())))
    };
    for object in import(&[]) {
        let path = format!("{}?fieldValidation=Strict", lab.api.path(text(&object["kind"]), team.ns, ""));
        let object = if object["kind"] == "Job" { object.run_for(0.1) } else { object };
        eventually(
            lab,
            "it is stored",
            || lab.api.call("POST", &path, "application/json", &object),
            |reply| reply.is_ok(),
        );
    }
    for name in ["align-reads", "job-3d-solver", "on-eks", "two-containers"] {
        team.job_is(name, "Complete");
    }

    // Wider than the quota, and three of its children fail once each.
    let array = import(&["--array-size", "8"]).into_iter().find(|it| it["metadata"]["name"] == "align-reads").unwrap();
    team.add(&array.merge(json!({"metadata": {"name": "array"}})).pod_label("array", "yes"));
    let is_child = |pod: &lab::PodEvent| pod.label("array").is_some();
    team.has(6, |pod| is_child(pod) && running(pod))
        .iter()
        .take(3)
        .for_each(|pod| lab.finish_pod(team.ns, &pod.name, 1));
    team.has(3, |pod| is_child(pod) && pod.phase == "Failed");
    let mut finished = Vec::new();
    lab.wait_until("every child has succeeded", 120, || {
        for pod in team.pods(|pod| is_child(pod) && running(pod) && !finished.contains(&pod.name)) {
            lab.finish_pod(team.ns, &pod.name, 0);
            finished.push(pod.name);
        }
        team.pods(|pod| is_child(pod) && succeeded(pod)).len() == 8
    });
    assert_eq!(team.job_is("array", "Complete")["status"]["failed"], 3);
}

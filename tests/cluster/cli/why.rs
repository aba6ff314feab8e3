//! `why` and `nodes`.

use lab::{Lab, NodeSpec, Value, assert_says, build, build::Edit, json};

use super::{User, expect, full_queue, report, with_kubelets};
use crate::team::{Team, add_devices, claim_spec, claiming, device_key, running, waiting};

pub fn a_tenant_learns_its_place(lab: &Lab) {
    full_queue(lab, "line", "4");
    let tenant = User::new(lab, "line", "view");
    lab.api.create(&build::pod("line", "first", "3")).ok();
    lab.api.create(&build::indexed_job("line", "train", 2, "1").gang("train", 2)).ok();
    lab.api.create(&build::pod("line", "lonely", "1").gang("pair", 2)).ok();
    lab.api.create(&build::job("line", "later", 1, "1").merge(json!({"spec": {"suspend": true}}))).ok();
    lab.wait_until("the gang's pods exist", 60, || lab.pods.count("line", |pod| pod.gated) == 4);

    let first =
        expect(&mut tenant.cli(&["why", "first"]), 0, &["position 1 of 2", "pod/holder (4 cpu)", "estimate  by "]);
    let lead = ["pod/first should have its quota within", "needs 3 cpu but finds none free", "or the quota is raised."];
    assert_says(first.lines().next().unwrap(), &lead);
    let train = report(&mut tenant.cli(&["why", "job.batch/train"]));
    let found = json!([train["position"], train["reason"], train["needs"], train["ahead"], train["pods"]]);
    assert_eq!(found, json!([2, "Quota", {"cpu": "2"}, ["pod/first"], {"waiting": 2}]));
    assert!(train["estimate"].is_null(), "the pod ahead has no deadline, and no like: {train}");
    assert!(train["noEstimate"].to_string().contains("has no deadline"), "{train}");
    expect(&mut tenant.cli(&["why", "gang", "pair"]), 0, &["not in line yet", "1 of 2 members"]);
    expect(&mut tenant.cli(&["why", "job/later"]), 0, &["no pods", "suspended, and not by stallgate"]);
    expect(&mut tenant.cli(&["why", "pod/holder"]), 0, &["not waiting", "on node calm"]);
    expect(&mut tenant.cli(&["why", "pod/none"]), 1, &["no pod/none in namespace line"]);
    for args in [&["nodes"][..], &["queues", "-A"]] {
        assert_eq!(expect(&mut tenant.cli(args), 1, &["cannot list", "ask an administrator"]).lines().count(), 1);
    }
    if lab.has_workloads_for("`why podgroup/NAME`") {
        let group = build::object(&lab.api.version_of("PodGroup"), "PodGroup", "line", "native");
        lab.api.create(&group.merge(json!({"spec": {"schedulingPolicy": {"gang": {"minCount": 3}}}}))).ok();
        lab.api
            .create(&build::pod("line", "member", "1").pod_spec(json!({"schedulingGroup": {"podGroupName": "native"}})))
            .ok();
        expect(&mut tenant.cli(&["why", "podgroup/native"]), 0, &["1 of 3 members"]);
    }
}

pub fn only_what_matters_is_shown(lab: &Lab) {
    const GPU: &str = "example.com/idle";
    let team = Team::new(lab, "focus", json!({"quota": {"cpu": 8, "pods": 9, GPU: 2}}));
    let with_gpus = |name, gpus| team.pod(name, "1").resource("requests", GPU, gpus).resource("limits", GPU, gpus);
    team.run(&team.pod("bystander", "1"));
    team.add(&with_gpus("holder", "1"));
    team.hold(&with_gpus("huge", "2"), "Quota");
    team.set_queue(json!({"quota": {GPU: 1}}));
    team.waits("huge", "NeverFits");
    team.hold(&with_gpus("next", "1"), "Quota");

    let why = |args: &[&str]| lab.cli(&[&["why", "-n", team.ns], args].concat());
    let next =
        expect(&mut why(&["next"]), 0, &["position 1 of 1", "example.com/idle 1/1", "holder (1 example.com/idle)"]);
    assert!(["cpu", "limits.", "bystander", "huge"].iter().all(|noise| !next.contains(noise)), "{next}");
    expect(&mut why(&["huge"]), 0, &["pod/huge cannot start as things are: it needs 2", "ahead of nobody"]);
    let huge = report(&mut why(&["huge"]));
    assert_eq!(json!([huge["position"], huge["neverFits"], huge["ahead"]]), json!([null, true, []]));
}

pub fn a_finished_job_says_how_long_it_waited(lab: &Lab) {
    let team = Team::new(lab, "finished", json!({"state": "Paused"}));
    team.add(&build::job(team.ns, "build", 1, "1"));
    let pod = team.has(1, waiting).remove(0).name;
    // A pod is told its reason only after two seconds.
    team.waits(&pod, "QueuePaused");
    team.set_queue(json!({"state": "Open"}));
    team.has(1, running);
    team.patch("Pod", &pod, json!({"metadata": {"annotations": {"stallgate.dev/released-flavor": "h100"}}}));
    team.finish(&pod);
    team.job_is("build", "Complete");

    let why = || lab.cli(&["why", "job/build", "-n", team.ns]);
    let seconds = report(&mut why())["history"]["released"]["longestWaitSeconds"].as_u64().unwrap();
    assert!(seconds >= 2, "{seconds}");
    expect(&mut why(), 0, &["1 succeeded", "s in the queue", "flavor    h100"]);
}

pub fn a_cordoned_node_is_not_called_open(lab: &Lab) {
    lab.add_node(NodeSpec::new("drained").taint("example.com/none", "NoSchedule"));
    expect(&mut lab.kubectl(&["cordon", "drained"]), 0, &[]);
    let table = expect(&mut lab.cli(&["nodes"]), 0, &[]);
    assert_says(table.lines().find(|line| line.starts_with("drained")).unwrap(), &["cordoned"]);
    expect(&mut lab.cli(&["why", "node/drained"]), 0, &["is cordoned, so it takes no new pods"]);
    lab.api.delete("Node", "", "drained").ok();
}

pub fn a_tenant_learns_of_the_pool(lab: &Lab) {
    lab.api.create(&build::pool("shared", json!({"capacity": {"cpu": 4}}))).ok();
    for (namespace, stays_gated) in [("early", false), ("late", true)] {
        lab.enabled_namespace(namespace);
        lab.queue(namespace, "default", json!({"pool": "shared"}));
        lab.api.create(&build::pod(namespace, "work", "3")).ok();
        lab.wait_for_pod(namespace, "work", "settles", |pod| pod.gated == stays_gated);
    }
    let tenant = User::new(lab, "late", "view");
    lab.wait_until("the leader has spoken", 60, || report(&mut tenant.cli(&["why", "work"]))["reason"] == "PoolFull");
    assert!(!expect(&mut tenant.cli(&["why", "work"]), 0, &["only 1 cpu free in pool shared"]).contains("early"));
    lab.wait_until("the pool has a status", 60, || lab.api.get("Pool", "", "shared").body["status"]["waiting"] == 1);
    expect(&mut lab.cli(&["why", "work", "-n", "late"]), 0, &["shared: early/default 75%\n"]);
    expect(&mut lab.cli(&["queues", "-A"]), 0, &["NAMESPACE", "POOL", "cpu 3/4", "early/default 75%"]);
}

/// Only the DeviceClass, which a tenant cannot list, says that the quota's name and the pods' are the same devices.
pub fn a_tenant_learns_of_a_device_quota(lab: &Lab) {
    const CLASS: &str = "gpu.example.com";
    const NAME: &str = "example.com/gpu";
    add_devices(lab, CLASS, 4);
    lab.api.patch("DeviceClass", "", CLASS, &json!({"spec": {"extendedResourceName": NAME}})).ok();
    // The API server drops that field unless the feature gate DRAExtendedResource is on.
    assert_eq!(lab.api.get("DeviceClass", "", CLASS).ok()["spec"]["extendedResourceName"], NAME);
    let by_name: fn(Value) -> Value = |pod| pod.resource("requests", NAME, "1").resource("limits", NAME, "1");
    let by_claim: fn(Value) -> Value = |pod| claiming(pod, "resourceClaimTemplateName", "gpu");
    for (ns, key, ask) in [("by-name", device_key(CLASS), by_name), ("by-claim", NAME.to_owned(), by_claim)] {
        let team = Team::new(lab, ns, json!({"quota": {&key: 1}}));
        team.claim_template("gpu", claim_spec(CLASS, 1));
        team.add(&ask(team.pod("holder", "100m")));
        team.charged(&key, "1");
        let tenant = User::new(lab, ns, "view");
        for name in ["first", "second"] {
            team.hold(&ask(team.pod(name, "100m")), "Quota");
            let why = report(&mut tenant.cli(&["why", name]));
            assert_eq!(json!([why["reason"], why["usage"]]), json!(["Quota", format!("{key} 1/1")]), "{ns}: {why}");
        }
    }
}

pub fn a_gang_learns_of_its_rack(lab: &Lab) {
    lab.enabled_namespace("racked");
    lab.queue("racked", "default", json!({}));
    let job = build::indexed_job("racked", "wide", 2, "40").gang("wide", 2);
    lab.api.create(&job.pod_annotation("stallgate.dev/topology-key", "rack")).ok();
    let tenant = User::new(lab, "racked", "view");
    lab.wait_until("the leader has spoken", 60, || {
        report(&mut tenant.cli(&["why", "job/wide"]))["reason"] == "NoDomain"
    });
    expect(&mut tenant.cli(&["why", "job/wide"]), 0, &["no rack has room for the whole gang"]);
}

/// It runs in the lab of `fleet`, since it leaves a problem for `doctor`.
pub fn apps_are_explained(lab: &Lab) {
    let team = Team::with_cpus(lab, "apps", 1);
    team.run(&team.pod("holder", "1"));
    team.add(&team.app("Deployment", "web", json!({"replicas": 2})));
    team.add(&team.app("Deployment", "web-app", json!({})));
    team.add(&team.app("Deployment", "idle", json!({"replicas": 0})));
    team.add(&team.app("StatefulSet", "db", json!({})));
    team.add(&team.app("StatefulSet", "pinned", json!({})).pod_spec(json!({"nodeName": "roomy"})));
    team.fire_cron_job("nightly", &build::job(team.ns, "", 1, "1"));
    team.has(5, waiting);
    team.until("Queue", "default", "names the pinned one", |queue| queue["status"]["wouldRefuse"].is_array());

    let tenant = User::new(lab, team.ns, "view");
    for (target, pods) in [("deployment.apps/web", 2), ("sts/db", 1), ("cronjob/nightly", 1)] {
        let why = report(&mut tenant.cli(&["why", target]));
        assert_eq!(json!([why["reason"], why["pods"]]), json!(["Quota", {"waiting": pods}]), "{why}");
    }
    expect(&mut tenant.cli(&["why", "statefulset/pinned"]), 0, &["no pods", "would be refused", "nodeName"]);
    expect(&mut tenant.cli(&["why", "deploy/idle"]), 0, &["scaled to zero"]);
    expect(&mut tenant.cli(&["why", "deploy/none"]), 1, &["no deployment/none in namespace apps"]);
}

pub fn a_node_is_explained(lab: &Lab) {
    let table = expect(&mut with_kubelets(lab, &["nodes"]), 0, &["MEMORY"]);
    let row = table.lines().find(|line| line.starts_with("stalled")).unwrap();
    assert!(["Stalled", "closed", " 9.0 ", "memory.full.avg10 was 9"].iter().all(|part| row.contains(part)), "{row}");
    let parts =
        ["closed to new pods", "all: Enforce", "memory.full.avg10 above 5% for 1m", "9.0 / 9.0 / 9.0", "team/hog"];
    expect(&mut with_kubelets(lab, &["why", "node/stalled"]), 0, &parts);
    expect(&mut lab.cli(&["why", "node/none"]), 1, &["not found"]);

    // As a plugin, for a user who may list nodes and not reach their kubelets.
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_stallgate"), lab.dir().join("kubectl-stallgate")).unwrap();
    for command in [
        "create clusterrole nodes --verb=list --resource=nodes",
        "create serviceaccount watcher -n healthy",
        "create clusterrolebinding nodes --clusterrole=nodes --serviceaccount=healthy:watcher",
    ] {
        expect(&mut lab.kubectl(&command.split(' ').collect::<Vec<_>>()), 0, &[]);
    }
    let kubeconfig = lab.kubeconfig_with("watcher", &lab.token("healthy", "watcher"));
    let mut plugin = lab.kubectl(&["stallgate", "nodes", "--kubeconfig", &kubeconfig]);
    expect(plugin.env("PATH", lab.dir()), 0, &["memory.full.avg10 was 9", "No live figures", "nodes/proxy"]);
    expect(lab.kubectl(&["stallgate", "--help"]).env("PATH", lab.dir()), 0, &["Usage: kubectl stallgate"]);
}

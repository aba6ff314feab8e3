//! What a stored pod costs.

use lab::{Lab, Value, assert_says, build, build::Edit, json};

use crate::team::{Team, add_devices, claim_spec, claiming, device_key, running, waiting};

pub fn every_spelling_of_a_quantity_counts(lab: &Lab) {
    let team = Team::new(lab, "spellings", json!({"quota": {"cpu": 1.5, "memory": "1.5Gi"}}));
    for (name, cpu, memory) in [("a", ".5", "0.5Gi"), ("b", "5e-1", "536870912000m"), ("c", "500m", "536870912")] {
        team.run(&team.pod(name, cpu).resource("requests", "memory", memory));
    }
    team.charged("cpu", "1500m");
    team.charged("memory", "1536Mi");
    team.hold(&team.pod("one-more", "1n").resource("requests", "memory", "1"), "Quota");
}

pub fn huge_numbers_do_not_wrap(lab: &Lab) {
    const CLASS: &str = "huge.example.com";
    let team = Team::new(lab, "huge", json!({"quota": {"cpu": "1E", device_key(CLASS): 4}}));
    team.run(&team.pod("modest", "1"));
    team.refuses(&build::job(team.ns, "vast", 100_000, "9P").gang("vast", 100_000), &["cpu"]);

    let most = |name| json!({"name": name, "exactly": {"deviceClassName": CLASS, "count": i64::MAX}});
    let pod = claiming(team.pod("greedy", "1"), "resourceClaimTemplateName", "greedy");
    // The template comes second, so that the webhook cannot price the pod and the ledger has to.
    team.add(&pod);
    team.claim_template("greedy", json!({"devices": {"requests": [most("a"), most("b")]}}));
    team.waits("greedy", "NeverFits");
    team.refuses(&pod.merge(json!({"metadata": {"name": "greedy-too"}})), &[CLASS]);
    team.charged(&device_key(CLASS), "0");
}

pub fn the_schedulers_formula_is_used(lab: &Lab) {
    let team = Team::new(lab, "formula", json!({"quota": {"cpu": "250m"}}));
    let container =
        |name, cpu| json!({"name": name, "image": "example.com/work", "resources": {"requests": {"cpu": cpu}}});
    let sidecar = container("sidecar", "100m").merge(json!({"restartPolicy": "Always"}));
    let init = container("init", "200m");
    let with = |name, spec: Value| team.pod(name, "100m").pod_spec(spec);
    let class = build::object("node.k8s.io/v1", "RuntimeClass", "", "heavy");
    team.add(&class.merge(json!({"handler": "heavy", "overhead": {"podFixed": {"cpu": "70m"}}})));

    team.refuses(&with("sidecar-first", json!({"initContainers": [sidecar, init]})), &["300m", "250m"]);
    team.refuses(&with("pod-level", json!({"resources": {"requests": {"cpu": "400m"}}})), &["400m"]);
    team.run(&with("init-first", json!({"initContainers": [init, sidecar]})));
    team.charged("cpu", "200m");
    team.refuses(&with("overhead", json!({"initContainers": [init], "runtimeClassName": "heavy"})), &["270m"]);
}

pub fn the_stored_pod_is_charged_and_not_the_template(lab: &Lab) {
    let team = Team::with_cpus(lab, "limit-range", 4);
    let limits = json!({"limits": [{"type": "Container", "defaultRequest": {"cpu": 1}}]});
    team.add(&team.object("v1", "LimitRange", "defaults", limits));
    let only_a_limit = json!([{"name": "main", "image": "example.com/work", "resources": {"limits": {"cpu": 3}}}]);
    team.add(&build::job(team.ns, "limited", 2, "1").pod_spec(json!({"containers": only_a_limit})));
    team.has(1, running);
    team.waits(&team.has(1, waiting)[0].name, "Quota");
    team.charged("cpu", "3");
    team.run(&team.pod("bare", "1").pod_spec(json!({"containers": [{"name": "main", "image": "example.com/work"}]})));
    team.charged("cpu", "4");
}

pub fn limits_and_pod_counts_are_capped(lab: &Lab) {
    let team = Team::new(lab, "other-keys", json!({"quota": {"limits.cpu": 4, "pods": 2}}));
    let limited = |name, limit| team.pod(name, "100m").resource("limits", "cpu", limit);
    team.run(&limited("a", "3"));
    assert_says(&team.hold(&limited("b", "2"), "Quota"), &["limits.cpu"]);
    team.run(&limited("c", "500m"));
    assert_says(&team.hold(&limited("d", "500m"), "Quota"), &["pods"]);
}

pub fn older_and_stopping_pods_count(lab: &Lab) {
    lab.namespace("older", json!({}));
    let team = Team { lab, ns: "older" };
    team.run(&team.pod("old", "3").pod_annotation(build::STOP_AFTER, "3600"));
    Team::with_cpus(lab, team.ns, 2).charged("cpu", "3");
    assert_eq!(team.pods(running).len(), 1);
    team.delete("Pod", "old");
    team.hold(&team.pod("new", "1"), "Quota");

    let forced = json!({"gracePeriodSeconds": 0});
    lab.api.call("DELETE", &lab.api.path("Pod", team.ns, "old"), "application/json", &forced).ok();
    team.runs("new");
}

pub fn a_shared_device_is_charged_once(lab: &Lab) {
    const CLASS: &str = "shared.example.com";
    add_devices(lab, CLASS, 8);
    let team = Team::new(lab, "shared-device", json!({"quota": {device_key(CLASS): 2}}));
    team.add(&team.object("resource.k8s.io/v1", "ResourceClaim", "pair", claim_spec(CLASS, 2)));
    team.claim_template("single", claim_spec(CLASS, 1));
    for name in ["a", "b"] {
        team.run(&claiming(team.pod(name, "1"), "resourceClaimName", "pair"));
    }
    team.charged(&device_key(CLASS), "2");
    team.finish("a");
    assert_says(&team.hold(&claiming(team.pod("c", "1"), "resourceClaimTemplateName", "single"), "Quota"), &[CLASS]);
    team.finish("b");
    team.runs("c");
    team.charged(&device_key(CLASS), "1");
}

pub fn a_claim_is_awaited_uncharged(lab: &Lab) {
    const CLASS: &str = "late.example.com";
    add_devices(lab, CLASS, 8);
    let team = Team::new(lab, "late-claim", json!({"quota": {"cpu": 1, device_key(CLASS): 4}, "overtakeFor": "0s"}));
    let early = claiming(team.pod("early", "1"), "resourceClaimName", "either");
    assert_says(&team.hold(&early, "ClaimMissing"), &["either"]);
    team.run(&team.pod("plain", "1"));
    team.finish("plain");

    let option = |name, count| json!({"name": name, "deviceClassName": CLASS, "count": count});
    let request = json!({"name": "device", "firstAvailable": [option("few", 1), option("many", 3)]});
    team.add(&team.object(
        "resource.k8s.io/v1",
        "ResourceClaim",
        "either",
        json!({"devices": {"requests": [request]}}),
    ));
    team.runs("early");
    team.charged(&device_key(CLASS), "3");
}

//! The two ways in which a namespace can take pods while no replica runs.

use lab::{Api, Lab, Options, Reply, Value, assert_says, build, build::Edit, documents, items, json, succeed, text};

use super::{lab_with_a_node, neighbours::as_restored};
use crate::{
    cli::{doctor::finds, expect},
    harness::{eventually, roomy_node},
    team::{GATE, Team, is_gated, lift_gates, running},
};

const ARRIVAL: &str = "stallgate.dev/arrival";
const LONG_AGO: &str = "2001-01-01T00:00:00Z";

/// As if it had waited for years in a queue that does not exist, and had been released.
fn forged(pod: Value) -> Value {
    pod.label(GATE, "nowhere").pod_annotation(ARRIVAL, LONG_AGO).pod_annotation("stallgate.dev/released-at", LONG_AGO)
}

/// Valid pods whose reviews are past our limits, each with the words that name its limit.
pub fn oversized(team: Team) -> [(Value, &'static str); 2] {
    let with_args = |args: Value| {
        let mut pod = team.pod("oversized", "1");
        pod["spec"]["containers"][0]["args"] = args;
        pod
    };
    // The API server escapes each of these as six bytes.
    [(with_args(json!(["<".repeat(1_300_000)])), "7 MiB"), (with_args(json!(vec![""; 210_000])), "200000 JSON values")]
}

#[test]
fn a_best_effort_namespace_takes_pods_during_an_outage_and_is_strict_otherwise() {
    let lab = lab_with_a_node();
    let replica = lab.start_stallgate(&[]);
    lab.namespace("shop", json!({"stallgate.dev/enabled": "best-effort"}));
    lab.queue("shop", "default", json!({"quota": {"cpu": 2}}));
    let (team, tenant) = (Team { lab: &lab, ns: "shop" }, lab.tenant("ann", "edit", "shop"));
    team.run(&team.pod("first", "1"));
    team.hold(&team.pod("large", "2"), "Quota");
    is_as_strict_as_true(team, &tenant);

    replica.kill();
    for pod in [team.pod("during", "1"), forged(team.pod("forged", "1"))] {
        team.runs(text(&tenant.create(&pod).ok()["metadata"]["name"]));
    }
    tenant.create(&build::job(team.ns, "job", 1, "1")).refused(500);
    let resize = json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "9"}}}]}});
    // A kubelet that can resize reports what each container has.
    let has = json!({"requests": {"cpu": "1", "memory": "16Mi"}});
    team.patch(
        "Pod",
        "first/status",
        json!([{"op": "add", "path": "/status/containerStatuses/0/resources", "value": has}]),
    );
    lab.api.strategic_patch("Pod", team.ns, "first/resize", &resize).refused(500);
    tenant.patch("Pod", team.ns, "large", &lift_gates()).refused(403);

    lab.start_stallgate(&[]);
    team.charged("cpu", "3");
    assert_eq!(team.get("Queue", "default")["status"]["bypassed"], 2);
    for name in ["during", "forged"] {
        assert_says(&team.event(name, "Bypassed"), &["without queueing", "charged"]);
    }
    finds(&lab, || lab.cli(&["doctor"]), ["queues", "warning", "2 running pods started without queueing", ""]);
    ["first", "during"].into_iter().for_each(|name| team.finish(name));
    team.charged("cpu", "1");
    team.waits("large", "Quota");
    team.finish("forged");
    team.runs("large");
    assert!(lab.events(team.ns, "first").iter().all(|event| event["reason"] != "Bypassed"));
}

fn is_as_strict_as_true(team: Team, tenant: &Api) {
    team.refuses(&team.pod("huge", "3"), &["can never fit"]);
    team.refuses(&team.pod("pinned", "1").pod_spec(json!({"nodeName": "node"})), &["nodeSelector"]);
    for (pod, limit) in oversized(team) {
        assert_says(&tenant.create(&pod).refused(403), &["cannot judge this pod", limit]);
    }
    assert_says(&tenant.patch("Pod", team.ns, "large", &lift_gates()).refused(403), &["stallgate-guard"]);
    finds(team.lab, || team.lab.cli(&["doctor"]), ["fence", "ok", "refused in a dry run", ""]);
}

#[test]
fn an_admission_policy_holds_pods_during_an_outage_and_the_leader_judges_them() {
    let lab = Lab::start(Options { mutating_policies: true, ..crate::options() });
    lab.add_node(roomy_node());
    let manifests =
        succeed(&mut lab.cli(&["install", "--image", "example.com/stallgate", "--outage", "hold", "--dry-run"]));
    lab.install_objects(documents(&manifests).into_iter().filter(|object| object["kind"] != "Deployment"));
    let replica = lab.start_stallgate(&[]);
    let team = Team::new(&lab, "team", json!({"quota": {"cpu": 2}, "maxRunTime": "1h"}));
    lab.queue(team.ns, "gpu", json!({"selector": {"matchLabels": {"kind": "gpu"}}, "quota": {"cpu": 1}}));
    let (tenant, restored) = (lab.tenant("ann", "edit", team.ns), Team::without_queue(&lab, "restored"));
    let owned = Team::with_cpus(&lab, "owned", 4);
    lab.queue(owned.ns, "serving", json!({}));
    owned.add(&owned.app("Deployment", "before", json!({})));
    owned.has(1, running);
    team.run(&team.pod("first", "1"));
    team.hold(&team.pod("early", "2"), "Quota");
    team.refuses(&team.pod("huge", "3"), &["can never fit"]);

    replica.kill();
    let probe = || tenant.dry_run().create(&team.pod("probe", "1"));
    eventually(&lab, "the policy holds pods", probe, Reply::is_ok);
    let pushy = forged(team.pod("pushy", "2")).label(GATE, "default");
    let other_gate = json!({"schedulingGates": [{"name": "example.com/other"}]});
    let mut unstated = team.pod("unstated", "1");
    unstated["spec"]["containers"][0]["resources"] = json!({});
    for pod in [
        pushy,
        forged(team.pod("selected", "1")).label("kind", "gpu"),
        team.pod("other", "1").pod_spec(other_gate),
        team.pod("huge", "3"),
        unstated,
    ] {
        let stored = tenant.create(&pod).ok();
        let marks = &stored["metadata"]["annotations"];
        assert!(
            is_gated(&stored) && marks[ARRIVAL].is_null() && marks["stallgate.dev/released-at"].is_null(),
            "{stored}"
        );
    }
    assert_eq!(items(&team.get("Pod", "other")["spec"]["schedulingGates"]).len(), 2);
    restored.add(&as_restored(&team.get("Pod", "first"), restored.ns));
    tenant.create(&team.pod("pinned", "1").pod_spec(json!({"nodeName": "roomy"}))).refused(403);
    tenant.create(&build::job(team.ns, "job", 1, "1")).refused(500);
    finds(&lab, || lab.cli(&["doctor"]), ["webhooks", "problem", "are only held", ""]);
    owned.add(&owned.app("Deployment", "web", json!({})).label(GATE, "serving"));
    owned.has(1, |pod| pod.gated);

    lab.start_stallgate(&["--shutdown-delay=0s"]);
    owned.has(1, |pod| running(pod) && pod.label(GATE) == Some("serving"));
    team.runs("selected");
    assert_eq!(team.get("Pod", "selected")["metadata"]["labels"][GATE], "gpu");
    assert_says(&team.waits("unstated", "Inadmissible"), &["requests.cpu"]);
    team.waits("huge", "NeverFits");
    restored.waits("first", "QueueMissing");
    ["first", "early"].into_iter().for_each(|name| team.finish(name));
    team.runs("pushy");
    assert_eq!(team.order(), ["first", "selected", "early", "pushy"]);
    assert_eq!(team.get("Pod", "pushy")["spec"]["activeDeadlineSeconds"], 3600);

    lab.stop(&lab.leader());
    let report =
        expect(&mut lab.cli(&["uninstall", "--yes"]), 0, &["deleted mutatingadmissionpolicies/stallgate-hold"]);
    assert!(report.starts_with("deleted mutatingadmissionpolicybindings/"), "{report}");
    team.run(&team.pod("after", "1"));
    assert!(running(&team.runs("unstated")));
}

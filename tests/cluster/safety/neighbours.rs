//! Other software in the cluster: someone else's webhooks, a restore, Windows nodes, and backup pods.

use std::net::{Ipv4Addr, TcpListener};

use lab::{Api, Lab, NAMESPACE, NodeSpec, Reply, Stats, Value, assert_says, build, build::Edit, json, text};

use super::lab_with_a_node;
use crate::{
    cli::{doctor::finds, expect},
    harness::{eventually, roomy_node, scenarios, start},
    team::{ADMITTED, Team, running, waiting},
};

const THEIRS: &str = "ValidatingWebhookConfiguration";

/// A webhook on updates in one namespace. Its port takes connections and never answers.
fn add_sick_webhook(lab: &Lab, namespace: &str, resource: &str, port: u16, settings: Value) {
    let rule = json!({"operations": ["UPDATE"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": [resource]});
    let webhook = json!({"name": format!("{namespace}.example.com"), "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": {"url": format!("https://127.0.0.1:{port}/")}, "rules": [rule],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}});
    let configuration = build::object("admissionregistration.k8s.io/v1", THEIRS, "", namespace);
    lab.api.create(&configuration.merge(json!({"webhooks": [webhook.merge(settings)]}))).ok();
}

#[test]
fn releases_get_past_a_slow_webhook_and_a_broken_one_is_reported() {
    let (lab, silent) = (lab_with_a_node(), TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    let leader = lab.start_stallgate(&[]);
    let (slow, broken) = (Team::with_cpus(&lab, "slow", 2), Team::with_cpus(&lab, "broken", 2));
    // As a sick Gatekeeper does, it also holds up every renewal of the Lease.
    for (namespace, resource) in [(slow.ns, "pods"), (NAMESPACE, "leases")] {
        let settings = json!({"failurePolicy": "Ignore", "timeoutSeconds": 3});
        add_sick_webhook(&lab, namespace, resource, silent.local_addr().unwrap().port(), settings);
    }
    add_sick_webhook(&lab, broken.ns, "pods", lab.port(), json!({"failurePolicy": "Fail"}));
    broken.add(&broken.pod("probe", "1m").pod_spec(json!({"schedulingGates": [{"name": "example.com/other"}]})));
    let update = || lab.api.dry_run().patch("Pod", broken.ns, "probe", &json!({"metadata": {"labels": {"a": "b"}}}));
    eventually(&lab, "their webhooks are called", update, |reply| reply.code == 500);
    broken.delete("Pod", "probe");

    lab.scenarios(&[
        ("slow", &|| {
            (0..3).for_each(|index| drop(slow.add(&slow.pod(&format!("pod-{index}"), "1"))));
            slow.has(2, running);
        }),
        ("broken", &|| it_is_reported_wherever_users_look(broken)),
    ]);
    assert!(leader.log().contains("a release keeps failing") && !leader.log().contains("lost the lease"));
    let lease = || lab.api.get("Lease", NAMESPACE, "stallgate").ok();
    assert_eq!(lease()["metadata"]["annotations"]["stallgate.dev/release-timeout"], "8s");
    finds(&lab, || lab.cli(&["doctor"]), ["releases", "warning", "each now gets 8s", "slow.example.com"]);

    for name in [broken.ns, NAMESPACE] {
        lab.api.delete(THEIRS, "", name).ok();
    }
    broken.runs("stuck");
    broken.until("Queue", "default", "is well again", |queue| {
        queue["status"]["running"] == 1 && queue["status"]["warnings"].is_null()
    });

    let former = lease()["spec"]["holderIdentity"].take();
    leader.kill();
    lab.start_stallgate(&[]);
    broken.run(&broken.pod("next", "1"));
    let time = |value: &Value| text(value).parse::<jiff::Timestamp>().unwrap();
    let (taken, marks) = (lease(), broken.get("Pod", "next")["metadata"]["annotations"].take());
    let waited = time(&marks["stallgate.dev/released-at"]).duration_since(time(&taken["spec"]["acquireTime"]));
    assert!(taken["spec"]["holderIdentity"] != former && waited.as_secs() >= 8, "the successor waited only {waited:#}");
    assert_eq!(slow.peak(), 2.0);
}

fn it_is_reported_wherever_users_look(team: Team) {
    let (lab, theirs) = (team.lab, "broken.example.com");
    assert_says(&team.hold(&team.pod("stuck", "1"), "ReleaseFailing"), &["keeps failing", theirs]);
    assert_says(&team.event("stuck", "ReleaseFailing"), &[theirs]);
    let status = team
        .until("Queue", "default", "names the failure", |queue| queue["status"]["head"]["reason"] == "ReleaseFailing");
    assert_eq!([&status["status"]["running"], &status["status"]["waiting"]], [0, 1]);
    expect(&mut lab.cli(&["why", "pod/stuck", "-n", team.ns]), 0, &["ReleaseFailing", theirs]);
    expect(&mut lab.cli(&["queues", "-n", team.ns]), 0, &["1 pod cannot be released", theirs]);
    finds(lab, || lab.cli(&["doctor"]), ["releases", "problem", "broken/stuck", theirs]);
    assert_eq!(lab.leader().metric("stallgate_queue_blocked", &[("namespace", team.ns)]), 1.0);
}

#[test]
fn it_stays_right_beside_other_software() {
    let lab = start(
        crate::options(),
        [roomy_node().taint("example.com/queues", "PreferNoSchedule").label("kubernetes.io/arch", "arm64")],
    );
    scenarios!(lab, [a_restore_lets_no_backlog_out, a_reason_is_written_again, windows_is_no_refuge]);
}

/// What a backup tool makes of a pod.
pub fn as_restored(pod: &Value, namespace: &str) -> Value {
    let of = |field: &str| &pod["metadata"][field];
    let metadata =
        json!({"name": of("name"), "namespace": namespace, "labels": of("labels"), "annotations": of("annotations")});
    let spec = pod["spec"].clone().merge(json!({"nodeName": null}));
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

fn a_restore_lets_no_backlog_out(lab: &Lab) {
    let (old, new) = (Team::with_cpus(lab, "backed-up", 2), Team::without_queue(lab, "restored"));
    (0..12).for_each(|index| {
        drop(old.add(&old.pod(&format!("pod-{index:02}"), "1").node_selector("kubernetes.io/arch", "arm64")))
    });
    old.has(2, running);
    for (index, pod) in old.list("Pod").iter().enumerate() {
        // Half of them come when another Queue has been restored, and theirs has not.
        if index == 6 {
            lab.queue(new.ns, "another", json!({}));
        }
        let made = lab.api.create(&as_restored(pod, new.ns));
        assert_says(&made.warnings.concat(), &["waits until that Queue exists"]);
    }
    for name in ["pod-00", "pod-11"] {
        new.waits(name, "QueueMissing");
    }
    lab.queue(new.ns, "default", json!({"quota": {"cpu": 2}}));
    new.has(2, running);
    new.waits("pod-11", "Quota");
    assert_eq!((new.peak(), new.pods(waiting).len()), (2.0, 10));
}

fn a_reason_is_written_again(lab: &Lab) {
    let team = Team::new(lab, "unwritten", json!({"state": "Paused"}));
    team.add(&team.pod("probe", "1"));
    let probe = |api: &Api| api.patch("Pod", team.ns, "probe/status", &json!({"status": {"message": "a"}}));
    team.obstruct("", "pods/status", "true", probe);
    team.add(&team.pod("pod", "1"));
    lab.wait_until("the write of its reason has failed", 60, || {
        lab.leader().log().contains("unwritten/pods/pod/status")
    });
    assert!(build::condition(&team.get("Pod", "pod"), ADMITTED).is_null());
    team.clear_obstruction();
    team.waits("pod", "QueuePaused");
    assert_eq!(lab.events(team.ns, "pod").iter().filter(|event| event["reason"] == "QueuePaused").count(), 1);
}

fn windows_is_no_refuge(lab: &Lab) {
    let gate = json!({"grace": "1s", "clearAfter": "1s", "maxClosed": "100%"});
    lab.api.apply(&build::pressure_policy("all", json!({"mode": "Enforce", "gate": gate}))).ok();
    let node = |name, os, stats| {
        lab.add_node(
            NodeSpec::new(name).label("kubernetes.io/os", os).label("kubernetes.io/arch", "amd64").stats(stats),
        )
    };
    let windows =
        ["windows-a", "windows-b"].map(|name| node(name, "windows", Stats::recorded("summary-gate-off.json")));
    windows.iter().for_each(|node| assert_says(&lab.wait_for_verdict(node, "Unknown"), &["does not run Linux"]));
    let linux = ["linux-a", "linux-b"].map(|name| node(name, "linux", Stats::memory_stall(9.0)));
    let closed = lab.wait_for("one is closed, and the guard holds the other open", 60, || {
        linux.iter().find(|node| node.verdict().1.contains("the fleet guard holds it open"))?;
        linux.iter().find(|node| node.is_closed())
    });
    assert_eq!((linux.iter().filter(|node| node.is_closed()).count(), windows[0].polls()), (1, 0));
    let findings = finds(lab, || lab.cli(&["doctor"]), ["psi", "ok", "do not run Linux", ""]);
    assert!(!lab::items(&findings).iter().any(|it| it["check"] == "psi" && it["level"] != "ok"), "{findings:#}");

    // The two ways in that docs/relief.md gives a backup or debug pod.
    let pinned = |name| build::pod("default", name, "1").pod_spec(json!({"nodeName": closed.name}));
    let refusal =
        eventually(lab, "a pinned pod is refused", || lab.api.dry_run().create(&pinned("backup")), |it| !it.is_ok());
    assert_says(
        &refusal.message(),
        &["tolerate stallgate.dev/stalled", &format!("stallgate open node/{}", closed.name)],
    );
    let tolerations = json!([{"key": "stallgate.dev/stalled", "operator": "Exists"}]);
    lab.place(&pinned("debug").pod_spec(json!({"tolerations": tolerations})));
    expect(&mut lab.cli(&["open", &format!("node/{}", closed.name), "--for", "1h"]), 0, &[]);
    eventually(lab, "the node is open to it", || lab.api.create(&pinned("backup")), Reply::is_ok);
}

//! `doctor`.

use std::process::Command;

use base64::{Engine, prelude::BASE64_STANDARD};
use lab::{Lab, NAMESPACE, NodeSpec, Stats, Value, build, build::Edit, items, json, pki::Authority, text};

use super::{expect, report};

/// Whether there is a finding of that check and level, whose message and fix hold those phrases.
fn has(findings: &Value, [check, level, message, fix]: [&str; 4]) -> bool {
    items(findings).iter().any(|it| {
        it["check"] == check
            && it["level"] == level
            && text(&it["message"]).contains(message)
            && text(&it["fix"]).contains(fix)
    })
}

/// Asks again until it does, as the API server follows its admission settings by watches. Gives all the findings.
#[track_caller]
pub fn finds(lab: &Lab, doctor: impl Fn() -> Command, wanted: [&str; 4]) -> Value {
    lab.wait_for(&format!("doctor finds {wanted:?}"), 30, || {
        let findings = report(&mut doctor());
        eprintln!("doctor: {findings}");
        has(&findings, wanted).then_some(findings)
    })
}

/// The smallest stand-in for Kueue's own definition.
fn local_queues() -> Value {
    let version =
        json!({"name": "v1beta2", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let names = json!({"kind": "LocalQueue", "plural": "localqueues"});
    let spec = json!({"group": "kueue.x-k8s.io", "scope": "Namespaced", "names": names, "versions": [version]});
    build::object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", "localqueues.kueue.x-k8s.io")
        .merge(json!({"spec": spec}))
}

pub fn finds_each_fault(lab: &Lab) {
    let blind = NodeSpec::new("blind").taint("example.com/none", "NoSchedule");
    let blind = lab.add_node(blind.stats(Stats::recorded("summary-psi-disabled.json")));
    lab.api.patch("Node", "", "blind/status", &json!({"status": {"nodeInfo": {"kernelVersion": "5.4.0-9"}}})).ok();
    lab.namespace("forgotten", json!({}));
    lab.api.create(&build::queue("forgotten", "default", json!({}))).ok();
    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "c"}]}});
    let agent = json!({"spec": {"selector": {"matchLabels": {"a": "b"}}, "template": template}});
    lab.api
        .create(&build::object("apps/v1", "DaemonSet", "forgotten", "agent").merge(agent).node_selector("no", "node"))
        .ok();
    lab.enabled_namespace("clash");
    lab.api.create(&build::queue("clash", "default", json!({}))).ok();
    lab.api
        .create(&build::object("v1", "ResourceQuota", "clash", "old").merge(json!({"spec": {"hard": {"cpu": 4}}})))
        .ok();
    lab.api.create(&local_queues()).ok();
    let theirs = build::object("kueue.x-k8s.io/v1beta2", "LocalQueue", "clash", "q");
    let path = "/apis/kueue.x-k8s.io/v1beta2/namespaces/clash/localqueues";
    lab.wait_until("LocalQueues are served", 30, || lab.api.call("POST", path, "application/json", &theirs).is_ok());
    lab.wait_until("the node is judged", 60, || blind.verdict().0 == "Unknown");

    let findings = report(&mut lab.cli(&["doctor"]));
    lab::assert_released_keys("doctor", std::slice::from_ref(&findings));
    for (check, level, message, fix) in [
        ("psi", "problem", "blind: the kubelet's PSI is all zero", "psi=1"),
        ("queues", "problem", "forgotten is not enabled", "kubectl label namespace forgotten"),
        ("queues", "problem", "ResourceQuota old", "move cpu"),
        ("kueue", "problem", "LocalQueues in clash", "one of the two"),
        ("daemonsets", "problem", "forgotten/agent", "stallgate.dev/stalled"),
        ("memory-qos", "warning", "blind (5.4.0-9)", "MemoryQoS"),
    ] {
        assert!(has(&findings, [check, level, message, fix]), "no {level} about {message:?} in {findings:#}");
    }
    expect(&mut lab.cli(&["doctor"]), 1, &["PROBLEM", "fix: "]);
}

pub fn finds_the_guards_that_are_gone(lab: &Lab) {
    const POLICY: &str = "ValidatingAdmissionPolicy";
    const BINDING: &str = "ValidatingAdmissionPolicyBinding";
    // The test pod goes to the first enabled namespace by name.
    lab.enabled_namespace("a-probed");
    let doctor = || lab.cli(&["doctor"]);
    let select = |selector: Value| {
        let patch = json!([{"op": "add", "path": "/webhooks/0/objectSelector", "value": selector}]);
        lab.api.patch("MutatingWebhookConfiguration", "", "stallgate", &patch).ok();
    };
    let delete = |name| [POLICY, BINDING].map(|kind| lab.api.delete(kind, "", name).ok());

    select(json!({"matchLabels": {"no": "pod"}}));
    delete("stallgate-guard");
    lab.api.patch(BINDING, "", "stallgate-fence", &json!({"spec": {"validationActions": ["Audit"]}})).ok();
    let findings = finds(lab, doctor, ["webhooks", "problem", "lacks the scheduling gate", "selects a-probed"]);
    for message in ["missing: stallgate-guard", "no binding enforces stallgate-fence"] {
        assert!(has(&findings, ["policies", "problem", message, "kubectl apply"]), "{findings:#}");
    }
    the_repair_spares_the_deployment(lab, &findings);
    delete("stallgate-backstop");
    finds(lab, doctor, ["webhooks", "problem", "a-probed do not get the gate", "selects a-probed"]);

    select(json!({}));
    lab.install();
    let findings = finds(lab, doctor, ["webhooks", "ok", "reaches /mutate", ""]);
    assert!(has(&findings, ["policies", "ok", "are bound", ""]), "{findings:#}");
}

/// Applying the Deployment would reset its image and flags.
fn the_repair_spares_the_deployment(lab: &Lab, findings: &Value) {
    let fix = text(&items(findings).iter().find(|it| it["check"] == "policies").unwrap()["fix"]);
    let command = fix.split('`').find(|part| part.starts_with("kubectl")).unwrap();
    let command = command.replace("FILE", "manifests/install.yaml");
    assert!(include_str!("../../../docs/install.md").contains(&command), "the manual lacks: {command}");
    let args: Vec<_> = command.split(' ').skip(1).chain(["--dry-run=client", "-o", "name"]).collect();
    let applied = expect(lab.kubectl(&args).current_dir(lab::repository()), 0, &["/stallgate-guard\n", "/queues."]);
    assert!(!applied.contains("deployment"), "{applied}");
}

pub fn reads_the_certificate_in_service(lab: &Lab) {
    let doctor = || lab.cli(&["doctor"]);
    let mounting = Lab::manifest("certs/install-cert-manager.yaml").into_iter().find(|it| it["kind"] == "Deployment");
    lab.api.create(&mounting.unwrap().merge(json!({"spec": {"replicas": 0}}))).ok();
    finds(lab, doctor, ["certificate", "problem", "no Secret stallgate-system/stallgate-serving", "cert-manager"]);

    let issuer = Authority::new("issuer");
    let chain = issuer.issue_until(&["stallgate"], 2020).cert + &issuer.pem;
    let data = json!({"data": {"tls.crt": BASE64_STANDARD.encode(chain)}});
    lab.api.create(&build::object("v1", "Secret", NAMESPACE, "stallgate-serving").merge(data)).ok();
    finds(lab, doctor, ["certificate", "problem", "serving certificate expired at 2020", "renew"]);

    for command in [
        "create serviceaccount auditor -n a-probed",
        "create clusterrole auditor --verb=get --resource=deployments,mutatingwebhookconfigurations,validatingwebhookconfigurations",
        "create clusterrolebinding auditor --clusterrole=auditor --serviceaccount=a-probed:auditor",
    ] {
        expect(&mut lab.kubectl(&command.split(' ').collect::<Vec<_>>()), 0, &[]);
    }
    let auditor = lab.kubeconfig_with("auditor", &lab.token("a-probed", "auditor"));
    let doctor = || lab.cli(&["doctor", "--kubeconfig", &auditor]);
    let findings = finds(lab, doctor, ["certificate", "skipped", "cannot get resource \"secrets\"", ""]);
    assert!(has(&findings, ["certificate", "ok", "caBundle is valid", ""]), "{findings:#}");
    lab.api.delete("Deployment", NAMESPACE, "stallgate").ok();
}

//! `install`, from the first one to an upgrade. The lab runs no containers, so a replica is started by hand beside it.

use lab::{Lab, Launch, NAMESPACE, NodeSpec, Value, assert_says, items, json, pki::Authority, text};

use super::expect;

const IMAGE: &str = "example.com/stallgate:1";

fn container(lab: &Lab) -> Value {
    lab.api.get("Deployment", NAMESPACE, "stallgate").body["spec"]["template"]["spec"]["containers"][0].take()
}

/// Runs `install` to its end, with a replica that has the Deployment's flags about kubelets. Gives its exit code and its output.
fn install(lab: &Lab, name: &str, args: &[&str]) -> (i32, String) {
    lab.replicas().iter().for_each(|replica| lab.stop(replica));
    // The API server refuses a webhook that has both the lab's URL and a Service.
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        lab.api.delete(kind, "", "stallgate");
    }
    let command = lab.spawn(name, &mut lab.cli(&[&["install"], args].concat()));
    lab.wait_until("the manifests are applied", 60, || command.log().contains("waiting for the replicas"));
    // `install` goes on when the Deployment's pods are ready, and they wait for a node.
    lab.point_webhooks_at_service();
    let flags = container(lab)["args"].take();
    let flags: Vec<_> = items(&flags).iter().map(text).filter(|flag| flag.starts_with("--kubelet")).collect();
    lab.launch(&Launch::new(&[&["--shutdown-delay=0s", "--poll-interval=500ms"], &flags[..]].concat()));
    let cordon = |is_on| lab.api.patch("Node", "", "kind", &json!({"spec": {"unschedulable": is_on}})).ok();
    cordon(false);
    let status = lab.wait_for("install ends", 120, || command.exit_status());
    cordon(true);
    (status.code().unwrap(), command.log())
}

#[test]
fn install_finds_self_signed_kubelets_and_an_upgrade_keeps_what_was_chosen() {
    let lab = Lab::start(crate::options());
    let node = lab.add_node(NodeSpec::new("kind").certificate(Authority::new("kind").issue(&["kind"])));
    lab.api.patch("Node", "", "kind", &json!({"spec": {"unschedulable": true}})).ok();
    expect(&mut lab.cli(&["install"]), 1, &["not installed yet", "--image"]);
    if lab.minor_version() < 36 {
        expect(
            &mut lab.cli(&["install", "--image", IMAGE, "--outage", "hold"]),
            1,
            &["MutatingAdmissionPolicy", "1.36"],
        );
    }
    expect(&mut lab.cli(&["install", "--image", IMAGE, "--dry-run"]), 0, &["kind: Deployment", IMAGE]);
    assert_eq!(lab.api.get("Namespace", "", NAMESPACE).code, 404);
    expect(
        &mut lab.cli(&["install", "--image", IMAGE, "--timeout", "5s"]),
        1,
        &["not ready after 5s", "Unschedulable"],
    );

    let (code, output) = install(&lab, "first", &["--image", IMAGE]);
    assert_says(
        &output,
        &["PROBLEM", "cannot be verified: kind", "serverTLSBootstrap", "could forge", "commands in any pod"],
    );
    assert!(code == 1 && node.tokens().is_empty() && !container(&lab).to_string().contains("insecure"), "{output}");

    let mine = json!([{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--stale-after=3m"}]);
    lab.api.patch("Deployment", NAMESPACE, "stallgate", &mine).ok();
    let (code, output) = install(&lab, "chosen", &["--kubelet-access", "insecure"]);
    assert!(code == 0 && output.contains("1 of 1 node report PSI"), "{output}");
    assert_eq!(container(&lab)["image"], IMAGE);

    lab.api.delete("ValidatingAdmissionPolicy", "", "stallgate-guard").ok();
    let (code, output) = install(&lab, "upgrade", &["--image", "example.com/stallgate:2"]);
    assert!(code == 0 && output.contains("0 problems"), "{output}");
    assert_says(&container(&lab).to_string(), &["stallgate:2", "--kubelet-insecure-tls", "--stale-after=3m"]);
}

//! The chart under Helm itself, from install to the hook that cleans up.

use lab::{Lab, NAMESPACE, assert_says, items, json, programs, repository, succeed, text};

use crate::{
    cli::expect,
    harness::roomy_node,
    team::{Team, running},
};

const HOOK: &str = "stallgate-uninstall";

#[test]
fn helm_installs_it_and_uninstalls_it_stranding_nothing() {
    let Some(helm) = programs::find("helm") else {
        return lab::notice("SKIPPED the Helm install: helm is not on PATH");
    };
    let lab = Lab::start(crate::options());
    let node = lab.add_node(roomy_node());
    let helm = |args: &[&str]| {
        let mut command = lab.command(&helm, args);
        let process = lab.spawn(&format!("helm-{}", args[0]), command.args(["--namespace", NAMESPACE]));
        move || process.exit_status().map(|status| assert!(status.success(), "{}", process.log()))
    };
    let chart = repository().join("manifests/chart").display().to_string();
    // As in docs/install.md: one command installs, upgrades and repairs, and what was set before stays.
    let command = ["upgrade", "--install", "stallgate", &chart, "--create-namespace", "--reset-then-reuse-values"];
    let settings = ["--set", "image.repository=example.com/stallgate", "--set", "kubelet.access=insecure"];
    lab.wait_for("helm installs", 120, helm(&[&command[..], &settings].concat()));
    lab.api.delete("ValidatingAdmissionPolicy", "", "stallgate-guard").ok();
    lab.wait_for("helm upgrades", 120, helm(&command));
    lab.api.get("ValidatingAdmissionPolicy", "", "stallgate-guard").ok();
    let deployment = lab.api.get("Deployment", NAMESPACE, "stallgate").ok();
    assert_says(&deployment["spec"].to_string(), &["example.com/stallgate:", "--kubelet-insecure-tls"]);
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        let annotations = &lab.api.get(kind, "", "stallgate").ok()["metadata"]["annotations"];
        assert_eq!(annotations["admissions.enforcer/disabled"], "true", "AKS would edit the {kind}");
    }
    expect(&mut lab.cli(&["install"]), 1, &["the Helm release stallgate owns", "helm upgrade"]);
    lab.point_webhooks_at_service();
    let ours = Team { lab: &lab, ns: NAMESPACE };
    ours.has(2, running);
    let replica = lab.start_stallgate(&["--shutdown-delay", "0s"]);
    let team = Team::with_cpus(&lab, "team", 1);
    team.run(&team.pod("first", "1"));
    team.hold(&team.pod("second", "1"), "Quota");
    lab.stop(&replica);
    let stalled = json!([{"key": "stallgate.dev/stalled", "effect": "NoSchedule"}]);
    team.patch("Node", &node.name, json!({"spec": {"taints": stalled}}));

    // The lab runs no containers, so run the hook's command here, with the hook's account.
    let uninstalled = helm(&["uninstall", "stallgate"]);
    let hook = ours.has(1, |pod| running(pod) && pod.name.starts_with(HOOK)).remove(0);
    let spec = &ours.get("Pod", &hook.name)["spec"];
    let args: Vec<_> = items(&spec["containers"][0]["args"]).iter().map(text).collect();
    let kubeconfig = lab.kubeconfig_with(HOOK, &lab.token(NAMESPACE, text(&spec["serviceAccountName"])));
    succeed(lab.cli(&args).env("KUBECONFIG", kubeconfig));
    ours.finish(&hook.name);
    lab.wait_for("helm uninstalls", 120, uninstalled);

    team.runs("second");
    team.run(&team.pod("third", "1"));
    team.get("Queue", "default");
    for kind in ["ClusterRole", "ClusterRoleBinding", "ValidatingAdmissionPolicy", "MutatingWebhookConfiguration"] {
        let names: Vec<_> = team.list(kind).iter().map(|object| object["metadata"]["name"].to_string()).collect();
        assert!(!names.iter().any(|name| name.contains("stallgate")), "{kind}: {names:?}");
    }
}

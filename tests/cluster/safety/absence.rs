//! A cluster without a running stallgate: after a crash, and after an uninstall.

use lab::{Lab, NAMESPACE, NodeSpec, Stats, build, build::Edit, json, succeed};

use super::{CONFIGURATIONS, lab_with_a_node};

#[test]
fn with_no_replica_alive_the_cluster_can_still_start_one() {
    let lab = Lab::start(crate::options());
    lab.install_objects(Lab::manifest("manifests/install.yaml"));
    let replica = lab.start_stallgate(&[]);
    lab.use_extender();
    lab.enabled_namespace("managed");
    lab.namespace("audited", json!({"stallgate.dev/enabled": "audit"}));
    // A careless label must not put either under a webhook that fails closed.
    for namespace in ["kube-system", NAMESPACE] {
        lab.api
            .patch("Namespace", "", namespace, &json!({"metadata": {"labels": {"stallgate.dev/enabled": "true"}}}))
            .ok();
    }
    lab.api.create(&build::pod("managed", "released", "1")).ok();
    lab.wait_for_pod("managed", "released", "is released, with no node to run on", |pod| !pod.gated);
    lab.queue("managed", "default", json!({"state": "Paused"}));
    lab.api.create(&build::pod("managed", "gated", "1")).ok();
    replica.kill();

    let closed = |name| NodeSpec::new(name).taint("stallgate.dev/stalled", "NoSchedule");
    for name in ["a", "b"] {
        lab.add_node(closed(name).taint("stallgate.dev/pressured", "PreferNoSchedule"));
    }
    for replicas in [0, 2] {
        lab.api.patch("Deployment", NAMESPACE, "stallgate", &json!({"spec": {"replicas": replicas}})).ok();
        lab.wait_until(&format!("stallgate has {replicas} pods, all running"), 60, || {
            let existing = lab.pods.count(NAMESPACE, |pod| !pod.deleted);
            [existing, lab.pods.count(NAMESPACE, |pod| pod.phase == "Running" && !pod.deleted)] == [replicas; 2]
        });
    }
    // As a network plugin's pods and kube-proxy's do, it tolerates every taint.
    lab.place(&build::pod("kube-system", "agent", "1").pod_spec(json!({"tolerations": [{"operator": "Exists"}]})));

    lab.add_node(NodeSpec::new("open"));
    lab.wait_for_pod("managed", "released", "runs", |pod| pod.phase == "Running");
    for namespace in ["kube-system", "default", "audited"] {
        assert_eq!(lab.place(&build::pod(namespace, "plain", "1")), "open");
    }
    let refusal = lab.api.create(&build::pod("managed", "new", "1")).refused(500);
    assert!(refusal.contains("stallgate.dev"), "quota fails closed, and the error says whose: {refusal}");

    lab.api.delete("Namespace", "", "managed").ok();
    lab.wait_until("its gated and running pods are gone", 60, || lab.pods.count("managed", |pod| !pod.deleted) == 0);
}

#[test]
fn uninstall_leaves_nothing_and_a_new_install_releases() {
    let lab = lab_with_a_node();
    let stalled = NodeSpec::new("stalled").taint("example.com/theirs", "NoSchedule").stats(Stats::memory_stall(9.0));
    let stalled = lab.add_node(stalled);
    lab.api.apply(&build::pressure_policy("all", json!({"mode": "Enforce", "gate": {"grace": "1s"}}))).ok();
    let fill_a_queue = |namespace: &str| {
        lab.enabled_namespace(namespace);
        lab.queue(namespace, "default", json!({"quota": {"cpu": 1}}));
        lab.place(&build::pod(namespace, "running", "1"));
        lab.api.create(&build::pod(namespace, "waiting", "1")).ok();
        lab.wait_until("the second pod is told why it waits", 30, || {
            let pod = lab.api.get("Pod", namespace, "waiting").ok();
            build::condition(&pod, "stallgate.dev/Admitted")["reason"] == "Quota"
        });
    };
    let replica = lab.start_stallgate(&["--poll-interval=250ms"]);
    fill_a_queue("before");
    lab.wait_until("the stalled node is closed", 30, || stalled.is_closed());
    replica.kill();

    succeed(&mut lab.cli(&["uninstall", "--yes"]));
    lab.wait_for_pod("before", "waiting", "runs", |pod| pod.phase == "Running");
    assert_eq!(stalled.taints(), ["example.com/theirs:NoSchedule"]);
    assert_eq!(stalled.verdict(), Default::default());
    assert!(build::condition(&lab.api.get("Pod", "before", "waiting").ok(), "stallgate.dev/Admitted").is_null());
    for kind in CONFIGURATIONS.into_iter().chain(["ValidatingAdmissionPolicyBinding"]) {
        assert_eq!(lab.api.list(kind, "").len(), 0, "{kind}");
    }
    lab.place(&build::pod("before", "unmanaged", "1"));

    // Deleting the namespace would take these too. The API server's cached copy of the old Lease must not fence the new one.
    lab.api.delete("Lease", NAMESPACE, "stallgate");
    lab.api.delete("Secret", NAMESPACE, "stallgate-tls");
    lab.install();
    lab.start_stallgate(&[]);
    fill_a_queue("after");
    lab.finish_pod("after", "running", 0);
    lab.wait_for_pod("after", "waiting", "runs", |pod| pod.phase == "Running");
    assert_eq!(lab.pods.peak_released_cpu(|pod| pod.namespace == "after"), 1000);
}

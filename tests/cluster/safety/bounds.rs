//! No one object or kubelet costs everybody, within the shipped 512Mi and 1,024 open files.

use std::{fs, time::Duration};

use lab::{Interference, Lab, Launch, NodeSpec, Replica, Stats, Value, build, build::Edit, json, pki, text};

use super::{lab_with_a_node, outages::oversized, wire::Wire};
use crate::{harness::scenarios, team::Team};

/// The kernel's record of the peak stands in for a cgroup. Half of the limit is left for socket buffers and a large index.
const MOST_MIB: u64 = 256;

fn confined(flags: &[&str]) -> Launch {
    Launch { open_files: Some(1024), ..Launch::new(flags) }
}

#[track_caller]
fn assert_unharmed(replica: &Replica, by: &str) {
    let peak = replica.memory_kib("VmHWM").unwrap() / 1024;
    lab::notice(&format!("peak resident memory with {by}: {peak} MiB"));
    assert!(peak < MOST_MIB, "{peak} MiB");
    for harm in ["lost the lease", "Too many open files"] {
        assert!(!replica.log().contains(harm), "{harm}");
    }
}

#[test]
fn kubelets_that_hang_leave_files_and_memory_for_everything_else() {
    let lab = lab_with_a_node();
    let bad = |name, stats| lab.add_node(NodeSpec::new(name).stats(stats).taint("example.com/bad", "NoSchedule"));
    let (silent, wordy) = (bad("silent", Stats::Hang), bad("wordy", Stats::HangAfter(7 << 20)));
    lab.add_twins(&silent, 1500);
    lab.add_twins(&wordy, 80);
    lab.api.apply(&build::pressure_policy("all", json!({"mode": "Enforce", "gate": {"grace": "1s"}}))).ok();
    let replica = lab.launch(&confined(&[]));

    let tls = pki::client_config(&lab.stallgate_ca(), None);
    let is_served = |_| {
        Wire::open(replica.port, &tls).expect("a new connection").review();
        let files = fs::read_dir(format!("/proc/{}/fd", replica.pid)).unwrap().count();
        assert!(files < 512, "{files} files are open");
    };
    lab.meanwhile(Duration::from_millis(200), is_served, || {
        let stalled = lab.add_node(NodeSpec::new("stalled").stats(Stats::memory_stall(9.0)));
        lab.wait_until("a node that answers is still judged", 120, || stalled.is_closed());
        lab.wait_until("every bad kubelet has been tried", 120, || silent.polls() > 1500 && wordy.polls() > 80);
        let team = Team::with_cpus(&lab, "team", 1);
        team.run(&team.pod("pod", "1"));
    });
    assert_unharmed(&replica, "1,580 kubelets that hang");
}

#[test]
fn large_objects_cost_no_one_else_and_unworkable_ones_are_refused() {
    let lab = lab_with_a_node();
    let stored = store_unworkable_objects(&lab);
    let replica = lab.launch(&confined(&["--poll-interval=250ms"]).relayed());
    stored_ones_stay_in_force(stored);
    scenarios!(lab, [many_containers, unworkable_objects, a_flaky_kubelet]);
    a_list_of_large_pods(&lab, &replica);
    assert_unharmed(&replica, "8,000 containers in a pod, and 300 MB in a page");
}

fn many_containers(lab: &Lab) {
    lab.namespace("crowded", json!({}));
    let container = |index: usize| {
        let own = json!({format!("a.b/r{}", 8000 - index): 1});
        let policy = index.is_multiple_of(2).then_some("Always");
        json!({"name": format!("c{index}"), "image": "i", "restartPolicy": policy, "resources": {"limits": own}})
    };
    // With a token mounted in each, etcd would not take it.
    let containers: Value = (0..8000).map(container).collect();
    let crowded = build::pod("crowded", "pod", "1")
        .pod_spec(json!({"initContainers": containers, "automountServiceAccountToken": false}));
    lab.api.create(&crowded).ok();
    let team = Team::with_cpus(lab, "bystander", 1);
    for turn in 0..3 {
        lab.api.patch("Pod", "crowded", "pod", &json!({"metadata": {"labels": {"turn": turn.to_string()}}})).ok();
        // Only the release is ours. kube-scheduler itself can spend a minute on the crowded pod.
        team.add(&team.pod(&format!("pod-{turn}"), "1m"));
        team.has(turn + 1, |pod| !pod.gated);
    }
    lab.api.delete("Pod", "crowded", "pod").ok();
}

fn many_keys() -> Value {
    (0..20_000).map(|index| (format!("key-{index}"), 1)).chain([("cpu".into(), 1)]).collect()
}

fn unworkable_objects(lab: &Lab) {
    let team = Team::with_cpus(lab, "unworkable", 1);
    let mut refused = vec![
        (build::queue(team.ns, &"q".repeat(64), json!({})), "at most 63 characters"),
        (build::queue(team.ns, "keys", json!({"quota": many_keys()})), "at most 256"),
        (build::pool("spaced", json!({"nodeSelector": {"matchLabels": {"rack": "a b"}}})), "not a valid label value"),
        (
            team.pod("annotated", "1").pod_annotation("a", &"x".repeat((256 << 10) - 20)),
            "no room for stallgate's marks",
        ),
    ];
    refused.extend(oversized(team));
    for (object, cause) in refused {
        let reply = lab.api.create(&object);
        assert!(!reply.is_ok() && reply.message().contains(cause), "{cause}: {:.300}", reply.to_string());
    }
    team.run(&team.pod("fits", "1").pod_annotation("a", &"x".repeat((255 << 10) - 1)));
}

/// Under definitions without those limits, as an earlier version had.
fn store_unworkable_objects(lab: &Lab) -> Team<'_> {
    let (team, definition) = (Team::without_queue(lab, "stored"), "queues.stallgate.dev");
    let root = "/spec/versions/0/schema/openAPIV3Schema";
    let limits = ["x-kubernetes-validations", "properties/spec/properties/quota/maxProperties"];
    let remove = limits.map(|limit| json!({"op": "remove", "path": format!("{root}/{limit}")}));
    lab.api.patch("CustomResourceDefinition", "", definition, &json!(remove)).ok();
    for queue in [
        build::queue(team.ns, "default", json!({"quota": many_keys()})),
        build::queue(team.ns, &"q".repeat(64), json!({})),
    ] {
        lab.wait_until("the limits are lifted", 30, || lab.api.create(&queue).is_ok());
    }
    team.add(&build::pool("stored", json!({"nodeSelector": {"rack": "a b"}})));
    lab.install();
    team
}

fn stored_ones_stay_in_force(team: Team) {
    team.run(&team.pod("first", "1"));
    team.hold(&team.pod("second", "1"), "Quota");
    for (kind, name, cause) in [
        ("Queue", "default", "20001 keys"),
        ("Queue", &"q".repeat(64), "63 characters"),
        ("Pool", "stored", "label value"),
    ] {
        team.until(kind, name, "has a warning", |object| text(&object["status"]["warnings"][0]).contains(cause));
        team.patch(kind, name, json!({"metadata": {"labels": {"still": "editable"}}}));
    }
    team.charged("cpu", "1");
}

fn a_flaky_kubelet(lab: &Lab) {
    let node = lab.add_node(
        NodeSpec::new("flaky").stats(Stats::memory_stall(9.0).faster(100.0)).taint("example.com/bad", "NoSchedule"),
    );
    lab.wait_for_verdict(&node, "Stalled");
    let version = || node.object()["metadata"]["resourceVersion"].take();
    let before = version();
    let answers =
        [Stats::recorded("summary-gate-off.json"), Stats::Unauthorized, Stats::garbage(), Stats::memory_stall(9.0)];
    for answer in answers.into_iter().cycle().take(12) {
        node.play(answer);
        let polls = node.polls();
        lab.wait_until("it is polled", 30, || node.polls() > polls);
    }
    assert_eq!((version(), node.verdict().0), (before, "Stalled".into()));
}

/// The relay gives the list, since the lab's own API server would need gigabytes for it.
fn a_list_of_large_pods(lab: &Lab, replica: &Replica) {
    let team = Team::new(lab, "listed", json!({}));
    let pod = |index: usize| {
        let mut pod =
            team.pod(&format!("pod-{index}"), "1").merge(json!({"metadata": {"uid": format!("uid-{index}")}}));
        pod["spec"]["containers"][0]["args"] = json!(["x".repeat(if index < 100 { 1 } else { 600_000 })]);
        pod.pod_spec(json!({"nodeName": "node"})).to_string()
    };
    let version = lab.api.get("Pod", team.ns, "").ok()["metadata"]["resourceVersion"].take();
    let page = |pods: std::ops::Range<usize>, rest: &str| {
        let items = pods.map(pod).collect::<Vec<_>>().join(",");
        format!(r#"{{"metadata": {{"resourceVersion": {version}, "continue": "{rest}"}}, "items": [{items}]}}"#)
    };
    let expired = json!({"kind": "Status", "code": 410}).to_string();
    let mut answers = [(410, expired), (200, page(0..100, "more")), (200, page(100..600, ""))].into_iter();
    replica.relay().interfere(move |_, target| {
        let answer = target.starts_with("/api/v1/pods?").then(|| answers.next()).flatten();
        answer.map_or(Interference::Pass, |(code, body)| Interference::Answer(code, body))
    });
    replica.relay().break_watches();
    team.charged("cpu", "600");
}

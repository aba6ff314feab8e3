//! What becomes of the pods on a stalled node, and of the work that waits for it.

use lab::{Lab, Node, Stats, Value, assert_says, build, build::Edit, items, json, succeed};

use super::{Fleet, QUICK, hasty, installed_lab};
use crate::{
    cli::with_kubelets,
    harness::scenarios,
    pools::pool,
    team::{Team, running, waiting},
};

#[test]
fn pressure_holds_work_back_and_a_stalled_node_is_relieved() {
    let lab = installed_lab();
    lab.start_stallgate(&QUICK);
    scenarios!(
        lab,
        [
            builds_wait_for_a_calm_node,
            a_database_is_told_and_can_restart_on_its_closed_node,
            a_node_is_held_open_by_hand,
            a_leak_is_named_recorded_and_evicted,
            a_moved_pod_spends_no_backoff_and_keeps_its_place,
        ]
    );
}

fn team<'a>(fleet: &Fleet<'a>) -> Team<'a> {
    Team { lab: fleet.lab, ns: fleet.name }
}

fn with_relief() -> Value {
    hasty("Enforce").merge(json!({"relief": {"after": "1s"}}))
}

/// A shortage in which these pods use so many MiB.
fn shortage(namespace: &str, pods: &[(&str, u64)]) -> Stats {
    let stats = |(name, mebibytes): &(&str, u64)| {
        let memory = json!({"workingSetBytes": mebibytes << 20, "usageBytes": mebibytes << 20});
        json!({"podRef": {"namespace": namespace, "name": name}, "memory": memory})
    };
    Stats::memory_stall(9.0).edit(|summary| summary["pods"] = pods.iter().map(stats).collect())
}

fn close(lab: &Lab, node: &Node, stats: Stats) {
    node.play(stats);
    lab.wait_until(&format!("{} is closed", node.name), 60, || node.is_closed());
}

fn builds_wait_for_a_calm_node(lab: &Lab) {
    let fleet = Fleet::new(lab, "builds", hasty("Enforce"));
    let nodes = [fleet.node("large", "64"), fleet.node("small", "8")];
    for (node, cores) in nodes.iter().zip([64.0, 8.0]) {
        lab.api.create(&fleet.pinned_pod(&node.name, node).pod_spec(json!({"restartPolicy": "Always"}))).ok();
        node.play(Stats::cpu_pressure(80.0, cores));
    }
    let [ci] = pool(lab, "builds", json!({"nodeSelector": {"fleet": "builds"}}), [("builds-ci", json!({}))]);
    nodes.iter().for_each(|node| drop(lab.wait_for_verdict(node, "Pressured")));
    assert_says(&ci.hold(&ci.pod("first", "1"), "Pressure"), &["runs a service"]);
    ci.add(&build::job(ci.ns, "rest", 3, "1"));
    ci.has(4, waiting);

    nodes[1].play(Stats::calm());
    let placed = ci.has(4, running);
    assert!(placed.iter().all(|pod| pod.node.as_ref() == Some(&nodes[1].name)));
}

fn a_database_is_told_and_can_restart_on_its_closed_node(lab: &Lab) {
    let fleet = Fleet::new(lab, "local", hasty("Enforce"));
    let (home, _other, team) = (fleet.node("home", "4"), fleet.node("other", "4"), team(&fleet));
    let here =
        json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [home.name]}]});
    let (size, modes) = (json!({"storage": "1Gi"}), ["ReadWriteOnce"]);
    let volume = json!({"capacity": size, "accessModes": modes, "local": {"path": "/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}}, "claimRef": {"namespace": team.ns, "name": "data"}});
    team.add(&build::object("v1", "PersistentVolume", "", "local-data").merge(json!({"spec": volume})));
    let claim = json!({"accessModes": modes, "resources": {"requests": size}, "volumeName": "local-data"});
    let bound = json!({"metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}});
    team.add(&team.object("v1", "PersistentVolumeClaim", "data", claim).merge(bound));
    let mounts = json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]});
    team.add(&team.app("StatefulSet", "db", json!({"replicas": 1})).pod_spec(mounts));
    let first = team.runs("db-0");

    close(lab, &home, shortage("another-tenant", &[("secret", 960)]));
    assert_says(&team.event("db-0", "NodeStalled"), &[&home.name, "memory.full.avg10 was 9"]);
    let why = succeed(&mut lab.cli(&["why", "pod/db-0", "-n", team.ns]));
    assert_says(&why, &["is stalled", "memory.full.avg10 was 9"]);
    assert!(!why.contains("another-tenant"), "{why}");

    team.delete("Pod", "db-0");
    let second = lab.wait_for_pod(team.ns, "db-0", "runs again", |pod| running(pod) && pod.uid != first.uid);
    assert!(second.node.as_ref() == Some(&home.name) && home.is_closed());
    assert_says(&team.event("db-0", "LetOntoClosedNode"), &["can run on no open node"]);
}

fn a_node_is_held_open_by_hand(lab: &Lab) {
    let fleet = Fleet::new(lab, "by-hand", hasty("Enforce"));
    let (node, _other) = (fleet.node("a", "4"), fleet.node("b", "4"));
    close(lab, &node, Stats::memory_stall(9.0));
    let target = format!("node/{}", node.name);
    assert_says(&succeed(&mut lab.cli(&["open", &target, "--for", "1h"])), &["held open until"]);
    lab.wait_until("it opens", 60, || !node.is_closed());
    assert_says(&succeed(&mut lab.cli(&["why", &target])), &["Stalled", "stallgate.dev/open-until"]);
    succeed(&mut lab.cli(&["open", &target, "--for", "2s"]));
    lab.wait_until("it closes when the time is up", 60, || node.is_closed());
}

/// The namespace is not enabled: relief needs no queue.
fn a_leak_is_named_recorded_and_evicted(lab: &Lab) {
    let fleet = Fleet::new(lab, "leak", with_relief());
    let (node, team) = (fleet.node("a", "4"), team(&fleet));
    let report = team.app("Deployment", "report", json!({"replicas": 1})).node_selector("fleet", fleet.name);
    team.add(&report.resource("requests", "memory", "64Mi"));
    let leak = team.has(1, running).remove(0).name;
    team.run(&fleet.pinned_pod("db", &node).resource("requests", "memory", "2Gi"));
    let budget = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "report"}}});
    team.add(&team.object("policy/v1", "PodDisruptionBudget", "careful", budget));
    let other = fleet.node("b", "4");

    close(lab, &node, shortage(team.ns, &[("db", 2000), (&leak, 960)]));
    let (target, facts) = (format!("node/{}", node.name), format!("pod leak/{leak} asked for 64Mi and uses 960Mi"));
    assert_says(&team.event(&leak, "StallCause"), &[&facts]);
    assert_says(&team.event(&leak, "ReliefWithheld"), &["PodDisruptionBudget careful"]);
    assert_says(&json!(lab.events("", &node.name)).to_string(), &[&facts]);
    let why = succeed(&mut with_kubelets(lab, &["why", &target]));
    assert_says(why.lines().nth(1).unwrap(), &["cause", &facts]);

    let recording = succeed(&mut with_kubelets(lab, &["record", &target, "--for", "2s", "--every", "1s"]));
    let policy = lab.write("hasty.json", &build::pressure_policy("hasty", hasty("Audit")).to_string());
    let replay = ["replay", &lab.write("leak.jsonl", &recording), "--policy", &policy, "-o", "json"];
    let replayed: Value = serde_json::from_str(&succeed(&mut lab.cli(&replay))).unwrap();
    assert_eq!(replayed["closed"][0]["causes"], json!([format!("leak/{leak}")]));

    team.delete("PodDisruptionBudget", "careful");
    assert_says(&team.event(&leak, "Relief"), &[&facts, "evicted"]);
    team.has(1, |pod| running(pod) && pod.node.as_ref() == Some(&other.name));
    node.play(Stats::calm());
    Team { lab, ns: "" }.until("PressurePolicy", "leak", "has the whole stall", |policy| {
        policy["status"]["history"][0]["until"].is_string() && items(&policy["status"]["evictions"]).len() == 1
    });
    let history = succeed(&mut lab.cli(&["nodes", "--history", "-o", "wide"]));
    let row = history.lines().find(|row| row.starts_with(&node.name)).unwrap_or_default();
    assert_says(row, &[&format!("leak/{leak} (960Mi of 64Mi)"), "memory.full.avg10"]);
    team.runs("db");
}

fn a_moved_pod_spends_no_backoff_and_keeps_its_place(lab: &Lab) {
    let fleet = Fleet::new(lab, "moved", with_relief());
    let node = fleet.node("a", "4");
    let queues = [("moved-team", json!({"quota": {"cpu": 1}}))];
    let [team] = pool(lab, "moved", json!({"nodeSelector": {"fleet": "moved"}}), queues);
    team.add(&build::job(team.ns, "train", 1, "1"));
    let leak = team.has(1, running).remove(0).name;
    team.hold(&team.pod("later", "1"), "Quota");
    let other = fleet.node("b", "4");

    node.play(shortage(team.ns, &[(&leak, 960)]));
    let again = team.has(1, |pod| running(pod) && pod.node.as_ref() == Some(&other.name)).remove(0).name;
    assert!(again.starts_with("train-"), "{again} took its place");
    team.finish(&again);
    let job = team.job_is("train", "Complete");
    assert!(job["status"]["failed"].is_null(), "{job}");
    team.runs("later");
}

//! What each mode does about a stalled node, with a stock scheduler.

use std::time::{Duration, Instant};

use lab::{Lab, Node, Reply, Stats, Value, assert_says, build, build::Edit, json};

use super::{Fleet, QUICK, hasty, installed_lab};

#[test]
fn each_mode_does_what_it_says_about_a_stalled_node() {
    let lab = installed_lab();
    lab.start_stallgate(&QUICK);
    lab.scenarios(&[
        ("enforce closes after the grace and reopens", &|| closes_and_reopens(&lab)),
        ("enforce refuses every route", &|| refuses_every_route(&lab)),
        ("audit only warns", &|| audit_only_warns(&lab)),
        ("the fleet guard holds", &|| fleet_guard_holds(&lab)),
        ("the often-quoted example", &|| often_quoted_example(&lab)),
    ]);
}

fn closes_and_reopens(lab: &Lab) {
    let fleet = Fleet::new(lab, "grace", json!({"mode": "Enforce"}));
    let (large, small) = (fleet.node("large", "64"), fleet.node("small", "1"));
    assert_eq!(lab.place(&fleet.pod("before")), large.name, "left to itself, the scheduler picks the large node");

    let began = Instant::now();
    large.play(Stats::memory_stall(9.1).faster(10.0));
    lab.wait_until("the large node is closed", 60, || large.is_closed());
    // A Summary's time has whole seconds, so the run may be dated from up to a second before it began.
    assert!(began.elapsed() * 10 >= Duration::from_secs(59), "closed {:?} into the stall", began.elapsed() * 10);
    assert_says(&lab.wait_for_verdict(&large, "Stalled"), &["memory.full.avg10", "9.1%", "above 5%"]);
    assert_eq!(build::condition(&large.object(), "stallgate.dev/Stalled")["status"], "True");
    fleet.wait_for_status("closed", |closed| closed == 1);
    lab.wait_until("an Event tells of the stall", 30, || {
        lab.events("", &large.name).iter().any(|event| event["message"].to_string().contains("9.1%"))
    });
    for name in ["one", "two", "three"] {
        assert_eq!(lab.place(&fleet.pod(name)), small.name);
    }

    lab.api.create(&fleet.pod("waiting").resource("requests", "cpu", "8")).ok();
    lab.wait_until("the scheduler gives up on the pod that needs the large node", 30, || {
        build::condition(&lab.api.get("Pod", "grace", "waiting").ok(), "PodScheduled")["reason"] == "Unschedulable"
    });
    let eased = Instant::now();
    large.play(Stats::calm().faster(10.0));
    let placed = lab.wait_for_pod("grace", "waiting", "is placed once the node reopens", |pod| pod.node.is_some());
    assert!((placed.at - eased) * 10 >= Duration::from_secs(29), "reopened before clearAfter");
    lab.wait_for_verdict(&large, "Calm");
    fleet.wait_for_status("stalls", |stalls| stalls == 1);
    fleet.wait_for_status("stalledSeconds", |seconds| seconds > 0);
}

/// Tries to put a pod like `pod` on `node` by `pods/binding`, by `bindings`, and by `nodeName`.
fn every_route(fleet: &Fleet, node: &Node, prefix: &str, spec: Value) -> [Reply; 3] {
    let api = &fleet.lab.api;
    let unscheduled = |suffix: &str| {
        let name = format!("{prefix}-{suffix}");
        api.create(&fleet.pod(&name).pod_spec(spec.clone()).pod_spec(json!({"schedulerName": "none"}))).ok();
        build::binding(fleet.name, &name, &node.name)
    };
    [
        api.post("Pod", fleet.name, &format!("{prefix}-a/binding"), &unscheduled("a")),
        api.create(&unscheduled("b")),
        api.create(&fleet.pinned_pod(&format!("{prefix}-c"), node).pod_spec(spec.clone())),
    ]
}

fn refuses_every_route(lab: &Lab) {
    let fleet = Fleet::new(lab, "routes", hasty("Enforce"));
    let (stalled, calm) = (fleet.node("stalled", "4"), fleet.node("calm", "4"));
    stalled.play(Stats::memory_stall(9.1));
    lab.wait_until("the webhook refuses the node, and knows why", 60, || {
        let reply = lab.api.dry_run().create(&fleet.pinned_pod("probe", &stalled));
        reply.code == 403 && reply.message().contains("9.1%")
    });

    let (_, cause) = stalled.verdict();
    let how_long = cause.rsplit_once(" for ").expect("a duration").1;
    for reply in every_route(&fleet, &stalled, "plain", json!({})) {
        assert_says(&reply.refused(403), &[&stalled.name, "memory", "9.1%", &format!("for {how_long}")]);
    }
    let tolerant = json!({"tolerations": [{"key": "stallgate.dev/stalled", "operator": "Exists"}]});
    every_route(&fleet, &stalled, "tolerant", tolerant).into_iter().for_each(|reply| drop(reply.ok()));
    every_route(&fleet, &calm, "elsewhere", json!({})).into_iter().for_each(|reply| drop(reply.ok()));

    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": stalled.name, "controller": true,
        "uid": stalled.object()["metadata"]["uid"]});
    let mirror = fleet.pinned_pod("mirror", &stalled).pod_annotation("kubernetes.io/config.mirror", "hash");
    let mirror = mirror.merge(json!({"metadata": {"ownerReferences": [owner]}}));
    lab.api.create(&mirror).refused(403);
    lab.api.as_user(&format!("system:node:{}", stalled.name), &["system:nodes"]).create(&mirror).ok();
}

fn audit_only_warns(lab: &Lab) {
    let fleet = Fleet::new(lab, "audit", hasty("Audit"));
    let (stalled, _calm) = (fleet.node("stalled", "4"), fleet.node("calm", "4"));
    stalled.play(Stats::memory_stall(20.0));
    lab.wait_for_verdict(&stalled, "Stalled");
    lab.wait_until("the webhook warns", 30, || {
        !lab.api.dry_run().create(&fleet.pinned_pod("probe", &stalled)).warnings.is_empty()
    });
    for reply in every_route(&fleet, &stalled, "plain", json!({})) {
        assert_says(&reply.warnings.join("\n"), &[&stalled.name, "memory"]);
        reply.ok();
    }
    fleet.wait_for_status("stalled", |stalled| stalled == 1);
    assert_eq!(stalled.taints(), [""; 0]);

    let version = || stalled.object()["metadata"]["resourceVersion"].clone();
    let settled = version();
    stalled.play(Stats::memory_stall(25.0));
    lab.assert_stays("a node whose state is steady costs no writes", 3, || version() == settled);
}

fn fleet_guard_holds(lab: &Lab) {
    let fleet = Fleet::new(lab, "guard", hasty("Audit"));
    let nodes = ["a", "b", "c", "d"].map(|suffix| fleet.node(suffix, "4"));
    for (node, stall) in nodes.iter().zip([6.0, 14.0, 8.0, 12.0]) {
        node.play(Stats::memory_stall(stall));
    }
    fleet.wait_for_status("stalled", |stalled| stalled == 4);
    fleet.set_policy(hasty("Enforce"));
    let closed = || nodes.each_ref().map(Node::is_closed);
    lab.wait_until("the worst half is closed", 30, || closed() == [false, true, false, true]);

    nodes[0].play(Stats::memory_stall(40.0));
    lab.assert_stays("no node is swapped for a worse one", 3, || closed() == [false, true, false, true]);
    let open = [&nodes[0].name, &nodes[2].name];
    assert!(open.contains(&&lab.place(&fleet.pod("placed"))));
    lab.api.create(&fleet.pinned_pod("pinned", &nodes[0])).ok();
}

fn often_quoted_example(lab: &Lab) {
    let quoted = Fleet::new(lab, "quoted", Lab::manifest("manifests/examples/often-quoted.yaml")[0]["spec"].clone());
    let default = Fleet::new(lab, "unquoted", json!({"mode": "Enforce"}));
    let (wronged, spared) = (quoted.node("a", "2"), default.node("a", "2"));
    for node in [&spared, &wronged] {
        node.play(Stats::recorded("series/pod-at-own-limit.jsonl").faster(15.0));
    }
    let open = || spared.verdict().0 != "Stalled";
    lab.assert_stays("the default rule ignores a pod that thrashes at its own limit", 12, open);
    assert_says(&lab.wait_for_verdict(&wronged, "Stalled"), &["memory.full.avg60", "above 0%"]);
    lab.wait_until("the often-quoted rule closes the node", 30, || wronged.is_closed());
}

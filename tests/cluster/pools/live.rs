//! Pools whose room is what their nodes have free.

use lab::{Lab, Node, NodeSpec, Stats, assert_says, build, build::Edit, json};

use super::{pool, submit};
use crate::team::{Team, running, waiting};

/// A pool of its own nodes. Their soft taint sends other scenarios' pods to the roomy node.
fn fleet<'a, const N: usize>(lab: &'a Lab, name: &'a str, cpus: [&str; N]) -> (Team<'a>, [Node; N]) {
    let mut numbers = 0..;
    let nodes = cpus.map(|cpu| {
        let node = NodeSpec::new(&format!("{name}-{}", numbers.next().unwrap_or_default()));
        lab.add_node(node.cpu(cpu).label("fleet", name).taint("example.com/fleet", "PreferNoSchedule"))
    });
    let spec = json!({"nodeSelector": {"fleet": name}, "reclaimAfter": "1s", "reclaimBarePods": true});
    let [team] = pool(lab, name, spec, [(name, json!({}))]);
    (team, nodes)
}

#[track_caller]
fn capacity_is(team: Team, cpus: &str) {
    team.until("Pool", team.ns, &format!("has {cpus} CPUs"), |pool| pool["status"]["capacity"]["cpu"] == cpus);
}

pub fn a_closed_node_shrinks_the_pool(lab: &Lab) {
    let (team, [_, stalling]) = fleet(lab, "closing", ["2", "2"]);
    team.add(&build::pressure_policy("closing", json!({"mode": "Enforce", "nodeSelector": {"fleet": "closing"}})));
    submit(team, 6);
    let before = team.has(4, running);
    assert!(before.iter().all(|pod| pod.node.as_ref().is_some_and(|node| node.starts_with("closing-"))));

    stalling.play(Stats::memory_stall(20.0).faster(60.0));
    capacity_is(team, "2");
    assert_eq!(team.pods(running).len(), 4, "closing evicts nothing");
    before.iter().filter(|pod| pod.node.as_ref() == Some(&stalling.name)).for_each(|pod| team.finish(&pod.name));
    team.charged("cpu", "2");
    assert_eq!(team.pods(waiting).len(), 2, "nothing is released into the lost room");

    stalling.play(Stats::calm().faster(60.0));
    team.until("Node", &stalling.name, "reopens", |node| !node["spec"].to_string().contains("stallgate.dev/stalled"));
    capacity_is(team, "4");
    team.until("Queue", "default", "refills", |queue| queue["status"]["waiting"] == 0);
    team.has(4, running);
}

pub fn only_what_open_nodes_have_free_counts(lab: &Lab) {
    let (team, [shared, cordoned, unready]) = fleet(lab, "counted", ["4", "8", "16"]);
    capacity_is(team, "28");
    team.patch("Node", &cordoned.name, json!({"spec": {"unschedulable": true}}));
    let not_ready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    lab.api.strategic_patch("Node", "", &format!("{}/status", unready.name), &not_ready).ok();
    lab.namespace("outsiders", json!({}));
    let outsiders = Team { lab, ns: "outsiders" };
    outsiders.run(&outsiders.pod("outsider", "3").node_selector("kubernetes.io/hostname", &shared.name));
    capacity_is(team, "1");
    team.hold(&team.pod("pair", "2"), "PoolFull");
    outsiders.finish("outsider");
    team.runs("pair");
}

pub fn a_pod_that_fits_no_single_node_waits(lab: &Lab) {
    let (team, _) = fleet(lab, "fragmented", ["50", "50"]);
    assert_says(&team.hold(&team.pod("wide", "70"), "NoNode"), &["no single node"]);
    team.run(&team.pod("narrow", "40"));
    lab.add_node(
        NodeSpec::new("fragmented-wide")
            .cpu("70")
            .label("fleet", "fragmented")
            .taint("example.com/fleet", "PreferNoSchedule"),
    );
    assert_eq!(team.runs("wide").node.as_deref(), Some("fragmented-wide"));
}

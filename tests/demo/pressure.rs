//! A recorded memory shortage closes one node, and new pods go round it.

use lab::{Lab, Node, Stats, build, build::Edit, json};

use crate::{chapter, say, show};

const SPEED: f64 = 12.0;

pub fn memory_shortage(lab: &Lab, nodes: &[Node]) {
    chapter("A node runs short of memory");
    let short = &nodes[0];
    lab.api.apply(&build::pressure_policy("default", json!({"mode": "Enforce"}))).ok();
    let place = |batch: &str| -> Vec<_> {
        (0..8).map(|index| lab.place(&build::pod("default", &format!("{batch}-{index}"), "1"))).collect()
    };
    let tally = |placed: &[String]| {
        let count =
            |node: &Node| format!("{} on {}", placed.iter().filter(|name| **name == node.name).count(), node.name);
        nodes.iter().map(count).collect::<Vec<_>>().join(", ")
    };
    let placed = place("early");
    say(format!("While all is calm, 8 new pods go: {}.", tally(&placed)));
    assert!(placed.contains(&short.name));

    short.play(Stats::recorded("series/node-shortage.jsonl").faster(SPEED));
    say(format!("{} now plays a real kubelet's recording of a shortage, at {SPEED} times the pace.", short.name));
    let cause = lab.wait_for_verdict(short, "Stalled");
    lab.wait_until("the node is closed", 30, || short.is_closed());
    say(format!("{} is closed: {cause}.", short.name));
    show(lab, &["nodes"]);

    let placed = place("late");
    say(format!("8 more pods go: {}.", tally(&placed)));
    assert!(!placed.contains(&short.name));
    let pinned = build::pod("default", "pinned", "1").pod_spec(json!({"nodeName": short.name}));
    say(format!("A pod that names {} is refused: {}", short.name, lab.api.create(&pinned).refused(403)));
    lab.api.create(&build::pod("default", "patient", "1").node_selector("kubernetes.io/hostname", &short.name)).ok();
    say(format!("A pod that selects {} waits.", short.name));

    lab.wait_for_pod("default", "patient", "is placed", |pod| pod.node.is_some());
    assert!(!short.is_closed());
    say(format!("The shortage is over. {} has reopened, and the waiting pod is placed there.", short.name));
    short.play(Stats::calm().faster(SPEED));
    clear(lab, "default");
}

/// Deletes every pod there, so that the next chapter has the whole fleet.
pub fn clear(lab: &Lab, namespace: &str) {
    lab.api.delete("Pod", namespace, "").ok();
    lab.wait_until("the pods are gone", 60, || lab.pods.count(namespace, |pod| !pod.deleted) == 0);
}

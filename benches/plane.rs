//! The real control plane that each benchmark starts afresh.

use lab::{Lab, Node, NodeSpec, Options, Replica};

use crate::measure::writes;

/// Four nodes with more room than any quota here, so that the quota alone decides what runs.
pub fn bare() -> (Lab, Vec<Node>) {
    let lab = Lab::start(Options::new(crate::STALLGATE));
    let nodes = (1..=4).map(|index| lab.add_node(NodeSpec::new(&format!("node-{index}")).cpu("64"))).collect();
    (lab, nodes)
}

/// The shipped install, with all its webhooks and admission policies, and one replica.
pub fn with_stallgate(flags: &[&str]) -> (Lab, Vec<Node>, Replica) {
    let (lab, nodes) = bare();
    lab.install();
    writes::count_those_of(&lab, lab::NAMESPACE, "stallgate");
    let replica = lab.start_stallgate(flags);
    (lab, nodes, replica)
}

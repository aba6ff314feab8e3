//! Counts the nodes by the test that each fails, as kube-scheduler does, for a unit that no wait would help.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::{
    api::{Name, count},
    scheduler::{shape::Mismatch, trial::Trial, unit::Unit},
};

/// So many tests are named, and the rest counted together.
const MOST_NAMED: usize = 5;

#[derive(Eq, Ord, PartialEq, PartialOrd)]
enum Failed<'a> {
    Closed,
    Match(Mismatch<'a>),
    Domain(&'a Name),
    Room,
}

impl Failed<'_> {
    fn words(&self) -> String {
        match self {
            Self::Closed => "closed, cordoned or not ready".into(),
            Self::Match(Mismatch::Label(key, value)) => format!("without the label {key}={value}"),
            Self::Match(Mismatch::Affinity) => "outside its node affinity".into(),
            Self::Match(Mismatch::Taint(key)) => format!("with the untolerated taint {key}"),
            Self::Match(Mismatch::Volume) => "out of reach of its volume".into(),
            Self::Match(Mismatch::Size(key)) => format!("with less {key} than a pod needs"),
            Self::Domain(key) => format!("without the label {key}"),
            Self::Room => "suitable but with too little room".into(),
        }
    }
}

/// Such as "of 5 nodes: 3 without the label zone=a, 2 with the untolerated taint gpu".
///
/// It speaks of the members that no node suits, if there are such.
pub(super) fn describe(trial: &Trial<'_>, unit: &Unit, topology_key: Option<&Name>) -> String {
    let index = trial.index;
    let unsuited = unit.shapes.iter().find(|shape| !trial.has_node_that_suits(shape));
    let Some(shape) = unsuited.or(unit.shapes.first()) else { return String::new() };
    let mut counts = BTreeMap::from([(Failed::Closed, trial.closed_node_count(shape))]);
    for entry in trial.open_nodes(shape).filter_map(|node| index.fleet().entry(node)) {
        let Some(node) = &entry.node else { continue };
        let mismatch = shape.mismatch(index, &entry.name, node, false).map(Failed::Match);
        let no_domain = topology_key.filter(|key| node.labels.get(key).is_none()).map(Failed::Domain);
        *counts.entry(mismatch.or(no_domain).unwrap_or(Failed::Room)).or_default() += 1;
    }

    let mut counts: Vec<_> = counts.into_iter().filter(|(_, nodes)| *nodes > 0).collect();
    counts.sort_by_key(|(_, nodes)| Reverse(*nodes));
    let all: usize = counts.iter().map(|(_, nodes)| nodes).sum();
    if all == 0 {
        return "there is no node".into();
    }
    let others: usize = counts.iter().skip(MOST_NAMED).map(|(_, nodes)| nodes).sum();
    let mut parts: Vec<_> =
        counts.iter().take(MOST_NAMED).map(|(failed, nodes)| format!("{nodes} {}", failed.words())).collect();
    if others > 0 {
        parts.push(format!("{others} with other faults"));
    }
    format!("of {}: {}", count(all, "node"), parts.join(", "))
}

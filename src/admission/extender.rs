//! The scheduler extender: filters closed nodes, and scores the rest.

use std::{borrow::Cow, collections::BTreeMap};

use serde::{Deserialize, Serialize};
use serde_json::{json, value::RawValue};

use super::{Outcome, Reply, placement::is_closed_to};
use crate::{
    api::{
        meta::{List, Named, decode},
        pod::Pod,
    },
    pressure::score::MIDDLING,
    state::view::View,
};

/// The scheduler's keys are Go field names.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Wire<'a> {
    #[serde(alias = "pod")]
    pod: Option<Pod>,
    #[serde(borrow, alias = "nodenames", alias = "nodeNames")]
    node_names: Option<Vec<Text<'a>>>,
    #[serde(borrow, alias = "nodes")]
    nodes: Option<NodeList<'a>>,
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
struct NodeList<'a> {
    #[serde(borrow, default)]
    items: List<&'a RawValue>,
}

pub struct Args<'a> {
    pod: Pod,
    names: Vec<Text<'a>>,
    /// Whole Nodes, from a scheduler without `nodeCacheCapable`. It wants the same back.
    nodes: Option<Vec<&'a RawValue>>,
}

impl<'a> Args<'a> {
    pub(super) fn read(json: &'a str) -> Result<Self, String> {
        let unreadable = |error| format!("the body is not an extender's arguments in JSON: {error}");
        let Wire { pod, node_names, nodes } = decode(json).map_err(unreadable)?;
        let pod = pod.ok_or("the body is not an extender's arguments: it has no Pod")?;
        let nodes = nodes.filter(|_| node_names.is_none()).map(|list| list.items.0);
        let name =
            |node: &&RawValue| decode::<Named>(node.get()).map(|node| Text(node.metadata.name.to_string().into()));
        let names = node_names.map_or_else(|| nodes.iter().flatten().map(name).collect(), Ok).map_err(unreadable)?;
        Ok(Self { pod, names, nodes })
    }
}

fn reply(outcome: Outcome, body: &impl Serialize, size: usize) -> Reply {
    let mut json = Vec::with_capacity(size);
    // Writing plain data to memory cannot fail.
    let _ = serde_json::to_writer(&mut json, body);
    Reply { outcome, body: json }
}

pub(super) fn filter(view: View<'_>, args: &Args<'_>) -> Reply {
    #[derive(Serialize)]
    #[serde(rename_all = "PascalCase")]
    struct Filtered<'a> {
        nodes: Option<BTreeMap<&'static str, Vec<&'a RawValue>>>,
        node_names: Option<Vec<&'a str>>,
        failed_nodes: serde_json::Value,
        /// Preempting pods there would not open the node.
        failed_and_unresolvable_nodes: BTreeMap<&'a str, &'static str>,
        error: &'static str,
    }
    let names = || args.names.iter().map(|name| &*name.0);
    let closed =
        |name: &&str| view.state.fleet.node(name).is_some_and(|node| is_closed_to(node, &args.pod.spec.tolerations));
    let failed: BTreeMap<_, _> =
        names().filter(closed).map(|name| (name, "node is closed by stallgate: sustained stall")).collect();
    let passing = |nodes: &Vec<_>| {
        nodes.iter().zip(names()).filter(|(_, name)| !failed.contains_key(name)).map(|(node, _)| *node).collect()
    };
    let filtered = Filtered {
        nodes: args.nodes.as_ref().map(|nodes| BTreeMap::from([("items", passing(nodes))])),
        node_names: args.nodes.is_none().then(|| names().filter(|name| !failed.contains_key(name)).collect()),
        failed_nodes: json!({}),
        failed_and_unresolvable_nodes: failed,
        error: "",
    };
    reply(Outcome::Allowed, &filtered, 256 + args.names.len() * 32)
}

pub(super) fn prioritize(view: View<'_>, args: &Args<'_>) -> Reply {
    #[derive(Serialize)]
    #[serde(rename_all = "PascalCase")]
    struct Priority<'a> {
        host: &'a str,
        score: u8,
    }
    let fleet = &view.state.fleet;
    let score = |name: &str| fleet.sites.get(name).map_or(MIDDLING, |site| fleet.score(site, view.now)).round() as u8;
    let scores: Vec<_> = args.names.iter().map(|name| Priority { host: &name.0, score: score(&name.0) }).collect();
    reply(Outcome::Allowed, &scores, 2 + args.names.len() * 56)
}

//! The scheduler extender: filters closed nodes, and scores the rest.

use std::{borrow::Cow, collections::BTreeMap};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Reply, placement::is_closed_to};
use crate::{
    api::{
        meta::{List, Named, Text, decode},
        pod::Pod,
    },
    index::view::View,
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

// The answers are written piece by piece, since escaping thousands of names again would cost more than all the rest.
impl Reply {
    fn name(&mut self, name: &Text<'_>) -> &mut Self {
        match &name.0 {
            // It stood in the request like this, with no escape.
            Cow::Borrowed(plain) => self.raw("\"").raw(plain).raw("\""),
            Cow::Owned(text) => self.value(text),
        }
    }

    fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        self.raw("[");
        for (index, item) in items.into_iter().enumerate() {
            write(self.raw(if index > 0 { "," } else { "" }), item);
        }
        self.raw("]")
    }
}

impl Args<'_> {
    /// Room for every name, with `each` bytes more.
    fn reply(&self, each: usize) -> Reply {
        Reply::json(256 + self.names.iter().map(|name| name.0.len() + each).sum::<usize>())
    }
}

pub(super) fn filter(view: View<'_>, args: &Args<'_>) -> Reply {
    let fleet = &view.index.fleet();
    let is_closed =
        |name: &&str| fleet.closed_node(name).is_some_and(|node| is_closed_to(node, &args.pod.spec.tolerations));
    let (mut failed, mut passed) = (BTreeMap::new(), Vec::with_capacity(args.names.len()));
    for (index, name) in args.names.iter().enumerate() {
        match Some(&*name.0).filter(is_closed) {
            Some(name) => drop(failed.insert(name, "node is closed by stallgate: sustained stall")),
            None => passed.push(index),
        }
    }
    let mut reply = args.reply(3);
    match &args.nodes {
        Some(nodes) => reply
            .raw(r#"{"NodeNames":null,"Nodes":{"items":"#)
            .list(passed, |out, index| out.raw(nodes[index].get()))
            .raw("}"),
        None => reply.raw(r#"{"Nodes":null,"NodeNames":"#).list(passed, |out, index| out.name(&args.names[index])),
    };
    // Unresolvable, since preempting pods there would not open the node.
    reply.raw(r#","FailedNodes":{},"FailedAndUnresolvableNodes":"#).value(&failed).raw(r#","Error":""}"#);
    reply
}

pub(super) fn prioritize(view: View<'_>, args: &Args<'_>) -> Reply {
    // A short loop of its own, in which the processor overlaps the lookups of many nodes.
    let scores: Vec<_> = args.names.iter().map(|name| view.index.fleet().score(&name.0, view.now)).collect();
    let mut reply = args.reply(23);
    reply.list(args.names.iter().zip(scores), |out, (name, score)| {
        out.raw(r#"{"Host":"#).name(name).raw(r#","Score":"#).value(&(score.round() as u8)).raw("}")
    });
    reply
}

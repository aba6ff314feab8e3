//! Tells each pod that its node is stalled, and lets a service onto a closed node that it cannot do without.
//!
//! A tenant can read no Node, so the pod gets a condition of its own. That also tells a new leader who has had an Event.

use std::{collections::BTreeSet, time::Duration};

use serde_json::json;

use super::{
    action::{Subject, Write, condition, status_patch},
    narrow::tolerate_stall,
    throttle::Throttle,
};
use crate::{
    api::{names, patch::Patch, verb::Verb},
    index::{
        Index,
        fleet::{NodeEntry, NodeKey},
        pods::{Entry, PodKey, Role},
        timers::Timers,
    },
    pressure::tracker::Verdict,
    scheduler::shape::Shape,
};

/// How many pods one batch writes to, and how many it looks at.
const BATCH: usize = 8;
const MOST_LOOKS: usize = 64;
/// A write that the watch has not shown after so long is sent again.
const RETRY: Duration = Duration::from_secs(15);

/// What a pod is due.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum Notice {
    LetOn(NodeKey),
    Stalled(NodeKey),
    Cleared,
}

#[derive(Debug, Default)]
pub struct Notices {
    stalled_nodes: BTreeSet<NodeKey>,
    /// The pods that wait for kube-scheduler.
    unplaced: BTreeSet<PodKey>,
    /// A node has changed, so any of those may be locked out now, or no longer.
    nodes_changed: bool,
    /// Pods to look at. Those without a node go first, as they cannot run meanwhile.
    urgent: BTreeSet<PodKey>,
    stale: BTreeSet<PodKey>,
    retries: Timers<PodKey>,
    sent: Throttle<(PodKey, Notice)>,
}

fn is_unplaced(entry: &Entry) -> bool {
    let pod = &entry.pod;
    entry.standing.role == Role::Running
        && pod.node.is_none()
        && pod.gate.is_none()
        && pod.details().other_gate.is_none()
}

impl Notices {
    pub fn new(index: &Index) -> Self {
        let mut notices = Self::default();
        index.fleet().keys().for_each(|node| notices.pressure_changed(index, node));
        let concerned = index.all_pods().filter(|entry| is_unplaced(entry) || entry.pod.progress.told_of_stall);
        concerned.for_each(|entry| notices.pod_changed(index, entry.key));
        notices
    }

    pub fn pod_changed(&mut self, index: &Index, pod: PodKey) {
        let entry = index.pod(pod);
        if entry.is_some_and(is_unplaced) {
            self.unplaced.insert(pod);
            self.urgent.insert(pod);
            return;
        }
        self.unplaced.remove(&pod);
        self.urgent.remove(&pod);
        let is_on_stalled_node = |entry: &Entry| {
            !self.stalled_nodes.is_empty()
                && index.node_of(entry).is_some_and(|node| self.stalled_nodes.contains(&node))
        };
        if entry.is_some_and(|entry| entry.pod.progress.told_of_stall || is_on_stalled_node(entry)) {
            self.stale.insert(pod);
        } else {
            self.stale.remove(&pod);
        }
    }

    /// What a node offers pods has changed.
    pub fn node_changed(&mut self) {
        self.nodes_changed = true;
    }

    pub fn pressure_changed(&mut self, index: &Index, node: NodeKey) {
        let entry = index.fleet().entry(node);
        let is_stalled = entry.and_then(|entry| entry.node.as_ref()).is_some_and(|node| node.is(Verdict::Stalled));
        let is_news = if is_stalled { self.stalled_nodes.insert(node) } else { self.stalled_nodes.remove(&node) };
        if is_news {
            self.stale.extend(entry.into_iter().flat_map(|entry| &entry.pods));
        }
    }

    /// A small batch. `None` when no pod is due for a look.
    pub fn next(&mut self, index: &Index) -> Option<Vec<Write>> {
        let (now, mut writes) = (index.now(), Vec::new());
        if std::mem::take(&mut self.nodes_changed) {
            self.urgent.extend(&self.unplaced);
        }
        self.stale.extend(std::iter::from_fn(|| self.retries.pop_due(now)));
        if self.urgent.is_empty() && self.stale.is_empty() {
            return None;
        }
        for _ in 0..MOST_LOOKS {
            let Some(pod) = self.urgent.pop_first().or_else(|| self.stale.pop_first()) else { break };
            let Some((entry, notice)) = index.pod(pod).and_then(|it| Some((it, self.due(index, it)?))) else {
                continue;
            };
            self.retries.set(&pod, Some(now + RETRY));
            if self.sent.take_turn(&(pod, notice), now, now + RETRY) {
                writes.extend(write(index, entry, notice));
            }
            if writes.len() == BATCH {
                break;
            }
        }
        Some(writes)
    }

    fn due(&self, index: &Index, entry: &Entry) -> Option<Notice> {
        let pod = &entry.pod;
        if entry.standing.role != Role::Running {
            return None;
        }
        let node = if is_unplaced(entry) {
            let closed = Shape::of(index, entry).locked_out_of(index);
            if let Some(node) = closed.filter(|_| pod.profile.is_service) {
                return Some(Notice::LetOn(node));
            }
            closed
        } else {
            pod.node.as_ref().and_then(|name| index.fleet().key(name)).filter(|node| self.stalled_nodes.contains(node))
        };
        match (node, pod.progress.told_of_stall) {
            (Some(node), false) => Some(Notice::Stalled(node)),
            (None, true) => Some(Notice::Cleared),
            _ => None,
        }
    }
}

/// It names no pod, since those may be other tenants'.
fn stall_of(node: &NodeEntry) -> String {
    let reading =
        node.node.as_ref().and_then(|node| node.verdict()).filter(|(verdict, _)| *verdict == Verdict::Stalled);
    format!("node {} is stalled: {}", node.name, reading.map_or("it carries the taint", |(_, reading)| reading))
}

fn write(index: &Index, entry: &Entry, notice: Notice) -> Option<Write> {
    let (pod, subject, now) = (&entry.pod, Subject::pod(&entry.pod), index.now());
    let tell = |holds, reason, message: &str| {
        let condition = condition(names::NODE_STALLED_CONDITION, holds, reason, message, now);
        status_patch("note", pod, json!({"conditions": [condition]}))
    };
    Some(match notice {
        Notice::Cleared => tell(false, "Cleared", "the stall has ended"),
        Notice::Stalled(node) => {
            let stall = stall_of(index.fleet().entry(node)?);
            let message = match pod.node {
                Some(_) => format!("{stall}; the pod may run slowly until that ends"),
                None => {
                    format!("{stall}; it is closed, and the pod can run on no open node, so it waits until that ends")
                }
            };
            tell(true, "NodeStalled", &message).then(Some(subject.event(true, "NodeStalled", &message, now)))
        }
        Notice::LetOn(node) => {
            let mut patch = Patch::default();
            patch.test("/metadata/uid", &*pod.uid);
            // Every change to its tolerations moves this, so the toleration is not added twice.
            if pod.generation > 0 {
                patch.test("/metadata/generation", pod.generation);
            }
            tolerate_stall(pod.constraints.as_ref()?, &mut patch);
            let stall = stall_of(index.fleet().entry(node)?);
            let message =
                format!("{stall}; the pod is a service that can run on no open node, so it is let on all the same");
            let event = subject.event(true, "LetOntoClosedNode", &message, now);
            Write::new("tolerate", Verb::JsonPatch, subject.path(), patch).then(Some(event))
        }
    })
}

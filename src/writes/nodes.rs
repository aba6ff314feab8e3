//! Writes each node's verdict onto it: the condition, then the taints. A steady node costs no writes.

use std::{collections::HashMap, time::Duration};

use serde_json::json;

use super::{
    action::{Subject, Write},
    status::Reporter,
};
use crate::{
    api::{Name, kind::Kind, names, pod::Taint, pressure_policy::Mode, time::Moment, verb::Verb},
    checks::causes,
    index::{
        Index,
        catalog::global,
        fleet::NodeEntry,
        records::{HELD_OPEN, HELD_OPEN_BY_HAND, Node},
    },
    pressure::{
        guard::{self, Candidate, Mark, Offer},
        tracker::{Tracker, Verdict},
    },
    resources::quantity::Quantity,
};

/// How long a write has to show in the watch before it is sent again.
const RETRY: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct Verdicts {
    /// Until then every node is as it should be, unless something changes.
    settled_until: Moment,
    /// By the node's uid: the resourceVersion that our last write was based on, and when that was sent.
    written: HashMap<Name, (String, Moment)>,
    /// By the node's uid: the verdict that the policy's status has counted, and since when.
    counted: HashMap<Name, (Verdict, Moment)>,
}

/// A node that is not as it should be, and the next write toward that.
struct Due<'a> {
    node: &'a Node,
    has: Mark,
    wants: Mark,
    write: Write,
}

impl Verdicts {
    /// A verdict, a node or a policy has changed.
    pub fn look_again(&mut self) {
        self.settled_until = Moment::default();
    }

    /// At most `most` writes. Nodes whose mark changes go first.
    pub fn next(&mut self, index: &Index, reporter: &mut Reporter, most: usize) -> Vec<Write> {
        if self.settled_until > index.now() {
            return Vec::new();
        }
        self.count_stalls(index, reporter);
        let (now, mut due) = (index.now(), due_writes(index));
        let closings = index.fleet().nodes().filter_map(|(_, node, _)| node.held_open_until(now));
        self.settled_until = if due.is_empty() { closings.min().unwrap_or(Moment::NEVER) } else { Moment::default() };
        self.written.retain(|_, (_, at)| *at + RETRY > now);

        // No node is closed while one that should open is still shut, or the cap could be passed for a moment.
        let is_opening = due.iter().any(|it| it.has == Mark::Closed && it.wants != Mark::Closed && it.node.schedulable);
        due.retain(|Due { node, wants, write, .. }| {
            let is_pending = self.written.get(&node.uid).is_some_and(|(version, _)| *version == node.version);
            let closes = *wants == Mark::Closed && write.what == "taint";
            !(is_pending || (is_opening && closes))
        });
        due.sort_by_key(|due| due.has == due.wants);
        due.truncate(most);
        self.written.extend(due.iter().map(|due| (due.node.uid.clone(), (due.node.version.clone(), now))));
        due.into_iter().map(|due| due.write).collect()
    }

    /// Counts the stalls that have begun, and the length of those that have ended, for the policies' status.
    fn count_stalls(&mut self, index: &Index, reporter: &mut Reporter) {
        let (now, before) = (index.now(), std::mem::take(&mut self.counted));
        for (_, node, entry) in index.fleet().nodes() {
            let stored = || Some((node.verdict()?.0, node.since().unwrap_or(now)));
            let mut counted = before.get(&node.uid).copied().or_else(stored);
            let verdict = entry.tracker.as_ref().and_then(Tracker::verdict).map(|(verdict, _)| verdict);
            if let Some(verdict) = verdict.filter(|verdict| counted.is_none_or(|(was, _)| was != *verdict)) {
                let ended = counted.filter(|(was, _)| *was == Verdict::Stalled).map(|(_, since)| now.since(since));
                let more = [u64::from(verdict == Verdict::Stalled), ended.unwrap_or_default().as_secs()];
                if let Some(policy) = index.catalog().pressure_policy(node).0 {
                    reporter.count((Kind::PressurePolicy, policy.clone()), more);
                    reporter.history.verdict_changed(index, policy, entry);
                }
                counted = Some((verdict, now));
            }
            self.counted.extend(counted.map(|counted| (node.uid.clone(), counted)));
        }
    }
}

fn mark_of(node: &Node) -> Mark {
    match node.closing_taint() {
        Some(_) => Mark::Closed,
        None if node.taints.iter().any(Taint::is_ours) => Mark::Avoided,
        None => Mark::None,
    }
}

fn offer_of(node: &Node) -> Offer<'_> {
    let taints = node.taints.iter().filter(|taint| taint.repels() && !taint.is_ours());
    let devices = node.allocatable.iter().filter(|(key, count)| key.is_device() && *count > Quantity::ZERO);
    Offer {
        platform: node.platform(),
        taints: taints.map(|taint| (&*taint.key, taint.value.as_deref())).collect(),
        devices: devices.map(|(key, _)| key.as_str()).collect(),
    }
}

fn candidate<'a>(node: &'a Node, tracker: &Tracker, policy: usize, now: Moment) -> Candidate<'a> {
    let verdict = tracker.verdict().map_or(Verdict::Unknown, |(verdict, _)| verdict);
    let pressure = tracker.pressure.map_or(0.0, |pressure| pressure.weighted);
    Candidate {
        policy,
        verdict,
        severity: if verdict == Verdict::Stalled { tracker.stall } else { pressure },
        has: mark_of(node),
        schedulable: node.schedulable,
        offer: offer_of(node),
        held_open: node.held_open_until(now).is_some(),
    }
}

fn due_writes(index: &Index) -> Vec<Due<'_>> {
    let nodes = index.fleet().nodes().filter_map(|(_, node, entry)| Some((entry, node, entry.tracker.as_ref()?)));
    let mut nodes: Vec<_> = nodes.collect();
    nodes.sort_unstable_by_key(|(entry, ..)| &entry.name);
    let (mut ids, mut policies, mut candidates) = (Vec::new(), Vec::new(), Vec::new());
    for (_, node, tracker) in &nodes {
        let (id, spec) = index.catalog().pressure_policy(node);
        let policy = ids.iter().position(|known| *known == id).unwrap_or_else(|| {
            ids.push(id);
            policies.push(spec);
            ids.len() - 1
        });
        candidates.push(candidate(node, tracker, policy, index.now()));
    }
    let marks = guard::marks(&candidates, &policies);

    let mut due = Vec::new();
    for (((entry, node, tracker), candidate), wants) in nodes.into_iter().zip(&candidates).zip(marks) {
        let is_held_open = candidate.verdict == Verdict::Stalled
            && policies[candidate.policy].mode == Mode::Enforce
            && wants != Mark::Closed;
        let ending = match (is_held_open, candidate.held_open) {
            (true, true) => HELD_OPEN_BY_HAND,
            (true, false) => HELD_OPEN,
            (false, _) => "",
        };
        let said = |(verdict, cause)| condition(index, entry, verdict, &format!("{cause}{ending}"));
        // The condition goes first, because a refusal quotes it.
        let write = tracker.verdict().and_then(said).or_else(|| taints(&entry.name, node, wants, index.now()));
        due.extend(write.map(|write| Due { node, has: candidate.has, wants, write }));
    }
    due
}

pub(super) fn subject(name: &Name, node: &Node) -> Subject {
    Subject { kind: Kind::Node, id: global(name), uid: node.uid.clone() }
}

/// Refusals quote the condition to any tenant, so only the Event names the cause.
fn condition(index: &Index, entry: &NodeEntry, verdict: Verdict, message: &str) -> Option<Write> {
    let (name, node, now) = (&entry.name, entry.node.as_ref()?, index.now());
    let old = node.condition.as_ref().filter(|old| old.reason == verdict.as_str());
    if old.is_some_and(|old| old.message == message) {
        return None;
    }
    let status = match verdict {
        Verdict::Stalled => "True",
        Verdict::Unknown => "Unknown",
        _ => "False",
    };
    let since = old.and_then(|old| old.last_transition_time).unwrap_or(now).whole_seconds();
    let condition = json!({"type": names::STALLED_CONDITION, "status": status, "reason": verdict, "message": message, "lastTransitionTime": since});
    let body = json!({"metadata": {"resourceVersion": node.version}, "status": {"conditions": [condition]}});
    let subject = subject(name, node);
    // That a node is calm when we first see it is no news.
    let news = old.is_none() && (node.condition.is_some() || verdict != Verdict::Calm);
    let event = news.then(|| {
        let cause = causes::of(index, entry).into_iter().next().filter(|_| verdict == Verdict::Stalled);
        let message = cause.map_or_else(|| message.to_owned(), |(_, cause)| format!("{message}; {cause}"));
        subject.event(verdict != Verdict::Calm, verdict.as_str(), &message, now)
    });
    Some(Write::new("condition", Verb::StrategicPatch, format!("{}/status", subject.path()), body).then(event))
}

/// The list is replaced whole, so the resourceVersion keeps us from overwriting another writer's taint.
fn taints(name: &Name, node: &Node, mark: Mark, now: Moment) -> Option<Write> {
    let wanted = match mark {
        Mark::None => None,
        Mark::Avoided => Some((names::PRESSURED_TAINT, "PreferNoSchedule")),
        Mark::Closed => Some((names::STALLED_TAINT, "NoSchedule")),
    };
    if node.taints.iter().filter(|taint| taint.is_ours()).map(|taint| (&*taint.key, &*taint.effect)).eq(wanted) {
        return None;
    }
    let ours = wanted.map(|(key, effect)| Taint {
        key: key.into(),
        value: None,
        effect: effect.into(),
        time_added: Some(now.whole_seconds()),
    });
    let taints: Vec<_> = node.taints.iter().filter(|taint| !taint.is_ours()).cloned().chain(ours).collect();
    let body = json!({"metadata": {"resourceVersion": node.version}, "spec": {"taints": taints}});
    Some(Write::new("taint", Verb::MergePatch, subject(name, node).path(), body))
}

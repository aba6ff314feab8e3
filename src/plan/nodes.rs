//! Writes each node's verdict onto it: the condition, then the taints. A steady node costs no writes.

use std::time::Duration;

use serde_json::json;

use crate::{
    api::{Name, kind::Kind, names, pod::Taint, pressure_policy::Mode, time::Moment, verb::Verb},
    index::{
        Index,
        catalog::global,
        records::{HELD_OPEN, Node},
    },
    pressure::{
        guard::{self, Candidate, Mark},
        tracker::Verdict,
    },
    writes::action::{Subject, Write},
};

/// How long a write has to show in the watch before it is sent again.
const RETRY: Duration = Duration::from_secs(2);

pub fn mark_of(node: &Node) -> Mark {
    match node.closing_taint() {
        Some(_) => Mark::Closed,
        None if node.taints.iter().any(Taint::is_ours) => Mark::Avoided,
        None => Mark::None,
    }
}

/// At most `most` writes. Nodes whose mark changes go first.
pub fn judge(state: &mut Index, now: Moment, most: usize) -> Vec<Write> {
    review(state, now);
    if !std::mem::take(&mut state.fleet.needs_judging) {
        return Vec::new();
    }
    state.report_all(Kind::PressurePolicy);

    let mut nodes: Vec<_> =
        state.fleet.nodes().filter_map(|(name, node, site)| Some((name, node, site, site.tracker.as_ref()?))).collect();
    nodes.sort_unstable_by_key(|(name, ..)| *name);
    let (mut ids, mut policies, mut candidates) = (Vec::new(), Vec::new(), Vec::new());
    for (_, node, _, tracker) in &nodes {
        let (id, spec) = state.catalog.pressure_policy(node);
        let policy = ids.iter().position(|known| *known == id).unwrap_or_else(|| {
            ids.push(id);
            policies.push(spec);
            ids.len() - 1
        });
        let verdict = tracker.verdict().map_or(Verdict::Unknown, |(verdict, _)| verdict);
        let severity = if verdict == Verdict::Stalled {
            tracker.stall
        } else {
            tracker.pressure.map_or(0.0, |pressure| pressure.weighted)
        };
        let untainted = node.taints.iter().all(|taint| taint.is_ours() || !taint.repels());
        candidates.push(Candidate {
            policy,
            verdict,
            severity,
            has: mark_of(node),
            schedulable: node.schedulable,
            untainted,
        });
    }
    let marks = guard::marks(&candidates, &policies);

    let mut due = Vec::new();
    for (((name, node, site, tracker), candidate), mark) in nodes.iter().zip(&candidates).zip(&marks) {
        let held = candidate.verdict == Verdict::Stalled
            && policies[candidate.policy].mode == Mode::Enforce
            && *mark != Mark::Closed;
        let said = tracker
            .verdict()
            .map(|(verdict, cause)| (verdict, format!("{cause}{}", if held { HELD_OPEN } else { "" })));
        // The condition goes first, because a refusal quotes it.
        let write = said
            .and_then(|(verdict, message)| condition(name, node, verdict, &message, now))
            .or_else(|| taints(name, node, *mark, now));
        let pending = site.written.as_ref().is_some_and(|(version, at)| *version == node.version && *at + RETRY > now);
        due.extend(write.map(|write| (candidate, *mark, pending, (*name).clone(), node.version.clone(), write)));
    }
    // No node is closed while one that should open is still shut, or the cap could be passed for a moment.
    let opening = due
        .iter()
        .any(|(candidate, mark, ..)| candidate.has == Mark::Closed && *mark != Mark::Closed && candidate.schedulable);
    state.fleet.needs_judging = !due.is_empty();
    due.retain(|(_, mark, pending, .., write)| {
        !(*pending || (opening && *mark == Mark::Closed && write.what == "taint"))
    });
    due.sort_by_key(|(candidate, mark, ..)| candidate.has == *mark);
    let send = |(.., name, version, write): (_, _, _, Name, _, _)| {
        state.fleet.sites.entry(name).or_default().written = Some((version, now));
        write
    };
    due.into_iter().take(most).map(send).collect()
}

/// Lets stale verdicts lapse, and counts stalls for the policies' status.
fn review(state: &mut Index, now: Moment) {
    let fleet = &mut state.fleet;
    for site in fleet.sites.values_mut().filter(|site| site.node.is_some()) {
        let tracker = site.tracker(now);
        tracker.expire(now, fleet.stale_after);
        let (Some(verdict), Some(node)) = (tracker.verdict().map(|(verdict, _)| verdict), &site.node) else {
            continue;
        };
        let stored = || Some((node.verdict()?.0, node.condition.as_ref()?.last_transition_time.unwrap_or(now)));
        let before = site.counted.or_else(stored);
        if before.is_some_and(|(was, _)| was == verdict) {
            site.counted = before;
            continue;
        }
        if let Some(id) = state.catalog.pressure_policy(node).0 {
            let [stalls, seconds] = fleet.uncounted.entry(id.clone()).or_default();
            *stalls += u64::from(verdict == Verdict::Stalled);
            *seconds +=
                before.filter(|(was, _)| *was == Verdict::Stalled).map_or(0, |(_, since)| now.since(since).as_secs());
        }
        site.counted = Some((verdict, now));
        fleet.needs_judging = true;
    }
}

fn subject(name: &Name, node: &Node) -> Subject {
    Subject { kind: Kind::Node, id: global(name), uid: node.uid.clone() }
}

fn condition(name: &Name, node: &Node, verdict: Verdict, message: &str, now: Moment) -> Option<Write> {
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
    let event = news.then(|| subject.event(verdict != Verdict::Calm, verdict.as_str(), message, now));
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

//! A queue's work on one axis of time: what has ended, what runs until when, and what is expected to start.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Value, json};

use super::{bars::requests, workload_name};
use crate::{
    api::{Name, meta::Id, time::Moment},
    cli::{
        dashboard::{ended::Run, line::Row},
        shared::snapshot::Snapshot,
        why::estimate::estimate,
    },
    resources::amounts::Amounts,
    scheduler::timing::forecast::FRONT,
};

const MOST_ENDED: usize = 6;
const MOST_RUNNING: usize = 20;

/// The pods of one workload that are in one stage.
#[derive(Serialize)]
struct Span {
    name: String,
    /// `running`, `reserved`, `expected`, or how it ended.
    stage: &'static str,
    pods: usize,
    holds: Amounts,
    /// Those that its running pods are in.
    flavors: BTreeSet<Name>,
    /// Since when work that has not started has waited.
    arrival: Option<Moment>,
    from: Moment,
    /// `None` if no end can be told.
    until: Option<Moment>,
    /// What the time that lies ahead rests on.
    basis: Option<&'static str>,
}

impl Span {
    fn new(name: String, stage: &'static str, from: Moment, until: Option<Moment>) -> Self {
        let (holds, flavors) = Default::default();
        Self { name, stage, pods: 0, holds, flavors, arrival: None, from, until, basis: None }
    }

    fn add_pod(&mut self, from: Moment, until: Option<Moment>) {
        self.pods += 1;
        self.from = self.from.min(from);
        self.until = self.until.zip(until).map(|(ours, its)| ours.max(its));
    }
}

pub(super) fn of(snapshot: &Snapshot, queue: &Id, line: &[Row<'_>], runs: &[Run]) -> Value {
    let mut running = running(snapshot, queue);
    let more_running = running.drain(MOST_RUNNING.min(running.len())..).count();
    let spans: Vec<_> = [ended(runs), running, expected(snapshot, queue, line)].into_iter().flatten().collect();
    json!({"spans": spans, "moreRunning": more_running})
}

/// The latest, in the order of their ends.
fn ended(runs: &[Run]) -> Vec<Span> {
    let mut spans = BTreeMap::new();
    for run in runs {
        let new = || Span::new(run.workload.clone(), run.outcome, run.from, Some(run.until));
        spans.entry((&run.workload, run.outcome)).or_insert_with(new).add_pod(run.from, Some(run.until));
    }
    let mut spans = Vec::from_iter(spans.into_values());
    spans.sort_by_key(|span| span.until);
    spans.split_off(spans.len().saturating_sub(MOST_ENDED))
}

/// What ends soonest first.
fn running(snapshot: &Snapshot, queue: &Id) -> Vec<Span> {
    let (index, mut spans) = (&snapshot.index, BTreeMap::new());
    for entry in index.pods(index.usage(queue).into_iter().flat_map(|usage| &usage.running)) {
        let (name, from, (until, basis)) =
            (workload_name(&entry.pod), entry.charged_since(), snapshot.end_of(entry).unzip());
        let span = spans.entry(name.clone()).or_insert_with(|| Span::new(name, "running", from, until));
        span.add_pod(from, until);
        span.holds.add(&requests(&entry.standing.charge));
        span.flavors.extend(entry.standing.flavor.clone());
        span.basis = span.until.and(basis).map(|basis| basis.words());
    }
    let mut spans = Vec::from_iter(spans.into_values());
    spans.sort_by_key(|span| (span.until.unwrap_or(Moment::NEVER), span.from));
    spans
}

/// The front of the line, as far as it has a start. Of a row of many units, this is the first.
fn expected(snapshot: &Snapshot, queue: &Id, line: &[Row<'_>]) -> Vec<Span> {
    let index = &snapshot.index;
    let overtake_for = index.catalog().queues.get(queue).map(|queue| queue.spec.overtake_for.0).unwrap_or_default();
    let (mut spans, mut has_head) = (Vec::new(), false);
    for Row { first, name, position, unit, .. } in line.iter().take(FRONT) {
        let (Some(_), Some(unit)) = (position, unit) else { break };
        let wait = snapshot.wait(first);
        // The head is the first unit that waiting will help. Once it may no longer be overtaken, its room is reserved.
        let is_head = !wait.needs_someone() && !std::mem::replace(&mut has_head, true);
        let stage = if is_head && unit.since + overtake_for <= index.now() { "reserved" } else { "expected" };
        let Ok(start) = estimate(snapshot, first, &wait, &snapshot.cause(first, &wait)) else { continue };
        spans.push(Span {
            pods: unit.len(),
            holds: requests(&unit.cost),
            arrival: Some(first.pod.arrival),
            basis: Some(start.basis.words()),
            ..Span::new(name.clone(), stage, start.at, snapshot.length_of(unit).map(|length| start.at + length))
        });
    }
    spans
}

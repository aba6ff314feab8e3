//! The fleet as a heat map, and one node.

use std::{cmp::Reverse, collections::BTreeMap};

use anyhow::Context;
use serde_json::{Value, json};

use super::{
    Query,
    bars::{bar, requests},
    workload_name,
};
use crate::{
    api::{names, time::Moment},
    cli::{
        dashboard::{
            Dashboard,
            trends::{Point, Readings, Trends, requested, rounded, state_of},
        },
        shared::clock::now,
    },
    index::{Index, fleet::NodeEntry},
    pressure::tracker::Verdict,
    resources::amounts::{Amounts, Key},
};

/// The most cells in a node's strip of the heat map.
const COLUMNS: usize = 60;

fn severity(state: Verdict) -> u8 {
    match state {
        Verdict::Calm => 0,
        Verdict::Unknown => 1,
        Verdict::Pressured => 2,
        Verdict::Stalled => 3,
    }
}

pub(super) fn worst_first<'a>(index: &'a Index, trends: &Trends) -> Vec<&'a NodeEntry> {
    let mut nodes: Vec<_> = index.fleet().nodes().map(|(.., entry)| entry).collect();
    // Pressure counts in steps, so that calm nodes keep their places from one look to the next.
    let step = |entry: &NodeEntry| pressure_of(entry, trends).map_or(0, |pressure| (pressure / 5.0) as u32);
    nodes.sort_by_cached_key(|entry| (Reverse((severity(state_of(entry)), step(entry))), entry.name.clone()));
    nodes
}

fn pressure_of(entry: &NodeEntry, trends: &Trends) -> Option<f64> {
    Some(rounded(trends.points(&entry.name).next_back()?.readings?.pressure))
}

pub(super) fn states(nodes: &[&NodeEntry]) -> BTreeMap<&'static str, usize> {
    let count = |state| nodes.iter().filter(|entry| state_of(entry) == state).count();
    Verdict::ALL.into_iter().map(|state| (state.as_str(), count(state))).collect()
}

pub(super) fn tile(entry: &NodeEntry, trends: &Trends) -> Value {
    let (pressure, requested) = (pressure_of(entry, trends), rounded(requested(entry)));
    json!({"name": entry.name, "state": state_of(entry), "pressure": pressure, "requested": requested})
}

/// A tile, with what a table or a heading has room for.
fn summary(entry: &NodeEntry, trends: &Trends) -> Value {
    let mut summary = tile(entry, trends);
    let Some(node) = &entry.node else { return summary };
    let marks = [
        ("not ready", !node.ready),
        ("cordoned", node.ready && !node.schedulable),
        ("closed", node.closing_taint().is_some()),
        ("avoided", node.closing_taint().is_none() && node.taints.iter().any(|it| it.key == names::PRESSURED_TAINT)),
        ("held open", node.held_open_until(now()).is_some()),
    ];
    summary["marks"] = marks.into_iter().filter_map(|(mark, applies)| applies.then_some(mark)).collect();
    summary["reason"] = json!(node.condition.as_ref().map(|condition| &condition.message));
    summary["since"] = json!(node.since());
    summary["pools"] = json!(entry.pools);
    summary
}

/// The worst of each run of samples. Runs are counted from the latest, so one column is one moment for every node.
fn strip(points: &[&Point], per_column: usize) -> Value {
    let cell = |run: &[&Point]| {
        let state = run.iter().map(|point| point.state).max_by_key(|state| severity(*state));
        let pressure = run.iter().filter_map(|point| Some(point.readings?.pressure)).reduce(f32::max).map(rounded);
        let requested = rounded(run.iter().map(|point| point.requested).fold(0.0, f32::max));
        json!({"at": run.last().map(|point| point.at), "state": state, "pressure": pressure, "requested": requested})
    };
    points.rchunks(per_column).rev().map(cell).collect()
}

pub(super) fn list(dashboard: &Dashboard, query: &Query) -> Value {
    let (mirror, trends, samples) = (dashboard.mirror.borrow(), dashboard.trends.borrow(), dashboard.samples.borrow());
    let (all, is_wanted) = (worst_first(&mirror.index, &trends), query.filter());
    let mut nodes = all.clone();
    nodes.retain(|entry| is_wanted(&format!("{} {}", entry.name, state_of(entry).as_str().to_lowercase())));

    // Tiles go by name, so that a node stays where it was.
    let mut groups = BTreeMap::<_, BTreeMap<_, _>>::new();
    for entry in &nodes {
        groups.entry(entry.pools.join(", ")).or_default().insert(&entry.name, tile(entry, &trends));
    }
    let group =
        |(pools, tiles): (String, BTreeMap<_, Value>)| json!({"pools": pools, "tiles": Vec::from_iter(tiles.values())});
    let longest = all.iter().map(|entry| trends.points(&entry.name).count()).max().unwrap_or(0);
    let per_column = longest.div_ceil(COLUMNS).max(1);
    let table = query.part(&nodes, |entry| {
        let mut row = summary(entry, &trends);
        row["strip"] = strip(&Vec::from_iter(trends.points(&entry.name)), per_column);
        row
    });
    let measured = samples.nodes.as_deref().unwrap_or_default();
    json!({
        "states": states(&all),
        "groups": groups.into_iter().map(group).collect::<Value>(),
        "table": table,
        "columns": longest.div_ceil(per_column),
        "from": all.iter().filter_map(|entry| trends.points(&entry.name).next()).map(|point| point.at).min(),
        "unread": measured.iter().filter(|node| node.readings.is_none()).count(),
        "whyUnread": measured.iter().find_map(|node| node.no_readings.as_ref()),
    })
}

pub(super) fn one(dashboard: &Dashboard, query: &Query) -> anyhow::Result<Value> {
    let (mirror, trends, name) = (dashboard.mirror.borrow(), dashboard.trends.borrow(), query.get("name"));
    let (index, fleet) = (&mirror.index, mirror.index.fleet());
    let found = fleet.key(name).and_then(|key| fleet.entry(key)).zip(fleet.node(name));
    let (entry, node) = found.with_context(|| format!("there is no node {name}"))?;
    dashboard.samples.borrow_mut().view(&entry.name);

    let mut pods: Vec<_> = index.pods(&entry.pods).collect();
    pods.sort_by_key(|entry| (Reverse(entry.pod.requests.get(&Key::Memory)), &entry.pod.id));
    let pods = query.part(&pods, |entry| {
        json!({
            "namespace": entry.pod.id.namespace,
            "name": entry.pod.id.name,
            "workload": workload_name(&entry.pod),
            "queue": entry.standing.queue.name,
            "requests": requests(&entry.pod.requests),
            "since": entry.charged_since(),
        })
    });
    let offered = node.allocatable.iter().map(|(key, _)| key);
    let offered = offered.filter(|key| matches!(key, Key::Cpu | Key::Memory | Key::Pods) || key.is_device());
    let rule = index.catalog().pressure_policy(node).1;
    Ok(json!({
        "node": summary(entry, &trends),
        "bars": offered.map(|key| bar(key, &entry.load, &node.allocatable, &Amounts::default())).collect::<Vec<_>>(),
        "trend": chart(&Vec::from_iter(trends.points(name))),
        "stallAbove": rule.gate.full.memory,
        "whyUnread": dashboard.samples.borrow().node(name).and_then(|node| node.no_readings.as_ref()),
        "stalls": stalls(index, name),
        "pods": pods,
    }))
}

fn chart(points: &[&Point]) -> Value {
    let reading = |pick: fn(Readings) -> f32| {
        points.iter().map(|point| point.readings.map(pick).map(rounded)).collect::<Vec<_>>()
    };
    json!({
        "at": points.iter().map(|point| point.at.unix_seconds()).collect::<Value>(),
        "requested": points.iter().map(|point| rounded(point.requested)).collect::<Value>(),
        "cpu": reading(|it| it.cpu),
        "memory": reading(|it| it.memory),
        "io": reading(|it| it.io),
        "stall": reading(|it| it.stall),
    })
}

/// Those that the PressurePolicies remember, the latest first.
fn stalls(index: &Index, node: &str) -> Vec<Value> {
    let mut all: Vec<(Moment, Value)> = Vec::new();
    for (_, policy) in index.catalog().pressure_policies.iter() {
        for stall in policy.status.history.iter().filter(|stall| stall.node == node) {
            let during = stall.from..=stall.until.unwrap_or(Moment::NEVER);
            let evictions = policy.status.evictions.iter().filter(|it| it.node == node && during.contains(&it.at));
            let mut row = json!(stall);
            row["evicted"] = evictions.map(|eviction| eviction.pod.as_str()).collect();
            all.push((stall.from, row));
        }
    }
    all.sort_by_key(|(from, _)| Reverse(*from));
    all.into_iter().map(|(_, row)| row).collect()
}

//! Figures over time, from the moment the command started.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde_json::{Value, json};

use super::pages::bars::with_flavors;
use crate::{
    api::{Name, meta::Id, time::Moment},
    cli::shared::fleet,
    index::{Index, fleet::NodeEntry},
    pressure::tracker::Verdict,
    resources::{amounts::Amounts, limits::Limits},
};

/// Changes kept of each queue and pool: an hour's worth if it never rests.
const MOST_CHANGES: usize = 720;
/// Samples kept of each node: half an hour's worth.
const MOST_POINTS: usize = 360;

#[derive(Clone, Eq, Ord, PartialEq, PartialOrd)]
pub enum Subject {
    Everything,
    Pool(Name),
    Queue(Id),
}

#[derive(Default, PartialEq)]
struct Load {
    used: Amounts,
    running: u64,
    waiting: u64,
}

/// One sample of a node. Its figures are percentages.
#[derive(Clone, Copy)]
pub struct Point {
    pub at: Moment,
    pub state: Verdict,
    /// Of its fullest resource.
    pub requested: f32,
    pub readings: Option<Readings>,
}

#[derive(Clone, Copy)]
pub struct Readings {
    pub pressure: f32,
    pub cpu: f32,
    pub memory: f32,
    pub io: f32,
    /// Memory's `full`, which closes a node.
    pub stall: f32,
}

#[derive(Default)]
pub struct Trends {
    /// Each entry holds until the next.
    loads: BTreeMap<Subject, VecDeque<(Moment, Load)>>,
    nodes: BTreeMap<Name, VecDeque<Point>>,
}

/// To one decimal.
pub fn rounded(figure: f32) -> f64 {
    (f64::from(figure) * 10.0).round() / 10.0
}

pub fn state_of(entry: &NodeEntry) -> Verdict {
    entry.node.as_ref().and_then(|node| node.verdict()).map_or(Verdict::Unknown, |(verdict, _)| verdict)
}

/// How much of the node's fullest resource its pods have asked for, in percent.
pub fn requested(entry: &NodeEntry) -> f32 {
    let allocatable = Limits(entry.node.as_ref().map(|node| node.allocatable.clone()).unwrap_or_default());
    (allocatable.dominant_share(&entry.load) * 100.0) as f32
}

impl Load {
    /// As the leader last reported it.
    fn of(index: &Index, subject: &Subject) -> Self {
        let catalog = index.catalog();
        let load = |used, flavors, running, waiting| Self { used: with_flavors(used, flavors), running, waiting };
        match subject {
            Subject::Queue(id) => {
                let status = catalog.queues.get(id).map(|queue| &queue.status);
                status.map(|it| load(&it.used, &it.flavors, it.running, it.waiting)).unwrap_or_default()
            }
            Subject::Pool(name) => {
                let status = catalog.pools.named(name).map(|pool| &pool.status);
                status.map(|it| load(&it.used, &it.flavors, it.running, it.waiting)).unwrap_or_default()
            }
            Subject::Everything => {
                let mut total = Self::default();
                for (_, queue) in catalog.queues.iter() {
                    total.running = total.running.saturating_add(queue.status.running);
                    total.waiting = total.waiting.saturating_add(queue.status.waiting);
                }
                total
            }
        }
    }
}

impl Readings {
    fn of(node: &fleet::Node) -> Option<Self> {
        node.readings.as_ref().map(|readings| Self {
            pressure: readings.pressure as f32,
            cpu: readings.cpu.some.avg60 as f32,
            memory: readings.memory.some.avg60 as f32,
            io: readings.io.some.avg60 as f32,
            stall: readings.memory.full.over(node.rule.gate.window) as f32,
        })
    }
}

impl Trends {
    pub fn sample_queues(&mut self, index: &Index, at: Moment) {
        let catalog = index.catalog();
        let queues = catalog.queues.iter().map(|(id, _)| Subject::Queue(id.clone()));
        let pools = catalog.pools.iter().map(|(id, _)| Subject::Pool(id.name.clone()));
        let mut before = std::mem::take(&mut self.loads);
        for subject in queues.chain(pools).chain([Subject::Everything]) {
            let load = Load::of(index, &subject);
            let mut changes = before.remove(&subject).unwrap_or_default();
            if changes.back().is_none_or(|(_, last)| *last != load) {
                changes.drain(..changes.len().saturating_sub(MOST_CHANGES - 1));
                changes.push_back((at, load));
            }
            self.loads.insert(subject, changes);
        }
    }

    /// `measured` has the readings of those nodes that gave any.
    pub fn sample_nodes(&mut self, index: &Index, measured: &[fleet::Node], at: Moment) {
        let readings: BTreeMap<_, _> =
            measured.iter().filter_map(|node| Some((&node.name, Readings::of(node)?))).collect();
        let mut before = std::mem::take(&mut self.nodes);
        for (name, _, entry) in index.fleet().nodes() {
            let mut points = before.remove(name).unwrap_or_default();
            points.drain(..points.len().saturating_sub(MOST_POINTS - 1));
            let readings = readings.get(name).copied();
            points.push_back(Point { at, state: state_of(entry), requested: requested(entry), readings });
            self.nodes.insert(name.clone(), points);
        }
    }

    /// The oldest first.
    pub fn points(&self, node: &str) -> impl DoubleEndedIterator<Item = &Point> {
        self.nodes.get(node).into_iter().flatten()
    }

    /// Columns for a chart. They end with the figures of `now`, so that it agrees with the rest of its page.
    pub fn chart(&self, index: &Index, subject: &Subject, now: Moment) -> Value {
        let latest = Load::of(index, subject);
        let mut changes: Vec<_> = self.loads.get(subject).into_iter().flatten().map(|(at, load)| (*at, load)).collect();
        changes.retain(|(at, _)| at.unix_seconds() < now.unix_seconds());
        changes.push((now, &latest));
        let column = |figure: &dyn Fn(&Load) -> Value| changes.iter().map(|(_, load)| figure(load)).collect::<Value>();
        let keys: BTreeSet<_> = changes.iter().flat_map(|(_, load)| load.used.iter()).map(|(key, _)| key).collect();
        let used: BTreeMap<_, _> =
            keys.into_iter().map(|key| (key.as_str(), column(&|load| load.used.get(key).as_f64().into()))).collect();
        json!({
            "at": changes.iter().map(|(at, _)| at.unix_seconds()).collect::<Value>(),
            "running": column(&|load| load.running.into()),
            "waiting": column(&|load| load.waiting.into()),
            "used": used,
        })
    }
}

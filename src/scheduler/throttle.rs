//! Keeps batch work off nodes under pressure, and lets it back gradually.
//!
//! A node is *held* while it is Stalled, or Pressured with a tenant's service on it. When that ends it gets a *ramp*: a limit
//! on its batch pods that grows step by step. PSI lags, so without one the backlog would stall the node again at once.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    api::{Name, pressure_policy::Mode, time::Moment},
    checks::causes,
    index::{
        Index,
        fleet::{NodeEntry, NodeKey},
        pods::{Entry, Role},
        records::Node,
        timers::Timers,
    },
    pressure::tracker::{Level, Verdict},
};

const SHORTEST_STEP: Duration = Duration::from_secs(1);
/// A limit that has not been reached for so many steps is lifted.
const IDLE_STEPS: u32 = 20;
/// Near a load that has been too much, the limit grows only once in so many steps. Each cut doubles that, up to a point.
const PROBE_EVERY: u32 = 6;
const MOST_DOUBLINGS: u32 = 3;
/// The readings have caught up with a new limit after so many steps.
const SETTLED_AFTER: u32 = 3;

/// The limit on one node's batch pods. It is found as TCP finds its window: grow fast, cut on a sign of overload, and then
/// close in on the load at which that came.
#[derive(Debug, Default)]
struct Ramp {
    most: usize,
    /// How many batch pods the node had at the last sign of overload.
    ceiling: usize,
    /// How many such signs have come while the ramp was on. The one before may have had nothing to do with batch work.
    cuts: u32,
    steps_at_this_limit: u32,
    idle_steps: u32,
    /// The highest reading in this step.
    level: Level,
}

impl Ramp {
    fn restart(&mut self, pods: usize) {
        *self = Self { most: pods + 1, ceiling: self.ceiling, cuts: self.cuts, ..Self::default() };
    }

    fn observe(&mut self, level: Level, pods: usize) {
        if level == Level::High && self.level != Level::High {
            self.most = self.most.min(pods * 3 / 4).max(1);
            self.cuts = MOST_DOUBLINGS.min(self.cuts + 1);
            (self.ceiling, self.steps_at_this_limit, self.idle_steps) = (pods, 0, 0);
        }
        self.level = self.level.max(level);
    }

    fn step(&mut self, pods: usize) {
        let level = std::mem::take(&mut self.level);
        if level == Level::High {
            return;
        }
        self.idle_steps = if pods < self.most { self.idle_steps + 1 } else { 0 };
        self.steps_at_this_limit += 1;
        // The load that was too much no longer is, so the work has changed.
        if level == Level::Clear && pods >= self.ceiling && self.steps_at_this_limit >= SETTLED_AFTER {
            self.cuts = 0;
        }
        let (half, below_ceiling) = (self.most.div_ceil(2), self.ceiling.saturating_sub(self.most + 1));
        let growth = match level {
            Level::Clear if below_ceiling > 0 => half.min(below_ceiling.div_ceil(2)),
            Level::Clear if self.cuts == 0 => half,
            _ if self.steps_at_this_limit >= PROBE_EVERY << self.cuts => (self.most / 8).max(1),
            _ => return,
        };
        (self.most, self.steps_at_this_limit) = (self.most + growth, 0);
    }
}

#[derive(Debug)]
struct Throttled {
    /// Since when it has been held or on a ramp.
    since: Moment,
    /// `None` while it is held.
    step_began: Option<StepStart>,
    ramp: Ramp,
    has_stalled: bool,
    /// It has as many batch pods as its ramp allows.
    is_full: bool,
    /// The pool whose batch work caused its pressure, when the readings last told.
    caused_by: Option<Name>,
}

/// A step ends by whichever clock is first. A verdict's durations go by the node's, but a node may fall silent.
#[derive(Clone, Copy, Debug)]
struct StepStart {
    ours: Moment,
    nodes: Option<Moment>,
}

#[derive(Debug, Default)]
pub struct Throttle {
    nodes: BTreeMap<NodeKey, Throttled>,
    steps: Timers<NodeKey>,
}

/// What runs on a node, or is expected there.
#[derive(Default)]
struct Tenants {
    has_service: bool,
    batch_pods: usize,
}

fn tenants(index: &Index, node: &NodeEntry) -> Tenants {
    let mut tenants = Tenants::default();
    for Entry { pod, standing, .. } in index.pods(&node.pods) {
        if !pod.profile.is_service {
            tenants.batch_pods += 1;
        } else if !pod.belongs_to_its_node() && !index.catalog().is_system(&pod.id.namespace) {
            tenants.has_service |= standing.role == Role::Running;
        }
    }
    tenants
}

fn is_stalled(node: &Node) -> bool {
    node.is(Verdict::Stalled) || node.closing_taint().is_some()
}

impl Throttled {
    /// All of it that a decision can depend on.
    fn outline(&self) -> (bool, bool, Option<Name>) {
        (self.step_began.is_none(), self.is_full, self.caused_by.clone())
    }

    fn hold(&mut self, pods: usize) {
        if self.step_began.take().is_some() {
            self.ramp.observe(Level::High, pods);
        }
    }

    /// Gives the end of the step by our clock, or `None` once the ramp is over.
    fn go_on(&mut self, node: &NodeEntry, tenants: &Tenants, step: Duration, now: Moment) -> Option<Moment> {
        let reading = node.tracker.as_ref().and_then(|tracker| tracker.reading());
        let by_node = reading.map(|reading| reading.time);
        let Some(began) = self.step_began else {
            self.ramp.restart(tenants.batch_pods);
            self.step_began = Some(StepStart { ours: now, nodes: by_node });
            return Some(now + step);
        };
        let level = reading.map(|it| if tenants.has_service { it.stall.max(it.pressure) } else { it.stall });
        self.ramp.observe(level.unwrap_or_default(), tenants.batch_pods);
        let due_by_node = began.nodes.map(|start| start + step);
        if now < began.ours + step && by_node.zip(due_by_node).is_none_or(|(time, due)| time < due) {
            return Some(began.ours + step);
        }
        self.ramp.step(tenants.batch_pods);
        // The last reading is older than this moment, and the next step must not be shorter by that.
        self.step_began = Some(StepStart { ours: now, nodes: by_node.max(due_by_node) });
        (self.ramp.idle_steps < IDLE_STEPS).then(|| now + step)
    }
}

impl Throttle {
    pub(super) fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub(super) fn is_held(&self, node: NodeKey) -> bool {
        self.nodes.get(&node).is_some_and(|it| it.step_began.is_none())
    }

    /// Whether the node is held, or has all the batch pods that its ramp allows.
    pub(super) fn is_blocked(&self, node: NodeKey) -> bool {
        self.nodes.get(&node).is_some_and(|it| it.step_began.is_none() || it.is_full)
    }

    pub(super) fn blocked(&self) -> impl Iterator<Item = NodeKey> {
        self.nodes.iter().filter(|(_, it)| it.step_began.is_none() || it.is_full).map(|(node, _)| *node)
    }

    /// Since when the node has been throttled, unless this pool's own batch work is the cause.
    pub(super) fn blameless_since(&self, node: NodeKey, pool: &Name) -> Option<Moment> {
        self.nodes.get(&node).filter(|it| it.caused_by.as_ref() != Some(pool)).map(|it| it.since)
    }

    pub(super) fn next_step(&self) -> Option<Moment> {
        self.steps.next()
    }

    pub(super) fn pop_due(&mut self, now: Moment) -> Option<NodeKey> {
        self.steps.pop_due(now)
    }

    /// Brings one node up to date, and says whether that could change a decision.
    pub(super) fn review(&mut self, index: &Index, key: NodeKey) -> bool {
        let found = index.fleet().entry(key).and_then(|entry| Some((entry, entry.node.as_ref()?)));
        let known = self.nodes.remove(&key);
        if known.is_none() && !found.is_some_and(|(_, node)| is_stalled(node) || node.is(Verdict::Pressured)) {
            return false;
        }
        let before = known.as_ref().map(Throttled::outline);
        let (new, wake) = found.map_or((None, None), |(entry, node)| advance(index, entry, node, known));
        let after = new.as_ref().map(Throttled::outline);
        self.steps.set(&key, wake);
        self.nodes.extend(new.map(|new| (key, new)));
        before != after
    }
}

/// The node's new state, and when time alone will next change that.
fn advance(
    index: &Index,
    entry: &NodeEntry,
    node: &Node,
    known: Option<Throttled>,
) -> (Option<Throttled>, Option<Moment>) {
    let (now, (_, policy)) = (index.now(), index.catalog().pressure_policy(node));
    if policy.mode != Mode::Enforce {
        return (None, None);
    }
    if let Some(until) = node.held_open_until(now) {
        return (None, Some(until));
    }
    let tenants = tenants(index, entry);
    if is_stalled(node) || (node.is(Verdict::Pressured) && tenants.has_service) {
        let mut held = known.unwrap_or_else(|| Throttled {
            since: node.since().map_or(now, |since| since.min(now)),
            step_began: None,
            ramp: Ramp { ceiling: tenants.batch_pods, ..Ramp::default() },
            has_stalled: false,
            is_full: false,
            caused_by: None,
        });
        held.hold(tenants.batch_pods);
        held.has_stalled |= is_stalled(node);
        held.caused_by = causes::pool_behind(index, entry);
        return (Some(held), None);
    }
    // Batch work alone may saturate a node, as long as it does not stall it.
    let Some(mut easing) = known.filter(|known| known.has_stalled || tenants.has_service) else { return (None, None) };
    let step = policy.gate.clear_after.0.max(SHORTEST_STEP);
    let Some(step_ends) = easing.go_on(entry, &tenants, step, now) else { return (None, None) };
    if easing.ramp.level == Level::High {
        easing.caused_by = causes::pool_behind(index, entry);
    }
    easing.is_full = tenants.batch_pods >= easing.ramp.most;
    (Some(easing), Some(step_ends))
}

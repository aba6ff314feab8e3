//! What goes into a simulation, and what comes out.

use std::{collections::BTreeMap, time::Duration};

use serde_json::Value;

use crate::{
    api::{Name, meta::Id, time::Moment},
    resources::{amounts::Amounts, limits::Limits},
};

/// When a workload arrives or any other object is applied, as a duration from the start. Without it, at the start.
pub const SIMULATE_AT: &str = "stallgate.dev/simulate-at";
/// How long each of a workload's pods runs. Without it, until its deadline or for ever. A service is deleted
/// this long after its first pod starts.
pub const SIMULATE_FOR: &str = "stallgate.dev/simulate-for";

#[derive(Clone, Debug, Default)]
pub struct Scenario {
    pub start: Moment,
    /// Nodes, Namespaces, Pools, Queues, policies and workloads, each with its namespace filled in. A namespace that
    /// is not given counts as enabled. A workload whose `ownerReferences` name a Pod among these is created once that
    /// pod runs, and the pod ends when all such workloads have.
    pub objects: Vec<Value>,
    /// What a cluster holds at the start, stored as it is and without admission. `objects` are laid over these.
    pub existing: Vec<Value>,
    pub trace: Vec<TraceJob>,
    /// Whether each job of the trace that has to wait is told when it should start.
    pub forecasts: bool,
}

/// One row of a trace, which becomes one pod.
#[derive(Clone, Debug)]
pub struct TraceJob {
    pub name: String,
    /// From the start.
    pub submit: Duration,
    pub run: Duration,
    pub requests: Amounts,
    /// The pod's `activeDeadlineSeconds`. One that is shorter than `run` is raised to it.
    pub limit: Option<Duration>,
    pub user: Option<String>,
    pub queue: Id,
    pub priority: i32,
}

impl TraceJob {
    /// `row` makes the pod's name, since a trace's own may repeat, or be no name at all.
    pub(super) fn pod(&self, row: usize) -> Id {
        Id::new(&self.queue.namespace, format!("trace-{row}"))
    }
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// The workloads of `existing`, then those of `objects`, then the trace, each in the order given.
    pub jobs: Vec<JobRun>,
    pub queues: BTreeMap<Id, QueueRun>,
    /// Each pool's capacity at the start.
    pub pools: BTreeMap<Name, Limits>,
    pub parents: BTreeMap<Name, Name>,
    /// How many running pods the scheduler stopped.
    pub preemptions: usize,
    /// When the last thing happened.
    pub ended: Duration,
}

/// What became of one workload, or one row of the trace. Times count from the start.
#[derive(Clone, Debug, Default)]
pub struct JobRun {
    pub name: String,
    pub queue: Id,
    pub submit: Duration,
    /// When its first pod began to run.
    pub start: Option<Duration>,
    /// The start that was forecast at its arrival.
    pub expected: Option<Duration>,
    /// When it completed or failed, if it had started.
    pub end: Option<Duration>,
    /// Of all the pods that it runs at once.
    pub requests: Amounts,
    /// How many of its running pods the scheduler stopped.
    pub preemptions: usize,
    /// Why it was refused, failed or never started.
    pub note: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct QueueRun {
    /// Empty when the queue has no quota.
    pub quota: Limits,
    pub pool: Option<Name>,
    /// One for each moment at which something changed. It holds until the next.
    pub samples: Vec<Sample>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sample {
    pub at: Duration,
    /// The requests of the pods that are on nodes, and the devices of their claims.
    pub used: Amounts,
    /// How many pods are not on a node yet.
    pub waiting: usize,
}

/// An object of the scenario that cannot be simulated.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{field}{}{problem}", if field.is_empty() { "" } else { ": " })]
pub struct Error {
    pub origin: Origin,
    /// Empty when the object as a whole is at fault.
    pub field: String,
    pub problem: String,
}

/// A place in one of a scenario's lists.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Origin {
    Object(usize),
    Existing(usize),
}

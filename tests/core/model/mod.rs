//! A cluster in miniature around the core, on virtual time.
//!
//! ```text
//! controllers -> server (truth) -> lagging watches (shown) -> Core -> oracle -> requests in flight -> server
//! ```
//!
//! The oracle is written from the documented rules and shares no code with the ledger.

mod controllers;
mod dice;
pub mod facts;
pub mod history;
mod leader;
mod nodes;
mod oracle;
mod server;
mod victims;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use facts::{Facts, Pool, Queue, Size, Work};
use stallgate::offline::Core;

use crate::wire::START;

pub struct World {
    core: Core,
    pub now: Duration,
    pub truth: Facts,
    shown: Facts,
    /// Pods, Jobs, and our own kinds. Each watch is in order, and lags on its own.
    watches: [VecDeque<server::Event>; 3],
    works: Vec<Progress>,
    pods_made: usize,
    flights: Vec<leader::Flight>,
    /// The generation at which each release was decided, until the watch shows how it ended.
    sent: BTreeMap<usize, u64>,
    /// When a pod's release was last refused, or it was failed for waiting too long.
    refused: BTreeMap<usize, Duration>,
    /// Each round of a gang for which a release has been decided.
    started: BTreeSet<(usize, u32)>,
    /// The core has been told something since it last planned.
    stirred: bool,
    /// The next take-back meets a PodDisruptionBudget.
    protected: bool,
    /// How often each thing happened, so that a test can tell that its histories were not trivial.
    pub tally: BTreeMap<&'static str, u32>,
    log: Vec<String>,
    fault: Option<String>,
}

#[derive(Default)]
struct Progress {
    work: Work,
    submitted: Duration,
    made: u32,
    succeeded: u32,
    round: u32,
    taken_back: bool,
    cancelled: bool,
    /// When the core last heard of it, or took it back. A lost member's charge may be kept for `startTimeout` from then.
    heard: Duration,
    /// When one of its pods last succeeded.
    last_success: Duration,
    largest: Size,
}

impl World {
    pub fn new(queues: Vec<Queue>, pool: Pool) -> Self {
        let mut world = Self {
            core: Core::default(),
            now: START,
            log: queues.iter().enumerate().map(|(i, queue)| format!("q{i}: {queue:?}")).collect(),
            truth: Facts { queues, pool, ..Facts::default() },
            shown: Facts::default(),
            watches: Default::default(),
            works: Vec::new(),
            pods_made: 0,
            flights: Vec::new(),
            sent: BTreeMap::new(),
            refused: BTreeMap::new(),
            started: BTreeSet::new(),
            stirred: false,
            protected: false,
            tally: BTreeMap::new(),
            fault: None,
        };
        world.note("start", format!("{pool:?}"));
        world.take_over(true);
        world
    }

    fn note(&mut self, what: &'static str, detail: String) {
        if self.fault.is_none() {
            *self.tally.entry(what).or_default() += 1;
            self.log.push(format!("{:>9.3} {what} {detail}", (self.now - START).as_secs_f64()));
        }
    }

    /// Keeps the first fault, and ends the history there.
    pub fn judge(&mut self, verdict: Result<(), String>) {
        self.fault = self.fault.take().or(verdict.err());
    }

    /// The first fault, and the history that led to it.
    pub fn verdict(&self) -> Result<(), String> {
        self.fault.as_ref().map_or(Ok(()), |fault| Err(format!("{fault}\n{}", self.log.join("\n"))))
    }

    pub fn count(&self, what: &str) -> u32 {
        self.tally.get(what).copied().unwrap_or(0)
    }

    /// Runs everything that needs no time to pass, until nothing is left to do.
    pub fn settle(&mut self, schedule: bool) {
        for _ in 0..200 {
            (0..self.works.len()).for_each(|work| self.control(work, u32::MAX));
            self.truth.ids(|pod| pod.deleting).into_iter().for_each(|id| self.remove(id));
            if schedule {
                self.schedule();
            }
            (0..3).for_each(|watch| self.deliver(watch, usize::MAX));
            self.plan();
            while !self.flights.is_empty() {
                self.land(0, false);
            }
            if self.fault.is_some() || (self.watches.iter().all(VecDeque::is_empty) && !self.stirred) {
                return self.judge(self.books_agree());
            }
        }
        self.judge(Err("livelock: the cluster does not settle while time stands still".into()));
    }

    /// Lets time pass in a cluster that answers at once. The core runs only when it asked to.
    pub fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end && self.fault.is_none() {
            self.now = self.core.wake_at().map_or(end, |at| at.max(self.now + Duration::from_millis(1)).min(end));
            self.settle(true);
        }
    }
}

/// An oracle's rule: returns the message as a fault unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)+));
        }
    };
}
use require;

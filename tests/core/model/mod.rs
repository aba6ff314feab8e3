//! Random histories of the simulator's cluster, the faults that disturb them, and the oracle that judges them.
//!
//! ```text
//! tenants -> Cluster (truth) -> lagging watches (shown) -> Leader -> oracle -> a network that fails -> Cluster
//! ```
//!
//! The oracle is written from the documented rules and shares no code with the scheduler.

mod dice;
pub mod facts;
pub mod history;
mod manifests;
mod network;
mod oracle;
mod phases;
mod tenants;
mod watches;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use facts::{Facts, Node, Pool, Queue, Size, Work};
use serde_json::Value;
use stallgate::simulator::{Cluster, Kind, Leader, Moment, WorkloadKey};

use crate::wire::START;

const TICK: Duration = Duration::from_millis(1);

pub fn seconds(n: u32) -> Duration {
    Duration::from_secs(n.into())
}

pub struct World {
    cluster: Cluster,
    leader: Leader,
    pub now: Duration,
    pub truth: Facts,
    /// The cluster as far as the watches have shown it to the leader.
    shown: Facts,
    /// Each kind's watch is in order, and lags on its own.
    watches: BTreeMap<Kind, VecDeque<watches::Event>>,
    works: Vec<Progress>,
    /// Every pod that there has been, by name.
    pod_ids: BTreeMap<String, usize>,
    network: network::Network,
    /// Each release that has been decided, until the watch or a refusal shows how it ended.
    sent: BTreeMap<usize, network::Decision>,
    /// When a pod's release was last refused, or it was failed for waiting too long.
    refused: BTreeMap<usize, Duration>,
    /// When each pod was released, in this term and since the last change to a node. The leader has a node in mind for it.
    expected: BTreeMap<usize, Duration>,
    /// Each round of a gang for which a release has been decided.
    started: BTreeSet<(usize, u32)>,
    /// The queues in which a pod has ended, and so may have taught the leader a run time.
    queues_with_runs: BTreeSet<usize>,
    last_restart: Duration,
    clocks: oracle::Clocks,
    /// Whether other controllers lift their gates at once.
    is_calm: bool,
    pub sabotage: Sabotage,
    /// How often each thing happened, so that a test can tell that its histories were not trivial.
    pub tally: BTreeMap<&'static str, u32>,
    log: Vec<String>,
    fault: Option<String>,
}

/// Makes the leader break a rule, to show that the oracle notices.
#[derive(Clone, Copy, Default)]
pub struct Sabotage {
    /// Edits what is stored. The oracle still goes by what was meant.
    pub doctor: Option<fn(&mut Value)>,
    /// Requests of this kind are answered as if they had been carried out, and are not.
    pub swallow: Option<&'static str>,
    /// Only this rule is judged.
    pub rule: Option<&'static str>,
}

#[derive(Default)]
struct Progress {
    work: Work,
    /// A work of bare pods is one workload for each.
    keys: Vec<WorkloadKey>,
    submitted: Duration,
    /// How often it has been taken back whole.
    round: u32,
    taken_back: bool,
    timed_out: bool,
    cancelled: bool,
    /// The leader has seen one of its pods go that had not succeeded.
    has_lost_a_pod: bool,
    /// When the leader last heard of it, or took it back. The room of a lost pod may be kept for a while from then.
    heard: Duration,
    /// When the leader first saw one of its pods run.
    seen_running: Option<Duration>,
    /// When one of its pods last succeeded.
    last_success: Duration,
    /// Its pods that succeeded, and those that something other than a take-back has ended.
    succeeded: BTreeSet<usize>,
    harmed: BTreeSet<usize>,
    /// Its pods that the leader has evicted or deleted.
    stopped: BTreeSet<usize>,
    largest: Size,
    was_shrunk: bool,
}

impl World {
    pub fn new(queues: Vec<Queue>, pools: Vec<Pool>, nodes: Vec<Node>, sabotage: Sabotage) -> Self {
        let mut cluster = Cluster::new(Moment::default() + START);
        cluster.keep_finished_pods();
        let mut log: Vec<_> = queues.iter().enumerate().map(|(i, queue)| format!("q{i}: {queue:?}")).collect();
        log.extend(pools.iter().enumerate().map(|(i, pool)| format!("pool {i}: {pool:?}")));
        log.extend(nodes.iter().enumerate().map(|(i, node)| format!("n{i}: {node:?}")));
        let mut world = Self {
            cluster,
            leader: Leader::default(),
            now: START,
            truth: Facts { queues, pools, nodes, ..Facts::default() },
            shown: Facts::default(),
            watches: BTreeMap::new(),
            works: Vec::new(),
            pod_ids: BTreeMap::new(),
            network: network::Network::default(),
            sent: BTreeMap::new(),
            refused: BTreeMap::new(),
            expected: BTreeMap::new(),
            started: BTreeSet::new(),
            queues_with_runs: BTreeSet::new(),
            last_restart: Duration::ZERO,
            clocks: oracle::Clocks::default(),
            is_calm: false,
            sabotage,
            tally: BTreeMap::new(),
            log,
            fault: None,
        };
        manifests::settings(&world.truth).into_iter().for_each(|object| world.store(object));
        world.take_over(false);
        world.tally.clear();
        world
    }

    fn moment(&self) -> Moment {
        Moment::default() + self.now
    }

    fn note(&mut self, what: &'static str, detail: String) {
        if self.fault.is_none() {
            *self.tally.entry(what).or_default() += 1;
            self.log.push(format!("{:>9.3} {what} {detail}", (self.now - START).as_secs_f64()));
        }
    }

    /// Keeps the first fault, and ends the history there.
    fn judge(&mut self, verdict: Result<(), String>) {
        let is_judged = |fault: &String| self.sabotage.rule.is_none_or(|rule| fault.starts_with(rule));
        self.fault = self.fault.take().or(verdict.err().filter(is_judged));
    }

    /// The first fault, and the history that led to it.
    pub fn verdict(&self) -> Result<(), String> {
        self.fault.as_ref().map_or(Ok(()), |fault| Err(format!("{fault}\n{}", self.log.join("\n"))))
    }

    pub fn count(&self, what: &str) -> u32 {
        self.tally.get(what).copied().unwrap_or(0)
    }

    /// Moves the clock. The kubelets go on, and nothing else does.
    pub fn advance(&mut self, to: Duration) {
        self.now = to;
        self.cluster.advance(self.moment());
        self.record_changes();
        self.time_out_requests();
    }

    /// Runs everything that needs no time to pass, until nothing is left to do.
    pub fn settle(&mut self, schedule: bool) {
        for _ in 0..200 {
            while self.run_controller(0) {}
            if self.is_calm {
                self.truth
                    .ids(|pod| pod.other_gate && pod.is_active())
                    .into_iter()
                    .for_each(|id| self.lift_other_gate(id));
            }
            if schedule {
                self.truth.ids(|pod| pod.is_unplaced() && !pod.other_gate).into_iter().for_each(|id| self.bind(id));
            }
            let was_behind = self.deliver_all();
            self.plan();
            let was_sending = self.land_all();
            if self.fault.is_some() || !(was_behind || was_sending || self.is_behind()) {
                return self.judge(self.usage_agrees());
            }
        }
        self.judge(Err("livelock: the cluster does not settle while time stands still".into()));
    }

    /// Lets time pass in a cluster that answers at once. The leader runs only when it asked to.
    pub fn pass(&mut self, time: Duration) {
        self.pass_until(time, |_| false);
    }

    fn pass_until(&mut self, most: Duration, is_done: impl Fn(&Self) -> bool) {
        let end = self.now + most;
        self.settle(true);
        self.check_clocks();
        while self.now < end && self.fault.is_none() && !is_done(self) {
            let timers = [self.leader.wake_at(self.moment()), self.cluster.next_timer()];
            let timers = timers.into_iter().flatten().map(|at| at.since(Moment::default()));
            let next = timers.chain(self.clocks.next_deadline()).fold(end, Duration::min);
            self.advance(next.max(self.now + Duration::from_micros(1)));
            self.settle(true);
            self.check_clocks();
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

//! The model's own records. The oracle reads these, and never the JSON that they stand for.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    iter::Sum,
    ops::Add,
    rc::Rc,
    time::Duration,
};

use super::seconds;

pub const UNLIMITED: u32 = 1_000_000;

/// Whole CPUs, GPUs, and devices that are asked for by ResourceClaim.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Size(pub u32, pub u32, pub u32);

impl Size {
    pub const ANY: Self = Self(UNLIMITED, UNLIMITED, UNLIMITED);

    pub fn cpus(cpus: u32) -> Self {
        Self(cpus, 0, 0)
    }

    pub fn within(self, cap: Self) -> bool {
        self.0 <= cap.0 && self.1 <= cap.1 && self.2 <= cap.2
    }

    /// Whether this total is over the cap in something that `work` asks for.
    pub fn overshoots(self, cap: Self, work: Self) -> bool {
        (work.0 > 0 && self.0 > cap.0) || (work.1 > 0 && self.1 > cap.1) || (work.2 > 0 && self.2 > cap.2)
    }

    pub fn each(self, other: Self, combine: fn(u32, u32) -> u32) -> Self {
        Self(combine(self.0, other.0), combine(self.1, other.1), combine(self.2, other.2))
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.each(other, u32::saturating_add)
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), Add::add)
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |n: u32| if n >= UNLIMITED { "any".to_owned() } else { n.to_string() };
        write!(f, "{}c/{}g/{}d", part(self.0), part(self.1), part(self.2))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Open,
    Paused,
    Closed,
    Deleted,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backfill {
    None,
    Deadlines,
    Learned,
}

#[derive(Clone, Copy, Debug)]
pub struct Queue {
    pub state: State,
    pub pool: Option<usize>,
    pub quota: Size,
    /// CPUs; zero is no guarantee.
    pub guaranteed: u32,
    /// CPUs.
    pub surge: u32,
    pub weight: u32,
    pub priority: u32,
    pub overtake_for: Duration,
    pub start_timeout: Duration,
    pub max_wait: Option<Duration>,
    pub backfill: Backfill,
    /// It has a `shareBy`.
    pub shares: bool,
    /// It has a budget of no CPU-hours.
    pub is_spent: bool,
}

impl Default for Queue {
    fn default() -> Self {
        Self {
            state: State::Open,
            pool: Some(0),
            quota: Size::ANY,
            guaranteed: 0,
            surge: 0,
            weight: 1,
            priority: 0,
            overtake_for: seconds(30),
            start_timeout: seconds(60),
            max_wait: None,
            backfill: Backfill::Learned,
            shares: false,
            is_spent: false,
        }
    }
}

impl Queue {
    pub fn releases(&self) -> bool {
        matches!(self.state, State::Open | State::Closed)
    }

    pub fn with_surge(&self) -> Size {
        self.quota + Size::cpus(self.surge)
    }

    /// The pods of a deleted Queue are borrowed work.
    pub fn guarantee(&self) -> u32 {
        if self.state == State::Deleted { 0 } else { self.guaranteed }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Pool {
    pub capacity: Size,
    /// It selects its own nodes.
    pub live: bool,
    pub reclaim_after: Option<Duration>,
    pub reclaim_bare: bool,
    pub max_victim_grace: Option<Duration>,
    pub override_budgets_after: Option<Duration>,
    pub half_life: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Health {
    #[default]
    Open,
    Stalled,
    Cordoned,
    Dead,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Node {
    pub pool: usize,
    pub rack: usize,
    pub cpus: u32,
    pub health: Health,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Owner {
    #[default]
    Nobody,
    /// A Deployment, whose pods never end by themselves.
    Service,
    Job,
    /// The pod of the work with this index, which makes none of them again.
    Launcher(usize),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Claims {
    #[default]
    None,
    /// One device for each pod.
    Own,
    /// One device for a whole gang, in a claim that the leader makes.
    Shared,
}

/// What a tenant submits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    pub queue: usize,
    pub owner: Owner,
    /// Of each pod, without its claim.
    pub size: Size,
    pub priority: u32,
    /// How many of its pods exist at once.
    pub width: u32,
    /// How many must succeed.
    pub completions: u32,
    pub gang: Option<u32>,
    pub in_one_rack: bool,
    pub claims: Claims,
    pub is_launcher: bool,
    /// Its pods' deadline.
    pub days: Option<u32>,
    pub user: u32,
    /// How often it has been rolled out.
    pub revision: u32,
    /// How long a pod takes to stop.
    pub grace: Duration,
    /// The `maxUnavailable` of its PodDisruptionBudget.
    pub budget: Option<u32>,
    /// Another controller gates its pods; of bare pods, only the first.
    pub other_gate: bool,
    /// kube-scheduler finds no node for its pods, for a cause that the leader cannot see.
    pub unplaceable: bool,
    /// Its pods name a volume claim that does not exist.
    pub lacks_volume: bool,
}

impl Work {
    pub fn is_remade(&self) -> bool {
        matches!(self.owner, Owner::Service | Owner::Job)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Pending,
    Running,
    Succeeded,
    Failed,
}

#[derive(Clone)]
pub struct Pod {
    pub id: usize,
    pub name: String,
    pub work: usize,
    /// How often its work had been taken back whole when it was made. Each round of a gang must start whole.
    pub round: u32,
    pub revision: u32,
    pub queue: usize,
    /// Without its claim.
    pub size: Size,
    /// The smallest that it has been since its release. Growth after that is not the release's doing.
    pub least: Size,
    pub claim: Option<String>,
    pub arrival: Duration,
    pub generation: u64,
    pub gated: bool,
    pub other_gate: bool,
    /// If it is being deleted: when a ResourceQuota would stop counting it.
    pub counts_until: Option<Duration>,
    pub phase: Phase,
    pub node: Option<usize>,
    /// The rack that its release confines it to.
    pub rack: Option<usize>,
    pub unschedulable: bool,
    pub ready: bool,
    /// It has the Job controller's finalizer.
    pub tracked: bool,
}

impl Pod {
    pub fn is_live(&self) -> bool {
        matches!(self.phase, Phase::Pending | Phase::Running)
    }

    pub fn is_deleting(&self) -> bool {
        self.counts_until.is_some()
    }

    pub fn is_active(&self) -> bool {
        self.is_live() && !self.is_deleting()
    }

    pub fn is_released(&self) -> bool {
        self.is_live() && !self.gated
    }

    pub fn is_unplaced(&self) -> bool {
        self.is_active() && !self.gated && self.node.is_none()
    }

    pub fn is_running(&self) -> bool {
        self.is_active() && self.node.is_some()
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Job {
    pub suspended: bool,
    pub ended: bool,
    pub succeeded: u32,
    pub failed: u32,
}

#[derive(Clone, Copy)]
pub struct Claim {
    pub work: usize,
    pub allocated: bool,
    pub deleting: bool,
}

/// The cluster at one moment: as it is, or as far as the watches have shown it.
#[derive(Clone, Default)]
pub struct Facts {
    pub pods: BTreeMap<usize, Rc<Pod>>,
    /// By the index of their work.
    pub jobs: BTreeMap<usize, Job>,
    /// How many disruptions each work's budget allows.
    pub budgets: BTreeMap<usize, u32>,
    pub claims: BTreeMap<String, Claim>,
    pub queues: Vec<Queue>,
    pub pools: Vec<Pool>,
    pub nodes: Vec<Node>,
}

impl Facts {
    pub fn select(&self, wanted: impl Fn(&Pod) -> bool) -> Vec<&Pod> {
        self.pods.values().map(Rc::as_ref).filter(|pod| wanted(pod)).collect()
    }

    pub fn ids(&self, wanted: impl Fn(&Pod) -> bool) -> Vec<usize> {
        self.select(wanted).iter().map(|pod| pod.id).collect()
    }

    /// A claim counts once, however many of the pods share it.
    pub fn sum(&self, pods: &[&Pod]) -> Size {
        let claims = pods.iter().filter_map(|pod| pod.claim.as_ref()).filter(|name| self.claims.contains_key(*name));
        pods.iter().map(|pod| pod.size).sum::<Size>() + Size(0, 0, claims.collect::<BTreeSet<_>>().len() as u32)
    }

    pub fn total(&self, wanted: impl Fn(&Pod) -> bool) -> Size {
        self.sum(&self.select(wanted))
    }

    /// A queue without a pool is alone in one without limits.
    pub fn pool_of(&self, queue: usize) -> Pool {
        self.queues[queue].pool.map_or(Pool { capacity: Size::ANY, ..Pool::default() }, |pool| self.pools[pool])
    }

    pub fn share_a_pool(&self, queue: usize, other: usize) -> bool {
        queue == other || (self.queues[queue].pool.is_some() && self.queues[queue].pool == self.queues[other].pool)
    }

    /// Whether the queue may take what the other borrows, for its priority alone.
    pub fn outranks(&self, queue: usize, other: usize) -> bool {
        let theirs = if self.queues[other].state == State::Deleted { 0 } else { self.queues[other].priority };
        self.share_a_pool(queue, other)
            && self.pool_of(queue).reclaim_after.is_some()
            && self.queues[queue].priority > theirs
            && queue != other
    }

    pub fn outranks_a_peer(&self, queue: usize) -> bool {
        self.peers(queue).any(|peer| self.outranks(queue, peer))
    }

    /// The queues of this one's pool, itself included.
    pub fn peers(&self, queue: usize) -> impl Iterator<Item = usize> {
        (0..self.queues.len()).filter(move |other| self.share_a_pool(queue, *other))
    }

    pub fn is_on_dead_node(&self, pod: &Pod) -> bool {
        pod.node.and_then(|node| self.nodes.get(node)).is_some_and(|node| node.health == Health::Dead)
    }
}

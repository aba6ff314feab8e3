//! The model's own records. The oracle reads these, and never the JSON beside them.

use std::{collections::BTreeMap, fmt, iter::Sum, ops::Add, rc::Rc, time::Duration};

use serde_json::{Map, Value, json};

use super::nodes::Node;
use crate::wire::ours;

pub const GPU: &str = "example.com/gpu";
pub const UNLIMITED: u32 = 1_000_000;

/// Whole CPUs and GPUs.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Size(pub u32, pub u32);

impl Size {
    pub const ANY: Self = Self(UNLIMITED, UNLIMITED);

    pub fn within(self, cap: Self) -> bool {
        self.0 <= cap.0 && self.1 <= cap.1
    }

    /// Whether this total is over the cap in something that `work` asks for.
    pub fn overshoots(self, cap: Self, work: Self) -> bool {
        (work.0 > 0 && self.0 > cap.0) || (work.1 > 0 && self.1 > cap.1)
    }

    pub fn each(self, other: Self, combine: fn(u32, u32) -> u32) -> Self {
        Self(combine(self.0, other.0), combine(self.1, other.1))
    }

    pub fn json(self) -> Value {
        let stated = [("cpu", self.0), (GPU, self.1)].into_iter().filter(|(_, n)| (1..UNLIMITED).contains(n));
        stated.map(|(key, n)| (key.to_owned(), n.to_string().into())).collect::<Map<_, _>>().into()
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0, self.1 + other.1)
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
        write!(f, "{}c/{}g", part(self.0), part(self.1))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Queue {
    pub exists: bool,
    pub paused: bool,
    pub pooled: bool,
    pub quota: Size,
    /// CPUs; zero is no guarantee.
    pub guaranteed: u32,
    pub weight: u32,
    pub priority: u32,
    pub overtake_for: Duration,
    pub start_timeout: Duration,
    pub max_wait: Option<Duration>,
}

impl Default for Queue {
    fn default() -> Self {
        Self {
            exists: true,
            paused: false,
            pooled: true,
            quota: Size::ANY,
            guaranteed: 0,
            weight: 1,
            priority: 0,
            overtake_for: Duration::from_secs(30),
            start_timeout: Duration::from_secs(60),
            max_wait: None,
        }
    }
}

fn span(duration: Duration) -> String {
    format!("{}s", duration.as_secs())
}

impl Queue {
    pub fn is_open(&self) -> bool {
        self.exists && !self.paused
    }

    pub fn json(&self, index: usize) -> Value {
        let spec = json!({
            "state": if self.paused { "Paused" } else { "Open" },
            "quota": self.quota.json(),
            "pool": self.pooled.then_some("fleet"),
            "guaranteed": Size(self.guaranteed, 0).json(),
            "weight": self.weight,
            "priority": self.priority,
            "overtakeFor": span(self.overtake_for),
            "startTimeout": span(self.start_timeout),
            "maxWait": self.max_wait.map(span),
        });
        ours("Queue", &format!("q{index}"), spec)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Pool {
    pub capacity: Size,
    pub reclaim_after: Option<Duration>,
    pub reclaim_bare: bool,
    /// Makes it a live pool.
    pub nodes: Option<[Node; 3]>,
}

impl Pool {
    /// The Pool, and its Nodes.
    pub fn objects(&self) -> Vec<Value> {
        let spec = json!({
            "capacity": self.capacity.json(),
            "nodeSelector": self.nodes.map(|_| json!({})),
            "reclaimAfter": self.reclaim_after.map(span),
            "reclaimBarePods": self.reclaim_bare,
        });
        let nodes = self.nodes.iter().flatten().enumerate().map(|(index, node)| node.json(index));
        nodes.chain([ours("Pool", "fleet", spec)]).collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Owner {
    #[default]
    Nobody,
    ReplicaSet,
    Job,
}

/// What a tenant submits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    pub queue: usize,
    pub owner: Owner,
    pub size: Size,
    pub priority: u32,
    /// How many of its pods exist at once.
    pub width: u32,
    /// How many must succeed.
    pub completions: u32,
    pub gang: Option<u32>,
    /// Another controller gates its first pod.
    pub other_gate: bool,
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
    pub work: usize,
    /// How often its Job had been suspended when it was made. Each round of a gang must start whole.
    pub round: u32,
    pub queue: usize,
    pub size: Size,
    /// The smallest that it has been since its release. Growth after that is not the release's doing.
    pub least: Size,
    pub arrival: Duration,
    pub generation: u64,
    pub gated: bool,
    pub other_gate: bool,
    pub deleting: bool,
    pub phase: Phase,
    pub node: Option<usize>,
    pub json: Value,
}

impl Pod {
    pub fn is_live(&self) -> bool {
        matches!(self.phase, Phase::Pending | Phase::Running)
    }

    pub fn is_active(&self) -> bool {
        self.is_live() && !self.deleting
    }

    pub fn is_released(&self) -> bool {
        self.is_live() && !self.gated
    }
}

/// The cluster at one moment: as it is, or as far as the watches have shown it.
#[derive(Clone, Default)]
pub struct Facts {
    pub pods: BTreeMap<usize, Rc<Pod>>,
    /// By the index of their work.
    pub jobs: BTreeMap<usize, Rc<Value>>,
    pub queues: Vec<Queue>,
    pub pool: Pool,
}

impl Facts {
    pub fn ids(&self, wanted: impl Fn(&Pod) -> bool) -> Vec<usize> {
        self.pods.values().filter(|pod| wanted(pod)).map(|pod| pod.id).collect()
    }

    pub fn total(&self, wanted: impl Fn(&Pod) -> bool) -> Size {
        self.pods.values().filter(|pod| wanted(pod)).map(|pod| pod.size).sum()
    }
}

/// Names and uids are a letter and an index.
pub fn index_of(name: &Value) -> usize {
    name.as_str().unwrap()[1..].parse().unwrap()
}

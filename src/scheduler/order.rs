//! Every rule of order: which unit of a queue goes first, which queue of a pool, and which victim.
//!
//! Each is a key, of which the lower goes first. Fields are compared in the order in which they are written.

use std::cmp::Reverse;

use super::branch::{Branch, is_guaranteed};
use crate::{
    api::{Name, time::Moment},
    index::{
        Index,
        pods::{Entry, Role},
    },
    resources::{amounts::Amounts, limits::Limits, quantity::Quantity},
};

/// A unit's place in its queue's line.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Order {
    pub priority: Reverse<i32>,
    /// Its arrival, or an earlier one that it inherits.
    pub place: Moment,
    pub arrival: Moment,
    /// Settles ties in the same way for every leader.
    pub uid: Name,
}

impl Order {
    /// `since` is the pod's arrival, or that of the work that was taken back and that it stands in for.
    pub(super) fn of_pod(index: &Index, entry: &Entry, since: Moment) -> Self {
        let pod = &entry.pod;
        let mut order =
            Self { priority: Reverse(pod.profile.priority), place: since, arrival: pod.arrival, uid: pod.uid.clone() };
        // A launcher holds its room until its pods have run, so they take its place.
        if let Some(launcher) = pod.workload().and_then(|workload| index.launcher_of(&workload)) {
            order.priority = order.priority.min(Reverse(launcher.pod.profile.priority));
            order.place = order.place.min(launcher.pod.arrival);
        }
        order
    }

    /// A gang is as late as its last member, so that a placeholder keeps no place for it.
    pub(super) fn with_member(self, member: Self) -> Self {
        Self {
            priority: self.priority.min(member.priority),
            place: self.place.max(member.place),
            arrival: self.arrival.max(member.arrival),
            uid: self.uid,
        }
    }
}

/// The order in which a queue's units go. Without `shareBy`, it is that of their places.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Turn {
    priority: Reverse<i32>,
    /// The dominant share that its user holds.
    held: Fraction,
    pub(super) order: Order,
}

impl Turn {
    pub(super) fn new(order: &Order, held: f64) -> Self {
        Self { priority: order.priority, held: held.into(), order: order.clone() }
    }
}

/// The order in which units are offered room that is lent.
#[derive(Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct Passer {
    priority: Reverse<i32>,
    held: Fraction,
    end: Moment,
    order: Order,
}

impl Passer {
    pub(super) fn new(Turn { priority, held, order }: Turn, end: Moment) -> Self {
        Self { priority, held, end, order }
    }
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Tier {
    /// Its head is within the guarantee.
    Owed,
    /// It is under the guarantee, but its head would take it over.
    Under,
    Borrowing,
}

impl Tier {
    /// `taken` is what the branch uses and holds.
    pub(super) fn of(guarantee: &Limits, taken: &Amounts, head: &Amounts) -> Self {
        let mut granted = guarantee.0.iter().filter(|(_, most)| *most > Quantity::ZERO).peekable();
        if granted.peek().is_none() {
            Self::Borrowing
        } else if is_guaranteed(guarantee, &taken.clone().plus(head), head) {
            Self::Owed
        } else if granted.all(|(key, most)| taken.get(key) < most) {
            Self::Under
        } else {
            Self::Borrowing
        }
    }
}

/// A fraction that is not negative. The bits of such a float are in the order of its value.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
struct Fraction(u64);

impl From<f64> for Fraction {
    fn from(value: f64) -> Self {
        Self(value.abs().to_bits())
    }
}

/// The place of a queue or a pool among those that share its pool. A pod's own priority has no part in it.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct Place {
    tier: Tier,
    priority: Reverse<i32>,
    /// Its head has had its turn, and has reserved room since. Falling behind again would waste that room for ever.
    keeps_turn: Reverse<bool>,
    /// Zero unless the pool has a `usageHalfLife`.
    weighted_past_share: Fraction,
    weighted_share: Fraction,
    /// Where pools share a pool, equals take turns. Elsewhere it is zero, and the oldest head goes first.
    ///
    /// Finding the oldest head beneath equal pools would take ranking all their queues for every release.
    last_release: u64,
}

impl Place {
    /// `past_share` is the dominant share of its decayed usage.
    pub(super) fn new(branch: &Branch<'_>, tier: Tier, keeps_turn: bool, past_share: f64, share: f64) -> Self {
        Self {
            tier,
            priority: Reverse(branch.priority),
            keeps_turn: Reverse(keeps_turn),
            weighted_past_share: branch.weighted(past_share).into(),
            weighted_share: branch.weighted(share).into(),
            last_release: 0,
        }
    }

    pub(super) fn taking_turns(self, last_release: u64) -> Self {
        Self { last_release, ..self }
    }
}

/// A queue's place among all under its top pool.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct Rank {
    /// From the top down, and its own last.
    pub(super) places: Vec<Place>,
    pub(super) head_since: Moment,
}

impl Rank {
    /// Whether its head is within a guarantee at any level.
    pub(super) fn is_owed(&self) -> bool {
        self.places.iter().any(|place| place.tier == Tier::Owed)
    }

    /// Orders queues by their guarantees alone. It is empty for one that is owed room at every level.
    pub(super) fn tiers(&self) -> Vec<Tier> {
        let levels = self.places.iter().rposition(|place| place.tier != Tier::Owed).map_or(0, |last| last + 1);
        self.places[..levels].iter().map(|place| place.tier).collect()
    }
}

/// Which of two that share a pool gives a victim first.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct BranchHarm {
    priority: i32,
    /// How far it is over its guarantee.
    borrowed: Reverse<Fraction>,
}

impl BranchHarm {
    pub(super) fn of(branch: &Branch<'_>, used: &Amounts, whole: &Limits) -> Self {
        let borrowed = whole.dominant_share(&used.clone().minus(&branch.guarantee.0));
        Self { priority: branch.priority, borrowed: Reverse(borrowed.into()) }
    }
}

/// Which queue gives a victim first.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct QueueHarm {
    /// How many levels up it meets the claimant; zero if it is the claimant. Siblings lend to each other first, and so take
    /// back from each other last.
    pub(super) distance: Reverse<usize>,
    /// Of the branch that it is in where they meet, and its own.
    pub(super) branch: BranchHarm,
    pub(super) queue: BranchHarm,
}

/// Which pod of a queue is its next victim.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct PodHarm {
    /// A pod that is being deleted anyway only loses part of its grace period.
    is_running: bool,
    /// A gang goes on without its elastic members.
    is_needed: bool,
    is_service: bool,
    priority: i32,
    /// How many pods must stop with it.
    pods: usize,
    /// When it was released, and when it arrived. The newest has done the least work.
    started: Reverse<(Moment, Moment)>,
}

impl PodHarm {
    pub(super) fn of(index: &Index, entry: &Entry) -> Self {
        let (pod, gang) = (&entry.pod, index.gang_of(entry).filter(|gang| gang.is_real()));
        let is_needed = !gang.is_some_and(|gang| gang.can_spare(entry));
        Self {
            is_running: entry.standing.role == Role::Running,
            is_needed,
            is_service: pod.profile.is_service,
            priority: pod.profile.priority,
            pods: gang.filter(|_| is_needed).map_or(1, |gang| gang.running.len()),
            started: Reverse((entry.released().map(|released| released.at).unwrap_or_default(), pod.arrival)),
        }
    }
}

/// The first four fields of a [`PodHarm`].
type PodClass = (bool, bool, bool, i32);

/// Which node is cleared for a claim: by the worst of the victims that it takes, then by their number and age.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct NodeHarm {
    /// `None` if it takes no victim. The first field says that one straddles its queue's guarantee.
    worst: Option<(bool, QueueHarm, PodClass)>,
    pods: usize,
    oldest: Option<Reverse<(Moment, Moment)>>,
}

impl NodeHarm {
    pub(super) fn with_victim(self, straddles: bool, queue: QueueHarm, pod: PodHarm) -> Self {
        Self {
            worst: self.worst.max(Some((
                straddles,
                queue,
                (pod.is_running, pod.is_needed, pod.is_service, pod.priority),
            ))),
            pods: self.pods + pod.pods,
            oldest: self.oldest.max(Some(pod.started)),
        }
    }

    /// The harm of clearing two nodes.
    pub(super) fn and(self, other: Self) -> Self {
        Self { worst: self.worst.max(other.worst), pods: self.pods + other.pods, oldest: self.oldest.max(other.oldest) }
    }
}

//! What the scheduler decides. `writes` turns each into requests, and the index hears of it before they are sent.

use std::{sync::Arc, time::Duration};

use super::{accounts::budget::Balance, trial::Steering};
use crate::{
    api::{Name, flavor::Flavor, marks::Requeue, meta::Id, pressure_policy, time::Moment},
    index::{event::Event, fleet::NodeKey, gangs::GangKey, pods::PodKey, records::Released, roster::Awaited},
    resources::amounts::Amounts,
};

/// If its pods are still there after this, a take-back has failed and they count as running again.
const STOPPING_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub enum Decision {
    Release(Release),
    /// Lifts our gate in a namespace that has opted out, where no rule of ours applies.
    Ungate(PodKey),
    /// A released pod takes room before it is bound, so it is given a node to be expected on.
    Expect(PodKey, NodeKey),
    /// The same for the members of a gang's later stages, which have yet to be made.
    Await(GangKey, Awaited),
    TakeBack(TakeBack),
    /// Cuts short the grace period of a pod that is being deleted.
    CutGrace(PodKey, Duration),
    /// A pod that we marked as preempted has not been stopped, so the mark comes off and its Job tracks it again.
    Unmark(PodKey),
    /// Work is overdue, and nothing would recreate it.
    LeaveOverdue(PodKey, Overdue),
    /// A budget has run low, or out.
    WarnOfBudget(Balance),
    /// Says which pod causes a node's stall, and what is done about it short of an eviction.
    ReportCause {
        node: NodeKey,
        pod: PodKey,
        cause: pressure_policy::Cause,
        finding: Finding,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    Named,
    /// Only the policy's mode keeps it from being evicted.
    WouldEvict,
    Withheld(Withheld),
}

/// Why relief does not evict the cause of a stall.
#[derive(Clone, Debug, PartialEq)]
pub enum Withheld {
    SystemNamespace,
    OptedOut,
    BelongsToNode,
    GangMember,
    NotRemade,
    /// Its workload was evicted from this other node.
    MovedBefore(Name),
    HourlyLimit(u64),
    DisruptionBudget(Name),
    Widespread,
    NoOtherNode,
}

#[derive(Debug)]
pub struct Release {
    pub queue: Id,
    /// Since when the unit has waited.
    pub since: Moment,
    pub marks: Released,
    /// In the order of their arrival.
    pub members: Vec<Member>,
    pub steering: Vec<Steering>,
    /// The topology labels that the members are confined to.
    pub domain: Vec<(Name, Name)>,
}

#[derive(Debug)]
pub struct Member {
    pub pod: PodKey,
    pub expected: Option<NodeKey>,
    pub flavor: Option<Arc<Flavor>>,
    /// An index into [`Release::steering`].
    pub shape: usize,
}

#[derive(Debug)]
pub struct TakeBack {
    pub cause: Cause,
    pub victims: Vec<Victim>,
}

/// Pods that are stopped in one way.
#[derive(Debug)]
pub struct Victim {
    /// The Job to suspend, and the terms of its return. Without one, the pods are evicted.
    pub job: Option<(Id, Requeue)>,
    pub pods: Vec<PodKey>,
    /// A PodDisruptionBudget does not allow it, and has had its time.
    pub overrides_budget: bool,
}

#[derive(Debug)]
pub enum Cause {
    /// These queues have waited for this much within their guarantees.
    Reclaimed { pool: Name, claimants: Vec<Id>, cost: Amounts, after: Duration },
    /// Work of this queue has waited for this much, and has a better right to it although it is beyond its guarantee.
    Preempted { ground: Ground, claimant: Id, work: String, cost: Amounts, waited: Duration },
    /// It queues again after the backoff, for this attempt.
    StartTimeout { overdue: Overdue, backoff: Duration, attempt: u32 },
    /// It stalls this node.
    Relief { node: NodeKey, cause: pressure_policy::Cause },
}

/// The right by which one piece of work takes the room of another. Each names the pool in which their branches meet.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Ground {
    Guarantee(Name),
    QueuePriority(Name),
    FairShare(Name),
    /// Both are in one queue.
    PodPriority,
}

/// What has not happened within `startTimeout`.
#[derive(Debug)]
pub enum Overdue {
    Pod { timeout: Duration },
    GangUnplaced { gang: Name, unplaced: usize, running: usize, timeout: Duration },
    GangIncomplete { gang: Name, vacant: usize, timeout: Duration },
}

impl Decision {
    /// What it changes in the index.
    pub fn event(&self, now: Moment) -> Option<Event> {
        match self {
            Self::Release(release) => {
                let flavor = |member: &Member| member.flavor.as_ref().map(|flavor| flavor.name.clone());
                let pods = release.members.iter().map(|member| (member.pod, member.expected, flavor(member)));
                Some(Event::Releasing(pods.collect(), release.marks))
            }
            Self::Ungate(pod) => {
                Some(Event::Releasing(vec![(*pod, None, None)], Released { at: now, with: Moment::NEVER }))
            }
            Self::Expect(pod, node) => Some(Event::Expected(*pod, *node)),
            Self::Await(gang, awaited) => Some(Event::Awaited(gang.clone(), awaited.clone())),
            Self::TakeBack(take_back) => {
                let pods = take_back.victims.iter().flat_map(|victim| &victim.pods);
                Some(Event::Stopping(pods.copied().collect(), now + STOPPING_PATIENCE))
            }
            Self::CutGrace(..)
            | Self::Unmark(_)
            | Self::LeaveOverdue(..)
            | Self::WarnOfBudget(..)
            | Self::ReportCause { .. } => None,
        }
    }
}

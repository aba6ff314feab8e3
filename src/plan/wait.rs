//! Why a pod waits, in words that give the figures and what would change them.

use std::fmt;

use crate::{
    api::{Name, count, time::Moment},
    index::{pod::Wanted, standing::Obstacle},
    resources::limits::Shortfall,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    Blocked(Obstacle),
    GroupMissing(Name),
    GangIncomplete {
        gang: Name,
        size: usize,
        lacks: usize,
    },
    /// A member beyond its gang's size, before the gang has started.
    BehindGang(Name),
    QueueMissing,
    QueuePaused {
        broken: Option<String>,
    },
    PoolMissing {
        pool: Name,
        broken: Option<String>,
    },
    NeverFits(Shortfall),
    /// `rollout` names the Deployment whose old pods hold the room.
    Quota {
        short: Shortfall,
        rollout: Option<String>,
    },
    PoolFull {
        pool: Name,
        short: Shortfall,
        closed_nodes: u64,
    },
    /// `ever`: it would fit once the pool's or the queue's own pods have ended.
    NoNode {
        ever: bool,
    },
    NoDomain {
        key: Name,
        ever: bool,
    },
    /// It fits, and the room is kept for this work of its own queue, or else for another queue.
    Reserved(Option<String>),
}

impl Wait {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Blocked(Obstacle::OtherGate(_)) => "OtherGate",
            Self::Blocked(Obstacle::Claim(_)) => "ClaimMissing",
            Self::Blocked(Obstacle::Refused(_)) => "ReleaseRefused",
            Self::Blocked(Obstacle::Backoff(_) | Obstacle::Leaving) => "Backoff",
            Self::GroupMissing(_) => "GroupMissing",
            Self::GangIncomplete { .. } | Self::BehindGang(_) => "GangIncomplete",
            Self::QueueMissing => "QueueMissing",
            Self::QueuePaused { .. } => "QueuePaused",
            Self::PoolMissing { .. } => "PoolMissing",
            Self::NeverFits(_) => "NeverFits",
            Self::Quota { .. } => "Quota",
            Self::PoolFull { .. } => "PoolFull",
            Self::NoNode { .. } => "NoNode",
            Self::NoDomain { .. } => "NoDomain",
            Self::Reserved(_) => "Reserved",
        }
    }

    /// Whether waiting alone will not help.
    pub fn needs_someone(&self) -> bool {
        match self {
            Self::NoNode { ever } | Self::NoDomain { ever, .. } => !ever,
            Self::Quota { rollout, .. } => rollout.is_some(),
            Self::QueueMissing
            | Self::PoolMissing { .. }
            | Self::NeverFits(_)
            | Self::Blocked(Obstacle::Refused(_)) => true,
            _ => false,
        }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Blocked(obstacle) => blocked(obstacle, f),
            Self::GroupMissing(group) => write!(f, "PodGroup {group} does not exist yet; it waits uncharged until that is created"),
            Self::GangIncomplete { gang, size, lacks } => write!(
                f,
                "gang {gang} has {} of {size} members ready, and holds nothing until it has all; they must agree on queue and size",
                size.saturating_sub(*lacks)
            ),
            Self::BehindGang(gang) => write!(f, "it is beyond the size of gang {gang}, and queues once that has started"),
            Self::QueueMissing => f.write_str("the Queue does not exist; create it again, or delete this pod"),
            Self::QueuePaused { broken: None } => f.write_str("the queue is Paused; it releases nothing until spec.state is Open"),
            Self::QueuePaused { broken: Some(why) } => write!(f, "the Queue cannot be read ({why}), so it is Paused until that is corrected"),
            Self::PoolMissing { pool, broken: None } => write!(f, "Pool {pool} does not exist; create it, or take spec.pool off the Queue"),
            Self::PoolMissing { pool, broken: Some(why) } => write!(f, "Pool {pool} cannot be read ({why}); correct it"),
            Self::NeverFits(short) => {
                write!(f, "it needs {} where the quota or the pool holds {} in all, so it can never fit; raise that, or ask for less", short.needs(), short.has())
            }
            Self::Quota { short, rollout: None } => write!(f, "it {short} of quota, until running pods end or the quota is raised"),
            Self::Quota { short, rollout: Some(deployment) } => write!(
                f,
                "it {short} of quota, held by the pods that it replaces; set maxUnavailable: 1 on Deployment {deployment}, or raise the quota"
            ),
            Self::PoolFull { pool, short, closed_nodes: 0 } => write!(f, "it {short} in pool {pool}, until pods of that pool end"),
            Self::PoolFull { pool, short, closed_nodes } => {
                write!(f, "it {short} in pool {pool}, until pods end or its {} can take pods again", count(*closed_nodes as usize, "closed node"))
            }
            Self::NoNode { ever: true } => f.write_str("the pool has the room in sum, but on no single node that would take it; it starts when one has"),
            Self::NoNode { ever: false } => {
                f.write_str("it fits on no single node of the pool, even an idle one; check its requests, nodeSelector and tolerations, or add a node")
            }
            Self::NoDomain { key, ever: true } => write!(f, "no {key} has room for the whole gang now; it starts when one has"),
            Self::NoDomain { key, ever: false } => {
                write!(f, "no {key} has room for the whole gang, even without this queue's pods; check that nodes have that label, or shrink the gang")
            }
            Self::Reserved(Some(work)) => write!(f, "it fits, but the free room is reserved for {work}, which is ahead of it"),
            Self::Reserved(None) => f.write_str("it fits, but the free room is reserved for work that is ahead of it in the pool"),
        }
    }
}

fn blocked(obstacle: &Obstacle, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    match obstacle {
        Obstacle::OtherGate(gate) => {
            write!(f, "another controller still gates it with {gate}; it holds nothing until that is lifted")
        }
        Obstacle::Claim(Wanted::Claim(name)) => {
            write!(f, "ResourceClaim {name} does not exist yet; it waits uncharged until that is created")
        }
        Obstacle::Claim(Wanted::Template(name)) => {
            write!(
                f,
                "its claim has not been made from ResourceClaimTemplate {name} yet; it waits uncharged. Check that the template exists"
            )
        }
        Obstacle::Refused(why) => write!(f, "the API server refused its release, which is tried again: {why}"),
        Obstacle::Backoff(until) => {
            write!(f, "it was not placed within startTimeout, and backs off until {}", Moment::whole_seconds(*until))
        }
        Obstacle::Leaving => f.write_str("it is being taken back"),
    }
}

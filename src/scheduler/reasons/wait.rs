//! Why a pod waits, in words that give the figures and what would change them.

use std::fmt;

use crate::{
    api::{Name, count, flavor::MOST_FLAVORS, names, pool::Outsider, time::Moment},
    index::{dependencies::Dependency, lineage::Fault, records::Wanted},
    resources::limits::Shortfall,
    scheduler::{backlog::obstacles::Obstacle, trial::Keeper},
};

pub const NEVER_FITS: &str = "NeverFits";
const RELEASE_REFUSED: &str = "ReleaseRefused";
const RELEASE_FAILING: &str = "ReleaseFailing";

/// Whether a published reason says that the pod has its room, and that something else stops its release.
pub fn blames_the_release(reason: &str) -> bool {
    [RELEASE_REFUSED, RELEASE_FAILING].contains(&reason)
}

#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    Obstacle(Obstacle),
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
    /// `pool` is its queue's own.
    PoolFault {
        pool: Name,
        fault: Fault,
    },
    /// Its selectors allow none of these flavors, which are those of its queue.
    NoFlavor(Vec<Name>),
    /// What it lacks in each of the flavors that it could have.
    InEachFlavor(Vec<(String, Wait)>),
    NeverFits(Shortfall),
    /// `rollout` names the Deployment whose old pods hold the room.
    Quota {
        short: Shortfall,
        rollout: Option<String>,
    },
    /// A rollout has taken the queue over its quota.
    Surge(Shortfall),
    LauncherShare {
        short: Shortfall,
        percent: u32,
    },
    PoolFull {
        pool: Name,
        short: Shortfall,
        closed_nodes: usize,
        outside: Option<Outsider>,
    },
    /// It would have to borrow room that is not lent. `ever`: it fits once the pool's other work has ended.
    Kept {
        pool: Name,
        short: Shortfall,
        keeper: Keeper,
        ever: bool,
    },
    /// `never`: which tests the nodes fail, if it would not fit even once the pool's or the queue's own pods have ended.
    NoNode {
        never: Option<String>,
    },
    NoDomain {
        key: Name,
        never: Option<String>,
    },
    /// It is batch work, and fits only on nodes that pressure keeps it from. `is_easing`: one of them is on a ramp.
    Pressure {
        is_easing: bool,
    },
    /// It fits, and the room is kept for this work of its own queue, or else for another queue.
    Reserved(Option<String>),
    /// No node has room, and kube-scheduler would make some at another queue's cost.
    WouldPreempt,
    /// What it lacks is held by these pods and `more`, which will not end by themselves.
    Behind {
        wait: Box<Wait>,
        blockers: Vec<Blocker>,
        more: usize,
        is_deadlock: bool,
    },
    /// It has a right to what it lacks, and the pods that have that may not be stopped.
    Protected {
        wait: Box<Wait>,
        blockers: Vec<Blocker>,
        is_guaranteed: bool,
    },
    /// Pods of lower priority in its own queue have what it lacks, and it will have waited its `preemptAfter` then.
    MayPreempt(Box<Wait>, Moment),
    /// It has been nominated for the room of pods that are on their way out.
    Nominated(Box<Wait>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Blocker {
    pub name: Name,
    /// Its namespace, if that is not the waiting pod's.
    pub elsewhere: Option<Name>,
    pub hindrance: Hindrance,
}

/// Why a pod stays.
#[derive(Clone, Debug, PartialEq)]
pub enum Hindrance {
    Service,
    /// A launcher that has no pods yet.
    Launcher,
    WaitsForPods,
    Stuck,
    Unplaced,
    DisruptionBudget(Name),
    DaemonSet,
    Bare,
    Young,
    NotOurs,
}

impl Blocker {
    fn has_budget(&self) -> bool {
        matches!(self.hindrance, Hindrance::DisruptionBudget(_))
    }
}

impl Wait {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Obstacle(Obstacle::OtherGate(_)) => "OtherGate",
            Self::Obstacle(Obstacle::UnreadOwners) => "OwnerUnread",
            Self::Obstacle(Obstacle::Claim(_)) => "ClaimMissing",
            Self::Obstacle(Obstacle::Volume(_)) => "VolumeMissing",
            Self::Obstacle(Obstacle::Refused(_)) => RELEASE_REFUSED,
            Self::Obstacle(Obstacle::Failing(_)) => RELEASE_FAILING,
            Self::Obstacle(Obstacle::Inadmissible(_)) => "Inadmissible",
            Self::Obstacle(Obstacle::Dependency(_)) => "Dependency",
            Self::Obstacle(Obstacle::BudgetSpent(_)) => "BudgetSpent",
            Self::Obstacle(Obstacle::Backoff(_) | Obstacle::Leaving) => "Backoff",
            Self::GroupMissing(_) => "GroupMissing",
            Self::GangIncomplete { .. } | Self::BehindGang(_) => "GangIncomplete",
            Self::QueueMissing => "QueueMissing",
            Self::QueuePaused { .. } => "QueuePaused",
            Self::PoolFault { fault, .. } => fault.reason(),
            Self::NoFlavor(_) => "NoFlavor",
            Self::InEachFlavor(waits) => waits.first().map_or("NoFlavor", |(_, wait)| wait.reason()),
            Self::NeverFits(_) | Self::Kept { ever: false, .. } => NEVER_FITS,
            Self::Quota { .. } | Self::Surge(_) => "Quota",
            Self::LauncherShare { .. } => "LauncherShare",
            Self::PoolFull { .. } | Self::Kept { .. } => "PoolFull",
            Self::NoNode { .. } | Self::WouldPreempt => "NoNode",
            Self::NoDomain { .. } => "NoDomain",
            Self::Pressure { .. } => "Pressure",
            Self::Reserved(_) => "Reserved",
            Self::Behind { is_deadlock: true, .. } => "Deadlock",
            Self::Protected { blockers, .. } if blockers.iter().any(Blocker::has_budget) => "DisruptionBudget",
            Self::Behind { wait, .. } | Self::Protected { wait, .. } => wait.reason(),
            Self::MayPreempt(wait, _) | Self::Nominated(wait) => wait.reason(),
        }
    }

    /// Whether it would not fit even with nothing else running. It then has no position, and is ahead of nobody.
    pub fn never_fits(&self) -> bool {
        match self {
            Self::NoNode { never } | Self::NoDomain { never, .. } => never.is_some(),
            Self::NoFlavor(_) => true,
            Self::InEachFlavor(waits) => waits.iter().all(|(_, wait)| wait.never_fits()),
            _ => self.reason() == NEVER_FITS,
        }
    }

    /// Whether waiting alone will not help.
    pub fn needs_someone(&self) -> bool {
        match self {
            Self::NoNode { never } | Self::NoDomain { never, .. } => never.is_some(),
            Self::Kept { ever, .. } => !ever,
            Self::Obstacle(Obstacle::Dependency(it)) => matches!(it, Dependency::Missing(_) | Dependency::Cycle(_)),
            Self::Quota { rollout, .. } => rollout.is_some(),
            // A launcher whose pods are still to come, or can still run, does end in time.
            Self::Behind { blockers, is_deadlock, .. } => {
                *is_deadlock
                    || blockers
                        .iter()
                        .all(|it| matches!(it.hindrance, Hindrance::Service | Hindrance::Stuck | Hindrance::Unplaced))
            }
            Self::InEachFlavor(waits) => waits.iter().all(|(_, wait)| wait.needs_someone()),
            Self::Protected { blockers, is_guaranteed, .. } => {
                *is_guaranteed && blockers.iter().all(|it| it.hindrance != Hindrance::Young)
            }
            Self::QueueMissing
            | Self::PoolFault { .. }
            | Self::NoFlavor(_)
            | Self::NeverFits(_)
            | Self::Obstacle(Obstacle::Refused(_) | Obstacle::Failing(_))
            | Self::Obstacle(Obstacle::Inadmissible(_) | Obstacle::Volume(_)) => true,
            _ => false,
        }
    }
}

impl Wait {
    /// What it is short of, without the promise that this will pass.
    fn lack(&self) -> String {
        match self {
            Self::Quota { short, .. } => format!("it {short} in its quota"),
            Self::PoolFull { pool, short, .. } | Self::Kept { pool, short, .. } => {
                format!("it {short} in pool {pool}")
            }
            Self::Surge(_) => "a rollout has taken the queue over its quota".to_owned(),
            Self::LauncherShare { short, .. } => format!("it {short} of what launchers may hold"),
            Self::NoDomain { key, .. } => format!("no {key} has room for the whole gang"),
            Self::InEachFlavor(waits) => in_each_flavor(waits, Self::lack),
            _ => "no node has room for it".to_owned(),
        }
    }
}

fn in_each_flavor(waits: &[(String, Wait)], words: impl Fn(&Wait) -> String) -> String {
    let each: Vec<_> =
        waits.iter().take(MOST_FLAVORS).map(|(flavor, wait)| format!("in {flavor}, {}", words(wait))).collect();
    format!("no flavor has room for it ({})", each.join("; "))
}

fn list(blockers: &[Blocker], more: usize) -> String {
    let named: Vec<_> = blockers.iter().map(ToString::to_string).collect();
    if more == 0 { named.join(", ") } else { format!("{} and at least {more} more", named.join(", ")) }
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pod/{}", self.name)?;
        if let Some(namespace) = &self.elsewhere {
            write!(f, " in {namespace}")?;
        }
        match &self.hindrance {
            Hindrance::Service => f.write_str(" (a service)"),
            Hindrance::Launcher => f.write_str(" (a launcher)"),
            Hindrance::WaitsForPods => f.write_str(" (waits for its own pods)"),
            Hindrance::Stuck => f.write_str(" (stuck in deletion)"),
            Hindrance::Unplaced => f.write_str(" (no node has taken it)"),
            Hindrance::DisruptionBudget(budget) => write!(f, " (PodDisruptionBudget {budget})"),
            Hindrance::DaemonSet => f.write_str(" (of a DaemonSet)"),
            Hindrance::Bare => f.write_str(" (nothing would recreate it)"),
            Hindrance::Young => f.write_str(" (has yet to run for the Pool's minRunTime)"),
            Hindrance::NotOurs => f.write_str(" (not released by stallgate)"),
        }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Obstacle(obstacle) => obstacle_text(obstacle, f),
            Self::GroupMissing(group) => write!(f, "PodGroup {group} does not exist yet; it waits, and uses no quota, until that is created"),
            Self::GangIncomplete { gang, size, lacks } => write!(
                f,
                "gang {gang} has {} of {size} members, and joins the line once it has all; if the others exist, check that they name the same queue and size",
                size.saturating_sub(*lacks)
            ),
            Self::BehindGang(gang) => write!(f, "gang {gang} has all its members without this pod, which joins the line once the gang has started"),
            Self::QueueMissing => f.write_str("the Queue does not exist; create or restore it, or delete this pod"),
            Self::QueuePaused { broken: None } => f.write_str("the queue is Paused; it releases nothing until spec.state is Open"),
            Self::QueuePaused { broken: Some(why) } => write!(f, "the Queue cannot be read ({why}), so it is Paused until that is corrected"),
            Self::PoolFault { pool, fault: Fault::Missing(missing) } if pool == missing => {
                write!(f, "Pool {pool} does not exist; create it, or take spec.pool off the Queue")
            }
            Self::PoolFault { pool, fault: fault @ Fault::Unreadable(broken, _) } if pool == broken => write!(f, "{fault}; {}", fault.fix()),
            Self::PoolFault { pool, fault } => write!(f, "pool {pool} releases nothing, as {fault}; {}", fault.fix()),
            Self::NoFlavor(offered) if offered.is_empty() => {
                f.write_str("its pool has none of the flavors that its Queue lists; correct spec.flavors of the one or the other")
            }
            Self::NoFlavor(offered) => write!(
                f,
                "its nodeSelector or node affinity rules out every flavor that its queue may use ({}); correct the pod, or give the queue another flavor",
                offered.join(", ")
            ),
            Self::InEachFlavor(waits) if self.never_fits() => f.write_str(&in_each_flavor(waits, Self::to_string)),
            Self::InEachFlavor(_) => write!(f, "{}; it starts in the first that has", self.lack()),
            Self::NeverFits(short) => {
                write!(f, "it needs {} where the quota or the pool holds {} in all, so it can never fit; raise that, or ask for less", short.needs(), short.has())
            }
            Self::Quota { short, rollout: None } => write!(f, "it {short} in its quota, until running pods end or the quota is raised"),
            Self::Quota { short, rollout: Some(deployment) } => write!(
                f,
                "it {short} in its quota, held by the pods that it replaces; set maxUnavailable: 1 on Deployment {deployment}, or give the Queue a surge"
            ),
            Self::Surge(over) => write!(f, "a rollout has taken the queue to {} of its quota of {}; nothing else starts until that has ended", over.needs(), over.has()),
            Self::LauncherShare { short, percent } => write!(
                f,
                "it is a launcher, and {short} of the {percent}% that launchers may hold; it starts when another has ended, or launcherShare is raised"
            ),
            Self::WouldPreempt => f.write_str(
                "no node has room for it, and with its priority kube-scheduler would preempt pods of another queue; it starts when a node has room",
            ),
            Self::Behind { wait, blockers, more, is_deadlock } => {
                let pods = list(blockers, *more);
                match (wait.lack(), is_deadlock) {
                    (lack, true) => write!(f, "{lack}, and nothing can end: that room is held by {pods}; delete a launcher or raise the quota, and lower launcherShare"),
                    (lack, false) => write!(f, "{lack}, and would not fit even once the batch work has ended, because of {pods}; it holds no room meanwhile. Stop one of those, or add room"),
                }
            }
            Self::Protected { wait, blockers, is_guaranteed } => {
                let pods = if *is_guaranteed { "within its guarantee, but the borrowed pods in its way" } else { "and the pods that it outranks" };
                write!(f, "{}, {pods} may not be stopped: {}", wait.lack(), list(blockers, 0))?;
                if blockers.iter().any(|blocker| blocker.hindrance == Hindrance::Young) {
                    f.write_str("; it starts when they end, or have run for that long")
                } else if *is_guaranteed && blockers.iter().any(Blocker::has_budget) {
                    f.write_str("; relax the budget, or set overrideDisruptionBudgetsAfter on the Pool")
                } else if blockers.iter().any(|blocker| blocker.hindrance == Hindrance::Bare) {
                    f.write_str("; it starts when they end, or when the Pool sets reclaimBarePods")
                } else {
                    f.write_str("; it starts when they end")
                }
            }
            Self::MayPreempt(wait, at) => write!(
                f,
                "{}, until running pods end; from {} it may preempt pods of lower priority in its queue",
                wait.lack(),
                at.whole_seconds()
            ),
            Self::Nominated(wait) => write!(f, "{}; the pods in its way are being stopped, and it starts when they are gone", wait.lack()),
            Self::PoolFull { pool, short, closed_nodes, outside } => {
                match closed_nodes {
                    0 => write!(f, "it {short} in pool {pool}, until pods of that pool end")?,
                    _ => write!(f, "it {short} in pool {pool}, until pods end or its {} can take pods again", count(*closed_nodes, "closed node"))?,
                }
                outside.iter().try_for_each(|outsider| write!(f, "; {outsider} takes room there from outside the pool"))
            }
            Self::Kept { pool, short, keeper: Keeper::Guarantee, ever: true } => {
                write!(f, "it {short} in pool {pool}, beside the guarantees that other queues do not lend (lendable), until pods of that pool end")
            }
            Self::Kept { pool, short, keeper: Keeper::Guarantee, ever: false } => write!(
                f,
                "it needs {}, and pool {pool} has only {} beside the guarantees that other queues do not lend; ask for less, or raise their lendable",
                short.needs(),
                short.has()
            ),
            Self::Kept { pool, short, keeper: Keeper::Headroom, ever: true } => {
                write!(f, "it {short} in pool {pool}, whose headroom is only for work within a guarantee, until pods of that pool end")
            }
            Self::Kept { pool, short, keeper: Keeper::Headroom, ever: false } => write!(
                f,
                "it needs {}, and pool {pool} lends only {} beside its headroom; ask for less, lower the headroom, or guarantee it",
                short.needs(),
                short.has()
            ),
            Self::NoNode { never: None } => f.write_str("the pool's nodes have enough free room between them, but no single node that suits it does; it starts when one has"),
            Self::NoNode { never: Some(nodes) } => {
                write!(f, "it fits on no single node of the pool, even an idle one ({nodes}); correct the pod, or add a node")
            }
            Self::NoDomain { key, never: None } => write!(f, "no {key} has room for the whole gang now; it starts when one has"),
            Self::NoDomain { key, never: Some(nodes) } => {
                write!(f, "no {key} has room for the whole gang, even without this queue's pods ({nodes}); correct or shrink the gang, add nodes, or set elastic on the Pool if an autoscaler adds them")
            }
            Self::Pressure { is_easing: false } => f.write_str(
                "every node with room for it is stalled, or is under pressure and runs a service; it starts when one has calmed down, and if it is guaranteed, the Pool's maxPressureWait bounds that",
            ),
            Self::Pressure { is_easing: true } => f.write_str(
                "the nodes with room for it have just been under pressure, and take batch work a few pods at a time; it starts when one of those ends, or as the readings stay calm",
            ),
            Self::Reserved(Some(work)) => write!(f, "it fits, but the free room is reserved for {work}, which is ahead of it, until that has started"),
            Self::Reserved(None) => f.write_str("it fits, but the free room is reserved for work that is ahead of it in the pool, until that has started"),
        }
    }
}

fn dependency_text(dependency: &Dependency, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let after = names::AFTER;
    match dependency {
        Dependency::Unfinished(job) => write!(f, "it waits, and uses no quota, until Job {job} has succeeded"),
        Dependency::Missing(job) => {
            write!(f, "it depends on Job {job}, which does not exist; create that, or take it out of {after}")
        }
        Dependency::Failed(job) => write!(f, "Job {job}, which it waits for, has failed, so its own Job fails too"),
        Dependency::Cycle(jobs) => {
            write!(
                f,
                "it depends on Jobs that wait for each other in a cycle ({}); take one out of {after}",
                jobs.join(" -> ")
            )
        }
        Dependency::NotKnownYet => {
            f.write_str("its Job waits for other Jobs, and cannot be found; if that was deleted, delete this pod")
        }
    }
}

fn obstacle_text(obstacle: &Obstacle, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    match obstacle {
        Obstacle::OtherGate(gate) => {
            write!(f, "it also has the scheduling gate {gate}, and joins the line once the controller of that gate has lifted it")
        }
        Obstacle::UnreadOwners => f.write_str(
            "its owner has not been read yet, and may give it a queue or a gang; it uses no quota while that is tried again",
        ),
        Obstacle::Claim(Wanted::Claim(name)) => {
            write!(f, "ResourceClaim {name} does not exist yet; it waits, and uses no quota, until that is created")
        }
        Obstacle::Claim(Wanted::Template(name)) => {
            write!(
                f,
                "its claim has not been made from ResourceClaimTemplate {name} yet, and it uses no quota until then; check that the template exists"
            )
        }
        Obstacle::Volume(name) => {
            write!(
                f,
                "PersistentVolumeClaim {name} does not exist, or is being deleted; it waits, and uses no quota, until that is created"
            )
        }
        Obstacle::Refused(why) => write!(f, "the API server refused its release, which is tried again: {why}"),
        Obstacle::Failing(why) => write!(
            f,
            "its release keeps failing, and is tried again: {why}; look for a slow or broken webhook on updates of pods"
        ),
        Obstacle::Inadmissible(why) => {
            write!(f, "it was made while stallgate was down, and would have been refused: {why}. It uses no quota meanwhile")
        }
        Obstacle::Backoff(until) => {
            write!(f, "no node took it within the Queue's startTimeout last time, so it is not tried again until {}", Moment::whole_seconds(*until))
        }
        Obstacle::BudgetSpent(allowance) => {
            write!(f, "{allowance} is spent; it waits until that is renewed at {}, or is raised", allowance.renews)
        }
        Obstacle::Dependency(dependency) => dependency_text(dependency, f),
        Obstacle::Leaving => f.write_str("stallgate is stopping it, so that its work can queue again"),
    }
}

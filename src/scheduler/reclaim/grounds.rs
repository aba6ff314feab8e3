//! Whose room a waiting unit may take, and by what right.
//!
//! Two queues are compared in the pool where their branches meet. Each right leads to a state in which the victim has none against
//! the claimant, so nothing is preempted in a circle.

use std::time::Duration;

use super::claims::Claim;
use crate::{
    api::{Name, fingerprint, meta::Id, pool::ReclaimFor, time::Moment},
    index::{Index, lineage::Settings, pods::Entry},
    resources::amounts::Amounts,
    scheduler::{
        accounts::Accounts,
        branch::{Branch, Member, guaranteed_along, is_guaranteed},
        decision::Ground,
        order::Order,
        scope::{lineage_of, rules_of},
        trial::{Horizon, Trial},
        unit::Unit,
    },
};

/// Shares that differ by less are equal, whatever rounding says.
const SAME_SHARE: f64 = 1e-9;

/// The rights of one variant of a unit, as they stand before any victim is chosen for it.
#[derive(Default)]
pub(super) struct Grounds<'a> {
    pub(super) queue: Id,
    /// One for each of its pools, its own first.
    levels: Vec<Level<'a>>,
    /// Set if it may stop pods of its own queue.
    own: Option<Own>,
    /// When it gains a right that it does not have yet.
    pub(super) next_due: Option<Moment>,
}

/// A claimant's standing against the other members of one pool.
pub(super) struct Level<'a> {
    pub(super) pool: &'a Name,
    /// It has waited the pool's `reclaimAfter`.
    is_due: bool,
    pub(super) is_guaranteed: bool,
    priority: i32,
    /// Its pods' `preemptionPolicy` lets it take more than it is guaranteed.
    preempts: bool,
    /// With `reclaimFor: FairShare`, its weighted share once it has started, and its past one.
    shares: Option<(f64, f64)>,
}

struct Own {
    priority: i32,
    workload: Option<Id>,
    gang: Option<Name>,
}

pub(super) fn settings_of<'a>(index: &'a Index, pool: &Name) -> Option<&'a Settings> {
    index.lineage(pool).map(|lineage| &lineage.settings)
}

/// A branch's weighted share of its parent if it uses this much, and its past one.
pub(super) fn shares(trial: &Trial<'_>, accounts: &Accounts, branch: &Branch<'_>, used: &Amounts) -> (f64, f64) {
    let whole = trial.whole(branch.parent);
    let past = accounts.past_share(&branch.member.account(), &whole, trial.index.now());
    (branch.weighted(whole.dominant_share(used)), branch.weighted(past))
}

/// Whether a claimant that gets this share would still have less than a rival has now.
pub(super) fn is_smaller(share: f64, rivals: f64) -> bool {
    share + SAME_SHARE < rivals
}

impl<'a> Grounds<'a> {
    pub(super) fn of(trial: &Trial<'a>, accounts: &Accounts, claim: &Claim, variant: &Unit) -> Self {
        let (index, first) = (trial.index, variant.first(trial.index));
        let mut grounds = Self { queue: variant.queue.clone(), ..Self::default() };
        let (chain, preempts) = (trial.chain(&variant.queue), first.is_some_and(|first| first.pod.profile.preempts));
        let with_it = |branch: &Branch<'_>| trial.usage(branch, Horizon::Now).plus(&variant.cost);
        let is_within = guaranteed_along(&chain, |branch| match branch.member {
            Member::Queue(_) => claim.is_within_its_queues_guarantee(trial, variant),
            Member::Pool(_) => is_guaranteed(branch.guarantee, &with_it(branch), &variant.cost),
        });
        for ((branch, is_guaranteed), pool) in chain.iter().zip(is_within).zip(trial.pools_of(&variant.queue)) {
            let Some(settings) = settings_of(index, pool) else { break };
            let is_due = grounds.has_waited(index, variant, settings.reclaim_after);
            let is_fair = settings.reclaim_for == ReclaimFor::FairShare;
            let shares = is_fair.then(|| shares(trial, accounts, branch, &with_it(branch)));
            grounds.levels.push(Level { pool, is_due, is_guaranteed, priority: branch.priority, preempts, shares });
        }
        let preempt_after = rules_of(index, &variant.queue).spec.preempt_after.filter(|_| preempts);
        if grounds.has_waited(index, variant, preempt_after.map(|after| after.0)) {
            let gang = first.and_then(|first| Some(first.standing.gang.as_ref()?.id.name.clone()));
            let workload = first.and_then(|first| first.pod.workload());
            grounds.own = Some(Own { priority: variant.order.priority.0, workload, gang });
        }
        grounds
    }

    fn has_waited(&mut self, index: &Index, unit: &Unit, time: Option<Duration>) -> bool {
        let Some(due) = time.map(|time| unit.since + time) else { return false };
        if due > index.now() {
            self.next_due = Some(self.next_due.map_or(due, |known| known.min(due)));
        }
        due <= index.now()
    }

    /// Whether it is within a guarantee, and has waited long enough for that to count.
    pub(super) fn is_owed(&self) -> bool {
        self.levels.iter().any(|level| level.is_due && level.is_guaranteed)
    }

    pub(super) fn reaches_own_queue(&self) -> bool {
        self.own.is_some()
    }

    pub(super) fn levels(&self) -> &[Level<'a>] {
        &self.levels
    }

    /// Equal for claimants that may stop the same pods.
    pub(super) fn digest(&self) -> u64 {
        let of_level = |it: &Level<'_>| (it.is_due, it.is_guaranteed, it.preempts, it.shares.map(|it| it.0.to_bits()));
        let own = self.own.as_ref().map(|own| (own.priority, &own.workload));
        fingerprint((&self.queue, self.levels.iter().map(of_level).collect::<Vec<_>>(), own))
    }

    /// Where it meets another queue: how many levels up, and that queue's branches below the pool, its own first.
    pub(super) fn meets(&self, index: &'a Index, other: &'a Id) -> Option<(usize, Vec<Branch<'a>>)> {
        let theirs = &lineage_of(index, other).pools;
        let (at, below) =
            (0..).zip(&self.levels).find_map(|(at, it)| Some((at, theirs.iter().position(|pool| pool == it.pool)?)))?;
        let branches = [Branch::of_queue(index, other)].into_iter().chain(Branch::of_pools(index, &theirs[..=below]));
        self.levels[at].is_due.then(|| (at, branches.collect()))
    }

    /// Whether it outranks this pod of its own queue.
    ///
    /// A pod has the priority with which it would queue again. A workload does not stop itself, nor the launcher that made it.
    pub(super) fn outranks(&self, index: &Index, entry: &Entry) -> bool {
        let Some(own) = self.own.as_ref().filter(|own| entry.pod.profile.priority < own.priority) else { return false };
        let launcher = own.workload.as_ref().and_then(|workload| index.launcher_of(workload));
        let is_kin = (own.workload.is_some() && entry.pod.workload() == own.workload)
            || launcher.is_some_and(|launcher| launcher.key == entry.key)
            || entry.standing.gang.as_ref().is_some_and(|gang| Some(&gang.id.name) == own.gang.as_ref());
        !is_kin && Order::of_pod(index, entry, entry.pod.arrival).priority.0 < own.priority
    }
}

impl Level<'_> {
    /// The right that it has to what a rival borrows. `shares` gives the rival's, now and in the past.
    pub(super) fn against(&self, rival: &Branch<'_>, shares: impl FnOnce() -> (f64, f64)) -> Option<Ground> {
        if self.is_guaranteed {
            return Some(Ground::Guarantee(self.pool.clone()));
        }
        if !self.preempts || self.priority < rival.priority {
            return None;
        }
        if self.priority > rival.priority {
            return Some(Ground::QueuePriority(self.pool.clone()));
        }
        // By past usage the rival may go first, and would then be given the room back.
        let ((ours, our_past), (theirs, their_past)) = (self.shares?, shares());
        (is_smaller(ours, theirs) && !is_smaller(their_past, our_past)).then(|| Ground::FairShare(self.pool.clone()))
    }
}

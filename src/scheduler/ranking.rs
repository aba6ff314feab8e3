//! Works out the rank of a queue, and the best rank that any queue beneath a pool could have.

use super::{
    accounts::Accounts,
    branch::{Branch, Member},
    order::{Place, Rank, Tier},
    trial::Trial,
};
use crate::{
    api::{Name, meta::Id, pool::ReclaimFor, time::Moment},
    index::Index,
    resources::amounts::Amounts,
};

/// What a queue's rank takes from its head.
pub(super) struct Head<'a> {
    pub(super) cost: &'a Amounts,
    pub(super) since: Moment,
    pub(super) keeps_turn: bool,
}

/// What a branch uses, and what it holds for lost pods.
pub(super) type Usage = (Amounts, Amounts);

pub(super) fn present_usage(branch: &Branch<'_>) -> Usage {
    (branch.totals.used.clone(), branch.totals.held.clone())
}

fn place(
    trial: &Trial<'_>,
    accounts: &Accounts,
    branch: &Branch<'_>,
    used: &Amounts,
    tier: Tier,
    keeps_turn: bool,
) -> Place {
    let (whole, account) = (trial.whole(branch.parent), branch.member.account());
    let past_share = accounts.past_share(&account, &whole, trial.index.now());
    // Work that started ahead of a smaller share would be preempted for that at once.
    let settings = branch.parent.and_then(|pool| trial.index.lineage(pool)).map(|lineage| &lineage.settings);
    let keeps_turn =
        keeps_turn && !settings.is_some_and(|it| it.reclaim_after.is_some() && it.reclaim_for == ReclaimFor::FairShare);
    let place = Place::new(branch, tier, keeps_turn, past_share, whole.dominant_share(used));
    let is_among_pools = matches!(branch.member, Member::Pool(_))
        || branch.parent.is_some_and(|pool| trial.index.child_pools(pool).next().is_some());
    if is_among_pools { place.taking_turns(accounts.last_release(&account)) } else { place }
}

pub(super) fn of_queue(
    trial: &Trial<'_>,
    accounts: &Accounts,
    id: &Id,
    head: &Head<'_>,
    usage: impl Fn(&Branch<'_>) -> Usage,
) -> Rank {
    let (mut places, mut tier) = (Vec::new(), Tier::Borrowing);
    for branch in trial.chain(id) {
        let (used, held) = usage(&branch);
        if !branch.passes_on_guarantees() {
            tier = Tier::of(branch.guarantee, &held.plus(&used), head.cost);
        }
        places.insert(0, place(trial, accounts, &branch, &used, tier, head.keeps_turn));
    }
    Rank { places, head_since: head.since }
}

/// No queue beneath the pool ranks before this. `keeps_turn` says whether any of them does.
pub(super) fn best_beneath(trial: &Trial<'_>, accounts: &Accounts, pool: &Name, keeps_turn: bool) -> Rank {
    let (index, mut places, mut tier) = (trial.index, Vec::new(), Tier::Borrowing);
    let pools = index.lineage(pool).map_or(&[][..], |lineage| &lineage.pools);
    for branch in Branch::of_pools(index, pools) {
        if places.is_empty() || !branch.passes_on_guarantees() {
            tier = if may_be_owed(index, &branch) { Tier::Owed } else { Tier::Borrowing };
        }
        places.insert(0, place(trial, accounts, &branch, &branch.totals.used, tier, keeps_turn));
    }
    Rank { places, head_since: Moment::default() }
}

fn may_be_owed(index: &Index, branch: &Branch<'_>) -> bool {
    let (Member::Pool(pool), true) = (branch.member, branch.passes_on_guarantees()) else {
        return !branch.guarantee.0.clone().minus(&branch.totals.taken()).is_empty();
    };
    !branch.totals.idle_guarantee.is_empty()
        || index.child_pools(pool).any(|child| may_be_owed(index, &Branch::of_pool(index, child, pool)))
}

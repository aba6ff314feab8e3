//! The units that may have victims: those within their queues' guarantees, and then those with another right.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    Outcome, PAUSE, Reclaim,
    grounds::{is_smaller, settings_of},
};
use crate::{
    api::{Name, meta::Id, pool::ReclaimFor, time::Moment},
    index::Index,
    resources::{amounts::Amounts, quantity::Quantity},
    scheduler::{
        accounts::Accounts,
        backlog::{Backlog, Lines},
        branch::{Branch, Member, is_guaranteed},
        order::Rank,
        ranking::{self, Head},
        scope::{is_halted, lineage_of, rules_of, usage_of},
        steps,
        trial::{Horizon, Trial},
        unit::{Precedence, Unit},
    },
};

/// Units of one queue that are served in one round, and of all queues. The rest come in the next.
const MOST_OF_A_QUEUE: usize = 64;
const MOST_CLAIMS: usize = 256;
/// So many queues have their claims beyond a guarantee served in one round. They take turns.
const MOST_QUEUES_BEYOND: usize = 16;

pub(super) struct Claim {
    pub(super) unit: Arc<Unit>,
    /// Since when it has had a right to victims.
    pub(super) due: Moment,
    /// If it is within its queue's guarantee, the usage that comes before it there.
    counted_before: Option<Amounts>,
}

#[derive(Default)]
pub(super) struct Claims {
    /// Guaranteed units that take the room of a service's pod, however short their wait. No other claim may count on that room.
    pub(super) replacements: Vec<Arc<Unit>>,
    /// Those that have waited long enough to have victims.
    pub(super) due: Vec<Claim>,
    /// The queues whose claims beyond a guarantee were looked at.
    pub(super) tried: Vec<Id>,
}

impl Claim {
    /// In at least one flavor.
    pub(super) fn is_guaranteed(&self) -> bool {
        self.counted_before.is_some()
    }

    pub(super) fn is_within_its_queues_guarantee(&self, trial: &Trial<'_>, variant: &Unit) -> bool {
        let is_within = |used: Amounts| {
            is_guaranteed(&rules_of(trial.index, &variant.queue).guarantee, &used.plus(&variant.cost), &variant.cost)
        };
        // The claims before it may have been served in other flavors than they were counted in.
        let is_still_within =
            || self.unit.flavoring.is_none() || is_within(trial.queue_usage(&variant.queue, Horizon::Now, false));
        self.counted_before.clone().is_some_and(is_within) && is_still_within()
    }
}

/// The shortest `reclaimAfter` of the queue's pools.
fn reclaim_after(index: &Index, queue: &Id) -> Option<Duration> {
    lineage_of(index, queue).pools.iter().filter_map(|pool| settings_of(index, pool)?.reclaim_after).min()
}

pub(super) fn find(
    trial: &mut Trial<'_>,
    backlog: &Backlog,
    accounts: &Accounts,
    memory: &Reclaim,
    outcome: &mut Outcome,
) -> Claims {
    let index = trial.index;
    let mut queues: Vec<_> = backlog.preempting_in(trial.scope).filter(|(id, _)| !is_halted(index, id)).collect();
    // Within a priority the longest wait comes first, so that a full round leaves no queue out for ever.
    queues.sort_by_cached_key(|(id, lines)| {
        (Reverse(rules_of(index, id).spec.priority), lines.units().next().map(|unit| unit.since))
    });
    trial.steps.spend(queues.len() * steps::PER_QUEUE);

    let mut claims = Claims::default();
    for (id, lines) in queues.iter().filter(|(id, _)| !rules_of(index, id).guarantee.0.is_empty()) {
        within_guarantee(trial, id, lines, &mut claims, outcome);
    }

    let mut rivals = Rivals::default();
    let is_nominated = |id: &Id| memory.nominations.iter().any(|nomination| nomination.queue == *id);
    queues.retain(|(id, lines)| is_nominated(id) || rivals.may_have_victims(trial, id, lines));
    queues.sort_by_cached_key(|(id, _)| (!is_nominated(id), memory.tried_at.get(*id)));
    if queues.iter().skip(MOST_QUEUES_BEYOND).any(|(id, _)| !memory.tried_at.contains_key(*id)) {
        outcome.due_at(index.now() + PAUSE);
    }
    let mut beyond = Vec::new();
    for (id, lines) in queues.into_iter().take(MOST_QUEUES_BEYOND) {
        beyond.extend(beyond_guarantee(trial, accounts, id, lines, &claims, outcome));
        claims.tried.push(id.clone());
    }
    // Those that room is being made for keep it. The rest go in the order in which a pass would release them.
    beyond.sort_by_cached_key(|(rank, claim)| (!memory.has_nominated(&claim.unit), rank.clone()));
    claims.due.extend(beyond.into_iter().map(|(_, claim)| claim).take(MOST_CLAIMS));
    claims
}

/// Adds the queue's units that are within its guarantee, wherever they stand in line.
fn within_guarantee(trial: &mut Trial<'_>, id: &Id, lines: &Lines, claims: &mut Claims, outcome: &mut Outcome) {
    let (index, Some(after)) = (trial.index, reclaim_after(trial.index, id)) else { return };
    let (usage, guarantee) = (usage_of(index, id), &rules_of(index, id).guarantee);
    let leaving: Amounts = index.pods(&usage.leaving).map(|entry| &*entry.standing.charge).sum();
    let mut used = usage.totals.used.clone().minus(&leaving);
    // The room of lost pods is for those that take their place, so for them it is room and for others it is usage.
    let lost_services =
        index.pods(&usage.leaving).filter(|entry| index.is_lost_service(entry) && !entry.standing.lasts);
    let mut held = usage.totals.held.clone().plus(&lost_services.map(|entry| &*entry.standing.charge).sum());
    let room = guarantee.less(&used);
    let mut can_claim = |unit: &Unit| {
        let mut variants = unit.variants(index).iter();
        variants.any(|it| is_guaranteed(&room, &it.cost, &it.cost) && trial.fit(it, Horizon::AllEnded).is_ok())
    };
    let units = [&lines.ahead, &lines.line]
        .map(|line| line.first_of(MOST_OF_A_QUEUE, |cost| room.admits(cost), &mut can_claim));
    for unit in units.concat() {
        let before = if unit.takes_a_place() { used.clone() } else { used.clone().plus(&held) };
        let mut costs = unit.variants(index).iter().map(|variant| &variant.cost);
        let Some(cost) = costs.find(|cost| is_guaranteed(guarantee, &before.clone().plus(cost), cost)) else {
            continue;
        };
        // One that is not due yet still has its part of the guarantee, before those behind it.
        used.add(cost);
        if unit.takes_a_place() {
            held.subtract(cost);
        }
        if unit.precedence == Precedence::Replacement && claims.replacements.len() < MOST_CLAIMS {
            claims.replacements.push(unit.clone());
        }
        let due = unit.since + after;
        if due > index.now() {
            outcome.due_at(due);
        } else if claims.due.len() < MOST_CLAIMS {
            claims.due.push(Claim { unit: unit.clone(), due, counted_before: Some(before) });
        }
    }
}

/// The queue's other units that are due, each with the rank that it has once those before it have started.
fn beyond_guarantee(
    trial: &mut Trial<'_>,
    accounts: &Accounts,
    id: &Id,
    lines: &Lines,
    claims: &Claims,
    outcome: &mut Outcome,
) -> Vec<(Rank, Claim)> {
    let (index, mut found, mut ahead) = (trial.index, Vec::new(), Amounts::default());
    let preempt_after = rules_of(index, id).spec.preempt_after.map(|after| after.0);
    let Some(after) = reclaim_after(index, id).into_iter().chain(preempt_after).min() else { return found };
    let mut can_fit = |unit: &Unit| trial.fit(unit, Horizon::AllEnded).is_ok();
    for unit in [&lines.ahead, &lines.line].map(|line| line.first_of(MOST_OF_A_QUEUE, |_| true, &mut can_fit)).concat()
    {
        let due = unit.since + after;
        if due > index.now() {
            outcome.due_at(due);
        } else if !claims.due.iter().any(|claim| Arc::ptr_eq(&claim.unit, unit)) {
            let head = Head { cost: &unit.cost, since: unit.since, keeps_turn: false };
            let usage = |branch: &Branch<'_>| (branch.totals.used.clone().plus(&ahead), branch.totals.held.clone());
            let rank = ranking::of_queue(trial, accounts, id, &head, usage);
            // Its line has an order of its own, whatever the units' sizes and ages.
            let rank = found.last().map_or(rank.clone(), |(before, _): &(Rank, Claim)| rank.max(before.clone()));
            found.push((rank, Claim { unit: unit.clone(), due, counted_before: None }));
            trial.steps.spend(steps::PER_QUEUE);
        }
        ahead.add(&unit.cost);
    }
    found
}

/// For each pool, the priorities of the members that use anything, and for each the largest weighted share.
#[derive(Default)]
struct Rivals(BTreeMap<Name, BTreeMap<i32, f64>>);

impl Rivals {
    /// A quick test that every queue passes which has a right beyond its own guarantee. In a settled pool few do.
    fn may_have_victims(&mut self, trial: &mut Trial<'_>, id: &Id, lines: &Lines) -> bool {
        let (index, least) =
            (trial.index, lines.line.least_cost().filter(|_| lines.ahead.is_empty()).cloned().unwrap_or_default());
        let highest =
            [&lines.ahead, &lines.line].into_iter().filter_map(|line| Some(line.iter().next()?.order.priority.0)).max();
        if rules_of(index, id).spec.preempt_after.is_some() {
            let running = &usage_of(index, id).running;
            trial.steps.spend(running.len() / 8);
            if index.pods(running).any(|entry| Some(entry.pod.profile.priority) < highest) {
                return true;
            }
        }
        trial.chain(id).iter().any(|branch| self.has_a_right(trial, branch, &least))
    }

    fn has_a_right(&mut self, trial: &Trial<'_>, branch: &Branch<'_>, least: &Amounts) -> bool {
        let settings =
            branch.parent.and_then(|pool| settings_of(trial.index, pool)).filter(|it| it.reclaim_after.is_some());
        let Some((pool, settings)) = branch.parent.zip(settings) else { return false };
        let has_idle_guarantee = || {
            let room = branch.guarantee.less(&branch.totals.used);
            room.admits(least) && room.0.iter().any(|(_, left)| left > Quantity::ZERO)
        };
        if matches!(branch.member, Member::Pool(_)) && has_idle_guarantee() {
            return true;
        }
        let rivals = self.0.entry(pool.clone()).or_insert_with(|| largest_shares(trial, pool));
        let share = || branch.weighted(trial.whole(Some(pool)).dominant_share(&branch.totals.used.clone().plus(least)));
        let is_fair = settings.reclaim_for == ReclaimFor::FairShare;
        rivals.range(..branch.priority).next().is_some()
            || rivals.get(&branch.priority).is_some_and(|largest| is_fair && is_smaller(share(), *largest))
    }
}

fn largest_shares(trial: &Trial<'_>, pool: &Name) -> BTreeMap<i32, f64> {
    let (whole, mut largest) = (trial.whole(Some(pool)), BTreeMap::<i32, f64>::new());
    for member in Branch::members_of(trial.index, pool).filter(|member| !member.totals.used.is_empty()) {
        let share = largest.entry(member.priority).or_default();
        *share = share.max(member.weighted(whole.dominant_share(&member.totals.used)));
    }
    largest
}

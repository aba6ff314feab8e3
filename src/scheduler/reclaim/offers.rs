//! Which pods each queue must offer to the claim that is being served, and which queue gives the next.

use std::{cmp::Reverse, sync::Arc};

use super::victims::Search;
use crate::{
    api::meta::Id,
    index::pods::{Entry, PodKey},
    resources::amounts::Amounts,
    scheduler::{
        branch::{Branch, guaranteed_along, is_guaranteed},
        decision::Ground,
        order::{BranchHarm, PodHarm, QueueHarm},
        protection::gang_that_needs,
        scope::usage_of,
        steps,
        trial::{Horizon, Trial},
    },
};

/// The pods that one queue could give, the least harmful first. `None` stands for all that it runs.
pub(super) type Offer<'a> = (&'a Id, Option<Arc<[PodKey]>>);

/// A queue against which the claimant has a right.
struct Rival<'a> {
    offer: Offer<'a>,
    /// How many levels up they meet. `None` for the claimant's own queue.
    level: Option<usize>,
    /// The queue, and its pools below that level.
    branches: Vec<Branch<'a>>,
    harm: QueueHarm,
    /// How many of its pods have been passed over.
    passed: usize,
}

impl<'a> Search<'a> {
    /// These pods in the order in which their queue gives them.
    pub(super) fn by_harm(&mut self, pods: impl Iterator<Item = &'a Entry>) -> Arc<[PodKey]> {
        let mut ranked: Vec<_> = pods.map(|entry| (PodHarm::of(self.trial.index, entry), entry.key)).collect();
        ranked.sort_unstable();
        self.trial.steps.spend(2 * ranked.len());
        ranked.into_iter().map(|(_, pod)| pod).collect()
    }

    /// What a queue or a pool will use once its victims and the pods on their way out are gone.
    fn staying(&mut self, branch: &Branch<'a>) -> Amounts {
        let (index, stuck) = (self.trial.index, &self.stuck);
        let stuck = self.stuck_charges.entry(branch.member).or_insert_with(|| {
            let its = stuck.iter().filter(|entry| branch.member.contains(index, &entry.standing.queue));
            its.map(|entry| &*entry.standing.charge).sum()
        });
        self.trial.usage(branch, Horizon::Now).minus(stuck)
    }

    /// The same without those that are slow to go. A pod that stays is not borrowed just because of them.
    fn staying_for_good(&mut self, branch: &Branch<'a>) -> Amounts {
        let is_its = |entry: &&&Entry| branch.member.contains(self.trial.index, &entry.standing.queue);
        let lingering = self.lingering.iter().filter(is_its).filter(|entry| !self.trial.is_stopped(entry.key));
        let lingering = lingering.map(|entry| &*entry.standing.charge).sum();
        self.staying(branch).minus(&lingering)
    }

    fn rival(&mut self, offer: Offer<'a>) -> Option<Rival<'a>> {
        let (level, branches) = if *offer.0 == self.grounds.queue {
            self.grounds.reaches_own_queue().then_some((None, Vec::new()))?
        } else if self.claimants.contains(offer.0) || usage_of(self.trial.index, offer.0).running.is_empty() {
            return None;
        } else {
            self.grounds.meets(self.trial.index, offer.0).map(|(level, branches)| (Some(level), branches))?
        };
        let rival = Rival { offer, level, branches, harm: QueueHarm::default(), passed: 0 };
        self.trial.steps.spend(steps::PER_VICTIM);
        self.ground_against(&rival).map(|_| rival)
    }

    /// It can end as victims make the rival's share smaller.
    fn ground_against(&mut self, rival: &Rival<'a>) -> Option<Ground> {
        let Some((level, branch)) = rival.level.zip(rival.branches.last()) else { return Some(Ground::PodPriority) };
        let used =
            if self.grounds.levels()[level].is_guaranteed { Amounts::default() } else { self.staying_for_good(branch) };
        self.grounds.levels()[level]
            .against(branch, || super::grounds::shares(&self.trial, self.accounts, branch, &used))
    }

    fn harm_to(&mut self, rival: &Rival<'a>) -> QueueHarm {
        let mut of = |branch: Option<&Branch<'a>>| {
            branch.map(|it| BranchHarm::of(it, &self.staying(it), &self.trial.whole(it.parent))).unwrap_or_default()
        };
        let (distance, queue) = (Reverse(rival.level.map_or(0, |level| level + 1)), of(rival.branches.first()));
        QueueHarm { distance, branch: if rival.branches.len() > 1 { of(rival.branches.last()) } else { queue }, queue }
    }

    /// Stops pods until there is no `deficit`, and says whether that was reached.
    pub(super) fn stop_until(
        &mut self,
        offers: Vec<Offer<'a>>,
        deficit: impl Fn(&Trial<'a>) -> Option<Amounts>,
    ) -> bool {
        // First what is borrowed in full, and only then what straddles a guarantee.
        for straddlers in [false, true] {
            if deficit(&self.trial).is_none() {
                return true;
            }
            let mut rivals: Vec<_> = offers.iter().filter_map(|offer| self.rival(offer.clone())).collect();
            rivals.iter_mut().for_each(|rival| rival.harm = self.harm_to(rival));
            while let Some(missing) = deficit(&self.trial)
                && let Some(next) = (0..rivals.len()).min_by_key(|at| (rivals[*at].harm, rivals[*at].offer.0))
            {
                let Some(passed) = self.stop_next(&rivals[next], &missing, straddlers) else {
                    rivals.swap_remove(next);
                    continue;
                };
                rivals[next].passed = passed;
                // The victim has lowered the usage of every queue's branch that it shares.
                let branch = rivals[next].branches.last().map(|branch| branch.member);
                for rival in rivals.iter_mut().filter(|rival| rival.branches.last().map(|it| it.member) == branch) {
                    rival.harm = self.harm_to(rival);
                }
            }
        }
        deficit(&self.trial).is_none()
    }

    /// Stops the queue's next pod that is borrowed and has something that is `missing`. Gives how many have then been passed.
    fn stop_next(&mut self, rival: &Rival<'a>, missing: &Amounts, straddlers: bool) -> Option<usize> {
        let (index, ground) = (self.trial.index, self.ground_against(rival)?);
        let with_lingering: Vec<_> = rival.branches.iter().map(|branch| self.staying(branch)).collect();
        let for_good: Vec<_> = rival.branches.iter().map(|branch| self.staying_for_good(branch)).collect();
        let decisive = rival.branches.iter().zip(&with_lingering).rfind(|(branch, _)| !branch.passes_on_guarantees());
        let is_all_guaranteed = decisive.is_some_and(|(Branch { guarantee, .. }, used)| {
            missing.iter().all(|(key, _)| guarantee.0.stated(key).is_some()) && guarantee.admits(used)
        });
        // Only a guarantee takes a rival below its own. With any other right, the rival could then claim that room back.
        let takes_straddlers = straddlers && matches!(ground, Ground::Guarantee(_));
        if is_all_guaranteed || (straddlers && !takes_straddlers) {
            return None;
        }
        let pods = rival.offer.1.clone().unwrap_or_else(|| self.all_pods_of(rival.offer.0));
        let mut rejected_gang = None;
        for (entry, position) in index.pods(&pods[rival.passed..]).zip(rival.passed + 1..) {
            self.trial.steps.spend(steps::PER_VICTIM);
            let is_leaving = entry.pod.deleting().is_some();
            let is_of_rejected = entry.standing.gang.is_some() && rejected_gang == entry.standing.gang.as_ref();
            if self.trial.is_stopped(entry.key) || (is_leaving && entry.standing.lasts) || is_of_rejected {
                continue;
            }
            let (gang, own) = (gang_that_needs(index, entry), self.trial.refund(entry));
            let helps = own.overlaps(missing) || entry.pod.requests.overlaps(missing);
            if !helps || (ground == Ground::PodPriority && !self.grounds.outranks(index, entry)) {
                continue;
            }
            let refund = gang.map_or(&*own, |gang| &gang.running_charge);
            let straddles =
                match standing(&rival.branches, if is_leaving { &with_lingering } else { &for_good }, refund) {
                    Standing::Guaranteed => continue,
                    // One that is going anyway loses only grace, so it comes first.
                    Standing::Straddles => !is_leaving,
                    Standing::Borrowed => false,
                };
            if straddles && !takes_straddlers {
                continue;
            }
            if self.try_to_stop(entry, ground.clone(), straddles, rival.harm) {
                return Some(position);
            }
            rejected_gang = gang.and(entry.standing.gang.as_ref());
        }
        None
    }

    fn all_pods_of(&mut self, id: &'a Id) -> Arc<[PodKey]> {
        if let Some(known) = self.all_pods.get(id) {
            return known.clone();
        }
        let index = self.trial.index;
        let pods = self.by_harm(index.pods(&usage_of(index, id).running));
        self.all_pods.entry(id).or_insert(pods).clone()
    }
}

enum Standing {
    Guaranteed,
    /// Part of it is guaranteed, or all of it at a lower level than the one in question.
    Straddles,
    Borrowed,
}

/// How work stands against the guarantees of its branches, each of which has this usage with it.
fn standing(branches: &[Branch<'_>], usage: &[Amounts], work: &Amounts) -> Standing {
    let used = |branch: &Branch<'_>| branches.iter().position(|it| it.member == branch.member).map(|at| &usage[at]);
    let within = guaranteed_along(branches, |branch| {
        used(branch).is_some_and(|used| is_guaranteed(branch.guarantee, used, work))
    });
    let crosses = |(branch, used): (&Branch<'_>, &Amounts)| {
        branch.guarantee.0.iter().any(|(key, most)| used.get(key) > most && used.get(key).minus(work.get(key)) < most)
    };
    if within.last() == Some(&true) {
        Standing::Guaranteed
    } else if within.contains(&true) || branches.iter().zip(usage).any(crosses) {
        Standing::Straddles
    } else {
        Standing::Borrowed
    }
}

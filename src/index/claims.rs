//! Charges each ResourceClaim once: from the release of the first pod that uses it until it is deallocated.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Derived, Index,
    event::Change,
    pods::{Entry, PodKey, Role, count_in, count_one},
    records::Wanted,
};
use crate::{
    api::{Name, labels::NO_LABELS, meta::Id},
    resources::amounts::{Amounts, Sign},
};

#[derive(Debug, Default)]
pub(super) struct ClaimUsers {
    waiting: BTreeSet<PodKey>,
    holders: BTreeSet<PodKey>,
    /// The holders that will not end, and what is counted as lasting for them.
    lasting_holders: usize,
    lasting: Option<(Id, Amounts)>,
    /// The queue that pays, and what.
    charged: Option<(Id, Amounts)>,
    /// That of its first holder. It stays until the claim is deallocated.
    flavor: Option<Name>,
    /// The payer is that of a pod, not a guess for a claim that was found allocated.
    settled: bool,
    /// What the waiting pods were priced on: its devices if it exists, and who need not pay for them.
    priced: (Option<Amounts>, Free),
    /// The one pod on whose node its devices count, and how many those are.
    bearer: Option<(PodKey, Amounts)>,
}

/// The queues to which a release that uses the claim adds nothing.
#[derive(Debug, Default, PartialEq)]
enum Free {
    #[default]
    ToNone,
    /// This one pays for now, and the charge would move to any other.
    To(Id),
    /// Its payer stays.
    ToAll,
}

impl ClaimUsers {
    fn price_for(&self, queue: &Id) -> Option<&Amounts> {
        match &self.priced {
            (_, Free::ToAll) => None,
            (_, Free::To(payer)) if payer == queue => None,
            (devices, _) => devices.as_ref(),
        }
    }
}

fn named<'a>(namespace: &'a Name, claims: &'a [Wanted]) -> impl Iterator<Item = Id> + 'a {
    claims.iter().filter_map(|wanted| {
        if let Wanted::Claim(name) = wanted { Some(Id::new(namespace, name.clone())) } else { None }
    })
}

fn claims_of(members: &[&Entry]) -> BTreeSet<Id> {
    members.iter().flat_map(|entry| named(&entry.pod.id.namespace, &entry.pod.details().claims)).collect()
}

impl Index {
    /// What releasing these pods together adds to their queue's usage.
    pub fn cost(&self, members: &[&Entry]) -> Arc<Amounts> {
        let Some(first) = members.first() else { return Arc::default() };
        if members.len() == 1 && first.pod.details().claims.is_empty() {
            return first.standing.charge.clone();
        }
        let mut cost: Amounts = members.iter().map(|entry| &*entry.standing.charge).sum();
        for users in claims_of(members).iter().filter_map(|id| self.claims.get(id)) {
            users.price_for(&first.standing.queue).inspect(|devices| cost.add(devices));
        }
        Arc::new(cost)
    }

    /// What a queue's usage falls by once this charged pod is gone, if those for which `is_gone` holds are too.
    pub fn refund(&self, entry: &Entry, is_gone: impl Fn(PodKey) -> bool) -> Arc<Amounts> {
        let mut refund = entry.standing.charge.clone();
        for users in claims_of(&[entry]).iter().filter_map(|id| self.claims.get(id)) {
            let is_last = users.holders.iter().rev().all(|holder| *holder == entry.key || is_gone(*holder));
            if let Some((_, devices)) = users.charged.as_ref().filter(|_| is_last) {
                Arc::make_mut(&mut refund).add(devices);
            }
        }
        refund
    }

    /// The devices, by class, of the claims that count on this pod's node.
    pub(super) fn devices_borne_by(&self, entry: &Entry) -> Amounts {
        let bearers = claims_of(&[entry]).into_iter().filter_map(|id| self.claims.get(&id)?.bearer.as_ref());
        bearers.filter(|(pod, _)| *pod == entry.key).map(|(_, devices)| devices).sum()
    }

    /// A released pod that has no node yet, and would be given whatever a claim of this name asks for.
    pub fn awaiting_claim(&self, id: &Id) -> Option<&Entry> {
        self.pods(&self.claims.get(id)?.holders).find(|entry| entry.pod.node.is_none() && entry.released().is_some())
    }

    pub(super) fn count_in_claims(&mut self, entry: &Entry, sign: Sign) {
        for id in named(&entry.pod.id.namespace, &entry.pod.details().claims) {
            let users = self.claims.entry(id).or_default();
            match entry.standing.role {
                Role::Waiting => count_in(&mut users.waiting, entry.key, sign),
                Role::Running | Role::Leaving => count_in(&mut users.holders, entry.key, sign),
                _ => {}
            }
            if entry.standing.lasts {
                count_one(&mut users.lasting_holders, sign);
            }
        }
    }

    pub(super) fn recharge_claims(&mut self, namespace: &Name, claims: &[Wanted]) {
        named(namespace, claims).for_each(|id| self.recharge_claim(&id));
    }

    /// The queue of a pod that uses the claim. The first payer stays the payer: a move could take another queue over its quota.
    fn payer(&self, users: &ClaimUsers) -> Option<Id> {
        let exists = |queue: &&Id| self.catalog.queues.get(queue).is_some();
        let keeps = users.charged.as_ref().map(|(queue, _)| queue).filter(|queue| users.settled && exists(queue));
        let holders = || self.pods(&users.holders).map(|entry| &entry.standing.queue);
        let first = holders().next();
        // A pod that was priced for the claim takes it over at its release, even from one that still runs.
        let heir = || self.catalog.has_queues(&first?.namespace).then(|| holders().find(exists))?;
        keeps.or_else(heir).or(first).cloned()
    }

    pub(super) fn recharge_claim(&mut self, id: &Id) {
        let mut users = self.claims.remove(id).unwrap_or_default();
        let claim = self.catalog.claims.get(id);
        let devices = claim.map(|claim| self.catalog.aliases.priced(claim.devices.clone()));
        let is_due = !users.holders.is_empty() || claim.is_some_and(|claim| claim.allocated);
        let first = users.holders.first().or(users.waiting.first()).copied();
        let bearer = first.zip(claim.map(|claim| claim.fewest_devices.clone()));
        if bearer != users.bearer {
            self.stale.extend([&bearer, &users.bearer].into_iter().flatten().map(|(pod, _)| Derived::Pod(*pod)));
            users.bearer = bearer;
        }
        let payer = self.payer(&users).filter(|_| is_due);
        users.settled = payer.is_some();
        let before = users.charged.take();
        if is_due {
            let queue = payer.unwrap_or_else(|| self.catalog.route(&id.namespace, &NO_LABELS));
            // A claim that is deleted under a released pod keeps its charge.
            let paid = before.as_ref().map(|(_, paid)| paid.clone());
            if let Some(holder) = self.pods(&users.holders).next() {
                users.flavor.clone_from(&holder.standing.flavor);
            }
            let due = devices.clone().or(paid).unwrap_or_default();
            users.charged = Some((queue, due.with_flavor(users.flavor.as_deref())));
        }
        if before != users.charged {
            for (charged, sign) in [(&before, Sign::Minus), (&users.charged, Sign::Plus)] {
                charged.iter().for_each(|(queue, devices)| self.count_devices(queue, devices, sign));
            }
        }
        let lasting = users.charged.clone().filter(|_| users.lasting_holders > 0);
        if lasting != users.lasting {
            for (charged, sign) in [(&users.lasting, Sign::Minus), (&lasting, Sign::Plus)] {
                charged.iter().for_each(|(queue, devices)| self.count_lasting_devices(queue, devices, sign));
            }
            users.lasting = lasting;
        }
        let free = match &users.charged {
            None => Free::ToNone,
            Some((queue, _)) if users.settled && self.catalog.queues.get(queue).is_some() => Free::ToAll,
            Some((queue, _)) => Free::To(queue.clone()),
        };
        let priced = (devices, free);
        if priced != users.priced {
            users.priced = priced;
            self.changes.extend(users.waiting.iter().map(|pod| Change::Pod(*pod)));
        }
        if is_due || !users.waiting.is_empty() {
            self.claims.insert(id.clone(), users);
        }
    }
}

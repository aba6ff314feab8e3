//! Charges each ResourceClaim once: from the release of the first pod that uses it until it is deallocated.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    api::{Name, labels::NO_LABELS, meta::Id},
    index::{
        Index,
        agenda::Subject,
        books::{Entry, Role},
        pod::Wanted,
    },
    resources::amounts::Amounts,
};

#[derive(Debug, Default)]
pub(super) struct ClaimBook {
    waiting: BTreeSet<Name>,
    holders: BTreeSet<Name>,
    /// The queue that pays, and what.
    charged: Option<(Id, Amounts)>,
    /// The payer is that of a pod, not a guess for a claim that was found allocated.
    settled: bool,
    /// What the waiting pods were priced on: its devices if it exists, and who need not pay for them.
    priced: (Option<Amounts>, Free),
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

impl ClaimBook {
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
    members.iter().flat_map(|entry| named(&entry.pod.id.namespace, &entry.pod.claims)).collect()
}

impl Index {
    /// What releasing these pods together adds to their queue's usage.
    pub fn cost(&self, members: &[&Entry]) -> Arc<Amounts> {
        if let [only] = members
            && only.pod.claims.is_empty()
        {
            return only.booking.charge.clone();
        }
        let mut cost: Amounts = members.iter().map(|entry| &*entry.booking.charge).sum();
        for book in claims_of(members).iter().filter_map(|id| self.claims.get(id)) {
            members.first().and_then(|first| book.price_for(&first.booking.queue)).inspect(|devices| cost.add(devices));
        }
        Arc::new(cost)
    }

    /// What their queue's usage falls by once these charged pods are gone.
    pub fn refund(&self, members: &[&Entry]) -> Amounts {
        let mut refund: Amounts = members.iter().map(|entry| &*entry.booking.charge).sum();
        let uids: BTreeSet<_> = members.iter().map(|entry| &entry.pod.uid).collect();
        for book in claims_of(members).iter().filter_map(|id| self.claims.get(id)) {
            if let Some((_, devices)) =
                book.charged.as_ref().filter(|_| book.holders.iter().all(|uid| uids.contains(uid)))
            {
                refund.add(devices);
            }
        }
        refund
    }

    /// A released pod that has no node yet, and would be given whatever a claim of this name asks for.
    pub fn awaiting_claim(&self, id: &Id) -> Option<&Entry> {
        self.pods(&self.claims.get(id)?.holders).find(|entry| entry.pod.node.is_none() && entry.released().is_some())
    }

    pub(super) fn use_claims(&mut self, entry: &Entry, uses: bool) {
        for id in named(&entry.pod.id.namespace, &entry.pod.claims) {
            let book = self.claims.entry(id).or_default();
            let users = match entry.booking.role {
                Role::Waiting => &mut book.waiting,
                role if role.is_charged() => &mut book.holders,
                _ => continue,
            };
            if uses {
                users.insert(entry.pod.uid.clone())
            } else {
                users.remove(&entry.pod.uid)
            };
        }
    }

    pub(super) fn recharge_claims(&mut self, namespace: &Name, claims: &[Wanted]) {
        named(namespace, claims).for_each(|id| self.recharge_claim(&id));
    }

    pub(super) fn recharge_claim(&mut self, id: &Id) {
        let claim = self.catalog.claims.get(id);
        let devices = claim.map(|claim| self.catalog.aliases.priced(claim.devices.clone()));
        let book = self.claims.entry(id.clone()).or_default();
        let exists = |queue: &Id| self.catalog.queues.get(queue).is_some();
        let due = !book.holders.is_empty() || claim.is_some_and(|claim| claim.allocated);
        let before = book.charged.take();
        if due {
            // The first payer stays the payer: a move could take another queue over its quota.
            let keeps = before.as_ref().map(|(queue, _)| queue).filter(|queue| book.settled && exists(queue));
            let holders = || book.holders.iter().filter_map(|uid| self.pods.get(uid)).map(|entry| &entry.booking.queue);
            // A pod that was priced for the claim takes it over at its release, even from one that still runs.
            let heir = || self.catalog.has_queues(&id.namespace).then(|| holders().find(|queue| exists(queue)))?;
            let payer = keeps.or_else(heir).or_else(|| holders().next()).cloned();
            book.settled = payer.is_some();
            let queue = payer.unwrap_or_else(|| self.catalog.route(&id.namespace, &NO_LABELS));
            // A claim that is deleted under a released pod keeps its charge.
            book.charged =
                Some((queue, devices.clone().or(before.as_ref().map(|(_, paid)| paid.clone())).unwrap_or_default()));
        }
        book.settled &= due;
        if before != book.charged {
            for (charged, adds) in [(&before, false), (&book.charged, true)] {
                let Some((queue, devices)) = charged else { continue };
                let used = &mut self.accounts.entry(queue.clone()).or_default().used;
                if adds {
                    used.add(devices)
                } else {
                    used.subtract(devices)
                }
                self.agenda.touch(Subject::Queue(queue.clone()));
            }
        }
        let free = match &book.charged {
            None => Free::ToNone,
            Some((queue, _)) if book.settled && exists(queue) => Free::ToAll,
            Some((queue, _)) => Free::To(queue.clone()),
        };
        let priced = (devices, free);
        if priced != book.priced {
            book.priced = priced;
            self.agenda.pods.extend(book.waiting.iter().cloned());
        }
        if !due && book.waiting.is_empty() {
            self.claims.remove(id);
        }
    }
}

//! Charges each ResourceClaim once: from the release of the first pod that uses it until it is deallocated.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    State,
    agenda::Subject,
    books::{Entry, Role},
    pod::Wanted,
};
use crate::{
    api::{Name, labels::NO_LABELS, meta::Id},
    quota::amounts::Amounts,
};

#[derive(Debug, Default)]
pub(super) struct ClaimBook {
    waiting: BTreeSet<Name>,
    holders: BTreeSet<Name>,
    /// The queue that pays, and what.
    charged: Option<(Id, Amounts)>,
    /// The payer is that of a pod, not a guess for a claim that was found allocated.
    settled: bool,
    /// What the waiting pods were priced on: its devices if it exists, and whether it is paid for.
    priced: (Option<Amounts>, bool),
}

fn named<'a>(namespace: &'a Name, claims: &'a [Wanted]) -> impl Iterator<Item = Id> + 'a {
    claims.iter().filter_map(|wanted| {
        if let Wanted::Claim(name) = wanted { Some(Id::new(namespace, name.clone())) } else { None }
    })
}

fn claims_of(members: &[&Entry]) -> BTreeSet<Id> {
    members.iter().flat_map(|entry| named(&entry.pod.id.namespace, &entry.pod.claims)).collect()
}

impl State {
    /// What releasing these pods together adds to their queue's usage.
    pub fn cost(&self, members: &[&Entry]) -> Arc<Amounts> {
        if let [only] = members
            && only.pod.claims.is_empty()
        {
            return only.booking.charge.clone();
        }
        let mut cost = members.iter().fold(Amounts::default(), |sum, entry| sum.plus(&entry.booking.charge));
        for book in claims_of(members).iter().filter_map(|id| self.claims.get(id)).filter(|book| book.charged.is_none())
        {
            book.priced.0.iter().for_each(|devices| cost.add(devices));
        }
        Arc::new(cost)
    }

    /// What their queue's usage falls by once these charged pods are gone.
    pub fn refund(&self, members: &[&Entry]) -> Amounts {
        let mut refund = members.iter().fold(Amounts::default(), |sum, entry| sum.plus(&entry.booking.charge));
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
        let holder = book.holders.first().and_then(|uid| self.pods.get(uid)).map(|entry| entry.booking.queue.clone());
        let due = holder.is_some() || claim.is_some_and(|claim| claim.allocated);
        let before = book.charged.take();
        if due {
            // The first payer stays the payer: a move could take another queue over its quota.
            let paying = before.as_ref().map(|(queue, _)| queue.clone());
            let keeps = paying.filter(|queue| book.settled && self.catalog.queues.get(queue).is_some());
            let queue = keeps.or(holder.clone()).unwrap_or_else(|| self.catalog.route(&id.namespace, &NO_LABELS));
            book.settled |= holder.is_some();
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
        let priced = (devices, due);
        if priced != book.priced {
            book.priced = priced;
            self.agenda.pods.extend(book.waiting.iter().cloned());
        }
        if !due && book.waiting.is_empty() {
            self.claims.remove(id);
        }
    }
}

//! What each queue and each pool is charged.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Derived, Index,
    event::Change,
    pods::{Entry, Placement, PodKey, Role, count_in, count_one},
    records::Enablement,
};
use crate::{
    api::{Name, meta::Id, time::Moment},
    resources::amounts::{Amounts, Sign},
};

/// The sums that a queue and its pool both keep.
#[derive(Debug, Default)]
pub struct Totals {
    /// Released pods, releases on their way, and devices.
    pub used: Amounts,
    /// Kept for the replacements of lost pods.
    pub held: Amounts,
    /// The part of `used` for which it is of no use to wait.
    pub lasting: Amounts,
    /// The part of `used` that launchers have.
    pub launchers: Amounts,
    /// The requests of the pods that are on their way to a node.
    pub arriving: Amounts,
    pub guaranteed: Amounts,
}

/// Picks one of the sums.
type Sum = fn(&mut Totals) -> &mut Amounts;

impl Totals {
    /// What is used, and what is held.
    pub fn taken(&self) -> Amounts {
        self.used.clone().plus(&self.held)
    }

    fn count(&mut self, other: &Self, sign: Sign) {
        self.used.count(&other.used, sign);
        self.held.count(&other.held, sign);
        self.lasting.count(&other.lasting, sign);
        self.launchers.count(&other.launchers, sign);
        self.arriving.count(&other.arriving, sign);
        self.guaranteed.count(&other.guaranteed, sign);
    }
}

/// It outlives its Queue for as long as it has pods, so that one that is made again finds its usage and backlog.
#[derive(Debug, Default)]
pub struct QueueUsage {
    pub totals: Totals,
    /// The pool that it counts in, even if its Queue has been deleted.
    pub pool: Option<Name>,
    /// Every pod that is charged.
    pub running: BTreeSet<PodKey>,
    /// Those of them that are on their way out, that will not end, and that have no node yet.
    pub leaving: BTreeSet<PodKey>,
    pub lasting: BTreeSet<PodKey>,
    pub unplaced: BTreeSet<PodKey>,
    /// Every gated pod, by arrival.
    pub waiting: BTreeSet<(Moment, PodKey)>,
    /// The requests of the pods that kube-scheduler finds no node for.
    pub unschedulable: Amounts,
    pub launchers: usize,
    /// Charged pods that never queued.
    pub bypassed: usize,
    /// Members that have yet to arrive, of gangs that have been let in.
    pub members_due: usize,
}

#[derive(Debug, Default)]
pub struct PoolUsage {
    pub totals: Totals,
    /// The queues that name it, and deleted ones that still have pods in it.
    pub queues: BTreeSet<Id>,
}

#[derive(Debug, Default)]
pub(super) struct Ledger {
    queues: BTreeMap<Id, Box<QueueUsage>>,
    pools: BTreeMap<Name, PoolUsage>,
    /// For each pod priority, how many pods of each Queue are on nodes.
    priorities: BTreeMap<i32, BTreeMap<Id, usize>>,
}

impl Ledger {
    pub(super) fn queue(&mut self, id: &Id) -> &mut QueueUsage {
        self.queues.entry(id.clone()).or_default()
    }

    /// Changes sums of a queue, and the same of its pool.
    fn count<'a>(
        &mut self,
        id: &Id,
        sums: impl IntoIterator<Item = (Sum, &'a Amounts)>,
        sign: Sign,
    ) -> &mut QueueUsage {
        let queue = self.queues.entry(id.clone()).or_default();
        let mut pool = queue.pool.as_ref().and_then(|pool| self.pools.get_mut(pool));
        for (sum, amounts) in sums {
            sum(&mut queue.totals).count(amounts, sign);
            if let Some(pool) = &mut pool {
                sum(&mut pool.totals).count(amounts, sign);
            }
        }
        queue
    }

    fn count_priority(&mut self, priority: i32, queue: &Id, sign: Sign) {
        let queues = self.priorities.entry(priority).or_default();
        let pods = queues.entry(queue.clone()).or_default();
        count_one(pods, sign);
        if *pods == 0 {
            queues.remove(queue);
        }
        if queues.is_empty() {
            self.priorities.remove(&priority);
        }
    }
}

impl Index {
    pub fn usage(&self, queue: &Id) -> Option<&QueueUsage> {
        self.ledger.queues.get(queue).map(Box::as_ref)
    }

    /// Every Queue, and every other queue that has pods.
    pub fn usages(&self) -> impl Iterator<Item = (&Id, &QueueUsage)> {
        self.ledger.queues.iter().map(|(id, usage)| (id, &**usage))
    }

    pub fn usages_in(&self, namespace: &Name) -> impl Iterator<Item = (&Id, &QueueUsage)> {
        let rest = self.ledger.queues.range(Id::new(namespace, Name::default())..);
        rest.take_while(move |(id, _)| id.namespace == *namespace).map(|(id, usage)| (id, &**usage))
    }

    pub fn pool_usage(&self, pool: &str) -> Option<&PoolUsage> {
        self.ledger.pools.get(pool)
    }

    /// Whether another queue has a pod on a node that kube-scheduler would preempt for one of this priority.
    pub fn runs_lower_priority_than(&self, priority: i32, outside: &Id) -> bool {
        self.ledger.priorities.range(..priority).any(|(_, queues)| queues.keys().any(|queue| queue != outside))
    }

    pub(super) fn count_in_queue(&mut self, entry: &Entry, sign: Sign) {
        let (pod, standing, id) = (&entry.pod, &entry.standing, &entry.standing.queue);
        if standing.role == Role::Waiting {
            count_in(&mut self.ledger.queue(id).waiting, entry.arrival_key(), sign);
            self.usage_may_be_unused(id, sign);
            self.changes.push(Change::Waiting(id.clone()));
        }
        if !standing.role.is_charged() {
            return;
        }
        let sums: [(bool, Sum, &Amounts); 4] = [
            (true, |totals| &mut totals.used, &standing.charge),
            (standing.lasts, |totals| &mut totals.lasting, &standing.charge),
            (pod.profile.is_launcher, |totals| &mut totals.launchers, &standing.charge),
            (standing.placement == Placement::Arriving, |totals| &mut totals.arriving, &pod.requests),
        ];
        let sums = sums.into_iter().filter_map(|(counts, sum, amounts)| counts.then_some((sum, amounts)));
        let usage = self.ledger.count(id, sums, sign);
        let sets = [
            (true, &mut usage.running),
            (standing.role == Role::Leaving, &mut usage.leaving),
            (standing.lasts, &mut usage.lasting),
            (pod.node.is_none(), &mut usage.unplaced),
        ];
        for (_, set) in sets.into_iter().filter(|(belongs, _)| *belongs) {
            count_in(set, entry.key, sign);
        }
        if standing.placement == Placement::Unschedulable {
            usage.unschedulable.count(&pod.requests, sign);
        }
        if pod.profile.is_launcher {
            count_one(&mut usage.launchers, sign);
        }
        if standing.bypassed {
            count_one(&mut usage.bypassed, sign);
        }
        let in_no_pool = usage.pool.is_none() && !standing.bypassed;
        if pod.node.is_some() && !id.name.is_empty() {
            self.ledger.count_priority(pod.profile.priority, id, sign);
        }
        if let Some(pool) = pod.profile.pool.as_ref().filter(|_| in_no_pool && sign == Sign::Plus) {
            self.rejoin_pool(id, pool);
        }
        self.usage_changed(id, sign);
    }

    /// Charges a queue for the devices of a claim, or takes that off again.
    pub(super) fn count_devices(&mut self, id: &Id, devices: &Amounts, sign: Sign) {
        let used: Sum = |totals| &mut totals.used;
        self.ledger.count(id, [(used, devices)], sign);
        self.usage_changed(id, sign);
    }

    /// The same for the part of usage that will not end.
    pub(super) fn count_lasting_devices(&mut self, id: &Id, devices: &Amounts, sign: Sign) {
        let lasting: Sum = |totals| &mut totals.lasting;
        self.ledger.count(id, [(lasting, devices)], sign);
        self.usage_changed(id, sign);
    }

    pub(super) fn count_guarantee(&mut self, id: &Id, guarantee: &Amounts, sign: Sign) {
        let guaranteed: Sum = |totals| &mut totals.guaranteed;
        self.ledger.count(id, [(guaranteed, guarantee)], sign);
    }

    /// Replaces what one gang or workload holds in a queue.
    pub(super) fn change_held(&mut self, id: &Id, old: &Amounts, new: &Amounts) {
        if old != new {
            let held: Sum = |totals| &mut totals.held;
            self.ledger.count(id, [(held, old)], Sign::Minus);
            self.ledger.count(id, [(held, new)], Sign::Plus);
            self.usage_changed(id, Sign::Minus);
        }
    }

    fn usage_changed(&mut self, id: &Id, sign: Sign) {
        self.usage_may_be_unused(id, sign);
        if !matches!(self.changes.last(), Some(Change::Usage(last)) if last == id) {
            self.changes.push(Change::Usage(id.clone()));
        }
    }

    pub(super) fn usage_may_be_unused(&mut self, id: &Id, sign: Sign) {
        if sign == Sign::Minus {
            self.stale.insert(Derived::Queue(id.clone()));
        }
    }

    /// Puts a Queue that does not exist in the pool that one of its pods was released into.
    fn rejoin_pool(&mut self, id: &Id, pool: &Name) {
        // Outside an enabled namespace nothing guards the mark, and anyone could fill a pool with it.
        let is_guarded = self.catalog.enablement(&id.namespace) == Enablement::On;
        if self.catalog.queues.get(id).is_none() && !id.name.is_empty() && is_guarded {
            self.move_to_pool(id, Some(pool.clone()));
        }
    }

    pub(super) fn move_to_pool(&mut self, id: &Id, pool: Option<Name>) {
        let Ledger { queues, pools, .. } = &mut self.ledger;
        let queue = queues.entry(id.clone()).or_default();
        if queue.pool == pool {
            return;
        }
        let left = std::mem::replace(&mut queue.pool, pool.clone());
        for (name, sign) in [(left, Sign::Minus), (pool, Sign::Plus)] {
            let Some(name) = name else { continue };
            let pool = pools.entry(name.clone()).or_default();
            pool.totals.count(&queue.totals, sign);
            count_in(&mut pool.queues, id.clone(), sign);
            if pool.queues.is_empty() {
                pools.remove(&name);
            }
            self.changes.push(Change::PoolMember(name, id.clone()));
        }
    }

    /// Forgets a queue that has no Queue, once nothing is left in it.
    pub(super) fn drop_if_unused(&mut self, id: &Id) {
        let Some(usage) = self.usage(id) else { return };
        let is_idle = usage.running.is_empty()
            && usage.waiting.is_empty()
            && usage.members_due == 0
            && usage.totals.used.without_zeros().is_empty()
            && usage.totals.held.is_empty();
        if is_idle && self.catalog.queues.get(id).is_none() {
            self.move_to_pool(id, None);
            self.ledger.queues.remove(id);
            self.changes.push(Change::Usage(id.clone()));
        }
    }
}

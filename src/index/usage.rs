//! What each queue and each pool is charged.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::HashMap;

use super::{
    Derived, Index,
    event::Change,
    lineage::Lineage,
    pods::{Entry, Placement, PodKey, Role, count_in, count_one},
    records::{Enablement, Queue},
    table::Table,
};
use crate::{
    api::{Name, meta::Id, time::Moment},
    resources::amounts::{Amounts, Sign},
};

/// The sums that a queue and its pools all keep.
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
    /// The part of that which is neither used nor held.
    pub idle_guarantee: Amounts,
    pub unlent: Unlent,
}

/// The idle guarantee that other queues may not borrow.
#[derive(Debug, Default)]
pub struct Unlent {
    pub now: Amounts,
    /// Once all is gone but what lasts.
    pub after_batch: Amounts,
    /// Once nothing runs.
    pub at_most: Amounts,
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
        self.count_guarantees(other, sign);
    }

    fn count_guarantees(&mut self, other: &Self, sign: Sign) {
        self.guaranteed.count(&other.guaranteed, sign);
        self.idle_guarantee.count(&other.idle_guarantee, sign);
        self.unlent.now.count(&other.unlent.now, sign);
        self.unlent.after_batch.count(&other.unlent.after_batch, sign);
        self.unlent.at_most.count(&other.unlent.at_most, sign);
    }

    /// For a queue's own sums. Those of a pool only add these up, since one queue's usage fills no other's guarantee.
    fn measure_idle(&mut self) {
        if !self.guaranteed.is_empty() || !self.idle_guarantee.is_empty() || !self.unlent.after_batch.is_empty() {
            self.idle_guarantee = self.guaranteed.clone().minus(&self.used).minus(&self.held);
            self.unlent.now = self.unlent.at_most.clone().minus(&self.used).minus(&self.held);
            self.unlent.after_batch = self.unlent.at_most.clone().minus(&self.lasting);
        }
    }
}

/// It outlives its Queue for as long as it has pods, so that one that is made again finds its usage and backlog.
#[derive(Debug, Default)]
pub struct QueueUsage {
    pub totals: Totals,
    /// The pools that it counts in, even if its Queue has been deleted.
    pub lineage: Arc<Lineage>,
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

impl QueueUsage {
    /// Its own pool.
    pub fn pool(&self) -> Option<&Name> {
        self.lineage.pools.first()
    }
}

/// With that of the pools beneath it.
#[derive(Debug, Default)]
pub struct PoolUsage {
    pub totals: Totals,
    pub queues: BTreeSet<Id>,
    /// The queues that name this very pool, and deleted ones that still have pods in it.
    pub own_queues: BTreeSet<Id>,
}

#[derive(Debug, Default)]
pub(super) struct Ledger {
    queues: Table<QueueUsage>,
    pools: HashMap<Name, PoolUsage>,
    /// For each pod priority, how many pods of each Queue are on nodes.
    priorities: BTreeMap<i32, BTreeMap<Id, usize>>,
}

fn for_each_pool(pools: &mut HashMap<Name, PoolUsage>, lineage: &Lineage, mut change: impl FnMut(&mut PoolUsage)) {
    for name in &lineage.pools {
        pools.get_mut(name).map(&mut change);
    }
}

impl Ledger {
    pub(super) fn queue(&mut self, id: &Id) -> &mut QueueUsage {
        self.queues.get_or_default(id)
    }

    pub(super) fn pools_of(&self, id: &Id) -> &[Name] {
        self.queues.get(id).map_or(&[], |queue| &queue.lineage.pools)
    }

    /// Changes sums of a queue, and the same of its pools.
    fn count<'a>(
        &mut self,
        id: &Id,
        sums: impl IntoIterator<Item = (Sum, &'a Amounts)> + Clone,
        sign: Sign,
    ) -> &mut QueueUsage {
        let queue = self.queues.get_or_default(id);
        let count = |totals: &mut Totals| sums.clone().into_iter().for_each(|(sum, it)| sum(totals).count(it, sign));
        for_each_pool(&mut self.pools, &queue.lineage, |pool| {
            count(&mut pool.totals);
            pool.totals.count_guarantees(&queue.totals, Sign::Minus);
        });
        count(&mut queue.totals);
        queue.totals.measure_idle();
        for_each_pool(&mut self.pools, &queue.lineage, |pool| pool.totals.count_guarantees(&queue.totals, Sign::Plus));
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
        self.ledger.queues.get(queue)
    }

    /// Every Queue, and every other queue that has pods.
    pub fn usages(&self) -> impl Iterator<Item = (&Id, &QueueUsage)> {
        self.ledger.queues.iter()
    }

    pub fn usages_in(&self, namespace: &Name) -> impl Iterator<Item = (&Id, &QueueUsage)> {
        self.ledger.queues.within(namespace)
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
        let in_no_pool = usage.pool().is_none() && !standing.bypassed;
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

    pub(super) fn set_guarantee(&mut self, id: &Id, rules: Option<&Queue>) {
        let Ledger { queues, pools, .. } = &mut self.ledger;
        let queue = queues.get_or_default(id);
        for_each_pool(pools, &queue.lineage, |pool| pool.totals.count_guarantees(&queue.totals, Sign::Minus));
        queue.totals.guaranteed = rules.map(|rules| rules.guarantee.0.without_zeros()).unwrap_or_default();
        queue.totals.unlent.at_most = rules.map(|rules| rules.unlendable.clone()).unwrap_or_default();
        queue.totals.measure_idle();
        for_each_pool(pools, &queue.lineage, |pool| pool.totals.count_guarantees(&queue.totals, Sign::Plus));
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
        self.set_lineage(id, pool.map(|pool| self.lineage_with(&pool, None)).unwrap_or_default());
    }

    /// Moves the queue's usage to these pools. Its pods are left as they are.
    pub(super) fn set_lineage(&mut self, id: &Id, new: Arc<Lineage>) {
        let Ledger { queues, pools, .. } = &mut self.ledger;
        let queue = queues.get_or_default(id);
        let old = std::mem::replace(&mut queue.lineage, new.clone());
        if (&old.flavors, old.fault.is_some()) != (&new.flavors, new.fault.is_some()) {
            self.stale.extend(queue.running.iter().copied().map(Derived::Pod));
        }
        if old.pools == new.pools {
            return;
        }
        let mut emptied = Vec::new();
        for (lineage, sign) in [(&old, Sign::Minus), (&new, Sign::Plus)] {
            for (level, name) in lineage.pools.iter().enumerate() {
                let pool = pools.entry(name.clone()).or_default();
                pool.totals.count(&queue.totals, sign);
                count_in(&mut pool.queues, id.clone(), sign);
                if level == 0 {
                    count_in(&mut pool.own_queues, id.clone(), sign);
                }
                if pool.queues.is_empty() {
                    pools.remove(name);
                    emptied.push(name);
                }
                self.changes.push(Change::PoolMember(name.clone(), id.clone()));
            }
        }
        emptied.into_iter().for_each(|pool| self.pool_emptied(pool));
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

//! What each queue has used over time: its resource-hours, its budget, and its decayed share of its pool.
//!
//! The status stores sums up to a stated moment, and never an increment. So a write that is lost, repeated or late counts
//! nothing twice.

pub mod budget;
mod meter;

use std::collections::{BTreeMap, BTreeSet};

use self::{
    budget::{Balance, Level, balances},
    meter::Meter,
};
use super::{Scheduler, decision::Decision, scope::usage_of};
use crate::{
    api::{
        Name,
        history::{History, Hours},
        meta::Id,
        time::Moment,
    },
    index::{Index, stints::Stint, timers::Timers},
    resources::{amounts::Key, limits::Limits},
};

#[derive(Debug, Default)]
pub struct Accounts {
    open: BTreeMap<Id, Account>,
    /// Queues that are new to this leader, or whose budget must be looked at. That waits until its lists are current.
    to_review: BTreeSet<Id>,
    budget_changes: Timers<Id>,
}

#[derive(Debug)]
struct Account {
    /// Of its Queue. One that is made again starts from nothing.
    uid: Name,
    meter: Meter,
    /// What the queue's users were last told of each resource of its budget.
    levels: BTreeMap<Key, Level>,
}

/// What a queue's status should say of its usage.
pub struct Statement {
    pub history: History,
    pub balances: Vec<Balance>,
    /// When its usage last changed.
    pub changed_at: Moment,
    pub is_running: bool,
}

fn levels(balances: &[Balance]) -> BTreeMap<Key, Level> {
    balances.iter().map(|balance| (balance.allowance.key.clone(), balance.level())).collect()
}

impl Accounts {
    pub(super) fn queue_changed(&mut self, id: &Id) {
        self.to_review.insert(id.clone());
    }

    pub(super) fn usage_changed(&mut self, index: &Index, id: &Id) {
        if let Some((account, queue)) = self.open.get_mut(id).zip(index.catalog().queues.get(id)) {
            account.meter.update(index, id, queue);
            if queue.spec.budget.is_some() {
                self.to_review.insert(id.clone());
            }
        }
    }

    pub(super) fn next_review(&self, now: Moment) -> Option<Moment> {
        if self.to_review.is_empty() { self.budget_changes.next() } else { Some(now) }
    }

    pub(super) fn past_share(&self, id: &Id, whole: &Limits, now: Moment) -> f64 {
        self.open.get(id).map_or(0.0, |account| account.meter.past_share(whole, now))
    }

    /// Opens the accounts of Queues that are new, and closes those of Queues that are gone.
    fn open_and_close(&mut self, index: &Index) {
        let mut new: BTreeMap<&Id, Vec<&Stint>> = BTreeMap::new();
        for id in &self.to_review {
            let uid = index.catalog().queues.get(id).map(|queue| &queue.uid);
            if self.open.get(id).map(|account| &account.uid) != uid {
                self.open.remove(id);
                new.insert(id, Vec::new());
            }
        }
        for stint in index.stints().take(if new.is_empty() { 0 } else { usize::MAX }) {
            new.get_mut(&stint.queue).into_iter().for_each(|ended| ended.push(stint));
        }
        for (id, ended) in new {
            let Some(queue) = index.catalog().queues.get(id) else { continue };
            let told = queue.status.history.iter().flat_map(|history| balances(queue, history, index.now()));
            let (meter, levels) = (Meter::open(index, id, queue, &ended), levels(&told.collect::<Vec<_>>()));
            self.open.insert(id.clone(), Account { uid: queue.uid.clone(), meter, levels });
        }
    }
}

impl Scheduler {
    /// Takes work out of line whose budget is spent, and puts it back once that is renewed or raised.
    pub(super) fn review_accounts(&mut self, index: &Index) {
        let accounts = &mut self.accounts;
        while let Some(id) = accounts.budget_changes.pop_due(index.now()) {
            accounts.to_review.insert(id);
        }
        accounts.open_and_close(index);
        while let Some(id) = accounts.to_review.pop_first() {
            let mut spent = Vec::new();
            if let Some((account, queue)) = accounts.open.get_mut(&id).zip(index.catalog().queues.get(&id)) {
                account.meter.update(index, &id, queue);
                let balances = balances(queue, &account.meter.history, index.now());
                accounts.budget_changes.set(&id, balances.iter().map(|it| it.changes_at(&account.meter)).min());
                let told = std::mem::replace(&mut account.levels, levels(&balances));
                if told != account.levels {
                    self.changed_queues.push(id.clone());
                }
                for balance in balances {
                    if balance.level() > told.get(&balance.allowance.key).copied().unwrap_or(Level::Ample) {
                        self.decided.push_back(Decision::WarnOfBudget(id.clone(), balance.clone()));
                    }
                    spent.extend((balance.level() == Level::Spent).then_some(balance.allowance));
                }
            }
            if self.backlog.obstacles.set_spent(&id, spent) {
                usage_of(index, &id).waiting.iter().for_each(|(_, pod)| self.backlog.pod_changed(index, *pod));
            }
        }
    }

    pub fn statement(&mut self, index: &Index, id: &Id) -> Option<Statement> {
        let (meter, queue) = (&mut self.accounts.open.get_mut(id)?.meter, index.catalog().queues.get(id)?);
        meter.update(index, id, queue);
        Some(Statement {
            history: meter.to_store(queue.status.history.as_ref()),
            balances: balances(queue, &meter.history, index.now()),
            changed_at: meter.changed_at,
            is_running: !meter.rate.is_empty(),
        })
    }

    /// A queue's hours since counting began, and its budget.
    pub fn hours(&mut self, index: &Index, id: &Id) -> Option<(Hours, Vec<Balance>)> {
        let (meter, queue) = (&mut self.accounts.open.get_mut(id)?.meter, index.catalog().queues.get(id)?);
        meter.update(index, id, queue);
        Some((meter.history.total.clone(), balances(queue, &meter.history, index.now())))
    }
}

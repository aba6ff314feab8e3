//! What each queue and each pool has used over time: its resource-hours, its budget, and its decayed share of the pool above.
//!
//! The status stores sums up to a stated moment, and never an increment. So a write that is lost, repeated or late counts
//! nothing twice.

pub mod budget;
mod departed;
mod holder;
mod meter;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use self::{
    budget::{Balance, Level, balances},
    holder::Holder,
    meter::Meter,
};
use super::{
    Scheduler,
    decision::Decision,
    scope::{Scope, usage_of},
};
use crate::{
    api::{
        Name,
        history::{Departed, History, Hours},
        meta::Id,
        time::Moment,
    },
    index::{Index, records::Queue, stints::Stint, timers::Timers},
    resources::{amounts::Key, limits::Limits},
};

#[derive(Debug, Default)]
pub struct Accounts {
    open: HashMap<Scope, Account>,
    /// Those that are new to this leader, or whose budget must be looked at. That waits until its lists are current.
    to_review: BTreeSet<Scope>,
    budget_changes: Timers<Scope>,
    /// For each pool, the deleted Queues that its status may not have yet.
    departed: BTreeMap<Name, Vec<Departed>>,
    /// How many units this leader has released.
    releases: u64,
}

#[derive(Debug)]
struct Account {
    /// Of its Queue or Pool. One that is made again starts from nothing.
    uid: Name,
    meter: Meter,
    /// What its users were last told of each resource of its budget.
    levels: BTreeMap<Key, Level>,
    /// Which of this leader's releases was its latest. Zero if none was.
    last_release: u64,
}

/// What a status should say of usage over time.
pub struct Statement {
    pub history: History,
    pub balances: Vec<Balance>,
    /// When the usage last changed.
    pub changed_at: Moment,
    pub is_running: bool,
}

fn levels(balances: &[Balance]) -> BTreeMap<Key, Level> {
    balances.iter().map(|balance| (balance.allowance.key.clone(), balance.level())).collect()
}

impl Accounts {
    pub(super) fn review(&mut self, scope: Scope) {
        self.to_review.insert(scope);
    }

    pub(super) fn usage_changed(&mut self, index: &Index, queue: &Id) {
        for scope in Scope::accounts_of(index, queue) {
            if self.updated(index, &scope).is_some_and(|(_, holder)| holder.budget.is_some()) {
                self.review(scope);
            }
        }
    }

    /// The Queue has been deleted, and this was its last state.
    pub(super) fn queue_departed(&mut self, index: &Index, id: &Id, queue: &Queue) {
        let scope = Scope::Queue(id.clone());
        let is_its = self.open.get(&scope).is_some_and(|account| account.uid == queue.uid);
        let counted = is_its.then(|| self.open.remove(&scope)).flatten().map(|Account { mut meter, .. }| {
            meter.update(&Holder::of_queue(index, id, queue));
            meter.for_status(queue.status.history.as_ref())
        });
        let pool = queue.spec.pool.as_ref().filter(|pool| index.catalog().pools.named(pool).is_some());
        if let Some((pool, history)) = pool.zip(counted.or_else(|| queue.status.history.clone())) {
            let history = History { through: history.through, months: history.months, ..History::default() };
            let (namespace, uid) = (id.namespace.to_string(), queue.uid.to_string());
            let departed = Departed { namespace, queue: id.name.to_string(), uid, history };
            self.departed
                .entry(pool.clone())
                .or_default()
                .extend((!departed.history.months.is_empty()).then_some(departed));
        }
    }

    pub(super) fn next_review(&self, now: Moment) -> Option<Moment> {
        if self.to_review.is_empty() { self.budget_changes.next() } else { Some(now) }
    }

    pub(super) fn past_share(&self, of: &Scope, whole: &Limits, now: Moment) -> f64 {
        self.open.get(of).map_or(0.0, |account| account.meter.past_share(whole, now))
    }

    pub(super) fn released_from(&mut self, index: &Index, queue: &Id) {
        self.releases += 1;
        for scope in Scope::accounts_of(index, queue) {
            if let Some(account) = self.open.get_mut(&scope) {
                account.last_release = self.releases;
            }
        }
    }

    pub(super) fn last_release(&self, of: &Scope) -> u64 {
        self.open.get(of).map_or(0, |account| account.last_release)
    }

    /// The account, counted until now.
    fn updated<'a>(&mut self, index: &'a Index, scope: &Scope) -> Option<(&mut Account, Holder<'a>)> {
        let (account, holder) = (self.open.get_mut(scope)?, Holder::of(index, scope)?);
        account.meter.update(&holder);
        Some((account, holder))
    }

    /// Opens the accounts of Queues and Pools that are new, and closes those of the ones that are gone.
    fn open_and_close(&mut self, index: &Index) {
        let mut new: BTreeMap<&Scope, Vec<&Stint>> = BTreeMap::new();
        for scope in &self.to_review {
            if self.open.get(scope).map(|account| &account.uid) != Holder::of(index, scope).map(|holder| holder.uid) {
                self.open.remove(scope);
                new.insert(scope, Vec::new());
            }
        }
        if new.is_empty() {
            return;
        }
        for stint in index.stints() {
            for scope in Scope::accounts_of(index, &stint.queue) {
                new.get_mut(&scope).into_iter().for_each(|ended| ended.push(stint));
            }
        }
        for (scope, ended) in new {
            let Some(holder) = Holder::of(index, scope) else { continue };
            let told = holder.stored.0.map(|history| balances(scope, &holder, history)).unwrap_or_default();
            let meter = Meter::open(scope, &holder, &ended);
            let account = Account { uid: holder.uid.clone(), meter, levels: levels(&told), last_release: 0 };
            self.open.insert(scope.clone(), account);
        }
    }
}

impl Scheduler {
    /// Takes work out of line whose budget is spent, and puts it back once that is renewed or raised.
    pub(super) fn review_accounts(&mut self, index: &Index) {
        while let Some(scope) = self.accounts.budget_changes.pop_due(index.now()) {
            self.accounts.review(scope);
        }
        self.accounts.open_and_close(index);
        while let Some(scope) = self.accounts.to_review.pop_first() {
            let spent = self.review_budget(index, &scope).into_iter().filter(|it| it.level() == Level::Spent);
            if self.backlog.obstacles.set_spent(&scope, spent.map(|balance| balance.allowance).collect()) {
                let waiting = scope.queues(index).into_iter().flat_map(|id| &usage_of(index, id).waiting);
                waiting.for_each(|(_, pod)| self.backlog.pod_changed(index, *pod));
            }
        }
    }

    fn review_budget(&mut self, index: &Index, scope: &Scope) -> Vec<Balance> {
        let Some((account, holder)) = self.accounts.updated(index, scope) else { return Vec::new() };
        let balances = balances(scope, &holder, &account.meter.history);
        let next_change = balances.iter().map(|balance| balance.changes_at(&account.meter)).min();
        let told = std::mem::replace(&mut account.levels, levels(&balances));
        if told != account.levels {
            self.changed_queues.extend(scope.queues(index).into_iter().cloned());
        }
        self.accounts.budget_changes.set(scope, next_change);
        let is_news = |it: &&Balance| it.level() > told.get(&it.allowance.key).copied().unwrap_or(Level::Ample);
        self.decided.extend(balances.iter().filter(is_news).cloned().map(Decision::WarnOfBudget));
        balances
    }

    pub fn statement(&mut self, index: &Index, scope: &Scope) -> Option<Statement> {
        let (Account { meter, .. }, holder) = self.accounts.updated(index, scope)?;
        Some(Statement {
            history: meter.for_status(holder.stored.0),
            balances: balances(scope, &holder, &meter.history),
            changed_at: meter.changed_at,
            is_running: !meter.rate.is_empty(),
        })
    }

    /// The deleted Queues that a Pool's status should have.
    pub fn departed(&mut self, index: &Index, pool: &Name, stored: &[Departed]) -> Vec<Departed> {
        let mut new = self.accounts.departed.remove(pool).unwrap_or_default();
        let all = departed::merge(stored, &mut new, index.now());
        self.accounts.departed.extend((!new.is_empty()).then(|| (pool.clone(), new)));
        all
    }

    /// The hours since counting began, and the budget.
    pub fn hours(&mut self, index: &Index, scope: &Scope) -> Option<(Hours, Vec<Balance>)> {
        let (Account { meter, .. }, holder) = self.accounts.updated(index, scope)?;
        Some((meter.history.total.clone(), balances(scope, &holder, &meter.history)))
    }
}

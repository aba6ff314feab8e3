//! Turns the state and `now` into actions, for what has changed only. Nothing here does IO or reads a clock.
//!
//! [`urgent`] runs after every change. The rest is pulled by the leader as fast as it cares to write, so none of it can delay a
//! release or grow with a backlog.

pub mod expiry;
pub mod explain;
mod jobs;
mod narrow;
pub mod nodes;
pub mod notes;
mod pick;
mod reclaim;
mod release;
pub mod status;
mod take_back;
pub mod wait;

use std::{mem::take, time::Duration};

use crate::{
    api::{Name, meta::Id, time::Moment},
    index::{Index, agenda::Subject, books::HoldReason},
    quota::account::Account,
    writes::action::Action,
};

/// Releases, take-backs, and what Jobs wait for. The state is charged for each release before it is returned.
pub fn urgent(state: &mut Index, now: Moment) -> Vec<Action> {
    state.settle(now);
    let mut actions = release::strays(state);
    take_back::overdue(state, &mut actions);
    // A release in one scope changes the nodes, and can put another back on the agenda.
    while let Some(scope) = next_scope(state) {
        release::all_that_fits(state, &scope, &mut actions);
        if let Subject::Pool(name) = &scope {
            reclaim::for_guarantees(state, name, &mut actions);
        }
        close_scope(state, &scope);
    }
    for job in take(&mut state.agenda.jobs) {
        actions.extend(jobs::chores(state, &job).into_iter().map(Action::Write));
    }
    actions
}

fn next_scope(state: &mut Index) -> Option<Subject> {
    let Some(id) = state.agenda.queues.pop_first() else { return state.agenda.pools.pop_first().map(Subject::Pool) };
    let scope = state.scope_of(&id);
    forget_if_gone(state, &id);
    Some(scope)
}

/// The scope has been planned to its end, so its own changes need no second look. Those of other scopes do.
fn close_scope(state: &mut Index, scope: &Subject) {
    state.agenda.touch(scope.clone());
    let queues: Vec<_> = match scope {
        Subject::Pool(name) => state.members.get(name).into_iter().flatten().cloned().collect(),
        Subject::Queue(id) => vec![id.clone()],
        _ => Vec::new(),
    };
    for id in &queues {
        if state.agenda.queues.remove(id) {
            forget_if_gone(state, id);
        }
    }
    if let Subject::Pool(name) = scope {
        state.agenda.pools.remove(name);
    }
}

/// Drops the account of a deleted Queue once nothing is left in it.
fn forget_if_gone(state: &mut Index, id: &Id) {
    if state.catalog.queues.get(id).is_none() && state.accounts.get(id).is_none_or(Account::is_idle) {
        state.accounts.remove(id);
        state.leave_pool(id);
    }
}

/// A release definitely failed, and the pod is unchanged. It must not hold quota, or be tried again in a tight loop.
pub fn refused(state: &mut Index, uid: &str, why: String, retry_in: Duration) {
    if state.pod(uid).is_some_and(|entry| entry.releasing.is_some()) {
        state.edit_pod(uid, |entry| entry.releasing = None);
        state.hold(uid, HoldReason::Refused(why), state.now + retry_in);
    }
}

/// These pods could not be taken back. Others are tried for a while.
pub fn spared(state: &mut Index, uids: &[Name], retry_in: Duration) {
    uids.iter().for_each(|uid| state.hold(uid, HoldReason::Spared, state.now + retry_in));
}

pub const RETRY_REFUSED: Duration = Duration::from_secs(5);
pub const RETRY_SPARED: Duration = Duration::from_secs(10);

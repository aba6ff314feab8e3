//! Turns decisions into patches, Events and statuses.
//!
//! A write that is lost needs no bookkeeping here: the index still differs from what is wanted, so it is planned again.

pub mod action;
mod causes;
pub mod default_queues;
pub mod expiry;
pub mod gang_groups;
pub mod jobs;
mod narrow;
pub mod nodes;
pub mod notes;
pub mod owners;
pub mod release;
pub mod stalls;
pub mod status;
mod take_back;
mod throttle;

use self::action::{Action, Subject, Unmetered};
use crate::{
    api::kind::Kind,
    index::{Index, catalog::global},
    scheduler::{accounts::budget::Level, decision::Decision, scope::Scope},
};

/// What the API server must be asked for, if anything. The index must not have heard of the decision yet.
pub fn action_for(index: &Index, decision: &Decision) -> Option<Action> {
    Some(match decision {
        Decision::Release(unit) => {
            let unmetered = unit.queue.name.is_empty().then_some(Unmetered::NoQueue);
            Action::Release { pods: release::of_unit(index, unit), unmetered }
        }
        Decision::Ungate(pod) => {
            let pods = vec![release::out_of_turn(index, index.pod(*pod)?, None)?];
            Action::Release { pods, unmetered: Some(Unmetered::OptedOut) }
        }
        Decision::Expect(..) | Decision::Await(..) => return None,
        Decision::TakeBack(decision) => Action::TakeBack(take_back::take_back(index, decision)),
        Decision::CutGrace(pod, grace) => Action::Write(take_back::cut_grace(index, index.pod(*pod)?, *grace)),
        Decision::Unmark(pod) => Action::Write(take_back::unmark(index.pod(*pod)?)),
        Decision::LeaveOverdue(pod, overdue) => Action::Write(take_back::left(index, index.pod(*pod)?, overdue)),
        Decision::WarnOfBudget(balance) => {
            let (kind, id, uid) = match &balance.allowance.of {
                Scope::Queue(id) => (Kind::Queue, id.clone(), &index.catalog().queues.get(id)?.uid),
                Scope::Pool(name) => (Kind::Pool, global(name), &index.catalog().pools.named(name)?.uid),
            };
            let subject = Subject { kind, id, uid: uid.clone() };
            let reason = if balance.level() == Level::Spent { "BudgetSpent" } else { "BudgetLow" };
            Action::Write(subject.event(true, reason, &balance.warning()?, index.now()))
        }
        Decision::ReportCause { node, pod, cause, finding } => {
            Action::Write(causes::report(index, index.fleet().entry(*node)?, index.pod(*pod)?, cause, finding)?)
        }
    })
}

//! Tells waiting pods why they wait.
//!
//! A condition costs two writes, since it must be taken back after the release. So only the front of a queue gets one, and a pod
//! deep in a backlog gets a single Event.

use std::{collections::BTreeSet, ops::Bound, time::Duration};

use serde_json::json;

use crate::{
    api::{
        Name, fingerprint,
        meta::Id,
        names,
        time::{Moment, Span},
    },
    index::{
        Index,
        agenda::Subject,
        books::{Entry, Note},
        pod::Client,
        standing::Obstacle,
    },
    plan::{expiry, explain},
    quota::account::Account,
    writes::action::{self, Write, condition, status_patch},
};

/// A shorter wait costs no writes.
const QUIET: Duration = Duration::from_secs(2);
/// So many pods of a queue get the condition.
const FRONT: usize = 500;
/// So many are kept up to date, at most once in `ROUND`.
const HEAD: usize = 10;
const ROUND: Duration = Duration::from_secs(5);
/// Figures alone are refreshed no more often than this.
const REFRESH: Duration = Duration::from_secs(30);
/// How many pods one queue may have written to before the next has its turn.
const SHARE: usize = 8;

/// How many queues one batch looks into.
const MOST_QUEUES: usize = 64;
/// In a longer line, the head is told its position once in so many releases. That keeps the writes for each pod under three.
const LONG_LINE: usize = 1000;
const QUIET_RELEASES: usize = 100;

const AIRFLOW: &str = "Airflow gives up on a waiting pod after 120 s unless the task sets schedule_timeout_seconds \
                       (task_queued_timeout for the KubernetesExecutor)";

/// Remembers whose turn it is.
#[derive(Debug, Default)]
pub struct Narrator {
    last: Option<Id>,
}

impl Narrator {
    /// A small batch. Empty when there is nothing to say now.
    pub fn next(&mut self, state: &mut Index, now: Moment) -> Vec<Write> {
        state.settle(now);
        let mut writes = retractions(state);
        // Once round the queues at most, from where the last batch ended.
        let after = self.last.take().map_or(Bound::Unbounded, Bound::Excluded);
        let turn = state.accounts.range((after, Bound::Unbounded)).chain(&state.accounts).take(state.accounts.len());
        let due: Vec<_> = turn
            .filter(|(id, account)| is_due(state, id, account))
            .take(MOST_QUEUES)
            .map(|(id, _)| id.clone())
            .collect();
        for id in due {
            writes.extend(expiry::fail_overdue(state, &id));
            writes.extend(tell(state, &id));
            self.last = Some(id);
            if writes.len() >= SHARE {
                break;
            }
        }
        state.agenda.heads.retain(|id| state.accounts.get(id).is_some_and(|account| !account.waiting.is_empty()));
        writes
    }
}

fn is_due(state: &Index, id: &Id, account: &Account) -> bool {
    let untold = || account.untold.first().is_some_and(|(arrival, _)| *arrival + QUIET <= state.now);
    let expiring = || expiry::first(state, id).is_some_and(|at| at <= state.now);
    !account.waiting.is_empty() && (untold() || state.agenda.heads.contains(id) || expiring())
}

fn retractions(state: &mut Index) -> Vec<Write> {
    let mut writes = Vec::new();
    while writes.len() < SHARE / 2
        && let Some(uid) = state.agenda.retractions.pop_first()
    {
        let now = state.now;
        // If the write is lost, the pod comes up again when it is next booked.
        state.agenda.remind(now + ROUND, Subject::Pod(uid.clone()));
        if state.agenda.turn("retract", Subject::Pod(uid.clone()), now, now + ROUND).is_ok()
            && let Some(entry) = state.pod(&uid)
        {
            let at = entry.released().map_or(now, |released| released.at);
            let message = format!("released after {}", Span::about(at.since(entry.pod.arrival)));
            writes.push(status_patch(
                "note",
                &entry.pod,
                json!({"conditions": [condition(names::ADMITTED_CONDITION, true, "Released", &message, at)]}),
            ));
        }
    }
    writes
}

fn tell(state: &mut Index, id: &Id) -> Vec<Write> {
    let now = state.now;
    let round = state.agenda.heads.contains(id)
        && state.agenda.turn("head", Subject::Queue(id.clone()), now, now + ROUND).is_ok();
    let Some(account) = state.accounts.get_mut(id) else { return Vec::new() };
    let mut uids: BTreeSet<Name> = BTreeSet::new();
    while uids.len() < SHARE && account.untold.first().is_some_and(|(arrival, _)| *arrival + QUIET <= now) {
        uids.extend(account.untold.pop_first().map(|(_, uid)| uid));
    }
    if round {
        state.agenda.heads.remove(id);
    }
    if round && (account.waiting.len() <= LONG_LINE || account.quiet_for == 0 || account.quiet_for == QUIET_RELEASES) {
        account.quiet_for = QUIET_RELEASES;
        uids.extend(account.units().flat_map(|unit| &unit.members).take(HEAD).cloned());
        uids.extend(account.waiting.iter().take(HEAD).map(|(_, uid)| uid.clone()));
    }
    let mut writes = Vec::new();
    for uid in uids {
        let Some(entry) = state.pod(&uid).filter(|entry| entry.pod.arrival + QUIET <= now) else { continue };
        match note(state, entry) {
            Told::New(note, more) => {
                writes.extend(more);
                state.set_note(&uid, note);
            }
            Told::Later => drop(state.agenda.heads.insert(id.clone())),
            Told::Same => {}
        }
    }
    writes
}

enum Told {
    New(Note, Vec<Write>),
    /// Its figures have changed, and will be refreshed.
    Later,
    Same,
}

fn note(state: &Index, entry: &Entry) -> Told {
    let (id, now) = (&entry.booking.queue, state.now);
    let (Some(account), wait) = (state.accounts.get(id), explain::wait(state, entry)) else { return Told::Same };
    let position = explain::unit_of(state, entry)
        .and_then(|unit| account.units().take(FRONT).position(|other| other.order == unit.order));
    let note = Note {
        reason: wait.reason(),
        position: position.filter(|index| *index < HEAD),
        message: fingerprint(wait.to_string()),
        at: now,
    };
    let news = entry.note.as_ref().is_none_or(|old| (old.reason, old.position) != (note.reason, note.position));
    match &entry.note {
        _ if wait == super::wait::Wait::Blocked(Obstacle::Leaving) => return Told::Same,
        // An earlier leader has told it.
        None if entry.pod.told && note.position.is_none() && entry.booking.ready && !wait.needs_someone() => {
            return Told::New(note, Vec::new());
        }
        Some(old) if !news && old.message == note.message => return Told::Same,
        Some(old) if !news && entry.booking.ready && old.at + REFRESH > now => return Told::Later,
        _ => {}
    }

    let queue = if id.name.is_empty() { String::new() } else { format!("in queue {}: ", id.name) };
    let units = account.finishing.len() + account.line.len();
    let message = match position {
        Some(index) => format!("position {} of {units} {queue}{wait}", index + 1),
        None => format!("{queue}{wait}"),
    };
    let mut writes = Vec::new();
    // Each Event is a new object, so a position alone earns one only as it halves.
    let stage = |note: &Note| (note.reason, note.position.map(|index| (index + 1).ilog2()));
    if entry.note.as_ref().is_none_or(|old| stage(old) != stage(&note)) {
        let hint = if entry.pod.profile.client == Client::Airflow && entry.note.is_none() {
            format!(". {AIRFLOW}")
        } else {
            String::new()
        };
        writes.push(action::Subject::pod(&entry.pod).event(
            wait.needs_someone(),
            note.reason,
            &format!("{message}{hint}"),
            now,
        ));
    }
    if position.is_some() || entry.pod.told || account.waiting.iter().take(FRONT).any(|(_, uid)| *uid == entry.pod.uid)
    {
        // Argo Workflows shows a condition only if it has this reason.
        let reason = if entry.pod.profile.client == Client::Argo { "Unschedulable" } else { note.reason };
        // Past the head, a position would soon be wrong, and is left to the Event.
        let message = if note.position.is_some() { message } else { format!("{queue}{wait}") };
        let admitted = condition(names::ADMITTED_CONDITION, false, reason, &message, entry.pod.arrival);
        writes.push(status_patch("note", &entry.pod, json!({"conditions": [admitted]})));
    }
    Told::New(note, writes)
}

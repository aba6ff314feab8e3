//! When a waiting pod will start: by this snapshot's own timeline where that sees enough, and else by the leader's.

use std::time::Duration;

use serde::Serialize;

use crate::{
    api::{
        queue::Basis,
        time::{Moment, Span},
    },
    cli::shared::snapshot::{Cause, Snapshot},
    index::pods::Entry,
    scheduler::{
        reasons::wait::Wait,
        timing::forecast::{FRONT, Forecast},
    },
};

#[derive(Serialize)]
pub struct Start {
    seconds: u64,
    pub at: Moment,
    pub basis: Basis,
    /// It says when the quota is free, and nothing of a pool or of nodes.
    #[serde(skip)]
    is_of_quota: bool,
}

/// The expected start, or why there is none.
pub fn estimate(snapshot: &Snapshot, entry: &Entry, wait: &Wait, cause: &Cause) -> Result<Start, String> {
    let (index, id) = (&snapshot.index, &entry.standing.queue);
    let start = |at: Moment, basis, is_of_quota| Start {
        seconds: at.since(index.now()).as_secs_f64().ceil() as u64,
        at: at.whole_seconds(),
        basis,
        is_of_quota,
    };
    let is_stuck = wait.needs_someone() || matches!(wait, Wait::QueuePaused { .. });
    let Some(unit) = snapshot.unit_of(entry).filter(|_| !is_stuck) else {
        return Err("no expected start, as waiting for pods to end will not help; see the reason".into());
    };
    let published = index.catalog().queues.get(id).into_iter().flat_map(|queue| &queue.status.forecasts);
    let mut own = published.filter(|it| index.pods(unit.members()).any(|member| *member.pod.id.name == it.pod));
    match own.next().filter(|_| !cause.is_local || snapshot.is_placed(entry)) {
        Some(told) => {
            let none = || told.message.clone().unwrap_or_default();
            told.start.zip(told.basis).map(|(at, basis)| start(at, basis, false)).ok_or_else(none)
        }
        None if cause.is_local => match snapshot.forecast(&unit) {
            Forecast::Start(at, basis) => Ok(start(at, basis, true)),
            none => Err(none.to_string()),
        },
        None => Err(format!("no expected start yet; the first {FRONT} in line get one within seconds")),
    }
}

impl Start {
    /// For the first sentence, after the work's name.
    pub(super) fn outlook(&self) -> String {
        let what = if self.is_of_quota { "should have its quota" } else { "should start" };
        let when = if self.basis == Basis::Deadlines { "within" } else { "in about" };
        format!("{what} {when} {}", Span::about(Duration::from_secs(self.seconds)))
    }

    pub(super) fn text(&self) -> String {
        let (at, basis) = (self.at, self.basis.words());
        match self.basis {
            Basis::Deadlines => format!("by {at}, {basis}, unless other work comes to go first"),
            Basis::History | Basis::Reclaim => format!("at about {at}, {basis}"),
        }
    }
}

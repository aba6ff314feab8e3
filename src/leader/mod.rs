//! IO out: holds the lease, and carries out what the planner decides. Releases have a lane of their own.

mod budgets;
mod lease;
mod release;
mod take_back;
mod term;

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::{lease::Elector, term::Term};
use crate::{
    api::time::Moment,
    cluster::hub::Hub,
    index::Index,
    plan::{self, notes::Narrator, status::Reporter},
    writes::action::{Action, Write},
};

/// How often a lane with nothing to write looks again.
const IDLE: Duration = Duration::from_millis(250);
/// The pause after each write of a reason or a status: at most 50 a second for each.
const PACE: Duration = Duration::from_millis(20);
/// A write that takes longer than the quickest one met an API server that is busy, perhaps with releases and bindings. The pause
/// grows by so many times the difference, up to so much.
const YIELD: (u32, Duration) = (4, Duration::from_millis(500));
const NODE_WRITES_AT_ONCE: usize = 50;

/// Leads whenever it can, until `stop`. Then it hands the lease over.
pub async fn run(hub: Arc<Hub>, namespace: String, stop: CancellationToken) {
    let mut elector = Elector::new(hub.api.clone(), &namespace);
    loop {
        let won = tokio::select! {
            won = elector.acquire(&hub, &stop) => won,
            () = follow(&hub) => None,
        };
        let Some(won) = won else { return };
        tracing::info!(identity = elector.identity, "leading");
        let term = Arc::new(Term::new(hub.clone(), elector.identity.clone(), won.version, won.valid_until));
        let stopping = tokio::select! {
            () = elector.hold(&term) => false,
            () = lead(&term, won.contested) => false,
            () = stop.cancelled() => true,
        };
        hub.leading.store(false, SeqCst);
        term.end().await;
        if stopping {
            return elector.resign().await;
        }
        tracing::warn!("lost the lease");
    }
}

/// Keeps gangs and timers up to date, for the requests that this replica answers.
async fn follow(hub: &Hub) {
    loop {
        hub.with(|state, now| {
            state.settle(now);
            state.follow();
        });
        sleep(Duration::from_millis(20)).await;
        let _ = timeout(Duration::from_secs(1), hub.changed.notified()).await;
    }
}

async fn lead(term: &Arc<Term>, contested: bool) {
    let hub = &term.hub;
    if contested {
        // A release that slipped past the fence as we took over has been stored, or has timed out, after this.
        sleep(release::TIMEOUT).await;
    }
    hub.with(|state, _| state.lead());
    hub.relist();
    hub.leading.store(true, SeqCst);
    let (mut narrator, mut reporter) = (Narrator::default(), Reporter::default());
    tokio::select! {
        () = urgent(term) => {}
        () = verdicts(term) => {}
        () = paced(term, |state, now| Some(narrator.next(state, now)).filter(|writes| !writes.is_empty())) => {}
        () = paced(term, |state, now| reporter.next(state, now)) => {}
    }
}

async fn urgent(term: &Arc<Term>) {
    let hub = &term.hub;
    loop {
        let plan =
            |state: &mut Index, now| (plan::urgent(state, now), state.agenda.next_reminder().map(|at| at.since(now)));
        let (actions, due_in) = if hub.is_current() { hub.with(plan) } else { Default::default() };
        for action in actions {
            match action {
                Action::Release { pods, unmetered } => release::start(term, pods, unmetered),
                Action::TakeBack(take_back) => term.spawn(take_back::run(term.clone(), take_back)),
                Action::Write(write) => term.spawn(term.clone().write_chore(write)),
            }
        }
        let _ = timeout(due_in.unwrap_or(Duration::MAX).min(Duration::from_secs(60)), hub.changed.notified()).await;
    }
}

async fn verdicts(term: &Term) {
    loop {
        if term.hub.is_current() {
            let writes = term.hub.with(|state, now| plan::nodes::judge(state, now, NODE_WRITES_AT_ONCE));
            join_all(writes.into_iter().map(|write| term.write(write))).await;
        }
        sleep(IDLE / 2).await;
    }
}

/// Writes one at a time, and takes the next batch only then: so a backlog makes it later, never busier.
async fn paced(term: &Term, mut next: impl FnMut(&mut Index, Moment) -> Option<Vec<Write>>) {
    let (hub, mut quickest) = (&term.hub, Duration::MAX);
    loop {
        let (writes, unplanned) =
            hub.with(|state, now| (hub.is_current().then(|| next(state, now)).flatten(), state.agenda.has_work()));
        unplanned.then(|| hub.changed.notify_one());
        let pause = if writes.is_some() { PACE / 4 } else { IDLE };
        for write in writes.into_iter().flatten() {
            let began = Instant::now();
            term.write(write).await;
            let took = began.elapsed();
            quickest = quickest.min(took);
            sleep(PACE + ((took - quickest) * YIELD.0).min(YIELD.1)).await;
        }
        sleep(pause).await;
    }
}

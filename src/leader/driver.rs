//! Steps the engine, sends its requests, and counts and logs its outcomes. A follower's engine is stepped too, which keeps
//! gangs and timers up to date for the requests that this replica answers.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use tokio::{
    task::yield_now,
    time::{Instant, sleep, timeout},
};

use crate::{
    api::failure::Failure,
    cluster::{hub::Hub, metrics::Metrics},
    engine::{
        outcome::Outcome,
        request::{Answer, Request},
    },
};

/// The engine's timers go by the wall clock, which can be set.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// A follower is in no hurry, and takes the events of this long together.
const FOLLOWER_PAUSE: Duration = Duration::from_millis(20);

/// Runs on the thread of the watches, so that the way from an event to a release wakes no other.
pub async fn run(hub: Arc<Hub>) {
    loop {
        let (requests, outcomes, wake_in) = {
            let mut engine = hub.engine();
            engine.set_current(hub.is_current());
            if hub.leading.load(SeqCst) {
                let recorded = hub.release_timeout.ask(engine.wanted_release_timeout(hub.now()));
                engine.set_recorded_release_timeout(recorded);
            }
            let requests = engine.step(hub.now());
            (requests, engine.outcomes(), engine.wake_in(hub.now()))
        };
        for request in requests {
            tokio::spawn(carry_out(hub.clone(), request));
        }
        for outcome in outcomes {
            report(&hub.metrics, outcome);
        }
        if !hub.leading.load(SeqCst) {
            sleep(FOLLOWER_PAUSE).await;
        }
        match wake_in.unwrap_or(LONGEST_SLEEP) {
            // Work is left, but the watches and the requests go first.
            Duration::ZERO => yield_now().await,
            wait => drop(timeout(wait.min(LONGEST_SLEEP), hub.changed.notified()).await),
        }
    }
}

async fn carry_out(hub: Arc<Hub>, request: Request) {
    let id = request.id;
    let answer = send(&hub, request).await;
    hub.engine().answer(id, answer, hub.now());
    hub.changed.notify_one();
}

async fn send(hub: &Hub, Request { what, verb, path, body, timeout, .. }: Request) -> Answer {
    if Instant::now() >= hub.lease_deadline() {
        return Err(Failure::Unknown("the lease has run out".into()));
    }
    let answer = hub.api.call(verb, &path, body, timeout).await;
    if verb.is_some() {
        hub.metrics.api_writes.count([what, if answer.is_ok() { "ok" } else { "failed" }]);
    }
    Ok(answer?)
}

fn report(metrics: &Metrics, outcome: Outcome) {
    match outcome {
        Outcome::Released { waited } => {
            metrics.releases.count(["released"]);
            metrics.waits.observe(waited.as_secs_f64());
        }
        Outcome::Refused { pod, failure } => {
            tracing::warn!(%pod, %failure, "a release was refused");
            metrics.releases.count(["refused"]);
        }
        Outcome::Superseded => metrics.releases.count(["superseded"]),
        Outcome::Unknown { pod, failure } => {
            tracing::debug!(%pod, %failure, "a release has no outcome yet");
            metrics.releases.count(["unknown"]);
        }
        Outcome::KeepsFailing { pod, failure } => {
            tracing::warn!(%pod, %failure, "a release keeps failing; look for a slow or broken webhook on updates of pods");
        }
        Outcome::TakenBack { pod, reason } => {
            tracing::debug!(%pod, reason, "took a pod back");
            metrics.taken_back.count([reason]);
        }
        Outcome::NotTakenBack { namespace, failure } => {
            tracing::warn!(namespace = &*namespace, %failure, "cannot take work back");
        }
        Outcome::WriteFailed { what, path, failure } => tracing::warn!(what, path, %failure, "a write failed"),
    }
}

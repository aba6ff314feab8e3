//! Sends releases. A pod stays charged unless its release is known to have failed.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};

use super::term::Term;
use crate::{
    api::{
        kind::Kind,
        meta::Named,
        names,
        patch::{ANNOTATIONS, child},
        pod::Pod,
        verb::Verb,
    },
    cluster::api::{self, Failure},
    index::{
        Index,
        catalog::global,
        records::{Enablement, Namespace},
    },
    plan,
    writes::action::{Release, Unmetered},
};

/// The API server abandons a release after this, so none can land later.
pub const TIMEOUT: Duration = Duration::from_secs(2);
const BACKOFF: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(2));

pub fn start(term: &Arc<Term>, pods: Vec<Release>, unmetered: Option<Unmetered>) {
    let send_all =
        |term: &Arc<Term>, pods: Vec<Release>| pods.into_iter().for_each(|pod| term.spawn(send(term.clone(), pod)));
    let Some(why) = unmetered else { return send_all(term, pods) };
    let own = term.clone();
    term.spawn(async move {
        let doubt = match is_unmetered(&own, &pods, why).await {
            Ok(true) => return send_all(&own, pods),
            Ok(false) => "its namespace has just been given a quota".to_owned(),
            Err(failure) => failure.to_string(),
        };
        own.hub.update(|state, _| pods.iter().for_each(|pod| give_up(state, pod, &doubt, Duration::from_millis(250))));
    });
}

/// The watches of pods, Queues and namespaces run apart, so a pod can be seen before the quota that was there first.
async fn is_unmetered(term: &Term, pods: &[Release], why: Unmetered) -> Result<bool, Failure> {
    let (api, Some(namespace)) = (&term.hub.api, pods.first().map(|pod| &pod.id.namespace)) else { return Ok(true) };
    if why == Unmetered::NoQueue {
        let mut none = true;
        return api.list(&Kind::Queue.collection(None, namespace), |_| none = false).await.map(|_| none);
    }
    let found: Option<Named> = api.find(&Kind::Namespace.path(None, &global(namespace)), api::TIMEOUT).await?;
    Ok(found.is_none_or(|found| Namespace::new(found.metadata.labels().clone()).enablement != Enablement::On))
}

/// Whether the state still waits on this very release. The pod may have changed, and been charged for another.
fn is_awaited(state: &Index, pod: &Release) -> bool {
    state.pod(&pod.uid).is_some_and(|entry| {
        entry.pod.generation == pod.generation && entry.releasing.is_some_and(|marks| marks.at == pod.at)
    })
}

fn give_up(state: &mut Index, pod: &Release, why: &str, retry_in: Duration) {
    if is_awaited(state, pod) {
        plan::refused(state, &pod.uid, why.to_owned(), retry_in);
    }
}

async fn send(term: Arc<Term>, mut pod: Release) {
    let (hub, path) = (&term.hub, Kind::Pod.path(None, &pod.id));
    pod.patch.add(child(ANNOTATIONS, names::RELEASED_BY), &*term.identity);
    pod.patch.add(child(ANNOTATIONS, names::RELEASED_TERM), &*term.version);
    let timed = format!("{path}?timeout={}s", TIMEOUT.as_secs());
    // Until then an attempt whose outcome we never heard could still land.
    let (mut unsure_until, mut backoff) = (Instant::now(), BACKOFF.0);
    loop {
        let turn = term.releases.acquire().await;
        let sent = !term.has_run_out();
        let answer = term.send("release", Verb::JsonPatch, &timed, &pod.patch, TIMEOUT + Duration::from_secs(1)).await;
        if sent && answer.as_ref().is_err_and(|failure| !failure.is_refusal()) {
            unsure_until = Instant::now() + TIMEOUT;
            term.set_unsure_until(unsure_until);
        }
        drop(turn);
        match answer {
            Ok(_) => {
                hub.metrics.releases.count(["released"]);
                return hub.metrics.waits.observe(pod.waited.as_secs_f64());
            }
            Err(failure) if failure.is_refusal() => {
                sleep_until(unsure_until).await;
                let unchanged = |live: &Pod| {
                    live.meta().uid == pod.uid && live.meta().generation == pod.generation && live.gate().is_some()
                };
                match hub.api.find::<Pod>(&path, api::TIMEOUT).await.map(|live| live.as_ref().is_some_and(unchanged)) {
                    Ok(true) => {
                        tracing::warn!(pod = %pod.id, %failure, "a release was refused");
                        hub.metrics.releases.count(["refused"]);
                        return hub.update(|state, _| give_up(state, &pod, &failure.to_string(), plan::RETRY_REFUSED));
                    }
                    // An earlier attempt landed, or the pod has changed or gone. The watch will show which.
                    Ok(false) => return hub.metrics.releases.count(["superseded"]),
                    Err(_) => {}
                }
            }
            Err(failure) => {
                tracing::debug!(pod = %pod.id, %failure, "a release has no outcome yet");
                hub.metrics.releases.count(["unknown"]);
            }
        }
        sleep(backoff).await;
        backoff = (backoff * 2).min(BACKOFF.1);
        if !is_awaited(&hub.read(), &pod) {
            return;
        }
    }
}

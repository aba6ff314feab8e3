//! Suspends or evicts victims, and tells each why.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use serde_json::json;
use tokio::time::Instant;

use super::{budgets, term::Term};
use crate::{
    api::{Name, verb::Verb},
    cluster::{
        api::{Failure, TIMEOUT},
        now,
    },
    plan,
    writes::action::{Eviction, TakeBack, Victim},
};

const AT_ONCE: usize = 8;
/// A victim is being deleted by then.
const STOPPING: Duration = Duration::from_secs(60);

fn uids<'a>(pods: impl IntoIterator<Item = &'a Eviction>) -> Vec<Name> {
    pods.into_iter().map(|pod| pod.pod.uid.clone()).collect()
}

pub async fn run(term: Arc<Term>, take_back: TakeBack) {
    let (hub, TakeBack { reason, victims }) = (&term.hub, &take_back);
    let all = uids(victims.iter().flat_map(|victim| &victim.pods));
    let mut taken = term.taken.lock().await;
    taken.retain(|_, at| at.elapsed() < STOPPING);
    let protected =
        budgets::protected(&hub.api, victims, |uid| taken.contains_key(uid)).await.unwrap_or_else(|failure| {
            tracing::warn!(%failure, "cannot read disruption budgets; taking nothing back");
            all.clone()
        });
    if !protected.is_empty() {
        return hub.update(|state, _| {
            plan::spared(state, &all, Duration::ZERO);
            plan::spared(state, &protected, plan::RETRY_SPARED);
        });
    }
    taken.extend(all.iter().map(|uid| (uid.clone(), Instant::now())));
    drop(taken);
    let each = async |victim: &Victim| {
        if let Err(failure) = stop(&term, victim).await {
            tracing::warn!(namespace = &*victim.namespace, %failure, "cannot take work back");
            term.taken.lock().await.retain(|uid, _| victim.pods.iter().all(|pod| pod.pod.uid != *uid));
            return hub.update(|state, _| plan::spared(state, &uids(&victim.pods), plan::RETRY_SPARED / 5));
        }
        for subject in victim.job.iter().map(|(job, _)| job).chain(victim.pods.iter().map(|it| &it.pod)) {
            term.write(subject.event(true, reason, &victim.message, now())).await;
        }
        victim.pods.iter().for_each(|_| hub.metrics.taken_back.count([reason]));
    };
    let work: Vec<_> = victims.iter().map(&each).collect();
    stream::iter(work).buffer_unordered(AT_ONCE).count().await;
}

async fn stop(term: &Term, victim: &Victim) -> Result<(), Failure> {
    if let Some((job, patch)) = &victim.job {
        return term.send("suspend", Verb::JsonPatch, &job.path(), patch, TIMEOUT).await.map(drop);
    }
    for Eviction { pod, .. } in &victim.pods {
        let metadata = json!({"name": pod.id.name, "namespace": pod.id.namespace});
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": {"preconditions": {"uid": pod.uid}}});
        match term.send("evict", Verb::Create, &format!("{}/eviction", pod.path()), &eviction, TIMEOUT).await {
            Err(failure) if !failure.is(404) && !failure.is(409) => return Err(failure),
            _ => {}
        }
    }
    Ok(())
}

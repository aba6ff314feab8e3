//! Counts refusals by queue. Every replica answers reviews, so each adds its own count to the Queue's status.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use prometheus_client::metrics::{counter::Counter, family::Family};
use serde::Deserialize;
use serde_json::json;

use super::{hub::Hub, now};
use crate::api::{
    failure::Failure,
    kind::Kind,
    meta::{Id, Parts},
    verb::Verb,
};

const EVERY: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(10);

type Labels = [(&'static str, String); 2];

/// Only namespaces and Queues that exist are counted, and those that are gone are forgotten.
#[derive(Default)]
pub struct Refusals {
    pub total: Family<Labels, Counter>,
    /// How many of each queue's are not in its status yet.
    unwritten: Mutex<BTreeMap<Id, u64>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    refused: u64,
}

fn labels(queue: &Id) -> Labels {
    [("namespace", queue.namespace.to_string()), ("queue", queue.name.to_string())]
}

impl Refusals {
    fn unwritten(&self) -> MutexGuard<'_, BTreeMap<Id, u64>> {
        self.unwritten.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn count(&self, queue: Id) {
        self.total.get_or_create(&labels(&queue)).inc();
        *self.unwritten().entry(queue).or_default() += 1;
    }
}

/// Never ends.
pub async fn report(hub: Arc<Hub>) {
    let refusals = &hub.metrics.refusals;
    loop {
        tokio::time::sleep(EVERY).await;
        let known = refusals.unwritten().clone();
        for (queue, count) in known {
            let (has_namespace, has_queue) = {
                let index = hub.read();
                (
                    index.catalog().namespaces.named(&queue.namespace).is_some(),
                    index.catalog().queues.get(&queue).is_some(),
                )
            };
            if !has_namespace || (!has_queue && !queue.name.is_empty()) {
                refusals.unwritten().remove(&queue);
                refusals.total.remove(&labels(&queue));
            } else if has_queue && count > 0 {
                // After any answer but a refusal it may have been stored, and a count is better too low than doubled.
                if add(&hub, &queue, count).await.is_err_and(|failure| failure.is_refusal()) {
                    continue;
                }
                refusals.unwritten().entry(queue).and_modify(|unwritten| *unwritten -= count);
            }
        }
    }
}

async fn add(hub: &Hub, queue: &Id, count: u64) -> Result<(), Failure> {
    let path = Kind::Queue.path(None, queue);
    let stored: Parts<serde::de::IgnoredAny, Stored> = hub.api.get(&path, TIMEOUT).await?.json()?;
    let status = json!({"refused": stored.status.refused.saturating_add(count), "lastRefusal": now().whole_seconds()});
    let patch = json!({"metadata": {"resourceVersion": stored.metadata.resource_version}, "status": status});
    hub.api.send(Verb::MergePatch, &format!("{path}/status"), &patch, TIMEOUT).await.map(drop)
}

//! Finds the served version of the workload API, and finds it again when the cluster is upgraded.

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use super::hub::Hub;
use crate::{
    api::workload::{GROUP, Native},
    engine::request::TIMEOUT,
    index::event::Event,
};

const INTERVAL: Duration = Duration::from_secs(10);

/// `get` reads a path, and gives `None` for one that does not exist.
pub async fn served<E, F: Future<Output = Result<Option<Value>, E>>>(
    get: impl Fn(String) -> F,
) -> Result<Option<Native>, E> {
    for native in Native::BEST_FIRST {
        let found = get(format!("/apis/{GROUP}/{}", native.version())).await?.unwrap_or_default();
        if found["resources"].as_array().into_iter().flatten().any(|resource| resource["name"] == "podgroups") {
            return Ok(Some(native));
        }
    }
    Ok(None)
}

/// Returns once the API server has answered.
pub async fn once(hub: &Hub) {
    loop {
        match served(|path| async move { hub.api.find(&path, TIMEOUT).await }).await {
            Ok(native) if native == hub.read().catalog().native => return,
            Ok(native) => {
                tracing::info!(version = native.map_or("none", Native::version), "the served workload API has changed");
                hub.observe(Event::WorkloadApi(native));
                return hub.relist();
            }
            Err(failure) => tracing::warn!(%failure, "cannot reach the API server; trying again"),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

pub async fn run(hub: Arc<Hub>) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        once(&hub).await;
    }
}

//! Finds the served version of the workload API, and finds it again when the cluster is upgraded.

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use super::{
    api::{Api, Failure, TIMEOUT},
    hub::Hub,
};
use crate::api::workload::{GROUP, Native};

const INTERVAL: Duration = Duration::from_secs(10);

async fn served(api: &Api) -> Result<Option<Native>, Failure> {
    for native in Native::BEST_FIRST {
        let found: Value = api.find(&format!("/apis/{GROUP}/{}", native.version()), TIMEOUT).await?.unwrap_or_default();
        if found["resources"].as_array().into_iter().flatten().any(|resource| resource["name"] == "podgroups") {
            return Ok(Some(native));
        }
    }
    Ok(None)
}

/// Returns once the API server has answered.
pub async fn once(hub: &Hub) {
    loop {
        match served(&hub.api).await {
            Ok(native) if native == hub.read().catalog.native => return,
            Ok(native) => {
                tracing::info!(version = native.map_or("none", Native::version), "the served workload API has changed");
                hub.with(|state, _| state.serve_workloads(native));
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

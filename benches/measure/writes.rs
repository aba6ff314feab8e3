//! Counts one ServiceAccount's writes by the API server's own books, through a FlowSchema that matches only them.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::Result;
use lab::Lab;
use serde_json::{Value, json};

use super::process::until;

const SCHEMA: &str = "counted-writes";
/// Longer than the 5 s for which stallgate defers a status.
const QUIET: Duration = Duration::from_secs(6);

/// They keep the priority level that a ServiceAccount has anyway.
pub fn count_those_of(lab: &Lab, namespace: &str, account: &str) {
    let rule = json!({
        "subjects": [{"kind": "ServiceAccount", "serviceAccount": {"namespace": namespace, "name": account}}],
        "resourceRules": [{
            "verbs": ["create", "update", "patch", "delete", "deletecollection"],
            // Not coordination.k8s.io: renewing a Lease is no cost of any pod.
            "apiGroups": ["", "batch", "events.k8s.io", "policy", "stallgate.dev", "kueue.x-k8s.io"],
            "resources": ["*"], "namespaces": ["*"], "clusterScope": true,
        }],
    });
    lab.api
        .create(&json!({
            "apiVersion": "flowcontrol.apiserver.k8s.io/v1", "kind": "FlowSchema", "metadata": {"name": SCHEMA},
            "spec": {"matchingPrecedence": 8000, "priorityLevelConfiguration": {"name": "workload-low"}, "rules": [rule]},
        })).ok();
}

pub fn so_far(lab: &Lab) -> f64 {
    let text = lab.api.call("GET", "/metrics", "text/plain", &Value::Null).ok();
    let dispatched = "apiserver_flowcontrol_dispatched_requests_total";
    lab::readings::metric(lab::text(&text), dispatched, |labels| labels.contains(SCHEMA))
}

/// The count once it has stood for a while, so that deferred writes are not left out.
pub fn settled(lab: &Lab) -> Result<f64> {
    let (mut count, mut changed) = (so_far(lab), Instant::now());
    until("the writes to stop", || {
        // Each reading costs the API server tens of milliseconds.
        sleep(QUIET / 4);
        if std::mem::replace(&mut count, so_far(lab)) != count {
            changed = Instant::now();
        }
        Ok(changed.elapsed() >= QUIET)
    })?;
    Ok(count)
}

//! Where the parts of an install are, for `install`, `doctor` and `uninstall`.

use serde_json::Value;

use super::{
    connection::{Connection, Failure, path, unless},
    json::each,
};
use crate::{api::names, cli::Common};

pub const ADMISSION: &str = "admissionregistration.k8s.io/v1";
pub const WEBHOOKS: [&str; 2] = ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"];
pub const POLICIES: [&str; 2] = ["validatingadmissionpolicybindings", "validatingadmissionpolicies"];
/// The policy that holds new pods during an outage, and its binding, have this name.
pub const HOLD: &str = "stallgate-hold";
pub const HOLD_POLICIES: [&str; 2] = ["mutatingadmissionpolicybindings", "mutatingadmissionpolicies"];

pub fn webhook(plural: &str) -> String {
    format!("{}/{}", path(ADMISSION, None, plural), names::INSTALL)
}

/// Our admission policies, or their bindings.
pub fn ours(plural: &str) -> String {
    format!("{}?labelSelector=app.kubernetes.io/name={}", path(ADMISSION, None, plural), names::INSTALL)
}

pub fn leases(namespace: &str) -> String {
    path("coordination.k8s.io/v1", Some(namespace), "leases")
}

/// Null if there is none.
pub async fn lease(cluster: &Connection, namespace: &str) -> Result<Value, Failure> {
    let lease = cluster.get(&format!("{}/{}", leases(namespace), names::INSTALL)).await;
    Ok(unless(&[404], lease)?.unwrap_or_default())
}

/// The `apiVersion` under which the cluster serves MutatingAdmissionPolicy.
pub async fn hold_api(cluster: &Connection) -> Result<Option<&'static str>, Failure> {
    for version in [ADMISSION, "admissionregistration.k8s.io/v1beta1"] {
        let served = unless(&[404], cluster.get(&format!("/apis/{version}")).await)?.unwrap_or_default();
        if each(&served["resources"]).any(|resource| resource["name"] == HOLD_POLICIES[1]) {
            return Ok(Some(version));
        }
    }
    Ok(None)
}

/// The collections in which [`HOLD`] exists.
pub async fn hold_policies(cluster: &Connection) -> Result<Vec<String>, Failure> {
    let (Some(version), mut found) = (hold_api(cluster).await?, Vec::new()) else { return Ok(Vec::new()) };
    for collection in HOLD_POLICIES.map(|plural| path(version, None, plural)) {
        if unless(&[404], cluster.get(&format!("{collection}/{HOLD}")).await)?.is_some() {
            found.push(collection);
        }
    }
    Ok(found)
}

/// Whether the webhooks fail open for pods in namespaces that are enabled with `true`, and so rely on [`HOLD`].
pub async fn holds_pods(cluster: &Connection) -> Result<bool, Failure> {
    let configuration = unless(&[404], cluster.get(&webhook(WEBHOOKS[0])).await)?.unwrap_or_default();
    let fail_open =
        each(&configuration["webhooks"]).filter(|webhook| webhook["name"] == "fail-open.mutate.stallgate.dev");
    let mut selected =
        fail_open.flat_map(|webhook| each(&webhook["namespaceSelector"]["matchExpressions"][0]["values"]));
    Ok(selected.any(|value| value == "true"))
}

/// As `-n` says, or else as the webhooks do.
pub async fn namespace(cluster: &Connection, common: &Common) -> Result<String, Failure> {
    if let Some(namespace) = &common.namespace {
        return Ok(namespace.clone());
    }
    let found = unless(&[403, 404], cluster.get(&webhook(WEBHOOKS[0])).await)?.unwrap_or_default();
    let service = &found["webhooks"][0]["clientConfig"]["service"];
    Ok(service["namespace"].as_str().unwrap_or(names::DEFAULT_NAMESPACE).to_owned())
}

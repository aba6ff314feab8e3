//! Where the parts of an install are, for `doctor` and `uninstall`.

use super::connection::{Connection, Failure, path, unless};
use crate::{api::names, cli::Common};

pub const ADMISSION: &str = "admissionregistration.k8s.io/v1";
pub const WEBHOOKS: [&str; 2] = ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"];
pub const POLICIES: [&str; 2] = ["validatingadmissionpolicybindings", "validatingadmissionpolicies"];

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

/// As `-n` says, or else as the webhooks do.
pub async fn namespace(cluster: &Connection, common: &Common) -> Result<String, Failure> {
    if let Some(namespace) = &common.namespace {
        return Ok(namespace.clone());
    }
    let found = unless(&[403, 404], cluster.get(&webhook(WEBHOOKS[0])).await)?.unwrap_or_default();
    let service = &found["webhooks"][0]["clientConfig"]["service"];
    Ok(service["namespace"].as_str().unwrap_or(names::DEFAULT_NAMESPACE).to_owned())
}

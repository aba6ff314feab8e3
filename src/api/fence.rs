//! The fence is an admission policy that refuses the release of a former leader. It reads who leads from our ServiceAccount.

use serde_json::{Value, json};

use super::{meta::Meta, names};

/// The policy judges a dry run that carries this name, whoever sends it.
const FORMER_LEADER: &str = "a former leader";
const POLICY: &str = "'stallgate-fence'";

/// The copy of the Lease that the ServiceAccount carries.
#[derive(Clone, Debug, PartialEq)]
pub struct LeaseCopy {
    /// Empty between two leaders.
    pub holder: String,
    pub version: String,
}

impl LeaseCopy {
    pub fn on(account: &Meta) -> Option<Self> {
        let [holder, version] = [names::LEADER, names::LEASE_VERSION].map(|key| account.annotation(key));
        Some(Self { holder: holder?.to_owned(), version: version?.to_owned() })
    }

    /// A merge patch that stores it, unless the ServiceAccount has changed since `account` was read.
    pub fn patch(&self, account: &Meta) -> Value {
        let annotations = json!({names::LEADER: self.holder, names::LEASE_VERSION: self.version});
        json!({"metadata": {"resourceVersion": account.resource_version, "annotations": annotations}})
    }

    /// A merge patch for the dry run of a pod. It has the latest term that must be refused, so a fence that reads an older copy
    /// lets it through.
    pub fn late_release(&self) -> Value {
        json!({"metadata": {"annotations": {names::RELEASED_BY: FORMER_LEADER, names::RELEASED_TERM: self.version}}})
    }
}

/// Whether it was the fence that refused a request with this message.
pub fn has_refused(message: &str) -> bool {
    message.contains(POLICY)
}

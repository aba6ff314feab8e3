//! The fields of Kueue's kinds, in all its versions. A field that is not here is reported as unknown.
//!
//! Policies are read as text, so that a value of a later release becomes a note and not an error.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    api::{meta::nullable, pod::Toleration},
    resources::quantity::Quantity,
};

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceFlavor {
    #[serde(deserialize_with = "nullable")]
    pub node_labels: BTreeMap<String, String>,
    #[serde(deserialize_with = "nullable")]
    pub node_taints: Vec<Value>,
    #[serde(deserialize_with = "nullable")]
    pub tolerations: Vec<Toleration>,
    pub topology_name: Option<String>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterQueue {
    #[serde(deserialize_with = "nullable")]
    pub resource_groups: Vec<ResourceGroup>,
    cohort_name: Option<String>,
    /// Its name in `v1beta1`.
    cohort: Option<String>,
    pub queueing_strategy: Option<String>,
    pub namespace_selector: Value,
    #[serde(deserialize_with = "nullable")]
    pub flavor_fungibility: Fungibility,
    #[serde(deserialize_with = "nullable")]
    pub preemption: Preemption,
    /// Only in `v1beta1`.
    #[serde(deserialize_with = "nullable")]
    pub admission_checks: Vec<String>,
    pub admission_checks_strategy: Value,
    pub stop_policy: Option<String>,
    #[serde(deserialize_with = "nullable")]
    pub fair_sharing: FairSharing,
    #[serde(deserialize_with = "nullable")]
    pub admission_scope: AdmissionScope,
    pub concurrent_admission_policy: Value,
}

impl ClusterQueue {
    pub fn cohort(&self) -> Option<&str> {
        self.cohort_name.as_deref().or(self.cohort.as_deref()).filter(|name| !name.is_empty())
    }
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cohort {
    parent_name: Option<String>,
    /// Its name in `v1alpha1`.
    parent: Option<String>,
    #[serde(deserialize_with = "nullable")]
    pub resource_groups: Vec<ResourceGroup>,
    #[serde(deserialize_with = "nullable")]
    pub fair_sharing: FairSharing,
}

impl Cohort {
    pub fn parent(&self) -> Option<&str> {
        self.parent_name.as_deref().or(self.parent.as_deref()).filter(|name| !name.is_empty())
    }
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LocalQueue {
    pub cluster_queue: String,
    pub stop_policy: Option<String>,
    #[serde(deserialize_with = "nullable")]
    pub fair_sharing: FairSharing,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Topology {
    /// The widest first.
    #[serde(deserialize_with = "nullable")]
    pub levels: Vec<Level>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Level {
    pub node_label: String,
}

/// Its fields are at the top of the object, not in a spec.
#[derive(Deserialize, Serialize)]
pub struct WorkloadPriorityClass {
    pub value: i32,
    pub description: Option<String>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceGroup {
    /// Each flavor repeats these.
    #[serde(default, deserialize_with = "nullable")]
    covered_resources: Vec<String>,
    pub flavors: Vec<FlavorQuotas>,
}

#[derive(Deserialize, Serialize)]
pub struct FlavorQuotas {
    pub name: String,
    pub resources: Vec<ResourceQuota>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceQuota {
    pub name: String,
    pub nominal_quota: Quantity,
    pub borrowing_limit: Option<Quantity>,
    pub lending_limit: Option<Quantity>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Fungibility {
    pub when_can_borrow: Option<String>,
    pub when_can_preempt: Option<String>,
    pub preference: Option<String>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Preemption {
    pub reclaim_within_cohort: Option<String>,
    #[serde(deserialize_with = "nullable")]
    pub borrow_within_cohort: BorrowWithinCohort,
    pub within_cluster_queue: Option<String>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BorrowWithinCohort {
    pub policy: Option<String>,
    max_priority_threshold: Option<i32>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct FairSharing {
    pub weight: Option<Quantity>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AdmissionScope {
    pub admission_mode: Option<String>,
}

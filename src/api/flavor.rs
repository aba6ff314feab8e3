//! Flavors: the kinds of node in a Pool, and a Queue's part of each.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Name, labels::Labelled, pod::Toleration, queue::MOST_KEYS};
use crate::resources::{amounts::Amounts, limits::Quota};

/// Of one Pool or Queue.
pub const MOST_FLAVORS: usize = 8;
/// Of one flavor. The bounds keep the rules below within the API server's budget for CEL.
pub const MOST_NODE_LABELS: usize = 8;
pub const MOST_TOLERATIONS: usize = 8;
const NAME_PATTERN: &str = r"^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$";

pub const NAMED_ONCE_RULE: &str = "self.all(a, self.exists_one(b, b.name == a.name))";
pub const NAMED_TWICE: &str = "two flavors have the same name; list each flavor once";
pub const DISJOINT_RULE: &str = "self.all(a, self.all(b, a.name == b.name || !has(a.nodeLabels) || !has(b.nodeLabels) || \
                                 a.nodeLabels.exists(key, key in b.nodeLabels && a.nodeLabels[key] != b.nodeLabels[key])))";
pub const OVERLAP: &str =
    "two flavors could match one node; give both the same key in nodeLabels, with different values";
pub const LABELLED_RULE: &str = "has(self.nodeLabels) && size(self.nodeLabels) > 0";
pub const UNLABELLED: &str =
    "a flavor needs nodeLabels, such as {gpu: h100}; a pool with one kind of node needs no flavors";

/// The CEL rule that no flavor is listed twice.
pub(super) fn named_once() -> Value {
    json!({"rule": NAMED_ONCE_RULE, "message": NAMED_TWICE})
}

/// The CEL rule that [`Flavor::overlaps`] mirrors.
pub(super) fn disjoint() -> Value {
    json!({"rule": DISJOINT_RULE, "message": OVERLAP})
}

#[derive(Clone, Debug, Deserialize, Hash, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{"rule": LABELLED_RULE, "message": UNLABELLED}]))]
pub struct Flavor {
    /// The name by which Queues, and pools under this one, refer to it.
    #[schemars(with = "String", length(max = 63), regex(pattern = NAME_PATTERN))]
    pub name: Name,
    /// The labels that its nodes have. A pod that is released in this flavor gets them as its nodeSelector.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = MOST_NODE_LABELS, "additionalProperties" = {"type": "string", "maxLength": 63}))]
    pub node_labels: BTreeMap<String, String>,
    /// Tolerations that are added to such a pod, for the taints of these nodes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_TOLERATIONS))]
    pub tolerations: Vec<Toleration>,
    /// The most that the pool, with the pools under it, may use in this flavor. A key that is left out has no cap of its own.
    #[serde(default, skip_serializing_if = "Quota::is_empty")]
    #[schemars(extend("maxProperties" = MOST_KEYS))]
    pub capacity: Quota,
}

impl Flavor {
    /// Whether one node could have the labels of both. Only a key to which they give different values rules that out.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.node_labels.iter().all(|(key, value)| other.node_labels.get(key).is_none_or(|theirs| theirs == value))
    }

    /// Whether a node's labels, or a pod's `nodeSelector`, have all of its own.
    pub fn matches(&self, labels: &impl Labelled) -> bool {
        self.node_labels.iter().all(|(key, value)| labels.label(key).is_some_and(|theirs| **theirs == **value))
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct FlavorQuota {
    /// The name of one of its pool's flavors.
    #[schemars(with = "String", length(max = 63), regex(pattern = NAME_PATTERN))]
    pub name: Name,
    /// The most that the queue may use in this flavor. A key that is left out has no cap of its own.
    #[serde(default, skip_serializing_if = "Quota::is_empty")]
    #[schemars(extend("maxProperties" = MOST_KEYS))]
    pub quota: Quota,
    /// The part of this flavor that the queue gets first, and may reclaim. It may not be above the flavor's quota.
    #[serde(default, skip_serializing_if = "Quota::is_empty")]
    #[schemars(extend("maxProperties" = MOST_KEYS))]
    pub guaranteed: Quota,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default)]
pub struct FlavorUsage {
    /// The flavor's name.
    #[schemars(with = "String")]
    pub name: Name,
    /// What the pods in this flavor are charged.
    pub used: Amounts,
}

//! What we keep of a PersistentVolume and of a claim on one.

use std::sync::Arc;

use serde::{Deserialize, de::IgnoredAny};

use crate::api::{
    Name,
    meta::{Id, Parts},
    pod::NodeTerms,
};

#[derive(Clone, Debug, PartialEq)]
pub struct VolumeClaim {
    pub deleting: bool,
    /// The volume that it is bound to.
    pub volume: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::index) struct VolumeClaimSpec {
    volume_name: Option<Name>,
}

impl VolumeClaim {
    pub(in crate::index) fn new(Parts { metadata, spec, .. }: &Parts<VolumeClaimSpec, IgnoredAny>) -> Self {
        Self { deleting: metadata.deletion_timestamp.is_some(), volume: spec.volume_name.clone() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    pub claim: Option<Id>,
    /// The nodes that can reach it. `None` if all can.
    pub nodes: Option<Arc<NodeTerms>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::index) struct VolumeSpec {
    claim_ref: Option<Reference>,
    node_affinity: Option<VolumeAffinity>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    namespace: Name,
    name: Name,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct VolumeAffinity {
    required: Option<Arc<NodeTerms>>,
}

impl Volume {
    pub(in crate::index) fn new(Parts { spec, .. }: &Parts<VolumeSpec, IgnoredAny>) -> Self {
        Self {
            claim: spec.claim_ref.as_ref().map(|claim| Id::new(&claim.namespace, claim.name.clone())),
            nodes: spec.node_affinity.as_ref().and_then(|affinity| affinity.required.clone()),
        }
    }
}

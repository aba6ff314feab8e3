//! What we keep of every kind, and how each is read.

mod app;
mod disruption_budget;
mod job;
mod node;
mod ours;
mod pod;
mod recorder;
mod slice;
mod volume;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

pub(super) use self::recorder::Shared;
pub use self::{
    app::App,
    disruption_budget::DisruptionBudget,
    job::Job,
    node::{Endpoint, HELD_OPEN, HELD_OPEN_BY_HAND, Node},
    ours::{Custom, Pool, Queue, WorkloadPolicy},
    pod::{Constraints, DEFAULT_GRACE, Phase, PodRecord, Profile, Released, Wanted},
    recorder::Recorder,
    slice::{DeviceClass, Slice},
    volume::{Volume, VolumeClaim},
};
use crate::{
    api::{
        Name,
        devices::ClaimSpec,
        labels::Labels,
        meta::{Meta, Parts},
        names,
        workload::GroupSpec,
    },
    resources::amounts::Amounts,
};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Enablement {
    #[default]
    Off,
    Audit,
    On,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Namespace {
    pub labels: Labels,
    pub enablement: Enablement,
    /// It is On, and takes pods without the gate while no replica answers.
    pub is_best_effort: bool,
    pub is_terminating: bool,
}

impl Namespace {
    pub fn new(labels: Labels) -> Self {
        let (enablement, is_best_effort) = match labels.text(names::ENABLED) {
            Some("true") => (Enablement::On, false),
            Some("best-effort") => (Enablement::On, true),
            Some("audit") => (Enablement::Audit, false),
            _ => (Enablement::Off, false),
        };
        Self { labels, enablement, is_best_effort, is_terminating: false }
    }
}

/// An object of which it matters only that it is there.
#[derive(Clone, Debug, PartialEq)]
pub struct Existence {
    pub uid: Name,
}

impl Existence {
    pub(super) fn new(Parts { metadata, .. }: &Parts<IgnoredAny, IgnoredAny>) -> Self {
        Self { uid: metadata.uid.clone() }
    }
}

/// What identifies a PodGroup or ResourceClaim as one that the leader made.
#[derive(Clone, Debug, PartialEq)]
pub struct Provenance {
    pub uid: Name,
    /// The uid of the Job that it was made for.
    pub made_for: Option<Name>,
    pub job: Option<Name>,
    pub deleting: bool,
}

impl Provenance {
    pub(super) fn new(meta: &Meta) -> Self {
        Self {
            uid: meta.uid.clone(),
            made_for: meta.labels().get(names::MADE_FOR).cloned(),
            job: meta.controller().filter(|owner| owner.is_job()).map(|owner| owner.name.clone()),
            deleting: meta.deletion_timestamp.is_some(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub spec: GroupSpec,
    pub provenance: Provenance,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub devices: Amounts,
    /// See [`ClaimSpec::fewest_devices`].
    pub fewest_devices: Amounts,
    pub allocated: bool,
    pub provenance: Provenance,
}

#[derive(Default, Deserialize)]
pub(super) struct ClaimStatus {
    allocation: Option<IgnoredAny>,
}

impl Claim {
    pub(super) fn new(Parts { metadata, spec, status }: &Parts<ClaimSpec, ClaimStatus>) -> Self {
        // The scheduler makes these for extended resources, which their pod is charged for already.
        let mirrors_a_request = metadata.annotation("resource.kubernetes.io/extended-resource-claim").is_some();
        Self {
            devices: spec.devices(),
            fewest_devices: spec.fewest_devices(),
            allocated: status.allocation.is_some() && !mirrors_a_request,
            provenance: Provenance::new(metadata),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClaimTemplate {
    pub devices: Amounts,
    pub fewest_devices: Amounts,
    /// Its `spec`, from which the leader makes a gang's shared claim.
    pub body: Value,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct PriorityClass {
    pub global_default: bool,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct ResourceQuota {
    pub hard: Amounts,
}

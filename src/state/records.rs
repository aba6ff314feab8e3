//! What we keep of every kind but pods, and how each is read.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    api::{
        Name,
        labels::Labels,
        marks::{self, GroupPlan, Requeue},
        meta::{Condition, List, Meta, Undecodable, decode, nullable},
        names,
        pod::Taint,
        pool::{NEEDS_A_CAP, PoolSpec, PoolStatus},
        queue::{QueueSpec, QueueState, QueueStatus},
        selector::Selector,
        workload::{GroupSpec, JobSpec, Specified},
        workload_policy::{ONE_SOURCE, WorkloadPolicySpec, WorkloadPolicyStatus},
    },
    quota::{
        amounts::{Amounts, Key},
        devices::ClaimSpec,
        limits::Limits,
    },
};

/// The usual shape of an object.
#[derive(Default, Deserialize)]
#[serde(bound = "S: Default + Deserialize<'de>, T: Default + Deserialize<'de>")]
pub(super) struct Parts<S, T> {
    #[serde(default, deserialize_with = "nullable")]
    pub metadata: Meta,
    #[serde(default, deserialize_with = "nullable")]
    pub spec: S,
    #[serde(default, deserialize_with = "nullable")]
    pub status: T,
}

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
}

impl Namespace {
    pub fn new(labels: Labels) -> Self {
        let enablement = match labels.text(names::ENABLED) {
            Some("true") => Enablement::On,
            Some("audit") => Enablement::Audit,
            _ => Enablement::Off,
        };
        Self { labels, enablement }
    }
}

/// One of our kinds. If it cannot be decoded, it has the default spec and says what is wrong.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Custom<S, T> {
    pub spec: S,
    pub status: T,
    pub broken: Option<Undecodable>,
}

impl<S: Default + DeserializeOwned, T: Default + DeserializeOwned> Custom<S, T> {
    pub(super) fn read(json: &str, raw: &Parts<Value, Value>) -> Self {
        let status = T::deserialize(&raw.status).unwrap_or_default();
        match decode::<Parts<S, Value>>(json) {
            Ok(parts) => Self { spec: parts.spec, status, broken: None },
            Err(error) => Self { spec: S::default(), status, broken: Some(error) },
        }
    }
}

pub type WorkloadPolicy = Custom<WorkloadPolicySpec, WorkloadPolicyStatus>;

impl WorkloadPolicy {
    pub(super) fn checked(mut self) -> Self {
        let mut claims = self.spec.resource_claims.iter().flatten();
        let bad = claims
            .position(|claim| claim.resource_claim_name.is_some() == claim.resource_claim_template_name.is_some());
        self.broken =
            self.broken.or(bad.map(|index| Undecodable {
                field: format!("spec.resourceClaims[{index}]"),
                problem: ONE_SOURCE.into(),
            }));
        self
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Queue {
    pub spec: QueueSpec,
    pub status: QueueStatus,
    pub broken: Option<Undecodable>,
    pub quota: Limits,
    pub guarantee: Limits,
}

impl Queue {
    pub(super) fn read(json: &str, raw: &Parts<Value, Value>) -> Self {
        let Custom::<QueueSpec, _> { mut spec, status, broken } = Custom::read(json, raw);
        let weightless = || Undecodable { field: "spec.weight".into(), problem: "must be more than 0".into() };
        let broken = broken.or_else(|| (spec.weight <= 0.0).then(weightless));
        if broken.is_some() {
            // Its pods must neither slip into another queue nor drop out of its pool's usage.
            spec.selector = Option::deserialize(&raw.spec["selector"]).unwrap_or_default();
            spec.pool = raw.spec["pool"].as_str().map(Name::from);
            spec.state = QueueState::Paused;
        }
        Self {
            quota: Limits::from_quota(&spec.quota),
            guarantee: Limits::from_quota(&spec.guaranteed),
            spec,
            status,
            broken,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub spec: PoolSpec,
    pub status: PoolStatus,
    pub broken: Option<Undecodable>,
    pub capacity: Limits,
}

impl Pool {
    pub(super) fn read(json: &str, raw: &Parts<Value, Value>) -> Self {
        let Custom::<PoolSpec, _> { spec, status, broken } = Custom::read(json, raw);
        let uncapped = spec.capacity.is_none() && spec.node_selector.is_none();
        let broken =
            broken.or_else(|| uncapped.then(|| Undecodable { field: "spec".into(), problem: NEEDS_A_CAP.into() }));
        Self { capacity: spec.capacity.as_ref().map(Limits::from_quota).unwrap_or_default(), spec, status, broken }
    }

    pub fn nodes(&self) -> Option<&Selector> {
        self.spec.node_selector.as_ref().map(|selector| &selector.0)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub uid: Name,
    pub version: String,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub allocatable: Amounts,
    pub cpus: Option<f64>,
    /// Ready and not cordoned.
    pub schedulable: bool,
    pub kubelet: Option<Endpoint>,
    pub condition: Option<Condition>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub address: String,
    pub port: u16,
    /// The only name in a kubelet's default certificate.
    pub hostname: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct NodeSpec {
    taints: List<Taint>,
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct NodeStatus {
    capacity: Amounts,
    allocatable: Amounts,
    conditions: List<Condition>,
    addresses: List<Address>,
    daemon_endpoints: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Address {
    #[serde(rename = "type")]
    kind: String,
    address: String,
}

impl Node {
    pub(super) fn new(Parts { metadata, spec, status }: &Parts<NodeSpec, NodeStatus>) -> Self {
        let address =
            |kind: &str| status.addresses.iter().find(|found| found.kind == kind).map(|found| found.address.clone());
        let port =
            status.daemon_endpoints["kubeletEndpoint"]["Port"].as_u64().and_then(|port| u16::try_from(port).ok());
        Self {
            uid: metadata.uid.clone(),
            version: metadata.resource_version.clone(),
            labels: metadata.labels().clone(),
            taints: spec.taints.to_vec(),
            allocatable: if status.allocatable.is_empty() {
                status.capacity.clone()
            } else {
                status.allocatable.clone()
            },
            cpus: status.capacity.stated(&Key::Cpu).or(status.allocatable.stated(&Key::Cpu)).map(|cpus| cpus.as_f64()),
            schedulable: !spec.unschedulable
                && status.conditions.of("Ready").is_none_or(|ready| ready.status == "True"),
            kubelet: ["InternalIP", "ExternalIP", "Hostname"].into_iter().find_map(address).map(|found| Endpoint {
                address: found,
                port: port.filter(|port| *port > 0).unwrap_or(10250),
                hostname: address("Hostname").unwrap_or_else(|| metadata.name.to_string()),
            }),
            condition: status.conditions.of(names::STALLED_CONDITION).cloned(),
        }
    }

    pub fn closing_taint(&self) -> Option<&Taint> {
        self.taints.iter().find(|taint| taint.key == names::STALLED_TAINT && taint.repels())
    }

    pub fn is_open(&self) -> bool {
        self.schedulable && self.closing_taint().is_none()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub uid: Name,
    pub generation: i64,
    pub labels: Labels,
    pub annotated: bool,
    pub opted_out: bool,
    pub priority_class: Option<String>,
    pub parallelism: u32,
    pub completions: Option<u32>,
    pub succeeded: u32,
    pub suspended: bool,
    /// The Job controller has acted on the suspension.
    pub stopped: bool,
    pub failed: bool,
    /// Complete, failed, or being deleted.
    pub ended: bool,
    pub plan: Option<Box<GroupPlan>>,
    pub requeue: Option<Box<Requeue>>,
    pub requeued: Option<Box<Requeue>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct JobKnobs {
    parallelism: Option<u32>,
    completions: Option<u32>,
    suspend: Option<bool>,
    template: Option<Specified<Priority>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Priority {
    priority_class_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct JobStatus {
    succeeded: u32,
    conditions: List<Condition>,
}

impl Job {
    pub(super) fn new(Parts { metadata, spec, status }: &Parts<JobKnobs, JobStatus>) -> Self {
        let failed = status.conditions.holds("Failed");
        Self {
            uid: metadata.uid.clone(),
            generation: metadata.generation,
            labels: metadata.labels().clone(),
            annotated: metadata.annotations.is_some(),
            opted_out: opted_out(metadata),
            priority_class: spec.template.as_ref().and_then(|template| template.spec.priority_class_name.clone()),
            parallelism: spec.parallelism.unwrap_or(1),
            completions: spec.completions,
            succeeded: status.succeeded,
            suspended: spec.suspend == Some(true),
            stopped: status.conditions.holds("Suspended"),
            failed,
            ended: failed || status.conditions.holds("Complete") || metadata.deletion_timestamp.is_some(),
            plan: marks::read(metadata, names::GROUP_PLAN),
            requeue: marks::read(metadata, names::REQUEUE),
            requeued: marks::read(metadata, names::REQUEUED),
        }
    }

    /// How many pods it wants at once, from now on.
    pub fn width(&self) -> u32 {
        let left = self.completions.map(|all| all.saturating_sub(self.succeeded));
        JobSpec { parallelism: Some(self.parallelism), completions: left, ..JobSpec::default() }.width()
    }
}

pub fn opted_out(meta: &Meta) -> bool {
    meta.annotation(names::DEFAULTS) == Some("off")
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
    pub allocated: bool,
    pub provenance: Provenance,
}

#[derive(Default, Deserialize)]
pub(super) struct ClaimStatus {
    allocation: Option<serde::de::IgnoredAny>,
}

impl Claim {
    pub(super) fn new(Parts { metadata, spec, status }: &Parts<ClaimSpec, ClaimStatus>) -> Self {
        // The scheduler makes these for extended resources, which their pod is charged for already.
        let mirrors_a_request = metadata.annotation("resource.kubernetes.io/extended-resource-claim").is_some();
        Self {
            devices: spec.devices(),
            allocated: status.allocation.is_some() && !mirrors_a_request,
            provenance: Provenance::new(metadata),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClaimTemplate {
    pub devices: Amounts,
    /// Its `spec`, from which the leader makes a gang's shared claim.
    pub body: Value,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceClass {
    pub extended_resource_name: Option<String>,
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

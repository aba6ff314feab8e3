//! What we keep of a Node.

use serde::Deserialize;
use serde_json::Value;

use super::Parts;
use crate::{
    api::{
        Name,
        labels::Labels,
        meta::{Condition, List},
        names,
        pod::Taint,
        time::Moment,
    },
    pressure::{guard::Platform, tracker::Verdict},
    resources::amounts::{Amounts, Key},
};

/// One of these ends the condition's message of a Stalled node that Enforce would close.
pub const HELD_OPEN: &str = "; the fleet guard holds it open";
pub const HELD_OPEN_BY_HAND: &str = "; stallgate.dev/open-until holds it open";

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub uid: Name,
    pub version: String,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub allocatable: Amounts,
    pub cpus: Option<f64>,
    /// Its kubelet reports, and says that it is well.
    pub ready: bool,
    /// Ready and not cordoned.
    pub schedulable: bool,
    pub kubelet: Option<Endpoint>,
    pub condition: Option<Condition>,
    /// See [`names::OPEN_UNTIL`]. One that cannot be read counts as absent.
    pub open_until: Option<Moment>,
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
pub(in crate::index) struct NodeSpec {
    taints: List<Taint>,
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::index) struct NodeStatus {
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
    pub(in crate::index) fn new(Parts { metadata, spec, status }: &Parts<NodeSpec, NodeStatus>) -> Self {
        let address =
            |kind: &str| status.addresses.iter().find(|found| found.kind == kind).map(|found| found.address.clone());
        let port =
            status.daemon_endpoints["kubeletEndpoint"]["Port"].as_u64().and_then(|port| u16::try_from(port).ok());
        let ready = status.conditions.of("Ready").is_none_or(|ready| ready.status == "True");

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
            ready,
            schedulable: ready && !spec.unschedulable,
            kubelet: ["InternalIP", "ExternalIP", "Hostname"].into_iter().find_map(address).map(|found| Endpoint {
                address: found,
                port: port.filter(|port| *port > 0).unwrap_or(10250),
                hostname: address("Hostname").unwrap_or_else(|| metadata.name.to_string()),
            }),
            condition: status.conditions.of(names::STALLED_CONDITION).cloned(),
            open_until: metadata.annotation(names::OPEN_UNTIL).and_then(|time| time.trim().parse().ok()),
        }
    }

    /// What the leader last wrote, and why.
    pub fn verdict(&self) -> Option<(Verdict, &str)> {
        let condition = self.condition.as_ref()?;
        Some((
            Verdict::named(&condition.reason)?,
            condition.message.trim_end_matches(HELD_OPEN).trim_end_matches(HELD_OPEN_BY_HAND),
        ))
    }

    pub fn is(&self, verdict: Verdict) -> bool {
        self.condition.as_ref().is_some_and(|condition| condition.reason == verdict.as_str())
    }

    /// Since when it has had its verdict.
    pub fn since(&self) -> Option<Moment> {
        self.condition.as_ref()?.last_transition_time
    }

    /// Until when an administrator holds it open, if that is still to come.
    pub fn held_open_until(&self, now: Moment) -> Option<Moment> {
        self.open_until.filter(|until| *until > now)
    }

    pub fn platform(&self) -> Platform<'_> {
        Platform { system: self.labels.text("kubernetes.io/os"), architecture: self.labels.text("kubernetes.io/arch") }
    }

    /// Only Linux has PSI. A node that does not say is asked.
    pub fn can_have_psi(&self) -> bool {
        self.platform().system.is_none_or(|system| system == "linux")
    }

    pub fn closing_taint(&self) -> Option<&Taint> {
        self.taints.iter().find(|taint| taint.key == names::STALLED_TAINT && taint.repels())
    }

    /// Whether it takes the same pods as `other`.
    pub fn offers_the_same(&self, other: &Self) -> bool {
        (&self.labels, &self.taints, &self.allocatable, self.schedulable)
            == (&other.labels, &other.taints, &other.allocatable, other.schedulable)
    }

    pub fn is_open(&self) -> bool {
        self.schedulable && self.closing_taint().is_none()
    }
}

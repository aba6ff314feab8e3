//! The WorkloadPolicy kind.

use std::num::NonZeroU32;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Name, kueue::KueueSettings, pod::ClaimRef, selector::Selector};

pub const MOST_LEVELS: usize = 8;

/// The defaults, and the objects that get them.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "stallgate.dev",
    version = "v1alpha1",
    kind = "WorkloadPolicy",
    category = "stallgate",
    status = "WorkloadPolicyStatus",
    doc = "Defaults for Jobs, Pods, Workloads and PodGroups. Of the policies that match, the first by name to set a field wins.",
    printcolumn = r#"{"name":"Gangs","type":"string","jsonPath":".spec.gang.jobs"}"#,
    printcolumn = r#"{"name":"Topology","type":"string","jsonPath":".spec.topologyKey"}"#,
    printcolumn = r#"{"name":"Priority","type":"string","jsonPath":".spec.priorityClassName"}"#,
    printcolumn = r#"{"name":"Warning","type":"string","jsonPath":".status.warnings[0]"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadPolicySpec {
    /// Which of the enabled namespaces it applies in. Empty selects all.
    pub namespace_selector: Selector,
    /// Selects on the Job, Pod, Workload or PodGroup. A group made for a Job goes by the Job, and a framework's gang by the labels of its objects and their pod templates together.
    pub selector: Selector,
    /// What becomes a gang.
    pub gang: GangDefaults,
    /// The node label whose value all members of a gang must share.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(max = 317),
        regex(pattern = r"^([a-z0-9][-a-z0-9.]*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$")
    )]
    #[schemars(with = "Option<String>")]
    pub topology_key: Option<Name>,
    /// Node labels, the tightest first. A gang goes to one domain of the first in which it fits now, and else anywhere that topologyKey allows.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Vec<String>>", length(max = MOST_LEVELS), inner(length(max = 317)))]
    pub preferred_topology_keys: Option<Vec<Name>>,
    /// Whether the scheduler preempts a native gang pod by pod, or whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disruption_mode: Option<Disruption>,
    /// For work that names no PriorityClass, or the global default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub priority_class_name: Option<String>,
    /// Claims to add, each from a template or an existing ResourceClaim.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub resource_claims: Option<Vec<ClaimDefault>>,
    /// Honours what tenants have written for Kueue: its queue and priority labels, its topology annotations and its pod groups. A suspended Job with its queue label is resumed as it is created. `{}` turns this on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kueue: Option<KueueSettings>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GangDefaults {
    /// Indexed makes a gang of each Indexed Job with parallelism == completions > 1 that nothing, or a CronJob, owns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jobs: Option<JobGangs>,
    /// For a Workload or PodGroup that gives no policy. Without it, such a group is basic.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 2_147_483_647), extend("format" = "int32"))]
    pub min_count: Option<NonZeroU32>,
    /// The frameworks whose pods become gangs. RayCluster covers RayJobs and RayServices too.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16))]
    pub frameworks: Option<Vec<GangFramework>>,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub enum GangFramework {
    All,
    JobSet,
    LeaderWorkerSet,
    PyTorchJob,
    MPIJob,
    TrainJob,
    RayCluster,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub enum JobGangs {
    None,
    Indexed,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
pub enum Disruption {
    Pod,
    Group,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.resourceClaimName) != has(self.resourceClaimTemplateName)",
    "message": ONE_SOURCE,
}]))]
pub struct ClaimDefault {
    /// The name by which containers refer to the claim.
    #[schemars(length(max = 63), regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    #[schemars(with = "String")]
    pub name: Name,
    /// An existing ResourceClaim in the workload's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub resource_claim_name: Option<Name>,
    /// A ResourceClaimTemplate in the workload's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub resource_claim_template_name: Option<Name>,
    /// Pod gives each pod a claim. Group gives all members one.
    #[serde(default)]
    pub scope: Scope,
    /// The containers that use it. The default is the first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub containers: Vec<String>,
}

pub const ONE_SOURCE: &str = "set exactly one of resourceClaimName and resourceClaimTemplateName";

impl ClaimDefault {
    pub fn reference(&self) -> ClaimRef {
        ClaimRef {
            name: self.name.clone(),
            resource_claim_name: self.resource_claim_name.clone(),
            resource_claim_template_name: self.resource_claim_template_name.clone(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub enum Scope {
    #[default]
    Pod,
    Group,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default)]
pub struct WorkloadPolicyStatus {
    /// What is wrong with this policy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

//! The fields of a Pod that decisions read. Nothing here is ever written back.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Name,
    labels::Labels,
    meta::{Condition, List, Meta, nullable},
    names,
    selector::Requirement,
    time::Moment,
};
use crate::resources::amounts::Amounts;

/// Also a Job's pod template.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Option<Meta>,
    #[serde(deserialize_with = "nullable")]
    pub spec: PodSpec,
    #[serde(deserialize_with = "nullable")]
    pub status: PodStatus,
}

impl Pod {
    pub fn meta(&self) -> &Meta {
        static NONE: std::sync::LazyLock<Meta> = std::sync::LazyLock::new(Meta::default);
        self.metadata.as_ref().unwrap_or_else(|| &NONE)
    }

    /// For a template that is judged as the pod that it will make.
    pub fn label_unless_set(&mut self, key: &str, value: &Name) {
        if self.meta().labels().get(key).is_none() {
            let labels = self.meta().labels().iter().cloned().chain([(key.into(), value.clone())]).collect();
            self.metadata.get_or_insert_default().labels = Some(labels);
        }
    }

    /// The position of our gate among the pod's.
    pub fn gate(&self) -> Option<usize> {
        self.spec.scheduling_gates.iter().flatten().position(|gate| &*gate.name == names::GATE)
    }

    pub fn group_name(&self) -> Option<&Name> {
        self.spec.scheduling_group.as_ref()?.pod_group_name.as_ref()
    }

    pub fn node_name(&self) -> Option<&Name> {
        self.spec.node_name.as_ref().filter(|name| !name.is_empty())
    }

    /// The API server's default policy is Always.
    pub fn runs_for_ever(&self) -> bool {
        !matches!(self.spec.restart_policy.as_deref(), Some("Never" | "OnFailure"))
    }

    /// The name and size of the pod's gang by label.
    pub fn gang(&self) -> Result<Option<(&Name, u32)>, String> {
        let Some(name) = self.meta().labels().get(names::GANG) else { return Ok(None) };
        match self.meta().annotation(names::GANG_SIZE).and_then(|size| size.parse().ok()) {
            Some(size @ 1..) => Ok(Some((name, size))),
            _ => Err(format!(
                "gang {name:?} has no usable size; set the annotation {} to its number of pods, such as \"4\"",
                names::GANG_SIZE
            )),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub containers: List<Container>,
    pub init_containers: List<Container>,
    #[serde(deserialize_with = "nullable")]
    pub resources: Resources,
    pub overhead: Amounts,
    pub resource_claims: List<ClaimRef>,
    pub scheduling_gates: Option<Vec<Gate>>,
    pub scheduling_group: Option<SchedulingGroup>,
    pub node_name: Option<Name>,
    pub node_selector: Option<Labels>,
    pub affinity: Option<Affinity>,
    pub tolerations: List<Toleration>,
    pub priority: Option<i32>,
    pub priority_class_name: Option<String>,
    pub restart_policy: Option<String>,
    pub active_deadline_seconds: Option<u64>,
    pub preemption_policy: Option<PreemptionPolicy>,
    pub termination_grace_period_seconds: Option<i64>,
    pub volumes: List<Volume>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
pub enum PreemptionPolicy {
    Never,
    #[serde(other)]
    PreemptLowerPriority,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub persistent_volume_claim: Option<VolumeClaim>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeClaim {
    pub claim_name: Name,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    #[serde(deserialize_with = "nullable")]
    pub resources: Resources,
    pub restart_policy: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub requests: Amounts,
    pub limits: Amounts,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Gate {
    pub name: Name,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SchedulingGroup {
    pub pod_group_name: Option<Name>,
}

/// An entry of `resourceClaims`, on a pod or a group, or of `resourceClaimStatuses`.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimRef {
    pub name: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_claim_name: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_claim_template_name: Option<Name>,
}

#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    pub node_affinity: Option<NodeAffinity>,
}

#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq)]
#[serde(default)]
pub struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<NodeTerms>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    pub preferred: Option<Vec<Preference>>,
}

/// A preferred term. We only add to the list, so nothing of one is read.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq)]
pub struct Preference {}

#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTerms {
    pub node_selector_terms: List<NodeTerm>,
}

#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTerm {
    pub match_expressions: List<Requirement>,
    pub match_fields: List<Requirement>,
}

impl NodeTerm {
    /// An empty term matches no node.
    pub fn matches(&self, name: &str, labels: &Labels) -> bool {
        self.match_expressions.len() + self.match_fields.len() > 0
            && self.match_expressions.iter().all(|requirement| requirement.holds(labels.text(&requirement.key)))
            && self.match_fields.iter().all(|requirement| requirement.holds(Some(name)))
    }
}

// A flavor has these too, and a release adds them to the pod.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[serde(default)]
pub struct Toleration {
    /// The taint's key. Without one, the operator must be Exists, and every taint is tolerated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// Equal or Exists. Unset is Equal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator: Option<String>,
    /// The taint's value, for Equal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    /// NoSchedule, PreferNoSchedule or NoExecute. Unset is all three.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effect: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    pub effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<Moment>,
}

impl Taint {
    pub fn repels(&self) -> bool {
        self.effect != "PreferNoSchedule"
    }

    pub fn is_ours(&self) -> bool {
        self.key == names::STALLED_TAINT || self.key == names::PRESSURED_TAINT
    }

    pub fn tolerated_by(&self, tolerations: &[Toleration]) -> bool {
        let any_or =
            |field: &Option<String>, ours: &str| field.as_deref().is_none_or(|text| text.is_empty() || text == ours);
        let ours = self.value.as_deref().unwrap_or_default();
        tolerations.iter().any(|toleration| {
            let theirs = toleration.value.as_deref().unwrap_or_default();
            let numbers = || Some((ours.parse::<i64>().ok()?, theirs.parse::<i64>().ok()?));
            any_or(&toleration.effect, &self.effect)
                && any_or(&toleration.key, &self.key)
                && match toleration.operator.as_deref() {
                    Some("Exists") => true,
                    Some("Gt") => numbers().is_some_and(|(taint, bound)| taint > bound),
                    Some("Lt") => numbers().is_some_and(|(taint, bound)| taint < bound),
                    _ => ours == theirs,
                }
        })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: Option<String>,
    pub conditions: List<Condition>,
    pub start_time: Option<Moment>,
    pub container_statuses: List<ContainerStatus>,
    pub init_container_statuses: List<ContainerStatus>,
    pub resources: Option<Resources>,
    pub allocated_resources: Amounts,
    pub resource_claim_statuses: List<ClaimRef>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    pub resources: Option<Resources>,
    pub allocated_resources: Amounts,
    pub state: Option<ContainerState>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    pub terminated: Option<Terminated>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Terminated {
    pub finished_at: Option<Moment>,
}

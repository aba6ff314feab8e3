//! The native workload API. This file is the only one that knows how its versions differ.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Name,
    meta::{List, nullable},
    pod::ClaimRef,
    workload_policy::Disruption,
};

pub const GROUP: &str = "scheduling.k8s.io";

/// A version of `scheduling.k8s.io` that has PodGroups. 1.35's `v1alpha1` has none.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Native {
    V1alpha2,
    V1alpha3,
    V1beta1,
}

impl Native {
    pub const BEST_FIRST: [Self; 3] = [Self::V1beta1, Self::V1alpha3, Self::V1alpha2];

    pub fn version(self) -> &'static str {
        match self {
            Self::V1alpha2 => "v1alpha2",
            Self::V1alpha3 => "v1alpha3",
            Self::V1beta1 => "v1beta1",
        }
    }

    pub fn from_version(version: &str) -> Option<Self> {
        Self::BEST_FIRST.into_iter().find(|native| native.version() == version)
    }

    /// From 1.37 the scheduler places no member of a group while another is gated.
    pub fn holds_whole_group(self) -> bool {
        self != Self::V1alpha2
    }

    /// The feature gate without which the API server drops a group's disruption mode and priority class.
    pub fn preemption_gate(self) -> &'static str {
        if self == Self::V1alpha2 { "WorkloadAwarePreemption" } else { "GenericWorkload" }
    }

    pub fn disruption(self, mode: Disruption) -> Value {
        match (self, mode) {
            (Self::V1alpha2, Disruption::Pod) => json!("Pod"),
            (Self::V1alpha2, Disruption::Group) => json!("PodGroup"),
            (_, Disruption::Pod) => json!({"single": {}}),
            (_, Disruption::Group) => json!({"all": {}}),
        }
    }

    /// The field of a PodGroup's spec that names its template, and its value.
    pub fn template_ref(self, workload: &str, template: &str) -> (&'static str, Value) {
        match self {
            Self::V1alpha2 => (
                "podGroupTemplateRef",
                json!({"workload": {"workloadName": workload, "podGroupTemplateName": template}}),
            ),
            _ => ("workloadRef", json!({"workloadName": workload, "templateName": template})),
        }
    }
}

/// A PodGroup's spec, a Workload's template or a Job's `scheduling`, in any version.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupSpec {
    pub name: Name,
    #[serde(deserialize_with = "nullable")]
    scheduling_policy: Policy,
    #[serde(deserialize_with = "nullable")]
    scheduling_constraints: Constraints,
    pub resource_claims: List<ClaimRef>,
    pub priority_class_name: Option<String>,
    disruption_mode: Value,
    #[serde(deserialize_with = "nullable")]
    pod_group_template_ref: Wrapped,
    workload_ref: Option<TemplateRef>,
}

impl GroupSpec {
    pub fn has_policy(&self) -> bool {
        self.scheduling_policy.basic.is_some() || self.is_gang()
    }

    pub fn is_gang(&self) -> bool {
        self.scheduling_policy.gang.is_some()
    }

    pub fn min_count(&self) -> Option<u32> {
        self.scheduling_policy.gang.as_ref()?.min_count.and_then(|n| u32::try_from(n).ok()).filter(|n| *n > 0)
    }

    pub fn topology_key(&self) -> Option<&Name> {
        self.scheduling_constraints.topology.first().map(|topology| &topology.key)
    }

    pub fn disruption(&self) -> Option<Disruption> {
        let is = |mode| Native::BEST_FIRST.iter().any(|native| native.disruption(mode) == self.disruption_mode);
        [Disruption::Pod, Disruption::Group].into_iter().find(|mode| is(*mode))
    }

    pub fn template_ref(&self) -> Option<&TemplateRef> {
        self.workload_ref.as_ref().or(self.pod_group_template_ref.workload.as_ref())
    }
}

/// `schedulingPolicy`: a gang of `min_count`, or basic.
pub fn policy(min_count: Option<u32>) -> Value {
    min_count.map_or_else(|| json!({"basic": {}}), |n| json!({"gang": {"minCount": n}}))
}

pub fn constraints(topology_key: &str) -> Value {
    json!({"topology": [{"key": topology_key}]})
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
struct Policy {
    basic: Option<Basic>,
    gang: Option<Gang>,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
struct Basic {}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
struct Gang {
    min_count: Option<i64>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
struct Constraints {
    topology: List<Topology>,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
struct Topology {
    key: Name,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
struct Wrapped {
    workload: Option<TemplateRef>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct TemplateRef {
    pub workload_name: Name,
    #[serde(alias = "podGroupTemplateName")]
    pub template_name: Name,
}

/// A Workload's spec, or one of its composite templates.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Templates {
    pod_group_templates: List<GroupSpec>,
    composite_pod_group_templates: List<Templates>,
}

impl Templates {
    /// Every PodGroup template at any depth, with its JSON Pointer under `path`.
    pub fn all(&self, path: &str) -> Vec<(String, &GroupSpec)> {
        let own = self
            .pod_group_templates
            .iter()
            .enumerate()
            .map(|(i, spec)| (format!("{path}/podGroupTemplates/{i}"), spec));
        let composites = self.composite_pod_group_templates.iter().enumerate();
        own.chain(composites.flat_map(|(i, inner)| inner.all(&format!("{path}/compositePodGroupTemplates/{i}"))))
            .collect()
    }

    /// The template called `name`, or the first.
    pub fn find(&self, name: Option<&str>) -> Option<&GroupSpec> {
        self.all("").into_iter().map(|(_, spec)| spec).find(|spec| name.is_none_or(|name| *spec.name == *name))
    }
}

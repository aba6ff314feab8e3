//! The labels and annotations that tenants write for Kueue, and the part of a WorkloadPolicy that honours them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Name, labels::Labels, workload_policy::MOST_LEVELS};

pub const QUEUE: &str = "kueue.x-k8s.io/queue-name";
pub const PRIORITY_CLASS: &str = "kueue.x-k8s.io/priority-class";
pub const POD_GROUP: &str = "kueue.x-k8s.io/pod-group-name";
pub const RUN_TIME: &str = "kueue.x-k8s.io/max-exec-time-seconds";

/// An annotation of a Job that can make do with fewer pods.
pub const MIN_PARALLELISM: &str = "kueue.x-k8s.io/job-min-parallelism";

/// The rest are annotations of pods, and all of them begin with this.
pub const POD_ANNOTATIONS: &str = "kueue.x-k8s.io/pod";
pub const POD_GROUP_SIZE: &str = "kueue.x-k8s.io/pod-group-total-count";
pub const REQUIRED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-required-topology";
pub const PREFERRED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-preferred-topology";
pub const SLICE_TOPOLOGY: &str = "kueue.x-k8s.io/podset-slice-required-topology";
pub const SLICE_TOPOLOGIES: &str = "kueue.x-k8s.io/podset-slice-required-topology-constraints";

pub const MOST_TOPOLOGIES: usize = 64;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default)]
pub struct KueueSettings {
    /// Kueue's Topologies. A gang that fits no domain of its preferred level tries the wider levels of the first one that has that level.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_TOPOLOGIES))]
    pub topologies: Vec<Topology>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Topology {
    /// Node labels, the widest first, as Kueue lists them.
    #[schemars(length(max = 16), inner(length(max = 317)))]
    pub levels: Vec<String>,
}

impl KueueSettings {
    /// The level and those above it, the tightest first.
    pub fn levels_from<'a>(&'a self, level: &'a str) -> Vec<&'a str> {
        let above =
            |topology: &'a Topology| Some(&topology.levels[..topology.levels.iter().position(|it| it == level)?]);
        let above = self.topologies.iter().find_map(above).unwrap_or_default();
        [level].into_iter().chain(above.iter().rev().map(String::as_str)).take(MOST_LEVELS).collect()
    }
}

/// The two labels that hold for all that an object owns.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OwnerLabels {
    pub queue: Option<Name>,
    pub priority_class: Option<Name>,
}

impl OwnerLabels {
    pub fn of(labels: &Labels) -> Self {
        let label = |key| labels.get(key).filter(|value| !value.is_empty()).cloned();
        Self { queue: label(QUEUE), priority_class: label(PRIORITY_CLASS) }
    }
}

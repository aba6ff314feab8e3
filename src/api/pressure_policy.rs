//! The PressurePolicy kind.

use std::{borrow::Cow, fmt};

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{
    Name,
    selector::NodeSelector,
    time::{Moment, Span},
};

/// When a node counts as stalled or pressured, and what is then done about it.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "stallgate.dev",
    version = "v1alpha1",
    kind = "PressurePolicy",
    category = "stallgate",
    status = "PressurePolicyStatus",
    doc = "Keeps pods off nodes under pressure. A node follows the first policy by name that selects it.",
    printcolumn = r#"{"name":"Mode","type":"string","jsonPath":".spec.mode"}"#,
    printcolumn = r#"{"name":"Nodes","type":"integer","jsonPath":".status.nodes"}"#,
    printcolumn = r#"{"name":"Pressured","type":"integer","jsonPath":".status.pressured"}"#,
    printcolumn = r#"{"name":"Stalled","type":"integer","jsonPath":".status.stalled"}"#,
    printcolumn = r#"{"name":"Closed","type":"integer","jsonPath":".status.closed"}"#,
    printcolumn = r#"{"name":"Unknown","type":"integer","jsonPath":".status.unknown"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(default, rename_all = "camelCase")]
pub struct PressurePolicySpec {
    /// The nodes that it governs: a label selector, or plain labels. Empty selects all.
    pub node_selector: NodeSelector,
    /// Audit only reports. Prefer also taints softly. Enforce also closes stalled nodes.
    pub mode: Mode,
    /// When a node is Stalled.
    pub gate: Gate,
    /// How nodes are ranked, and when one is Pressured.
    pub score: Score,
    /// Evicts the pod that causes a shortage of memory. Unset evicts nothing. Outside Enforce it only reports.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub relief: Option<Relief>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Relief {
    /// How long a node must have been Stalled, and how long it gets to recover after an eviction.
    pub after: Span,
    /// No pod is evicted while the whole cluster has had this many such evictions in the last hour.
    #[schemars(range(max = MOST_EVICTIONS))]
    pub max_per_hour: u64,
}

impl Default for Relief {
    fn default() -> Self {
        Self { after: Span::seconds(120), max_per_hour: 6 }
    }
}

/// How many stalls and evictions a status keeps.
pub const MOST_STALLS: usize = 100;
pub const MOST_EVICTIONS: usize = 200;

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub enum Mode {
    #[default]
    Audit,
    Prefer,
    Enforce,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Gate {
    /// Percent of time in full stall above which a resource counts. One that is left out never does.
    pub full: Thresholds,
    /// Which of the kernel's averages is read.
    pub window: Window,
    /// Above the threshold on every sample for this long closes a node.
    pub grace: Span,
    /// At or under 40% of the threshold for this long reopens it.
    pub clear_after: Span,
    /// A container that thrashes at its own memory limit is not a shortage of the node.
    pub ignore_self_inflicted: bool,
    /// The most nodes of this policy that are closed at once: a percentage, rounded up, or a number.
    pub max_closed: Portion,
}

impl Default for Gate {
    fn default() -> Self {
        Self {
            full: Thresholds { cpu: None, memory: Some(Percent(5.0)), io: None, corroborate: true },
            window: Window::Avg10,
            grace: Span::seconds(60),
            clear_after: Span::seconds(30),
            ignore_self_inflicted: true,
            max_closed: Portion::Percent(50),
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Thresholds {
    /// Current kernels always report zero here for a whole node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Percent>,
    /// Real shortages read 9 to 19.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Percent>,
    /// One synchronous writer can take this to 90.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub io: Option<Percent>,
    /// Holds the memory reading against the other readings, so that streaming through files does not count as a shortage.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub corroborate: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Window {
    Avg10,
    Avg60,
    Avg300,
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Avg10 => "avg10",
            Self::Avg60 => "avg60",
            Self::Avg300 => "avg300",
        })
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Score {
    /// A node's pressure is the largest of its some.avg60 readings, each times its weight.
    pub weights: Weights,
    /// Pressured above this. The score falls from 10 at no pressure to 0 at twice this.
    pub avoid_above: Percent,
}

impl Default for Score {
    fn default() -> Self {
        Self { weights: Weights::default(), avoid_above: Percent(15.0) }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default)]
pub struct Weights {
    /// Fades in between 40% and 70% CPU use.
    pub cpu: Percent,
    /// Self-inflicted pressure is left out.
    pub memory: Percent,
    /// At 0, and with no io threshold, kubelets are asked for their shorter Summary.
    pub io: Percent,
}

impl Default for Weights {
    fn default() -> Self {
        Self { cpu: Percent(1.0), memory: Percent(1.0), io: Percent(0.5) }
    }
}

/// A number from 0 to 100.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(try_from = "f64")]
pub struct Percent(pub f64);

impl TryFrom<f64> for Percent {
    type Error = String;

    fn try_from(value: f64) -> Result<Self, String> {
        if (0.0..=100.0).contains(&value) { Ok(Self(value)) } else { Err(format!("{value} is not between 0 and 100")) }
    }
}

impl JsonSchema for Percent {
    fn schema_name() -> Cow<'static, str> {
        "Percent".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "number", "minimum": 0, "maximum": 100})
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(try_from = "serde_json::Value", into = "serde_json::Value")]
pub enum Portion {
    Percent(usize),
    Count(usize),
}

impl Portion {
    pub fn of(self, total: usize) -> usize {
        match self {
            Self::Percent(percent) => (total * percent).div_ceil(100),
            Self::Count(count) => count,
        }
    }
}

impl TryFrom<serde_json::Value> for Portion {
    type Error = &'static str;

    fn try_from(value: serde_json::Value) -> Result<Self, Self::Error> {
        let count = value.as_u64().and_then(|n| usize::try_from(n).ok()).map(Self::Count);
        let percent = || value.as_str()?.strip_suffix('%')?.parse().ok().filter(|n| *n <= 100).map(Self::Percent);
        count.or_else(percent).ok_or("write a percentage such as 50%, or a number of nodes")
    }
}

impl From<Portion> for serde_json::Value {
    fn from(portion: Portion) -> Self {
        match portion {
            Portion::Percent(percent) => format!("{percent}%").into(),
            Portion::Count(count) => count.into(),
        }
    }
}

impl JsonSchema for Portion {
    fn schema_name() -> Cow<'static, str> {
        "Portion".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true, "pattern": "^(100|[0-9]{1,2})%$", "minimum": 0})
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PressurePolicyStatus {
    /// Nodes that follow this policy.
    pub nodes: u64,
    /// Nodes that are Calm.
    pub calm: u64,
    /// Nodes that are Pressured.
    pub pressured: u64,
    /// Nodes that are Stalled, whether closed or not.
    pub stalled: u64,
    /// Nodes with no usable reading.
    pub unknown: u64,
    /// Stalled nodes that are closed to new pods.
    pub closed: u64,
    /// How often a node has become Stalled.
    pub stalls: u64,
    /// The total length of the stalls that have ended.
    pub stalled_seconds: u64,
    /// What is wrong with this policy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The last 100 stalls, the oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Stall>,
    /// The pods that relief has evicted in the last day, the oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub evictions: Vec<Eviction>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Stall {
    /// The node that stalled.
    #[schemars(with = "String")]
    pub node: Name,
    /// When it became Stalled.
    pub from: Moment,
    /// When that ended. Absent while it lasts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Moment>,
    /// The reading, and the threshold that it passed.
    pub reason: String,
    /// The pods that were furthest over their memory requests, the likeliest cause first.
    #[serde(default)]
    pub causes: Vec<Cause>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cause {
    /// The pod, as namespace/name.
    pub pod: String,
    /// The memory that it asked for.
    pub requested_bytes: u64,
    /// Its working set.
    pub used_bytes: u64,
}

impl Cause {
    pub fn excess(&self) -> u64 {
        self.used_bytes.saturating_sub(self.requested_bytes)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (pod, used) = (&self.pod, self.used_bytes >> 20);
        match self.requested_bytes {
            0 => write!(f, "pod {pod} asked for no memory and uses {used}Mi"),
            requested => write!(f, "pod {pod} asked for {}Mi and uses {used}Mi", requested >> 20),
        }
    }
}

#[derive(Clone, Debug, Deserialize, Eq, JsonSchema, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Eviction {
    /// When it was evicted.
    pub at: Moment,
    /// The node that it was evicted from.
    #[schemars(with = "String")]
    pub node: Name,
    /// The pod, as namespace/name.
    pub pod: String,
    /// Its namespace, and its Deployment or else its owner's uid.
    pub workload: String,
}

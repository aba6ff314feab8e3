//! The Pool kind.

use std::fmt;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Name,
    flavor::{Flavor, FlavorUsage, MOST_FLAVORS, disjoint, named_once},
    history::{Departed, History},
    queue::{Budget, MOST_KEYS, MOST_WEIGHT, QueueSpec, Readiness, Spending, above_zero, positive},
    selector::{NodeSelector, Selector},
    time::Span,
};
use crate::resources::{amounts::Amounts, limits::Quota};

pub const PARENT_RULE: &str = "!has(self.spec.parent) || self.spec.parent != self.metadata.name";
pub const OWN_PARENT: &str = "a Pool cannot be its own parent; name another Pool, or take out spec.parent";

/// What the queues share, and whether borrowed room is taken back.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "stallgate.dev",
    version = "v1alpha1",
    kind = "Pool",
    category = "stallgate",
    status = "PoolStatus",
    doc = "A cap that several Queues share.",
    validation = Rule::new(PARENT_RULE).message(OWN_PARENT),
    printcolumn = r#"{"name":"Usage","type":"string","jsonPath":".status.usage"}"#,
    printcolumn = r#"{"name":"Running","type":"integer","jsonPath":".status.running"}"#,
    printcolumn = r#"{"name":"Waiting","type":"integer","jsonPath":".status.waiting"}"#,
    printcolumn = r#"{"name":"Reclaim","type":"string","jsonPath":".spec.reclaimAfter"}"#,
    printcolumn = r#"{"name":"Parent","type":"string","jsonPath":".spec.parent","priority":1}"#,
    printcolumn = r#"{"name":"Warning","type":"string","jsonPath":".status.warnings[0]","priority":1}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("anyOf" = [
    {"required": ["capacity"]}, {"required": ["nodeSelector"]}, {"required": ["flavors"]}, {"required": ["parent"]},
]))]
pub struct PoolSpec {
    /// A fixed cap, in the keys of a Queue's quota.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("maxProperties" = MOST_KEYS))]
    pub capacity: Option<Quota>,
    /// A live cap: what these nodes have free while ready, not cordoned and not closed. Also confines the pool's pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<NodeSelector>,
    /// The kinds of node that it has, in the order in which they are tried. No node may match two of them. Unset takes those of the nearest pool above it that has any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_FLAVORS), extend("x-kubernetes-validations" = [named_once(), disjoint()]))]
    pub flavors: Vec<Flavor>,
    /// The Pool that this one is a part of. Its usage also counts there, and pools with one parent lend to each other first.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", length(min = 1, max = 253))]
    pub parent: Option<Name>,
    /// The part of its parent that this pool gets first, and may reclaim.
    #[serde(skip_serializing_if = "Quota::is_empty")]
    #[schemars(extend("maxProperties" = MOST_KEYS))]
    pub guaranteed: Quota,
    /// Its share of a busy parent, relative to the parent's other pools and queues. Unset is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("maximum" = MOST_WEIGHT, "x-kubernetes-validations" = [above_zero()]))]
    pub weight: Option<f64>,
    /// In its parent, pools and queues of higher priority are served first. Unset is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<i32>,
    /// Work within its queue's guarantee takes borrowed room back after waiting this long. Unset never does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reclaim_after: Option<Span>,
    /// Who may take borrowed room back: a queue that is within its guarantee, or also one that is under its weighted share. Unset is Guarantee.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reclaim_for: Option<ReclaimFor>,
    /// Work that has run for less than this is never stopped to make room for other work. Unset protects none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_run_time: Option<Span>,
    /// Also take back pods that no controller would recreate.
    pub reclaim_bare_pods: bool,
    /// Caps the grace period of a pod that is taken back. Unset is 10m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_victim_grace: Option<Span>,
    /// A PodDisruptionBudget yields to guaranteed work that has waited this long. Unset never overrides one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub override_disruption_budgets_after: Option<Span>,
    /// Which pods are steered to partly used nodes, so that whole nodes stay free. Unset is Devices.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pack: Option<Pack>,
    /// An autoscaler adds nodes, so a pod of high priority, or a gang with a topology, is released even if no node has room for it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub elastic: bool,
    /// The longest that pressure holds guaranteed work back, unless the pool's own batch work causes it. Unset is 15m. With 0s, pressure holds no work back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_pressure_wait: Option<Span>,
    /// Orders queues by their past usage, which counts half as much after this long. Unset goes by what they hold now.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [positive()]))]
    pub usage_half_life: Option<Span>,
    /// An enabled namespace that matches, and has no Queue, is given defaultQueue in this pool. Unset matches none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<Selector>,
    /// The spec of the Queue `default` that such a namespace gets. Its pool is always this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_queue: Option<QueueSpec>,
    /// Room that is never lent. It is kept for work within its guarantee, and for pods outside the pool.
    #[serde(skip_serializing_if = "Quota::is_empty")]
    #[schemars(extend("maxProperties" = MOST_KEYS))]
    pub headroom: Quota,
    /// The resource-hours that all its queues together may use in a period.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Budget>,
}

impl PoolSpec {
    /// Whether it says what bounds it, as the schema's `anyOf` asks.
    pub fn is_bounded(&self) -> bool {
        self.capacity.is_some() || self.node_selector.is_some() || !self.flavors.is_empty() || self.parent.is_some()
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum ReclaimFor {
    #[default]
    Guarantee,
    FairShare,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum Pack {
    #[default]
    Devices,
    All,
    None,
}

pub const MAX_VICTIM_GRACE: Span = Span::seconds(10 * 60);

pub const MAX_PRESSURE_WAIT: Span = Span::seconds(15 * 60);

pub const NEEDS_A_CAP: &str = "set capacity, nodeSelector, flavors or parent; nodeSelector: {} selects every node";

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolStatus {
    /// The generation of the spec that this status is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Ready is True while it is in force.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Readiness>,
    /// The cap now: the lower of the fixed and the live one.
    pub capacity: Amounts,
    /// What its queues are charged. Includes pods on nodes that have closed.
    pub used: Amounts,
    /// The same against the capacity, as one line.
    pub usage: String,
    /// What its queues are charged in each flavor.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub flavors: Vec<FlavorUsage>,
    /// Pods that are charged.
    pub running: u64,
    /// Pods that wait.
    pub waiting: u64,
    /// Selected nodes that count now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_nodes: Option<u64>,
    /// Selected nodes that are closed, cordoned or not ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub closed_nodes: Option<u64>,
    /// Its queues with the largest shares, 50 at most.
    pub queues: Vec<Member>,
    /// The namespaces that take its room from outside it, 10 at most.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outside: Vec<Outsider>,
    /// How much of its budget is spent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Spending>,
    /// The resource-hours of all its queues together, those that are gone included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<History>,
    /// The resource-hours of each Queue that has been deleted. `stallgate usage` shows them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub departed: Vec<Departed>,
    /// What is wrong with this pool, and the fix.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Member {
    /// The queue, as namespace/name.
    pub queue: String,
    /// Its dominant share, in percent.
    pub share: u64,
    /// Its pods that wait.
    pub waiting: u64,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Outsider {
    /// Its name.
    pub namespace: String,
    /// The requests of its pods.
    pub used: Amounts,
}

impl fmt::Display for Outsider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "namespace {} ({})", self.namespace, self.used)
    }
}

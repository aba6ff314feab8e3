//! The Queue kind.

use std::borrow::Cow;

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{
    Name,
    calendar::Period,
    flavor::{FlavorQuota, FlavorUsage, MOST_FLAVORS, named_once},
    history::{History, Hours},
    selector::Selector,
    time::{Moment, Span},
};
use crate::resources::{amounts::Amounts, limits::Quota};

pub const LONGEST_NAME: usize = 63;
/// It spares a Queue that is stored already.
const NAME_RULE: &str = "oldSelf.hasValue() || size(self.metadata.name) <= 63";
pub const NAME_TOO_LONG: &str = "a Queue's name goes into a label of its pods, so it may have at most 63 characters";
/// It is a rule of the whole object, since a Pool's `defaultQueue` has the same spec and names no pool.
pub const POOLED_RULE: &str = "!has(self.spec.flavors) || size(self.spec.flavors) == 0 || has(self.spec.pool)";
pub const FLAVORS_NEED_A_POOL: &str = "flavors are defined by a Pool; set spec.pool, or take out spec.flavors";
/// Of a quota, a guarantee or a capacity.
pub const MOST_KEYS: usize = 256;
pub const MOST_BUDGET_KEYS: usize = 16;
pub const MOST_WEIGHT: u32 = 1_000_000;
const LABEL_KEY_RULE: &str = "!format.qualifiedName().validate(self).hasValue()";
const NOT_A_LABEL_KEY: &str = "must be a label key, such as user or example.com/owner: at most 63 letters, digits, '-', '_' and '.', \
                               after an optional domain and '/'";

/// How much may run at once, and how the rest waits.
#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "stallgate.dev",
    version = "v1alpha1",
    kind = "Queue",
    namespaced,
    category = "stallgate",
    status = "QueueStatus",
    doc = "A quota for a namespace's pods. What does not fit waits its turn.",
    validation = Rule::new(NAME_RULE).message(NAME_TOO_LONG).optional_old_self(true),
    validation = Rule::new(POOLED_RULE).message(FLAVORS_NEED_A_POOL),
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".spec.state"}"#,
    printcolumn = r#"{"name":"Running","type":"integer","jsonPath":".status.running"}"#,
    printcolumn = r#"{"name":"Waiting","type":"integer","jsonPath":".status.waiting"}"#,
    printcolumn = r#"{"name":"Usage","type":"string","jsonPath":".status.usage"}"#,
    printcolumn = r#"{"name":"Pool","type":"string","jsonPath":".spec.pool"}"#,
    printcolumn = r#"{"name":"Head","type":"string","jsonPath":".status.head.name","priority":1}"#,
    printcolumn = r#"{"name":"Warning","type":"string","jsonPath":".status.warnings[0]","priority":1}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(default, rename_all = "camelCase")]
pub struct QueueSpec {
    /// The pods that must use this queue, whatever their label says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<Selector>,
    /// ResourceQuota's keys: cpu, memory, limits.cpu, pods, nvidia.com/gpu, a device class. Unset is unlimited.
    #[serde(skip_serializing_if = "Quota::is_empty")]
    #[schemars(extend("maxProperties" = MOST_KEYS))]
    pub quota: Quota,
    /// Paused releases nothing. Closed takes nothing new.
    pub state: QueueState,
    /// Smaller work may pass a blocked head until the head has waited this long.
    pub overtake_for: Span,
    /// Takes a pod that leaves a capped cpu or memory request or limit unset, and counts that as zero. Unset refuses such a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_unset_requests: Option<bool>,
    /// The most pods that may wait. More are refused.
    #[schemars(range(min = 1, max = 2_147_483_647), extend("format" = "int32"))]
    pub max_waiting: u32,
    /// A pod that has waited this long fails. Skips pods with restartPolicy Always.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [positive()]))]
    pub max_wait: Option<Span>,
    /// Caps each pod's activeDeadlineSeconds. Skips pods with restartPolicy Always.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [positive()]))]
    pub max_run_time: Option<Span>,
    /// How long released work has to be placed, and a gang that has lost a member has to be whole again.
    #[schemars(extend("x-kubernetes-validations" = [positive()]))]
    pub start_timeout: Span,
    /// The Pool whose capacity this queue shares.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    #[schemars(with = "Option<String>")]
    pub pool: Option<Name>,
    /// The part of the pool that this queue gets first, and may reclaim.
    #[serde(skip_serializing_if = "Quota::is_empty")]
    #[schemars(extend("maxProperties" = MOST_KEYS))]
    pub guaranteed: Quota,
    /// The flavors of its pool that it may use, in the order in which they are tried. Unset is all of them, in the pool's order. The queue's quota and guarantee stay totals over all flavors.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_FLAVORS), extend("x-kubernetes-validations" = [named_once()]))]
    pub flavors: Vec<FlavorQuota>,
    /// The most of its idle guarantee that other queues may borrow. For a key that is left out, they may borrow all of it.
    #[serde(skip_serializing_if = "Quota::is_empty")]
    #[schemars(extend("maxProperties" = MOST_KEYS))]
    pub lendable: Quota,
    /// Work that has waited this long stops running pods of lower priority in this queue, to make room. Unset never does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preempt_after: Option<Span>,
    /// Its share of a busy pool, relative to the other queues.
    #[schemars(extend("maximum" = MOST_WEIGHT, "x-kubernetes-validations" = [above_zero()]))]
    pub weight: f64,
    /// In a pool, queues of higher priority are served first.
    pub priority: i32,
    /// The most of its quota or pool that launchers, such as Spark drivers, hold together. Unset is 50%, or 100% with a selector.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launcher_share: Option<Share>,
    /// How far over the quota a pod may go that replaces a running pod of its own workload, as in a rollout.
    #[serde(skip_serializing_if = "Quota::is_empty")]
    #[schemars(extend("maxProperties" = MOST_KEYS))]
    pub surge: Quota,
    /// Which work may use room that is reserved for a head: what will end in time by its deadline or its like's past runs, by its deadline alone, or none.
    pub backfill: Backfill,
    /// The resource-hours that it may use in a period. Once they are spent, new work waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Budget>,
    /// A label key, such as user. Within a priority, the value that holds least goes next.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", length(max = 317))]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": LABEL_KEY_RULE, "message": NOT_A_LABEL_KEY}]))]
    pub share_by: Option<Name>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum Backfill {
    Learned,
    Deadlines,
    None,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Budget {
    /// By the UTC calendar. A week begins on Monday.
    pub per: Period,
    /// Hours of each resource, in the keys of a quota: 8 GPUs for 2 hours spend 16.
    #[schemars(extend("minProperties" = 1, "maxProperties" = MOST_BUDGET_KEYS))]
    pub hours: Quota,
}

impl QueueSpec {
    /// A selector can give launchers a queue to themselves, so then all of it is theirs.
    pub fn launcher_percent(&self) -> u32 {
        let unset = if self.selector.is_some() { 100 } else { 50 };
        self.launcher_share.map_or(unset, |share| share.0)
    }

    /// The `activeDeadlineSeconds` that a batch pod must be given, if its `own` are not within `maxRunTime`.
    pub fn deadline_instead_of(&self, own: Option<u64>) -> Option<u64> {
        let seconds = u64::try_from(self.max_run_time?.0.as_millis().div_ceil(1000)).unwrap_or(u64::MAX);
        Some(seconds.clamp(1, i32::MAX.unsigned_abs().into())).filter(|most| own.is_none_or(|own| own > *most))
    }
}

/// A whole percentage, written `50%` or `50`.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(try_from = "serde_json::Value", into = "String")]
pub struct Share(u32);

impl TryFrom<serde_json::Value> for Share {
    type Error = &'static str;

    fn try_from(value: serde_json::Value) -> Result<Self, Self::Error> {
        let number = value.as_u64().and_then(|number| u32::try_from(number).ok());
        let percent = number.or_else(|| value.as_str()?.strip_suffix('%')?.parse().ok());
        percent.filter(|percent| *percent <= 100).map(Self).ok_or("write a percentage from 0% to 100%, such as 50%")
    }
}

impl From<Share> for String {
    fn from(share: Share) -> Self {
        format!("{}%", share.0)
    }
}

impl JsonSchema for Share {
    fn schema_name() -> Cow<'static, str> {
        "Share".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true, "pattern": "^(100|[0-9]{1,2})%$", "minimum": 0, "maximum": 100})
    }
}

pub const START_TIMEOUT: Span = Span::seconds(15 * 60);

pub(super) fn positive() -> serde_json::Value {
    serde_json::json!({"rule": "duration(self) > duration('0s')", "message": "must be longer than 0s"})
}

pub(super) fn above_zero() -> serde_json::Value {
    serde_json::json!({"rule": "self > 0.0", "message": "must be more than 0"})
}

impl Default for QueueSpec {
    fn default() -> Self {
        Self {
            selector: None,
            quota: Quota::new(),
            state: QueueState::Open,
            overtake_for: Span::seconds(5 * 60),
            max_waiting: 10_000,
            max_wait: None,
            max_run_time: None,
            start_timeout: START_TIMEOUT,
            pool: None,
            guaranteed: Quota::new(),
            flavors: Vec::new(),
            lendable: Quota::new(),
            preempt_after: None,
            allow_unset_requests: None,
            weight: 1.0,
            priority: 0,
            launcher_share: None,
            surge: Quota::new(),
            backfill: Backfill::Learned,
            budget: None,
            share_by: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub enum QueueState {
    Open,
    Paused,
    Closed,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QueueStatus {
    /// The generation of the spec that this status is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Ready is True while it is in force.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Readiness>,
    /// What its released pods and their devices are charged.
    pub used: Amounts,
    /// The same against the quota, as one line.
    pub usage: String,
    /// What it is charged in each flavor.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub flavors: Vec<FlavorUsage>,
    /// Pods that are charged.
    pub running: u64,
    /// Pods that wait.
    pub waiting: u64,
    /// The unit that is next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub head: Option<Head>,
    /// When the first 10 units of its line are expected to start.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub forecasts: Vec<Expected>,
    /// How much of its budget is spent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Spending>,
    /// Its resource-hours by day, for 13 months. `stallgate usage` shows them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<History>,
    /// The last runs of each kind of work, from which run times are guessed. 256 kinds at most.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub run_times: Vec<Runs>,
    /// The last releases, 50 at most.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recent: Option<Recent>,
    /// Its dominant share of the pool, in percent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share: Option<u64>,
    /// What its pool has free. Given while work waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool_free: Option<Amounts>,
    /// In an audit namespace: how many pods have arrived that did not fit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub would_have_waited: Option<u64>,
    /// In an audit namespace: for how long in all it has been over its quota, counted each time that ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub over_quota_seconds: Option<u64>,
    /// The last 50 workloads whose pods stallgate has stopped, the oldest first. `stallgate why` shows them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taken_back: Vec<TakenBack>,
    /// In a best-effort namespace: how many of its running pods started without queueing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bypassed: Option<u64>,
    /// The workloads whose next pod it would refuse, 50 at most.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub would_refuse: Vec<WouldRefuse>,
    /// How many pods and Jobs it has refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused: Option<u64>,
    /// When it last did, to within a few seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_refusal: Option<Moment>,
    /// What is wrong with this queue, and the fix.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Head {
    /// The pod, or the gang.
    pub name: String,
    /// When it arrived.
    pub since: Moment,
    /// Why it waits, as one word.
    pub reason: String,
    /// Why it waits, with figures.
    pub message: String,
    /// Waiting alone will not start it, so someone has to act.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub blocked: bool,
    /// When it is expected to start, if that can be told.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_start: Option<Moment>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Readiness {
    /// Ready.
    #[serde(rename = "type")]
    pub kind: String,
    /// True or False.
    pub status: String,
    /// Why, as one word.
    pub reason: String,
    /// Why, in full.
    pub message: String,
    /// The generation that it is about.
    pub observed_generation: i64,
    /// When its status last changed.
    pub last_transition_time: Moment,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct WouldRefuse {
    /// Such as deployment/web.
    pub workload: String,
    /// Why, and the fix.
    pub message: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Expected {
    /// The pod, or one member of the gang.
    pub pod: String,
    /// When it is expected to start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<Moment>,
    /// What that rests on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub basis: Option<Basis>,
    /// Why no start can be told.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// It would not fit even with nothing else running, so it is ahead of nobody.
    #[serde(default, rename = "neverFits", skip_serializing_if = "std::ops::Not::not")]
    pub never_fits: bool,
}

/// How many entries a status keeps.
pub const MOST_TAKEN_BACK: usize = 50;

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct TakenBack {
    /// Such as job/build.
    pub work: String,
    /// What tells it from other work of that name: mostly its uid.
    pub workload: String,
    /// Why, as in the Events of its pods.
    pub reason: String,
    /// How often. Pods that are stopped together count once.
    pub times: u64,
    /// When it last happened.
    pub last: Moment,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Basis {
    Deadlines,
    History,
    Reclaim,
}

impl Basis {
    pub fn words(self) -> &'static str {
        match self {
            Self::Deadlines => "going by deadlines",
            Self::History => "going by the history of run times",
            Self::Reclaim => "when borrowed room is reclaimed for it",
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Spending {
    /// The hours of each resource in the present period.
    pub spent: Hours,
    /// When the next period begins.
    pub renews: Moment,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Runs {
    /// A Job, a CronJob, a task, a user, or the whole queue.
    pub like: String,
    /// How long each of its last 5 runs took.
    pub seconds: Vec<u64>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Recent {
    /// The median of their waits.
    pub median_wait: Span,
    /// The longest of their waits.
    pub longest_wait: Span,
    /// The mean time between releases of work that had to wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pace: Option<Span>,
    /// When the last one was.
    pub last_release: Moment,
}

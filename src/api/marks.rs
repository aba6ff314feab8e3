//! The JSON that we keep in a Job's annotations. Stored marks must stay readable: add only optional fields.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Name, meta::Meta, pod::ClaimRef, time::Moment, workload_policy::Disruption};

/// What the leader makes for a Job: a PodGroup, or shared ResourceClaims where there are no PodGroups.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupPlan {
    pub name: Name,
    /// The Job's name at admission. A copy under another name needs a group of its own.
    pub job: Name,
    /// A digest of the Job's `managedFields` at admission. A copy that keeps the name has another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub submission: Option<Name>,
    pub native: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_count: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology_key: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disruption_mode: Option<Disruption>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority_class_name: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub claims: Vec<ClaimRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<Name>,
}

impl GroupPlan {
    /// The name of the ResourceClaim that the members share as `claim`.
    pub fn shared_claim(&self, claim: &str) -> Name {
        format!("{}-{claim}", self.name).into()
    }
}

/// Why work was taken back, and on what terms it returns.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Requeue {
    pub queue: Name,
    /// The arrival that its new pods inherit.
    pub place: Moment,
    /// When it was suspended, or, once resumed, when that was.
    pub at: Moment,
    /// The Job's generation after our suspension.
    pub generation: i64,
    /// Its pods return one by one.
    pub piecemeal: bool,
    /// How often it has missed its `startTimeout`.
    pub attempts: u32,
    pub not_before: Moment,
    /// Topology domains in which it did not start.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub avoid: Vec<Name>,
    /// Flavors in which it did not start, the latest last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed_flavors: Vec<Name>,
}

impl Requeue {
    /// Whether a suspension at this generation is still ours. After two more, someone may have resumed and suspended the Job.
    pub fn still_suspends(&self, generation: i64) -> bool {
        generation <= self.generation.saturating_add(1)
    }

    /// Whether its queue's guarantee is kept until its pods are back. A Job that backs off could not use the room.
    pub fn keeps_guarantee(&self) -> bool {
        self.piecemeal && self.not_before <= self.at
    }
}

/// A mark that cannot be read counts as absent.
pub fn read<T: DeserializeOwned>(meta: &Meta, key: &str) -> Option<T> {
    serde_json::from_str(meta.annotation(key)?).ok()
}

pub fn text(mark: &impl Serialize) -> String {
    serde_json::json!(mark).to_string()
}

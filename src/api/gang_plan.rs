//! What the members of a framework's gang say of the whole. It is a stored mark: add only optional fields.

use serde::Deserialize;

use super::{
    Name,
    labels::Labels,
    meta::{List, Meta, Owner},
    names,
    pod::{Affinity, Toleration},
    workload_policy::Disruption,
};
use crate::resources::amounts::Amounts;

/// A plan is a tenant's word, so one beyond these counts as absent.
pub const LONGEST_PLAN: usize = 32 << 10;
pub const MOST_ROLES: usize = 64;
pub const MOST_MEMBERS: usize = 20_000;

#[derive(Debug, Default, Deserialize, Eq, Hash, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct GangPlan {
    pub roles: Vec<RolePlan>,
    /// Its pods are batch work, whatever their `restartPolicy`.
    pub ends: bool,
    /// Its members name a PodGroup, which the leader makes.
    pub pod_group: Option<PodGroupPlan>,
}

#[derive(Debug, Default, Deserialize, Eq, Hash, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct RolePlan {
    pub name: Name,
    /// How many the gang needs. Any more are elastic.
    pub pods: u32,
    /// Of each, by its template.
    pub charge: Amounts,
    /// Its pods are made only once those of the lower stages run. The fields below are given for all stages but the first.
    pub stage: u32,
    pub requests: Amounts,
    /// What it needs of its node's devices, by class.
    pub devices: Amounts,
    pub node_selector: Option<Labels>,
    pub affinity: Option<Affinity>,
    pub tolerations: List<Toleration>,
}

#[derive(Debug, Default, Deserialize, Eq, Hash, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct PodGroupPlan {
    pub owner: Owner,
    pub priority_class_name: Option<String>,
    pub disruption_mode: Option<Disruption>,
}

impl GangPlan {
    pub fn of(meta: &Meta) -> Option<Self> {
        Self::read(meta.annotation(names::GANG_PLAN)?)
    }

    pub fn read(text: &str) -> Option<Self> {
        let plan: Self = serde_json::from_str(Some(text).filter(|text| text.len() <= LONGEST_PLAN)?).ok()?;
        (plan.roles.len() <= MOST_ROLES && (1..=MOST_MEMBERS).contains(&plan.size())).then_some(plan)
    }

    pub fn size(&self) -> usize {
        self.roles.iter().map(|role| role.pods as usize).sum()
    }

    pub fn charge(&self) -> Amounts {
        self.roles.iter().map(|role| role.charge.times(role.pods)).sum()
    }

    pub fn role(&self, name: &str) -> Option<&RolePlan> {
        self.roles.iter().find(|role| role.name == name)
    }
}

//! A gang's members by role: which it lacks, which it can do without, and which have yet to be made.
//!
//! A gang without a plan has one role, with an empty name.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    Derived, Index,
    fleet::NodeKey,
    gangs::GangKey,
    pods::{Entry, PodKey, Role, count_in},
};
use crate::{
    api::{
        Name,
        gang_plan::{GangPlan, RolePlan},
        time::Moment,
    },
    resources::amounts::{Amounts, Sign},
};

#[derive(Debug, Default)]
pub struct Roster {
    /// That of the newest member until the gang starts. From then on no member can change it.
    pub plan: Option<Arc<GangPlan>>,
    roles: BTreeMap<Name, Members>,
    /// Room is held for the later stages.
    is_awaiting: bool,
    later: Awaited,
}

/// The room that was found for the members that have yet to be made.
#[derive(Clone, Debug, Default)]
pub struct Awaited {
    /// A node for each, and its requests.
    pub on_nodes: Vec<(NodeKey, Arc<Amounts>)>,
    /// By role.
    pub flavors: BTreeMap<Name, Name>,
}

#[derive(Debug, Default)]
struct Members {
    /// Both by arrival.
    waiting: BTreeSet<(Moment, PodKey)>,
    running: BTreeSet<(Moment, PodKey)>,
    /// No more than the role needs. Each outlives its pod.
    succeeded: BTreeSet<PodKey>,
    /// It has had all that it needs since the gang started.
    was_filled: bool,
}

impl Roster {
    pub(super) fn count(&mut self, entry: &Entry, sign: Sign) {
        let membership = entry.pod.membership();
        let members = self.roles.entry(membership.role.clone()).or_default();
        match entry.standing.role {
            Role::Waiting => count_in(&mut members.waiting, entry.arrival_key(), sign),
            Role::Running => count_in(&mut members.running, entry.arrival_key(), sign),
            Role::Succeeded => {
                let role = membership.plan.as_ref().and_then(|plan| plan.role(&membership.role));
                if role.is_some_and(|role| members.succeeded.len() < role.pods as usize) {
                    members.succeeded.insert(entry.key);
                }
            }
            _ => {}
        }
    }

    fn planned(&self) -> impl Iterator<Item = &RolePlan> {
        self.plan.iter().flat_map(|plan| &plan.roles)
    }

    fn waiting(&self, role: &RolePlan) -> usize {
        self.roles.get(&role.name).map_or(0, |members| members.waiting.len())
    }

    /// How many more of the role must run.
    pub fn vacant(&self, role: &RolePlan) -> usize {
        let members = self.roles.get(&role.name);
        (role.pods as usize).saturating_sub(members.map_or(0, |it| it.running.len() + it.succeeded.len()))
    }

    /// Each role that lacks members, and how many.
    pub fn vacancies(&self) -> impl Iterator<Item = (&RolePlan, usize)> {
        self.planned().map(|role| (role, self.vacant(role))).filter(|(_, vacant)| *vacant > 0)
    }

    /// The lowest stage that lacks members. A gang starts with all of those.
    pub fn next_stage(&self) -> u32 {
        self.vacancies().map(|(role, _)| role.stage).min().unwrap_or(0)
    }

    /// How many members must be there for that stage to start. `None` without a plan.
    pub fn size_of_next_stage(&self) -> Option<usize> {
        let stage = self.plan.as_ref().map(|_| self.next_stage())?;
        Some(self.vacancies().filter(|(role, _)| role.stage == stage).map(|(_, vacant)| vacant).sum())
    }

    /// Whether a pod of this role is still to come.
    pub fn expects(&self, role: &str) -> bool {
        self.planned().any(|planned| planned.name == role && self.waiting(planned) < self.vacant(planned))
    }

    /// Whether pods of the next stage are still to come.
    pub fn is_incomplete(&self) -> bool {
        let stage = self.next_stage();
        self.vacancies().any(|(role, vacant)| role.stage == stage && self.waiting(role) < vacant)
    }

    /// The vacancies of later stages for which room is held.
    pub fn awaited(&self) -> impl Iterator<Item = (&RolePlan, usize)> {
        let was_filled = |role: &RolePlan| self.roles.get(&role.name).is_some_and(|members| members.was_filled);
        self.vacancies().filter(move |(role, _)| self.is_awaiting && role.stage > 0 && !was_filled(role))
    }

    /// A running member of the role.
    pub fn first_running(&self, role: &str) -> Option<PodKey> {
        self.roles.get(role)?.running.first().map(|(_, pod)| *pod)
    }

    /// The flavor in which room was found for a role of a later stage.
    pub fn flavor_for(&self, role: &str) -> Option<&Name> {
        self.later.flavors.get(role)
    }

    /// The arrival of the first waiting member that would fill a vacancy.
    pub(super) fn first_missed(&self) -> Option<Moment> {
        self.vacancies().filter_map(|(role, _)| Some(self.roles.get(&role.name)?.waiting.first()?.0)).min()
    }

    /// Whether the pod is among the newest of its role, beyond what that needs. `size` is for a gang without a plan.
    pub(super) fn is_surplus(&self, entry: &Entry, size: usize) -> bool {
        let role = &entry.pod.membership().role;
        let needed = self.plan.as_ref().map_or(size, |plan| plan.role(role).map_or(0, |role| role.pods as usize));
        let Some(Members { running, .. }) = self.roles.get(role) else { return false };
        running.iter().rev().take(running.len().saturating_sub(needed)).any(|(_, pod)| *pod == entry.key)
    }

    pub(super) fn update(&mut self, has_started: bool, is_awaiting: bool) {
        self.is_awaiting = is_awaiting;
        self.later.flavors.retain(|_, _| has_started);
        for role in self.plan.clone().iter().flat_map(|plan| &plan.roles) {
            let is_filled = self.vacant(role) == 0;
            if let Some(members) = self.roles.get_mut(&role.name) {
                members.was_filled = has_started && (members.was_filled || is_filled);
            }
        }
        self.roles.retain(|_, it| it.waiting.len() + it.running.len() + it.succeeded.len() > 0 || it.was_filled);
    }
}

impl Index {
    /// What a pod of a later stage will need of its node.
    pub fn requests_of_role(&self, role: &RolePlan) -> Amounts {
        self.devices_by_driver(&role.devices).plus(&role.requests)
    }

    pub(super) fn await_members(&mut self, key: &GangKey, awaited: Awaited) {
        let Some(gang) = self.gangs.get_mut(key) else { return };
        awaited.on_nodes.iter().for_each(|(node, requests)| self.fleet.count_awaited(*node, requests, Sign::Plus));
        gang.roster.later.on_nodes.extend(awaited.on_nodes);
        gang.roster.later.flavors = awaited.flavors;
        self.stale.insert(Derived::Gang(key.clone()));
    }

    /// Frees a node's room for each member that has arrived, and so needs that very room, or is awaited no more.
    pub(super) fn free_awaited_room(&mut self, roster: &mut Roster) {
        if roster.later.on_nodes.is_empty() {
            return;
        }
        let unmade = |(role, vacant): (&RolePlan, usize)| {
            (self.requests_of_role(role), vacant.saturating_sub(roster.waiting(role)))
        };
        let mut unmade: Vec<_> = roster.awaited().map(unmade).collect();
        roster.later.on_nodes.retain(|(node, requests)| {
            let kept_for = unmade.iter_mut().find(|(needs, pods)| *pods > 0 && *needs == **requests);
            match kept_for {
                Some((_, pods)) => {
                    *pods -= 1;
                    true
                }
                None => {
                    self.fleet.count_awaited(*node, requests, Sign::Minus);
                    false
                }
            }
        });
    }
}

//! Makes the PodGroup of a framework's gang when the gang starts, and deletes it after its last member.
//!
//! kube-scheduler places no pod whose group is missing. So pods that lose their gate in any other way get a group too.

use std::time::Duration;

use serde_json::{Value, json};

use super::action::{Subject, Write};
use crate::{
    api::{
        gang_plan::PodGroupPlan,
        kind::Kind,
        meta::Id,
        names,
        time::Moment,
        verb::Verb,
        workload::{self, Native},
    },
    index::{Index, event::Change, pods::Entry, records::Enablement, timers::Timers},
};

/// The value of [`names::MADE_FOR`].
const FOR_A_GANG: &str = "gang";
/// How long a write has to show in the watch before it is sent again.
const RETRY: Duration = Duration::from_secs(2);
/// A gang that is taken back, or restarted by its framework, is without members for a moment.
const KEPT_FOR: Duration = Duration::from_secs(60);
const BATCH: usize = 50;

#[derive(Debug, Default)]
pub struct GangGroups {
    to_make: Timers<Id>,
    to_delete: Timers<Id>,
}

fn plan_of(entry: &Entry) -> Option<&PodGroupPlan> {
    entry.pod.membership().plan.as_ref()?.pod_group.as_ref()
}

/// The released members that name the group.
fn members<'a>(index: &'a Index, id: &'a Id) -> impl Iterator<Item = &'a Entry> {
    let planned = index.gangs_named(id).filter(|(_, gang)| gang.roster.plan.is_some());
    planned.flat_map(|(_, gang)| index.pods(&gang.running)).filter(|entry| plan_of(entry).is_some())
}

fn has_opted_out(index: &Index, id: &Id) -> bool {
    index.catalog().enablement(&id.namespace) != Enablement::On
}

/// The name of the group that we would make for the pod.
fn group_of(entry: &Entry) -> Option<Id> {
    plan_of(entry)?;
    Some(Id::new(&entry.pod.id.namespace, entry.pod.profile.gang.as_ref()?.0.clone()))
}

/// A pod that needs the group. In a namespace that has opted out there are no gangs, and every gate is lifted.
fn first_in_need<'a>(index: &'a Index, id: &'a Id) -> Option<&'a Entry> {
    if !has_opted_out(index, id) {
        return members(index, id).next();
    }
    index.pods_in(&id.namespace).find(|entry| entry.pod.node.is_none() && group_of(entry).as_ref() == Some(id))
}

impl GangGroups {
    pub fn new(index: &Index) -> Self {
        let mut groups = Self::default();
        let made = index.catalog().groups.iter().map(|(id, _)| id.clone());
        index.all_pods().filter_map(group_of).chain(made).for_each(|id| groups.look_at(index, &id));
        groups
    }

    pub fn observe(&mut self, index: &Index, change: &Change) {
        match change {
            Change::Gang(gang) if gang.size == Some(0) => self.look_at(index, &gang.id),
            Change::Object(Kind::PodGroup, id) => self.look_at(index, id),
            Change::Pod(pod) => {
                let outside_a_gang = index.pod(*pod).filter(|entry| entry.standing.gang.is_none());
                outside_a_gang.and_then(group_of).inspect(|id| self.look_at(index, id));
            }
            _ => {}
        }
    }

    fn look_at(&mut self, index: &Index, id: &Id) {
        let (now, group) = (index.now(), index.catalog().groups.get(id).map(|group| &group.provenance));
        let is_missing = index.catalog().native.is_some() && group.is_none() && first_in_need(index, id).is_some();
        self.to_make.set(id, is_missing.then(|| self.to_make.get(id).unwrap_or(now)));
        let is_unused = group.is_some_and(|made| made.made_for.as_deref() == Some(FOR_A_GANG) && !made.deleting)
            && !has_opted_out(index, id)
            && index.gangs_named(id).all(|(_, gang)| gang.live_members() == 0);
        self.to_delete.set(id, is_unused.then(|| self.to_delete.get(id).unwrap_or(now + KEPT_FOR)));
    }

    pub fn wake_at(&self) -> Option<Moment> {
        self.to_make.next().into_iter().chain(self.to_delete.next()).min()
    }

    pub fn next(&mut self, index: &Index) -> Vec<Write> {
        let (now, native, mut writes) = (index.now(), index.catalog().native, Vec::new());
        while writes.len() < BATCH {
            if let Some(id) = self.to_make.pop_due(now) {
                let Some(write) = native.and_then(|native| create(index, &id, native)) else { continue };
                self.to_make.set(&id, Some(now + RETRY));
                writes.push(write);
            } else if let Some(id) = self.to_delete.pop_due(now) {
                let Some(group) = index.catalog().groups.get(&id) else { continue };
                self.to_delete.set(&id, Some(now + KEPT_FOR));
                let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": group.provenance.uid}});
                writes.push(Write::new("delete", Verb::Delete, Kind::PodGroup.path(native, &id), options));
            } else {
                break;
            }
        }
        writes
    }
}

/// Its minimum is the first stage, since the others are made only once that runs. We pick the domain ourselves.
fn create(index: &Index, id: &Id, native: Native) -> Option<Write> {
    let first = first_in_need(index, id)?;
    let (plan, group) = (first.pod.membership().plan.as_ref()?, plan_of(first)?);
    let first_stage: usize = plan.roles.iter().filter(|role| role.stage == 0).map(|role| role.pods as usize).sum();
    let min_count = members(index, id).take(first_stage.max(1)).count();
    let body = pod_group(id, group, native, u32::try_from(min_count).ok().filter(|members| *members > 0));
    let create = Write::new("create", Verb::Create, Kind::PodGroup.collection(Some(native), &id.namespace), body);
    Some(Write { on_behalf_of: Some(Subject::pod(&first.pod)), ..create })
}

/// Without `min_count`, its pods are placed one by one.
pub fn pod_group(id: &Id, group: &PodGroupPlan, native: Native, min_count: Option<u32>) -> Value {
    let mut spec = json!({"schedulingPolicy": workload::policy(min_count)});
    let optional = json!({
        "priorityClassName": group.priority_class_name,
        "disruptionMode": group.disruption_mode.filter(|_| min_count.is_some()).map(|mode| native.disruption(mode)),
    });
    json_patch::merge(&mut spec, &optional);
    let owner = &group.owner;
    json!({
        "apiVersion": Kind::PodGroup.api_version(Some(native)),
        "kind": "PodGroup",
        "metadata": {
            "name": id.name,
            "namespace": id.namespace,
            "labels": {names::MADE_FOR: FOR_A_GANG},
            // Its members have their defaults already, and must not differ from it.
            "annotations": {names::DEFAULTS: "off"},
            "ownerReferences": [{"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name, "uid": owner.uid}],
        },
        "spec": spec,
    })
}

//! What we keep of a Job.

use serde::Deserialize;

use crate::api::{
    Name,
    job::{JobSpec, names_in},
    labels::Labels,
    marks::{self, GroupPlan, Requeue},
    meta::{Condition, List, Owner, Parts, Specified},
    names,
    time::Moment,
};
use crate::frameworks;

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub uid: Name,
    pub generation: i64,
    pub labels: Labels,
    pub controller: Option<Box<Owner>>,
    pub annotated: bool,
    pub opted_out: bool,
    pub priority_class: Option<String>,
    /// The queue that its pod template names.
    pub queue: Option<Name>,
    pub parallelism: u32,
    pub completions: Option<u32>,
    pub succeeded: u32,
    pub suspended: bool,
    /// The Job controller has acted on the suspension.
    pub stopped: bool,
    pub failed: bool,
    /// Complete, failed, or being deleted.
    pub ended: bool,
    pub deadline: Option<u64>,
    pub completed_at: Option<Moment>,
    pub after: Option<Box<After>>,
    pub plan: Option<Box<GroupPlan>>,
    pub requeue: Option<Box<Requeue>>,
    pub requeued: Option<Box<Requeue>>,
}

/// See [`names::AFTER`] and [`names::AFTER_MET`].
#[derive(Clone, Debug, PartialEq)]
pub struct After {
    pub jobs: Vec<Name>,
    pub met: Vec<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::index) struct JobKnobs {
    active_deadline_seconds: Option<u64>,
    parallelism: Option<u32>,
    completions: Option<u32>,
    suspend: Option<bool>,
    template: Option<Specified<Priority>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Priority {
    priority_class_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(in crate::index) struct JobStatus {
    succeeded: u32,
    conditions: List<Condition>,
}

impl Job {
    pub(in crate::index) fn new(Parts { metadata, spec, status }: &Parts<JobKnobs, JobStatus>) -> Self {
        let failed = status.conditions.holds("Failed");
        let complete = status.conditions.of("Complete").filter(|it| it.status == "True");
        let met = || metadata.annotation(names::AFTER_MET).map(names_in).unwrap_or_default();
        let has_been_marked =
            spec.template.as_ref().is_some_and(|it| it.metadata.annotation(names::HAS_DEPENDENCIES).is_some());
        let after = metadata.annotation(names::AFTER).or(has_been_marked.then_some(""));
        Self {
            uid: metadata.uid.clone(),
            generation: metadata.generation,
            labels: metadata.labels().clone(),
            controller: metadata.controller().cloned().map(Box::new),
            annotated: metadata.annotations.is_some(),
            opted_out: metadata.opted_out(),
            priority_class: spec.template.as_ref().and_then(|template| template.spec.priority_class_name.clone()),
            queue: spec.template.as_ref().and_then(|template| template.metadata.labels().get(names::QUEUE).cloned()),
            parallelism: spec.parallelism.unwrap_or(1),
            completions: spec.completions,
            succeeded: status.succeeded,
            suspended: spec.suspend == Some(true),
            stopped: status.conditions.holds("Suspended"),
            failed,
            ended: failed || status.conditions.holds("Complete") || metadata.deletion_timestamp.is_some(),
            deadline: spec.active_deadline_seconds,
            completed_at: complete.map(|it| it.last_transition_time.unwrap_or_default()),
            after: after.map(|jobs| Box::new(After { jobs: names_in(jobs), met: met() })),
            plan: marks::read(metadata, names::GROUP_PLAN),
            requeue: marks::read(metadata, names::REQUEUE),
            requeued: marks::read(metadata, names::REQUEUED),
        }
    }

    pub fn waits_for(&self) -> &[Name] {
        self.after.as_ref().map_or(&[], |after| &after.jobs)
    }

    /// A framework's controller resumes at once a Job of its own that someone else suspends.
    pub fn can_be_suspended(&self) -> bool {
        self.controller.as_ref().is_none_or(|owner| frameworks::of_kind(&owner.api_version, &owner.kind).is_none())
    }

    /// The terms on which it returns, if it has been taken back.
    pub fn take_back(&self) -> Option<&Requeue> {
        self.requeue.as_deref().or(self.requeued.as_deref())
    }

    /// How many pods it wants at once, from now on.
    pub fn width(&self) -> u32 {
        let left = self.completions.map(|all| all.saturating_sub(self.succeeded));
        JobSpec { parallelism: Some(self.parallelism), completions: left, ..JobSpec::default() }.width()
    }
}

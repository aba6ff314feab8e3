//! What the leader does for a Job: makes and deletes its PodGroup or shared claims, resumes it after a take-back, and fails it if a Job
//! that it waits for has failed.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    action::{Subject, Write},
    throttle::Throttle,
};
use crate::{
    api::{
        kind::Kind,
        marks::{self, GroupPlan, Requeue},
        meta::Id,
        names,
        patch::{self, Patch},
        time::Moment,
        verb::Verb,
        workload::{self, Native},
    },
    index::{
        Index,
        dependencies::Dependency,
        pods::{Entry, Role},
        records::{Job, Phase, Provenance},
        timers::Timers,
    },
};

/// How long a write has to show in the watch before it is sent again.
const RETRY: Duration = Duration::from_secs(2);
/// How often a Job is told that something is still missing.
const REMIND: Duration = Duration::from_secs(600);
/// How many Jobs one cycle looks at.
const BATCH: usize = 200;

/// One object that the leader makes for a Job.
struct Made<'a> {
    kind: Kind,
    id: Id,
    present: Option<&'a Provenance>,
    /// Its metadata and spec, or what is missing.
    body: Result<Value, String>,
    holds_devices: bool,
}

/// The Jobs that may need a PodGroup, a claim or a resume.
#[derive(Debug, Default)]
pub struct JobUpkeep {
    due: Timers<Id>,
    sent: Throttle<(&'static str, Id)>,
}

impl JobUpkeep {
    pub fn new(index: &Index) -> Self {
        let mut upkeep = Self::default();
        index.catalog().jobs.iter().for_each(|(id, _)| upkeep.job_changed(index, id));
        upkeep
    }

    pub fn job_changed(&mut self, index: &Index, id: &Id) {
        let is_ours = index
            .catalog()
            .jobs
            .get(id)
            .is_some_and(|job| job.plan.is_some() || job.requeue.is_some() || job.after.is_some());
        self.due.set(id, is_ours.then(|| index.now()));
    }

    pub fn wake_at(&self) -> Option<Moment> {
        self.due.next()
    }

    /// The writes for one cycle's share of the Jobs that are due.
    pub fn next(&mut self, index: &Index) -> Vec<Write> {
        let (now, mut all) = (index.now(), Vec::new());
        for _ in 0..BATCH {
            let Some((id, job)) =
                self.due.pop_due(now).and_then(|id| Some((id.clone(), index.catalog().jobs.get(&id)?)))
            else {
                break;
            };
            let subject = Subject { kind: Kind::Job, id: id.clone(), uid: job.uid.clone() };
            let (writes, missing) = needs(index, &subject, job);
            if !writes.is_empty() || missing.is_some() {
                self.due.set(&id, Some(now + RETRY));
            }
            if writes.first().is_some_and(|first| self.sent.take_turn(&(first.what, id.clone()), now, now + RETRY)) {
                all.extend(writes);
            }
            if let Some(what) = missing.filter(|_| self.sent.take_turn(&("missing", id), now, now + REMIND)) {
                let message = format!("its pods wait for {what}, which does not exist yet");
                all.push(subject.event(true, "GroupMissing", &message, now));
            }
        }
        all
    }
}

/// What must be written for a Job, and what is missing for the rest.
fn needs(index: &Index, subject: &Subject, job: &Job) -> (Vec<Write>, Option<String>) {
    let (id, native) = (&subject.id, index.catalog().native);
    let taken_back = job.suspended && job.requeue.is_some();
    let (mut writes, mut lingering, mut missing) = (Vec::new(), false, None);
    for Made { kind, id, present, body, holds_devices } in job.plan.iter().flat_map(|plan| made(index, id, plan)) {
        // A group's devices stay allocated until it is deleted, so a take-back would not free them.
        let wanted = !(job.ended || (taken_back && holds_devices));
        match (present, body) {
            (None, Ok(body)) if wanted => {
                let create = Write::new(
                    "create",
                    Verb::Create,
                    kind.collection(native, &id.namespace),
                    owned(body, kind, native, &id, subject),
                );
                writes.push(Write { on_behalf_of: Some(subject.clone()), ..create });
            }
            (None, Err(why)) if wanted => missing = Some(why),
            (Some(made), _) if !wanted && made.made_for.as_ref() == Some(&job.uid) => {
                lingering = true;
                let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": made.uid}});
                writes.extend(
                    (!made.deleting).then(|| Write::new("delete", Verb::Delete, kind.path(native, &id), options)),
                );
            }
            _ => {}
        }
    }
    writes.extend(job.requeue.as_ref().and_then(|mark| resume(index, subject, job, mark, lingering)));
    writes.extend(follow_dependencies(index, subject, job));
    (writes, missing)
}

/// Notes the Jobs that have succeeded. If one has failed, a deadline that has passed makes the Job controller fail this one.
fn follow_dependencies(index: &Index, subject: &Subject, job: &Job) -> Option<Write> {
    let after = job.after.as_ref().filter(|_| !job.ended)?;
    let patch = |mut change: Value| {
        change["metadata"]["uid"] = json!(job.uid);
        Write::new("dependency", Verb::MergePatch, subject.path(), change)
    };
    if let Some(Dependency::Failed(other)) = index.dependency(&subject.id, job) {
        let message =
            format!("Job {other}, which it waits for, has failed; so it is given a deadline of 1 s, and fails too");
        let event = subject.event(true, "DependencyFailed", &message, index.now());
        return (job.deadline != Some(1))
            .then(|| patch(json!({"spec": {"activeDeadlineSeconds": 1}})).then(Some(event)));
    }
    let met = index.met_dependencies(&subject.id, job);
    (met != after.met).then(|| patch(json!({"metadata": {"annotations": {names::AFTER_MET: met.join(",")}}})))
}

fn made<'a>(index: &'a Index, job: &Id, plan: &GroupPlan) -> Vec<Made<'a>> {
    let catalog = &index.catalog();
    if plan.native {
        let Some(native) = catalog.native else { return Vec::new() };
        let id = Id::new(&job.namespace, plan.name.clone());
        let group = catalog.groups.get(&id);
        let body = group_spec(index, job, plan, native).map(|spec| json!({"spec": spec}));
        let holds_devices = body.as_ref().is_ok_and(|body| !body["spec"]["resourceClaims"].is_null());
        return vec![Made {
            kind: Kind::PodGroup,
            id,
            present: group.map(|group| &group.provenance),
            body,
            holds_devices,
        }];
    }
    let shared = plan.claims.iter().filter_map(|claim| {
        let (id, from) =
            (Id::new(&job.namespace, plan.shared_claim(&claim.name)), claim.resource_claim_template_name.as_ref()?);
        let template = catalog.claim_templates.get(&Id::new(&job.namespace, from.clone()));
        let body =
            template.map(|template| template.body.clone()).ok_or_else(|| format!("ResourceClaimTemplate {from}"));
        Some(Made {
            kind: Kind::ResourceClaim,
            present: catalog.claims.get(&id).map(|claim| &claim.provenance),
            id,
            body,
            holds_devices: false,
        })
    });
    shared.collect()
}

fn group_spec(index: &Index, job: &Id, plan: &GroupPlan, native: Native) -> Result<Value, String> {
    let mut plan = plan.clone();
    let mut spec = json!({});
    if let Some(name) = &plan.workload {
        let templates = index
            .catalog()
            .workloads
            .get(&Id::new(&job.namespace, name.clone()))
            .ok_or_else(|| format!("Workload {name}"))?;
        let wanted = plan.template.as_deref();
        let template = templates
            .find(wanted)
            .ok_or_else(|| format!("template {:?} of Workload {name}", wanted.unwrap_or_default()))?;
        let (field, reference) = native.template_ref(name, &template.name);
        spec[field] = reference;
        plan.min_count = template.min_count();
        plan.topology_key = template.topology_key().cloned();
        plan.disruption_mode = template.disruption();
        plan.priority_class_name = template.priority_class_name.clone().or(plan.priority_class_name);
        plan.claims = template.resource_claims.to_vec();
    }
    spec["schedulingPolicy"] = workload::policy(plan.min_count);
    let optional = [
        ("schedulingConstraints", plan.topology_key.map(|key| workload::constraints(&key))),
        ("disruptionMode", plan.disruption_mode.map(|mode| native.disruption(mode))),
        ("priorityClassName", plan.priority_class_name.map(Value::from)),
        ("resourceClaims", (!plan.claims.is_empty()).then(|| json!(plan.claims))),
    ];
    optional.into_iter().for_each(|(field, value)| value.into_iter().for_each(|value| spec[field] = value));
    Ok(spec)
}

fn owned(body: Value, kind: Kind, native: Option<Native>, id: &Id, job: &Subject) -> Value {
    let map = |field: &str| body["metadata"][field].as_object().cloned().unwrap_or_default();
    let mut labels = map("labels");
    labels.insert(names::MADE_FOR.into(), json!(job.uid));
    let owner =
        json!({"apiVersion": "batch/v1", "kind": "Job", "name": job.id.name, "uid": job.uid, "controller": true});
    json!({
        "apiVersion": kind.api_version(native),
        "kind": kind.name(),
        "metadata": {"name": id.name, "namespace": id.namespace, "labels": labels, "annotations": map("annotations"), "ownerReferences": [owner]},
        "spec": body["spec"],
    })
}

/// Resumes as soon as the old pods are going. The shorter a Job is ours, the less its owner's own suspension can be missed.
fn resume(index: &Index, subject: &Subject, job: &Job, mark: &Requeue, group_lingers: bool) -> Option<Write> {
    let ours = job.suspended && !job.ended && mark.still_suspends(job.generation);
    let stays = |entry: &Entry| {
        entry.pod.phase == Phase::Live && entry.pod.deleting().is_none() && entry.standing.role != Role::Ended
    };
    let pods = index.workload(&Id::new(&subject.id.namespace, job.uid.clone())).into_iter().flat_map(|it| &it.pods);
    if ours && (!job.stopped || group_lingers || index.pods(pods).any(stays)) {
        return None;
    }
    let mut patch = Patch::default();
    patch.test("/metadata/uid", &*job.uid);
    patch.test("/metadata/generation", job.generation);
    patch.remove(patch::child(patch::ANNOTATIONS, names::REQUEUE));
    patch.add(
        patch::child(patch::ANNOTATIONS, names::REQUEUED),
        marks::text(&Requeue { at: index.now(), ..mark.clone() }),
    );
    if ours {
        patch.add("/spec/suspend", false);
    }
    let left = "someone else has changed this Job since stallgate suspended it, so it stays suspended; set spec.suspend to false to run it";
    let event = (!ours && job.suspended && !job.ended).then(|| subject.event(true, "LeftSuspended", left, index.now()));
    Some(Write::new("resume", Verb::JsonPatch, subject.path(), patch).then(event))
}

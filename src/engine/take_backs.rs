//! Stops victims, and tells each why.
//!
//! A Job that goes whole is suspended. Otherwise every eviction is tried as a dry run first, so that a gang is not left half
//! stopped, and no pod is marked for nothing. Then each pod is marked and evicted. What is left of a victim after a failure is
//! given back to the scheduler, which takes the marks off again.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use serde_json::{Value, json};

use super::{
    outbox::Outbox,
    outcome::Outcome,
    planner::Planner,
    request::{Answer, Now, RequestId},
    writer::Writer,
};
use crate::{
    api::{failure::Failure, names, patch::Patch, verb::Verb},
    writes::action::{Eviction, Subject, TakeBack, Victim},
};

const VICTIMS_AT_ONCE: usize = 16;
const EVENTS_AT_ONCE: usize = 8;
const RETRY_SPARED: Duration = Duration::from_secs(2);

/// One request. A number is the pod's place in the victim.
#[derive(Clone, Copy, Debug)]
enum Step {
    Suspend,
    DryRun(usize),
    Mark(usize),
    Stop(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum PodState {
    Running,
    Stopped,
    /// It went by itself.
    Gone,
}

/// A victim on its way.
#[derive(Debug)]
struct Progress {
    reason: &'static str,
    victim: Victim,
    steps: VecDeque<Step>,
    pods: Vec<PodState>,
}

impl Progress {
    fn new(reason: &'static str, victim: Victim) -> Self {
        let mut steps = VecDeque::new();
        if victim.job.is_some() {
            steps.push_back(Step::Suspend);
        } else {
            let pods = || victim.pods.iter().enumerate();
            steps.extend(pods().filter(|(_, eviction)| !eviction.deletes).map(|(pod, _)| Step::DryRun(pod)));
            for (pod, eviction) in pods() {
                if !eviction.mark.is_empty() {
                    steps.push_back(Step::Mark(pod));
                }
                steps.push_back(Step::Stop(pod));
            }
        }
        Self { reason, pods: vec![PodState::Running; victim.pods.len()], victim, steps }
    }

    /// Sends the next step. `None` when there is none.
    fn send(&mut self, out: &mut Outbox) -> Option<(RequestId, Step)> {
        loop {
            let step = self.steps.pop_front()?;
            let id = match step {
                Step::Mark(pod) | Step::Stop(pod) if self.pods[pod] == PodState::Gone => continue,
                Step::Suspend => {
                    let (job, suspend) = self.victim.job.as_ref()?;
                    patch("suspend", job, suspend, out)
                }
                Step::DryRun(pod) => evict("evict-dry-run", &self.victim, pod, "?dryRun=All", out),
                Step::Mark(pod) => patch("mark", &self.victim.pods[pod].pod, &self.victim.pods[pod].mark, out),
                Step::Stop(pod) if self.victim.pods[pod].deletes => delete(&self.victim.pods[pod], out),
                Step::Stop(pod) => evict("evict", &self.victim, pod, "", out),
            };
            return Some((id, step));
        }
    }

    fn record(&mut self, step: Step, answer: Answer) -> Result<(), Failure> {
        match (step, answer) {
            (Step::Suspend, Ok(_)) => self.pods.fill(PodState::Stopped),
            (Step::Stop(pod), Ok(_)) => self.pods[pod] = PodState::Stopped,
            (Step::DryRun(_) | Step::Mark(_), Ok(_)) => {}
            (Step::DryRun(pod) | Step::Stop(pod), Err(failure)) if failure.is_outdated() => {
                self.pods[pod] = PodState::Gone
            }
            (Step::Mark(pod), Err(failure)) if failure.is(404) => self.pods[pod] = PodState::Gone,
            (_, Err(failure)) => return Err(failure),
        }
        Ok(())
    }

    fn pods_that_are(&self, wanted: PodState) -> impl Iterator<Item = &Subject> {
        let pods = self.victim.pods.iter().zip(&self.pods);
        pods.filter(move |(_, state)| **state == wanted).map(|(eviction, _)| &eviction.pod)
    }
}

fn patch(what: &'static str, subject: &Subject, patch: &Patch, out: &mut Outbox) -> RequestId {
    out.write(what, Verb::JsonPatch, subject.path(), patch.json())
}

fn delete_options(eviction: &Eviction) -> Value {
    let mut options = json!({"preconditions": {"uid": eviction.pod.uid}});
    if let Some(grace) = eviction.grace {
        options["gracePeriodSeconds"] = grace.into();
    }
    options
}

fn evict(what: &'static str, victim: &Victim, pod: usize, query: &str, out: &mut Outbox) -> RequestId {
    let eviction = &victim.pods[pod];
    let pod = &eviction.pod;
    let mut body = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.id.name, "namespace": pod.id.namespace},
        "deleteOptions": delete_options(eviction),
    });
    // Our admission policy lets no other eviction through outside enabled namespaces.
    if let Some(node) = &victim.relieves {
        body["metadata"]["annotations"] = json!({names::RELIEF: node.id.name});
    }
    out.write(what, Verb::Create, format!("{}/eviction{query}", pod.path()), body.to_string())
}

fn delete(eviction: &Eviction, out: &mut Outbox) -> RequestId {
    out.write("delete", Verb::Delete, eviction.pod.path(), delete_options(eviction).to_string())
}

#[derive(Debug)]
pub(super) struct TakeBacks {
    ready: VecDeque<Progress>,
    sent: BTreeMap<RequestId, (Progress, Step)>,
    events: Writer,
}

impl TakeBacks {
    pub fn new() -> Self {
        Self { ready: VecDeque::new(), sent: BTreeMap::new(), events: Writer::new(EVENTS_AT_ONCE) }
    }

    pub fn start(&mut self, TakeBack { reason, victims }: TakeBack) {
        self.ready.extend(victims.into_iter().map(|victim| Progress::new(reason, victim)));
    }

    pub fn step(&mut self, out: &mut Outbox, now: Now) {
        while self.sent.len() < VICTIMS_AT_ONCE
            && let Some(mut progress) = self.ready.pop_front()
        {
            if let Some((id, step)) = progress.send(out) {
                self.sent.insert(id, (progress, step));
                continue;
            }
            if let Some((job, _)) = &progress.victim.job {
                self.events.push(job.event(true, progress.reason, &progress.victim.message, now.wall));
            }
            self.report_stopped(&progress, out, now);
        }
        self.events.step(out);
    }

    pub fn can_send(&self) -> bool {
        (!self.ready.is_empty() && self.sent.len() < VICTIMS_AT_ONCE) || self.events.can_send()
    }

    pub fn sent(&self, id: RequestId) -> bool {
        self.sent.contains_key(&id) || self.events.sent(id)
    }

    pub fn answer(&mut self, id: RequestId, answer: Answer, planner: &mut Planner, out: &mut Outbox, now: Now) {
        let Some((mut progress, step)) = self.sent.remove(&id) else { return self.events.answer(id, answer, out, now) };
        match progress.record(step, answer) {
            Ok(()) => {
                if progress.pods.contains(&PodState::Stopped)
                    && let Some((queue, record)) = progress.victim.record.take()
                {
                    planner.taken_back(&queue, record);
                }
                // It keeps its turn, so that a pod is marked for no longer than it must be.
                self.ready.push_front(progress);
            }
            Err(failure) => {
                let spared: Vec<_> = progress.pods_that_are(PodState::Running).map(|pod| pod.uid.clone()).collect();
                planner.spared(&spared, RETRY_SPARED, now.wall);
                self.report_stopped(&progress, out, now);
                out.outcomes.push(Outcome::NotTakenBack { namespace: progress.victim.namespace, failure });
            }
        }
    }

    fn report_stopped(&mut self, progress: &Progress, out: &mut Outbox, now: Now) {
        for pod in progress.pods_that_are(PodState::Stopped) {
            for subject in [pod].into_iter().chain(&progress.victim.relieves) {
                self.events.push(subject.event(true, progress.reason, &progress.victim.message, now.wall));
            }
            out.outcomes.push(Outcome::TakenBack { pod: pod.id.clone(), reason: progress.reason });
        }
    }
}

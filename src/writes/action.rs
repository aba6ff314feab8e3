//! What the leader is asked to do.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    api::{Name, kind::Kind, meta::Id, names, one_line, patch::Patch, queue::TakenBack, time::Moment, verb::Verb},
    index::{pods::PodKey, records::PodRecord},
};

#[derive(Debug)]
pub enum Action {
    /// Pods of one namespace. If `unmetered`, they go because no quota applies, which a live read must confirm.
    Release {
        pods: Vec<Release>,
        unmetered: Option<Unmetered>,
    },
    TakeBack(TakeBack),
    Write(Write),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unmetered {
    OptedOut,
    NoQueue,
    /// No Pool gives its namespace a Queue. That is asked next, where some Pool has a `namespaceSelector`.
    NoDefaultQueue,
}

#[derive(Debug)]
pub struct Release {
    pub id: Id,
    pub uid: Name,
    pub generation: i64,
    /// When it was charged, which tells it from a later release of the same pod.
    pub at: Moment,
    /// Lacks only the fence.
    pub patch: Patch,
    pub waited: Duration,
}

/// Carried out whole or not at all, as far as disruption budgets go.
#[derive(Debug)]
pub struct TakeBack {
    pub reason: &'static str,
    pub victims: Vec<Victim>,
}

#[derive(Debug)]
pub struct Victim {
    pub namespace: Name,
    /// Suspending a Job spends none of its `backoffLimit`. Without one, the pods are evicted.
    pub job: Option<(Subject, Patch)>,
    pub pods: Vec<Eviction>,
    /// Why it is taken, and what becomes of it.
    pub message: String,
    /// The Node that it is evicted to relieve, which gets the Event too.
    pub relieves: Option<Subject>,
    /// Its queue, and what that queue's status records once it is stopped. A pod with no owner leaves no record.
    pub record: Option<(Id, TakenBack)>,
}

/// How to stop one pod, unless its Job is suspended.
#[derive(Debug)]
pub struct Eviction {
    pub pod: Subject,
    /// Says that we stop it, and takes a Job's tracking finalizer off, so that no `backoffLimit` is spent. It is sent after a
    /// dry run of the eviction and before the real one. Empty if the pod needs none.
    pub mark: Patch,
    /// Seconds, where the pool allows less than the pod's own grace period.
    pub grace: Option<u64>,
    /// Its PodDisruptionBudget has been overridden, so it is deleted, as an eviction would be refused.
    pub deletes: bool,
}

/// The object that an Event is about.
#[derive(Clone, Debug)]
pub struct Subject {
    pub kind: Kind,
    pub id: Id,
    pub uid: Name,
}

impl Subject {
    pub fn pod(pod: &PodRecord) -> Self {
        Self { kind: Kind::Pod, id: pod.id.clone(), uid: pod.uid.clone() }
    }

    pub fn path(&self) -> String {
        self.kind.path(None, &self.id)
    }

    pub fn event(&self, warning: bool, reason: &str, message: &str, now: Moment) -> Write {
        let Id { namespace, name } = &self.id;
        let home = if namespace.is_empty() { "default" } else { namespace };
        let stem: String = name.chars().take(200).collect();
        let body = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"generateName": format!("{}-", stem.trim_end_matches(['.', '-'])), "namespace": home},
            "involvedObject": {"apiVersion": self.kind.api_version(None), "kind": self.kind.name(), "namespace": namespace, "name": name, "uid": self.uid},
            "type": if warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": one_line(message, 1000),
            "source": {"component": names::INSTALL},
            "firstTimestamp": now.whole_seconds(),
            "lastTimestamp": now.whole_seconds(),
            "count": 1,
        });
        Write::new("event", Verb::Create, format!("/api/v1/namespaces/{home}/events"), body)
    }
}

/// One request. If it is lost, the state still differs from what is wanted, and it is planned again.
#[derive(Debug)]
pub struct Write {
    /// The label under which it is counted.
    pub what: &'static str,
    pub verb: Verb,
    pub path: String,
    pub body: Value,
    /// Sent once this one has succeeded.
    pub then: Option<Box<Write>>,
    /// Gets an Event if the API server refuses, or warns.
    pub on_behalf_of: Option<Subject>,
    /// If it still waits for its turn in a lane by then, it is dropped.
    pub send_by: Moment,
    pub tells: Option<Telling>,
}

/// One of the two writes that tell a pod why it waits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Telling {
    Event(PodKey),
    Condition(PodKey),
}

impl Write {
    pub fn new(what: &'static str, verb: Verb, path: String, body: impl Serialize) -> Self {
        Self {
            what,
            verb,
            path,
            body: json!(body),
            then: None,
            on_behalf_of: None,
            send_by: Moment::NEVER,
            tells: None,
        }
    }

    pub fn then(self, next: Option<Self>) -> Self {
        Self { then: next.map(Box::new), ..self }
    }
}

pub fn status_patch(what: &'static str, pod: &PodRecord, status: Value) -> Write {
    let path = format!("{}/status", Subject::pod(pod).path());
    Write::new(what, Verb::StrategicPatch, path, json!({"metadata": {"uid": pod.uid}, "status": status}))
}

pub fn condition(kind: &str, holds: bool, reason: &str, message: &str, since: Moment) -> Value {
    let status = if holds { "True" } else { "False" };
    json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": since.whole_seconds()})
}

//! Feeds objects to the state, and gives what the leader and the webhooks would do.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{
    admission::{Message, Outcome, Route, review::Type},
    api::{Name, kind::Kind, meta::Id, time::Moment, workload::Native},
    index::{
        Index,
        object::{Decoder, Object},
        view::{Fresh, Source, View},
    },
    plan,
    writes::action::{Action, Release, Write},
};

/// A cluster as stallgate sees it.
#[derive(Debug, Default)]
pub struct Core {
    pub(crate) state: Index,
    decoder: Decoder,
    pub(super) admitted: u64,
}

pub(super) fn moment(now: Duration) -> Moment {
    Moment::default() + now
}

pub(super) fn type_of(object: &Value) -> Type<'_> {
    let api_version = object["apiVersion"].as_str().unwrap_or_default();
    let (group, version) = api_version.rsplit_once('/').unwrap_or(("", api_version));
    Type { group: group.into(), version: version.into(), kind: object["kind"].as_str().unwrap_or_default().into() }
}

impl Core {
    /// Sets the served version of `scheduling.k8s.io`. One without PodGroups counts as none.
    pub fn serve_workloads(&mut self, version: Option<&str>) {
        self.state.serve_workloads(version.and_then(Native::from_version));
    }

    fn read(&mut self, object: &Value, now: Duration) -> Option<Object> {
        self.state.now = moment(now);
        let Type { group, kind, .. } = type_of(object);
        Some(self.decoder.decode(Kind::find(&group, &kind)?, &object.to_string()).0)
    }

    /// Adds or changes an object, as a watch would. Kinds that stallgate does not watch are ignored.
    pub fn apply(&mut self, object: &Value, now: Duration) -> Result<(), String> {
        let Some(object) = self.read(object, now) else { return Ok(()) };
        let fault = object.fault().map(ToString::to_string);
        self.state.put(object);
        fault.map_or(Ok(()), Err)
    }

    pub fn delete(&mut self, object: &Value, now: Duration) {
        self.read(object, now).inspect(|object| self.state.delete(object));
    }

    /// Swaps in a complete list of one kind.
    pub fn relist(&mut self, kind: &str, objects: &[Value], now: Duration) {
        self.state.now = moment(now);
        if let Some(kind) = Kind::all().find(|known| known.name() == kind) {
            let objects = objects.iter().map(|object| self.decoder.decode(kind, &object.to_string()).0).collect();
            self.state.replace(kind, objects);
        }
    }

    /// Begins a term as leader. A list of the pods must follow.
    pub fn lead(&mut self) {
        self.state.lead();
    }

    /// What the leader would do now, other than write statuses, reasons and verdicts.
    pub fn plan(&mut self, now: Duration) -> Vec<Value> {
        let state = &mut self.state;
        state.settle(moment(now));
        let mut actions = Vec::new();
        for id in state.catalog.ids(Kind::Queue) {
            let batches =
                std::iter::from_fn(|| Some(plan::expiry::fail_overdue(state, &id)).filter(|writes| !writes.is_empty()));
            actions.extend(batches.flatten().map(Action::Write));
        }
        actions.extend(plan::urgent(state, moment(now)));
        actions.into_iter().flat_map(action_json).collect()
    }

    /// When to plan again, if nothing else happens first.
    pub fn wake_at(&self) -> Option<Duration> {
        let expiries = self.state.catalog.queues.iter().filter_map(|(id, _)| plan::expiry::first(&self.state, id));
        expiries.chain(self.state.agenda.next_reminder()).min().map(|at| at.since(Moment::default()))
    }

    /// A release definitely failed, and the pod is unchanged.
    pub fn refused(&mut self, uid: &str, now: Duration) {
        self.state.now = moment(now);
        plan::refused(&mut self.state, uid, "refused".into(), plan::RETRY_REFUSED);
    }

    /// A take-back was not carried out.
    pub fn spared(&mut self, uids: &[&str], now: Duration) {
        self.state.now = moment(now);
        plan::spared(&mut self.state, &uids.iter().map(|uid| Name::from(*uid)).collect::<Vec<_>>(), plan::RETRY_SPARED);
    }

    /// What a queue is charged, by quota key.
    pub fn used(&self, namespace: &str, queue: &str) -> Value {
        let account = self.state.accounts.get(&Id::new(&namespace.into(), queue));
        json!(account.map(|account| account.used.without_zeros()).unwrap_or_default())
    }

    /// The HTTP status and body with which one of the four routes answers.
    pub fn respond(&self, route: &str, body: &[u8], now: Duration) -> (u16, Vec<u8>) {
        let Some(route) = Route::at(route) else { return (404, Vec::new()) };
        let view = View { state: &self.state, fresh: &Fresh::default(), source: Source::Snapshot, now: moment(now) };
        match Message::read(route, body).map(|message| message.answer(view)) {
            Ok(Ok(reply)) | Err(reply) => (if reply.outcome == Outcome::Invalid { 400 } else { 200 }, reply.body),
            Ok(Err(_)) => (500, Vec::new()),
        }
    }
}

fn action_json(action: Action) -> Vec<Value> {
    match action {
        Action::Release { pods, unmetered } => {
            let release = |pod: Release| json!({"action": "release", "namespace": pod.id.namespace, "name": pod.id.name, "uid": pod.uid, "patch": pod.patch, "unmetered": unmetered.is_some()});
            pods.into_iter().map(release).collect()
        }
        Action::TakeBack(take_back) => {
            let victims = take_back.victims.iter().map(|victim| {
                let job = victim.job.as_ref().map(|(job, patch)| json!({"name": job.id.name, "patch": patch}));
                let pods: Vec<_> =
                    victim.pods.iter().map(|it| json!({"name": it.pod.id.name, "uid": it.pod.uid})).collect();
                json!({"namespace": victim.namespace, "job": job, "pods": pods, "message": victim.message})
            });
            vec![json!({"action": "takeBack", "reason": take_back.reason, "victims": victims.collect::<Vec<_>>()})]
        }
        Action::Write(first) => {
            let json = |write: &Write| json!({"action": "write", "method": write.verb.method(), "path": write.path, "contentType": write.verb.content_type(), "body": write.body});
            std::iter::successors(Some(&first), |write| write.then.as_deref()).map(json).collect()
        }
    }
}

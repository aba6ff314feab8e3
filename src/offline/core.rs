//! Feeds objects to the planner, and gives what the leader and the webhooks would do.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{
    admission::{Heading, Message, Outcome, Route, review::Type},
    api::{Name, kind::Kind, meta::Id, time::Moment, workload::Native},
    engine::planner::{Planner, RETRY_REFUSED, RETRY_SPARED},
    frameworks::owner::{Ancestor, OwnerId},
    index::{
        event::Event,
        fleet::Poll,
        object::{Decoder, Object},
        view::{Fresh, Lookup, Reading, Source, View},
    },
    pressure::summary,
    writes::action::{Action, Release, Write},
};

/// A cluster as stallgate's leader sees it.
#[derive(Debug)]
pub struct Core {
    pub(crate) planner: Planner,
    decoder: Decoder,
    /// The objects that the webhooks would read live, as owners.
    pub(super) owners: Fresh,
    pub(super) admitted: u64,
}

impl Default for Core {
    fn default() -> Self {
        let mut planner = Planner::default();
        planner.lead(Moment::default());
        Self { planner, decoder: Decoder::default(), owners: Fresh::default(), admitted: 0 }
    }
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
    fn last_moment(&self) -> Moment {
        self.planner.index().read().now()
    }

    /// Sets the served version of `scheduling.k8s.io`. One without PodGroups counts as none.
    pub fn serve_workloads(&mut self, version: Option<&str>) {
        self.planner.observe(Event::WorkloadApi(version.and_then(Native::from_version)), self.last_moment());
    }

    fn read(&mut self, object: &Value) -> Option<Object> {
        let Type { group, kind, .. } = type_of(object);
        Some(self.decoder.decode_value(Kind::find(&group, &kind)?, object))
    }

    /// Adds or changes an object, as a watch would. Kinds that stallgate does not watch count only as owners.
    pub fn apply(&mut self, object: &Value, now: Duration) -> Result<(), String> {
        let Some(object) = self.read(object) else {
            self.set_owner(object, true);
            return Ok(());
        };
        let fault = object.fault().map(ToString::to_string);
        self.planner.observe(Event::Put(object), moment(now));
        fault.map_or(Ok(()), Err)
    }

    pub fn delete(&mut self, object: &Value, now: Duration) {
        match self.read(object) {
            Some(object) => self.planner.observe(Event::Deleted(object), moment(now)),
            None => self.set_owner(object, false),
        }
    }

    pub(super) fn set_owner(&mut self, object: &Value, exists: bool) {
        let Some(ancestor) = Ancestor::new(object) else { return };
        let owner = OwnerId { kind: (*type_of(object).kind).into(), id: ancestor.meta.id(), ..OwnerId::default() };
        self.owners.add(Lookup::Owner(owner), if exists { Reading::Owner(ancestor.into()) } else { Reading::NoOwner });
    }

    /// Swaps in a complete list of one kind.
    pub fn relist(&mut self, kind: &str, objects: &[Value], now: Duration) {
        if let Some(kind) = Kind::all().find(|known| known.name() == kind) {
            let objects = objects.iter().map(|object| self.decoder.decode_value(kind, object)).collect();
            self.planner.observe(Event::Listed(kind, objects), moment(now));
        }
    }

    /// Begins a term as leader. A list of the pods must follow.
    pub fn lead(&mut self) {
        self.planner.lead(self.last_moment());
    }

    /// Ends the term. A follower plans nothing.
    pub fn follow(&mut self) {
        self.planner.follow();
    }

    /// What the leader would do now, other than write statuses, reasons and verdicts. It runs as many cycles as that takes.
    pub fn plan(&mut self, now: Duration) -> Vec<Value> {
        let (now, mut actions) = (moment(now), Vec::new());
        self.planner.tick(now);
        loop {
            let expired = self.planner.expiries(now);
            if expired.is_empty() {
                actions.extend(self.planner.cycle(now));
            }
            actions.extend(expired.into_iter().map(Action::Write));
            if self.next_wake().is_none_or(|at| at > now) {
                return actions.into_iter().flat_map(action_json).collect();
            }
        }
    }

    /// The part of [`Self::plan`] that one bounded cycle decides. While work is left, [`Self::wake_at`] is not after `now`.
    pub fn cycle(&mut self, now: Duration) -> Vec<Value> {
        self.planner.cycle(moment(now)).into_iter().flat_map(action_json).collect()
    }

    /// A node's kubelet has answered with this Summary.
    pub fn polled(&mut self, node: &str, json: &str, now: Duration) {
        let wanted = self.planner.index().read().wanted_of_summary(node);
        let poll = Poll::Answered(summary::polled(json, wanted).map(Box::new));
        self.planner.observe(Event::Polled(node.into(), poll), moment(now));
    }

    /// The verdicts, statuses and notices of stalls that the leader would write now.
    pub fn reports(&mut self, now: Duration) -> Vec<Value> {
        let now = moment(now);
        let mut writes = self.planner.verdicts(now, usize::MAX);
        writes.extend(std::iter::from_fn(|| self.planner.notices(now)).flatten());
        writes.extend(std::iter::from_fn(|| self.planner.statuses(now)).flatten());
        writes.into_iter().map(Action::Write).flat_map(action_json).collect()
    }

    /// The conditions and Events by which the leader would tell pods now why they wait.
    pub fn reasons(&mut self, now: Duration) -> Vec<Value> {
        let batches =
            std::iter::from_fn(|| Some(self.planner.reasons(moment(now))).filter(|writes| !writes.is_empty()));
        batches.flatten().map(Action::Write).flat_map(action_json).collect()
    }

    fn next_wake(&self) -> Option<Moment> {
        self.planner.wake_at().into_iter().chain(self.planner.next_expiry()).min()
    }

    /// When to plan again, if nothing else happens first.
    pub fn wake_at(&self) -> Option<Duration> {
        self.next_wake().map(|at| at.since(Moment::default()))
    }

    /// A release definitely failed, and the pod is unchanged.
    pub fn refused(&mut self, uid: &str, now: Duration) {
        self.planner.refused(uid, "refused".into(), RETRY_REFUSED, moment(now));
    }

    /// A take-back was not carried out.
    pub fn spared(&mut self, uids: &[&str], now: Duration) {
        let uids: Vec<_> = uids.iter().map(|uid| Name::from(*uid)).collect();
        self.planner.spared(&uids, RETRY_SPARED, moment(now));
    }

    /// What a queue is charged, by quota key.
    pub fn used(&self, namespace: &str, queue: &str) -> Value {
        let index = self.planner.index().read();
        let usage = index.usage(&Id::new(&namespace.into(), queue));
        json!(usage.map(|usage| usage.totals.used.without_zeros()).unwrap_or_default())
    }

    /// Why a pod waits, as its condition says, and whether waiting alone cannot help.
    pub fn why(&mut self, uid: &str, now: Duration) -> Option<Value> {
        let wait = self.planner.wait_of(uid, moment(now))?;
        Some(json!({"reason": wait.reason(), "message": wait.to_string(), "blocked": wait.needs_someone()}))
    }

    /// For how many queues, existing or not, usage is kept.
    pub fn tracked_queues(&self) -> usize {
        self.planner.index().read().usages().count()
    }

    /// The HTTP status and body with which one of the four routes answers.
    pub fn respond(&self, route: &str, body: &[u8], now: Duration) -> (u16, Vec<u8>) {
        let Some(route) = Route::at(route) else { return (404, Vec::new()) };
        let index = self.planner.index().read();
        let view = View { index: &index, fresh: &self.owners, source: Source::Snapshot, now: moment(now) };
        match Message::read(route, body).map(|message| message.answer(view)) {
            Ok(Ok(reply)) | Err(reply) if reply.outcome == Outcome::Invalid => {
                let refusal = Heading::read(body).refusal(&index, &String::from_utf8_lossy(&reply.body));
                refusal.filter(|_| route.is_review()).map_or((400, reply.body), |refusal| (200, refusal.body))
            }
            Ok(Ok(reply)) | Err(reply) => (200, reply.body),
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

//! The pure core behind a JSON interface, with no cluster: for the command line, tests and fuzzers.
//!
//! Every `now` is the time since the Unix epoch.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    admission::{
        self, Message, Outcome, Route,
        review::{Request, Type},
    },
    api::{
        Name,
        labels::Labels,
        marks,
        meta::{Id, Named, decode},
        names,
        pod::Pod,
        time::{Moment, Span},
        workload::{JobSpec, Native, Specified},
    },
    plan::{
        self,
        action::{Action, Write},
        explain::{self, Explanation},
    },
    pressure::summary,
    quota::{amounts::Amounts, charge, quantity::Quantity},
    state::{
        State,
        catalog::{Record, global},
        kind::Kind,
        object::{Decoder, Object},
        records::Namespace,
        view::{Fresh, Source, View},
    },
};

/// A cluster as stallgate sees it.
#[derive(Debug, Default)]
pub struct Core {
    pub(crate) state: State,
    decoder: Decoder,
    admitted: u64,
}

fn moment(now: Duration) -> Moment {
    Moment::default() + now
}

fn type_of(object: &Value) -> Type {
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
                std::iter::from_fn(|| Some(plan::notes::expiries(state, &id)).filter(|writes| !writes.is_empty()));
            actions.extend(batches.flatten().map(Action::Write));
        }
        actions.extend(plan::urgent(state, moment(now)));
        actions.into_iter().flat_map(action_json).collect()
    }

    /// When to plan again, if nothing else happens first.
    pub fn wake_at(&self) -> Option<Duration> {
        let expiry = |(id, queue): (&Id, &crate::state::records::Queue)| {
            Some(self.state.accounts.get(id)?.expirable.first()?.0 + queue.spec.max_wait?.0)
        };
        let expiries = self.state.catalog.queues.iter().filter_map(expiry);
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
        json!(account.map(|account| account.used.clone().minus(&Amounts::default())).unwrap_or_default())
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

    /// Takes an object, as written in a file, through both webhooks: one element of `check`'s JSON. What is allowed is then part
    /// of the cluster. A namespace that is not known counts as enabled.
    pub fn admit(&mut self, object: &Value, now: Duration) -> Result<Value, String> {
        let meta = decode::<Named>(&object.to_string()).map_err(|error| error.to_string())?.metadata;
        let cluster_scoped =
            Kind::find(&type_of(object).group, &type_of(object).kind).is_some_and(|kind| !kind.is_namespaced());
        let namespace: Name =
            if meta.namespace.is_empty() && !cluster_scoped { "default".into() } else { meta.namespace.clone() };
        self.state.now = moment(now);
        self.assume_enabled(&namespace);
        self.admitted += 1;

        let mut created = what_it_creates(object);
        let (mut warnings, mut refusal) = (Vec::new(), None);
        for route in [Route::Mutate, Route::Validate] {
            let raw = serde_json::value::to_raw_value(&self.as_stored(&created, &namespace, route)?)
                .map_err(|error| error.to_string())?;
            let (uid, kind, operation) = (self.admitted.to_string(), type_of(&created), "CREATE".into());
            let request = Request {
                uid,
                kind,
                operation,
                namespace: namespace.clone(),
                object: Some(&raw),
                ..Request::default()
            };
            let view = View { state: &self.state, fresh: &Fresh::default(), source: Source::Files, now: moment(now) };
            let verdict = admission::judge(route, view, &request).map_err(|_| "no cluster to ask")??;
            let patch = json_patch::Patch::deserialize(json!(verdict.patch)).map_err(|error| error.to_string())?;
            json_patch::patch(&mut created, &patch).map_err(|_| "it has no spec".to_owned())?;
            warnings.extend(verdict.warnings);
            refusal = verdict.refusal;
        }

        let mut stored = self.as_stored(&created, &namespace, Route::Validate)?;
        let charge = self.charge(&stored, &namespace)?;
        if refusal.is_none() && stored["metadata"].is_object() {
            stored["metadata"]["namespace"] = json!(namespace);
            stored["metadata"]["uid"] = json!(format!("file-{}", self.admitted));
            self.apply(&stored, now)?;
        }
        Ok(json!({
            "kind": object["kind"],
            "namespace": namespace,
            "name": if meta.name.is_empty() { &meta.generate_name } else { &meta.name },
            "allowed": refusal.is_none(),
            "message": refusal.unwrap_or_default(),
            "warnings": warnings,
            "object": created,
            "charge": charge,
        }))
    }

    fn assume_enabled(&mut self, namespace: &Name) {
        if !namespace.is_empty() && self.state.catalog.namespaces.named(namespace).is_none() {
            let labels: Labels =
                [(names::ENABLED.into(), "true".into()), ("kubernetes.io/metadata.name".into(), namespace.clone())]
                    .into_iter()
                    .collect();
            let record = Ok(Record::Namespace(Box::new(Namespace::new(labels))));
            self.state.put(Object { kind: Kind::Namespace, id: global(namespace), uid: Name::default(), record });
        }
    }

    /// A pod with the requests and limits that the API server would fill in before it is validated.
    fn as_stored(&self, object: &Value, namespace: &Name, route: Route) -> Result<Value, String> {
        let mut object = object.clone();
        if route == Route::Validate && object["kind"] == "Pod" {
            let pod = self.filled(decode(&object.to_string()).map_err(|error| error.to_string())?, namespace);
            let lists = [("containers", &pod.spec.containers), ("initContainers", &pod.spec.init_containers)];
            let containers = lists.iter().flat_map(|(list, all)| {
                all.iter().enumerate().map(move |(i, one)| (format!("/spec/{list}/{i}"), &one.resources))
            });
            for (pointer, resources) in containers.chain([("/spec".to_owned(), &pod.spec.resources)]) {
                if let Some(holder) = object.pointer_mut(&pointer).and_then(Value::as_object_mut) {
                    holder.insert(
                        "resources".into(),
                        json!({"requests": resources.requests, "limits": resources.limits}),
                    );
                }
            }
        }
        Ok(object)
    }

    fn filled(&self, mut pod: Pod, namespace: &Name) -> Pod {
        charge::fill_like_api_server(
            &mut pod,
            self.state.catalog.limit_ranges.within(namespace).map(|(_, range)| range),
        );
        pod
    }

    /// For a Job, that of all the pods that it runs at once.
    fn charge(&self, object: &Value, namespace: &Name) -> Result<Amounts, String> {
        let json = object.to_string();
        let Type { group, kind, .. } = type_of(object);
        let priced = match Kind::find(&group, &kind) {
            Some(Kind::Pod) => decode(&json).map(|pod| (pod, 1, None)),
            Some(Kind::Job) => decode(&json).map(|job: Specified<JobSpec>| {
                (
                    self.filled(job.spec.template.clone(), namespace),
                    job.spec.width(),
                    marks::read(&job.metadata, names::GROUP_PLAN),
                )
            }),
            _ => return Ok(Amounts::default()),
        };
        let (pod, width, plan) = priced.map_err(|error| error.to_string())?;
        let (own, shared) = admission::price(&self.state, namespace, &pod, plan.as_ref());
        Ok(own.times(width).plus(&shared))
    }

    /// `None` unless the pod waits. Pods of other namespaces and nodes count only if they were applied.
    pub(crate) fn explain(&mut self, namespace: &str, pod: &str, now: Duration) -> Option<Explanation> {
        self.state.settle(moment(now));
        explain::explain(&self.state, self.state.unbound_pod(&Id::new(&namespace.into(), pod))?)
    }
}

/// The webhooks never see a CronJob or a Deployment, only the Job or the pod that it makes.
fn what_it_creates(object: &Value) -> Value {
    let (api_version, kind, template) = match object["kind"].as_str() {
        Some("CronJob") => ("batch/v1", "Job", &object["spec"]["jobTemplate"]),
        Some("Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet") => ("v1", "Pod", &object["spec"]["template"]),
        _ => return object.clone(),
    };
    let (name, mut metadata) = (
        object["metadata"]["name"].as_str().unwrap_or_default(),
        template["metadata"].as_object().cloned().unwrap_or_default(),
    );
    metadata.insert("generateName".into(), json!(format!("{name}-")));
    metadata.insert("ownerReferences".into(), json!([{"apiVersion": object["apiVersion"].as_str().unwrap_or_default(), "kind": object["kind"], "name": name, "controller": true}]));
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": template["spec"]})
}

fn action_json(action: Action) -> Vec<Value> {
    match action {
        Action::Release { pods, unmetered } => {
            let release = |pod: plan::action::Release| json!({"action": "release", "namespace": pod.id.namespace, "name": pod.id.name, "uid": pod.uid, "patch": pod.patch, "unmetered": unmetered.is_some()});
            pods.into_iter().map(release).collect()
        }
        Action::TakeBack(take_back) => {
            let victims = take_back.victims.iter().map(|victim| {
                let job = victim.job.as_ref().map(|(job, patch)| json!({"name": job.id.name, "patch": patch}));
                let pods: Vec<_> = victim.pods.iter().map(|pod| json!({"name": pod.id.name, "uid": pod.uid})).collect();
                json!({"namespace": victim.namespace, "job": job, "pods": pods})
            });
            vec![json!({"action": "takeBack", "reason": take_back.reason, "victims": victims.collect::<Vec<_>>()})]
        }
        Action::Write(first) => {
            let json = |write: &Write| json!({"action": "write", "method": write.verb.method(), "path": write.path, "contentType": write.verb.content_type(), "body": write.body});
            std::iter::successors(Some(&first), |write| write.then.as_deref()).map(json).collect()
        }
    }
}

/// A quantity's canonical text.
pub fn quantity(text: &str) -> Result<String, String> {
    text.parse::<Quantity>().map(|quantity| quantity.to_string())
}

/// A duration's canonical text.
pub fn duration(text: &str) -> Result<String, String> {
    text.parse::<Span>().map(|span| span.to_string())
}

/// What the default policy makes of one kubelet Summary, on a node of two CPUs.
pub fn summary(json: &str) -> Result<Value, String> {
    let sample = summary::sample(json).map_err(|why| why.to_string())?;
    let pressure = crate::pressure::score::pressure(&sample, &Default::default(), Some(2.0));
    Ok(
        json!({"time": sample.time, "memoryFull": sample.memory.full.avg10, "pressure": pressure.weighted, "score": pressure.score}),
    )
}

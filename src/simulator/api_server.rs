//! Serves the requests that the engine sends.

use std::rc::Rc;

use json_patch::{Patch, PatchOperation};
use serde_json::{Value, json};

use super::{
    cluster::Cluster,
    json::{self, items, text},
    pods::{Phase, PodKey, State},
};
use crate::{
    api::{failure::Failure, kind::Kind, meta::Id, names, patch, verb::Verb},
    engine::request::{Reply, Request, RequestId, TIMEOUT},
    writes::action::Write,
};

/// What a request's path names.
struct Target<'a> {
    plural: &'a str,
    /// Its name is empty for a collection.
    id: Id,
    subresource: &'a str,
    dry_run: bool,
}

impl<'a> Target<'a> {
    fn parse(path: &'a str) -> Self {
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        let prefix = if path.starts_with("/api/") { 3 } else { 4 };
        let segments: Vec<_> = path.split('/').skip(prefix).collect();
        let (namespace, rest) = match &segments[..] {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            rest => ("", rest),
        };
        let segment = |index: usize| rest.get(index).copied().unwrap_or_default();
        Self {
            plural: segment(0),
            id: Id { namespace: namespace.into(), name: segment(1).into() },
            subresource: segment(2),
            dry_run: query.contains("dryRun=All"),
        }
    }

    fn kind(&self) -> Option<Kind> {
        Kind::all().find(|kind| kind.plural() == self.plural)
    }
}

fn failure(code: u16, message: impl ToString) -> Failure {
    Failure::status(code, message.to_string())
}

fn body<T: serde::de::DeserializeOwned>(request: &Request) -> Result<T, Failure> {
    serde_json::from_slice(&request.body).map_err(|error| failure(400, error))
}

/// `wanted` is the part of a request that may name a uid or a resourceVersion.
fn check_preconditions(object: &Value, wanted: &Value) -> Result<(), Failure> {
    let differs = |field: &&str| !wanted[field].is_null() && wanted[field] != object["metadata"][field];
    match ["uid", "resourceVersion"].into_iter().find(differs) {
        Some(field) => Err(failure(409, format!("the precondition on {field} failed"))),
        None => Ok(()),
    }
}

fn check_new_finalizer(pod: State) -> Result<(), Failure> {
    if pod.deleting && !pod.tracked {
        return Err(failure(422, "no new finalizers can be added if the object is being deleted"));
    }
    Ok(())
}

/// A merge patch. A strategic one merges conditions by their type.
fn merge(object: &mut Value, mut patch: Value, verb: Verb) {
    let conditions = (verb == Verb::StrategicPatch).then(|| json::take(&mut patch, "/status", "conditions")).flatten();
    json_patch::merge(object, &patch);
    for condition in conditions.iter().flat_map(items) {
        json::set_condition(object, condition.clone());
    }
}

fn writes_under(patch: &Patch, prefix: &str) -> bool {
    let is_write = |operation: &&PatchOperation| !matches!(operation, PatchOperation::Test(_));
    patch.iter().filter(is_write).any(|operation| operation.path().as_str().starts_with(prefix))
}

/// The value that the patch adds at exactly this path.
fn added<'a>(patch: &'a Patch, path: &str) -> Option<&'a Value> {
    patch.iter().find_map(|operation| match operation {
        PatchOperation::Add(add) if add.path.as_str() == path => Some(&add.value),
        _ => None,
    })
}

impl Cluster {
    /// Carries out one request. Only a read has a body in its reply.
    pub fn serve(&mut self, request: &Request) -> Result<Reply, Failure> {
        let target = Target::parse(&request.path);
        let not_found = || failure(404, format!("{} {:?} not found", target.plural, target.id.name));
        if target.plural == "events" {
            self.record_event(&body(request)?);
            return Ok(Reply::default());
        }
        let (kind, id) = (target.kind().ok_or_else(not_found)?, &target.id);
        let Some(verb) = request.verb else {
            let found = if id.name.is_empty() {
                json!({"metadata": {}, "items": self.list(kind, &id.namespace)}).to_string()
            } else {
                self.get(kind, id).ok_or_else(not_found)?.to_string()
            };
            return Ok(Reply { body: found.into(), ..Reply::default() });
        };
        if verb == Verb::Create && id.name.is_empty() {
            self.create(kind, body(request)?)?;
        } else if kind == Kind::Pod {
            let key = *self.pod_names.get(id).ok_or_else(not_found)?;
            self.write_pod(key, verb, &target, request)?;
        } else {
            let object = Value::clone(self.get(kind, id).ok_or_else(not_found)?);
            self.write_object(kind, object, verb, request)?;
        }
        Ok(Reply::default())
    }

    /// Serves a chain of writes, up to the first that fails.
    pub(super) fn carry_out(&mut self, first: &Write) {
        for Write { what, verb, path, body, .. } in std::iter::successors(Some(first), |write| write.then.as_deref()) {
            let (verb, path, body) = (Some(*verb), path.clone(), body.to_string().into_bytes());
            if self.serve(&Request { id: RequestId::default(), what, verb, path, body, timeout: TIMEOUT }).is_err() {
                return;
            }
        }
    }

    fn create(&mut self, kind: Kind, mut object: Value) -> Result<(), Failure> {
        let id = json::id_of(&object);
        if self.get(kind, &id).is_some() {
            return Err(failure(409, format!("{} {:?} already exists", kind.name(), id.name)));
        }
        self.admit(&mut object).map_err(|refusal| failure(403, refusal))?;
        self.adopt_dependent(kind, &object);
        self.store(object);
        Ok(())
    }

    fn write_object(&mut self, kind: Kind, mut object: Value, verb: Verb, request: &Request) -> Result<(), Failure> {
        match verb {
            Verb::Delete => {
                check_preconditions(&object, &body::<Value>(request).unwrap_or_default()["preconditions"])?;
                self.delete(kind, &json::id_of(&object));
                return Ok(());
            }
            Verb::JsonPatch => {
                json_patch::patch(&mut object, &body::<Patch>(request)?).map_err(|error| failure(422, error))?;
            }
            Verb::MergePatch | Verb::StrategicPatch => {
                let patch: Value = body(request)?;
                check_preconditions(&object, &patch["metadata"])?;
                merge(&mut object, patch, verb);
            }
            Verb::Create | Verb::Update | Verb::Apply => {
                return Err(failure(405, "the simulator does not serve this request"));
            }
        }
        self.store(object);
        Ok(())
    }

    fn write_pod(&mut self, key: PodKey, verb: Verb, target: &Target<'_>, request: &Request) -> Result<(), Failure> {
        match (verb, target.subresource) {
            (Verb::JsonPatch, _) => self.patch_pod(key, &body(request)?),
            (Verb::MergePatch | Verb::StrategicPatch, _) => {
                let patch: Value = body(request)?;
                check_preconditions(&self.pods[&key].object, &patch["metadata"])?;
                if !items(&patch["metadata"]["finalizers"]).is_empty() {
                    check_new_finalizer(self.pods[&key].state)?;
                }
                self.edit_pod(key, |object| merge(object, patch, verb));
                Ok(())
            }
            (Verb::Create, "eviction") => {
                let options = &body::<Value>(request)?["deleteOptions"];
                check_preconditions(&self.pods[&key].object, &options["preconditions"])?;
                self.check_budgets(key)?;
                if !target.dry_run && items(&options["dryRun"]).is_empty() {
                    self.preempt(key, options["gracePeriodSeconds"].as_u64());
                }
                Ok(())
            }
            (Verb::Delete, _) => {
                let options: Value = body(request).unwrap_or_default();
                check_preconditions(&self.pods[&key].object, &options["preconditions"])?;
                self.preempt(key, options["gracePeriodSeconds"].as_u64());
                Ok(())
            }
            _ => Err(failure(405, "the simulator does not serve this request")),
        }
    }

    fn patch_pod(&mut self, key: PodKey, patch: &Patch) -> Result<(), Failure> {
        let Some(pod) = self.pods.get_mut(&key) else { return Ok(()) };
        if writes_under(patch, "/spec/schedulingGates") {
            let releaser = added(patch, &patch::child(patch::ANNOTATIONS, names::RELEASED_BY));
            if releaser.is_none_or(|releaser| *releaser != self.holder) {
                return Err(failure(422, "only the holder of the Lease may release a pod"));
            }
        }
        if writes_under(patch, "/metadata/finalizers") {
            check_new_finalizer(pod.state)?;
        }
        let object = Rc::make_mut(&mut pod.object);
        json_patch::patch(object, patch).map_err(|error| failure(422, error))?;
        if writes_under(patch, "/spec") {
            json::next_generation(object);
        }
        self.admit_update(key);
        self.pod_written(key);
        Ok(())
    }

    /// Deletes a pod at the leader's wish.
    pub(super) fn preempt(&mut self, key: PodKey, grace: Option<u64>) {
        if let Some(pod) = self.pods.get(&key).filter(|pod| pod.state.phase == Phase::Running && !pod.state.deleting) {
            self.report.preempted(pod.workload);
        }
        self.delete_pod(key, grace);
    }

    /// Evicts a pod as `kubectl drain` does, unless its budget forbids that.
    pub fn evict(&mut self, id: &Id) -> Result<(), Failure> {
        let key = *self.pod_names.get(id).ok_or_else(|| failure(404, "no such pod"))?;
        self.check_budgets(key)?;
        self.delete_pod(key, None);
        Ok(())
    }

    /// Only the last word about each workload is kept.
    fn record_event(&mut self, event: &Value) {
        let about = &event["involvedObject"];
        let id = Id { namespace: text(&about["namespace"]).into(), name: text(&about["name"]).into() };
        let key = self.pod_names.get(&id).filter(|_| about["kind"] == "Pod");
        if let Some(pod) = key.and_then(|key| self.pods.get(key)) {
            self.report.explain(pod.workload, format!("{}: {}", text(&event["reason"]), text(&event["message"])));
        }
    }
}

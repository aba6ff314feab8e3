//! Plays the API server's part around the webhooks, for an object that comes from a file.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::core::{Core, moment, type_of};
use crate::{
    admission::{
        self, Route,
        review::{Object as Reviewed, Request, Type},
    },
    api::{
        Name,
        job::JobSpec,
        kind::Kind,
        labels::Labels,
        limit_range, marks,
        meta::{Named, Specified, decode},
        names,
        pod::Pod,
    },
    checks::price::price,
    index::{
        catalog::{Record, global},
        event::Event,
        object::Object,
        records::{App, Namespace},
        view::{Source, View},
    },
    resources::amounts::Amounts,
};

#[derive(Default)]
pub(super) struct Judged {
    pub(super) refusal: Option<String>,
    pub(super) warnings: Vec<String>,
}

impl Core {
    /// Takes an object, as written in a file, through both webhooks: one element of `check`'s JSON. What is allowed is then part
    /// of the cluster. A namespace that is not known counts as enabled.
    pub fn admit(&mut self, object: &Value, now: Duration) -> Result<Value, String> {
        let meta = decode::<Named>(&object.to_string()).map_err(|error| error.to_string())?.metadata;
        let cluster_scoped =
            Kind::find(&type_of(object).group, &type_of(object).kind).is_some_and(|kind| !kind.is_namespaced());
        let namespace: Name =
            if meta.namespace.is_empty() && !cluster_scoped { "default".into() } else { meta.namespace.clone() };
        let mut created = match what_it_creates(object) {
            Some(created) => {
                let mut owner = object.clone();
                json_patch::merge(&mut owner, &json!({"metadata": {"namespace": namespace}}));
                self.set_owner(&owner, true);
                created
            }
            None => object.clone(),
        };
        let Judged { refusal, mut warnings } = self.call_webhooks(&mut created, &namespace, now)?;
        if object["kind"] == "CronJob" {
            warnings.extend(decode(&object.to_string()).ok().and_then(|parts| App::new(&parts).pile_up_warning()));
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

    /// Leaves `created` as the mutating webhook would, and stores nothing.
    pub(super) fn call_webhooks(
        &mut self,
        created: &mut Value,
        namespace: &Name,
        now: Duration,
    ) -> Result<Judged, String> {
        self.planner.tick(moment(now));
        self.assume_enabled(namespace, now);
        self.admitted += 1;
        let mut judged = Judged::default();
        for route in [Route::Mutate, Route::Validate] {
            let raw = serde_json::value::to_raw_value(&self.as_stored(created, namespace, route)?)
                .map_err(|error| error.to_string())?;
            let (uid, kind, operation) = (self.admitted.to_string().into(), type_of(created), "CREATE".into());
            let request = Request {
                uid,
                kind,
                operation,
                namespace: namespace.clone(),
                object: Some(Reviewed::Raw(&raw)),
                ..Request::default()
            };
            let index = self.planner.index().read();
            let view = View { index: &index, fresh: &self.owners, source: Source::Files, now: moment(now) };
            let verdict = admission::judge(route, view, &request).map_err(|_| "no cluster to ask")??;
            let patch = json_patch::Patch::deserialize(json!(verdict.patch)).map_err(|error| error.to_string())?;
            json_patch::patch(created, &patch).map_err(|_| "it has no spec".to_owned())?;
            judged.warnings.extend(verdict.warnings);
            judged.refusal = verdict.refusal;
        }
        Ok(judged)
    }

    /// Whether the webhooks could read a workload, as far as that can be told without judging it.
    pub(crate) fn can_read(object: &Value) -> Result<(), String> {
        let created = what_it_creates(object).unwrap_or_else(|| object.clone());
        let Type { group, kind, .. } = type_of(&created);
        match Kind::find(&group, &kind) {
            Some(Kind::Pod) => decode::<Pod>(&created.to_string()).map(drop),
            Some(Kind::Job) => decode::<Specified<JobSpec>>(&created.to_string()).map(drop),
            _ => Ok(()),
        }
        .map_err(|error| error.to_string())
    }

    fn assume_enabled(&mut self, namespace: &Name, now: Duration) {
        let is_known = self.planner.index().read().catalog().namespaces.named(namespace).is_some();
        if !namespace.is_empty() && !is_known {
            let labels: Labels =
                [(names::ENABLED.into(), "true".into()), ("kubernetes.io/metadata.name".into(), namespace.clone())]
                    .into_iter()
                    .collect();
            let record = Ok(Record::Namespace(Box::new(Namespace::new(labels))));
            let object = Object { kind: Kind::Namespace, id: global(namespace), uid: Name::default(), record };
            self.planner.observe(Event::Put(object), moment(now));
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

    pub(super) fn filled(&self, mut pod: Pod, namespace: &Name) -> Pod {
        limit_range::fill_like_api_server(
            &mut pod,
            self.planner.index().read().catalog().limit_ranges.within(namespace).map(|(_, range)| range),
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
        let (own, shared) = price(&self.planner.index().read(), namespace, &pod, plan.as_ref());
        Ok(own.times(width).plus(&shared))
    }
}

/// The webhooks never see a CronJob or a Deployment, only the Job or the pod that it makes.
fn what_it_creates(object: &Value) -> Option<Value> {
    let (api_version, kind, template) = match object["kind"].as_str() {
        Some("CronJob") => ("batch/v1", "Job", &object["spec"]["jobTemplate"]),
        Some("Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet") => ("v1", "Pod", &object["spec"]["template"]),
        _ => return None,
    };
    let (name, mut metadata) = (
        object["metadata"]["name"].as_str().unwrap_or_default(),
        template["metadata"].as_object().cloned().unwrap_or_default(),
    );
    metadata.insert("generateName".into(), json!(format!("{name}-")));
    metadata.insert("ownerReferences".into(), json!([{"apiVersion": object["apiVersion"].as_str().unwrap_or_default(), "kind": object["kind"], "name": name, "controller": true}]));
    Some(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": template["spec"]}))
}

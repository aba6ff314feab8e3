//! The API server's part in admission: its own defaults, and the calls to stallgate's two webhooks.

use serde::Deserialize;
use serde_json::{Value, json, value::to_raw_value};

use super::{
    cluster::Cluster,
    json::{self, text},
    pods::PodKey,
};
use crate::{
    admission::{
        self, Route,
        review::{self, Type},
    },
    api::{
        Name, charge,
        kind::Kind,
        limit_range::{self, LimitRange},
        meta::Id,
        names,
        pod::Pod,
    },
    frameworks::owner::Ancestor,
    index::{
        object::Decoder,
        view::{Fresh, Lookup, Reading, Source, View},
    },
    resources::amounts::Amounts,
};

const CREATE: &str = "CREATE";

impl Cluster {
    /// Takes a new object through both webhooks. The error is their refusal.
    pub(super) fn admit(&mut self, object: &mut Value) -> Result<(), String> {
        self.call_webhook(Route::Mutate, CREATE, object)?;
        self.call_webhook(Route::Validate, CREATE, object)
    }

    /// The same for a pod, with the defaults that the API server gives one. Gives what the pod takes on a node.
    pub(super) fn admit_pod(&mut self, object: &mut Value) -> Result<Amounts, String> {
        self.call_webhook(Route::Mutate, CREATE, object)?;
        self.resolve_priority(object)?;
        let requests = self.fill_resources(object)?;
        self.call_webhook(Route::Validate, CREATE, object)?;
        Ok(requests)
    }

    /// The only update of a pod that a webhook sees is the leader's, of one whose owners are unread. A failure is ignored.
    pub(super) fn admit_update(&mut self, key: PodKey) {
        let pod = self.pods.get(&key).filter(|pod| pod.object["metadata"]["labels"][names::OWNERS] == names::UNREAD);
        let Some(mut object) = pod.map(|pod| Value::clone(&pod.object)) else { return };
        if self.call_webhook(Route::Mutate, "UPDATE", &mut object).is_ok() {
            self.pods.entry(key).and_modify(|pod| pod.object = object.into());
        }
    }

    fn resolve_priority(&self, pod: &mut Value) -> Result<(), String> {
        let Some(name) = pod["spec"]["priorityClassName"].as_str().filter(|name| !name.is_empty()) else {
            return Ok(());
        };
        match self.get(Kind::PriorityClass, &Id::new(&Name::default(), name)) {
            Some(class) => json::set(pod, &["spec", "priority"], class["value"].clone()),
            None if pod["spec"]["priority"].is_null() => {
                return Err(format!("no PriorityClass with name {name:?} was found; add it to the files"));
            }
            None => {}
        }
        Ok(())
    }

    /// Limits become requests, and LimitRanges fill in the rest.
    fn fill_resources(&self, object: &mut Value) -> Result<Amounts, String> {
        let mut pod = Pod::deserialize(&*object).map_err(|error| error.to_string())?;
        let stated = charge::charge(&pod);
        let ranges = self.list(Kind::LimitRange, &pod.meta().namespace);
        let ranges: Vec<LimitRange> = ranges.iter().filter_map(|range| json::read(&range["spec"]).ok()).collect();
        limit_range::fill_like_api_server(&mut pod, ranges.iter());
        if charge::charge(&pod) != stated {
            let mut holders = vec![("/spec".to_owned(), &pod.spec.resources)];
            for (list, containers) in
                [("containers", &pod.spec.containers), ("initContainers", &pod.spec.init_containers)]
            {
                holders.extend(
                    containers.iter().enumerate().map(|(i, one)| (format!("/spec/{list}/{i}"), &one.resources)),
                );
            }
            for (pointer, resources) in holders {
                if let Some(holder) = object.pointer_mut(&pointer) {
                    json::set(
                        holder,
                        &["resources"],
                        json!({"requests": resources.requests, "limits": resources.limits}),
                    );
                }
            }
        }
        Ok(charge::requests(&pod))
    }

    fn call_webhook(&mut self, route: Route, operation: &str, object: &mut Value) -> Result<(), String> {
        let uid = self.next_serial().to_string();
        let namespace: Name = text(&object["metadata"]["namespace"]).into();
        // The webhooks' namespaceSelector.
        let found = self.get(Kind::Namespace, &Id { namespace: Name::default(), name: namespace.clone() });
        if found.is_none_or(|found| found["metadata"]["labels"][names::ENABLED].is_null()) {
            return Ok(());
        }
        let raw = to_raw_value(object).map_err(|error| error.to_string())?;
        let (group, version) = json::api_of(object);
        let request = review::Request {
            uid: uid.into(),
            kind: Type { group: group.into(), version: version.into(), kind: text(&object["kind"]).into() },
            operation: operation.into(),
            namespace,
            object: Some(review::Object::Raw(&raw)),
            ..review::Request::default()
        };
        let mut fresh = Fresh::default();
        // The view asks for each live read once only, so this ends.
        let verdict = loop {
            let view = View { index: &self.index.read(), fresh: &fresh, source: Source::Cluster, now: self.now };
            match admission::judge(route, view, &request) {
                Ok(verdict) => break verdict?,
                Err(lookup) => {
                    let found = self.read_live(&lookup);
                    fresh.add(lookup, found);
                }
            }
        };
        if let Some(refusal) = verdict.refusal {
            return Err(refusal);
        }
        let patch: json_patch::Patch =
            serde_json::from_slice(verdict.patch.json()).map_err(|error| error.to_string())?;
        json_patch::patch(object, &patch).map_err(|error| format!("the webhook's patch does not apply: {error}"))
    }

    fn read_live(&self, lookup: &Lookup) -> Reading {
        let (kind, id) = match lookup {
            Lookup::Object(kind, id) => (*kind, id),
            Lookup::Owner(_) if self.fails_reads_of_owners => return Reading::Failed,
            Lookup::Owner(owner) => {
                let kind = Kind::all().find(|kind| kind.name() == owner.kind);
                let watched = kind.and_then(|kind| Ancestor::new(self.get(kind, &owner.id)?)).map(Into::into);
                let unwatched = || self.owners.get(&(owner.kind.clone(), owner.id.clone())).cloned();
                return watched.or_else(unwatched).map_or(Reading::NoOwner, Reading::Owner);
            }
        };
        let found = if id.name.is_empty() {
            self.list(kind, &id.namespace)
        } else {
            Vec::from_iter(self.get(kind, id).cloned())
        };
        Reading::Objects(found.iter().map(|object| Decoder::default().decode_value(kind, object)).collect())
    }
}

//! A copy of the cluster in memory: the leader's own index for the pages, and each object's JSON for the commands' code.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::ended::Ended;
use crate::{
    api::{Name, kind::Kind, meta::Id, names, time::Moment, workload::Native},
    cli::shared::{
        clock::now,
        connection::{Cache, Failure},
    },
    index::{
        Index,
        catalog::{Record, global},
        event::Event,
        object::{Decoder, Object},
    },
};

/// The state of one kind's watch.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "state", rename_all = "camelCase")]
pub enum Feed {
    Loading,
    Live,
    /// The user may list the kind but not watch it, so it is listed again now and then.
    Polled,
    Forbidden {
        message: String,
    },
    Lost {
        since: Moment,
        message: String,
    },
}

#[derive(Default)]
pub struct Mirror {
    pub index: Index,
    /// `None` for all of them.
    pub namespace: Option<String>,
    pub feeds: BTreeMap<Kind, Feed>,
    pub ended: Ended,
    /// The kinds of which it has every object.
    listed: BTreeSet<Kind>,
    objects: BTreeMap<(Kind, Id), Box<str>>,
    decoder: Decoder,
}

/// An object without the large parts that no page reads. A pod's `env` can also hold secrets.
pub fn slim(mut object: Value) -> String {
    let mut remove = |pointer: &str, fields: &[&str]| {
        let holders = match object.pointer_mut(pointer) {
            Some(Value::Array(items)) => &mut items[..],
            Some(one) => std::slice::from_mut(one),
            None => &mut [],
        };
        for holder in holders.iter_mut().filter_map(Value::as_object_mut) {
            holder.retain(|field, _| !fields.contains(&&**field));
        }
    };
    remove("/metadata", &["managedFields"]);
    remove("/metadata/annotations", &["kubectl.kubernetes.io/last-applied-configuration"]);
    remove("/status", &["images"]);
    for spec in ["/spec", "/spec/template/spec"] {
        for containers in ["containers", "initContainers", "ephemeralContainers"] {
            remove(&format!("{spec}/{containers}"), &["env", "envFrom", "command", "args", "volumeMounts"]);
        }
        remove(&format!("{spec}/volumes"), &["projected"]);
    }
    object.to_string()
}

impl Mirror {
    pub fn new(namespace: Option<String>, native: Option<Native>) -> Self {
        let mut mirror = Self { namespace, ..Self::default() };
        mirror.index.apply(Event::WorkloadApi(native), now());
        mirror
    }

    /// One that is given every object as a change, and never a list.
    pub fn simulated(native: Option<Native>) -> Self {
        Self { listed: Kind::all().collect(), ..Self::new(None, native) }
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.listed.contains(&kind)
    }

    pub fn is_loading(&self) -> bool {
        self.feeds.values().any(|feed| *feed == Feed::Loading)
    }

    /// For the fields that the index does not keep.
    pub fn object<T: DeserializeOwned>(&self, kind: Kind, id: &Id) -> Option<T> {
        serde_json::from_str(self.objects.get(&(kind, id.clone()))?).ok()
    }

    /// One event of a watch, which happened `at`.
    pub fn apply(&mut self, kind: Kind, json: &str, deleted: bool, at: Moment) {
        let (object, _) = self.decoder.decode(kind, json);
        if let Ok(Record::Pod(pod)) = &object.record {
            self.ended.observe(pod, deleted, Some(at));
        }
        if deleted {
            self.objects.remove(&(kind, object.id.clone()));
            self.index.apply(Event::Deleted(object), now());
        } else {
            self.keep(&object, json.into());
            self.index.apply(Event::Put(object), now());
        }
    }

    /// Swaps in a complete list.
    pub fn replace(&mut self, kind: Kind, list: Vec<String>) {
        self.objects.retain(|(of, _), _| *of != kind);
        let mut objects = Vec::with_capacity(list.len());
        for json in list {
            let (object, _) = self.decoder.decode(kind, &json);
            if let Ok(Record::Pod(pod)) = &object.record {
                self.ended.observe(pod, false, None);
            }
            self.keep(&object, json.into());
            objects.push(object);
        }
        self.index.apply(Event::Listed(kind, objects), now());
        self.listed.insert(kind);
    }

    /// Drops a kind that the user may not list.
    pub fn forbid(&mut self, kind: Kind, message: String) {
        if self.has(kind) {
            self.replace(kind, Vec::new());
            self.listed.remove(&kind);
        }
        self.feeds.insert(kind, Feed::Forbidden { message });
    }

    fn keep(&mut self, object: &Object, json: Box<str>) {
        self.objects.insert((object.kind, object.id.clone()), json);
        if object.kind == Kind::Queue && !self.has(Kind::Namespace) {
            self.assume_enabled(&object.id.namespace);
        }
    }

    /// The index counts a gated pod as waiting only in an enabled namespace, and a tenant may not list Namespaces.
    pub fn assume_enabled(&mut self, namespace: &Name) {
        if self.index.catalog().namespaces.named(namespace).is_none() {
            let assumed = json!({"metadata": {"name": namespace, "labels": {names::ENABLED: "true"}}});
            self.index.apply(Event::Put(self.decoder.decode_value(Kind::Namespace, &assumed)), now());
        }
    }

    fn list(&self, kind: Kind, namespace: &str) -> Value {
        let rest = self.objects.range((kind, Id::new(&namespace.into(), ""))..);
        let within =
            rest.take_while(|((of, id), _)| *of == kind && (namespace.is_empty() || id.namespace == namespace));
        within.filter_map(|(_, json)| serde_json::from_str::<Value>(json).ok()).collect()
    }

    /// Answers the one selector that the commands use: the pods on a node that have not ended.
    fn select(&self, query: &str) -> Option<Value> {
        let (_, selector) = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "fieldSelector")?;
        let node =
            selector.strip_prefix("spec.nodeName=")?.strip_suffix(",status.phase!=Succeeded,status.phase!=Failed")?;
        let fleet = self.index.fleet();
        let pods = self.index.pods(&fleet.entry(fleet.key(node)?)?.pods);
        Some(pods.filter_map(|entry| self.object::<Value>(Kind::Pod, &entry.pod.id)).collect())
    }
}

/// The kind, the namespace and the name in a path. Either of the last two may be empty.
fn parse(path: &str) -> Option<(Kind, &str, &str)> {
    let segments: Vec<_> = path.split('/').skip(if path.starts_with("/api/") { 3 } else { 4 }).collect();
    let (plural, namespace, name) = match segments[..] {
        [plural] => (plural, "", ""),
        [plural, name] => (plural, "", name),
        ["namespaces", namespace, plural] => (plural, namespace, ""),
        ["namespaces", namespace, plural, name] => (plural, namespace, name),
        _ => return None,
    };
    Some((Kind::all().find(|kind| kind.plural() == plural)?, namespace, name))
}

impl Cache for RefCell<Mirror> {
    fn read(&self, path: &str) -> Option<Result<Value, Failure>> {
        // The command checked the install when it started.
        if path.strip_prefix("/apis/") == Some(names::API_VERSION) {
            return Some(Ok(Value::Null));
        }
        let (mirror, (path, query)) = (self.borrow(), path.split_once('?').unwrap_or((path, "")));
        let (kind, namespace, name) = parse(path)?;
        if kind.is_namespaced() && mirror.namespace.as_ref().is_some_and(|only| only != namespace) {
            return None;
        }
        // One who may not list a kind may still get one object of it, or list it in one namespace.
        let is_watched_list = name.is_empty() && (namespace.is_empty() || mirror.namespace.is_some());
        if let Some(Feed::Forbidden { message }) = mirror.feeds.get(&kind).filter(|_| is_watched_list) {
            return Some(Err(Failure::Refused { code: 403, message: message.clone() }));
        }
        if !mirror.has(kind) {
            return None;
        }
        if !query.is_empty() {
            return mirror.select(query).filter(|_| kind == Kind::Pod && namespace.is_empty()).map(Ok);
        }
        if name.is_empty() {
            return Some(Ok(mirror.list(kind, namespace)));
        }
        let id = if kind.is_namespaced() { Id::new(&namespace.into(), name) } else { global(&name.into()) };
        let missing = || Failure::Refused { code: 404, message: format!("{} {name:?} not found", kind.plural()) };
        Some(mirror.object(kind, &id).ok_or_else(missing))
    }

    fn workload_api(&self) -> Option<Native> {
        self.borrow().index.catalog().native
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_answers_only_for_what_it_has_in_full() {
        let pod = json!({"metadata": {"namespace": "a", "name": "p", "uid": "1", "managedFields": []},
            "spec": {"containers": [{"name": "main", "env": [{"name": "TOKEN", "value": "secret"}]}]}});
        let mut mirror = Mirror::new(Some("a".into()), None);
        mirror.replace(Kind::Pod, vec![slim(pod)]);
        mirror.forbid(Kind::Pool, "no".into());
        let kept = json!({"metadata": {"namespace": "a", "name": "p", "uid": "1"}, "spec": {"containers": [{"name": "main"}]}});
        let mirror = RefCell::new(mirror);

        for (path, want) in [
            ("/api/v1/namespaces/a/pods", Some(json!([kept]))),
            ("/api/v1/namespaces/a/pods/p", Some(kept.clone())),
            ("/api/v1/namespaces/a/pods/other", Some(json!(404))),
            ("/apis/stallgate.dev/v1alpha1/pools", Some(json!(403))),
            ("/apis/stallgate.dev/v1alpha1/pools/one", None),
            ("/api/v1/namespaces/b/pods", None),
            ("/api/v1/pods", None),
            ("/api/v1/namespaces/a/pods?labelSelector=x", None),
            ("/api/v1/namespaces/a/pods/p/log", None),
            ("/apis/batch/v1/namespaces/a/jobs", None),
        ] {
            let status = |failure: Failure| json!([403, 404].into_iter().find(|code| failure.is(*code)));
            assert_eq!(mirror.read(path).map(|answer| answer.unwrap_or_else(status)), want, "{path}");
        }
    }
}

//! A JSON client of the API server.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::Request;
use serde_json::{Value, json};

use crate::{
    http::{Http, Reply},
    runtime::{block_on, lock},
};

const JSON: &str = "application/json";

/// Objects are named by kind, namespace and name. The namespace is `""` for a cluster-scoped kind, or to list all.
/// A name may end in a subresource, as in `"web/status"`.
#[derive(Clone)]
pub struct Api {
    pub(crate) http: Http,
    token: String,
    impersonation: Vec<(&'static str, String)>,
    dry_run: bool,
    resources: Arc<Mutex<Vec<Resource>>>,
}

#[derive(Clone)]
struct Resource {
    api_version: String,
    kind: String,
    plural: String,
    namespaced: bool,
}

/// The objects in a YAML stream.
pub fn documents(yaml: &str) -> Vec<Value> {
    let all: Vec<Value> = serde_saphyr::from_multiple(yaml).unwrap_or_else(|error| panic!("bad YAML: {error}"));
    all.into_iter().filter(Value::is_object).collect()
}

/// Empty unless it is a string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Empty unless it is an array.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn root(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}

impl Api {
    pub(crate) fn new(http: Http, token: &str) -> Self {
        Self { http, token: token.into(), impersonation: Vec::new(), dry_run: false, resources: Arc::default() }
    }

    pub fn as_user(&self, user: &str, groups: &[&str]) -> Self {
        let groups = groups.iter().map(|group| ("impersonate-group", group.to_string()));
        Self { impersonation: groups.chain([("impersonate-user", user.into())]).collect(), ..self.clone() }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.into(), impersonation: Vec::new(), ..self.clone() }
    }

    /// Writes pass admission and are not stored.
    pub fn dry_run(&self) -> Self {
        Self { dry_run: true, ..self.clone() }
    }

    pub fn get(&self, kind: &str, namespace: &str, name: &str) -> Reply {
        self.call("GET", &self.path(kind, namespace, name), JSON, &Value::Null)
    }

    /// Panics if the list fails.
    #[track_caller]
    pub fn list(&self, kind: &str, namespace: &str) -> Vec<Value> {
        items(&self.get(kind, namespace, "").ok()["items"]).to_vec()
    }

    pub fn create(&self, object: &Value) -> Reply {
        self.call("POST", &self.path_of(object, ""), JSON, object)
    }

    /// Posts to a subresource, as in `post("Pod", "team", "web/eviction", ..)`.
    pub fn post(&self, kind: &str, namespace: &str, name: &str, body: &Value) -> Reply {
        self.call("POST", &self.path(kind, namespace, name), JSON, body)
    }

    pub fn replace(&self, object: &Value) -> Reply {
        self.call("PUT", &self.path_of(object, text(&object["metadata"]["name"])), JSON, object)
    }

    /// An array is a JSON Patch, and an object a merge patch.
    pub fn patch(&self, kind: &str, namespace: &str, name: &str, patch: &Value) -> Reply {
        let form = if patch.is_array() { "application/json-patch+json" } else { "application/merge-patch+json" };
        self.call("PATCH", &self.path(kind, namespace, name), form, patch)
    }

    /// Merges lists by key. For built-in kinds only.
    pub fn strategic_patch(&self, kind: &str, namespace: &str, name: &str, patch: &Value) -> Reply {
        self.call("PATCH", &self.path(kind, namespace, name), "application/strategic-merge-patch+json", patch)
    }

    /// Dependents go in the background, as with kubectl. An empty name deletes the whole collection.
    pub fn delete(&self, kind: &str, namespace: &str, name: &str) -> Reply {
        self.call("DELETE", &self.path(kind, namespace, name), JSON, &json!({"propagationPolicy": "Background"}))
    }

    /// Server-side apply.
    pub fn apply(&self, object: &Value) -> Reply {
        let path = self.path_of(object, text(&object["metadata"]["name"]));
        self.call("PATCH", &format!("{path}?fieldManager=lab&force=true"), "application/apply-patch+yaml", object)
    }

    /// One reply for each document.
    pub fn apply_yaml(&self, yaml: &str) -> Vec<Reply> {
        documents(yaml).iter().map(|object| self.apply(object)).collect()
    }

    /// Any request. A null body is none.
    pub fn call(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Reply {
        block_on(self.send(method, path, content_type, body))
    }

    pub async fn send(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Reply {
        self.http.send(self.request(method, path, content_type, body)).await
    }

    pub(crate) fn request(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Request<Bytes> {
        let (mut path, mut body) = (path.to_owned(), body.clone());
        if self.dry_run && method == "DELETE" {
            // The API server ignores the query of a DELETE that has a body.
            body["dryRun"] = json!(["All"]);
        } else if self.dry_run && method != "GET" {
            path += if path.contains('?') { "&dryRun=All" } else { "?dryRun=All" };
        }
        let mut request = Request::builder()
            .method(method)
            .uri(path)
            .header("authorization", format!("Bearer {}", self.token))
            .header("user-agent", "lab")
            .header("content-type", content_type);
        for (name, value) in &self.impersonation {
            request = request.header(*name, value);
        }
        request.body(if body.is_null() { Bytes::new() } else { body.to_string().into() }).expect("a valid request")
    }

    /// Whether discovery lists the kind now.
    pub fn serves(&self, kind: &str) -> bool {
        self.discover();
        lock(&self.resources).iter().any(|resource| resource.kind == kind)
    }

    /// The `apiVersion` under which the kind is served.
    pub fn version_of(&self, kind: &str) -> String {
        self.resource(None, kind).api_version
    }

    pub fn path(&self, kind: &str, namespace: &str, name: &str) -> String {
        self.resource(None, kind).path(namespace, name)
    }

    fn path_of(&self, object: &Value, name: &str) -> String {
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
        self.resource(object["apiVersion"].as_str(), text(&object["kind"])).path(namespace, name)
    }

    fn resource(&self, api_version: Option<&str>, kind: &str) -> Resource {
        let wanted = |have: &&Resource| have.kind == kind && api_version.is_none_or(|want| want == have.api_version);
        // A new CRD takes a moment to be listed.
        for pause in [0, 0, 200, 500, 1000, 2000, 4000, 0] {
            if let Some(resource) = lock(&self.resources).iter().find(wanted) {
                return resource.clone();
            }
            std::thread::sleep(std::time::Duration::from_millis(pause));
            self.discover();
        }
        panic!("the API server serves no {kind} {}", api_version.unwrap_or_default())
    }

    fn discover(&self) {
        let get = |path: &str| self.call("GET", path, JSON, &Value::Null).body;
        let groups = get("/apis");
        let versions = items(&groups["groups"]).iter().flat_map(|group| items(&group["versions"]));
        let mut found = Vec::new();
        for api_version in ["v1"].into_iter().chain(versions.map(|version| text(&version["groupVersion"]))) {
            let list = get(&root(api_version));
            let whole = items(&list["resources"]).iter().filter(|resource| !text(&resource["name"]).contains('/'));
            found.extend(whole.map(|resource| Resource {
                api_version: api_version.into(),
                kind: text(&resource["kind"]).into(),
                plural: text(&resource["name"]).into(),
                namespaced: resource["namespaced"] == true,
            }));
        }
        if !found.is_empty() {
            *lock(&self.resources) = found;
        }
    }
}

impl Resource {
    fn path(&self, namespace: &str, name: &str) -> String {
        let scope =
            if self.namespaced && !namespace.is_empty() { format!("/namespaces/{namespace}") } else { String::new() };
        format!("{}{scope}/{}/{name}", root(&self.api_version), self.plural).trim_end_matches('/').to_owned()
    }
}

//! The API server's side of an admission call. The fuzz targets use this too.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use stallgate::offline::Core;

/// Where virtual time starts.
pub const START: Duration = Duration::from_secs(1_800_000_000);
pub const NAMESPACE: &str = "ml";
pub const GATE: &str = "stallgate.dev/queue";
pub const QUEUE: &str = "stallgate.dev/queue";
pub const GANG: &str = "stallgate.dev/gang";
pub const GANG_SIZE: &str = "stallgate.dev/gang-size";

pub fn timestamp(time: Duration) -> String {
    jiff::Timestamp::from_second(time.as_secs().try_into().unwrap()).unwrap().to_string()
}

pub fn namespace(enabled: &str) -> Value {
    let metadata = json!({"name": NAMESPACE, "uid": "namespace", "labels": {"stallgate.dev/enabled": enabled}});
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
}

/// An object of one of our four kinds.
pub fn ours(kind: &str, name: &str, spec: Value) -> Value {
    let mut object = json!({"apiVersion": "stallgate.dev/v1alpha1", "kind": kind});
    object["metadata"] = json!({"name": name, "uid": format!("{kind}-{name}")});
    if kind == "Queue" {
        object["metadata"]["namespace"] = NAMESPACE.into();
    }
    object["spec"] = spec;
    object
}

/// The review of a tenant's CREATE.
pub fn review(object: &Value) -> Value {
    let (api, kind) = (object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap());
    let (group, version) = api.split_once('/').unwrap_or(("", api));
    let mut review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "review",
        "kind": {"group": group, "version": version, "kind": kind},
        "resource": {"group": group, "version": version, "resource": format!("{}s", kind.to_lowercase())},
        "namespace": NAMESPACE,
        "operation": "CREATE",
        "userInfo": {"username": "tenant"},
    }});
    review["request"]["object"] = object.clone();
    review
}

/// The `response` of the reply to a well-formed review.
pub fn call(core: &Core, route: &str, review: &Value, now: Duration) -> Value {
    let (status, body) = core.respond(route, review.to_string().as_bytes(), now);
    assert_eq!(status, 200, "{}", String::from_utf8_lossy(&body));
    let response = serde_json::from_slice::<Value>(&body).unwrap()["response"].take();
    assert_eq!(response["uid"], review["request"]["uid"]);
    response
}

pub fn patch_of(response: &Value) -> Option<Value> {
    let patch = BASE64_STANDARD.decode(response["patch"].as_str()?).unwrap();
    assert_eq!(response["patchType"], "JSONPatch");
    Some(serde_json::from_slice(&patch).unwrap())
}

/// Applies all of a JSON Patch, or none of it.
pub fn apply(object: &mut Value, patch: &Value) -> Result<(), String> {
    let operations: json_patch::Patch = serde_json::from_value(patch.clone()).unwrap();
    json_patch::patch(object, &operations).map_err(|error| error.to_string())
}

/// The object as `/mutate` leaves it.
pub fn mutated(core: &Core, mut review: Value, now: Duration) -> Value {
    let response = call(core, "/mutate", &review, now);
    assert_eq!(response["allowed"], true, "{response}");
    let mut object = review["request"]["object"].take();
    if let Some(patch) = patch_of(&response) {
        apply(&mut object, &patch).unwrap_or_else(|error| panic!("{error}\npatch: {patch}\nobject: {object}"));
    }
    object
}

pub fn is_gated(pod: &Value) -> bool {
    pod["spec"]["schedulingGates"].as_array().is_some_and(|gates| gates.iter().any(|gate| gate["name"] == GATE))
}

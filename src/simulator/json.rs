//! Reads and edits objects whose shape is a user's, and so may be anything.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::api::{
    kind::Kind,
    meta::{Id, Undecodable},
    one_line,
};

/// The place at `path`. Whatever is in the way and is not a map becomes one.
pub fn slot<'a>(mut value: &'a mut Value, path: &[&str]) -> &'a mut Value {
    for key in path {
        if !value.is_object() {
            *value = Value::Object(Map::new());
        }
        value = &mut value[*key];
    }
    value
}

pub fn set(object: &mut Value, path: &[&str], value: impl Into<Value>) {
    *slot(object, path) = value.into();
}

pub fn take(object: &mut Value, parent: &str, key: &str) -> Option<Value> {
    object.pointer_mut(parent)?.as_object_mut()?.remove(key)
}

/// Empty unless it is a string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Empty unless it is a list.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn read<'a, T: Deserialize<'a>>(value: &'a Value) -> Result<T, Undecodable> {
    serde_path_to_error::deserialize(value).map_err(|error| Undecodable {
        field: one_line(error.path().to_string().trim_start_matches('.'), 300),
        problem: one_line(&error.inner().to_string(), 300),
    })
}

pub fn id_of(object: &Value) -> Id {
    let metadata = &object["metadata"];
    let is_global = kind_of(object).is_some_and(|kind| !kind.is_namespaced());
    let namespace = if is_global { "" } else { text(&metadata["namespace"]) };
    Id { namespace: namespace.into(), name: text(&metadata["name"]).into() }
}

/// The group and the version.
pub fn api_of(object: &Value) -> (&str, &str) {
    let api_version = text(&object["apiVersion"]);
    api_version.split_once('/').unwrap_or(("", api_version))
}

/// `None` for a kind that stallgate does not watch.
pub fn kind_of(object: &Value) -> Option<Kind> {
    Kind::find(api_of(object).0, text(&object["kind"]))
}

pub fn controlled_by(api_version: &str, kind: &str, name: &str, uid: &str) -> Value {
    json!([{"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true}])
}

pub fn has_condition(object: &Value, kind: &str) -> bool {
    items(&object["status"]["conditions"]).iter().any(|found| found["type"] == kind && found["status"] == "True")
}

/// Replaces the condition of the same type, as a strategic merge does.
pub fn set_condition(object: &mut Value, condition: Value) {
    match slot(object, &["status", "conditions"]) {
        Value::Array(conditions) => {
            conditions.retain(|old| old["type"] != condition["type"]);
            conditions.push(condition);
        }
        other => *other = Value::Array(vec![condition]),
    }
}

pub fn next_generation(object: &mut Value) {
    let generation = slot(object, &["metadata", "generation"]);
    *generation = generation.as_u64().unwrap_or(0).saturating_add(1).into();
}

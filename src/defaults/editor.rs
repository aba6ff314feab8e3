//! Edits an object as raw JSON and records each edit as a patch, so that fields unknown to us survive.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::api::{
    names,
    patch::{self, Patch},
};

#[derive(Debug)]
pub struct Editor {
    pub object: Value,
    pub patch: Patch,
    pub warnings: Vec<String>,
    /// Field to the policy that set it.
    pub credits: BTreeMap<String, String>,
}

impl Editor {
    pub fn new(object: Value) -> Self {
        Self { object, patch: Patch::default(), warnings: Vec::new(), credits: BTreeMap::new() }
    }

    pub fn get(&self, pointer: &str) -> Option<&Value> {
        self.object.pointer(pointer).filter(|value| !value.is_null())
    }

    pub fn text(&self, pointer: &str) -> Option<&str> {
        self.get(pointer)?.as_str().filter(|text| !text.is_empty())
    }

    pub fn list(&self, pointer: &str) -> &[Value] {
        self.get(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    /// Sets a key of a map. A parent that is absent or null is made in the same operation, and one that is not a
    /// map is left as it is.
    pub fn set(&mut self, pointer: &str, value: impl Into<Value>) {
        let Some((parent, token)) = pointer.rsplit_once('/') else { return };
        let (key, value) = (token.replace("~1", "/").replace("~0", "~"), value.into());
        match self.object.pointer_mut(parent) {
            None | Some(Value::Null) => self.set(parent, json!({key: value})),
            Some(Value::Object(map)) if map.get(&key) != Some(&value) => {
                map.insert(key, value.clone());
                self.patch.add(pointer, value);
            }
            Some(_) => {}
        }
    }

    pub fn push(&mut self, pointer: &str, value: Value) {
        match self.object.pointer_mut(pointer).and_then(Value::as_array_mut) {
            Some(list) => {
                list.push(value.clone());
                self.patch.add(format!("{pointer}/-"), value);
            }
            None => self.set(pointer, vec![value]),
        }
    }

    pub fn remove(&mut self, pointer: &str) {
        let Some((parent, token)) = pointer.rsplit_once('/') else { return };
        let map = self.object.pointer_mut(parent).and_then(Value::as_object_mut);
        if map.and_then(|map| map.remove(&token.replace("~1", "/").replace("~0", "~"))).is_some() {
            self.patch.remove(pointer);
        }
    }

    /// Of the object, or of the template, at `root`.
    pub fn annotation(root: &str, key: &str) -> String {
        patch::child(&format!("{root}{}", patch::ANNOTATIONS), key)
    }

    pub fn label(root: &str, key: &str) -> String {
        patch::child(&format!("{root}{}", patch::LABELS), key)
    }

    pub fn credit(&mut self, field: impl Into<String>, policy: &str) {
        self.credits.entry(field.into()).or_insert_with(|| policy.to_owned());
    }

    /// Adds this pass's credits to those of earlier passes.
    pub fn sign(&mut self) {
        if self.credits.is_empty() {
            return;
        }
        let pointer = Self::annotation("", names::DEFAULTED);
        let earlier = self.text(&pointer).unwrap_or_default().split(',').filter_map(|credit| credit.split_once('='));
        let all: BTreeMap<&str, &str> =
            earlier.chain(self.credits.iter().map(|(field, policy)| (&**field, &**policy))).collect();
        let text = all.iter().map(|(field, policy)| format!("{field}={policy}")).collect::<Vec<_>>().join(",");
        self.set(&pointer, text);
    }
}

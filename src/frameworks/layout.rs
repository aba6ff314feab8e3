//! The pods that a framework's object makes, and which of them must run together.

use serde_json::Value;

use crate::api::labels::Labelled;

/// Pods that are there at the same time.
#[derive(Debug, Default)]
pub struct Group {
    /// Tells it from the object's other groups.
    pub name: String,
    /// A pod has the first role whose labels it has.
    pub roles: Vec<Role>,
    /// How many such groups run side by side.
    pub replicas: u32,
    /// A label of its pods, by which those are found that are in no gang.
    pub label: (&'static str, String),
    /// It may have more pods than it needs.
    pub is_elastic: bool,
    /// Its pods are deleted when the work is done, whatever their `restartPolicy`.
    pub ends: bool,
    /// The pod's annotation with the size that its own group has, if the object's can have changed since.
    pub size_annotation: Option<&'static str>,
}

/// The pods of one template.
#[derive(Debug, Default)]
pub struct Role {
    pub name: String,
    pub labels: Vec<(&'static str, String)>,
    /// A label that its pods do not have.
    pub without: Option<&'static str>,
    /// How many it has to begin with, and how many of those the group cannot do without.
    pub pods: u32,
    pub least: u32,
    /// Its pods are made only once those of the lower stages run.
    pub stage: u32,
    pub template: Value,
}

impl Role {
    pub(super) fn new(name: &str, pods: u32, template: &Value) -> Self {
        Self { name: name.into(), pods, least: pods, template: template.clone(), ..Self::default() }
    }

    pub(super) fn with_label(mut self, key: &'static str, value: &str) -> Self {
        self.labels.push((key, value.into()));
        self
    }
}

impl Group {
    pub(super) fn new(object: &Value, label: &'static str, roles: Vec<Role>) -> Self {
        let is_elastic = roles.iter().any(|role| role.least < role.pods);
        Self {
            roles,
            replicas: 1,
            label: (label, text(&object["metadata"]["name"]).into()),
            is_elastic,
            ..Self::default()
        }
    }

    pub fn role_of(&self, labels: &impl Labelled) -> Option<&Role> {
        let has = |(key, value): &(&str, String)| labels.label(key).is_some_and(|found| **found == **value);
        let lacks = |key| labels.label(key).is_none();
        self.roles.iter().find(|role| role.labels.iter().all(has) && role.without.is_none_or(lacks))
    }
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn number(value: &Value) -> Option<u32> {
    value.as_u64().map(|number| u32::try_from(number).unwrap_or(u32::MAX))
}

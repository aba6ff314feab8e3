//! Kubernetes objects from files, held to what the API server would accept.

use std::collections::BTreeSet;

use anyhow::ensure;
use serde_json::{Value, json};

use super::{Document, Source, join, outline::Outline, schema};
use crate::{
    api::{kind::Kind, workload},
    cli::shared::json::{each, text},
    frameworks,
};

/// Kinds that the webhooks meet only through the Jobs or pods that they make.
const MAKERS: [(&str, &str); 5] = [
    ("batch", "CronJob"),
    ("apps", "Deployment"),
    ("apps", "StatefulSet"),
    ("apps", "DaemonSet"),
    ("apps", "ReplicaSet"),
];

/// The objects of several files, which can be gone through more than once.
pub struct Objects<'a> {
    outlines: Vec<Outline<'a>>,
    namespace: &'a str,
}

impl<'a> Objects<'a> {
    /// One that names no namespace is put in `namespace`.
    pub fn of(sources: &'a [Source], namespace: &'a str) -> anyhow::Result<Self> {
        Ok(Self { outlines: sources.iter().map(Outline::of).collect::<Result<_, _>>()?, namespace })
    }

    /// In order. It is an error if there is none.
    pub fn each(&self, mut each: impl FnMut(Document<'a>) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let mut is_empty = true;
        for outline in &self.outlines {
            outline.each(&mut |mut document| {
                is_empty = false;
                prepare(&mut document, self.namespace)?;
                each(document)
            })?;
        }
        ensure!(!is_empty, "the input has no objects");
        Ok(())
    }

    pub fn all(&self) -> anyhow::Result<Vec<Document<'a>>> {
        let mut all = Vec::new();
        self.each(|document| {
            all.push(document);
            Ok(())
        })?;
        Ok(all)
    }
}

pub fn group_and_version<'a>(document: &'a Document<'_>) -> (&'a str, &'a str) {
    let api_version = text(&document.value["apiVersion"]);
    api_version.rsplit_once('/').unwrap_or(("", api_version))
}

pub fn kind(document: &Document<'_>) -> Option<Kind> {
    Kind::find(group_and_version(document).0, document.kind())
}

pub fn is_workload(document: &Document<'_>) -> bool {
    kind(document).is_some_and(|kind| matches!(kind, Kind::Pod | Kind::Job) || kind.is_native())
        || MAKERS.contains(&(group_and_version(document).0, document.kind()))
}

/// Whether it is of another project's kind whose pods we know.
pub fn is_of_framework(document: &Document<'_>) -> bool {
    frameworks::of_kind(text(&document.value["apiVersion"]), document.kind()).is_some()
}

/// The kinds of some documents, for a warning.
#[derive(Default)]
pub struct Kinds(BTreeSet<String>);

impl Kinds {
    pub fn add(&mut self, document: &Document<'_>) {
        self.0.insert(format!("{} ({})", document.kind(), text(&document.value["apiVersion"])));
    }

    pub fn list(self) -> Option<String> {
        (!self.0.is_empty()).then(|| Vec::from_iter(self.0).join(", "))
    }
}

/// Refuses what the API server would before any webhook saw it, and fills in the namespace as kubectl would.
fn prepare(document: &mut Document<'_>, namespace: &str) -> anyhow::Result<()> {
    let alike = Kind::all().find(|kind| kind.name().eq_ignore_ascii_case(document.kind()));
    let (group, version) = group_and_version(document);
    match alike {
        _ if document.kind().is_empty() => {
            return Err(document.fault("kind", "missing; this is not a Kubernetes object"));
        }
        // Another project's kind of the same name has a group of its own.
        Some(meant) if version.is_empty() || (kind(document).is_none() && !group.contains('.')) => {
            let problem = format!("write apiVersion: {} and kind: {}", meant.api_version(None), meant.name());
            return Err(document.fault("apiVersion", problem));
        }
        _ if version.is_empty() => return Err(document.fault("apiVersion", "missing")),
        _ => {}
    }
    let is_workload = is_workload(document) || is_of_framework(document);
    if let Some((field, problem)) =
        misspelling(&document.value["spec"], "spec").filter(|_| is_workload || schema::is_ours(document))
    {
        return Err(document.fault(&field, problem));
    }
    if schema::is_ours(document) {
        schema::validate(document)?;
    }
    if !is_workload && kind(document).is_none() {
        return Ok(());
    }
    let found = document.decode::<crate::api::meta::Named>()?.metadata;
    if found.name.is_empty() && found.generate_name.is_empty() {
        return Err(document.fault("metadata.name", "missing"));
    }
    if is_workload && !document.value["spec"].is_object() && group != workload::GROUP {
        return Err(document.fault("spec", "missing, or not a map; check its indentation"));
    }
    if kind(document) == Some(Kind::Namespace) {
        // The API server adds this label, and policies select on it.
        json_patch::merge(
            &mut document.value,
            &json!({"metadata": {"labels": {"kubernetes.io/metadata.name": found.name}}}),
        );
    }
    let is_namespaced = found.namespace.is_empty() && kind(document).is_none_or(Kind::is_namespaced);
    if let Some(metadata) = document.value["metadata"].as_object_mut().filter(|_| is_namespaced) {
        metadata.insert("namespace".into(), json!(namespace));
    }
    Ok(())
}

/// Two spellings that circulate in guides. The API server drops or refuses them before a webhook could put them right.
fn misspelling(value: &Value, path: &str) -> Option<(String, &'static str)> {
    if let Some(items) = value.as_array() {
        return items.iter().enumerate().find_map(|(index, item)| misspelling(item, &format!("{path}[{index}]")));
    }
    if let Some(topology) = value["schedulingPolicy"].get("topology") {
        let field = if topology.get("topologyKey").is_some() { "topology.topologyKey" } else { "topology" };
        let fix =
            "not in the Kubernetes API; write schedulingConstraints.topology: [{key: KEY}] beside schedulingPolicy";
        return Some((format!("{path}.schedulingPolicy.{field}"), fix));
    }
    if let Some(index) = each(&value["resourceClaims"]).position(|claim| claim.get("source").is_some()) {
        let fix =
            "not in the Kubernetes API; write resourceClaimTemplateName or resourceClaimName directly beside name";
        return Some((format!("{path}.resourceClaims[{index}].source"), fix));
    }
    value.as_object()?.iter().find_map(|(key, inner)| misspelling(inner, &join(path, key)))
}

/// The core's errors name the field, in the object that the webhook saw.
pub fn locate(document: &Document<'_>, error: &str) -> anyhow::Error {
    let cause = [" cannot be read: ", " cannot be used: "].into_iter().find_map(|lead_in| error.split_once(lead_in));
    let error = cause.map_or(error, |(_, cause)| cause);
    let Some((field, problem)) = error.split_once(": ").filter(|(field, _)| !field.contains(' ')) else {
        return document.fault("", error);
    };
    let template = match document.kind() {
        "CronJob" => "spec.jobTemplate",
        _ if MAKERS.contains(&(group_and_version(document).0, document.kind())) => "spec.template",
        _ => "",
    };
    document.fault(&join(template, field), problem)
}

//! ResourceQuotas as Queues.
//!
//! A pod must fit every ResourceQuota of its namespace, so those become one Queue with the tightest cap of each resource.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Imported;
use crate::{
    api::{
        kind::Kind,
        meta::{Specified, nullable},
        names,
    },
    checks::advice::counts_waiting_pods,
    cli::shared::{
        connection::{CORE, Connection, Failure, path},
        files::{
            Source,
            objects::{Kinds, Objects, kind},
        },
        json::{each, meta, text},
        output::some_of,
    },
    resources::{
        amounts::Key,
        limits::{Limits, Quota},
    },
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[serde(deserialize_with = "nullable")]
    hard: Quota,
    #[serde(deserialize_with = "nullable")]
    scopes: Vec<String>,
    scope_selector: Value,
}

#[derive(Default)]
struct Namespace {
    quotas: BTreeMap<String, Spec>,
    /// The Queues that it has already.
    queues: BTreeSet<String>,
}

/// The ResourceQuotas, and the Queues that the import must not overwrite.
pub async fn list(cluster: &Connection, namespace: Option<&str>) -> anyhow::Result<Vec<Value>> {
    let mut objects = cluster.list(&path(CORE, namespace, Kind::ResourceQuota.plural())).await?;
    let place = namespace.map_or_else(|| "the cluster".into(), |namespace| format!("namespace {namespace}"));
    ensure!(!objects.is_empty(), "{place} has no ResourceQuota, so there is nothing to import");
    match cluster.list(&path(names::API_VERSION, namespace, Kind::Queue.plural())).await {
        Err(Failure::NotInstalled) => {}
        queues => objects.extend(queues?),
    }
    Ok(objects)
}

/// An object that names no namespace is in `namespace`.
pub fn translate(sources: &[Source], namespace: &str) -> anyhow::Result<Imported> {
    let (mut namespaces, mut others) = (BTreeMap::<String, Namespace>::new(), Kinds::default());
    Objects::of(sources, namespace)?.each(|document| {
        let Some(kind @ (Kind::ResourceQuota | Kind::Queue)) = kind(&document) else {
            others.add(&document);
            return Ok(());
        };
        let meta = meta(&document.value);
        // Both go into commands that the user is asked to run.
        for (field, name) in [("metadata.namespace", &meta.namespace), ("metadata.name", &meta.name)] {
            if name.is_empty() || !name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.')) {
                return Err(document.fault(field, "not a valid name; write lower-case letters, digits, '-' and '.'"));
            }
        }
        let found = namespaces.entry(meta.namespace.to_string()).or_default();
        if kind == Kind::Queue {
            found.queues.insert(meta.name.to_string());
        } else {
            found.quotas.insert(meta.name.to_string(), document.decode::<Specified<Spec>>()?.spec);
        }
        Ok(())
    })?;
    ensure!(
        namespaces.values().any(|found| !found.quotas.is_empty()),
        "the input has no ResourceQuota; give it the output of `kubectl get resourcequotas -A -o yaml`"
    );

    let mut imported = Imported::default();
    for (name, found) in &namespaces {
        add_namespace(&mut imported, name, found);
    }
    imported.notes.extend(others.list().map(|kinds| format!("left out, as they are no ResourceQuotas: {kinds}")));
    if !imported.objects.is_empty() {
        imported.notes.push(format!(
            "next: apply this, and label each namespace {0}=audit to see what would wait. Then label it {0}=true, and \
             only after that change its ResourceQuotas as listed above, so that it is never without a cap",
            names::ENABLED
        ));
    }
    Ok(imported)
}

fn add_namespace(imported: &mut Imported, namespace: &str, found: &Namespace) {
    let mut caps = Limits::default();
    for (name, spec) in &found.quotas {
        let (moved, note) = judge(namespace, name, spec);
        caps = caps.and(&Limits::from_quota(&moved));
        imported.notes.push(format!("ResourceQuota {namespace}/{name}: {note}"));
    }
    if caps.0.is_empty() {
        return;
    }
    if found.queues.is_empty() {
        let metadata = json!({"name": names::DEFAULT_QUEUE, "namespace": namespace});
        imported.push("Queue", metadata, json!({"quota": caps.0}));
    } else {
        imported.notes.push(format!(
            "namespace {namespace} has Queues already ({}), so none is written for it; first see that their quotas add up to at most {}",
            some_of(&Vec::from_iter(&found.queues)),
            caps.0
        ));
    }
}

/// The caps that move to the Queue, and what to do with the ResourceQuota.
fn judge(namespace: &str, name: &str, spec: &Spec) -> (Quota, String) {
    let (moved, kept): (Quota, Quota) =
        spec.hard.clone().into_iter().partition(|(key, _)| counts_waiting_pods(&Key::from(key.as_str())));
    let list = |quota: &Quota| quota.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
    let selected = each(&spec.scope_selector["matchExpressions"]).map(|expression| text(&expression["scopeName"]));
    let scopes: Vec<_> = spec.scopes.iter().map(String::as_str).chain(selected).collect();

    if [names::KUBE_SYSTEM, names::DEFAULT_NAMESPACE].contains(&namespace) {
        return (Quota::new(), "keep it; pods of this namespace never queue".into());
    }
    if moved.is_empty() {
        return (moved, "keep it; it caps nothing that pods request".into());
    }
    if !scopes.is_empty() {
        let note = format!(
            "not imported, since a Queue has no scopes ({}). While it caps {}, it counts waiting pods and rejects them; \
             label the pods that it is meant for, give them a Queue with a selector and that quota, and then delete it",
            scopes.join(", "),
            list(&moved)
        );
        return (Quota::new(), note);
    }
    let target = format!("resourcequota {name} -n {namespace}");
    let note = if kept.is_empty() {
        format!("all of it moves to the Queue, so delete it: kubectl delete {target}")
    } else {
        let removal: Value = moved.keys().map(|key| (key.clone(), Value::Null)).collect();
        // As JSON's own escape, a quote cannot end the shell's.
        let patch = json!({"spec": {"hard": removal}}).to_string().replace('\'', "\\u0027");
        format!("take out {}, and keep {}: kubectl patch {target} --type merge -p '{patch}'", list(&moved), list(&kept))
    };
    (moved, note)
}

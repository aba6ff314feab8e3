//! Gathers Kueue's objects, and notes every kind and field that the import does not know.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::kinds::{ClusterQueue, Cohort, LocalQueue, ResourceFlavor, Topology, WorkloadPriorityClass};
use crate::{
    api::meta::{Named, Specified},
    cli::shared::{
        connection::{Connection, path, unless},
        files::{
            Document, Source, join,
            objects::{Kinds, Objects, group_and_version},
        },
        json::{each, text},
    },
};

const GROUP: &str = "kueue.x-k8s.io";
/// Cohorts and Topologies began in `v1alpha1`.
const VERSIONS: [&str; 3] = ["v1beta2", "v1beta1", "v1alpha1"];
const PLURALS: [&str; 6] =
    ["resourceflavors", "clusterqueues", "localqueues", "cohorts", "topologies", "workloadpriorityclasses"];
/// What any object has beside its settings.
const ENVELOPE: [&str; 4] = ["apiVersion", "kind", "metadata", "status"];

/// Each by name, so that the order of the files does not matter.
#[derive(Default)]
pub struct Setup {
    pub flavors: BTreeMap<String, ResourceFlavor>,
    pub cluster_queues: BTreeMap<String, ClusterQueue>,
    /// By namespace and name.
    pub local_queues: BTreeMap<(String, String), LocalQueue>,
    pub cohorts: BTreeMap<String, Cohort>,
    pub topologies: BTreeMap<String, Topology>,
    pub priority_classes: BTreeMap<String, WorkloadPriorityClass>,
}

/// Each kind in the newest version in which the cluster serves it.
pub async fn list(cluster: &Connection) -> anyhow::Result<Vec<Value>> {
    let group = unless(&[404], cluster.get(&format!("/apis/{GROUP}")).await)?;
    let group = group.context("Kueue is not installed in this cluster; check --context, or name files with -f")?;
    let served: Vec<_> = each(&group["versions"]).map(|version| text(&version["groupVersion"])).collect();
    let mut objects = Vec::new();
    for plural in PLURALS {
        for version in &served {
            if let Some(found) = unless(&[404], cluster.list(&path(version, None, plural)).await)? {
                objects.extend(found);
                break;
            }
        }
    }
    ensure!(!objects.is_empty(), "Kueue has no queues in this cluster, so there is nothing to import");
    Ok(objects)
}

impl Setup {
    /// A LocalQueue that names no namespace is in `namespace`.
    pub fn read(sources: &[Source], namespace: &str, notes: &mut Vec<String>) -> anyhow::Result<Self> {
        let (mut setup, mut others, mut is_about_kueue) = (Self::default(), Kinds::default(), false);
        Objects::of(sources, namespace)?.each(|document| {
            let is_kueues = group_and_version(&document).0.ends_with(GROUP);
            let mut labels = document.value["metadata"]["labels"].as_object().into_iter().flatten();
            is_about_kueue |= is_kueues || labels.any(|(key, _)| key.starts_with(GROUP));
            if is_kueues {
                return setup.add(&document, namespace, notes);
            }
            others.add(&document);
            Ok(())
        })?;
        ensure!(is_about_kueue, "the input has none of Kueue's objects, such as a ClusterQueue or a LocalQueue");
        notes.extend(others.list().map(|kinds| format!("not Kueue's own, so apply them as they are: {kinds}")));
        Ok(setup)
    }

    fn add(&mut self, document: &Document<'_>, namespace: &str, notes: &mut Vec<String>) -> anyhow::Result<()> {
        let (meta, kind) = (document.decode::<Named>()?.metadata, document.kind());
        let namespace = if meta.namespace.is_empty() { namespace } else { &meta.namespace };
        let name = meta.name.to_string();
        let title = if kind == "LocalQueue" { format!("{kind} {namespace}/{name}") } else { format!("{kind} {name}") };
        let mut note = |words: &str| notes.push(format!("{}: {words}", title.trim_end()));
        let is_repeated = match kind {
            "ResourceFlavor" => self.flavors.insert(name, spec(document, &mut note)?).is_some(),
            "ClusterQueue" => self.cluster_queues.insert(name, spec(document, &mut note)?).is_some(),
            "Cohort" => self.cohorts.insert(name, spec(document, &mut note)?).is_some(),
            "Topology" => self.topologies.insert(name, spec(document, &mut note)?).is_some(),
            "LocalQueue" => {
                let queue: LocalQueue = spec(document, &mut note)?;
                if queue.cluster_queue.is_empty() {
                    return Err(document.fault("spec.clusterQueue", "missing; name the ClusterQueue that it draws on"));
                }
                self.local_queues.insert((namespace.to_owned(), name), queue).is_some()
            }
            "WorkloadPriorityClass" => {
                let class: WorkloadPriorityClass = document.decode()?;
                note_unknown_fields(document, json!(class), &mut note);
                self.priority_classes.insert(name, class).is_some()
            }
            _ => {
                note(instead_of(kind));
                return Ok(());
            }
        };
        if meta.name.is_empty() {
            return Err(document.fault("metadata.name", "missing"));
        }
        let version = group_and_version(document).1;
        if !VERSIONS.contains(&version) {
            note(&format!(
                "its version {version} is not known here, so it was read as {}; check the result",
                VERSIONS[0]
            ));
        }
        if is_repeated {
            note("it is in the input more than once, and the last one counts");
        }
        Ok(())
    }
}

fn spec<T: Default + DeserializeOwned + Serialize>(
    document: &Document<'_>,
    note: &mut impl FnMut(&str),
) -> anyhow::Result<T> {
    let spec = document.decode::<Specified<T>>()?.spec;
    note_unknown_fields(document, json!({"spec": spec}), note);
    Ok(spec)
}

/// `known` is what was read of the document, written out again.
fn note_unknown_fields(document: &Document<'_>, mut known: Value, note: &mut impl FnMut(&str)) {
    for field in ENVELOPE {
        known[field] = document.value[field].clone();
    }
    for field in missing_fields(&document.value, &known, "") {
        note(&format!("{field} is not known to this import and is left out; check its spelling, or do without it"));
    }
}

/// The paths of the fields that `given` sets and `known` lacks.
fn missing_fields(given: &Value, known: &Value, path: &str) -> Vec<String> {
    let mut missing = Vec::new();
    for (key, value) in given.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        match known.get(key) {
            Some(read) => missing.extend(missing_fields(value, read, &join(path, key))),
            None => missing.push(join(path, key)),
        }
    }
    for (at, (value, read)) in each(given).zip(each(known)).enumerate() {
        missing.extend(missing_fields(value, read, &format!("{path}[{at}]")));
    }
    missing
}

/// For a kind of Kueue's that is not imported.
fn instead_of(kind: &str) -> &'static str {
    match kind {
        "AdmissionCheck" => "admission checks have no equal; see the notes on the ClusterQueues that use it",
        "ProvisioningRequestConfig" => {
            "nodes are not asked for in advance; set elastic: true on the Pool, so that the autoscaler sees its pods"
        }
        "MultiKueueConfig" | "MultiKueueCluster" => {
            "work is not sent to other clusters; keep Kueue for that, or submit to each cluster's own Queues"
        }
        "Workload" => {
            "it is left out, since work queues by its pods; let it finish under Kueue, or create its Job again"
        }
        "Configuration" => {
            "Kueue's configuration is not read. For fairSharing, set reclaimFor: FairShare on the Pools; for \
             admissionFairSharing, usageHalfLife; for waitForPodsReady, startTimeout on the Queues. Resource \
             transformations have no equal, so give quotas in what pods request"
        }
        _ => "this kind has no equal and is left out; keep Kueue for the work that needs it",
    }
}

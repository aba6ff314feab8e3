//! Kueue's objects as Pools, Queues, PriorityClasses and WorkloadPolicies. Whatever has no equal becomes a note that says what to do.
//!
//! ```text
//! read --> tree (quota and borrowing) --> flavors --> pools, with settings
//! ```

mod flavors;
mod kinds;
mod pools;
mod read;
mod settings;
mod tree;

use serde_json::json;

use self::read::Setup;
pub use self::read::list;
use super::Imported;
use crate::{
    api::{
        kind::Kind,
        kueue::{self, KueueSettings, MOST_TOPOLOGIES, Topology},
        names,
    },
    checks::{lint, unworkable},
    cli::shared::{files::Source, json::text},
    index::object::Decoder,
};

/// Kubernetes keeps higher values for its own classes.
const HIGHEST_PRIORITY: i32 = 1_000_000_000;

/// A LocalQueue that names no namespace is in `namespace`.
pub fn translate(sources: &[Source], namespace: &str) -> anyhow::Result<Imported> {
    let mut out = Imported::default();
    let setup = Setup::read(sources, namespace, &mut out.notes)?;
    let tree = tree::build(&setup)?;
    flavors::remark(&setup, &tree, &mut out.notes);
    pools::write(&setup, &tree, &mut out);
    priority_classes(&setup, &mut out);
    policies(&setup, &mut out);
    note_made_up_resources(&tree, &mut out.notes);
    note_refusals(&mut out);
    note_differences(&setup, &tree, &mut out.notes);
    Ok(out)
}

/// A WorkloadPriorityClass never makes kube-scheduler preempt. But `preemptionPolicy: Never` also turns `preemptAfter` off.
fn priority_classes(setup: &Setup, out: &mut Imported) {
    let preempts = out.objects.iter().any(|object| !object["spec"]["preemptAfter"].is_null());
    for (name, class) in &setup.priority_classes {
        let value = class.value.min(HIGHEST_PRIORITY);
        if value != class.value {
            out.notes.push(format!(
                "WorkloadPriorityClass {name}: its value becomes {value}, the most that a PriorityClass may have"
            ));
        }
        let mut object = json!({
            "apiVersion": Kind::PriorityClass.api_version(None),
            "kind": Kind::PriorityClass.name(),
            "metadata": {"name": name},
            "value": value,
            "preemptionPolicy": if preempts { "PreemptLowerPriority" } else { "Never" },
        });
        if let Some(description) = &class.description {
            object["description"] = json!(description);
        }
        out.objects.push(object);
    }
    if !setup.priority_classes.is_empty() {
        out.notes.push(
            "each WorkloadPriorityClass becomes a PriorityClass of its name, which is then the pods' own priority too; if \
             one of that name exists already, take the new one out and the old one is used"
                .into(),
        );
        out.notes.push(if preempts {
            "the PriorityClasses may preempt, as preemptAfter needs, so kube-scheduler may also preempt for their pods; give \
             pods that must not be displaced, and are in no Queue, a higher class"
                .into()
        } else {
            "the PriorityClasses have preemptionPolicy: Never, so their pods stop other work only to get a guarantee; take \
             that out before you use preemptAfter, reclaimFor: FairShare or a Queue's priority"
                .into()
        });
    }
}

/// Two, since a pod need not have the label that its owner has, and gangs are only for what Kueue would have started whole.
fn policies(setup: &Setup, out: &mut Imported) {
    let levels = |topology: &kinds::Topology| topology.levels.iter().map(|level| level.node_label.clone()).collect();
    let topologies =
        setup.topologies.values().take(MOST_TOPOLOGIES).map(|it| Topology { levels: levels(it) }).collect();
    out.push("WorkloadPolicy", json!({"name": "kueue"}), json!({"kueue": KueueSettings { topologies }}));
    for name in setup.topologies.keys().skip(MOST_TOPOLOGIES) {
        out.notes.push(format!(
            "Topology {name}: a policy has {MOST_TOPOLOGIES} topologies at most; list it in a policy for its own namespaces"
        ));
    }
    let selector = json!({"matchExpressions": [{"key": kueue::QUEUE, "operator": "Exists"}]});
    let spec = json!({"selector": selector, "gang": {"jobs": "Indexed", "frameworks": ["All"]}});
    out.push("WorkloadPolicy", json!({"name": "kueue-gangs"}), spec);
}

/// Kueue's configuration can turn what pods request into resources of any name.
fn note_made_up_resources(tree: &[tree::Holder<'_>], notes: &mut Vec<String>) {
    for holder in tree.iter().filter(|holder| !holder.groups.is_empty()) {
        for suspect in lint::suspects("quota", &holder.owned.total()) {
            let fix = "if Kueue's configuration derives it, cap what it is derived from";
            notes.push(format!("{}: {suspect} ({fix})", holder.title()));
        }
    }
}

/// Kueue allows some things that the webhook does not, such as longer names.
fn note_refusals(out: &mut Imported) {
    let mut decoder = Decoder::default();
    for object in &out.objects {
        let Some(kind) = Kind::all().find(|kind| kind.is_ours() && object["kind"] == kind.name()) else { continue };
        let record = decoder.decode_value(kind, object).record;
        let name = text(&object["metadata"]["name"]);
        for fault in record.iter().flat_map(|record| unworkable::faults(&name.into(), record)) {
            out.notes.push(format!("{} {name} will be refused until you change it: {fault}", kind.name()));
        }
    }
}

/// What differs for every import, and so is said once.
fn note_differences(setup: &Setup, tree: &[tree::Holder<'_>], notes: &mut Vec<String>) {
    if setup.cluster_queues.values().any(|queue| queue.queueing_strategy.as_deref() != Some("StrictFIFO")) {
        notes.push(
            "BestEffortFIFO lets small work pass a blocked head for ever, and a Queue for 5m; change overtakeFor for more".into(),
        );
    }
    if tree.iter().any(|holder| holder.parent.is_some() && holder.weight.is_some_and(|weight| weight.as_f64() != 1.0)) {
        notes.push(
            "weights decide who borrows next; if Kueue's configuration has fairSharing, also set reclaimFor: FairShare on \
             the cohorts' Pools"
                .into(),
        );
    }
    if !tree.is_empty() {
        notes.push("a resource with no quota is unlimited here; cap what must be capped".into());
    }
    if tree.iter().flat_map(tree::Holder::quotas).any(|(_, quota)| quota.name.contains('/')) {
        notes.push(
            "a quota counts a resource under the name that pods request; if Kueue's configuration has transformations or \
             deviceClassMappings, write that name, or CLASS.deviceclass.resource.k8s.io/devices, in place of the mapped one"
                .into(),
        );
    }
    notes.push(
        "a Job with Kueue's queue label is resumed as it is created, and no other kind is; take suspend: true out of \
         JobSets, RayJobs and the like"
            .into(),
    );
    notes.push(format!(
        "next: apply this. Then, for each namespace, let the work that Kueue has admitted end, take the namespace out \
         of Kueue's managedJobsNamespaceSelector, label it {}=true, and delete its LocalQueues",
        names::ENABLED
    ));
}

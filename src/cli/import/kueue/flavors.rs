//! Chooses the ResourceFlavors that stay flavors. The quotas of the others count only in the totals.
//!
//! Kueue gives a pod one flavor for each resource group, and its flavors may have no labels or the same nodes. Here a pod
//! gets one flavor, and the flavors of a Pool never share a node.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    kinds::{ResourceFlavor, ResourceGroup},
    read::Setup,
    tree::Holder,
};
use crate::{
    api::flavor::{Flavor, MOST_FLAVORS, MOST_NODE_LABELS, MOST_TOLERATIONS},
    checks::unworkable,
    resources::limits::Quota,
};

/// The flavors of each holder of the tree.
///
/// A cohort lists flavors only if all its ClusterQueues use them: one without would inherit the list.
pub fn choose(setup: &Setup, tree: &[Holder<'_>], notes: &mut Vec<String>) -> Vec<Vec<Flavor>> {
    let mut lists: Vec<_> = tree.iter().map(|holder| of_cluster_queue(setup, holder, notes)).collect();
    let mut obstacles = BTreeMap::new();
    for (at, holder) in tree.iter().enumerate().rev() {
        let Some(parent) = holder.parent else { continue };
        if holder.queue.is_some() && !holder.groups.is_empty() && lists[at].is_empty() {
            obstacles.insert(holder.root, format!("{} has no flavors", holder.title()));
        }
        // The holders come from the last to the first, so each one's flavors go before those that are there.
        let later = lists[parent].iter().filter(|flavor| !lists[at].contains(flavor));
        lists[parent] = lists[at].iter().chain(later).cloned().collect();
    }
    for (at, cohort) in tree.iter().enumerate().filter(|(_, holder)| holder.queue.is_none()) {
        if cohort.parent.is_none() && !lists[at].is_empty() {
            obstacles.extend(fault(&lists[at]).map(|fault| (at, fault)));
            notes.extend(obstacles.get(&at).map(|obstacle| {
                format!(
                    "{}: its Pool caps only the totals over all flavors, so its ClusterQueues together can take more of \
                     one flavor than they own; to cap that, put this right and import again: {obstacle}",
                    cohort.title()
                )
            }));
        }
        if obstacles.contains_key(&cohort.root) {
            lists[at].clear();
        }
    }
    lists
}

fn of_cluster_queue(setup: &Setup, holder: &Holder<'_>, notes: &mut Vec<String>) -> Vec<Flavor> {
    if holder.queue.is_none() {
        return Vec::new();
    }
    let mut note = |words: String| notes.push(format!("{}: {words}", holder.title()));
    let has_cpu = |group: &ResourceGroup| group.flavors.iter().flat_map(|it| &it.resources).any(|it| it.name == "cpu");
    let mut groups: Vec<_> = holder.groups.iter().collect();
    // Every pod asks for cpu, so the flavors of that group suit them all.
    groups.sort_by_key(|group| !has_cpu(group));

    let mut chosen = Vec::new();
    for group in groups {
        let flavors: Vec<_> = group.flavors.iter().map(|quotas| flavor(setup, &quotas.name)).collect();
        let names = flavors.iter().map(|flavor| &*flavor.name).collect::<Vec<_>>().join(", ");
        let is_plain = |flavor: &Flavor| flavor.node_labels.is_empty() && flavor.tolerations.is_empty();
        if matches!(&flavors[..], [only] if is_plain(only)) {
            continue;
        }
        let taken =
            (!chosen.is_empty()).then(|| "a pod gets only one flavor, which is from another resource group".into());
        if let Some(why) = taken.or_else(|| fault(&flavors)) {
            note(format!(
                "the quotas of {names} count only as one total, and pods must bring any nodeSelector and tolerations \
                 themselves: {why}"
            ));
            continue;
        }
        chosen = flavors;
    }
    chosen
}

/// One that is not in the input has no labels.
fn flavor(setup: &Setup, name: &str) -> Flavor {
    let absent = ResourceFlavor::default();
    let ResourceFlavor { node_labels, tolerations, .. } = setup.flavors.get(name).unwrap_or(&absent);
    Flavor {
        name: name.into(),
        node_labels: node_labels.clone(),
        tolerations: tolerations.clone(),
        capacity: Quota::new(),
    }
}

/// Why one Pool cannot have these.
fn fault(flavors: &[Flavor]) -> Option<String> {
    if flavors.len() > MOST_FLAVORS {
        return Some(format!("there are {} flavors, and a Pool may have {MOST_FLAVORS}", flavors.len()));
    }
    flavors.iter().enumerate().find_map(|(at, flavor)| {
        let name = &flavor.name;
        if flavor.node_labels.is_empty() {
            return Some(format!("flavor {name} has no nodeLabels to tell its nodes by"));
        }
        if flavor.node_labels.len() > MOST_NODE_LABELS || flavor.tolerations.len() > MOST_TOLERATIONS {
            return Some(format!(
                "flavor {name} may have {MOST_NODE_LABELS} nodeLabels and {MOST_TOLERATIONS} tolerations"
            ));
        }
        unworkable::bad_flavor(flavor, &flavors[..at]).map(|fault| format!("flavor {name}'s {fault}"))
    })
}

/// What is lost of the ResourceFlavors themselves.
pub fn remark(setup: &Setup, tree: &[Holder<'_>], notes: &mut Vec<String>) {
    let used: BTreeSet<_> = tree.iter().flat_map(Holder::quotas).map(|(flavor, _)| flavor).collect();
    for name in used.iter().filter(|name| !setup.flavors.contains_key(**name)) {
        notes
            .push(format!("ResourceFlavor {name}: it is not in the input, so it counts as one without labels; add it"));
    }
    for (name, flavor) in &setup.flavors {
        let mut note = |words: &str| notes.push(format!("ResourceFlavor {name}: {words}"));
        if !used.contains(name.as_str()) {
            note(
                "no ClusterQueue or Cohort in the input has quota in it, so nothing is written for it; import them together",
            );
        }
        if !flavor.node_taints.is_empty() {
            note(
                "nodeTaints is left out; give the Pool a nodeSelector, such as {}, and a pod is held to the taints that \
                 the nodes really have",
            );
        }
        if let Some(topology) = flavor.topology_name.as_ref().filter(|name| !setup.topologies.contains_key(*name)) {
            note(&format!("its Topology {topology} is not in the input, so its levels are not known; add it"));
        }
    }
}

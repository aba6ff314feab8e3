//! Defaults for a pod, or for the pod template of a Job.

use serde_json::{Value, json};

use super::{Defaults, Editor, Site, policy::Given};
use crate::{
    api::{
        Name,
        kind::Kind,
        meta::Id,
        names,
        pod::{ClaimRef, Pod},
        workload::GroupSpec,
        workload_policy::Scope,
    },
    index::view::Lookup,
};

/// Whether [`pod`] could have anything to set or to say.
pub fn concern(site: &Site<'_>, pod: &Pod, defaults: &Defaults<'_>) -> Result<bool, Lookup> {
    let meta = pod.meta();
    let needs_topology = meta.labels().get(names::GANG).is_some()
        && defaults.topology().any(|(annotation, ..)| meta.annotation(annotation).is_none());
    Ok(defaults.concern_any_pod()
        || needs_topology
        || group_of(site, pod)?
            .is_some_and(|group| !group.resource_claims.is_empty() || group.priority_class_name.is_some()))
}

pub fn pod(site: &Site<'_>, editor: &mut Editor, pod: &Pod, defaults: &Defaults<'_>) -> Result<(), Lookup> {
    let group = group_of(site, pod)?;
    own(site, editor, "", defaults, group)?;
    if pod.meta().labels().get(names::GANG).is_some() {
        topology(editor, "", defaults);
    }
    match group {
        Some(group) => repeat_claims(editor, "", &group.resource_claims, defaults),
        // Its group will get the same claims when it is created.
        None => group_claims(editor, "", defaults, own_group(pod).is_some()),
    }
    for (claim, policy) in defaults.claims(Scope::Group).filter(|_| pod.meta().labels().get(names::GANG).is_some()) {
        if !has_claim(editor, "", &claim.name) {
            let name = &claim.name;
            editor.warnings.push(format!(
                "claim {name:?} of {policy} was left out: only a gang Job or a PodGroup can share one from a template"
            ));
        }
    }
    editor.sign();
    Ok(())
}

/// The PodGroup that the pod names, unless that is the one which we make for a framework's gang. Ours gives its members nothing.
fn own_group(pod: &Pod) -> Option<&Name> {
    pod.group_name().filter(|_| pod.meta().annotation(names::GANG_PLAN).is_none())
}

/// The PodGroup that the pod names, or the Workload's template from which that will be stamped.
pub(super) fn group_of<'a>(site: &Site<'a>, pod: &Pod) -> Result<Option<&'a GroupSpec>, Lookup> {
    let Some(name) = own_group(pod) else { return Ok(None) };
    match site.view.find(Kind::PodGroup, &Id::new(site.namespace, name.clone()), |catalog| &catalog.groups)? {
        Some(group) => Ok(Some(&group.spec)),
        None => template_of(site, pod),
    }
}

/// The Workload's template that the pod's annotations name.
pub fn template_of<'a>(site: &Site<'a>, pod: &Pod) -> Result<Option<&'a GroupSpec>, Lookup> {
    let Some(workload) = pod.meta().annotation(names::WORKLOAD_NAME) else { return Ok(None) };
    let templates = site.view.find(Kind::Workload, &Id::new(site.namespace, workload), |catalog| &catalog.workloads)?;
    Ok(templates.and_then(|templates| templates.find(pod.meta().annotation(names::TEMPLATE))))
}

/// The priority class, and the claims that each pod has to itself.
pub(super) fn own(
    site: &Site<'_>,
    editor: &mut Editor,
    root: &str,
    defaults: &Defaults<'_>,
    group: Option<&GroupSpec>,
) -> Result<(), Lookup> {
    // From 1.37 a member's priority must equal its group's.
    let class = group.map_or(defaults.priority_class, |group| group.priority_class_name.as_deref().zip(Some("group")));
    priority_class(site, editor, &format!("{root}/spec"), class)?;
    for (claim, policy) in defaults.claims(Scope::Pod) {
        let containers = editor
            .list(&format!("{root}/spec/containers"))
            .iter()
            .chain(editor.list(&format!("{root}/spec/initContainers")));
        let usable = claim.containers.is_empty()
            || containers.into_iter().any(|container| is_named(container, &claim.containers));
        if usable {
            add_claim(editor, root, &claim.reference(), &claim.containers, policy);
        } else if !has_claim(editor, root, &claim.name) {
            editor.warnings.push(format!(
                "claim {:?} of {policy} was left out: no container is called {}",
                claim.name,
                claim.containers.join(" or ")
            ));
        }
    }
    Ok(())
}

pub(super) fn priority_class(
    site: &Site<'_>,
    editor: &mut Editor,
    spec: &str,
    given: Given<'_, &str>,
) -> Result<(), Lookup> {
    let pointer = format!("{spec}/priorityClassName");
    let set = editor.text(&pointer);
    let own_number =
        set.is_none() && editor.get(&format!("{spec}/priority")).is_some_and(|priority| *priority != json!(0));
    if site.is_unset_class(set)
        && !own_number
        && set != given.map(|(class, _)| class)
        && let Some((class, policy)) = site.usable_class(given, &mut editor.warnings)?
    {
        editor.set(&pointer, class);
        // The API server worked these out for the class before, and refuses values that differ from the new one's.
        editor.remove(&format!("{spec}/priority"));
        editor.remove(&format!("{spec}/preemptionPolicy"));
        editor.credit("priorityClassName", policy);
    }
    Ok(())
}

pub(super) fn topology(editor: &mut Editor, root: &str, defaults: &Defaults<'_>) {
    for (annotation, field, value, policy) in defaults.topology() {
        let pointer = Editor::annotation(root, annotation);
        if editor.get(&pointer).is_none() {
            editor.set(&pointer, value);
            editor.credit(field, policy);
        }
    }
}

/// The policies' shared claims. Without a PodGroup to share it, one from a template would be a claim for each pod.
pub(super) fn group_claims(editor: &mut Editor, root: &str, defaults: &Defaults<'_>, in_group: bool) {
    for (claim, policy) in
        defaults.claims(Scope::Group).filter(|(claim, _)| in_group || claim.resource_claim_name.is_some())
    {
        add_claim(editor, root, &claim.reference(), &claim.containers, policy);
    }
}

/// A member shares its group's claim only if it repeats it exactly.
pub(super) fn repeat_claims(editor: &mut Editor, root: &str, claims: &[ClaimRef], defaults: &Defaults<'_>) {
    for claim in claims {
        let given = defaults.claims(Scope::Group).find(|(given, _)| given.name == claim.name);
        let (containers, policy) = given.map_or((&[][..], "group"), |(given, policy)| (&given.containers, policy));
        add_claim(editor, root, claim, containers, policy);
    }
}

pub(super) fn has_claim(editor: &Editor, root: &str, name: &str) -> bool {
    editor.list(&format!("{root}/spec/resourceClaims")).iter().any(|claim| claim["name"] == name)
}

fn is_named(container: &Value, names: &[String]) -> bool {
    names.iter().any(|name| container["name"] == **name)
}

/// Adds the claim unless the pod has one of that name, and names it in `containers`, or else in the first.
pub(super) fn add_claim(editor: &mut Editor, root: &str, claim: &ClaimRef, containers: &[String], policy: &str) {
    if has_claim(editor, root, &claim.name) {
        return;
    }
    editor.push(&format!("{root}/spec/resourceClaims"), json!(claim));
    editor.credit(format!("resourceClaims.{}", claim.name), policy);
    let mut users = Vec::new();
    for list in ["containers", "initContainers"].map(|list| format!("{root}/spec/{list}")) {
        let named = editor.list(&list).iter().enumerate().filter(|(_, container)| is_named(container, containers));
        users.extend(named.map(|(index, _)| format!("{list}/{index}")));
    }
    let first = format!("{root}/spec/containers/0");
    users.extend((users.is_empty() && editor.get(&first).is_some_and(Value::is_object)).then_some(first));
    for uses in users.iter().map(|container| format!("{container}/resources/claims")) {
        if !editor.list(&uses).iter().any(|used| used["name"] == *claim.name) {
            editor.push(&uses, json!({"name": claim.name}));
        }
    }
}

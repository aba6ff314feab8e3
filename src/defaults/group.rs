//! Defaults for PodGroups, Workloads' templates, and a Job's own `scheduling`.

use serde_json::{Value, json};

use super::{Defaults, Editor, Site, member};
use crate::{
    api::{
        Name,
        kind::Kind,
        meta::{Id, Meta, Specified},
        workload::{self, GroupSpec, Native, Templates},
        workload_policy::{Disruption, Scope},
    },
    index::view::{Lookup, Source},
};

/// The API's limit for a group.
const MOST_CLAIMS: usize = 4;

/// What applies to a Workload or PodGroup: one that is made for a Job goes by that Job. `None` if it has opted out.
fn defaults_for<'a>(site: &Site<'a>, meta: &Meta) -> Result<Option<Defaults<'a>>, Lookup> {
    let job = match meta.controller().filter(|owner| owner.is_job()) {
        Some(owner) => {
            site.view.find(Kind::Job, &Id::new(site.namespace, owner.name.clone()), |catalog| &catalog.jobs)?
        }
        None => None,
    };
    if meta.opted_out() || job.is_some_and(|job| job.opted_out) {
        return Ok(None);
    }
    let mut defaults = Defaults::of(site, job.map_or(meta.labels(), |job| &job.labels));
    if let Some(class) = job
        .and_then(|job| job.priority_class.as_deref())
        .filter(|class| defaults.priority_class.is_none_or(|(given, _)| given != *class))
    {
        defaults.priority_class = Some((class, "job"));
    }
    Ok(Some(defaults))
}

pub fn workload(
    site: &Site<'_>,
    editor: &mut Editor,
    native: Native,
    object: &Specified<Templates>,
) -> Result<(), Lookup> {
    let Some(defaults) = defaults_for(site, &object.metadata)? else { return Ok(()) };
    for (path, spec) in object.spec.all("/spec") {
        let gang = policy(editor, &path, spec, &defaults, None);
        fill(editor, &path, native, spec, &defaults, gang, spec.disruption().is_none());
        member::priority_class(site, editor, &path, defaults.priority_class)?;
    }
    editor.sign();
    Ok(())
}

pub fn pod_group(
    site: &Site<'_>,
    editor: &mut Editor,
    native: Native,
    object: &Specified<GroupSpec>,
) -> Result<(), Lookup> {
    let (spec, Some(mut defaults)) = (&object.spec, defaults_for(site, &object.metadata)?) else { return Ok(()) };
    let (mut template, mut source) = (None, String::new());
    if let Some(reference) = spec.template_ref() {
        let templates =
            site.view.find(Kind::Workload, &Id::new(site.namespace, reference.workload_name.clone()), |catalog| {
                &catalog.workloads
            })?;
        template = templates.and_then(|templates| templates.find(Some(&reference.template_name)));
        source = format!("workload/{}", reference.workload_name);
    }
    let gang = policy(editor, "/spec", spec, &defaults, template.zip(Some(&source)));

    // What its Workload's template says comes before any policy.
    if let Some(template) = template {
        let key = template.topology_key().filter(|_| spec.topology_key().is_none());
        key.into_iter().for_each(|key| set_topology(editor, "/spec", key, &source));
        defaults.disruption = template.disruption().zip(Some(&*source)).or(defaults.disruption);
        defaults.priority_class =
            template.priority_class_name.as_deref().zip(Some(&*source)).or(defaults.priority_class);
        template.resource_claims.iter().for_each(|claim| add_claim(editor, "/spec", json!(claim), &source));
    }
    let unset = match spec.disruption() {
        None => true,
        Some(Disruption::Pod) => site.view.source != Source::Files && !was_applied(editor, "disruptionMode"),
        Some(Disruption::Group) => false,
    };
    fill(editor, "/spec", native, spec, &defaults, gang, unset);
    member::priority_class(site, editor, "/spec", defaults.priority_class)?;
    editor.sign();
    Ok(())
}

/// The API server fills in a disruption mode before we see the object. Only an apply leaves a trace of what the user wrote.
fn was_applied(editor: &Editor, field: &str) -> bool {
    let by_server =
        |entry: &Value| entry["operation"] == "Apply" && !entry["fieldsV1"]["f:spec"][format!("f:{field}")].is_null();
    let by_client = editor.text(&Editor::annotation("", "kubectl.kubernetes.io/last-applied-configuration"));
    editor.list("/metadata/managedFields").iter().any(by_server)
        || by_client.is_some_and(|applied| applied.contains(&format!("\"{field}\"")))
}

/// Completes `schedulingPolicy`, and says whether it is a gang's.
fn policy(
    editor: &mut Editor,
    path: &str,
    spec: &GroupSpec,
    defaults: &Defaults<'_>,
    template: Option<(&GroupSpec, &String)>,
) -> bool {
    let inherited = template
        .filter(|(template, _)| template.has_policy())
        .map(|(template, source)| (template.min_count(), &**source));
    let (min_count, by) =
        inherited.or(defaults.min_count.map(|(n, policy)| (Some(n), policy))).unwrap_or((None, "stallgate"));
    if !spec.has_policy() {
        let chosen = workload::policy(min_count);
        chosen
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(variant, value)| editor.set(&format!("{path}/schedulingPolicy/{variant}"), value.clone()));
        editor.credit("gang", by);
        return min_count.is_some();
    }
    if let Some(min_count) = min_count.filter(|_| spec.is_gang() && spec.min_count().is_none()) {
        editor.set(&format!("{path}/schedulingPolicy/gang/minCount"), min_count);
        editor.credit("gang", by);
    }
    spec.is_gang()
}

/// Topology, disruption mode and shared claims.
pub(super) fn fill(
    editor: &mut Editor,
    path: &str,
    native: Native,
    spec: &GroupSpec,
    defaults: &Defaults<'_>,
    gang: bool,
    mode_unset: bool,
) {
    if let Some((key, policy)) = defaults
        .topology_key
        .filter(|_| gang && editor.list(&format!("{path}/schedulingConstraints/topology")).is_empty())
    {
        set_topology(editor, path, key, policy);
    }
    // Only a gang can be disrupted as one.
    if let Some((mode, policy)) =
        defaults.disruption.filter(|(mode, _)| mode_unset && gang && spec.disruption() != Some(*mode))
    {
        editor.set(&format!("{path}/disruptionMode"), native.disruption(mode));
        editor.credit("disruptionMode", policy);
    }
    defaults.claims(Scope::Group).for_each(|(claim, policy)| add_claim(editor, path, json!(claim.reference()), policy));
}

fn set_topology(editor: &mut Editor, path: &str, key: &Name, by: &str) {
    editor.set(&format!("{path}/schedulingConstraints/topology"), workload::constraints(key)["topology"].take());
    editor.credit("topologyKey", by);
}

fn add_claim(editor: &mut Editor, path: &str, claim: Value, by: &str) {
    let (list, name) = (format!("{path}/resourceClaims"), claim["name"].as_str().unwrap_or_default().to_owned());
    if editor.list(&list).iter().any(|have| have["name"] == name) {
        return;
    }
    if editor.list(&list).len() >= MOST_CLAIMS {
        return editor
            .warnings
            .push(format!("claim {name:?} of {by} was left out: a group can have {MOST_CLAIMS} claims at most"));
    }
    editor.push(&list, claim);
    editor.credit(format!("resourceClaims.{name}"), by);
}

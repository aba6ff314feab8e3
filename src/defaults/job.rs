//! Defaults for a Job: makes it a gang, natively or by label, and leaves the leader a plan of what to create for it.

use std::hash::Hash;

use serde::Deserialize;
use serde_json::json;

use super::{Defaults, Editor, Site, group, kueue, member};
use crate::{
    api::{
        Name, fingerprint,
        job::JobSpec,
        kueue::MIN_PARALLELISM,
        marks::{self, GroupPlan},
        meta::{Id, List, Meta, Specified},
        names,
        pod::ClaimRef,
        workload::Native,
        workload_policy::{JobGangs, Scope},
    },
    index::view::Lookup,
};

pub const TEMPLATE: &str = "/spec/template";
const GROUP_LINK: &str = "/spec/template/spec/schedulingGroup";

/// `salt` makes the group's name unique: a Job has no uid yet, and may reuse the name of one whose group is still being deleted.
pub fn job(site: &Site<'_>, editor: &mut Editor, job: &Specified<JobSpec>, salt: &str) -> Result<(), Lookup> {
    let Some(plan) = marks::read::<GroupPlan>(&job.metadata, names::GROUP_PLAN) else {
        return fill(site, editor, job, salt);
    };
    if is_reinvocation(site, editor, &job.metadata, &plan) {
        return Ok(());
    }
    // A copy of another Job must not join that Job's gang.
    undo(editor, &plan);
    Specified::deserialize(&editor.object).map_or(Ok(()), |job| fill(site, editor, &job, salt))
}

/// Whether this request made the plan, in an earlier pass. Each pass has a request uid of its own, so that cannot tell.
fn is_reinvocation(site: &Site<'_>, editor: &Editor, meta: &Meta, plan: &GroupPlan) -> bool {
    let (index, id) = (site.view.index, Id::new(site.namespace, plan.name.clone()));
    // A submission is dated in whole seconds, and a file has none.
    let in_use = || {
        let plans = || index.catalog().jobs.within(site.namespace).filter_map(|(_, job)| job.plan.as_ref());
        index.gangs_named(&id).next().is_some()
            || index.catalog().groups.get(&id).is_some()
            || plans().any(|stored| stored.name == plan.name)
    };
    plan.job == meta.name && plan.submission == submission(editor) && !in_use()
}

/// The API server notes who sent which fields, and when, before the first webhook and not between them.
fn submission(editor: &Editor) -> Option<Name> {
    editor.get("/metadata/managedFields").map(|fields| format!("{:016x}", fingerprint(fields.to_string())).into())
}

fn fill(site: &Site<'_>, editor: &mut Editor, job: &Specified<JobSpec>, salt: &str) -> Result<(), Lookup> {
    let (meta, spec) = (&job.metadata, &job.spec);
    if meta.opted_out() || spec.template.meta().opted_out() {
        editor.set(&Editor::annotation(TEMPLATE, names::DEFAULTS), "off");
        return Ok(());
    }

    let (defaults, template, native) =
        (Defaults::of(site, meta.labels()), &spec.template, site.view.index.catalog().native);
    let workload =
        template.meta().annotation(names::WORKLOAD_NAME).filter(|_| native.is_some() && spec.scheduling.is_none());
    let group = if template.group_name().is_some() {
        member::group_of(site, template)?
    } else {
        member::template_of(site, template)?
    };
    member::own(
        site,
        editor,
        TEMPLATE,
        &defaults,
        group.filter(|group| template.group_name().is_some() || group.priority_class_name.is_some()),
    )?;
    let class = editor.text("/spec/template/spec/priorityClassName").map(str::to_owned);
    let mut plan = GroupPlan {
        name: group_name(if meta.name.is_empty() { &meta.generate_name } else { &meta.name }, salt),
        job: meta.name.clone(),
        submission: submission(editor),
        ..GroupPlan::default()
    };
    let gang_by = defaults
        .jobs
        .filter(|(jobs, _)| *jobs == JobGangs::Indexed && is_eligible(meta, spec))
        .map(|(_, policy)| policy);
    // A topology holds only for a gang.
    let kueue_by = defaults.kueue.filter(|(settings, _)| !kueue::topology(settings, template.meta()).is_empty());
    let gang_by = gang_by.or(kueue_by.filter(|_| runs_all_at_once(meta, spec)).map(|(_, policy)| policy));
    let gang_by = gang_by.filter(|_| defaults.kueue.is_none() || meta.annotation(MIN_PARALLELISM).is_none());

    if template.meta().annotation(names::GANG_PLAN).is_some() {
        // An earlier pass has made it part of a framework's gang.
    } else if template.group_name().is_some() {
        group.inspect(|group| member::repeat_claims(editor, TEMPLATE, &group.resource_claims, &defaults));
    } else if template.meta().labels().get(names::GANG).is_some() {
        member::topology(editor, TEMPLATE, &defaults);
        // A gang that spans several Jobs has no one Job to own its claim.
        if template.gang().is_ok_and(|gang| gang.is_some_and(|(_, size)| size == spec.width())) {
            share_claims(editor, &defaults, &mut plan);
        }
    } else if let Some(scheduling) = &spec.scheduling {
        let made_gang = gang_by.filter(|_| !scheduling.has_policy()).inspect(|policy| {
            editor.set("/spec/scheduling/schedulingPolicy/gang", json!({}));
            editor.credit("gang", policy);
        });
        let gang = scheduling.is_gang() || made_gang.is_some();
        group::fill(
            editor,
            "/spec/scheduling",
            Native::V1beta1,
            scheduling,
            &defaults,
            gang,
            scheduling.disruption().is_none(),
        );
        let claims =
            editor.get("/spec/scheduling/resourceClaims").and_then(|claims| List::<ClaimRef>::deserialize(claims).ok());
        member::repeat_claims(editor, TEMPLATE, &claims.unwrap_or_default(), &defaults);
    } else if let Some(workload) = workload {
        group.inspect(|group| member::repeat_claims(editor, TEMPLATE, &group.resource_claims, &defaults));
        let named = template.meta().annotation(names::TEMPLATE).map(Name::from);
        plan = GroupPlan {
            native: true,
            workload: Some(workload.into()),
            template: named,
            priority_class_name: class,
            ..plan
        };
    } else if let Some(policy) = gang_by {
        editor.credit("gang", policy);
        // With a PodGroup too: if the API server drops the group's constraint, the leader picks the domain.
        member::topology(editor, TEMPLATE, &defaults);
        if native.is_some() {
            defaults.disruption.inspect(|(_, policy)| editor.credit("disruptionMode", policy));
            plan = GroupPlan {
                native: true,
                min_count: Some(spec.width()),
                topology_key: editor.text(&Editor::annotation(TEMPLATE, names::TOPOLOGY_KEY)).map(Name::from),
                disruption_mode: defaults.disruption.map(|(mode, _)| mode),
                priority_class_name: class,
                claims: defaults.claims(Scope::Group).map(|(claim, _)| claim.reference()).collect(),
                ..plan
            };
        } else {
            editor.set(&Editor::label(TEMPLATE, names::GANG), &*plan.name);
            editor.set(&Editor::annotation(TEMPLATE, names::GANG_SIZE), spec.width().to_string());
            plan.min_count = Some(spec.width());
            share_claims(editor, &defaults, &mut plan);
        }
    } else if kueue_by.is_some() && spec.width() > 1 && is_on_its_own(meta) {
        editor.warnings.push(format!(
            "its topology annotation is ignored, since the Job is no gang; set completions equal to parallelism, and \
             leave out {MIN_PARALLELISM}"
        ));
    }

    member::group_claims(editor, TEMPLATE, &defaults, plan.native);
    if plan.native {
        editor.set(GROUP_LINK, json!({"podGroupName": plan.name}));
    }
    if plan.native || plan.min_count.is_some() || !plan.claims.is_empty() {
        editor.set(&Editor::annotation("", names::GROUP_PLAN), marks::text(&plan));
    }
    editor.sign();
    Ok(())
}

fn is_eligible(meta: &Meta, spec: &JobSpec) -> bool {
    spec.completion_mode.as_deref() == Some("Indexed") && runs_all_at_once(meta, spec)
}

/// An array Job must never be a gang: once a member has succeeded, the scheduler cannot place a replacement.
fn runs_all_at_once(meta: &Meta, spec: &JobSpec) -> bool {
    spec.parallelism == spec.completions && spec.width() > 1 && is_on_its_own(meta)
}

/// Whether the Job is no part of something larger.
pub(super) fn is_on_its_own(meta: &Meta) -> bool {
    meta.controller().is_none_or(|owner| &*owner.kind == "CronJob")
}

/// A label value and a DNS label, whatever the work is called.
pub(super) fn group_name(name: &str, salt: impl Hash) -> Name {
    let stem: String =
        name.chars().take(52).map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' }).collect();
    let stem = Some(stem.trim_matches('-')).filter(|stem| !stem.is_empty()).unwrap_or("gang");
    format!("{stem}-{:010x}", fingerprint((name, salt)) >> 24).into()
}

/// Without a PodGroup, the members name one ResourceClaim, which the leader makes from the template.
fn share_claims(editor: &mut Editor, defaults: &Defaults<'_>, plan: &mut GroupPlan) {
    for (claim, policy) in defaults.claims(Scope::Group) {
        if claim.resource_claim_template_name.is_some() && !member::has_claim(editor, TEMPLATE, &claim.name) {
            let shared = ClaimRef {
                name: claim.name.clone(),
                resource_claim_name: Some(plan.shared_claim(&claim.name)),
                ..ClaimRef::default()
            };
            member::add_claim(editor, TEMPLATE, &shared, &claim.containers, policy);
            plan.claims.push(claim.reference());
        }
    }
}

/// Takes out everything that names the plan's group.
fn undo(editor: &mut Editor, plan: &GroupPlan) {
    editor.remove(&Editor::annotation("", names::GROUP_PLAN));
    if editor.text(&format!("{GROUP_LINK}/podGroupName")) == Some(&plan.name) {
        editor.remove(GROUP_LINK);
    }
    if editor.text(&Editor::label(TEMPLATE, names::GANG)) == Some(&plan.name) {
        editor.remove(&Editor::label(TEMPLATE, names::GANG));
        editor.remove(&Editor::annotation(TEMPLATE, names::GANG_SIZE));
    }
    let list = format!("{TEMPLATE}/spec/resourceClaims");
    let shared = |entry: &serde_json::Value| {
        plan.claims.iter().any(|claim| entry["resourceClaimName"] == *plan.shared_claim(&claim.name))
    };
    if editor.list(&list).iter().any(shared) {
        editor.set(&list, editor.list(&list).iter().filter(|entry| !shared(entry)).cloned().collect::<Vec<_>>());
    }
}

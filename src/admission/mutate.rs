//! `/mutate`: applies defaults, and puts each pod in its queue.

use std::borrow::Cow;

use serde::Deserialize;

use super::{
    review::Request,
    verdict::{Stop, Verdict},
};
use crate::{
    api::{
        job::JobSpec,
        kind::Kind,
        meta::{Specified, Undecodable},
        names,
        patch::{self, ANNOTATIONS, LABELS, Patch},
        pod::{Gate, Pod},
        workload::Native,
    },
    defaults::{self, Defaults, Editor, Site},
    index::{
        records::Enablement,
        view::{Route, View},
    },
};

pub(super) fn mutate(view: View<'_>, request: &Request<'_>, verdict: &mut Verdict) -> Result<(), Stop> {
    let native = Native::from_version(&request.kind.version);
    let wanted = |kind: &Kind| matches!(kind, Kind::Pod | Kind::Job) || (kind.is_native() && native.is_some());
    let Some(kind) = request.watched_kind().filter(wanted).filter(|_| request.creates() && !request.from_kubelet)
    else {
        return Ok(());
    };
    let (enablement, namespace) = view.selected_namespace(&request.namespace)?;
    if enablement == Enablement::Off {
        return Ok(());
    }
    let site = Site::new(view, &request.namespace, namespace);

    let (mut editor, mut pod) = (None, None);
    match (kind, native) {
        (Kind::Pod, _) => {
            (editor, pod) = default_pod(&site, request, verdict).map(|(editor, pod)| (editor, Some(pod)))?
        }
        (Kind::Job, _) => job(&site, request, editor.insert(Editor::new(request.object()?)))?,
        (Kind::Workload, Some(native)) => {
            defaults::workload(&site, editor.insert(Editor::new(request.object()?)), native, &request.object()?)?
        }
        (_, Some(native)) => {
            defaults::pod_group(&site, editor.insert(Editor::new(request.object()?)), native, &request.object()?)?
        }
        (_, None) => {}
    }
    if let Some(editor) = editor {
        verdict.warnings.extend(editor.warnings);
        if enablement == Enablement::Audit {
            verdict
                .warnings
                .extend(editor.credits.iter().map(|(field, by)| format!("audit: {field} would be set by {by}")));
        } else {
            verdict.patch = editor.patch;
        }
    }
    match pod {
        Some(pod) if enablement == Enablement::On => enqueue(&site, &pod, &mut verdict.patch),
        _ => Ok(()),
    }
}

/// Most pods get no defaults, and are never read as a whole.
fn default_pod<'r>(
    site: &Site<'_>,
    request: &'r Request<'_>,
    verdict: &mut Verdict,
) -> Result<(Option<Editor>, Cow<'r, Pod>), Stop> {
    let pod = request.pod()?;
    if pod.group_name().is_some() && site.view.index.catalog().native.is_none() {
        verdict.warnings.push(format!(
            "spec.schedulingGroup is dropped unless the GenericWorkload gate is on and PodGroups are served; use the label {}",
            names::GANG
        ));
    }
    let (meta, defaults) = (pod.meta(), Defaults::of(site, pod.meta().labels()));
    let exempt = meta.opted_out() || meta.controller().is_some_and(|owner| &*owner.kind == "DaemonSet");
    if exempt || !defaults::concern(site, &pod, &defaults)? {
        return Ok((None, pod));
    }
    let mut editor = Editor::new(request.object()?);
    defaults::pod(site, &mut editor, &pod, &defaults)?;
    if editor.patch.is_empty() {
        return Ok((Some(editor), pod));
    }
    let edited = Pod::deserialize(&editor.object)
        .map_err(|error| Undecodable { field: String::new(), problem: error.to_string() })?;
    Ok((Some(editor), Cow::Owned(edited)))
}

fn job(site: &Site<'_>, request: &Request<'_>, editor: &mut Editor) -> Result<(), Stop> {
    let job: Specified<JobSpec> = request.object()?;
    // A place in the line is ours to give.
    [names::REQUEUE, names::REQUEUED].iter().for_each(|mark| editor.remove(&Editor::annotation("", mark)));
    if let Some(queue) = job
        .metadata
        .labels()
        .text(names::QUEUE)
        .filter(|_| job.spec.template.meta().labels().get(names::QUEUE).is_none())
    {
        editor.set(&Editor::label(defaults::TEMPLATE, names::QUEUE), queue);
    }
    Ok(defaults::job(site, editor, &job, &request.uid)?)
}

/// Marks that a new pod brings along prove nothing, so all of them are written afresh.
fn enqueue(site: &Site<'_>, pod: &Pod, patch: &mut Patch) -> Result<(), Stop> {
    // It cannot be gated, and `/validate` says so.
    if pod.node_name().is_some() {
        return Ok(());
    }
    let meta = pod.meta();
    let (id, queue, unqueued) = match site.view.route(site.namespace, meta.labels(), None)? {
        Route::To(id, queue) => (id, Some(queue), false),
        Route::Nowhere(id, _) => (id, None, false),
        Route::Unlimited(id) => (id, None, true),
    };
    if pod.metadata.is_none() {
        patch.add("/metadata", serde_json::json!({}));
    }
    let label = (meta.labels().get(names::QUEUE) != Some(&id.name)).then_some((names::QUEUE, &*id.name));
    patch.set_keys(LABELS, meta.labels.is_some(), label);

    let stale = names::LEADER_MARKS.into_iter().chain((!unqueued).then_some(names::UNQUEUED));
    stale.filter(|mark| meta.annotation(mark).is_some()).for_each(|mark| patch.remove(patch::child(ANNOTATIONS, mark)));
    let unqueued =
        (unqueued && meta.annotation(names::UNQUEUED).is_none()).then(|| (names::UNQUEUED, "true".to_owned()));
    patch.set_keys(
        ANNOTATIONS,
        meta.annotations.is_some(),
        [(names::ARRIVAL, site.view.now.to_string())].into_iter().chain(unqueued),
    );

    if pod.gate().is_none() {
        let gate = Gate { name: names::GATE.into() };
        match pod.spec.scheduling_gates {
            Some(_) => patch.add("/spec/schedulingGates/-", gate),
            None => patch.add("/spec/schedulingGates", [gate]),
        }
    }
    if let Some(most) = queue.and_then(|queue| queue.spec.max_run_time).filter(|_| !pod.runs_for_ever()) {
        let seconds = u64::try_from(most.0.as_millis().div_ceil(1000))
            .unwrap_or(u64::MAX)
            .clamp(1, i32::MAX.unsigned_abs().into());
        if pod.spec.active_deadline_seconds.is_none_or(|own| own > seconds) {
            patch.add("/spec/activeDeadlineSeconds", seconds);
        }
    }
    Ok(())
}

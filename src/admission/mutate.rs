//! `/mutate`: applies defaults, and puts each pod in its queue.

use std::borrow::Cow;

use serde::{Deserialize, de::DeserializeOwned};

use super::{
    annotations,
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
    defaults::{self, Defaults, Editor, Heir, Site, Translation},
    index::{
        records::Enablement,
        view::{Route, View},
    },
};

pub(super) fn mutate(view: View<'_>, request: &Request<'_>, verdict: &mut Verdict) -> Result<(), Stop> {
    let native = Native::from_version(&request.kind.version);
    let wanted = |kind: &Kind| matches!(kind, Kind::Pod | Kind::Job) || (kind.is_native() && native.is_some());
    let Some(kind) = request.watched_kind().filter(wanted).filter(|_| !request.from_kubelet) else { return Ok(()) };
    if kind == Kind::Pod && request.operation == "UPDATE" && request.sub_resource.is_empty() {
        return read_owners_again(view, request, verdict);
    }
    if !request.creates() {
        return Ok(());
    }
    let (enablement, namespace) = view.selected_namespace(&request.namespace)?;
    if enablement == Enablement::Off {
        return Ok(());
    }
    if enablement == Enablement::On {
        // The API server would refuse what we make of it, before `/validate` could say why.
        annotations::must_leave_room(request)?;
    }
    let site = Site::new(view, &request.namespace, namespace);

    let (mut editor, mut pod) = (None, None);
    match (kind, native) {
        (Kind::Pod, _) => {
            (editor, pod) = default_pod(&site, request, enablement, verdict).map(|(editor, pod)| (editor, Some(pod)))?
        }
        (Kind::Job, _) => job(&site, request, enablement, editor.insert(Editor::new(request.object()?)))?,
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
    enablement: Enablement,
    verdict: &mut Verdict,
) -> Result<(Option<Editor>, Cow<'r, Pod>), Stop> {
    let mut pod = request.pod()?;
    if pod.group_name().is_some() && site.view.index.catalog().native.is_none() {
        verdict.warnings.push(format!(
            "spec.schedulingGroup is dropped unless the GenericWorkload gate is on and PodGroups are served; use the label {}",
            names::GANG
        ));
    }
    let (defaults, mut editor) = (Defaults::of(site, pod.meta().labels()), None);
    let exempt = pod.meta().opted_out() || pod.meta().controller().is_some_and(|owner| &*owner.kind == "DaemonSet");
    if let Some(translation) = Translation::of_pod(site, &pod, &defaults)? {
        let editor = opened(&mut editor, request)?;
        translation.apply(site, editor, "")?;
        pod = Cow::Owned(edited(editor)?);
    }
    if !exempt && defaults::concern(site, &pod, &defaults)? {
        defaults::pod(site, opened(&mut editor, request)?, &pod, &defaults)?;
    }
    if enablement == Enablement::On && pod.node_name().is_none() {
        let inheritance = defaults::inheritance(site, &pod, Heir::NewPod)?;
        if !inheritance.is_empty() {
            inheritance.apply(opened(&mut editor, request)?, "");
        }
    }
    let pod = match &editor {
        Some(editor) if !editor.patch.is_empty() => Cow::Owned(edited(editor)?),
        _ => pod,
    };
    Ok((editor, pod))
}

/// The request's editor, which is made when it is first needed.
fn opened<'e>(editor: &'e mut Option<Editor>, request: &Request<'_>) -> Result<&'e mut Editor, Stop> {
    let opened = editor.take().map_or_else(|| request.object().map(Editor::new), Ok)?;
    Ok(editor.insert(opened))
}

fn edited<T: DeserializeOwned>(editor: &Editor) -> Result<T, Undecodable> {
    Deserialize::deserialize(&editor.object)
        .map_err(|error| Undecodable { field: String::new(), problem: error.to_string() })
}

/// The leader reads no owner itself. It updates a waiting pod with the label of unread owners, and so brings it here.
fn read_owners_again(view: View<'_>, request: &Request<'_>, verdict: &mut Verdict) -> Result<(), Stop> {
    let pod = request.pod()?;
    if pod.gate().is_none() || !pod.meta().has_unread_owners() {
        return Ok(());
    }
    let site = Site::new(view, &request.namespace, view.selected_namespace(&request.namespace)?.1);
    let mut editor = Editor::new(request.object()?);
    defaults::inheritance(&site, &pod, Heir::StoredPod)?.apply(&mut editor, "");
    verdict.patch = editor.patch;
    Ok(())
}

fn job(site: &Site<'_>, request: &Request<'_>, enablement: Enablement, editor: &mut Editor) -> Result<(), Stop> {
    let mut job: Specified<JobSpec> = request.object()?;
    // A place in the line is ours to give.
    [names::REQUEUE, names::REQUEUED, names::AFTER_MET]
        .iter()
        .for_each(|mark| editor.remove(&Editor::annotation("", mark)));
    if job.metadata.annotation(names::AFTER).is_some() {
        editor.set(&Editor::annotation(defaults::TEMPLATE, names::HAS_DEPENDENCIES), "true");
    }
    if let Some(queue) = job
        .metadata
        .labels()
        .text(names::QUEUE)
        .filter(|_| job.spec.template.meta().labels().get(names::QUEUE).is_none())
    {
        editor.set(&Editor::label(defaults::TEMPLATE, names::QUEUE), queue);
    }
    if let Some(translation) = Translation::of_job(site, &job)? {
        translation.apply(site, editor, defaults::TEMPLATE)?;
        job = edited(editor)?;
    }
    defaults::job(site, editor, &job, &request.uid)?;
    if enablement == Enablement::On {
        let job: Specified<JobSpec> = edited(editor)?;
        defaults::inheritance(site, &job.spec.template, Heir::Template(&job))?.apply(editor, defaults::TEMPLATE);
    }
    Ok(())
}

/// Marks that a new pod brings along prove nothing, so all of them are written afresh.
fn enqueue(site: &Site<'_>, pod: &Pod, patch: &mut Patch) -> Result<(), Stop> {
    // It cannot be gated, and `/validate` says so.
    if pod.node_name().is_some() {
        return Ok(());
    }
    let meta = pod.meta();
    let has = |mark| meta.annotation(mark).is_some();
    // Such marks can only make a pod wait, so they need no proof. A restore makes pods before it makes their Queues.
    let was_queued = meta.labels().get(names::QUEUE).is_some()
        && (has(names::RESTORED) || (has(names::ARRIVAL) && !has(names::UNQUEUED)));
    let arrival = (names::ARRIVAL, site.view.now.to_string());
    let flag = |mark| (mark, "true".to_owned());
    let (id, queue, marks) = match site.view.route(site.namespace, meta.labels(), None)? {
        // Its owner may name a queue. Without these marks, the leader routes and judges it once that is known.
        _ if meta.has_unread_owners() && meta.labels().get(names::QUEUE).is_none() => (None, None, Vec::new()),
        Route::To(id, queue) => (Some(id), Some(queue), vec![arrival]),
        Route::Nowhere(id, _) | Route::Unlimited(id) if was_queued => {
            (Some(id), None, vec![arrival, flag(names::RESTORED)])
        }
        Route::Unlimited(id) => (Some(id), None, vec![arrival, flag(names::UNQUEUED)]),
        // `/validate` refuses it. With an arrival, a second call here would take it for a restored pod.
        Route::Nowhere(id, _) => (Some(id), None, Vec::new()),
    };
    if pod.metadata.is_none() {
        patch.add("/metadata", serde_json::json!({}));
    }
    let label = id.filter(|id| meta.labels().get(names::QUEUE) != Some(&id.name)).map(|id| (names::QUEUE, id.name));
    patch.set_keys(LABELS, meta.labels.is_some(), label);

    for stale in names::LEADER_MARKS.into_iter().chain([names::ARRIVAL, names::UNQUEUED, names::RESTORED]) {
        if has(stale) && marks.iter().all(|(mark, _)| *mark != stale) {
            patch.remove(patch::child(ANNOTATIONS, stale));
        }
    }
    let changed =
        marks.into_iter().filter(|(mark, value)| *mark == names::ARRIVAL || meta.annotation(mark) != Some(value));
    patch.set_keys(ANNOTATIONS, meta.annotations.is_some(), changed);

    if pod.gate().is_none() {
        let gate = Gate { name: names::GATE.into() };
        match pod.spec.scheduling_gates {
            Some(_) => patch.add("/spec/schedulingGates/-", gate),
            None => patch.add("/spec/schedulingGates", [gate]),
        }
    }
    let deadline = queue.and_then(|queue| queue.spec.deadline_instead_of(pod.spec.active_deadline_seconds));
    if let Some(seconds) = deadline.filter(|_| !pod.runs_for_ever()) {
        patch.add("/spec/activeDeadlineSeconds", seconds);
    }
    Ok(())
}

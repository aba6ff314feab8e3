//! `/validate`: sends each request to the rules that concern it.

use super::{
    annotations, changes, hazards, placement, queueing,
    review::Request,
    verdict::{Stop, Verdict},
};
use crate::{
    api::{
        job::JobSpec,
        kind::Kind,
        meta::{Id, Specified, decode},
        pod::Pod,
        workload::Native,
    },
    checks::{
        advice::{self, About, Advice},
        unworkable,
    },
    defaults::Site,
    index::{
        catalog::Record,
        object::{Decoder, Object},
        records::Enablement,
        view::{Source, View},
    },
};

pub(super) fn validate(view: View<'_>, request: &Request<'_>, verdict: &mut Verdict) -> Result<(), Stop> {
    let warnings = &mut verdict.warnings;
    if request.kind.kind == "Binding" && request.kind.group.is_empty() {
        return placement::binding(view, request, warnings);
    }
    let Some(kind) = request.watched_kind() else { return Ok(()) };
    let is_stored = request.object.is_some() || request.creates();
    if kind.is_ours() && is_stored {
        own_kind(view, kind, request, warnings)?;
    }
    if changes::concern(kind) {
        return changes::warn(view, kind, request, warnings);
    }
    if kind.is_ours() || !is_stored || request.from_kubelet {
        return Ok(());
    }
    let pod = (kind == Kind::Pod).then(|| request.pod()).transpose()?;
    if let Some(pod) = pod.as_ref().filter(|_| request.creates()) {
        placement::pinned(view, pod, warnings)?;
    }

    // Pods that name a node come from every namespace, and so say nothing about theirs.
    let cached = view.index.catalog().namespaces.named(&request.namespace);
    let (enablement, namespace) = match &pod {
        Some(pod) if pod.gate().is_none() => (cached.map(|found| found.enablement).unwrap_or_default(), cached),
        _ => view.selected_namespace(&request.namespace)?,
    };
    if enablement == Enablement::Off {
        return Ok(());
    }
    let site = Site::new(view, &request.namespace, namespace);
    let audit = enablement == Enablement::Audit;
    let judged = match (kind, &pod) {
        (_, Some(pod)) if request.creates() => annotations::must_leave_room(request)
            .and_then(|()| queueing::pod(&site, pod, audit, warnings))
            .and_then(|()| hazards::pod(&site, pod, warnings)),
        (_, Some(pod)) if request.sub_resource == "resize" => {
            queueing::resize(&site, &decode(request.old_object.map_or("null", |old| old.get()))?, pod)
        }
        _ if !request.creates() => Ok(()),
        (Kind::Job, _) => {
            let job = request.object()?;
            annotations::must_leave_room(request)
                .and_then(|()| queueing::job(&site, &job, warnings))
                .and_then(|()| hazards::job(&site, request, &job, warnings))
        }
        (Kind::ResourceClaim, _) => queueing::claim(&site, &request.object()?),
        _ if kind.is_native() && Native::from_version(&request.kind.version).is_some() => {
            hazards::group(&site, kind, request, warnings)
        }
        _ => Ok(()),
    };
    match judged {
        Err(Stop::Refuse(why)) if audit => {
            warnings.push(format!("audit: this would be refused: {why}"));
            Ok(())
        }
        Err(Stop::Refuse(why)) if !request.is_dry_run => {
            verdict.refused_by = queue_that_refuses(view, request, pod.as_deref());
            Err(Stop::Refuse(why))
        }
        judged => judged,
    }
}

/// Never a name that only the request has. Work that names no existing queue counts against the namespace's first.
fn queue_that_refuses(view: View<'_>, request: &Request<'_>, pod: Option<&Pod>) -> Option<Id> {
    let (catalog, namespace) = (view.index.catalog(), &request.namespace);
    catalog.namespaces.named(namespace)?;
    let labels = match pod {
        Some(pod) => pod.meta().labels().clone(),
        None => request.object::<Specified<JobSpec>>().ok()?.spec.template.meta().labels().clone(),
    };
    let routed = Some(catalog.route(namespace, &labels)).filter(|id| catalog.queues.get(id).is_some());
    let first = || catalog.queues.within(namespace).next().map(|(id, _)| id.clone());
    Some(routed.or_else(first).unwrap_or_else(|| Id::new(namespace, "")))
}

fn faults(object: &Object) -> Vec<String> {
    let unworkable = object.record.iter().flat_map(|record| unworkable::faults(&object.id.name, record));
    object.fault().map(ToString::to_string).into_iter().chain(unworkable).collect()
}

fn own_kind(view: View<'_>, kind: Kind, request: &Request<'_>, warnings: &mut Vec<String>) -> Result<(), Stop> {
    let (object, _) = Decoder::default().decode(kind, request.json());
    // One that is already stored must stay free to lose a finalizer or gain a label.
    let stored =
        request.old_object.map(|old| faults(&Decoder::default().decode(kind, old.get()).0)).unwrap_or_default();
    if let Some(fault) = faults(&object).into_iter().find(|fault| !stored.contains(fault)) {
        return Err(Stop::Refuse(format!("this {} cannot be used: {fault}", kind.name())));
    }
    let index = view.index;
    let found = match &object.record {
        Ok(Record::Queue(queue)) => {
            let id = Id::new(&request.namespace, object.id.name.clone());
            let mut found = advice::queue(index, &id, queue, view.selected_namespace(&id.namespace)?.0);
            let pool = queue.spec.pool.as_ref().zip(index.catalog().pool_of(queue));
            found.extend(pool.and_then(|(name, pool)| advice::overcommitted(index, name, pool, Some((&id, queue)))));
            found
        }
        Ok(Record::Pool(pool)) => advice::pool(index, &object.id.name, pool),
        Ok(Record::PressurePolicy(policy)) if view.source != Source::Files => advice::pressure_policy(index, policy),
        Ok(Record::WorkloadPolicy(policy)) if view.source != Source::Files => advice::workload_policy(index, policy),
        _ => Vec::new(),
    };
    if let Some(fault) = found.iter().find(|it| it.about == About::Reference && view.source == Source::Files) {
        return Err(Stop::Refuse(format!("this {} cannot be used: {fault}", kind.name())));
    }
    let holds = |advice: &&Advice| advice.about != About::Nodes || view.knows_nodes();
    warnings.extend(found.iter().filter(holds).map(Advice::to_string));
    Ok(())
}

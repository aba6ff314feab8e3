//! Warns whoever changes a rule or a workload of what could not restart afterwards. It never refuses.

use std::collections::BTreeSet;

use super::{
    review::Request,
    verdict::{MOST_WARNINGS, Stop},
};
use crate::{
    api::{Name, kind::Kind},
    checks::restarts::Rules,
    index::{
        catalog::Record,
        object::Decoder,
        records::{Enablement, Pool},
        view::View,
    },
};

/// Of a Pool. The Queues' statuses name what is in the others.
const MOST_NAMESPACES: usize = 200;

pub(super) fn concern(kind: Kind) -> bool {
    use Kind::*;
    matches!(kind, Queue | Pool | Namespace | LimitRange | Deployment | StatefulSet | CronJob)
}

pub(super) fn warn(view: View<'_>, kind: Kind, request: &Request<'_>, warnings: &mut Vec<String>) -> Result<(), Stop> {
    let is_deleted = request.object.is_none();
    let json = if is_deleted { request.old_object.map_or("null", |old| old.get()) } else { request.json() };
    let (object, _) = Decoder::default().decode(kind, json);
    let (name, Ok(record)) = (&object.id.name, &object.record) else { return Ok(()) };
    let mut rules = Rules::of(view.index, if kind == Kind::Namespace { name } else { &request.namespace });
    if kind.is_namespaced() {
        rules.namespace = view.selected_namespace(&request.namespace)?.1;
    }
    match record {
        Record::Queue(queue) => rules.swap_queue(name.clone(), (!is_deleted).then_some(queue)),
        Record::LimitRange(range) => rules.swap_limit_range(name.clone(), (!is_deleted).then_some(range)),
        Record::Namespace(namespace) => rules.namespace = Some(namespace),
        Record::Pool(pool) => {
            warnings.extend(of_pool(view, name, pool).filter(|_| !is_deleted).take(MOST_WARNINGS));
            return Ok(());
        }
        Record::Deployment(app) | Record::StatefulSet(app) | Record::CronJob(app)
            if rules.enablement() != Enablement::Off =>
        {
            let audit = if rules.enablement() == Enablement::Audit { "audit: " } else { "" };
            let refusal = rules.judge_template(&app.template);
            warnings.extend(refusal.map(|(_, why)| format!("{audit}its pods would be refused: {why}")));
            warnings.extend(app.pile_up_warning());
            return Ok(());
        }
        _ => return Ok(()),
    }
    if kind == Kind::Queue && rules.enablement() == Enablement::On && rules.queues().is_empty() {
        warnings.push(
            "with no Queue left, the new pods of this namespace have no quota and are in no pool; \
                       a Pool's namespaceSelector would give it one again"
                .into(),
        );
    }
    warnings.extend(rules.refusals().iter().map(|refusal| refusal.words(rules.enablement())));
    Ok(())
}

fn of_pool<'a>(view: View<'a>, name: &'a Name, pool: &'a Pool) -> impl Iterator<Item = String> + 'a {
    let (index, catalog) = (view.index, view.index.catalog());
    let members = index.pool_usage(name).into_iter().flat_map(|usage| &usage.queues).map(|id| &id.namespace);
    let selected = catalog.namespaces.iter().filter(|(_, it)| pool.queue_for(it).is_some()).map(|(id, _)| &id.name);
    let namespaces: BTreeSet<_> = members.chain(selected).collect();
    namespaces.into_iter().take(MOST_NAMESPACES).flat_map(move |namespace| {
        let mut rules = Rules::of(index, namespace);
        rules.pool = Some((name, pool));
        let enablement = rules.enablement();
        rules.refusals().into_iter().map(move |refusal| format!("in {namespace}, {}", refusal.words(enablement)))
    })
}

//! Which flavors a pod may be given.

use std::sync::Arc;

use crate::{
    api::flavor::Flavor,
    index::{
        lineage::Lineage,
        records::{Constraints, Queue},
    },
    resources::{amounts::Amounts, limits::Limits, quantity::Quantity},
};

/// The resources that these limits name in one flavor, each with its cap and whether the pod asks for it.
fn named<'a>(limits: &'a Limits, flavor: &'a Flavor, charge: &'a Amounts) -> impl Iterator<Item = (Quantity, bool)> {
    limits.0.iter().filter_map(|(key, most)| {
        let (resource, _) = key.split_flavor().filter(|(_, name)| flavor.name == *name)?;
        Some((most, charge.iter().any(|(asked, amount)| asked.as_str() == resource && amount > Quantity::ZERO)))
    })
}

fn allows(wants: &Constraints, flavor: &Flavor) -> bool {
    wants.allow(flavor.node_labels.iter().map(|(key, value)| (&**key, &**value)))
}

/// In the order in which they are tried. `None` if the pod needs no flavor.
///
/// A flavor whose limits are all about other resources is for other work: a pod that needs only CPUs is not sent to GPU nodes,
/// unless it selects them itself.
pub fn eligible(queue: &Queue, lineage: &Lineage, wants: &Constraints, charge: &Amounts) -> Option<Vec<Arc<Flavor>>> {
    if !lineage.has_flavors_for(queue) {
        return None;
    }
    let limits_of = |flavor| [&queue.quota, &queue.guarantee, &lineage.capacity].map(|it| named(it, flavor, charge));
    let is_capped_in = |flavor| limits_of(flavor).into_iter().flatten().any(|(_, is_asked)| is_asked);
    let is_for_other_work = |flavor| {
        limits_of(flavor).into_iter().flatten().any(|(most, _)| most > Quantity::ZERO)
            && !is_capped_in(flavor)
            && !wants.selector.as_ref().is_some_and(|selector| flavor.matches(selector))
    };
    let listed = lineage.flavors_of(queue);
    let (unsuited, suited): (Vec<_>, Vec<_>) = listed.into_iter().partition(|flavor| is_for_other_work(flavor));
    let allowed = |flavors: &[&Arc<Flavor>]| -> Vec<_> {
        flavors.iter().copied().filter(|it| allows(wants, it)).cloned().collect()
    };
    let best = allowed(&suited);
    if !best.is_empty() || unsuited.is_empty() {
        return Some(best);
    }
    // Without a flavor it can land on any node, where it would count against a cap that no release has looked at.
    let could_pass_a_cap = lineage.flavors.iter().any(|flavor| allows(wants, flavor) && is_capped_in(flavor));
    could_pass_a_cap.then(|| allowed(&unsuited))
}

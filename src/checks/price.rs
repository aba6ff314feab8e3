//! Prices a pod before it exists, from its claims' templates. The ledger goes by the stored pod and its claims.

use std::collections::BTreeSet;

use crate::{
    api::{Name, charge, marks::GroupPlan, meta::Id, pod::Pod},
    index::Index,
    resources::amounts::Amounts,
};

/// What a pod costs by itself, and what its claims cost once, however many pods share them.
pub fn price(index: &Index, namespace: &Name, pod: &Pod, plan: Option<&GroupPlan>) -> (Amounts, Amounts) {
    let catalog = &index.catalog();
    let group = catalog.group_of(namespace, pod).map(|(_, group)| group);
    let (mut own, mut shared) = (charge::charge(pod), Amounts::default());
    let mut counted = BTreeSet::new();
    for claim in pod.spec.resource_claims.iter() {
        let planned = plan.and_then(|plan| plan.claims.iter().find(|planned| planned.name == claim.name));
        let template = planned.unwrap_or(claim).resource_claim_template_name.as_ref();
        let devices = match (template, &claim.resource_claim_name) {
            (Some(name), _) => {
                catalog.claim_templates.get(&Id::new(namespace, name.clone())).map(|template| &template.devices)
            }
            (None, Some(name)) if counted.insert(name) => {
                catalog.claims.get(&Id::new(namespace, name.clone())).map(|claim| &claim.devices)
            }
            _ => None,
        };
        // A group that is not known yet may share any of them.
        let of_group = group
            .map_or(pod.group_name().is_some() && plan.is_none_or(|plan| plan.workload.is_some()), |group| {
                group.spec.resource_claims.contains(claim)
            });
        let is_shared = claim.resource_claim_name.is_some() || planned.is_some() || of_group;
        devices.inspect(|devices| if is_shared { shared.add(devices) } else { own.add(devices) });
    }
    (catalog.aliases.priced(own), catalog.aliases.priced(shared))
}

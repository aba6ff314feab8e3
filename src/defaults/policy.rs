//! Merges the WorkloadPolicies that match one object.

use super::Site;
use crate::{
    api::{
        Name,
        kind::Kind,
        kueue::KueueSettings,
        labels::Labels,
        names,
        workload_policy::{ClaimDefault, Disruption, GangFramework, JobGangs, Scope},
    },
    index::{catalog::global, view::Lookup},
};

/// A value, and the name of the policy that gives it.
pub type Given<'a, T> = Option<(T, &'a str)>;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Defaults<'a> {
    pub(super) jobs: Given<'a, JobGangs>,
    pub(super) frameworks: Given<'a, &'a [GangFramework]>,
    pub(super) min_count: Given<'a, u32>,
    pub(super) topology_key: Given<'a, &'a Name>,
    pub(super) preferred_keys: Given<'a, &'a [Name]>,
    pub(super) disruption: Given<'a, Disruption>,
    pub(super) priority_class: Given<'a, &'a str>,
    claims: Given<'a, &'a [ClaimDefault]>,
    pub(super) kueue: Given<'a, &'a KueueSettings>,
}

impl<'a> Defaults<'a> {
    /// For each field, the first policy by name that sets it.
    pub fn of(site: &Site<'a>, labels: &Labels) -> Self {
        let mut merged = Self::default();
        for (id, policy) in site.view.index.catalog().workload_policies.iter() {
            let (spec, name) = (&policy.spec, &*id.name);
            if policy.selects(site.namespace_labels, labels) {
                merged = Self {
                    jobs: merged.jobs.or(spec.gang.jobs.zip(Some(name))),
                    frameworks: merged.frameworks.or(spec.gang.frameworks.as_deref().zip(Some(name))),
                    preferred_keys: merged.preferred_keys.or(spec.preferred_topology_keys.as_deref().zip(Some(name))),
                    min_count: merged.min_count.or(spec.gang.min_count.map(|n| (n.get(), name))),
                    topology_key: merged.topology_key.or(spec.topology_key.as_ref().zip(Some(name))),
                    disruption: merged.disruption.or(spec.disruption_mode.zip(Some(name))),
                    priority_class: merged.priority_class.or(spec.priority_class_name.as_deref().zip(Some(name))),
                    kueue: merged.kueue.or(spec.kueue.as_ref().zip(Some(name))),
                    claims: merged.claims.or(spec.resource_claims.as_deref().zip(Some(name))),
                };
            }
        }
        merged
    }

    /// Whether there is anything here for a pod that is in no gang.
    pub(super) fn concern_any_pod(&self) -> bool {
        self.priority_class.is_some() || self.claims.is_some()
    }

    /// For each annotation of a gang's topology that a policy gives: its key, the policy's field, its value and the policy.
    pub(super) fn topology(&self) -> impl Iterator<Item = (&'static str, &'static str, String, &'a str)> + use<'a> {
        let required = self.topology_key.map(|(key, by)| (names::TOPOLOGY_KEY, "topologyKey", key.to_string(), by));
        let preferred = self.preferred_keys.filter(|(keys, _)| !keys.is_empty());
        let preferred =
            preferred.map(|(keys, by)| (names::PREFERRED_TOPOLOGY_KEYS, "preferredTopologyKeys", keys.join(","), by));
        required.into_iter().chain(preferred)
    }

    pub(super) fn claims(&self, scope: Scope) -> impl Iterator<Item = (&'a ClaimDefault, &'a str)> + use<'a> {
        self.claims.into_iter().flat_map(move |(claims, policy)| {
            claims.iter().filter(move |claim| claim.scope == scope).map(move |claim| (claim, policy))
        })
    }
}

impl Site<'_> {
    /// The API server writes the global default into an object before we see it, so that counts as unset.
    pub(super) fn is_unset_class(&self, class: Option<&str>) -> bool {
        let classes = &self.view.index.catalog().priority_classes;
        class.is_none_or(|class| {
            class.is_empty() || classes.named(&class.into()).is_some_and(|found| found.global_default)
        })
    }

    /// Naming a class that does not exist would get the object refused, so that is a warning instead.
    pub(super) fn usable_class<'a>(
        &self,
        given: Given<'a, &'a str>,
        warnings: &mut Vec<String>,
    ) -> Result<Given<'a, &'a str>, Lookup> {
        let Some((class, policy)) = given else { return Ok(None) };
        if self.view.lacks(Kind::PriorityClass, &global(&class.into()), |catalog| &catalog.priority_classes)? {
            warnings.push(format!("PriorityClass {class:?} of {policy} does not exist, so it was not set; create it"));
            return Ok(None);
        }
        Ok(given)
    }
}

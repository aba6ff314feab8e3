//! What each user holds in the queues that have a `shareBy`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use rustc_hash::FxHashMap;

use crate::{
    api::{Name, meta::Id},
    index::{
        Index,
        pods::{Entry, PodKey},
    },
    resources::amounts::{Amounts, Sign},
    scheduler::scope::rules_of,
};

/// A queue, and one of those who share it.
type Sharer = (Id, Name);

/// Whose share the pod counts in: its label's value, or else its workload's. Bare pods without the label are one share together,
/// or each would hold nothing. `None` in a queue without `shareBy`.
pub fn share_of(index: &Index, entry: &Entry) -> Option<Name> {
    let (key, profile) = (rules_of(index, &entry.standing.queue).spec.share_by.as_ref()?, &entry.pod.profile);
    let of_workload = || profile.gang.as_ref().map(|(gang, _)| gang).or(profile.workload.as_ref());
    // No label's value has a slash.
    let unlabelled = || format!("/{}", of_workload().map_or("", |name| name)).into();
    Some(profile.labels.get(key).cloned().unwrap_or_else(unlabelled))
}

#[derive(Debug, Default)]
pub(super) struct Shares {
    pods: FxHashMap<PodKey, (Sharer, Arc<Amounts>)>,
    held: BTreeMap<Sharer, Amounts>,
    /// Those whose place in line may have moved.
    pub(super) changed: BTreeSet<Sharer>,
}

impl Shares {
    pub(super) fn held(&self, sharer: &Sharer) -> Option<&Amounts> {
        self.held.get(sharer)
    }

    pub(super) fn pod_changed(&mut self, index: &Index, pod: PodKey) {
        let charged = index.pod(pod).filter(|entry| entry.standing.role.is_charged());
        let new = charged.and_then(|entry| {
            Some(((entry.standing.queue.clone(), share_of(index, entry)?), entry.standing.charge.clone()))
        });
        if self.pods.get(&pod) == new.as_ref() {
            return;
        }
        for (part, sign) in [(self.pods.remove(&pod).as_ref(), Sign::Minus), (new.as_ref(), Sign::Plus)] {
            let Some((sharer, charge)) = part else { continue };
            let held = self.held.entry(sharer.clone()).or_default();
            held.count(charge, sign);
            if held.is_empty() {
                self.held.remove(sharer);
            }
            self.changed.insert(sharer.clone());
        }
        self.pods.extend(new.map(|part| (pod, part)));
    }
}

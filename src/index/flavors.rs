//! Tells which flavor a charged pod counts in. That follows from the pod and its node, so a restart finds the same.

use super::{Derived, Index, pods::Entry};
use crate::api::{Name, labels::Labels, meta::Id};

impl Index {
    /// The flavor of its release, or else that of its node, or the one that its `nodeSelector` names.
    ///
    /// `is_vouched_for` says that a webhook guards the pod's marks.
    pub(super) fn flavor_of(&self, entry: &Entry, queue: &Id, is_vouched_for: bool) -> Option<Name> {
        if entry.releasing.is_some() {
            return entry.standing.flavor.clone();
        }
        let (pod, marked) = (&entry.pod, entry.pod.profile.flavor.as_ref().filter(|_| is_vouched_for));
        let lineage = &self.usage(queue)?.lineage;
        // Whoever cannot read the Pool has only the mark to go by.
        if marked.is_some_and(|name| lineage.fault.is_some() || lineage.flavor(name).is_some()) {
            return marked.cloned();
        }
        lineage.flavors.first()?;
        let labels: &Labels = match pod.node.as_ref().and_then(|node| self.fleet.node(node)) {
            Some(node) => &node.labels,
            None => pod.constraints.as_ref()?.selector.as_ref()?,
        };
        lineage.flavors.iter().find(|flavor| flavor.matches(labels)).map(|flavor| flavor.name.clone())
    }

    /// A node has appeared or has other labels, so the pods on it that no release gave a flavor may be in another.
    pub(super) fn reflavor_pods_on(&mut self, node: &Name) {
        let on_it = self.fleet.key(node).and_then(|key| self.fleet.entry(key)).map(|entry| &entry.pods);
        let has_flavors =
            |entry: &&Entry| self.usage(&entry.standing.queue).is_some_and(|it| !it.lineage.flavors.is_empty());
        let pods: Vec<_> = self.pods(on_it.into_iter().flatten()).filter(has_flavors).map(|entry| entry.key).collect();
        self.stale.extend(pods.into_iter().map(Derived::Pod));
    }
}

//! PodDisruptionBudgets: their status, and the evictions that they refuse.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    cluster::Cluster,
    json,
    pods::{Phase, Pod, PodKey, State},
    replicas::scaled,
};
use crate::api::{Name, failure::Failure, kind::Kind, labels::Labels, meta::Id, selector::Selector};

#[derive(Default)]
pub(super) struct Budget {
    selector: Option<Selector>,
    generation: Value,
    /// The pods that it covers.
    pods: BTreeSet<PodKey>,
    /// Its status has to be worked out again.
    is_stale: bool,
}

struct Health {
    expected: u32,
    current: u32,
    desired: u32,
}

impl Budget {
    fn covers(&self, pod: &Pod) -> bool {
        let labels: Labels = json::read(&pod.object["metadata"]["labels"]).unwrap_or_default();
        self.selector.as_ref().is_some_and(|selector| selector.matches(&labels))
    }
}

fn first_in(namespace: &Name) -> Id {
    Id::new(namespace, Name::default())
}

impl Cluster {
    pub(super) fn budget_changed(&mut self, id: &Id, object: Option<&Value>) {
        let Some(object) = object else {
            self.budgets.remove(id);
            return;
        };
        let budget = self.budgets.entry(id.clone()).or_default();
        if budget.generation == object["metadata"]["generation"] {
            return;
        }
        budget.generation = object["metadata"]["generation"].clone();
        budget.selector = json::read(&object["spec"]["selector"]).unwrap_or_default();
        let names = self.pod_names.range(first_in(&id.namespace)..);
        let keys = names.take_while(|(pod, _)| pod.namespace == id.namespace).map(|(_, key)| *key);
        budget.pods = keys.filter(|key| self.pods.get(key).is_some_and(|pod| budget.covers(pod))).collect();
        budget.is_stale = true;
    }

    pub(super) fn update_budgets(&mut self, key: PodKey, state: State) {
        let Some(pod) = self.pods.get(&key).filter(|_| !self.budgets.is_empty()) else { return };
        let budgets = self.budgets.range_mut(first_in(&pod.id.namespace)..);
        for (_, budget) in budgets.take_while(|(id, _)| id.namespace == pod.id.namespace) {
            if state.phase == Phase::Absent {
                budget.is_stale |= budget.pods.remove(&key);
            } else if budget.pods.contains(&key) || budget.covers(pod) {
                budget.pods.insert(key);
                budget.is_stale = true;
            }
        }
    }

    fn health(&self, id: &Id) -> Option<Health> {
        let (budget, spec) = (self.budgets.get(id)?, &self.get(Kind::PodDisruptionBudget, id)?["spec"]);
        let pods = || budget.pods.iter().filter_map(|key| self.pods.get(key));
        let owners: BTreeSet<_> = pods().map(|pod| pod.workload).collect();
        let expected = owners.into_iter().map(|owner| self.workloads[owner].width).sum::<u32>();
        let desired = match scaled(&spec["maxUnavailable"], expected, u64::div_ceil) {
            Some(unavailable) => expected.saturating_sub(unavailable),
            None => scaled(&spec["minAvailable"], expected, u64::div_ceil).unwrap_or(0),
        };
        Some(Health { expected, desired, current: pods().map(|pod| u32::from(pod.state.is_healthy())).sum() })
    }

    /// Writes the statuses that have changed. Tells whether there was one to look at.
    pub(super) fn sync_budgets(&mut self) -> bool {
        let stale =
            self.budgets.iter_mut().filter_map(|(id, budget)| std::mem::take(&mut budget.is_stale).then_some(id));
        let stale: Vec<Id> = stale.cloned().collect();
        for id in &stale {
            let Some((health, object)) = self.health(id).zip(self.get(Kind::PodDisruptionBudget, id)) else { continue };
            let status = json!({
                "observedGeneration": object["metadata"]["generation"],
                "expectedPods": health.expected,
                "currentHealthy": health.current,
                "desiredHealthy": health.desired,
                "disruptionsAllowed": health.current.saturating_sub(health.desired),
            });
            if object["status"] != status {
                self.edit(Kind::PodDisruptionBudget, id, |object| json::set(object, &["status"], status));
            }
        }
        !stale.is_empty()
    }

    /// Whether the eviction API would let this pod go.
    pub(super) fn check_budgets(&self, key: PodKey) -> Result<(), Failure> {
        let is_protected = |pod: &&Pod| pod.state.phase == Phase::Running && !pod.state.deleting;
        let Some(pod) = self.pods.get(&key).filter(is_protected) else { return Ok(()) };
        let mut covering = self.budgets.iter().filter(|(_, budget)| budget.pods.contains(&key));
        let Some(health) = covering.next().and_then(|(id, _)| self.health(id)) else { return Ok(()) };
        if covering.next().is_some() {
            return Err(Failure::status(500, "the pod has more than one PodDisruptionBudget"));
        }
        // A pod that is not ready may go for as long as the rest are enough.
        if health.current >= health.desired.saturating_add(pod.state.ready.into()) {
            return Ok(());
        }
        Err(Failure::status(429, "Cannot evict pod as it would violate the pod's disruption budget"))
    }
}

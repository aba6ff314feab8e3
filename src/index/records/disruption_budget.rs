//! What we keep of a PodDisruptionBudget.

use serde::Deserialize;

use crate::api::{labels::Labelled, meta::Parts, selector::Selector};

#[derive(Clone, Debug, PartialEq)]
pub struct DisruptionBudget {
    selector: Option<Selector>,
    /// How many of its pods may be stopped, by its status. None while that is of an older spec.
    pub allowed: usize,
    pub desired_healthy: usize,
}

#[derive(Default, Deserialize)]
pub(in crate::index) struct BudgetSpec {
    selector: Option<Selector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::index) struct BudgetStatus {
    observed_generation: i64,
    disruptions_allowed: usize,
    desired_healthy: usize,
}

impl DisruptionBudget {
    pub(in crate::index) fn new(Parts { metadata, spec, status }: &Parts<BudgetSpec, BudgetStatus>) -> Self {
        let is_current = status.observed_generation >= metadata.generation;
        Self {
            selector: spec.selector.clone(),
            allowed: if is_current { status.disruptions_allowed } else { 0 },
            desired_healthy: status.desired_healthy,
        }
    }

    /// Without a selector it covers no pod, and with an empty one all.
    pub fn covers(&self, labels: &impl Labelled) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }
}

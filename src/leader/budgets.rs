//! Checks victims against PodDisruptionBudgets. Suspending a Job goes around them, and evicting a gang pod by pod could stop
//! halfway.

use std::collections::{BTreeSet, HashSet};

use serde::Deserialize;

use crate::{
    api::{
        Name,
        kind::Kind,
        meta::{Meta, decode},
        pod::Pod,
        selector::Selector,
    },
    cluster::api::{Api, Failure},
    writes::action::Victim,
};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Budget {
    metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
struct Spec {
    selector: Option<Selector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    disruptions_allowed: usize,
    desired_healthy: usize,
}

/// Empty if the budgets allow all of `victims`. Otherwise, every pod that a budget has no room for, victim or not, so that the
/// next choice avoids them all. `is_taken` tells the pods that are about to stop already.
pub async fn protected(api: &Api, victims: &[Victim], is_taken: impl Fn(&Name) -> bool) -> Result<Vec<Name>, Failure> {
    let mut protected = Vec::new();
    for namespace in victims.iter().map(|victim| &victim.namespace).collect::<BTreeSet<_>>() {
        let mut budgets: Vec<Budget> = Vec::new();
        api.list(&format!("/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets"), |json| {
            budgets.extend(decode(json))
        })
        .await?;
        if budgets.is_empty() {
            continue;
        }
        let mut running: Vec<Running> = Vec::new();
        let runs = |pod: &Pod| {
            pod.status.phase.as_deref() == Some("Running")
                && pod.meta().deletion_timestamp.is_none()
                && !is_taken(&pod.meta().uid)
        };
        let slim =
            |pod: Pod| Running { ready: pod.status.conditions.holds("Ready"), meta: pod.metadata.unwrap_or_default() };
        api.list(&Kind::Pod.collection(None, namespace), |json| {
            running.extend(decode(json).ok().filter(runs).map(slim))
        })
        .await?;
        protected.extend(budgets.iter().flat_map(|budget| budget.protects(&running, victims)));
    }
    Ok(protected)
}

struct Running {
    meta: Meta,
    ready: bool,
}

impl Budget {
    fn protects(&self, running: &[Running], victims: &[Victim]) -> Vec<Name> {
        let Self { metadata, spec, status } = self;
        let selects =
            |pod: &&Running| spec.selector.as_ref().is_some_and(|selector| selector.matches(pod.meta.labels()));
        let selected: Vec<_> = running.iter().filter(selects).collect();
        let mut covered: HashSet<&Name> = selected.iter().map(|pod| &pod.meta.uid).collect();
        // The status learns of a suspension only after the Job controller has deleted the pods, so they are counted here too.
        let spare = selected.iter().filter(|pod| pod.ready).count().saturating_sub(status.desired_healthy);
        let mut left =
            if status.observed_generation >= metadata.generation { status.disruptions_allowed.min(spare) } else { 0 };
        let mut exceeded = false;
        for victim in victims {
            let needs = victim.pods.iter().filter(|pod| covered.contains(&pod.pod.uid)).count();
            exceeded |= needs > left;
            if needs <= left {
                left -= needs;
                victim.pods.iter().for_each(|pod| covered.retain(|uid| **uid != pod.pod.uid));
            }
        }
        covered.into_iter().filter(|_| exceeded).cloned().collect()
    }
}

//! Checks victims against PodDisruptionBudgets. Suspending a Job goes around them, and evicting a gang pod by pod could stop
//! halfway.

use std::collections::{BTreeSet, HashSet};

use serde::Deserialize;

use crate::{
    api::{
        Name,
        meta::{Meta, decode},
        pod::Pod,
        selector::Selector,
    },
    cluster::api::{Api, Failure},
    plan::action::Victim,
    state::kind::Kind,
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
}

/// Empty if the budgets allow all of `victims`. Otherwise, every pod that a budget has no room for, victim or not, so that the
/// next choice avoids them all.
pub async fn protected(api: &Api, victims: &[Victim]) -> Result<Vec<Name>, Failure> {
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
        let mut running: Vec<Meta> = Vec::new();
        let runs =
            |pod: &Pod| pod.status.phase.as_deref() == Some("Running") && pod.meta().deletion_timestamp.is_none();
        api.list(&Kind::Pod.collection(None, namespace), |json| {
            running.extend(decode(json).ok().filter(runs).and_then(|pod| pod.metadata))
        })
        .await?;

        for Budget { metadata, spec, status } in &budgets {
            let selects = |pod: &&Meta| spec.selector.as_ref().is_some_and(|selector| selector.matches(pod.labels()));
            let mut covered: HashSet<&Name> = running.iter().filter(selects).map(|pod| &pod.uid).collect();
            let mut left =
                if status.observed_generation >= metadata.generation { status.disruptions_allowed } else { 0 };
            let mut exceeded = false;
            for victim in victims {
                let needs = victim.pods.iter().filter(|pod| covered.contains(&pod.uid)).count();
                exceeded |= needs > left;
                if needs <= left {
                    left -= needs;
                    victim.pods.iter().for_each(|pod| covered.retain(|uid| **uid != pod.uid));
                }
            }
            protected.extend(covered.into_iter().filter(|_| exceeded).cloned());
        }
    }
    Ok(protected)
}

//! AWS Batch's scheduling policies. A share identifier becomes a label, and the decay a Pool's `usageHalfLife`.

use serde::Deserialize;

use crate::api::{meta::List, time::Span};

pub const LABEL: &str = "share-identifier";
/// Batch looks back at least this far, also if its policy says 0.
const LEAST_DECAY_SECONDS: u32 = 600;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Policy {
    name: String,
    arn: String,
    fairshare_policy: Option<FairShare>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FairShare {
    share_decay_seconds: Option<u32>,
    compute_reservation: Option<u32>,
    share_distribution: List<Share>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Share {
    share_identifier: String,
    weight_factor: Option<f64>,
}

fn name_in(arn: &str) -> &str {
    arn.rsplit('/').next().unwrap_or_default()
}

/// `list-scheduling-policies` gives only the ARNs, so an entry without a policy does not count.
pub fn find<'a>(policies: &'a [Policy], arn: &str) -> Option<&'a Policy> {
    let is_meant = |policy: &&Policy| policy.arn == arn || (policy.arn.is_empty() && policy.name == name_in(arn));
    policies.iter().filter(|policy| policy.fairshare_policy.is_some()).find(is_meant)
}

impl Policy {
    pub fn decay(&self) -> Option<Span> {
        let seconds = self.fairshare_policy.as_ref()?.share_decay_seconds.filter(|seconds| *seconds > 0);
        Some(Span::seconds(seconds.unwrap_or(LEAST_DECAY_SECONDS).into()))
    }
}

/// What to know and to do about the policy of one job queue.
pub fn notes(policies: &[Policy], arn: &str) -> Vec<String> {
    let name = name_in(arn);
    let mut notes = vec![format!(
        "fair-share policy {name} is now shareBy; label each Job's pod template {LABEL}=<its share identifier>"
    )];
    let Some(policy) = find(policies, arn).and_then(|policy| policy.fairshare_policy.as_ref()) else {
        notes.push(format!(
            "for the decay of {name}, add the output of `aws batch describe-scheduling-policies --arns {arn}`"
        ));
        return notes;
    };
    notes.push(format!("the decay of {name} is its Pool's usageHalfLife, which orders Queues; inside a Queue, what a share holds now counts"));
    for Share { share_identifier, weight_factor } in policy.share_distribution.iter() {
        if let Some(factor) = weight_factor.filter(|factor| *factor != 1.0 && *factor > 0.0) {
            notes.push(format!(
                "shares in a Queue are equal; to keep the weightFactor of {share_identifier}, give it a Queue in the same Pool with weight {:.4}",
                1.0 / factor
            ));
        }
    }
    if policy.compute_reservation.is_some_and(|reservation| reservation > 0) {
        notes.push("computeReservation is not translated; give such shares a Queue with guaranteed, and the Pool a reclaimAfter".into());
    }
    notes
}

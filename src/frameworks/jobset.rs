//! The pods of a JobSet.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::layout::{Group, Role, items, number, text};
use crate::api::job::JobSpec;

pub(super) const NAME: &str = "jobset.sigs.k8s.io/jobset-name";
const REPLICATED_JOB: &str = "jobset.sigs.k8s.io/replicatedjob-name";
const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";
/// Further replicated Jobs are in no gang.
const MOST_JOBS: usize = 256;

/// When the Jobs of one replicated Job are made.
#[derive(Clone, Default)]
struct Turn<'a> {
    /// The replicated Jobs that have completed by then. Those that wait for the same ones run together.
    after: BTreeSet<&'a str>,
    /// How many others in a row must be ready first.
    depth: u32,
}

pub(super) fn layout(object: &Value) -> Vec<Group> {
    let in_order = object["spec"]["startupPolicy"]["startupPolicyOrder"] == "InOrder";
    let (mut turns, mut groups) = (BTreeMap::<&str, Turn<'_>>::new(), BTreeMap::<_, Vec<Role>>::new());
    for (job, position) in items(&object["spec"]["replicatedJobs"]).iter().take(MOST_JOBS).zip(0..) {
        let mut turn = Turn { depth: if in_order { position } else { 0 }, ..Turn::default() };
        for dependency in items(&job["dependsOn"]).iter().take(MOST_JOBS) {
            let name = text(&dependency["name"]);
            let Some(earlier) = turns.get(name) else { continue };
            turn.after.extend(&earlier.after);
            if dependency["status"] == "Complete" {
                turn.after.insert(name);
            } else {
                turn.depth = turn.depth.max(earlier.depth + 1);
            }
        }
        groups.entry(turn.after.clone()).or_default().extend(roles(object, job, turn.depth));
        turns.insert(text(&job["name"]), turn);
    }
    let group = |(after, roles): (BTreeSet<&str>, Vec<Role>)| {
        let name = roles.first().filter(|_| !after.is_empty()).map(|first| first.name.clone()).unwrap_or_default();
        Group { name, ..Group::new(object, NAME, roles) }
    };
    groups.into_iter().map(group).collect()
}

fn roles(object: &Value, job: &Value, depth: u32) -> Vec<Role> {
    let (name, replicas, spec) = (text(&job["name"]), number(&job["replicas"]).unwrap_or(1), &job["template"]["spec"]);
    let sizes = JobSpec {
        parallelism: number(&spec["parallelism"]),
        completions: number(&spec["completions"]),
        ..JobSpec::default()
    };
    let role = |role: &str, each: u32, stage| Role {
        stage,
        ..Role::new(role, replicas.saturating_mul(each), &spec["template"]).with_label(REPLICATED_JOB, name)
    };
    let is_exclusive = |holder: &Value| {
        let has = |key: &str| !holder["metadata"]["annotations"][key].is_null();
        has("alpha.jobset.sigs.k8s.io/exclusive-topology") && !has("alpha.jobset.sigs.k8s.io/node-selector")
    };
    if sizes.width() > 1 && (is_exclusive(object) || is_exclusive(&job["template"])) {
        // JobSet's webhook refuses a Job's other pods until its first has a node.
        let first = role(name, 1, 2 * depth).with_label(COMPLETION_INDEX, "0");
        return vec![first, role(&format!("{name}.followers"), sizes.width() - 1, 2 * depth + 1)];
    }
    vec![role(name, sizes.width(), 2 * depth)]
}

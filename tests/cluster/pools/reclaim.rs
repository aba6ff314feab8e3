//! Taking borrowed room back.

use std::time::{Duration, Instant};

use lab::{Api, Lab, Value, assert_says, build, build::Edit, json};

use super::{peak, pool, submit};
use crate::team::{Team, running, waiting};

const RECLAIM_AFTER: Duration = Duration::from_secs(3);

/// A pool of 4 CPUs, of which each team is guaranteed 2.
fn two_teams<'a>(lab: &'a Lab, borrower: &'a str, owner: &'a str) -> [Team<'a>; 2] {
    let spec = json!({"capacity": {"cpu": 4}, "reclaimAfter": format!("{}s", RECLAIM_AFTER.as_secs())});
    pool(lab, owner, spec, [borrower, owner].map(|ns| (ns, json!({"guaranteed": {"cpu": 2}}))))
}

/// Fills the pool with the Jobs `older` and `newer`, of two pods each.
fn borrow_all(team: Team, edit: impl Fn(Value) -> Value) {
    for (name, pods) in [("older", 2), ("newer", 4)] {
        team.add(&edit(build::job(team.ns, name, 2, "1")));
        team.has(pods, running);
    }
}

#[track_caller]
fn both_jobs_complete(team: Team) {
    team.has(4, running).iter().for_each(|pod| team.finish(&pod.name));
    for name in ["older", "newer"] {
        assert!(team.job_is(name, "Complete")["status"]["failed"].is_null());
    }
}

pub fn a_guarantee_comes_back_and_no_job_fails(lab: &Lab) {
    let teams @ [borrower, owner] = two_teams(lab, "back-borrower", "back-owner");
    borrow_all(borrower, |job| job);
    let asked = Instant::now();
    owner.add(&owner.pod("claimant", "2"));
    let waited = owner.runs("claimant").at - asked;
    lab::notice(&format!("a guarantee came back after {waited:.2?}, with a reclaimAfter of {RECLAIM_AFTER:?}"));
    assert!(waited >= RECLAIM_AFTER, "the room was taken back early");
    for victim in borrower.has(2, |pod| pod.ended()) {
        assert!(victim.name.starts_with("newer"), "{victim:?}");
        assert_says(&borrower.event(&victim.name, "Reclaimed"), &["guarantee"]);
    }

    // Beyond its guarantee the owner waits like anyone, and the Job that was taken back keeps its place.
    borrower.has(2, waiting);
    owner.hold(&owner.pod("beyond", "1"), "PoolFull");
    owner.delete("Pod", "beyond");
    owner.finish("claimant");
    both_jobs_complete(borrower);
    assert_eq!(peak(&teams), 4);
}

pub fn a_disruption_budget_is_honoured(lab: &Lab) {
    let teams @ [borrower, owner] = two_teams(lab, "budget-borrower", "budget-owner");
    borrower.add(&borrower.app("Deployment", "web", json!({"replicas": 2})));
    borrower.has(2, running);
    borrower.add(&build::job(borrower.ns, "job", 2, "1").pod_label("app", "job"));
    borrower.has(4, running);
    for app in ["web", "job"] {
        let budget = json!({"minAvailable": 2, "selector": {"matchLabels": {"app": app}}});
        borrower.add(&borrower.object("policy/v1", "PodDisruptionBudget", app, budget));
        borrower.until("PodDisruptionBudget", app, "is counted", |budget| budget["status"]["currentHealthy"] == 2);
    }
    owner.hold(&owner.pod("claimant", "1"), "DisruptionBudget");
    lab.assert_stays("all four run", 2 * RECLAIM_AFTER.as_secs(), || borrower.pods(running).len() == 4);

    borrower.patch("PodDisruptionBudget", "web", json!({"spec": {"minAvailable": 1}}));
    owner.runs("claimant");
    assert_eq!(borrower.has(1, |pod| pod.ended())[0].label("app"), Some("web"));
    assert_eq!(peak(&teams), 4);
}

pub fn an_owners_suspension_is_left_alone(lab: &Lab) {
    let [borrower, owner] = two_teams(lab, "suspended-borrower", "suspended-owner");
    borrow_all(borrower, |job| job);
    owner.run(&owner.pod("claimant", "2"));
    borrower.has(2, waiting);
    borrower.patch("Job", "newer", json!({"spec": {"suspend": true}}));
    borrower.has(0, waiting);
    owner.finish("claimant");
    owner.charged("cpu", "0");
    lab.assert_stays("the Job is suspended", 3, || borrower.get("Job", "newer")["spec"]["suspend"] == true);
}

pub fn bare_pods_are_taken_only_on_request(lab: &Lab) {
    let [borrower, owner] = two_teams(lab, "bare-borrower", "bare-owner");
    submit(borrower, 4);
    borrower.has(4, running);
    owner.hold(&owner.pod("claimant", "1"), "PoolFull");
    lab.assert_stays("all four run", RECLAIM_AFTER.as_secs(), || borrower.pods(running).len() == 4);
    owner.patch("Pool", owner.ns, json!({"spec": {"reclaimBarePods": true}}));
    owner.runs("claimant");
    assert_eq!(borrower.has(1, |pod| pod.ended())[0].name, "pod-3");
}

pub fn a_leader_that_dies_midway_strands_nothing(lab: &Lab) {
    let teams @ [borrower, owner] = two_teams(lab, "orphan-borrower", "orphan-owner");
    borrow_all(borrower, |job| job);
    let resume = json!({"spec": {"suspend": false}});
    borrower.add(&build::job(borrower.ns, "probe", 1, "1").merge(json!({"spec": {"suspend": true}})));
    let probe = |api: &Api| api.patch("Job", borrower.ns, "probe", &resume);
    borrower.obstruct("batch", "jobs", "oldObject.spec.suspend && !object.spec.suspend", probe);
    owner.add(&owner.pod("claimant", "2"));
    borrower.job_is("newer", "Suspended");
    lab.leader().kill();
    borrower.clear_obstruction();

    lab.start_stallgate(&[]);
    owner.finish("claimant");
    both_jobs_complete(borrower);
    assert_eq!(borrower.get("Job", "probe")["spec"]["suspend"], true, "its owner suspended that one");
    assert_eq!(peak(&teams), 4);
}

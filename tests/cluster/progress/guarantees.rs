//! A guarantee is honoured.

use lab::{Lab, Value, assert_says, build, build::Edit, json};

use super::{is_reported_blocked, node, why};
use crate::{
    pools::{peak, pool},
    team::{Team, running},
};

/// A pool of 2 CPUs. The borrower's service fills it, and the owner is guaranteed 1.
fn lent_to_a_service<'a>(lab: &'a Lab, borrower: &'a str, owner: &'a str, edit: fn(Value) -> Value) -> [Team<'a>; 2] {
    let queues = [(borrower, json!({})), (owner, json!({"guaranteed": {"cpu": 1}}))];
    let teams @ [borrower, _] = pool(lab, owner, json!({"capacity": {"cpu": 2}, "reclaimAfter": "1s"}), queues);
    borrower.add(&edit(borrower.app("Deployment", "web", json!({"replicas": 2}))));
    borrower.has(2, running);
    teams
}

pub fn a_cordoned_node_does_not_stop_reclaim(lab: &Lab) {
    for name in ["a", "b", "empty"] {
        lab.add_node(node("cordoned", name, "2"));
    }
    let queues = [
        ("cordoned-borrower", json!({"guaranteed": {"cpu": 2}})),
        ("cordoned-owner", json!({"guaranteed": {"cpu": 4}})),
    ];
    let spec = json!({"nodeSelector": {"fleet": "cordoned"}, "reclaimAfter": "1s"});
    let [borrower, owner] = pool(lab, "cordoned", spec, queues);
    owner.patch("Node", "cordoned-empty", json!({"spec": {"unschedulable": true}}));
    owner.until("Pool", "cordoned", "has 4 CPUs", |pool| pool["status"]["capacity"]["cpu"] == "4");
    borrower.add(&build::job(borrower.ns, "job", 4, "1"));
    borrower.has(4, running);

    owner.add(&owner.app("Deployment", "web", json!({"replicas": 2})));
    owner.has(2, running);
    assert_eq!(borrower.pods(running).len(), 2);
}

pub fn a_disruption_budget_is_named_and_overridden(lab: &Lab) {
    let teams @ [borrower, owner] = lent_to_a_service(lab, "shielded-borrower", "shielded-owner", |service| service);
    let budget = json!({"maxUnavailable": 0, "selector": {"matchLabels": {"app": "web"}}});
    borrower.add(&borrower.object("policy/v1", "PodDisruptionBudget", "shield", budget));
    borrower.until("PodDisruptionBudget", "shield", "is counted", |budget| budget["status"]["currentHealthy"] == 2);
    owner.hold(&owner.pod("claimant", "1"), "DisruptionBudget");
    assert_says(&why(owner, "claimant", "DisruptionBudget"), &["shield", "overrideDisruptionBudgetsAfter"]);
    is_reported_blocked(owner, "DisruptionBudget");
    assert_eq!(borrower.pods(running).len(), 2);

    owner.patch("Pool", owner.ns, json!({"spec": {"overrideDisruptionBudgetsAfter": "2s"}}));
    owner.runs("claimant");
    let victim = borrower.has(1, |pod| pod.ended()).remove(0);
    assert_says(&borrower.event(&victim.name, "Reclaimed"), &["guarantee"]);
    assert_eq!(peak(&teams), 2);
}

pub fn a_victims_grace_is_capped(lab: &Lab) {
    let slow_to_stop = |service: Value| {
        service.pod_annotation(build::STOP_AFTER, "3600").pod_spec(json!({"terminationGracePeriodSeconds": 86_400}))
    };
    let teams @ [borrower, owner] = lent_to_a_service(lab, "slow-borrower", "slow-owner", slow_to_stop);
    owner.patch("Pool", owner.ns, json!({"spec": {"maxVictimGrace": "45s"}}));
    owner.add(&owner.pod("claimant", "1"));
    let victim = borrower.has(1, |pod| pod.terminating).remove(0).name;
    assert_eq!(borrower.get("Pod", &victim)["metadata"]["deletionGracePeriodSeconds"], 45);

    // As its kubelet would at the end of that time.
    lab.finish_pod(borrower.ns, &victim, 137);
    owner.runs("claimant");
    assert_eq!(peak(&teams), 2);
}

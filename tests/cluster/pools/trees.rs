//! Flavors, nested pools, and preemption beyond a guarantee.

use lab::{Lab, NodeSpec, Value, assert_says, build, build::Edit, json};

use super::{peak, pool};
use crate::team::{Team, running};

const KIND: &str = "example.com/kind";

pub fn flavors_fall_back_and_count_at_every_level(lab: &Lab) {
    // The taints keep the other scenarios' pods off these nodes, and ours need the flavors' tolerations.
    let flavors = ["absent", "fast", "slow"].map(|name| {
        let tolerations = [json!({"key": KIND, "operator": "Exists", "effect": "NoSchedule"})];
        json!({"name": name, "nodeLabels": {KIND: name}, "tolerations": tolerations, "capacity": {"cpu": 1}})
    });
    for name in ["fast", "slow"] {
        lab.add_node(NodeSpec::new(name).cpu("8").label(KIND, name).taint(KIND, "NoSchedule"));
    }
    lab.api.create(&build::pool("kinds", json!({"flavors": flavors}))).ok();
    let listing = |names: [&str; 2]| json!({"flavors": names.map(|name| json!({"name": name})), "startTimeout": "5s"});
    let queues = [("kinds-a", listing(["fast", "slow"])), ("kinds-b", listing(["absent", "slow"]))];
    let [first, second] = pool(lab, "kinds-below", json!({"parent": "kinds"}), queues);

    for (name, node) in [("one", "fast"), ("two", "slow")] {
        first.add(&first.pod(name, "1"));
        assert_eq!(first.runs(name).node.as_deref(), Some(node));
        assert_eq!(first.get("Pod", name)["metadata"]["annotations"]["stallgate.dev/released-flavor"], node);
    }
    assert_says(&first.hold(&first.pod("three", "1"), "PoolFull"), &["in fast,", "in slow,", "pool kinds"]);
    first.until("Queue", "default", "shows its flavors", |queue| queue["status"]["flavors"][1]["used"]["cpu"] == "1");
    first.until("Pool", "kinds", "counts the pool beneath it", |pool| {
        pool["status"]["flavors"][1]["used"]["cpu"] == "1"
    });
    first.refuses(&first.pod("large", "2"), &["flavor fast", "never fit"]);

    first.delete("Pod", "three");
    first.finish("two");
    second.add(&build::job(second.ns, "job", 1, "1"));
    assert_eq!(second.has(1, running)[0].node.as_deref(), Some("slow"), "no node has the first flavor");
}

pub fn a_cycle_releases_nothing_and_departments_reclaim(lab: &Lab) {
    let department = |parent| json!({"parent": parent, "guaranteed": {"cpu": 1}});
    lab.api.create(&build::pool("tree", json!({"capacity": {"cpu": 2}, "reclaimAfter": "1s"}))).ok();
    let [borrower] = pool(lab, "tree-a", department("tree"), [("tree-a", json!({}))]);
    lab.api.create(&build::pool("tree-b", department("tree-c"))).ok();
    let [owner] = pool(lab, "tree-c", json!({"parent": "tree-b"}), [("tree-c", json!({}))]);
    borrower.add(&build::job(borrower.ns, "job", 2, "1"));
    borrower.has(2, running);

    assert_says(&owner.hold(&owner.pod("claimant", "1"), "PoolCycle"), &["tree-c -> tree-b -> tree-c"]);
    owner.until("Pool", "tree-b", "says why", |pool| build::condition(pool, "Ready")["reason"] == "PoolCycle");
    owner.patch("Pool", "tree-b", json!({"spec": {"parent": "tree"}}));
    owner.runs("claimant");
    let victim = borrower.has(1, |pod| pod.ended()).remove(0);
    assert_says(&borrower.event(&victim.name, "Reclaimed"), &["pool tree,", "within its guarantee"]);
    assert_eq!(peak(&[borrower, owner]), 2);
}

pub fn priority_and_fair_share_preempt(lab: &Lab) {
    let spec = json!({"capacity": {"cpu": 5}, "reclaimAfter": "1s", "reclaimFor": "FairShare", "minRunTime": "2s"});
    let queues = [
        ("rank-sweep", json!({"preemptAfter": "1s"})),
        ("rank-equal", json!({})),
        ("rank-serving", json!({"priority": 1})),
        ("rank-idle", json!({"guaranteed": {"cpu": 1}, "lendable": {"cpu": 0}})),
    ];
    let teams @ [sweep, equal, serving, _] = pool(lab, "rank", spec, queues);
    lab.api.create(&build::priority_class("rank-low", -1)).ok();
    sweep.add(&build::job(sweep.ns, "sweep", 5, "1").pod_spec(json!({"priorityClassName": "rank-low"})));
    sweep.has(4, running);

    let mut stopped = Vec::new();
    let mut displaces = |team: Team, pod: &Value, reason, words| {
        team.run(pod);
        let victims = sweep.has(stopped.len() + 1, |pod| pod.ended());
        let victim = victims.into_iter().find(|pod| !stopped.contains(&pod.name)).unwrap();
        assert_says(&sweep.event(&victim.name, reason), &[words]);
        stopped.push(victim.name);
    };
    displaces(sweep, &sweep.pod("urgent", "1"), "Preempted", "pod/urgent");
    displaces(equal, &equal.pod("share", "1"), "Reclaimed", "fair share");
    displaces(serving, &serving.pod("replica", "1"), "Reclaimed", "higher priority");
    assert!(sweep.get("Job", "sweep")["status"]["failed"].is_null());
    assert_eq!(peak(&teams), 4, "the idle guarantee was lent");
}

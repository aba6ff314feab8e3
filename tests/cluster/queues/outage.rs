//! What holds while no replica runs, and what the next leader makes of it.

use lab::{Api, Lab, assert_says, build::Edit, json};

use crate::{
    harness::{roomy_node, start},
    team::{Team, lift_gates, running},
};

/// Leaves two members of a gang of four released, and a more urgent gang that would fit in the rest.
fn split_a_gang(lab: &Lab) -> Team<'_> {
    let team = Team::new(lab, "split", json!({"quota": {"cpu": 4}, "state": "Paused"}));
    team.add(&lab::build::priority_class("urgent", 100));
    (0..4).for_each(|member| drop(team.add(&team.pod(&format!("a-{member}"), "1").gang("a", 4))));
    let probe = |api: &Api| api.patch("Pod", team.ns, "a-3", &lift_gates());
    team.obstruct("", "pods", "request.name in ['a-2', 'a-3'] && !has(object.spec.schedulingGates)", probe);
    team.set_queue(json!({"state": "Open"}));
    team.has(2, running);
    let urgent = |member| team.pod(&format!("b-{member}"), "500m").pod_spec(json!({"priorityClassName": "urgent"}));
    (0..4).for_each(|member| drop(team.add(&urgent(member).gang("b", 4))));
    team.waits("b-0", "Quota");
    team
}

#[test]
fn an_outage_stops_only_new_pods_in_enabled_namespaces() {
    let lab = start(crate::options(), [roomy_node()]);
    let [team, doomed] = ["team", "doomed"].map(|ns| {
        let team = Team::with_cpus(&lab, ns, 3);
        for name in ["ends", "deleted", "finalized"] {
            team.run(&team.pod(name, "1"));
        }
        for name in ["withdrawn", "next"] {
            team.add(&team.pod(name, "3"));
        }
        team
    });
    let tenant = lab.tenant("ann", "edit", team.ns);
    let finalizers = |list| tenant.patch("Pod", team.ns, "finalized", &json!({"metadata": {"finalizers": list}})).ok();
    finalizers(json!(["example.com/hold"]));
    let split = split_a_gang(&lab);
    lab.leader().kill();
    split.clear_obstruction();

    assert_says(&tenant.create(&team.pod("new", "1")).refused(500), &["stallgate.dev"]);
    tenant.patch("Pod", team.ns, "next", &lift_gates()).refused(403);
    team.finish("ends");
    for name in ["deleted", "finalized", "withdrawn"] {
        tenant.delete("Pod", team.ns, name).ok();
    }
    finalizers(json!(null));
    team.has(3, |pod| pod.deleted);
    doomed.delete("Namespace", doomed.ns);
    for (ns, labels) in [("bystander", json!({})), ("audited", json!({"stallgate.dev/enabled": "audit"}))] {
        lab.namespace(ns, labels);
        let other = Team { lab: &lab, ns };
        other.run(&other.pod("new", "1"));
    }
    doomed.until("Namespace", doomed.ns, "is gone", |status| status["code"] == 404);

    // Nothing is left of the pods that went meanwhile, and the gang that had begun is finished first.
    lab.start_stallgate(&[]);
    team.runs("next");
    team.charged("cpu", "3");
    split.has(4, |pod| running(pod) && pod.name.starts_with("a-"));
    assert_eq!((team.peak(), split.peak()), (3.0, 4.0));
}

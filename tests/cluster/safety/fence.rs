//! The fence refuses a former leader, whatever has been done to its policy and to the API server.

use lab::{Lab, NAMESPACE, Reply, Value, build::Edit, json, text};

use super::lab_with_a_node;
use crate::{
    cli::doctor::finds,
    harness::eventually,
    team::{Team, lift_gates},
};

const FENCE: &str = "stallgate-fence";
const POLICY: &str = "ValidatingAdmissionPolicy";

/// Has the leader release a pod, and gives the marks that it signed that with.
fn signature(team: Team, name: &str) -> Value {
    team.run(&team.pod(name, "1m"));
    let marks = &team.get("Pod", name)["metadata"]["annotations"];
    ["stallgate.dev/released-by", "stallgate.dev/released-term"]
        .into_iter()
        .map(|key| (key, marks[key].clone()))
        .collect()
}

fn release(lab: &Lab, marks: &Value) -> Reply {
    let server = lab.api.with_token(&lab.token(NAMESPACE, "stallgate")).dry_run();
    server.patch("Pod", "paused", "waiting", &lift_gates().merge(json!({"metadata": {"annotations": marks}})))
}

fn is_fenced(reply: &Reply) -> bool {
    reply.code == 403 && reply.message().contains(FENCE)
}

#[test]
fn the_fence_holds_after_a_reinstall_and_a_restart_and_says_when_it_does_not() {
    let lab = lab_with_a_node();
    let start = || lab.start_stallgate(&["--shutdown-delay=0s"]);
    let (mut leader, doctor) = (start(), || lab.cli(&["doctor"]));
    let (team, paused) = (Team::without_queue(&lab, "team"), Team::new(&lab, "paused", json!({"state": "Paused"})));
    paused.add(&paused.pod("waiting", "1"));
    let mut replace_the_leader = |when: &str| {
        let former = signature(team, &format!("before-{when}"));
        eventually(&lab, "the leader may release", || release(&lab, &former), Reply::is_ok);
        lab.stop(&leader);
        leader = start();
        signature(team, &format!("after-{when}"));
        eventually(&lab, &format!("after a {when}, the former leader is fenced"), || release(&lab, &former), is_fenced);
        former
    };
    let former = replace_the_leader("start");

    // The API server drops what a policy's parameters need in the same step in which it drops the policy.
    for kind in [POLICY, "ValidatingAdmissionPolicyBinding"] {
        lab.api.delete(kind, "", FENCE).ok();
    }
    eventually(&lab, "the fence is gone", || release(&lab, &former), Reply::is_ok);
    lab.install();
    let former = replace_the_leader("reinstall");

    lab.restart_api_server();
    assert!(is_fenced(&release(&lab, &former)), "the fence is open after a restart");
    paused.patch("Pod", "waiting", json!({"metadata": {"labels": {"others": "may-update"}}}));
    replace_the_leader("restart");
    finds(&lab, doctor, ["fence", "ok", "refused in a dry run", ""]);
    assert_eq!(leader.metric("stallgate_fence_open", &[]), 0.0);

    // It is there and bound, and refuses nothing.
    lab.api.patch(POLICY, "", FENCE, &json!({"spec": {"validations": [{"expression": "true"}]}})).ok();
    finds(&lab, doctor, ["fence", "problem", "passes in a dry run", "stallgate install"]);
    lab.wait_until("the leader finds the fence open", 90, || leader.metric("stallgate_fence_open", &[]) == 1.0);
    assert!(leader.log().contains("the fence is open"));

    // A restore brings the copy of another cluster's Lease, whose versions may be far ahead.
    lab.install();
    let foreign = json!({"stallgate.dev/leader": "elsewhere", "stallgate.dev/lease-version": "999999999999"});
    lab.api.patch("ServiceAccount", NAMESPACE, "stallgate", &json!({"metadata": {"annotations": foreign}})).ok();
    assert!(!text(&signature(team, "restored")["stallgate.dev/released-by"]).is_empty());
    lab.wait_until("the leader finds it shut again", 60, || leader.metric("stallgate_fence_open", &[]) == 0.0);
}

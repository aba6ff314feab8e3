//! Taints outlive a process, and not their policy.

use lab::{NodeSpec, Stats, json};

use super::{Fleet, QUICK, hasty, installed_lab};

#[test]
fn a_restart_reopens_nothing_and_deleting_the_policy_lifts_its_taints() {
    let lab = installed_lab();
    let first = lab.start_stallgate(&QUICK);
    let fleet = Fleet::new(&lab, "life", hasty("Enforce"));
    let theirs = NodeSpec::new("life-shared").label("fleet", "life").taint("example.com/theirs", "PreferNoSchedule");
    let (easing, silent) = (lab.add_node(theirs), fleet.node("silent", "64"));
    let (calm, _) = (fleet.node("calm", "4"), fleet.node("spare", "10m"));
    let stalled = [&easing, &silent];
    for node in stalled {
        node.play(Stats::memory_stall(9.0));
        lab.wait_for_verdict(node, "Stalled");
        lab.wait_until("it is closed", 30, || node.is_closed());
    }

    lab.stop(&first);
    assert_eq!(lab.place(&fleet.pod("while-stopped")), calm.name);

    // Neither would be closed by a process that started from nothing.
    easing.play(Stats::memory_stall(3.0));
    silent.play(Stats::Hang);
    let versions = || stalled.map(|node| node.object()["metadata"]["resourceVersion"].clone());
    let (before, polls) = (versions(), easing.polls());
    lab.start_stallgate(&QUICK);
    lab.wait_until("the new leader has had several samples", 60, || easing.polls() > polls + 12);
    assert_eq!(versions(), before, "the new leader wrote to a closed node");

    let rest = json!({"metadata": {"labels": {"fleet": null}}});
    lab.api.patch("Node", "", &silent.name, &rest).ok();
    lab.wait_until("a node that leaves the policy loses its taint", 30, || silent.taints().is_empty());
    lab.api.delete("PressurePolicy", "", "life").ok();
    lab.wait_until("only the other writer's taint is left", 30, || {
        easing.taints() == ["example.com/theirs:PreferNoSchedule"]
    });
}

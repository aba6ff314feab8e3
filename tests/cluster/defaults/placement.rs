//! The leader picks a gang's topology domain.

use lab::{Lab, Stats, Value, assert_says, build, build::Edit, json};

use super::{RACK, add_rack, on_own_racks, rack_of};
use crate::team::{Team, running, waiting};

fn racked<'a>(lab: &'a Lab, ns: &'a str, queue: Value) -> Team<'a> {
    let team = Team::new(lab, ns, queue);
    team.policy(json!({"gang": {"jobs": "Indexed"}, "topologyKey": RACK}));
    team
}

fn gang_of_four(team: Team) -> Value {
    on_own_racks(team, build::indexed_job(team.ns, "train", 4, "2"))
}

pub fn a_gang_lands_in_the_one_rack_that_fits(lab: &Lab) {
    let team = racked(lab, "fitting", json!({}));
    add_rack(team, "a", &["6"]);
    // Nine CPUs in all, but room for only three members.
    add_rack(team, "b", &["3", "3", "3"]);
    add_rack(team, "c", &["4", "4"]);
    let occupied = add_rack(team, "d", &["16"]).remove(0);
    team.run(&on_own_racks(team, team.pod("resident", "10")).node_selector("kubernetes.io/hostname", &occupied.name));
    let job = team.add(&gang_of_four(team));
    assert_eq!(job["metadata"]["annotations"]["stallgate.dev/defaulted"], "gang=fitting,topologyKey=fitting");
    assert_eq!(rack_of(lab, &team.has(4, |pod| running(pod) && pod.name != "resident")), "fitting-c");
}

pub fn a_gang_lands_in_the_calmer_rack(lab: &Lab) {
    // Twice, so that no order of names can pass.
    for (ns, busy, calm) in [("calm-last", "a", "b"), ("calm-first", "b", "a")] {
        let team = racked(lab, ns, json!({}));
        let busy = add_rack(team, busy, &["8"]).remove(0);
        busy.play(Stats::cpu_pressure(10.0, 7.0));
        let nodes = [busy, add_rack(team, calm, &["8"]).remove(0)];
        let polled = nodes.each_ref().map(|node| node.polls() + 3);
        lab.wait_until("both are judged", 60, || nodes.iter().zip(polled).all(|(node, polls)| node.polls() >= polls));
        team.add(&gang_of_four(team));
        assert_eq!(rack_of(lab, &team.has(4, running)), format!("{ns}-{calm}"));
    }
}

pub fn a_gang_waits_for_a_rack(lab: &Lab) {
    let team = racked(lab, "no-rack", json!({}));
    add_rack(team, "a", &["6"]);
    add_rack(team, "b", &["6"]);
    team.add(&gang_of_four(team));
    assert_says(&team.waits(&team.has(4, waiting)[0].name, "NoDomain"), &[RACK]);
    add_rack(team, "c", &["8"]);
    assert_eq!(rack_of(lab, &team.has(4, running)), "no-rack-c");
}

pub fn a_gang_that_does_not_start_tries_another_rack(lab: &Lab) {
    let team = racked(lab, "retried", json!({"startTimeout": "4s"}));
    // A host port is nothing that the leader counts, so it expects one large node to take the whole gang.
    add_rack(team, "a", &["16"]);
    let mut job = gang_of_four(team);
    job["spec"]["template"]["spec"]["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 80}]);
    team.add(&job);
    let placed = lab.wait_for("one member is placed", 60, || lab.pods.firsts(team.ns, running).pop());
    add_rack(team, "b", &["2", "2", "2", "2"]);
    assert_says(&team.event(&placed.name, "StartTimeout"), &["4s"]);
    assert_eq!(rack_of(lab, &team.has(4, running)), "retried-b");
    assert!(team.get("Job", "train")["status"]["failed"].is_null(), "being taken back is no failure");
}

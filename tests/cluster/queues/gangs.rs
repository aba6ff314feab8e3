//! Gangs by label, which are released whole.

use lab::{Lab, assert_says, build::Edit, json};

use crate::team::{Team, running, succeeded};

pub fn interleaved_gangs_do_not_deadlock(lab: &Lab) {
    let team = Team::with_cpus(lab, "interleaved", 4);
    for member in 0..4 {
        for gang in ["a", "b"] {
            team.add(&team.pod(&format!("{gang}-{member}"), "1").gang(gang, 4));
        }
    }
    team.waits("b-0", "Quota");
    (0..3).for_each(|member| team.finish(&format!("a-{member}")));
    team.charged("cpu", "1");
    assert_eq!(team.order().len(), 4, "three free CPUs start no part of the second gang");
    team.finish("a-3");
    team.has(4, |pod| running(pod) && pod.name.starts_with("b-"));
    assert_eq!(team.peak(), 4.0);
}

pub fn an_incomplete_gang_holds_nothing(lab: &Lab) {
    let team = Team::new(lab, "incomplete", json!({"quota": {"cpu": 3}, "overtakeFor": "0s"}));
    let member = |name| team.pod(name, "1").gang("trio", 3).run_for(0.1);
    team.add(&member("trio-0"));
    assert_says(&team.hold(&member("trio-1"), "GangIncomplete"), &["2 of", "3"]);
    team.run(&team.pod("whole-quota", "3"));
    team.hold(&member("trio-2"), "Quota");
    team.finish("whole-quota");
    team.has(4, succeeded);
    assert_eq!(team.peak(), 3.0);
}

pub fn a_lost_members_room_is_kept(lab: &Lab) {
    let team = Team::with_cpus(lab, "replaced", 2);
    let member = |name| team.pod(name, "1").gang("pair", 2);
    team.add(&member("pair-0"));
    team.run(&member("pair-1"));
    team.add(&team.pod("outsider", "1"));
    lab.finish_pod(team.ns, "pair-1", 1);
    team.waits("outsider", "Quota");
    team.run(&member("replacement"));

    // A member that succeeds needs no replacement.
    team.finish("pair-0");
    team.runs("outsider");
    assert_eq!(team.peak(), 2.0);
}

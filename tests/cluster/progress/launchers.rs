//! Launchers never fill a queue.

use lab::{Lab, assert_says, build::Edit, in_parallel, json};

use super::{driver, executor, is_reported_blocked, why};
use crate::team::{Team, succeeded};

pub fn drivers_leave_room_for_their_executors(lab: &Lab) {
    let team = Team::with_cpus(lab, "drivers", 6);
    let name = |number| format!("driver-{number}");
    for number in 0..8 {
        team.add(&driver(team, &name(number)));
    }
    team.waits("driver-3", "LauncherShare");

    in_parallel(8, 8, |number| {
        let driver = name(number);
        team.runs(&driver);
        for number in 0..2 {
            team.add(&executor(team, &driver, number).run_for(0.2));
        }
        team.has(2, |pod| succeeded(pod) && pod.name.starts_with(&driver));
        team.finish(&driver);
    });
    team.has(24, succeeded);
    assert_eq!(lab.pods.peak_released_cpu(|pod| pod.namespace == team.ns && !pod.name.contains("exec")), 3000);
    assert!(team.peak() <= 6.0);
}

pub fn a_deadlock_is_named(lab: &Lab) {
    let team = Team::new(lab, "deadlock", json!({"quota": {"cpu": 2}, "launcherShare": "100%"}));
    for name in ["left", "right"] {
        team.run(&driver(team, name));
    }
    for name in ["left", "right"] {
        team.add(&executor(team, name, 0));
    }
    assert_says(&why(team, "left-exec-0", "Deadlock"), &["left", "right"]);
    assert_says(&team.event("left-exec-0", "Deadlock"), &["left", "right"]);
    is_reported_blocked(team, "Deadlock");

    team.delete("Pod", "right");
    team.runs("left-exec-0");
}

//! Idle room has a reason and an end.

use lab::{Lab, assert_says, build::Edit, json};

use super::{GPU, is_reported_blocked, node, runs_as, team_on, with_gpus};
use crate::{
    pools::{peak, pool},
    team::running,
};

pub fn no_room_is_kept_behind_a_service(lab: &Lab) {
    let queues = [("idle-service", json!({"guaranteed": {"cpu": 1}})), ("idle-batch", json!({"overtakeFor": "0s"}))];
    let teams @ [service, batch] = pool(lab, "idle", json!({"capacity": {"cpu": 16}}), queues);
    service.add(&service.app("Deployment", "web", json!({"replicas": 1})));
    service.has(1, running);
    assert_says(&batch.hold(&batch.pod("big", "16"), "PoolFull"), &["service"]);
    is_reported_blocked(batch, "PoolFull");

    for number in 0..12 {
        batch.add(&batch.pod(&format!("small-{number}"), "1"));
    }
    batch.has(12, runs_as("small"));
    assert_eq!(peak(&teams), 13);
}

pub fn room_is_kept_only_on_nodes_that_the_head_can_use(lab: &Lab) {
    let nodes = [("h100", 0), ("h100", 1), ("a100", 0), ("a100", 1)].map(|(model, number)| {
        node("models", &format!("{model}-{number}"), "8").capacity(GPU, "8").label("model", model)
    });
    let team = team_on(lab, "models", nodes, json!({"overtakeFor": "0s"}));
    let on = |model, name: &str, gpus| with_gpus(team.pod(name, "1"), gpus).node_selector("model", model);
    for name in ["busy-0", "busy-1"] {
        team.run(&on("h100", name, "8"));
    }
    for name in ["gang-0", "gang-1"] {
        team.add(&on("h100", name, "8").gang("gang", 2));
    }
    team.until("Queue", "default", "has the gang at its head", |queue| queue["status"]["waiting"] == 2);
    team.run(&on("a100", "small", "1"));

    team.finish("busy-0");
    team.finish("busy-1");
    team.has(2, runs_as("gang"));
}

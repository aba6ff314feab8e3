//! The progress rules: no room idles, nothing deadlocks, and nothing is stopped without need. One file for each rule.

mod fit;
mod guarantees;
mod harm;
mod holds;
mod idle;
mod launchers;
mod started;

use lab::{Lab, NodeSpec, PodEvent, Value, build::Edit, json, succeed};

use crate::{
    harness::{roomy_node, scenarios, start},
    pools::pool,
    team::{Team, running},
};

const GPU: &str = "example.com/gpu";

#[test]
fn work_that_can_run_does() {
    let lab = start(crate::options(), [roomy_node()]);
    scenarios!(
        lab,
        [
            idle::no_room_is_kept_behind_a_service,
            idle::room_is_kept_only_on_nodes_that_the_head_can_use,
            started::a_drivers_executors_pass_the_head,
            started::a_services_replacement_gets_its_room_back,
            started::a_closed_queue_finishes_its_job,
            started::max_wait_spares_a_job_that_waits_behind_itself,
            started::a_rollout_surges_over_a_full_quota,
            launchers::drivers_leave_room_for_their_executors,
            launchers::a_deadlock_is_named,
            fit::a_gang_of_unlike_pods_starts,
            fit::small_device_pods_leave_whole_nodes_free,
        ]
    );
}

#[test]
fn room_comes_back_with_the_least_harm() {
    let lab = start(crate::options(), [roomy_node()]);
    scenarios!(
        lab,
        [
            guarantees::a_cordoned_node_does_not_stop_reclaim,
            guarantees::a_disruption_budget_is_named_and_overridden,
            guarantees::a_victims_grace_is_capped,
            harm::one_pod_of_a_job_is_stopped_and_the_job_completes,
            harm::the_biggest_borrower_gives,
            holds::a_missing_volume_claim_holds_no_room,
            holds::a_gang_that_loses_a_node_moves_to_another_rack,
        ]
    );
    harm::a_pod_that_outlives_the_leader_that_marked_it_is_counted(&lab);
}

/// A node for the pool `fleet`. Its soft taint sends other scenarios' pods to the roomy node.
fn node(fleet: &str, name: &str, cpus: &str) -> NodeSpec {
    let node = NodeSpec::new(&format!("{fleet}-{name}")).cpu(cpus);
    node.label("fleet", fleet).taint("example.com/fleet", "PreferNoSchedule")
}

/// A pool of these nodes, with one team. Both are called `fleet`.
fn team_on<'a>(lab: &'a Lab, fleet: &'a str, nodes: impl IntoIterator<Item = NodeSpec>, queue: Value) -> Team<'a> {
    for node in nodes {
        lab.add_node(node);
    }
    let [team] = pool(lab, fleet, json!({"nodeSelector": {"fleet": fleet}}), [(fleet, queue)]);
    team
}

fn with_gpus(pod: Value, count: &str) -> Value {
    pod.resource("limits", GPU, count)
}

/// A pod that `driver` has made, as Spark's executors are.
fn executor(team: Team, driver: &str, number: usize) -> Value {
    let uid = &team.get("Pod", driver)["metadata"]["uid"];
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": driver, "uid": uid, "controller": true});
    let pod = team.pod(&format!("{driver}-exec-{number}"), "1").label("spark-role", "executor");
    pod.merge(json!({"metadata": {"ownerReferences": [owner]}}))
}

fn driver(team: Team, name: &str) -> Value {
    team.pod(name, "1").label("spark-role", "driver")
}

fn runs_as(prefix: &str) -> impl Fn(&PodEvent) -> bool {
    move |pod| running(pod) && pod.name.starts_with(prefix)
}

/// Waits until `stallgate why` gives `reason` for the pod, and gives its text.
#[track_caller]
fn why(team: Team, pod: &str, reason: &str) -> String {
    let target = format!("pod/{pod}");
    let ask = |flags: &[&str]| succeed(team.lab.cli(&["why", &target, "-n", team.ns]).args(flags));
    team.lab.wait_until(&format!("why gives {reason} for {}/{pod}", team.ns), 60, || {
        serde_json::from_str::<Value>(&ask(&["-o", "json"])).unwrap()["reason"] == reason
    });
    ask(&[])
}

/// Waits until the metrics say that waiting will not help the team's head.
#[track_caller]
fn is_reported_blocked(team: Team, reason: &str) {
    let labels = [("namespace", team.ns), ("queue", "default"), ("reason", reason)];
    for (gauge, labels) in [("stallgate_queue_head_reason", &labels[..]), ("stallgate_queue_blocked", &labels[..2])] {
        team.lab.wait_until(&format!("{gauge} has {labels:?}"), 60, || team.lab.leader().metric(gauge, labels) == 1.0);
    }
}

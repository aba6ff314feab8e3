//! Resource-hours, and budgets.

use std::time::Duration;

use serde_json::{Value, json};

use super::strict;
use crate::{fixture::*, wire::timestamp};

const DAY: u64 = 24 * 3600;

fn cpu_hours(status: &Value) -> f64 {
    let months = status["history"]["months"].as_object().into_iter().flat_map(|months| months.values());
    months.flat_map(|month| month["cpu"].as_array().unwrap()).map(|hours| hours.as_f64().unwrap()).sum()
}

fn wait_for_midnight(cluster: &mut Cluster) -> Vec<String> {
    cluster.wait(DAY - cluster.now.as_secs() % DAY)
}

fn reasons(cluster: &Cluster) -> Vec<&str> {
    cluster.events.iter().map(|event| event["reason"].as_str().unwrap()).collect()
}

/// Pods come and go for some hours. Writes are lost, and the leader is replaced by a follower or by a new process.
#[test]
fn hours_are_right_through_failovers_and_never_counted_twice() {
    for seed in 0..30 {
        let (mut cluster, mut random) = (Cluster::with_cpus(1000), fastrand::Rng::with_seed(seed));
        let (mut running, mut cpu_seconds, mut is_led) = (Vec::<(String, u32)>::new(), 0.0, true);
        // A pod that is deleted while no replica watches leaves no trace, so with restarts they are only finished.
        let restarts = seed % 2 == 0;
        cluster.wait(DAY - 3600 - cluster.now.as_secs() % DAY);
        cluster.report();
        for step in 0..400 {
            let before = cluster.now;
            cluster.wait(random.u64(1..60));
            cpu_seconds +=
                (cluster.now - before).as_secs_f64() * f64::from(running.iter().map(|(_, cpus)| cpus).sum::<u32>());
            match random.u8(..10) {
                0..=2 if is_led => {
                    running.push((format!("p{step}"), random.u32(1..9)));
                    cluster.start(pod(&format!("p{step}"), running[running.len() - 1].1), "n");
                }
                3..=5 if !running.is_empty() => {
                    let (name, _) = running.swap_remove(random.usize(..running.len()));
                    let state = json!([{"state": {"terminated": {"finishedAt": timestamp(cluster.now)}}}]);
                    cluster.edit("Pod", &name, json!({"status": {"phase": "Succeeded", "containerStatuses": state}}));
                    if !restarts {
                        cluster.delete("Pod", &name);
                    }
                }
                6 if is_led => {
                    cluster.core.follow();
                    is_led = false;
                }
                7 => drop(cluster.core.reports(cluster.now)),
                _ if is_led => drop(cluster.report()),
                _ => {
                    if restarts {
                        cluster.restart()
                    } else {
                        cluster.core.lead()
                    }
                    is_led = true;
                }
            }
        }
        cluster.core.lead();
        running.iter().for_each(|(name, _)| drop(cluster.delete("Pod", name)));
        let status = cluster.status("default");
        let (counted, truth) = (cpu_hours(&status), cpu_seconds / 3600.0);
        assert!((counted / truth - 1.0).abs() < 0.001, "seed {seed}: {counted} of {truth} hours");
        assert!((status["history"]["total"]["cpu"].as_f64().unwrap() / counted - 1.0).abs() < 1e-5);
    }
}

#[test]
fn the_status_keeps_13_months_and_fields_that_we_do_not_know() {
    let mut cluster = strict(json!({}));
    cluster.edit("Queue", "default", json!({"status": {"ofALaterRelease": 1, "history": {"alsoLater": 2}}}));
    let junk: Value = (0..100).map(|n| (format!("example.com/r{n}"), json!(1))).collect();
    cluster.start(asking("it", junk.with(json!({"cpu": 2}))), "n");
    for _ in 0..50 {
        cluster.wait(10 * DAY);
        cluster.report();
    }
    let status = cluster.status("default");
    let months = status["history"]["months"].as_object().unwrap();
    assert_eq!(months.len(), 14);
    let month = months.values().nth(3).unwrap();
    assert_eq!(
        (month.as_object().unwrap().len(), &month["cpu"][27], &month["pods"][0]),
        (2, &json!(48.0), &json!(24.0))
    );
    assert_eq!([&status["ofALaterRelease"], &status["history"]["alsoLater"]], [1, 2]);
}

#[test]
fn a_steady_queue_costs_two_writes_a_minute_and_an_idle_one_none() {
    let mut cluster = strict(json!({}));
    let writes_in_ten_minutes = |cluster: &mut Cluster| {
        cluster.status("default");
        (0..600).map(|_| (cluster.wait(1), cluster.report()).1).sum::<usize>()
    };
    cluster.start(pod("it", 1), "n");
    assert_eq!(writes_in_ten_minutes(&mut cluster), 20);
    cluster.delete("Pod", "it");
    assert_eq!(writes_in_ten_minutes(&mut cluster), 0);
}

#[test]
fn a_spent_budget_holds_new_work_until_it_is_renewed() {
    let mut cluster =
        Cluster::new(json!({"quota": {"cpu": 10}, "budget": {"per": "Day", "hours": {"requests.cpu": 10}}}));
    wait_for_midnight(&mut cluster);
    cluster.start(service("web", "web", "a", 1), "n");
    cluster.start(pod("driver", 1).with(json!({"metadata": {"uid": "driver"}})), "n");
    cluster.wait(4 * 3600 - 1);
    assert_eq!(reasons(&cluster), NOTHING);
    cluster.wait(2);
    assert_eq!(reasons(&cluster), ["BudgetLow"]);
    cluster.report();
    cluster.restart();
    cluster.wait(3600);
    assert_eq!(reasons(&cluster), ["BudgetLow", "BudgetSpent"]);

    assert_eq!(cluster.submit([pod("new", 1)]), NOTHING);
    let (why, renewal) =
        (cluster.why("new"), timestamp(Duration::from_secs(cluster.now.as_secs().next_multiple_of(DAY))));
    assert!(why["reason"] == "BudgetSpent" && why["message"].as_str().unwrap().contains(&renewal[..10]), "{why}");
    assert_eq!(cluster.status("default")["budget"]["spent"]["cpu"].as_f64().map(f64::round), Some(10.0));
    assert_eq!(cluster.submit([pod("executor", 1).owned_by("v1", "Pod", "driver")]), ["executor"]);
    cluster.delete("Pod", "web");
    assert_eq!(cluster.submit([service("web2", "web", "a", 1)]), ["web2"]);
    assert_eq!(cluster.submit([service("web3", "web", "b", 1)]), ["web3"]);
    assert!(cluster.actions.is_empty());
    assert_eq!(wait_for_midnight(&mut cluster), ["new"]);
}

#[test]
fn a_budget_holds_only_work_that_needs_what_is_spent_and_only_until_it_is_raised() {
    let mut cluster = strict(json!({"budget": {"per": "Month", "hours": {"nvidia.com/gpu": 0}}}));
    assert_eq!(cluster.submit([asking("gpu", json!({"cpu": 3, "nvidia.com/gpu": 1})), pod("plain", 4)]), ["plain"]);
    cluster.delete("Pod", "plain");
    cluster.edit("Queue", "default", json!({"spec": {"budget": {"hours": {"nvidia.com/gpu": 5}}}}));
    assert_eq!(cluster.run(), ["gpu"]);
}

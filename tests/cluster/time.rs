//! Backfill, forecasts, usage, budgets and fair share, with two replicas and a change of leader.

use lab::{Lab, Value, assert_says, build, build::Edit, items, json, text};

use crate::{
    cli::{User, expect, report},
    harness::{self, roomy_node, scenarios},
    team::{Team, running, succeeded, waiting},
};

fn limited(pod: Value, seconds: u32) -> Value {
    pod.pod_spec(json!({"activeDeadlineSeconds": seconds}))
}

#[test]
fn time_decides_who_passes_who_waits_and_what_is_billed() {
    let lab = harness::start(crate::options(), [roomy_node()]);
    lab.start_stallgate(&["--shutdown-delay", "0s"]);
    scenarios!(
        lab,
        [
            bad_settings_are_refused,
            a_tenant_is_told_a_start_in_a_full_pool,
            a_budget_holds_new_work,
            users_share_a_queue,
            queues_share_over_time
        ]
    );
    what_is_learned_and_used_outlasts_the_leader(&lab);
}

fn bad_settings_are_refused(lab: &Lab) {
    lab.enabled_namespace("bad");
    let queue = |spec| build::queue("bad", "default", spec);
    for (object, says) in [
        (queue(json!({"backfill": "Always"})), "\"Learned\", \"Deadlines\", \"None\""),
        (queue(json!({"budget": {"per": "Year", "hours": {"cpu": 1}}})), "\"Day\", \"Week\", \"Month\""),
        (queue(json!({"budget": {"hours": {"cpu": 1}}})), "spec.budget.per"),
        (queue(json!({"budget": {"per": "Day", "hours": {}}})), "spec.budget.hours"),
        (queue(json!({"budget": {"per": "Day", "hours": {"cpu": -1}}})), "spec.budget.hours.cpu"),
        (queue(json!({"budget": {"per": "Day", "hours": {"cpu": "10h"}}})), "spec.budget.hours.cpu"),
        (queue(json!({"shareBy": "user name"})), "must be a label key"),
        (build::pool("bad", json!({"capacity": {"cpu": 1}, "usageHalfLife": "0s"})), "longer than 0s"),
    ] {
        assert_says(&lab.api.create(&object).refused(422), &[says]);
    }
    lab.api.create(&queue(json!({"shareBy": "example.com/owner"}))).ok();
}

fn a_tenant_is_told_a_start_in_a_full_pool(lab: &Lab) {
    lab.api.create(&build::pool("full", json!({"capacity": {"cpu": 4}}))).ok();
    let [other, team] =
        ["holds", "asks"].map(|name| Team::new(lab, name, json!({"pool": "full", "overtakeFor": "0s"})));
    other.run(&limited(other.pod("holder", "3"), 3600));
    assert_says(&team.hold(&team.pod("head", "4"), "PoolFull"), &["expected to start at 20", "going by deadlines"]);
    team.until("Queue", "default", "has a forecast", |queue| queue["status"]["head"]["expectedStart"].is_string());
    let tenant = User::new(lab, team.ns, "view");
    let why = report(&mut tenant.cli(&["why", "head"]));
    assert!(
        why["estimate"]["basis"] == "deadlines"
            && (3400..=3600).contains(&why["estimate"]["seconds"].as_u64().unwrap()),
        "{why}"
    );
    assert!(!text(&why["message"]).contains("expected"), "{why}");

    other.hold(&limited(other.pod("long", "1"), 7200), "Reserved");
    other.run(&limited(other.pod("short", "1"), 600));
    ["short", "holder"].into_iter().for_each(|name| other.finish(name));
    team.runs("head");

    let services = Team::with_cpus(lab, "services", 1);
    services.add(&services.app("Deployment", "web", json!({"replicas": 2})));
    services.has(1, running);
    let replica = services.has(1, waiting).remove(0).name;
    expect(&mut lab.cli(&["why", &replica, "-n", services.ns]), 0, &["cannot start as things are", "(a service)"]);
}

fn a_budget_holds_new_work(lab: &Lab) {
    // 100 CPUs spend it in under two seconds.
    let team = Team::new(lab, "budget", json!({"budget": {"per": "Month", "hours": {"cpu": "50m"}}}));
    team.run(&team.pod("spender", "100"));
    assert_says(&team.event("default", "BudgetLow"), &["80% of the queue's budget of 50m hours of cpu a month"]);
    team.event("default", "BudgetSpent");
    assert_says(&team.hold(&team.pod("new", "1"), "BudgetSpent"), &["renewed at 20", "-01T00:00:00Z"]);
    team.until("Queue", "default", "says so", |queue| {
        queue["status"]["warnings"].to_string().contains("is spent, so new")
    });
    expect(&mut lab.cli(&["why", "new", "-n", team.ns]), 0, &["BudgetSpent", "renewed at"]);
    team.finish("spender");
    team.set_queue(json!({"budget": {"hours": {"cpu": 1000}}}));
    team.runs("new");
}

fn users_share_a_queue(lab: &Lab) {
    let team = Team::new(lab, "users", json!({"quota": {"cpu": 2}, "shareBy": "user"}));
    team.add(&build::job(team.ns, "sweep", 20, "1").pod_label("user", "ann"));
    let first = team.has(2, running).remove(0).name;
    team.has(18, waiting);
    assert_says(&team.hold(&team.pod("notebook", "1").label("user", "bob"), "Quota"), &["position 1 of 19"]);
    team.finish(&first);
    team.runs("notebook");
    assert_eq!(team.order().len(), 3);
}

fn queues_share_over_time(lab: &Lab) {
    lab.api.create(&build::pool("fading", json!({"capacity": {"cpu": 1}, "usageHalfLife": "1h"}))).ok();
    let [heavy, light] = ["heavy", "light"].map(|name| Team::new(lab, name, json!({"pool": "fading"})));
    heavy.run(&heavy.pod("first", "1"));
    heavy.hold(&heavy.pod("second", "1"), "PoolFull");
    light.hold(&light.pod("later", "1"), "PoolFull");
    heavy.finish("first");
    light.runs("later");
}

fn what_is_learned_and_used_outlasts_the_leader(lab: &Lab) {
    let team = Team::new(lab, "007", json!({"quota": {"cpu": 4}, "overtakeFor": "0s"}));
    team.add(&team.pod("past", "1").label("user", "ann").run_for(1.0));
    team.until("Queue", "default", "has learned", |queue| queue["status"]["runTimes"].to_string().contains("user/ann"));
    team.run(&limited(team.pod("holder", "2"), 3600));
    team.run(&team.pod("vanishes", "1"));
    team.charged("cpu", "3");

    let former = lab.leader();
    former.kill();
    // Only the follower sees it go.
    team.finish("vanishes");
    team.has(2, succeeded);
    team.delete("Pod", "vanishes");
    lab.wait_for_webhooks();
    team.hold(&team.pod("head", "4"), "Quota");
    team.run(&team.pod("passer", "1").label("user", "ann"));
    ["passer", "holder", "head"].into_iter().for_each(|name| team.finish(name));
    team.charged("cpu", "0");

    let truth = lab.pods.released_cpu_seconds(team.ns) / 3600.0;
    let rows = report(&mut lab.cli(&["usage", "--by", "day"]));
    let own = items(&rows).iter().filter(|row| row["namespace"] == team.ns && row["queue"] == "default");
    let counted: f64 = own.map(|row| row["hours"]["cpu"].as_f64().unwrap()).sum();
    lab::notice(&format!("through a failover, {counted:.6} CPU-hours were counted of {truth:.6}"));
    // The lab and the leader each hear of an end a moment late, which shows in runs as short as these.
    assert!((counted / truth - 1.0).abs() < 0.03);
    let exported =
        lab.leader().metric("stallgate_queue_resource_hours_total", &[("namespace", team.ns), ("resource", "cpu")]);
    assert!((exported / counted - 1.0).abs() < 0.001, "{exported}");
    expect(&mut lab.cli(&["usage", "-o", "csv"]), 0, &["namespace,queue,period,cpu,memory,pods\n'007,default,20"]);
    expect(&mut User::new(lab, team.ns, "view").cli(&["usage"]), 0, &["CPU HOURS", "MEMORY GiB-HOURS", "007"]);
}

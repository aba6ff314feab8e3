//! `stallgate dashboard` on a real control plane, for an administrator and for a tenant.

use std::{
    io::{Read, Write},
    net::TcpStream,
    process::Command,
    sync::{Arc, Mutex},
};

use lab::{Http, Interference, Lab, Node, NodeSpec, Process, Relay, Replica, Stats, build, build::Edit, json};

use super::{browser::Browser, looks};
use crate::cli::{User, expect};

#[test]
fn the_dashboards_show_a_live_cluster() {
    let lab = Lab::start(crate::options());
    let node = |name, stats| lab.add_node(NodeSpec::new(name).stats(stats));
    node("node-a", Stats::calm());
    node("node-b", Stats::cpu_pressure(8.0, 14.0));
    node("node-c", Stats::cpu_pressure(22.0, 15.0).faster(10.0));
    let stalling = node("node-d", Stats::calm());
    lab.install();
    lab.api.create(&build::pressure_policy("default", json!({"mode": "Enforce"}))).ok();
    let replica = lab.start_stallgate(&["--poll-interval", "500ms"]);

    let (relay, kubeconfig) = lab.relay_for_admin();
    let requests = record_requests(&relay);
    let (server, port) = serve(&lab, "dashboard", lab.cli(&["--kubeconfig", &kubeconfig]));
    only_reads_from_loopback_are_answered(port);
    let mut browser = Browser::open(port);
    if let Some(page) = &mut browser {
        page.visit("");
        page.wait_for_text(&["All clear", "node-d", "There are no Queues"]);
    }

    start_a_leak(&lab, &stalling);
    set_up_tenants(&lab);
    lab.wait_until("the node closes", 120, || stalling.is_closed());
    grafana_finds_its_metrics(&lab, &replica);
    state_keeps_its_released_keys(&lab, port);
    let Some(mut page) = browser else { return };

    page.wait_for_text(&["Stalled node", "Budget spent", "30 of 32", "job/final-cut"]);
    every_page_shows_its_subject(&mut page);
    a_workload_has_the_words_of_why(&lab, &mut page);
    work_that_can_never_fit_needs_a_person(&lab, &mut page);
    names_stay_text(&lab, &mut page);

    let requests = requests.lock().unwrap().clone();
    assert_eq!(requests.iter().find(|it| !it.starts_with("GET ")), None, "it only reads");
    let pod_lists: Vec<_> = requests.iter().filter(|it| it.contains("/pods") && !it.contains("watch=true")).collect();
    assert_eq!(pod_lists.len(), 1, "pods are listed once, and then watched: {pod_lists:?}");

    a_lost_connection_is_told_and_made_up_for(&lab, &relay, &mut page);
    a_kind_that_may_not_be_watched_is_still_shown(&relay, &mut page);
    page.assert_quiet();
    server.kill();
    page.wait_for_text(&["The stallgate command has stopped", "Out of date", "etl/late"]);
    drop(page);
    a_tenant_is_told_what_is_hidden(&lab);
}

fn serve(lab: &Lab, name: &str, mut stallgate: Command) -> (Process, u16) {
    let port = lab.port();
    let server = lab.spawn(name, stallgate.args(["dashboard", "--port", &port.to_string()]));
    lab.wait_until("the dashboard listens", 30, || server.log().contains("Serving http://127.0.0.1:"));
    (server, port)
}

/// The method and the path of every later request.
fn record_requests(relay: &Relay) -> Arc<Mutex<Vec<String>>> {
    let requests = Arc::new(Mutex::new(Vec::new()));
    let record = requests.clone();
    relay.interfere(move |method, path| {
        record.lock().unwrap().push(format!("{method} {path}"));
        Interference::Pass
    });
    requests
}

fn start_a_leak(lab: &Lab, node: &Node) {
    lab.namespace("shop", json!({}));
    lab.api.create(&build::pod("shop", "report", "1").pod_spec(json!({"nodeName": node.name}))).ok();
    lab.wait_for_pod("shop", "report", "runs", |pod| pod.phase == "Running");
    let memory = json!({"workingSetBytes": 960 << 20, "usageBytes": 960 << 20});
    let pods = json!([{"podRef": {"namespace": "shop", "name": "report"}, "memory": memory}]);
    node.play(Stats::memory_stall(12.0).edit(|summary| summary["pods"] = pods).faster(30.0));
}

fn set_up_tenants(lab: &Lab) {
    let budget = |hours: u32| json!({"per": "Month", "hours": {"cpu": hours}});
    lab.api.create(&build::pool("fleet", json!({"capacity": {"cpu": 32}, "budget": budget(9000)}))).ok();
    for (team, quota, guaranteed) in [("genomics", 24, 12), ("render", 24, 12), ("etl", 8, 4)] {
        lab.enabled_namespace(team);
        let (quota, guaranteed) = (json!({"cpu": quota}), json!({"cpu": guaranteed}));
        let spec = json!({"pool": "fleet", "quota": quota, "guaranteed": guaranteed, "budget": budget(3000)});
        lab.api.create(&build::queue(team, "default", spec)).ok();
    }
    lab.api.create(&build::queue("render", "trial", json!({"budget": budget(0)}))).ok();
    lab.wait_until("the queues are known", 60, || {
        lab.api.list("Queue", "").iter().all(|queue| queue["status"].is_object())
    });
    for (team, job, pods, cpu, fit) in
        [("genomics", "align", 5, "4", 5), ("etl", "nightly", 7, "2", 4), ("render", "preview", 1, "2", 1)]
    {
        lab.api.create(&build::job(team, job, pods, cpu).pod_spec(json!({"activeDeadlineSeconds": 3600}))).ok();
        lab.wait_until(&format!("{job} runs"), 60, || lab.pods.count(team, |pod| pod.holds_quota()) == fit);
    }
    lab.api.create(&build::indexed_job("render", "final-cut", 4, "2").gang("final-cut", 4)).ok();
    lab.api.create(&build::pod("genomics", "mpi-0", "1").gang("mpi", 3)).ok();
}

fn only_reads_from_loopback_are_answered(port: u16) {
    for (request, host, want) in [
        ("GET /state", &*format!("localhost:{port}"), "200"),
        ("HEAD /", "127.0.0.1", "200"),
        ("GET /page.css", "127.0.0.1", "200"),
        ("GET /page.js", "127.0.0.1", "200"),
        ("GET /vendor/uplot.LICENSE", "127.0.0.1", "200"),
        ("GET /api/queues?from=-1&sort=%ff", "127.0.0.1", "200"),
        ("GET /state", &format!("example.com:{port}"), "403"),
        ("GET /api/overview", "example.com", "403"),
        ("GET /", "127.0.0.1.example.com", "403"),
        ("POST /state", "127.0.0.1", "405"),
        ("GET /other", "127.0.0.1", "404"),
        ("GET /api/other", "127.0.0.1", "404"),
    ] {
        let (mut socket, mut reply) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
        write!(socket, "{request} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
        socket.read_to_string(&mut reply).unwrap();
        assert_eq!(reply.split(' ').nth(1), Some(want), "{request} to {host}");
    }
}

fn state_keeps_its_released_keys(lab: &Lab, port: u16) {
    let state = lab.wait_for("/state has every queue that waits", 60, || {
        let state = Http::new(port, None).get("/state").ok();
        let has = |reason: &str| lab::items(&state["waiting"]).iter().any(|row| row["reason"] == reason);
        let has_history = state["history"]["node-a"][0][2].is_number();
        (["Quota", "PoolFull", "GangIncomplete"].into_iter().all(has) && has_history).then_some(state)
    });
    lab::assert_released_keys("dashboard", &[state]);
}

fn every_page_shows_its_subject(page: &mut Browser) {
    looks::check(page, "overview", "", &["Stalled node", "node-d", "render/trial", "job/nightly"]);
    looks::check(page, "nodes", "nodes", &["1 stalled", "Pressured", "22.0%", "closed"]);
    page.wait_until("document.querySelector('.strip .stalled')");
    looks::check(
        page,
        "node",
        "node/node-d",
        &["memory stall", "so far", "shop/report used 960Mi", "closed to new pods"],
    );
    page.click("shop/report");
    page.wait_for_text(&["pod/report", "1 running"]);
    looks::check(page, "pools", "pools", &["30 of 32", "genomics/default", "20 of 24, 12 guaranteed"]);
    looks::check(page, "pool", "pool/fleet", &["30 of 32", "of 9,000 hours"]);
    looks::check(page, "queues", "queues", &["4 queues", "etl/default", "PoolFull"]);
    looks::check(
        page,
        "queue",
        "queue/etl/default",
        &["job/nightly", "Quota", "ends in", "starts in", "of 3,000 hours"],
    );
    looks::check(page, "workloads", "workloads", &["job/align", "5 running", "gang/mpi", "GangIncomplete"]);
    looks::check(page, "workload", "workload/render/job/final-cut", &["4 waiting", "PoolFull"]);
}

fn a_workload_has_the_words_of_why(lab: &Lab, page: &mut Browser) {
    let printed = expect(&mut lab.cli(&["why", "gang/mpi", "-n", "genomics"]), 0, &["GangIncomplete"]);
    // Its ages move on between the two.
    let words: Vec<_> = printed.split_whitespace().filter(|word| !word.starts_with(char::is_numeric)).collect();
    page.visit("workload/genomics/gang/mpi");
    page.wait_for_text(&words);
}

fn work_that_can_never_fit_needs_a_person(lab: &Lab, page: &mut Browser) {
    lab.queue("etl", "shrunk", json!({"quota": {"cpu": 4}, "state": "Paused"}));
    lab.api.create(&build::pod("etl", "wide", "4").label("stallgate.dev/queue", "shrunk")).ok();
    lab.api.patch("Queue", "etl", "shrunk", &json!({"spec": {"quota": {"cpu": 2}, "state": "Open"}})).ok();
    page.visit("");
    page.wait_for_text(&["Blocked", "etl/shrunk pod/wide"]);
    page.click("etl/shrunk");
    page.wait_for_text(&["–\tpod/wide", "NeverFits"]);
}

fn names_stay_text(lab: &Lab, page: &mut Browser) {
    page.visit("queue/etl/odd");
    page.wait_for_text(&["There is no Queue odd in namespace etl"]);
    lab.api.create(&build::queue("etl", "odd", json!({"quota": {"<em>cpu</em>": 1}}))).ok();
    page.wait_for_text(&["<em>cpu</em>"]);
    assert_eq!(page.evaluate("document.querySelectorAll('em').length"), 0);
    page.visit("node/<em>a");
    page.wait_for_text(&["There is no node <em>a"]);
}

fn a_lost_connection_is_told_and_made_up_for(lab: &Lab, relay: &Relay, page: &mut Browser) {
    page.visit("queues");
    page.wait_for_text(&["Live", "etl/odd"]);
    relay.interfere(|_, _| Interference::Answer(503, "the API server is down".into()));
    relay.break_watches();
    page.wait_for_text(&["The connection to the cluster is lost", "Out of date", "etl/odd"]);
    lab.api.create(&build::queue("etl", "late", json!({}))).ok();
    lab.api.delete("Queue", "etl", "odd").ok();
    relay.restore();
    page.wait_for_text(&["Live", "etl/late"]);
    page.wait_until("!document.body.innerText.match(/etl.odd|is lost/)");
}

fn a_kind_that_may_not_be_watched_is_still_shown(relay: &Relay, page: &mut Browser) {
    relay.interfere(|_, path| match path.contains("/queues?watch=true") {
        true => Interference::Answer(403, "cannot watch".into()),
        false => Interference::Pass,
    });
    relay.break_watches();
    page.wait_for_text(&["You may not watch queues", "Live", "etl/late"]);
}

fn a_tenant_is_told_what_is_hidden(lab: &Lab) {
    let (_server, port) = serve(lab, "tenant-dashboard", User::new(lab, "etl", "view").cli(&[]));
    let Some(mut page) = Browser::open(port) else { return };
    looks::check(&mut page, "tenant", "", &["You may not list nodes", "etl/default", "Showing namespace etl"]);
    assert!(!page.text().contains("genomics"));
    page.click("etl/default");
    page.wait_for_text(&["job/nightly", "Quota", "starts in"]);
    page.visit("queue/render/default");
    page.wait_for_text(&["only namespace etl"]);
    page.assert_quiet();
}

fn grafana_finds_its_metrics(lab: &Lab, replica: &Replica) {
    let dashboard = include_str!("../../../manifests/grafana-dashboard.json");
    let words = dashboard.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    // A counter has no series until its first event, and a healthy cluster has none of these.
    let quiet = ["taken_back", "rejected_requests", "watch_restarts", "refusals", "undecodable_objects"]
        .map(|name| format!("stallgate_{name}_total"));
    for name in words.filter(|word| word.starts_with("stallgate_") && !quiet.iter().any(|it| it == word)) {
        let is_series = |line: &str| line.strip_prefix(name).is_some_and(|rest| rest.starts_with([' ', '{']));
        lab.wait_until(&format!("/metrics has {name}"), 30, || replica.metrics().lines().any(is_series));
    }
}

//! The built-in dashboard in a real browser, and Grafana's against a real `/metrics`.
//!
//! Screenshots are left in `target/tmp/`. With `DASHBOARD_SHORTAGE=1` the test first plays a recorded shortage for about a
//! minute, which is how `docs/dashboard.png` was taken.

mod browser;

use std::{
    io::{Read, Write},
    net::TcpStream,
    path::Path,
};

use lab::{Lab, NodeSpec, Replica, Stats, build, build::Edit, json};

use self::browser::Browser;

/// The lowest WCAG contrast of any text on the page.
const CONTRAST: &str = r#"{
  const light = (colour) => colour.match(/[\d.]+/g).slice(0, 3).map((c) => ((c / 255 + 0.055) / 1.055) ** 2.4)
    .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
  const ratio = (e) => light(getComputedStyle(e).color) / light(getComputedStyle(e.closest(".card, body")).backgroundColor);
  Math.min(...[...document.querySelectorAll("body *")].filter((e) => e.innerText).map(ratio).map((r) => Math.max(r, 1 / r)))
}"#;

fn status_line(port: u16, request: &str, host: &str) -> String {
    let (mut socket, mut reply) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    write!(socket, "{request} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
    socket.read_to_string(&mut reply).unwrap();
    reply.split(' ').nth(1).unwrap().to_owned()
}

fn set_up_tenants(lab: &Lab) {
    lab.api.create(&build::pool("fleet", json!({"capacity": {"cpu": 32}}))).ok();
    for (team, quota, guaranteed) in [("genomics", 24, 12), ("render", 24, 12), ("etl", 8, 4)] {
        lab.enabled_namespace(team);
        let spec = json!({"pool": "fleet", "quota": {"cpu": quota}, "guaranteed": {"cpu": guaranteed}});
        lab.api.create(&build::queue(team, "default", spec)).ok();
    }
    lab.wait_until("the queues are known", 60, || {
        lab.api.list("Queue", "").iter().all(|queue| queue["status"].is_object())
    });
    for (team, job, pods, cpu, fit) in
        [("genomics", "align", 5, "4", 5), ("etl", "nightly", 7, "2", 4), ("render", "preview", 1, "2", 1)]
    {
        lab.api.create(&build::job(team, job, pods, cpu)).ok();
        lab.wait_until(&format!("{job} runs"), 60, || lab.pods.count(team, |pod| pod.holds_quota()) == fit);
    }
    lab.api.create(&build::indexed_job("render", "final-cut", 4, "2").gang("final-cut", 4)).ok();
    lab.api.create(&build::pod("genomics", "mpi-0", "1").gang("mpi", 3)).ok();
}

#[test]
fn the_dashboards_show_a_live_cluster() {
    let lab = Lab::start(crate::options());
    let at_length = std::env::var_os("DASHBOARD_SHORTAGE").is_some();
    let node = |name, stats| lab.add_node(NodeSpec::new(name).stats(stats));
    node("node-a", Stats::calm());
    node("node-b", Stats::cpu_pressure(8.0, 14.0));
    node("node-c", Stats::cpu_pressure(22.0, 15.0).faster(10.0));
    let stalling = node("node-d", Stats::calm());
    lab.install();
    lab.api.create(&build::pressure_policy("default", json!({"mode": "Enforce"}))).ok();
    let replica = lab.start_stallgate(&["--poll-interval", "500ms"]);
    let port = lab.port();
    let server =
        lab.spawn("dashboard", &mut crate::cli::with_kubelets(&lab, &["dashboard", "--port", &port.to_string()]));
    lab.wait_until("the dashboard listens", 30, || server.log().contains("Serving http://127.0.0.1:"));
    for (request, host, want) in [
        ("GET /state", &*format!("localhost:{port}"), "200"),
        ("GET /state", &format!("example.com:{port}"), "403"),
        ("GET /", "127.0.0.1.example.com", "403"),
        ("POST /state", "127.0.0.1", "405"),
        ("GET /other", "127.0.0.1", "404"),
    ] {
        assert_eq!(status_line(port, request, host), want, "{request} to {host}");
    }

    let url = format!("http://127.0.0.1:{port}/");
    let mut browser = Browser::open(&url, &lab.dir().join("chromium"));
    browser.iter_mut().for_each(|page| lab.wait_until("the page loads", 60, || page.shows(&["node-d", "no Queues"])));
    let shortage = || Stats::recorded("series/node-shortage.jsonl").faster(2.0);
    stalling.play(if at_length { shortage() } else { Stats::memory_stall(12.0).faster(30.0) });
    set_up_tenants(&lab);
    lab.wait_until("the node closes", 120, || stalling.is_closed());
    grafana_finds_its_metrics(&lab, &replica);
    let Some(mut page) = browser else {
        return lab::notice("SKIPPED: no Chromium on PATH, so the dashboard's page was not run");
    };

    let expected = [
        "Stalled, closed",
        "22.0% cpu",
        "20 of 24, 12 guaranteed",
        "30 of 32",
        "job/final-cut",
        "PoolFull",
        "GangIncomplete",
    ];
    lab.wait_until("the page shows it all, without a reload", 60, || page.shows(&expected));
    let stalled_samples = if at_length { 6 } else { 1 };
    let drawn = format!("document.querySelectorAll('.strip .heat-stalled').length >= {stalled_samples}");
    lab.wait_until("the stall is on the heat map", 60, || page.evaluate(&drawn) == true);
    let backgrounds = ["light", "dark"].map(|scheme| {
        let png = page.screenshot(scheme);
        std::fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("dashboard-{scheme}.png")), png).unwrap();
        let contrast = page.evaluate(CONTRAST).as_f64().unwrap();
        assert!(contrast >= 4.5, "in {scheme}, some text has a contrast of only {contrast:.1}");
        page.evaluate("getComputedStyle(document.body).backgroundColor")
    });
    assert_ne!(backgrounds[0], backgrounds[1]);

    lab.api.create(&build::queue("etl", "odd", json!({"quota": {"<em>cpu</em>": 1}}))).ok();
    lab.wait_until("a user's text stays text", 60, || page.shows(&["<em>cpu</em>"]));
    for event in &page.events {
        assert!(!["Runtime.exceptionThrown", "Log.entryAdded"].iter().any(|bad| event["method"] == *bad), "{event}");
        let asked = event["params"]["request"]["url"].as_str();
        assert!(asked.is_none_or(|asked| asked.starts_with(&url) || asked.starts_with("data:")), "{event}");
    }
    server.kill();
    lab.wait_until("the page says that it is out of date", 30, || page.shows(&["out of date", "node-d"]));
}

fn grafana_finds_its_metrics(lab: &Lab, replica: &Replica) {
    let dashboard = include_str!("../../../manifests/grafana-dashboard.json");
    let words = dashboard.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    // A counter has no series until its first event, and a healthy cluster has none of these.
    let quiet = ["stallgate_taken_back_total", "stallgate_rejected_requests_total", "stallgate_watch_restarts_total"];
    for name in words.filter(|word| word.starts_with("stallgate_") && !quiet.contains(word)) {
        let is_series = |line: &str| line.strip_prefix(name).is_some_and(|rest| rest.starts_with([' ', '{']));
        lab.wait_until(&format!("/metrics has {name}"), 30, || replica.metrics().lines().any(is_series));
    }
}

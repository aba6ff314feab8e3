//! How long the dashboard's pages take with 1,000 queues and 10,000 waiting pods.

use std::time::Instant;

use anyhow::{Result, ensure};
use lab::{
    Http, Lab,
    build::{self, Edit},
};
use serde_json::{Value, json};

use crate::{
    Options,
    measure::process::{Process, free_address, until},
    plane,
    report::{Report, Series, Unit},
};

const POOLS: usize = 10;
const QUEUES_A_NAMESPACE: usize = 10;
/// One runs, and the others wait.
const PODS_A_QUEUE: usize = 6;

struct Page {
    name: String,
    path: String,
    /// Its answer has this text only if the page is whole.
    shows: String,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let (lab, ..) = plane::with_stallgate(&[]);
    let (queues, deep_line) = (options.sized(1000, 100), options.sized(5000, 500));
    fill(&lab, queues, deep_line)?;

    let (port, started) = (free_address()?.port(), Instant::now());
    let mut dashboard = Process::start(&mut lab.cli(&["dashboard", "--port", &port.to_string()]))?;
    let client = Http::new(port, None);
    dashboard.until("the dashboard to have read the cluster", || {
        let reply = client.get("/api/overview");
        Ok(reply.is_ok() && !reply.ok()["data"].is_null())
    })?;
    let size = format!("{queues} queues and {} waiting pods", queues * (PODS_A_QUEUE - 1) + deep_line);
    let to_first_page = Series::new(Unit::Seconds, [started.elapsed().as_secs_f64()]);
    report.row(format!("Dashboard: from its start to the first page, with {size}"), &to_first_page);

    // The pages take turns, so the snapshot of one namespace that the dashboard keeps never answers for a queue's page.
    let pages = pages(queues, deep_line);
    let mut times = vec![Vec::new(); pages.len()];
    for _ in 0..options.rounds(5) {
        for (page, times) in pages.iter().zip(&mut times) {
            let start = Instant::now();
            let answer: Value = client.get(&page.path).ok();
            times.push(start.elapsed().as_secs_f64());
            let is_whole = answer["error"].is_null() && answer["data"].to_string().contains(&page.shows);
            ensure!(is_whole, "{} does not show {}: {answer}", page.path, page.shows);
        }
    }
    for (page, times) in pages.iter().zip(times) {
        report.row(format!("Dashboard: {}", page.name), &Series::new(Unit::Millis, times));
    }
    report.row("Dashboard: peak memory", &Series::new(Unit::Mebibytes, [dashboard.meter().peak_memory()?]));
    Ok(())
}

fn pages(queues: usize, deep_line: usize) -> Vec<Page> {
    let page = |name: &str, path: &str, shows: &str| Page {
        name: name.into(),
        path: format!("/api/{path}"),
        shows: shows.into(),
    };
    let total = |rows: usize| format!("\"total\":{rows}");
    vec![
        page("the overview", "overview", &format!("\"queues\":{queues}")),
        page("all queues", "queues", &total(queues)),
        page("all pools", "pools", "pool-9"),
        page("all workloads", "workloads", &total(queues * PODS_A_QUEUE + deep_line)),
        page("a search", "search?filter=deep-42", "pod/deep-42"),
        page("a queue with 5 waiting pods", "queue?namespace=team-1&name=queue-0", &total(PODS_A_QUEUE - 1)),
        page(
            &format!("a queue with {deep_line} more"),
            "queue?namespace=team-0&name=queue-0",
            &total(PODS_A_QUEUE - 1 + deep_line),
        ),
        page("`why` for one of its last", &format!("why?namespace=team-0&name=pod/deep-{}", deep_line - 1), "Quota"),
    ]
}

/// Every queue is full and has a short line. The first has `deep_line` more.
fn fill(lab: &Lab, queues: usize, deep_line: usize) -> Result<()> {
    let namespace = |queue: usize| format!("team-{}", queue / QUEUES_A_NAMESPACE);
    let name = |queue: usize| format!("queue-{}", queue % QUEUES_A_NAMESPACE);
    for pool in 0..POOLS {
        lab.api.create(&build::pool(&format!("pool-{pool}"), json!({"capacity": {"pods": queues}}))).ok();
    }
    lab::in_parallel(8, queues / QUEUES_A_NAMESPACE, |at| lab.enabled_namespace(&namespace(at * QUEUES_A_NAMESPACE)));
    lab::in_parallel(8, queues, |queue| {
        let spec = json!({"quota": {"pods": 1}, "pool": format!("pool-{}", queue % POOLS)});
        lab.api.create(&build::queue(&namespace(queue), &name(queue), spec)).ok();
    });
    let submit = |queue: usize, pod: String| {
        lab.api.create(&build::pod(&namespace(queue), &pod, "100m").label("stallgate.dev/queue", &name(queue))).ok();
    };
    let has_status = |queue: &Value| queue["status"].is_object();
    until("every Queue to have a status", || Ok(lab.api.list("Queue", "").iter().all(has_status)))?;
    lab::in_parallel(8, queues * PODS_A_QUEUE, |pod| submit(pod % queues, format!("pod-{pod}")));
    lab::in_parallel(8, deep_line, |pod| submit(0, format!("deep-{pod}")));
    until("a pod of each queue to run", || Ok(lab.pods.count("", |pod| pod.phase == "Running") >= queues))
}

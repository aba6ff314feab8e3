//! The scheduler's recorded extender calls, offering every node of the largest cluster.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::{
    Options,
    measure::load::Load,
    polling, recorded,
    report::{Report, Series, Target, Unit},
    simulated::node_name,
};

const CALL: &str = include_str!("../tests/data/reviews-1.36/extender-filter.json");

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    // One reading of each node lasts the run, so that the cost of polling is not counted as the extender's.
    let cluster = polling::steady_cluster(options, &["--poll-interval", "24h", "--stale-after", "24h"])?;
    let names: Vec<String> = (0..options.nodes()).map(node_name).collect();
    let mut body = recorded(CALL)?;
    body["NodeNames"] = names.clone().into();

    let passed = cluster.webhook.ask("/extender/filter", &body)?;
    ensure!(passed["NodeNames"] == body["NodeNames"], "the filter did not pass every calm node");
    let scores = cluster.webhook.ask("/extender/prioritize", &body)?;
    let scores = scores.as_array().map(Vec::as_slice).unwrap_or_default();
    ensure!(scores.iter().map(|score| &score["Host"]).eq(&names), "not every node got a score");
    // The recorded Summary is nearly free of pressure, and a node that was never read scores 5.
    let calm = |score: &Value| score["Score"].as_u64().is_some_and(|score| score > 5);
    ensure!(scores.iter().all(calm), "a calm node got a low score");

    for verb in ["filter", "prioritize"] {
        let (path, expect) = (format!("/extender/{verb}"), &names[names.len() - 1]);
        let load = Load { path: &path, body: &body, expect, connections: 1, length: Duration::from_secs(1) };
        let mut cpu = Vec::new();
        for _ in 0..options.rounds(3) {
            cpu.push(cluster.webhook.round(&load)?.cpu_each);
        }
        let work = format!("CPU for an extender {verb} of {} names", names.len());
        report.row(work, &Series::new(Unit::Millis, cpu)).target(Target::AtMost(2.0));
    }
    Ok(())
}

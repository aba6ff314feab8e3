//! `stallgate simulate` on eleven months of a real machine's jobs: the KTH SP2 log of the Parallel Workloads Archive.

use std::{path::Path, process::Command, time::Instant};

use anyhow::{Context, Result, ensure};
use lab::build;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

pub const JOBS: u64 = 28_481;
/// Strict first come, first served gives 353,776 s. Five minutes of overtaking change that by little.
const MEAN_WAIT: f64 = 353_900.0;

/// The seconds from the start of the process to its end.
pub fn simulate(trace: &Path) -> Result<f64> {
    let queue = NamedTempFile::new()?;
    std::fs::write(&queue, build::queue("kth", "default", json!({"quota": {"cpu": 100}})).to_string())?;
    let mut command = Command::new(crate::STALLGATE);
    command.args(["simulate", "-o", "json", "-f"]).arg(queue.path()).arg("--trace").arg(trace);

    let start = Instant::now();
    let output = command.output()?;
    let took = start.elapsed().as_secs_f64();

    ensure!(output.status.success(), "simulate failed: {}", String::from_utf8_lossy(&output.stderr));
    let summary = serde_json::from_slice::<Value>(&output.stdout)?["summary"].take();
    ensure!(summary["jobs"] == JOBS && summary["started"] == JOBS, "all {JOBS} jobs must start: {summary}");
    let mean_wait = summary["meanWait"].as_f64().context("there is no mean wait")?;
    ensure!((mean_wait / MEAN_WAIT - 1.0).abs() < 0.005, "the mean wait must be about {MEAN_WAIT} s: {summary}");
    Ok(took)
}

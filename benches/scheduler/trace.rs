//! `stallgate simulate` on eleven months of a real machine's jobs: the KTH SP2 log of the Parallel Workloads Archive.

use std::{path::Path, process::Command, time::Instant};

use anyhow::{Context, Result, ensure};
use lab::build;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::report::{Report, Series, Target, Unit};

pub const JOBS: u64 = 28_481;

/// The seconds from the start of the process to its end, and its report.
pub fn simulate(trace: &Path, flags: &[&str]) -> Result<(f64, Value)> {
    let queue = NamedTempFile::new()?;
    std::fs::write(&queue, build::queue("kth", "default", json!({"quota": {"cpu": 100}})).to_string())?;
    let mut command = Command::new(crate::STALLGATE);
    command.args(["simulate", "-o", "json", "-f"]).arg(queue.path()).arg("--trace").arg(trace).args(flags);

    let start = Instant::now();
    let output = command.output()?;
    let took = start.elapsed().as_secs_f64();

    ensure!(output.status.success(), "simulate failed: {}", String::from_utf8_lossy(&output.stderr));
    let report = serde_json::from_slice::<Value>(&output.stdout)?;
    let summary = &report["summary"];
    ensure!(summary["jobs"] == JOBS && summary["started"] == JOBS, "all {JOBS} jobs must start: {summary}");
    Ok((took, report))
}

/// How long its jobs wait, and how well that was forecast. A simulation always gives the same, so one round is enough.
pub fn waits(trace: &Path, report: &mut Report) -> Result<()> {
    let runs = [
        ("with limits", &["--forecasts"][..], 6400.0, 350_000.0),
        ("without limits", &["--forecasts", "--ignore-limits"], 6800.0, 550_000.0),
    ];
    for (name, flags, mean, longest) in runs {
        let (_, figures) = simulate(trace, flags)?;
        for (what, pointer, unit, most) in [
            ("mean wait", "/summary/meanWait", Unit::Seconds, Some(mean)),
            ("longest wait", "/summary/maxWait", Unit::Seconds, Some(longest)),
            ("bounded slowdown", "/summary/meanBoundedSlowdown", Unit::Count, Some(75.0)),
            ("median error of a forecast", "/forecasts/medianError", Unit::Seconds, None),
            ("jobs that started no later than told", "/forecasts/startedNoLater", Unit::Percent, None),
        ] {
            let figure =
                figures.pointer(pointer).and_then(Value::as_f64).with_context(|| format!("there is no {what}"))?;
            report.row(format!("KTH {name}: {what}"), &Series::new(unit, [figure])).target(most.map(Target::AtMost));
        }
    }
    Ok(())
}

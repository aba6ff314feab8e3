//! What a deep backlog costs: handover with 10,000 pods waiting beside 100, and the API writes for each pod.
//!
//! The pods run until the benchmark ends them, about ten a second, so both depths see the same pace.

use std::{thread::sleep, time::Duration};

use anyhow::Result;
use lab::{Lab, build};
use serde_json::json;

use crate::{
    Options,
    measure::{
        pods,
        process::{Meter, until},
        writes,
    },
    plane,
    report::{Report, Series, Target, Unit, percentile},
};

const SLOTS: usize = 20;
const HANDOVERS_A_ROUND: usize = 40;
const PACE: Duration = Duration::from_millis(100);
/// Longer than any write of stallgate's is put off.
const QUIET: Duration = Duration::from_secs(6);

struct Depth {
    handover: Series,
    /// For each pod, while it joins the queue.
    writes_joining: f64,
    /// For each pod that leaves, all that its release causes: those behind it move up.
    writes_leaving: f64,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let (lab, _, stallgate) = plane::with_stallgate(&[]);
    let (waiting, rounds) = (options.sized(10_000, 1000), options.rounds(3));
    let shallow = measure(&lab, 100, rounds)?;
    let deep = measure(&lab, waiting, rounds)?;

    let writes = Series::new(Unit::Count, [deep.writes_joining + deep.writes_leaving]);
    report.row(format!("API writes for each pod, {waiting} waiting"), &writes).target(Target::AtMost(3.0));
    report.note(format!(
        "With {waiting} waiting, a pod costs {:.2} writes to join the queue and {:.2} to leave it; with 100, {:.2} and {:.2}.",
        deep.writes_joining, deep.writes_leaving, shallow.writes_joining, shallow.writes_leaving
    ));
    let row = report.row(format!("Median handover, {waiting} waiting"), &deep.handover);
    row.beside("100 waiting", &shallow.handover).target(Target::Within(2.0));
    let peak = Series::new(Unit::Mebibytes, [Meter(stallgate.pid).peak_memory()?]);
    report.row(format!("Peak memory, {waiting} waiting"), &peak);
    Ok(())
}

/// The backlog passes through `waiting` halfway.
fn measure(lab: &Lab, waiting: usize, rounds: usize) -> Result<Depth> {
    let (namespace, prefix) = (&format!("depth-{waiting}"), &format!("pod-{waiting}-"));
    let handovers = rounds * HANDOVERS_A_ROUND;
    let total = SLOTS + handovers.max(waiting + handovers / 2);
    lab.enabled_namespace(namespace);
    lab.queue(namespace, "default", json!({"quota": {"cpu": SLOTS}, "maxWaiting": total}));

    let before = writes::so_far(lab);
    lab::in_parallel(8, total, |index| {
        drop(lab.api.create(&build::pod(namespace, &format!("{prefix}{index}"), "1")).ok())
    });
    let joined = writes::settled(lab, QUIET)?;

    let started = || lab.pods.firsts(namespace, |pod| pod.phase == "Running");
    for ended in 0..handovers {
        let oldest = lab.wait_for("a pod runs", 60, || started().into_iter().nth(ended));
        lab.finish_pod(namespace, &oldest.name, 0);
        sleep(PACE);
    }
    until("the last handover", || Ok(started().len() >= SLOTS + handovers))?;
    let left = writes::settled(lab, QUIET)?;

    let times = pods::handovers(lab, prefix, SLOTS)?;
    Ok(Depth {
        handover: Series::new(Unit::Millis, times.chunks(HANDOVERS_A_ROUND).map(|round| percentile(round, 0.5))),
        writes_joining: (joined - before) / total as f64,
        writes_leaving: (left - joined) / handovers as f64,
    })
}

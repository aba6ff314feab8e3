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

/// As many as get a condition, which makes them dearer. They are counted whole, and the handovers are of those behind.
const SLOTS: usize = 500;
const HANDOVERS_A_ROUND: usize = 40;
const PACE: Duration = Duration::from_millis(100);

struct Depth {
    handover: Series,
    /// For each pod: all that was written, and the rest of the backlog at the rate of `each_handover`.
    writes: f64,
    /// Writes that a release causes, those to the pods that move up included.
    each_handover: f64,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let (lab, _, stallgate) = plane::with_stallgate(&[]);
    let (waiting, rounds) = (options.sized(10_000, 1000), options.rounds(3));
    let shallow = measure(&lab, 100, rounds)?;
    let deep = measure(&lab, waiting, rounds)?;

    let count = |writes| Series::new(Unit::Count, [writes]);
    report.row(format!("API writes for each pod, {waiting} waiting"), &count(deep.writes)).target(Target::AtMost(3.0));
    let row = report.row(format!("API writes for each handover, {waiting} waiting"), &count(deep.each_handover));
    row.beside("100 waiting", &count(shallow.each_handover));
    let row = report.row(format!("Median handover, {waiting} waiting"), &deep.handover);
    row.beside("100 waiting", &shallow.handover).target(Target::Within(2.0));
    let peak = Series::new(Unit::Mebibytes, [Meter(stallgate.pid).peak_memory()?]);
    report.row(format!("Peak memory, {waiting} waiting"), &peak);
    Ok(())
}

/// The backlog passes through `waiting` halfway through the handovers.
fn measure(lab: &Lab, waiting: usize, rounds: usize) -> Result<Depth> {
    let (namespace, prefix) = (&format!("depth-{waiting}"), &format!("pod-{waiting}-"));
    let handovers = rounds * HANDOVERS_A_ROUND;
    let behind = handovers.max(waiting + handovers / 2);
    let total = SLOTS + behind;
    let set_quota = |pods| lab.queue(namespace, "default", json!({"quota": {"pods": pods}, "maxWaiting": total}));
    let started = || lab.pods.firsts(namespace, |pod| pod.phase == "Running");
    lab.enabled_namespace(namespace);
    // In a backlog deeper than the front, the front waits first. A quota of 0 would refuse the pods.
    let front_waits = waiting > SLOTS;
    set_quota(if front_waits { 1 } else { SLOTS });

    let before = writes::so_far(lab);
    let pod = |index| build::pod(namespace, &format!("{prefix}{index}"), "100m");
    lab::in_parallel(8, total, |index| drop(lab.api.create(&pod(index)).ok()));
    eprintln!("  {total} pods are created");
    if front_waits {
        writes::settled(lab)?;
        eprintln!("  each has been told why it waits");
        set_quota(SLOTS);
    }
    until("the front of the queue to run", || Ok(started().len() >= SLOTS))?;
    let filled = writes::settled(lab)?;

    for ended in 0..handovers {
        let oldest = lab.wait_for("a pod runs", 60, || started().into_iter().nth(ended));
        lab.finish_pod(namespace, &oldest.name, 0);
        sleep(PACE);
    }
    until("the last handover", || Ok(started().len() >= SLOTS + handovers))?;
    let each_handover = (writes::settled(lab)? - filled) / handovers as f64;

    let times = pods::handovers(lab, prefix, SLOTS)?;
    Ok(Depth {
        handover: Series::new(Unit::Millis, times.chunks(HANDOVERS_A_ROUND).map(|round| percentile(round, 0.5))),
        writes: (filled - before + each_handover * behind as f64) / total as f64,
        each_handover,
    })
}

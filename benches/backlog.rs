//! 300 units of 1 CPU and 2 s through a quota of 20 CPUs, as Jobs and as plain pods, beside Kueue and a bare releaser.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lab::{
    Lab,
    build::{self, Edit},
};
use serde_json::{Value, json};

use crate::{
    Options,
    measure::{pods, process::Meter, writes},
    peers::{kueue, releaser},
    plane,
    report::{Report, Series, Target, Unit, percentile},
};

const SLOTS: usize = 20;
const RUNTIME: Duration = Duration::from_secs(2);
const ROUNDS: usize = 3;
const NAMESPACE: &str = "backlog";

/// In seconds.
struct Pace {
    drain: f64,
    median: f64,
    p99: f64,
}

/// CPU seconds and writes are for each unit.
struct Run {
    pace: Pace,
    cpu: f64,
    writes: f64,
}

struct Runs {
    jobs: Vec<Run>,
    pods: Vec<Run>,
    /// After the first round, as later ones add their finished objects to the cluster.
    peak: Series,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let theirs = match options.kueue_binary.as_ref().zip(options.kueue_manifests.as_ref()) {
        Some((binary, manifests)) => {
            let (lab, _) = plane::bare();
            let meter = kueue::start(&lab, binary, manifests)?;
            Some(rounds(options, &lab, meter, &kueue::queue(&lab, NAMESPACE, SLOTS))?)
        }
        None => {
            report.note("Kueue was not measured: give --kueue-binary and --kueue-manifests.");
            None
        }
    };
    let floor = floor(options)?;
    let ours = {
        let (lab, _, stallgate) = plane::with_stallgate(&[]);
        lab.enabled_namespace(NAMESPACE);
        lab.queue(NAMESPACE, "default", json!({"quota": {"cpu": SLOTS}}));
        rounds(options, &lab, Meter(stallgate.pid), &json!({}))?
    };
    tell(report, units(options), &ours, &floor, theirs.as_ref());
    Ok(())
}

fn floor(options: &Options) -> Result<Vec<Pace>> {
    let (lab, _) = plane::bare();
    lab.enabled_namespace(NAMESPACE);
    releaser::start(lab.api.clone(), lab.pods.changes(), SLOTS);
    let round = |prefix: String| drain(&lab, &prefix, &backlog(options, &prefix, |name| releaser::gated(job(name))));
    (0..options.rounds(ROUNDS)).map(|index| round(format!("floor-{index}-"))).collect()
}

fn job(name: &str) -> Value {
    build::job(NAMESPACE, name, 1, "1")
}

fn backlog(options: &Options, prefix: &str, shape: impl Fn(&str) -> Value) -> Vec<Value> {
    (0..units(options)).map(|index| shape(&format!("{prefix}{index}")).run_for(RUNTIME.as_secs_f64())).collect()
}

fn units(options: &Options) -> usize {
    options.sized(300, 60)
}

fn rounds(options: &Options, lab: &Lab, meter: Meter, labels: &Value) -> Result<Runs> {
    let round = |prefix: String, shape: fn(&str) -> Value| {
        let labelled = |name: &str| shape(name).merge(json!({"metadata": {"labels": labels}}));
        once(lab, meter, &prefix, &backlog(options, &prefix, labelled))
    };
    let jobs = |index| round(format!("job-{index}-"), job);
    let pods = |index| round(format!("pod-{index}-"), |name| build::pod(NAMESPACE, name, "1"));
    let first = jobs(0)?;
    let peak = Series::new(Unit::Mebibytes, [meter.peak_memory()?]);
    Ok(Runs {
        jobs: [Ok(first)].into_iter().chain((1..options.rounds(ROUNDS)).map(jobs)).collect::<Result<_>>()?,
        pods: (0..options.rounds(1)).map(pods).collect::<Result<_>>()?,
        peak,
    })
}

fn once(lab: &Lab, meter: Meter, prefix: &str, units: &[Value]) -> Result<Run> {
    let (written, cpu, count) = (writes::so_far(lab), meter.cpu()?, units.len() as f64);
    let pace = drain(lab, prefix, units)?;
    let written = writes::settled(lab)? - written;
    Ok(Run { pace, cpu: (meter.cpu()? - cpu) / count, writes: written / count })
}

/// Creates the units one after another, as `kubectl create -f` does. The drain starts with the first request.
fn drain(lab: &Lab, prefix: &str, units: &[Value]) -> Result<Pace> {
    let start = Instant::now();
    for unit in units {
        lab.api.create(unit).ok();
    }
    let created = start.elapsed();
    let lives = pods::finished(lab, prefix, units.len())?;
    let made = lab.pods.count(NAMESPACE, |pod| pod.name.starts_with(prefix));
    ensure!(made == units.len(), "{} units made {made} pods", units.len());
    let handovers = pods::handovers(lab, prefix, SLOTS)?;
    let drain = lives.iter().map(|life| life.ended - start).max().unwrap_or_default();
    let mut releases: Vec<_> = lives.iter().map(|life| life.released - start).collect();
    releases.sort();
    let (filled, mean) = (releases[SLOTS - 1], handovers.iter().sum::<f64>() / handovers.len() as f64 * 1e3);
    eprintln!(
        "  {prefix}*: quota filled in {filled:.2?}, created in {created:.1?}, drained in {drain:.2?}; mean handover {mean:.0} ms"
    );
    Ok(Pace { drain: drain.as_secs_f64(), median: percentile(&handovers, 0.5), p99: percentile(&handovers, 0.99) })
}

fn tell(report: &mut Report, units: usize, ours: &Runs, floor: &[Pace], theirs: Option<&Runs>) {
    // The figure for Jobs, then for plain pods.
    let both = |runs: &Runs, unit, figure: fn(&Run) -> f64| {
        [&runs.jobs, &runs.pods].map(|runs| Series::new(unit, runs.iter().map(figure)))
    };
    let ideal = Series::new(Unit::Seconds, [(units / SLOTS) as f64 * RUNTIME.as_secs_f64()]);
    let [drain, _] = both(ours, Unit::Seconds, |run| run.pace.drain);
    let [median, _] = both(ours, Unit::Millis, |run| run.pace.median);
    let backlog = format!("{units} Jobs of 2 s through {SLOTS} CPUs");
    report.row(format!("Time to drain {backlog}"), &drain).beside("the ideal", &ideal).target(Target::Within(1.05));
    let floor = |unit, figure: fn(&Pace) -> f64| Series::new(unit, floor.iter().map(figure));
    report.row("The same", &drain).beside("floor", &floor(Unit::Seconds, |pace| pace.drain));
    let row = report.row("Their median handover", &median);
    row.beside("floor", &floor(Unit::Millis, |pace| pace.median)).target(Target::AtMost(50.0));

    let mut compare = |work: &str, unit, figure: fn(&Run) -> f64, target: Option<Target>, charted: bool| {
        let (ours, theirs) = (both(ours, unit, figure), theirs.map(|theirs| both(theirs, unit, figure)));
        for (index, (shape, target)) in [("Jobs", target), ("plain pods", None)].into_iter().enumerate() {
            let row = report.row(format!("{work}, {shape}"), &ours[index]);
            row.target(target);
            if let Some(theirs) = &theirs {
                row.beside("Kueue", &theirs[index]);
            }
        }
        if let Some([jobs, pods]) = theirs.as_ref().filter(|_| charted) {
            let bars = [("stallgate, Jobs", &ours[0]), ("Kueue, Jobs", jobs), ("Kueue, plain pods", pods)];
            report.panel(&format!("{work}: {units} units of 2 s"), bars);
        }
    };
    compare("Median handover", Unit::Millis, |run| run.pace.median, Some(Target::TimesLess(50.0)), true);
    compare("p99 handover", Unit::Millis, |run| run.pace.p99, None, false);
    compare("Time to drain", Unit::Seconds, |run| run.pace.drain, None, true);
    compare("CPU for each unit", Unit::Millis, |run| run.cpu, Some(Target::TimesLess(10.0)), true);
    compare("API writes for each unit", Unit::Count, |run| run.writes, None, false);

    let row = report.row(format!("Peak memory, {units} Jobs"), &ours.peak);
    row.target(Target::TimesLess(4.0));
    if let Some(theirs) = theirs {
        row.beside("Kueue", &theirs.peak);
        report.panel(&format!("Peak memory: {units} Jobs"), [("stallgate", &ours.peak), ("Kueue", &theirs.peak)]);
    }
}

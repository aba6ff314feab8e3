//! Kubernetes' largest cluster beside a tenth of it: start, lead, list everything again, and follow changes.

use anyhow::Result;

use crate::{
    Options,
    report::{Report, Series, Target, Unit},
    simulated::{Cluster, Size},
};

const ENV_BYTES: usize = 16 << 10;
const CHANGES_A_SECOND: usize = 200;
const PEAK_MEBIBYTES: f64 = 160.0;

/// Seconds, bytes and cores.
struct Run {
    ready: f64,
    relist: f64,
    cpu: f64,
    peak: f64,
    kept: f64,
    churn: f64,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let full = Size { nodes: options.nodes(), backlog: true, env_bytes: 0 };
    let sizes = [full, Size { nodes: full.nodes / 10, ..full }, Size { env_bytes: ENV_BYTES, ..full }];
    let mut runs: [Vec<Run>; 3] = Default::default();
    for ((size, rounds), runs) in sizes.into_iter().zip([2, 3, 1]).zip(&mut runs) {
        *runs = (0..options.rounds(rounds)).map(|_| once(size, options.sized(20, 5))).collect::<Result<_>>()?;
    }
    let figures =
        |unit, figure: fn(&Run) -> f64| runs.each_ref().map(|runs| Series::new(unit, runs.iter().map(figure)));

    let [peak, tenth, heavy_peak] = figures(Unit::Mebibytes, |run| run.peak);
    let cluster = format!("{} nodes, {} pods, {} queues", full.nodes, full.pods(), full.queues());
    report.row(format!("Peak memory: {cluster}, a relist and changes"), &peak).target(Target::AtMost(PEAK_MEBIBYTES));
    report.row("The same", &peak).beside("a tenth", &tenth).target(Target::Within(12.0));
    for (work, [ours, tenth, _]) in [
        ("Its time from start to ready", figures(Unit::Seconds, |run| run.ready)),
        ("Its time to list the pods again", figures(Unit::Seconds, |run| run.relist)),
        ("Its CPU to start, lead and relist", figures(Unit::Seconds, |run| run.cpu)),
    ] {
        report.row(work, &ours).beside("a tenth", &tenth).target(Target::Within(12.0));
    }
    let [churn, tenth, _] = figures(Unit::Cores, |run| run.churn);
    report.row(format!("Its CPU under {CHANGES_A_SECOND} pod changes a second"), &churn).beside("a tenth", &tenth);
    let [kept, _, heavy] = figures(Unit::Mebibytes, |run| run.kept);
    let work =
        format!("Memory kept with 16 KiB of `env` on {} waiting and finished pods", full.pods() - full.running());
    report.row(work, &heavy).beside("without", &kept).target(Target::Within(1.05));
    report.row("Peak memory with those", &heavy_peak).target(Target::AtMost(PEAK_MEBIBYTES));
    Ok(())
}

fn once(size: Size, churn_seconds: usize) -> Result<Run> {
    // Each kubelet is polled once. Steady polling costs nodes times seconds, and has a benchmark of its own.
    let mut cluster = Cluster::start(size, &["--poll-interval", "24h"])?;
    let relist = cluster.relist()?.as_secs_f64();
    let meter = cluster.stallgate.meter();
    let ready = cluster.ready_after.as_secs_f64();
    let (cpu, kept) = (meter.cpu()?, meter.memory()?);
    let churn = cluster.churn(CHANGES_A_SECOND, churn_seconds)?;
    Ok(Run { ready, relist, cpu, peak: meter.peak_memory()?, kept, churn })
}

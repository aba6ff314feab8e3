//! The steady cost of polling every kubelet of the largest cluster at the default interval.

use std::{thread::sleep, time::Duration};

use anyhow::{Result, ensure};

use crate::{
    Options,
    measure::process::until,
    report::{Report, Series, Target, Unit},
    simulated::{Cluster, Size},
};

const INTERVAL: Duration = Duration::from_secs(10);

/// A cluster in which all pods run and every node has been read, so that nothing but polling goes on.
pub fn steady_cluster(options: &Options, flags: &[&str]) -> Result<Cluster> {
    let nodes = options.nodes();
    let cluster = Cluster::start(Size { nodes, backlog: false, env_bytes: 0 }, flags)?;
    until("a poll of every kubelet", || Ok(cluster.kubelets.polls() >= nodes as u64))?;
    let read = || Ok(cluster.metric("stallgate_kubelet_polls_total", "\"ok\"") >= nodes as f64);
    until("every answer to be read", read)?;
    Ok(cluster)
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let (cluster, nodes) = (steady_cluster(options, &[])?, options.nodes());
    let meter = cluster.stallgate.meter();
    let mut cores = Vec::new();
    for _ in 0..options.rounds(3) {
        let (cpu, polls) = (meter.cpu()?, cluster.kubelets.polls());
        sleep(INTERVAL);
        let (cpu, polls) = (meter.cpu()? - cpu, cluster.kubelets.polls() - polls);
        // A poller that fell behind would look cheap, so it is charged for a whole round.
        cores.push(cpu / polls as f64 * nodes as f64 / INTERVAL.as_secs_f64());
        ensure!(polls as f64 >= 0.95 * nodes as f64, "only {polls} of {nodes} kubelets were polled in an interval");
    }
    for outcome in ["failed", "unusable"] {
        let polls = cluster.metric("stallgate_kubelet_polls_total", outcome);
        ensure!(polls == 0.0, "{polls} polls had the outcome {outcome}");
    }
    let verdicts = cluster.metric("stallgate_api_writes_total", "condition");
    ensure!(
        verdicts == 0.0,
        "{verdicts} verdicts were written, so the simulated Nodes' condition is not stallgate's for calm"
    );
    let work = format!("Polling {nodes} kubelets of 30 pods, {} KiB each", cluster.kubelets.summary_bytes() >> 10);
    report.row(work, &Series::new(Unit::Cores, cores)).target(Target::AtMost(0.5));
    Ok(())
}

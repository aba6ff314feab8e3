//! Measures the release binary from outside, beside its peers, and prints the table in `docs/performance.md`.

mod backlog;
mod dashboard;
mod deep;
mod extender;
mod measure;
mod mix;
mod peers;
mod plane;
mod polling;
mod report;
mod reviews;
mod scale;
mod scheduler;
mod simulated;

use std::{
    fs,
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
    time::Instant,
};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Parser, ValueEnum};
use serde_json::Value;

use crate::report::Report;

/// The floor runs in this binary, and must have the allocator that stallgate has.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const STALLGATE: &str = env!("CARGO_BIN_EXE_stallgate");
const POD_REVIEW: &str = include_str!("../tests/data/reviews-1.36/mutate-pod-from-job.json");
const JOB_REVIEW: &str = include_str!("../tests/data/reviews-1.36/mutate-job-indexed.json");

/// Measures stallgate beside its peers. A wrong answer fails the run; a missed target is only reported.
#[derive(Parser)]
#[command(name = "cargo bench --", bin_name = "cargo bench --", disable_help_subcommand = true)]
struct Options {
    /// The benchmarks to run; all if none is named
    names: Vec<Benchmark>,
    /// One round of each, at a fraction of the size: checks the benchmarks, and measures little
    #[arg(long)]
    quick: bool,
    /// Rounds of every measurement, instead of each one's own number
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// Kueue's controller manager, to measure beside stallgate
    #[arg(long, env = "KUEUE_BINARY", requires = "kueue_manifests", value_name = "FILE")]
    kueue_binary: Option<PathBuf>,
    /// The manifests.yaml of the same Kueue release
    #[arg(long, env = "KUEUE_MANIFESTS", requires = "kueue_binary", value_name = "FILE")]
    kueue_manifests: Option<PathBuf>,
    /// The KTH SP2 log of the Parallel Workloads Archive, to simulate
    #[arg(long, env = "KTH_TRACE", default_value = "../shared/data/traces/kth-sp2.swf.gz", value_name = "FILE")]
    kth_trace: PathBuf,
    /// Run the mix with 1/N of its units, each N times as long
    #[arg(long, default_value = "5", value_name = "N", value_parser = mix::stretch)]
    mix_stretch: u32,
    /// Also draw the figures as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Cargo passes this to `cargo bench`, and not to `cargo test`.
    #[arg(long, hide = true)]
    bench: bool,
    #[command(subcommand)]
    helper: Option<Helper>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Benchmark {
    /// Admission reviews, beside OPA and a server that only reads the uid
    Reviews,
    /// 300 units of 2 s through 20 CPUs, beside Kueue
    Backlog,
    /// Handover and API writes with 10,000 pods waiting
    Deep,
    /// Six queues in a pool, with the mix of Kueue's scheduler test, beside Kueue
    Mix,
    /// Extender calls with 5,000 node names
    Extender,
    /// The scheduler's cycles and events, and the simulation of a real trace
    Scheduler,
    /// Planning a handover among 1,000 queues in nested pools with flavors
    Tree,
    /// Memory, time and pod changes at 5,000 nodes and 150,000 pods
    Scale,
    /// Polling 5,000 kubelets
    Polling,
    /// The dashboard's pages with 1,000 queues and 10,000 waiting pods
    Dashboard,
}

#[derive(clap::Subcommand)]
enum Helper {
    #[command(hide = true)]
    Floor(peers::floor::Args),
}

impl Options {
    fn rounds(&self, usual: usize) -> usize {
        self.rounds.map_or(self.sized(usual, 1), usize::from)
    }

    fn sized(&self, full: usize, quick: usize) -> usize {
        if self.quick { quick } else { full }
    }

    /// Of the simulated cluster.
    fn nodes(&self) -> usize {
        self.sized(5000, 500)
    }
}

fn recorded(json: &str) -> Result<Value> {
    serde_json::from_str(json).context("a recorded request is not JSON")
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(Helper::Floor(args)) = &options.helper {
        return peers::floor::run(args);
    }
    if !options.bench {
        eprintln!("skipped: the benchmarks need the release build; run `cargo bench`");
        return Ok(());
    }
    let names = if options.names.is_empty() { Benchmark::value_variants() } else { &options.names };
    let (mut report, mut failed) = (Report::default(), Vec::new());
    if options.quick {
        report.note("This was a --quick run: its sizes are not those that the targets mean.");
    }
    for name in names {
        let start = Instant::now();
        eprintln!("{name:?}: running");
        // The lab panics when it cannot be set up. The other benchmarks' figures are still worth having.
        let outcome = catch_unwind(AssertUnwindSafe(|| run(*name, &options, &mut report)));
        match outcome.unwrap_or_else(|_| Err(anyhow!("see the panic above"))) {
            Ok(()) => eprintln!("{name:?}: done in {:.0?}", start.elapsed()),
            Err(error) => {
                eprintln!("{name:?}: FAILED: {error:#}");
                failed.push(name);
            }
        }
    }
    print!("\n{report}");
    ensure!(failed.is_empty(), "these benchmarks failed, and rows of theirs are missing: {failed:?}");
    if let Some(path) = &options.chart {
        fs::write(path, report.chart()).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn run(name: Benchmark, options: &Options, report: &mut Report) -> Result<()> {
    match name {
        Benchmark::Reviews => reviews::run(options, report),
        Benchmark::Backlog => backlog::run(options, report),
        Benchmark::Deep => deep::run(options, report),
        Benchmark::Mix => mix::run(options, report),
        Benchmark::Extender => extender::run(options, report),
        Benchmark::Scheduler => scheduler::run(options, report),
        Benchmark::Tree => scheduler::tree::run(options, report),
        Benchmark::Scale => scale::run(options, report),
        Benchmark::Dashboard => dashboard::run(options, report),
        Benchmark::Polling => polling::run(options, report),
    }
}

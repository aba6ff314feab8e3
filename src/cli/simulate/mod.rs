//! `stallgate simulate`: queues and work in, waits out, through the leader's own scheduler on virtual time.

mod chart;
mod moments;
mod report;
mod text;
mod trace;
mod usage;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, ensure};
use serde_json::Value;

use self::{report::Report, trace::Queues};
use super::{
    Common, block_on, connected, dashboard,
    shared::{
        connection::{Connection, unless},
        files::{Document, Source, objects},
        json::{meta, text},
        output,
    },
};
use crate::{
    api::{kind::Kind, names, time::Moment},
    cluster::now,
    simulator::{
        self,
        scenario::{self, Origin, Scenario, TraceJob},
    },
};

/// The first day of 2024. A fixed start makes the same files give the same output.
const START: Duration = Duration::from_secs(1_704_067_200);
const PROGRESS_EVERY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(
    after_help = "A workload's annotations stallgate.dev/simulate-at and stallgate.dev/simulate-for give its arrival and its \
run time. Exits 2 on bad input.

Examples:
  stallgate simulate -f examples/simulate/queues.yaml --trace examples/simulate/jobs.csv
  stallgate simulate -f queue.yaml --trace log.swf.gz --chart usage.svg
  stallgate simulate -f examples/simulate/platform.yaml --trace examples/simulate/platform.csv --dashboard
  stallgate simulate --from-cluster -f larger-quota.yaml"
)]
pub struct Args {
    /// Files or directories of Nodes, Pools, Queues, policies and workloads. - is standard input
    #[arg(short, long, required_unless_present = "from_cluster", num_args = 1.., value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// Jobs to submit, as CSV or in the Standard Workload Format, plain or gzipped. - is standard input
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// The queue of the trace's jobs that name none. By default, the only Queue
    #[arg(long, requires = "trace", value_name = "NS/NAME")]
    queue: Option<String>,
    /// Start from what runs and waits in the cluster now, with the files laid over it. Nothing is written there
    #[arg(long)]
    from_cluster: bool,
    /// Hide the trace's time limits from the scheduler
    #[arg(long)]
    ignore_limits: bool,
    /// Tell each job of the trace when it should start, and report how well that came true
    #[arg(long, requires = "trace")]
    forecasts: bool,
    /// Also draw usage and backlog over time, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Then serve the run in the dashboard's pages, with a slider for its time
    #[arg(long)]
    dashboard: bool,
    /// The dashboard's port on 127.0.0.1. 0 takes a free one
    #[arg(long, requires = "dashboard", default_value_t = dashboard::PORT)]
    port: u16,
}

/// What a simulation starts from.
struct Initial {
    start: Moment,
    /// Of the objects that name none.
    namespace: String,
    existing: Vec<Value>,
}

pub(super) fn run(args: &Args, common: &Common) -> anyhow::Result<ExitCode> {
    let stdin_readers = args.filename.iter().chain(&args.trace).filter(|path| *path == Path::new("-")).count();
    ensure!(stdin_readers <= 1, "standard input can be read only once; give the other input as a file");
    let sources = Source::read_all(&args.filename)?;
    let initial = if args.from_cluster {
        match connected(common, read_cluster) {
            Ok(initial) => initial,
            // This is no fault of the input, so it exits as other commands that use the cluster do.
            Err(error) => {
                output::tell(&format!("error: {error:#}"));
                return Ok(ExitCode::FAILURE);
            }
        }
    } else {
        let namespace = common.namespace.clone().unwrap_or_else(|| "default".into());
        Initial { start: Moment::default() + START, namespace, existing: Vec::new() }
    };
    let namespace = initial.namespace.clone();
    let documents =
        if args.filename.is_empty() { Vec::new() } else { objects::Objects::of(&sources, &namespace)?.all()? };
    let mut left_out = objects::Kinds::default();
    documents.iter().filter(|document| !is_simulated(document)).for_each(|document| left_out.add(document));
    if let Some(kinds) = left_out.list() {
        output::tell(&format!("warning: not simulated, and left out: {kinds}"));
    }

    let objects: Vec<_> = documents.iter().map(|document| document.value.clone()).collect();
    let trace = read_trace(args, &initial, &objects)?;
    let existing_titles: Vec<_> = initial.existing.iter().map(title).collect();
    let scenario =
        Scenario { start: initial.start, objects, existing: initial.existing, trace, forecasts: args.forecasts };
    // A port that is taken should not show only after a long run.
    let listener = args.dashboard.then(|| dashboard::listen(args.port)).transpose()?;
    let to_show = listener.map(|listener| (listener, scenario.clone()));
    let located = |error| locate(&error, &documents, &existing_titles);
    let outcome = simulator::run(scenario, progress_on_stderr()).map_err(located)?;

    let report = Report::new(&outcome, args.forecasts);
    output::show(common.output, &report, || text::render(&report, common.output))?;
    if let Some(path) = &args.chart {
        std::fs::write(path, chart::draw(&outcome)?).with_context(|| format!("cannot write {}", path.display()))?;
    }
    if let Some((listener, scenario)) = to_show {
        // Only the first run tells how long the run is, and so which moments to keep.
        let moments = moments::choose(usage::period(&outcome), outcome.queues.len());
        let recording = simulator::record(scenario, &moments, progress_on_stderr()).map_err(located)?;
        block_on(dashboard::show(listener, recording))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Everything that the leader watches. A part of it would give a wrong answer, so a kind that is forbidden is an error.
async fn read_cluster(cluster: &Connection) -> anyhow::Result<Initial> {
    cluster.require_install().await?;
    let native = cluster.workload_api().await?;
    let mut existing = Vec::new();
    for kind in Kind::all().filter(|kind| native.is_some() || !kind.is_native()) {
        let tolerated: &[u16] = if kind.is_optional() { &[404] } else { &[] };
        existing.extend(unless(tolerated, cluster.list(&kind.collection(native, "")).await)?.unwrap_or_default());
    }
    Ok(Initial { start: now(), namespace: cluster.namespace.clone(), existing })
}

fn is_simulated(document: &Document<'_>) -> bool {
    let is_known = objects::kind(document).is_some() || objects::is_workload(document);
    is_known && !["CronJob", "DaemonSet"].contains(&document.kind())
}

fn read_trace(args: &Args, initial: &Initial, objects: &[Value]) -> anyhow::Result<Vec<TraceJob>> {
    let Some(path) = &args.trace else { return Ok(Vec::new()) };
    let is_queue = |object: &&Value| object["kind"] == "Queue" && object["apiVersion"] == names::API_VERSION;
    let known = initial.existing.iter().chain(objects).filter(is_queue).map(|queue| meta(queue).id()).collect();
    let mut trace = trace::read(path, &Queues::new(known, &initial.namespace, args.queue.as_deref())?)?;
    for note in &trace.notes {
        output::tell(&format!("note: {note}"));
    }
    if args.ignore_limits {
        trace.jobs.iter_mut().for_each(|job| job.limit = None);
    }
    Ok(trace.jobs)
}

/// Says nothing during a short run.
fn progress_on_stderr() -> impl FnMut(usize, usize) {
    let mut last_told = Instant::now();
    move |ended, total| {
        if last_told.elapsed() >= PROGRESS_EVERY {
            output::tell(&format!("simulating: {ended} of {total} jobs have ended"));
            last_told = Instant::now();
        }
    }
}

fn title(object: &Value) -> String {
    let meta = meta(object);
    let slash = if meta.namespace.is_empty() { "" } else { "/" };
    format!("{} {}{slash}{}", text(&object["kind"]), meta.namespace, meta.name)
}

fn locate(error: &scenario::Error, documents: &[Document<'_>], existing_titles: &[String]) -> anyhow::Error {
    match error.origin {
        Origin::Object(index) => documents[index].fault(&error.field, &error.problem),
        Origin::Existing(index) => anyhow!("the cluster's {}: {error}", existing_titles[index]),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_job_keeps_its_user_and_its_limit_unless_limits_are_ignored() {
        let queues = [json!({"apiVersion": names::API_VERSION, "kind": "Queue", "metadata": {"name": "q"}})];
        let initial = Initial { start: Moment::default(), namespace: String::new(), existing: Vec::new() };
        let file = tempfile::NamedTempFile::new().unwrap();
        for trace in ["submit,run,cpu,limit,user\n0,10,1,2h,7", "1 0 -1 10 1 -1 -1 1 7200 -1 1 7 1 -1 -1 -1 -1 -1"] {
            std::fs::write(&file, trace).unwrap();
            for (ignore_limits, limit) in [(false, Some(Duration::from_secs(7200))), (true, None)] {
                let (filename, trace) = (Vec::new(), Some(file.path().to_owned()));
                let args = Args {
                    filename,
                    trace,
                    queue: None,
                    from_cluster: false,
                    ignore_limits,
                    forecasts: false,
                    chart: None,
                    dashboard: false,
                    port: 0,
                };
                let job = read_trace(&args, &initial, &queues).unwrap().remove(0);
                assert_eq!((job.limit, job.user.as_deref()), (limit, Some("7")));
            }
        }
    }
}

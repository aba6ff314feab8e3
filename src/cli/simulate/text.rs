//! A simulation's figures as a table, and what did not go through.

use std::collections::BTreeMap;

use super::report::{Figures, Forecasts, Job, Report, Seconds};
use crate::{
    api::{count, time::Span},
    cli::shared::output::{Cell, Format, Table, cell, clean, or_dash, some_of},
};

/// Causes that differ only in a figure can be as many as the jobs.
const MOST_CAUSES: usize = 10;

pub fn render(report: &Report<'_>, format: Option<Format>) -> String {
    if report.jobs.is_empty() {
        return "There is no work to simulate. Give workloads with -f, or jobs with --trace.\n".into();
    }
    let queues = report
        .queues
        .iter()
        .map(|queue| row(&format!("{}/{}", queue.namespace, queue.name), queue.pool.as_deref(), &queue.figures));
    let table = Table::new(format, queues.chain([row("total", None, &report.summary)])).render();
    let period = format!("{} over {} of simulated time", count(report.jobs.len(), "job"), readable(report.duration));
    let forecasts = report.forecasts.as_ref().map(accuracy).unwrap_or_default();
    format!("{period}\n\n{table}{forecasts}{}", problems(&report.jobs))
}

fn accuracy(forecasts: &Forecasts) -> String {
    let told = format!("\nOf {} that waited, {} were told a start.", count(forecasts.waited, "job"), forecasts.told);
    match (forecasts.median_error, forecasts.median_wait, forecasts.started_no_later) {
        (Some(error), Some(wait), Some(share)) => format!(
            "{told} The median error was {} on a median wait of {}, and {:.0}% started no later than told.\n",
            readable(error),
            readable(wait),
            share * 100.0
        ),
        _ => told + "\n",
    }
}

fn row(name: &str, pool: Option<&str>, figures: &Figures) -> Vec<Cell> {
    let utilization = figures.utilization.zip(figures.utilization_of.as_ref());
    vec![
        cell("QUEUE", name),
        cell("POOL", or_dash(pool)).wide(),
        cell("JOBS", figures.jobs),
        cell("STARTED", figures.started),
        cell("MEAN WAIT", or_dash(figures.mean_wait.map(readable))),
        cell("P95 WAIT", or_dash(figures.p95_wait.map(readable))),
        cell("MAX WAIT", or_dash(figures.max_wait.map(readable))),
        cell("SLOWDOWN", or_dash(figures.mean_bounded_slowdown.map(|slowdown| format!("{slowdown:.1}")))),
        cell("PREEMPTED", figures.preemptions),
        cell("UTILIZATION", or_dash(utilization.map(|(fraction, key)| format!("{:.0}% {key}", fraction * 100.0)))),
    ]
}

fn readable(Seconds(duration): Seconds) -> String {
    match duration.as_secs() / 3600 {
        hours if hours >= 48 => format!("{}d{}h", hours / 24, hours % 24),
        _ => Span::about(duration).to_string(),
    }
}

/// A line for each cause of a job not running to its end, the commonest first.
fn problems(jobs: &[Job<'_>]) -> String {
    let mut names_by_cause = BTreeMap::<_, Vec<_>>::new();
    for job in jobs {
        let outcome = match (job.start, job.end, job.note) {
            (None, _, _) => "never started",
            (Some(_), None, _) => "had not ended when the simulation did",
            (Some(_), Some(_), Some(_)) => "failed",
            (Some(_), Some(_), None) => continue,
        };
        names_by_cause.entry((outcome, job.note)).or_default().push(job.name);
    }
    let mut causes = Vec::from_iter(names_by_cause);
    causes.sort_by_key(|(_, names)| std::cmp::Reverse(names.len()));

    let mut text = String::from(if causes.is_empty() { "" } else { "\n" });
    for ((outcome, note), names) in causes.iter().take(MOST_CAUSES) {
        let why = note.map(|note| format!(": {note}")).unwrap_or_default();
        text += &clean(&format!("{} {outcome} ({}){why}", count(names.len(), "job"), some_of(names)));
        text.push('\n');
    }
    let others: usize = causes.iter().skip(MOST_CAUSES).map(|(_, names)| names.len()).sum();
    if others > 0 {
        text += &format!("{} had other causes; -o json has the note of each\n", count(others, "more job"));
    }
    text
}

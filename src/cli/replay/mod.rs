//! `stallgate replay`: recorded Summaries through the same tracker that the leader runs.

mod documents;
mod recording;

use std::path::PathBuf;

use anyhow::bail;
use serde::Serialize;

use self::{documents::Documents, recording::Poll};
use super::{
    Common,
    shared::{
        files::{Source, schema},
        fleet::tone,
        output::{self, Table, cell, clean},
    },
};
use crate::{
    api::{
        count,
        meta::Specified,
        pressure_policy::{Cause, PressurePolicySpec},
        time::{Moment, Span},
    },
    pressure::tracker::{STALE_AFTER, Tracker, Verdict},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # Record a node, then see what the default policy would have done
  stallgate record node/n1 --for 10m > n1.json
  stallgate replay n1.json

  # The same with plain Summaries
  while sleep 10; do kubectl get --raw /api/v1/nodes/n1/proxy/stats/summary; done > n1.json
  kubectl get pods -A --field-selector spec.nodeName=n1 -o json > pods.json
  stallgate replay n1.json --cpus 16 --pods pods.json

  # Try another policy
  stallgate replay n1.json --policy strict.yaml -o json")]
pub struct Args {
    /// What `stallgate record` wrote, or kubelet Summaries: one a line, one after another, or in an array. - is standard input
    file: PathBuf,
    /// A file with the PressurePolicy to try, in place of the default
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// The node's CPUs, which a Summary does not give. Without it, CPU pressure is left out
    #[arg(long, value_name = "N", value_parser = positive)]
    cpus: Option<f64>,
    /// The node's pods, whose requests tell the cause of a stall. A file from `stallgate record` has them already
    #[arg(long, value_name = "FILE")]
    pods: Option<PathBuf>,
    /// The node to replay, if the file has several
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|cpus: &f64| cpus.is_finite() && *cpus > 0.0).ok_or("write a number above 0, such as 16")
}

/// In seconds from the first sample. `until` is null if it has not ended with the recording.
#[derive(Clone, Copy, Serialize)]
struct Interval {
    from: u64,
    until: Option<u64>,
}

#[derive(Serialize)]
struct Closed {
    #[serde(flatten)]
    interval: Interval,
    /// As namespace/pod, the likeliest first. Absent if the pods' requests are not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    causes: Option<Vec<String>>,
}

#[derive(Serialize)]
struct Period {
    #[serde(flatten)]
    interval: Interval,
    state: Verdict,
    reason: String,
    #[serde(skip)]
    causes: Vec<Cause>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    node: String,
    samples: usize,
    seconds: u64,
    /// When it was Stalled, and so closed under Enforce unless the fleet guard kept it open.
    closed: Vec<Closed>,
    states: Vec<Period>,
    peak_stall: f64,
    peak_pressure: f64,
    notes: Vec<String>,
}

pub fn run(args: &Args, common: &Common) -> anyhow::Result<()> {
    let policy = args.policy.as_deref().map(|path| policy(&Source::read(path)?)).transpose()?.unwrap_or_default();
    let requests = args.pods.as_deref().map(|path| recording::requests(&Source::read(path)?)).transpose()?;
    let mut replay = Replay::new(&policy, args.cpus);
    let documents = Documents::open(&args.file)?;
    let cut_at = recording::read(documents, args.node.as_deref(), &policy, requests, |poll| replay.feed(&poll))?;
    let report = replay.finish(cut_at);
    output::show(common.output, &report, || report.text(common))
}

fn policy(source: &Source) -> anyhow::Result<PressurePolicySpec> {
    let mut documents = source.documents()?;
    documents.retain(|document| document.kind() == "PressurePolicy");
    let [document] = &documents[..] else {
        bail!("{} has {} objects of kind PressurePolicy; give a file with exactly one", source.name, documents.len());
    };
    schema::validate(document)?;
    Ok(document.decode::<Specified<PressurePolicySpec>>()?.spec)
}

struct Replay<'a> {
    policy: &'a PressurePolicySpec,
    cpus: Option<f64>,
    tracker: Tracker,
    /// The times of the first sample and of the latest.
    span: Option<(Moment, Moment)>,
    backwards: usize,
    knows_pods: bool,
    report: Report,
}

impl<'a> Replay<'a> {
    fn new(policy: &'a PressurePolicySpec, cpus: Option<f64>) -> Self {
        let tracker = Tracker::new(None, Moment::default());
        Self { policy, cpus, tracker, span: None, backwards: 0, knows_pods: false, report: Report::default() }
    }

    fn feed(&mut self, poll: &Poll<'_>) {
        let Self { tracker, report, .. } = self;
        if report.samples == 0 {
            (report.node, self.cpus) = (poll.node.to_owned(), self.cpus.or(poll.cpus));
        }
        report.samples += 1;
        self.knows_pods |= !poll.requests.is_empty();

        self.span = self.span.or(poll.time.map(|first| (first, first)));
        let (start, before) = self.span.unwrap_or_default();
        let time = poll.time.unwrap_or(before);
        self.backwards += usize::from(time < before);
        let stale = before + STALE_AFTER.0;
        if time > stale {
            tracker.forget(format!("the recording has no sample for {}", Span::about(time.since(before))));
            report.note(tracker, stale.since(start).as_secs());
        }
        let now = before.max(time);
        self.span = self.span.map(|_| (start, now));

        match &poll.sample {
            Ok(sample) => tracker.observe(sample, self.policy, self.cpus, now),
            Err(why) => {
                tracker.miss(why.to_string());
                tracker.expire(now, STALE_AFTER);
            }
        }
        report.note(tracker, now.since(start).as_secs());
        // As in a policy's history, the causes are those of the first reading that shows any.
        if let Some((period, usage)) = report.states.last_mut().zip(tracker.shortage())
            && period.state == Verdict::Stalled
            && period.causes.is_empty()
        {
            period.causes = poll.requests.causes(usage);
        }
    }

    fn finish(self, cut_at: Option<usize>) -> Report {
        let (mut report, grace) = (self.report, self.policy.gate.grace);
        let stalled = report.states.iter().filter(|period| period.state == Verdict::Stalled);
        let names = |period: &Period| self.knows_pods.then(|| period.causes.iter().map(|it| it.pod.clone()).collect());
        report.closed = stalled.map(|period| Closed { interval: period.interval, causes: names(period) }).collect();
        let notes = &mut report.notes;
        if !self.knows_pods && !report.closed.is_empty() {
            notes.push("no cause is named, as that takes the pods' requests; give them with --pods".into());
        }
        if self.cpus.is_none() {
            notes.push("CPU pressure is left out, as it cannot be told from throttling without --cpus".into());
        }
        if self.backwards > 0 {
            notes.push(format!("time goes backwards at {}; put the file in order", count(self.backwards, "sample")));
        }
        if report.seconds < grace.0.as_secs() {
            notes.push(format!("the recording is shorter than the grace of {grace}, so nothing could close"));
        }
        notes.extend(cut_at.map(|line| format!("the last document, from line {line}, is cut short and was left out")));
        report
    }
}

impl Report {
    fn note(&mut self, tracker: &Tracker, seconds: u64) {
        self.seconds = seconds;
        self.peak_stall = self.peak_stall.max(tracker.stall);
        self.peak_pressure = self.peak_pressure.max(tracker.pressure.map_or(0.0, |pressure| pressure.weighted));
        let Some((state, reason)) = tracker.verdict() else { return };
        match self.states.last_mut() {
            Some(last) if last.state == state => return,
            Some(last) => last.interval.until = Some(seconds),
            None => {}
        }
        self.states.push(Period {
            interval: Interval { from: seconds, until: None },
            state,
            reason: reason.to_owned(),
            causes: Vec::new(),
        });
    }

    fn text(&self, common: &Common) -> String {
        let until = |interval: &Interval| interval.until.map_or("the end".into(), |until| format!("{until}s"));
        let rows = self.states.iter().map(|period| {
            vec![
                cell("FROM", format!("{}s", period.interval.from)),
                cell("UNTIL", until(&period.interval)),
                cell("STATE", period.state).toned(tone(period.state)),
                cell("REASON", &period.reason),
            ]
        });
        let closed: Vec<_> =
            self.closed.iter().map(|it| format!("from {}s until {}", it.interval.from, until(&it.interval))).collect();
        let cause = |period: &Period| {
            Some(format!("cause at {}s: {}\n", period.interval.from, clean(&period.causes.first()?.to_string())))
        };
        let verdict =
            if closed.is_empty() { "never closed".into() } else { format!("closed {}", closed.join(", and ")) };
        format!(
            "{}: {verdict}\n{}{} over {}s; stall peaked at {:.1}%, pressure at {:.1}\n\n{}{}",
            clean(&self.node),
            self.states.iter().filter_map(cause).collect::<String>(),
            count(self.samples, "sample"),
            self.seconds,
            self.peak_stall,
            self.peak_pressure,
            Table::new(common.output, rows).render(),
            self.notes.iter().map(|note| format!("note: {note}\n")).collect::<String>(),
        )
    }
}

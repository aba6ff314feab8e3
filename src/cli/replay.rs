//! `stallgate replay`: recorded Summaries through the same tracker that the leader runs.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{anyhow, bail};
use serde::{Deserialize, Serialize};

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
        pressure_policy::PressurePolicySpec,
        time::{Moment, Span},
    },
    pressure::{
        summary::{self, Sample, Unusable},
        tracker::{STALE_AFTER, Tracker, Verdict},
    },
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # Record a node, then see what the default policy would have done
  while sleep 10; do kubectl get --raw /api/v1/nodes/n1/proxy/stats/summary; done > n1.json
  stallgate replay n1.json --cpus 16

  # Try another policy
  stallgate replay n1.json --policy strict.yaml -o json")]
pub struct Args {
    /// Kubelet Summaries: one a line, one after another, or in an array. - is standard input
    file: PathBuf,
    /// A file with the PressurePolicy to try, in place of the default
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// The node's CPUs, which a Summary does not give. Without it, CPU pressure is left out
    #[arg(long, value_name = "N", value_parser = positive)]
    cpus: Option<f64>,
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
struct Period {
    #[serde(flatten)]
    interval: Interval,
    state: Verdict,
    reason: String,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    node: String,
    samples: usize,
    seconds: u64,
    /// When it was Stalled, and so closed under Enforce unless the fleet guard kept it open.
    closed: Vec<Interval>,
    states: Vec<Period>,
    peak_stall: f64,
    peak_pressure: f64,
    notes: Vec<String>,
}

/// What a Summary says even when it has no PSI.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Heading {
    node_name: String,
    cpu: Option<Dated>,
    memory: Option<Dated>,
}

#[derive(Deserialize)]
struct Dated {
    time: Option<Moment>,
}

struct Poll {
    node: String,
    time: Option<Moment>,
    sample: Result<Sample, Unusable>,
}

pub fn run(args: &Args, common: &Common) -> anyhow::Result<()> {
    let policy = args.policy.as_deref().map(|path| policy(&Source::read(path)?)).transpose()?.unwrap_or_default();
    let polls = polls(&Source::read(&args.file)?, args.node.as_deref())?;
    let report = replay(&polls, &policy, args.cpus);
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

fn polls(source: &Source, node: Option<&str>) -> anyhow::Result<Vec<Poll>> {
    #[derive(Default, Deserialize)]
    struct Summary {
        node: Heading,
    }
    let poll = |json| match summary::sample(json) {
        Err(Unusable::Garbage(why)) => Err(anyhow!("{}: not a kubelet's Summary: {why}", source.place(json))),
        sample => {
            let heading = serde_json::from_str::<Summary>(json).unwrap_or_default().node;
            let time = [heading.memory, heading.cpu].into_iter().find_map(|block| block?.time);
            Ok(Poll { node: heading.node_name, time, sample })
        }
    };
    let mut polls = source.json_values()?.into_iter().map(poll).collect::<anyhow::Result<Vec<_>>>()?;
    let nodes: BTreeSet<_> = polls.iter().map(|poll| poll.node.clone()).collect();
    let listed = nodes.iter().cloned().collect::<Vec<_>>().join(", ");
    polls.retain(|poll| node.is_none_or(|node| poll.node == node));
    match node {
        _ if nodes.is_empty() => {
            bail!("{} has no Summaries; `stallgate replay --help` shows how to record some", source.name)
        }
        None if nodes.len() > 1 => bail!("{} has several nodes; pick one of {listed} with --node", source.name),
        Some(node) if polls.is_empty() => bail!("{} has no node {node:?}, only {listed}", source.name),
        _ => Ok(polls),
    }
}

fn replay(polls: &[Poll], policy: &PressurePolicySpec, cpus: Option<f64>) -> Report {
    let start = polls.iter().find_map(|poll| poll.time).unwrap_or_default();
    let mut report = Report { samples: polls.len(), ..Report::default() };
    let (mut tracker, mut now, mut backwards) = (Tracker::new(None, start), start, 0);
    for poll in polls {
        let time = poll.time.unwrap_or(now);
        backwards += usize::from(time < now);
        let stale = now + STALE_AFTER.0;
        if time > stale {
            tracker.forget(format!("the recording has no sample for {}", Span::about(time.since(now))));
            report.note(&tracker, stale.since(start).as_secs());
        }
        now = now.max(time);
        match &poll.sample {
            Ok(sample) => tracker.observe(sample, policy, cpus, now),
            Err(why) => tracker.forget(why.to_string()),
        }
        report.note(&tracker, now.since(start).as_secs());
        report.node.clone_from(&poll.node);
    }
    let stalled = report.states.iter().filter(|period| period.state == Verdict::Stalled);
    report.closed = stalled.map(|period| period.interval).collect();
    if cpus.is_none() {
        report.notes.push("CPU pressure is left out, as it cannot be told from throttling without --cpus".into());
    }
    if backwards > 0 {
        report.notes.push(format!("time goes backwards at {}; put the file in order", count(backwards, "sample")));
    }
    if report.seconds < policy.gate.grace.0.as_secs() {
        report
            .notes
            .push(format!("the recording is shorter than the grace of {}, so nothing could close", policy.gate.grace));
    }
    report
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
            self.closed.iter().map(|span| format!("from {}s until {}", span.from, until(span))).collect();
        let verdict =
            if closed.is_empty() { "never closed".into() } else { format!("closed {}", closed.join(", and ")) };
        format!(
            "{}: {verdict}\n{} over {}s; stall peaked at {:.1}%, pressure at {:.1}\n\n{}{}",
            clean(&self.node),
            count(self.samples, "sample"),
            self.seconds,
            self.peak_stall,
            self.peak_pressure,
            Table::new(common.output, rows).render(),
            self.notes.iter().map(|note| format!("note: {note}\n")).collect::<String>(),
        )
    }
}

//! Records what becomes of each workload and each queue, and tells whether anything is still to come.

use std::{collections::BTreeMap, time::Duration};

use super::{
    pods::State,
    scenario::{JobRun, QueueRun, Sample},
    workloads::WorkloadKey,
};
use crate::{
    api::{meta::Id, one_line, time::Moment},
    resources::amounts::Amounts,
};

/// A workload that starts this often while nothing in the cluster arrives or succeeds will go on so for ever.
const MOST_RESTARTS: u64 = 20;

#[derive(Default)]
pub(super) struct Report {
    start: Moment,
    /// By workload.
    pub jobs: Vec<Record>,
    pub queues: BTreeMap<Id, QueueRun>,
    pub preemptions: usize,
    /// How many workloads have ended.
    pub done: usize,
    /// How many things have happened that cannot repeat: arrivals, successes, and ends of workloads.
    steps: u64,
    /// When the last thing happened that was not a repeat.
    pub last_news: Moment,
    /// Something is known to happen until then.
    pub busy_until: Moment,
}

#[derive(Default)]
pub(super) struct Record {
    pub run: JobRun,
    pub has_ended: bool,
    /// The last thing that was said about why it does not run.
    pub explanation: Option<String>,
    /// How many of its pods have started since the step of this number.
    starts: (u64, u64),
}

impl Report {
    pub fn new(start: Moment) -> Self {
        Self { start, last_news: start, busy_until: start, ..Self::default() }
    }

    pub fn elapsed_at(&self, now: Moment) -> Duration {
        now.since(self.start)
    }

    pub fn add_job(&mut self, name: String) {
        self.jobs.push(Record { run: JobRun { name, ..JobRun::default() }, ..Record::default() });
    }

    pub fn describe(&mut self, key: WorkloadKey, queue: Option<Id>, requests: Amounts) {
        let run = &mut self.jobs[key.0].run;
        run.requests = requests;
        if let Some(queue) = queue {
            run.queue = queue;
        }
    }

    pub fn progressed(&mut self, now: Moment) {
        self.steps += 1;
        self.last_news = now;
        self.expect(now);
    }

    pub fn expect(&mut self, at: Moment) {
        self.busy_until = self.busy_until.max(at);
    }

    pub fn submitted(&mut self, key: WorkloadKey, now: Moment) {
        self.jobs[key.0].run.submit = self.elapsed_at(now);
        self.progressed(now);
    }

    pub fn has_started(&self, key: WorkloadKey) -> bool {
        self.jobs[key.0].run.start.is_some()
    }

    /// `width` is how many pods the workload runs at once.
    pub fn pod_started(&mut self, key: WorkloadKey, width: u32, ends_at: Option<Moment>, now: Moment) {
        let at = self.elapsed_at(now);
        let record = &mut self.jobs[key.0];
        record.run.start.get_or_insert(at);
        let starts = if record.starts.0 == self.steps { record.starts.1 + 1 } else { 1 };
        record.starts = (self.steps, starts);
        if starts <= width.into() {
            self.last_news = now;
        }
        if starts <= u64::from(width) * MOST_RESTARTS {
            self.expect(ends_at.unwrap_or(now));
        }
    }

    pub fn preempted(&mut self, key: WorkloadKey) {
        self.jobs[key.0].run.preemptions += 1;
        self.preemptions += 1;
    }

    pub fn explain(&mut self, key: WorkloadKey, why: String) {
        self.jobs[key.0].explanation = Some(one_line(&why, 1000));
    }

    pub fn ended(&mut self, key: WorkloadKey, note: Option<String>, now: Moment) {
        let at = self.elapsed_at(now);
        let record = &mut self.jobs[key.0];
        record.has_ended = true;
        record.run.end = record.run.start.map(|_| at);
        record.run.note = note.map(|note| one_line(&note, 1000));
        self.done += 1;
        self.progressed(now);
    }

    /// The queue's sample for this moment, which begins as a copy of the one before.
    pub fn sample(&mut self, queue: &Id, now: Moment) -> &mut Sample {
        let at = self.elapsed_at(now);
        let samples = &mut self.queues.entry(queue.clone()).or_default().samples;
        if samples.last().is_none_or(|last| last.at < at) {
            samples.push(Sample { at, ..samples.last().cloned().unwrap_or_default() });
        }
        let last = samples.len() - 1;
        &mut samples[last]
    }

    pub fn count_pod(&mut self, queue: &Id, requests: &Amounts, before: State, after: State, now: Moment) {
        if (before.is_waiting(), before.is_on_node()) == (after.is_waiting(), after.is_on_node()) {
            return;
        }
        let sample = self.sample(queue, now);
        sample.waiting = sample.waiting + usize::from(after.is_waiting()) - usize::from(before.is_waiting());
        match (before.is_on_node(), after.is_on_node()) {
            (false, true) => sample.used.add(requests),
            (true, false) => sample.used.subtract(requests),
            _ => {}
        }
    }
}

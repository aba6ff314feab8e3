//! Runs a scenario to its end, with a leader that hears of everything at once.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    cluster::Cluster,
    json,
    leader::Leader,
    load::{Arrival, Loaded, load},
    recording::{Recorder, Recording},
    scenario::{Error, Outcome, QueueRun, Scenario},
    workloads::{Stage, WorkloadKey},
};
use crate::{
    api::{
        Name,
        kind::Kind,
        labels::Labels,
        meta::Id,
        pool::PoolSpec,
        queue::QueueSpec,
        time::{Moment, Span},
    },
    resources::{
        amounts::Amounts,
        limits::{Limits, Quota},
    },
};

/// Longer than any backoff, of the leader or of a controller.
const LONGEST_BACKOFF: Duration = Duration::from_secs(2 * 3600);
const LONGEST_BUDGET: Span = Span::seconds(31 * 24 * 3600);
/// Far more steps than the largest workload needs at one moment. Past this, the simulation is given up.
const MOST_STEPS_AT_ONCE: usize = 2_000_000;
/// How long the leader gets to say why work still waits: a start, a share for each workload, and a limit.
const EXPLAINING: (Duration, Duration, Duration) =
    (Duration::from_secs(10), Duration::from_millis(200), Duration::from_secs(600));

struct Simulation {
    cluster: Cluster,
    leader: Leader,
    recorder: Recorder,
}

/// It ends when nothing is left but services, work without a run time, and work that cannot start.
///
/// `progress` is told how many workloads have ended, and of how many.
pub fn run(scenario: Scenario, progress: impl FnMut(usize, usize)) -> Result<Outcome, Error> {
    play(scenario, &[], progress).map(|(outcome, _)| outcome)
}

/// Runs it the same way, and keeps the cluster as it is at each of `moments`, with the statuses and reasons that a leader writes.
pub fn record(
    scenario: Scenario,
    moments: &[Duration],
    progress: impl FnMut(usize, usize),
) -> Result<Recording, Error> {
    play(scenario, moments, progress).map(|(_, recording)| recording)
}

fn play(
    scenario: Scenario,
    moments: &[Duration],
    mut progress: impl FnMut(usize, usize),
) -> Result<(Outcome, Recording), Error> {
    // Someone who looks at a recording knows a trace's jobs by their own names.
    let uses_job_names = !moments.is_empty() && has_pod_names(&scenario);
    let (start, rows, forecasts) = (scenario.start, scenario.trace.len(), scenario.forecasts);
    let Loaded { cluster, arrivals, mut workloads, native } = load(scenario)?;
    let total = workloads.len() + rows;
    let recorder = Recorder::new(&cluster, moments);
    let mut simulation = Simulation { cluster, leader: Leader::default(), recorder };
    simulation.leader.serve_workloads(native, start);
    simulation.leader.lead(&mut simulation.cluster);
    let pools = pool_capacities(&simulation.cluster);

    let (mut arrivals, mut trace) = (arrivals.into_iter().peekable(), BTreeMap::new());
    let (mut patience, mut told) = (None, 0);
    loop {
        let (cluster, mut to_tell) = (&mut simulation.cluster, Vec::new());
        while let Some((_, arrival)) = arrivals.next_if(|(at, _)| start + *at <= cluster.now) {
            match arrival {
                Arrival::Workload(key) => cluster.arrive(key),
                Arrival::Object(object) => {
                    cluster.store(object);
                    cluster.report.progressed(cluster.now);
                }
                Arrival::Trace(row, job) => {
                    let pod = if uses_job_names { Id::new(&job.queue.namespace, &*job.name) } else { job.pod(row) };
                    let key = cluster.submit_trace_job(pod.clone(), &job);
                    to_tell.extend(forecasts.then_some((key, pod)));
                    cluster.report.jobs[key.0].run.name = job.name;
                    trace.insert(row, key);
                }
            }
        }
        let has_settled = simulation.settle();
        for (key, pod) in to_tell {
            let expected = simulation.leader.expected_start(&pod, simulation.cluster.now);
            simulation.cluster.report.jobs[key.0].run.expected = expected.map(|at| at.since(start));
        }
        simulation.take_frame_if_due();
        if told != simulation.cluster.report.done {
            told = simulation.cluster.report.done;
            progress(told.min(total), total);
        }
        let next = match arrivals.peek() {
            Some((at, _)) => Some(simulation.next_event().unwrap_or(Moment::NEVER).min(start + *at)),
            None => {
                let patience = *patience.get_or_insert_with(|| longest_wait(&simulation.cluster));
                let give_up_at = simulation.cluster.report.busy_until + patience;
                simulation.next_event().filter(|at| *at <= give_up_at && *at < Moment::NEVER && has_settled)
            }
        };
        let Some(next) = next.into_iter().chain(simulation.recorder.next_frame()).min() else { break };
        simulation.cluster.advance(next.max(simulation.cluster.now + Duration::from_micros(1)));
    }
    workloads.extend(trace.into_values());
    let recording = Recording { start, native, frames: std::mem::take(&mut simulation.recorder.frames) };
    Ok((Outcome { pools, ..simulation.finish(&workloads) }, recording))
}

/// Whether every job of the trace has a name of its own that a pod could have.
fn has_pod_names(scenario: &Scenario) -> bool {
    let mut taken: BTreeSet<_> = scenario.objects.iter().chain(&scenario.existing).map(json::id_of).collect();
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    scenario.trace.iter().all(|job| {
        let is_valid = (1..=63).contains(&job.name.len()) && job.name.bytes().all(is_plain);
        is_valid && taken.insert(Id::new(&job.queue.namespace, &*job.name))
    })
}

impl Simulation {
    fn deliver(&mut self) -> bool {
        let (now, any) = (self.cluster.now, !self.cluster.changes.is_empty());
        for change in self.cluster.take_changes() {
            self.leader.observe(&change, now);
            self.recorder.observe(&change, now);
        }
        any
    }

    /// Between frames the leader reports nothing, which would take most of the time.
    fn take_frame_if_due(&mut self) {
        if self.recorder.next_frame().is_none_or(|at| at > self.cluster.now) {
            return;
        }
        while let Some(writes) = self.leader.reports(self.cluster.now) {
            writes.iter().for_each(|write| self.cluster.carry_out(write));
            self.deliver();
        }
        self.settle();
        self.recorder.take_frame(&self.cluster);
    }

    /// Does all that needs no time to pass. The leader goes last, so it sees all that arrives at one moment together.
    fn settle(&mut self) -> bool {
        let now = self.cluster.now;
        for _ in 0..MOST_STEPS_AT_ONCE {
            self.deliver();
            if self.cluster.run_controller(0) {
                continue;
            }
            self.cluster.run_kube_scheduler();
            if self.deliver() {
                continue;
            }
            if self.leader.wake_at(now) != Some(now) {
                return true;
            }
            for request in self.leader.step(now) {
                let answer = self.cluster.serve(&request);
                self.leader.answer(request.id, answer, now);
                self.deliver();
            }
        }
        false
    }

    fn next_event(&self) -> Option<Moment> {
        self.cluster.next_timer().into_iter().chain(self.leader.wake_at(self.cluster.now)).min()
    }

    fn finish(mut self, workloads: &[WorkloadKey]) -> Outcome {
        let report = &mut self.cluster.report;
        let ended = report.elapsed_at(report.last_news);
        let jobs = workloads.iter().map(|key| std::mem::take(&mut report.jobs[key.0].run)).collect();
        let mut outcome = Outcome { jobs, preemptions: report.preemptions, ended, ..Outcome::default() };
        for (id, QueueRun { samples, .. }) in &report.queues {
            // What follows is only work that is taken back and tried again.
            let samples = samples.iter().take_while(|sample| sample.at <= ended).cloned().collect();
            outcome.queues.insert(id.clone(), QueueRun { samples, ..QueueRun::default() });
        }
        for (id, spec) in specs::<QueueSpec>(&self.cluster, Kind::Queue) {
            let queue = outcome.queues.entry(id).or_default();
            let of_flavors = in_all_flavors(spec.flavors.iter().map(|flavor| &flavor.quota));
            (queue.quota, queue.pool) = (Limits::from_quota(&spec.quota).and(&of_flavors), spec.pool);
        }
        let pools = specs::<PoolSpec>(&self.cluster, Kind::Pool).into_iter();
        outcome.parents = pools.filter_map(|(id, spec)| Some((id.name, spec.parent?))).collect();

        let is_stuck = |key: &WorkloadKey| {
            let workload = &self.cluster.workloads[*key];
            let has_pods_to_start = workload.active.is_empty() || workload.active.len() > workload.healthy as usize;
            workload.stage != Stage::Ended && workload.width > 0 && has_pods_to_start
        };
        let stuck: Vec<_> = workloads.iter().enumerate().filter(|(_, key)| is_stuck(key)).collect();
        if !stuck.is_empty() {
            self.let_leader_explain(stuck.len());
        }
        for (index, key) in stuck {
            let has_launcher = self.cluster.workloads[*key].stage == Stage::Arrived;
            let unexplained = if has_launcher { "its launcher never ran" } else { "it still waits" };
            let explanation = self.cluster.report.jobs[key.0].explanation.take();
            outcome.jobs[index].note = Some(explanation.unwrap_or_else(|| unexplained.into()));
        }
        outcome
    }

    /// The reasons are the leader's own, from the Events that it writes once reporting is on.
    fn let_leader_explain(&mut self, workloads: usize) {
        let (least, each, most) = EXPLAINING;
        let until =
            self.cluster.now + (least + each.saturating_mul(workloads.try_into().unwrap_or(u32::MAX))).min(most);
        self.leader.set_reporting(true);
        self.leader.lead(&mut self.cluster);
        while self.settle()
            && let Some(next) = self.next_event().filter(|next| *next < until)
        {
            self.cluster.advance(next);
        }
    }
}

fn specs<S: serde::de::DeserializeOwned>(cluster: &Cluster, kind: Kind) -> Vec<(Id, S)> {
    let objects = cluster.list(kind, "");
    objects.iter().filter_map(|object| Some((json::id_of(object), json::read(&object["spec"]).ok()?))).collect()
}

/// If nothing new has happened for this long, nothing will: every timer that could start work has run out since.
fn longest_wait(cluster: &Cluster) -> Duration {
    let queues = specs::<QueueSpec>(cluster, Kind::Queue).into_iter();
    let pools = specs::<PoolSpec>(cluster, Kind::Pool).into_iter();
    let of_queues = queues.flat_map(|(_, queue)| {
        [queue.max_wait, queue.preempt_after, Some(queue.start_timeout), queue.budget.map(|_| LONGEST_BUDGET)]
    });
    let of_pools = pools.flat_map(|(_, pool)| {
        [pool.reclaim_after, pool.override_disruption_budgets_after, pool.max_victim_grace, pool.min_run_time]
    });
    let Span(longest) = of_queues.chain(of_pools).flatten().max().unwrap_or_default();
    longest.saturating_mul(3).saturating_add(LONGEST_BACKOFF)
}

/// The sum of each resource that every flavor caps.
fn in_all_flavors<'a>(caps: impl Iterator<Item = &'a Quota>) -> Limits {
    let both = |sum: Amounts, more: Amounts| sum.floor(&more).map(|key, _| sum.get(key).plus(more.get(key)));
    Limits(caps.map(|caps| Limits::from_quota(caps).0).reduce(both).unwrap_or_default())
}

fn pool_capacities(cluster: &Cluster) -> BTreeMap<Name, Limits> {
    let nodes = cluster.list(Kind::Node, "");
    let capacity = |pool: PoolSpec| {
        let fixed = pool.capacity.as_ref().map(Limits::from_quota).unwrap_or_default();
        let fixed = fixed.and(&in_all_flavors(pool.flavors.iter().map(|flavor| &flavor.capacity)));
        let Some(selector) = pool.node_selector else { return fixed };
        let mut live = Amounts::default();
        for node in &nodes {
            if selector.0.matches(&json::read::<Labels>(&node["metadata"]["labels"]).unwrap_or_default()) {
                live.add(&json::read(&node["status"]["allocatable"]).unwrap_or_default());
            }
        }
        fixed.and(&Limits(live))
    };
    specs(cluster, Kind::Pool).into_iter().map(|(id, pool)| (id.name, capacity(pool))).collect()
}

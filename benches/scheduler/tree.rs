//! Handovers in a large tree of pools with flavors: a pod ends, and the scheduler finds what takes its place.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use lab::{build, text};
use serde_json::{Value, json};

use super::cluster::{Cluster, POOL, Planned};
use crate::{
    Options,
    report::{Report, Series, Target, Unit, percentile},
};

const FLAVORS: usize = 4;
const FLAVOR_LABEL: &str = "example.com/flavor";
/// With the top one, 100 pools.
const DEPARTMENTS: usize = 9;
const TEAMS: usize = 90;
const CPUS_A_NODE: usize = 16;
const GUARANTEED: usize = 4;
/// Preemption is looked at once a second, so that counts for one handover in twenty.
const PACE: Duration = Duration::from_millis(50);
/// Longer than `reclaimAfter` and `overtakeFor`, so that every head reserves room.
const BACKLOG_AGE: Duration = Duration::from_secs(600);

struct Tree {
    cluster: Cluster,
    /// By uid.
    waiting: HashMap<String, Value>,
    /// The oldest first, each with its node.
    running: VecDeque<(Value, usize)>,
    free: Vec<usize>,
    made: usize,
    sizes: &'static [usize],
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let (queues, waiting) = (options.sized(1000, 100), options.sized(50_000, 5000));
    let size =
        format!("{queues} queues in {} pools, {FLAVORS} flavors, {waiting} waiting pods", 1 + DEPARTMENTS + TEAMS);
    for (sizes, what) in [(&[1][..], "of one size"), (&[1, 2, 4], "of three sizes")] {
        let rounds = super::repeat(options, || handovers(queues, waiting, sizes, options.sized(2000, 200)))?;
        let series = |figure: fn(&[f64]) -> f64| Series::new(Unit::Millis, rounds.iter().map(|times| figure(times)));
        let median = series(|times| percentile(times, 0.5));
        report.row(format!("Plan a handover, median: {size} {what}"), &median).target(Target::AtMost(1.0));
        let mean = series(|times| times.iter().sum::<f64>() / times.len() as f64);
        report.row("The same, mean, with the rounds of preemption", &mean).target(Target::AtMost(1.0));
        report.row("The same, p99", &series(|times| percentile(times, 0.99)));
    }
    Ok(())
}

/// The seconds from each pod's end to the last cycle after it.
fn handovers(queues: usize, waiting: usize, sizes: &'static [usize], count: usize) -> Result<Vec<f64>> {
    let mut tree = Tree::new(queues, sizes)?;
    while tree.waiting.len() < waiting {
        (0..queues * 10).try_for_each(|n| tree.submit(&format!("queue-{}", n % queues)))?;
        let actions = tree.cluster.core.plan(tree.cluster.now);
        tree.start(&actions)?;
    }
    tree.cluster.now += BACKLOG_AGE;
    let actions = tree.cluster.core.plan(tree.cluster.now);
    tree.start(&actions)?;

    let mut times = Vec::new();
    for _ in 0..count {
        let (pod, node) = tree.running.pop_front().context("nothing runs")?;
        tree.free[node] += cpus(&pod);
        let (ended, mut planned) = (tree.cluster.succeeded(pod), Planned::default());
        tree.cluster.now += PACE;
        let start = Instant::now();
        tree.cluster.apply(&ended)?;
        tree.cluster.plan(&mut planned);
        times.push(start.elapsed().as_secs_f64());

        tree.start(&planned.actions)?;
        tree.submit(text(&ended["metadata"]["namespace"]))?;
        let actions = tree.cluster.core.plan(tree.cluster.now);
        tree.start(&actions)?;
    }
    let (idle, all) = (tree.free.iter().sum::<usize>(), tree.free.len() * CPUS_A_NODE);
    ensure!(idle * 20 <= all, "{idle} of {all} CPUs are idle after the handovers");
    Ok(times)
}

fn cpus(pod: &Value) -> usize {
    text(&pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]).parse().unwrap_or(0)
}

impl Tree {
    /// Half of the fleet is guaranteed, and half is borrowed.
    fn new(queues: usize, sizes: &'static [usize]) -> Result<Self> {
        let nodes = (queues * GUARANTEED * 2 / CPUS_A_NODE).next_multiple_of(FLAVORS);
        let capacity = json!({"cpu": nodes / FLAVORS * CPUS_A_NODE});
        let flavor = |n: usize| json!({"name": format!("f{n}"), "nodeLabels": {FLAVOR_LABEL: n.to_string()}, "capacity": capacity});
        let pool = json!({"flavors": (0..FLAVORS).map(flavor).collect::<Vec<_>>()});
        let labels = |node: usize| json!({FLAVOR_LABEL: (node % FLAVORS).to_string()});
        let mut cluster = Cluster::with(nodes, &CPUS_A_NODE.to_string(), pool, labels)?;
        for department in 0..DEPARTMENTS {
            cluster.create(build::pool(
                &format!("department-{department}"),
                json!({"parent": POOL, "weight": 1 + department % 2}),
            ))?;
        }
        for team in 0..TEAMS {
            cluster.create(build::pool(
                &format!("team-{team}"),
                json!({"parent": format!("department-{}", team % DEPARTMENTS)}),
            ))?;
        }
        for queue in 0..queues {
            let flavor =
                |n: usize| json!({"name": format!("f{}", (queue + n) % FLAVORS), "quota": {"cpu": 4 * GUARANTEED}});
            let flavors: Vec<_> = (0..FLAVORS).map(flavor).collect();
            let spec = json!({"pool": format!("team-{}", queue % TEAMS), "guaranteed": {"cpu": GUARANTEED}, "flavors": flavors});
            cluster.add_queue(&format!("queue-{queue}"), spec)?;
        }
        Ok(Self {
            cluster,
            waiting: HashMap::new(),
            running: VecDeque::new(),
            free: vec![CPUS_A_NODE; nodes],
            made: 0,
            sizes,
        })
    }

    fn submit(&mut self, namespace: &str) -> Result<()> {
        self.made += 1;
        let pod =
            build::pod(namespace, &format!("pod-{}", self.made), &self.sizes[self.made % self.sizes.len()].to_string());
        let pod = self.cluster.submit(pod)?;
        self.waiting.insert(text(&pod["metadata"]["uid"]).to_owned(), pod);
        Ok(())
    }

    /// Puts each released pod on the emptiest node of its flavor.
    fn start(&mut self, actions: &[Value]) -> Result<()> {
        for release in actions.iter().filter(|action| action["action"] == "release") {
            let pod = self.waiting.remove(text(&release["uid"])).context("a pod was released twice")?;
            let pod = self.cluster.released(pod, release)?;
            let flavor: usize =
                text(&pod["spec"]["nodeSelector"][FLAVOR_LABEL]).parse().context("a release has no flavor")?;
            let node =
                (flavor..self.free.len()).step_by(FLAVORS).max_by_key(|node| self.free[*node]).context("no node")?;
            self.free[node] =
                self.free[node].checked_sub(cpus(&pod)).context("a release fits no node of its flavor")?;
            let pod = self.cluster.running(pod, node);
            self.cluster.apply(&pod)?;
            self.running.push_back((pod, node));
        }
        Ok(())
    }
}

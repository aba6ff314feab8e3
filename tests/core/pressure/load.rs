//! Nodes that stall under load, and report it late as PSI does.
//!
//! Four nodes of 16 CPUs each run a service. A backlog of builds asks for a quarter of the CPU that it uses. When a node's pods
//! want more than it has, all of them stall for the share of the time that is lacking.

use serde_json::json;

use super::{Fleet, NODE_CPUS, POLL_SECONDS, Reading};
use crate::fixture::*;

const NODES: usize = 4;
const BUILDS: usize = 1200;
const SERVICE_CORES: f64 = 2.0;
const BUILD_CORES: f64 = 2.0;
const WINDOWS: [f64; 3] = [10.0, 60.0, 300.0];

#[derive(Clone, Copy, Debug)]
enum Shortage {
    Cpu,
    /// The same load shows as a full stall on memory, and closes nodes.
    Memory,
}

#[derive(Clone, Default)]
struct Node {
    /// Each build, and the seconds of work that it has left.
    builds: Vec<(String, f64)>,
    averages: [f64; 3],
}

impl Node {
    fn demand(&self) -> f64 {
        SERVICE_CORES + BUILD_CORES * self.builds.len() as f64
    }

    fn stall(&self) -> f64 {
        (1.0 - f64::from(NODE_CPUS) / self.demand()).max(0.0)
    }

    fn reading(&self, shortage: Shortage) -> Reading {
        let cores = self.demand().min(NODE_CPUS.into());
        match shortage {
            Shortage::Cpu => Reading { cpu_some: self.averages, cores, ..Reading::calm() },
            Shortage::Memory => Reading { memory_full: self.averages, cores, ..Reading::calm() },
        }
    }

    /// Runs for one poll interval, and gives the builds that have ended.
    fn run(&mut self) -> Vec<String> {
        let (stall, seconds) = (self.stall(), POLL_SECONDS as f64);
        for (average, window) in self.averages.iter_mut().zip(WINDOWS) {
            *average += (stall * 100.0 - *average) * (1.0 - (-seconds / window).exp());
        }
        self.builds.iter_mut().for_each(|(_, left)| *left -= seconds * (1.0 - stall));
        self.builds.extract_if(.., |(_, left)| *left <= 0.0).map(|(name, _)| name).collect()
    }
}

#[derive(Debug, Default)]
struct Outcome {
    drained_after: f64,
    /// The seconds for which a service stalled, on average.
    stalled: f64,
    /// How often a node ceased to be Calm, on average.
    episodes: f64,
}

fn drain(shortage: Shortage, max_pressure_wait: &str) -> Outcome {
    let mut fleet = Fleet::new(NODES, json!({"maxPressureWait": max_pressure_wait}), json!({})).with_services();
    let (mut nodes, mut outcome) = (vec![Node::default(); NODES], Outcome::default());
    let (mut dice, mut was_calm, mut ended) = (fastrand::Rng::with_seed(1), [true; NODES], 0);
    let builds = (0..BUILDS).map(|n| asking(&format!("build{n}"), json!({"cpu": "500m"})));
    let mut released = fleet.cluster.submit(builds);
    while ended < BUILDS {
        released.retain(|build| {
            let allowed = fleet.nodes_for(build).into_iter().map(|node| node[1..].parse::<usize>().unwrap());
            let Some(emptiest) = allowed.min_by_key(|index| nodes[*index].builds.len()) else { return true };
            fleet.cluster.bind(build, &format!("n{emptiest}"));
            nodes[emptiest].builds.push((build.clone(), f64::from(dice.u32(60..180))));
            false
        });
        // The kubelet's reading is one interval old by the time that it is polled.
        fleet.readings = nodes.iter().map(|node| node.reading(shortage)).collect();
        released.extend(fleet.wait(POLL_SECONDS));
        outcome.drained_after += POLL_SECONDS as f64;
        for (index, node) in nodes.iter_mut().enumerate() {
            outcome.stalled += node.stall() * POLL_SECONDS as f64 / NODES as f64;
            let is_calm = fleet.verdict(&format!("n{index}")) == "Calm";
            outcome.episodes += f64::from(std::mem::replace(&mut was_calm[index], is_calm) && !is_calm) / NODES as f64;
            for build in node.run() {
                ended += 1;
                released.extend(fleet.cluster.delete("Pod", &build));
            }
        }
        assert!(outcome.drained_after < 36_000.0, "the backlog does not drain: {ended} have ended");
    }
    outcome
}

#[test]
fn services_stall_far_less_and_the_backlog_drains_without_oscillating() {
    for shortage in [Shortage::Cpu, Shortage::Memory] {
        let (unheld, held) = (drain(shortage, "0s"), drain(shortage, "15m"));
        println!("{shortage:?}: {unheld:.1?} without holds, {held:.1?} with them");
        assert!(held.stalled < unheld.stalled / 4.0, "{shortage:?}: {held:?} against {unheld:?}");
        assert!(held.drained_after < unheld.drained_after * 1.3, "{shortage:?}: {held:?} against {unheld:?}");
        // One episode is the backlog's arrival on calm nodes, and finding how much a node can take may cost two more.
        assert!(held.episodes <= 3.0, "{shortage:?}: {held:?}");
    }
}

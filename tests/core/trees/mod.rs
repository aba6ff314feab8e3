//! Random trees of pools with flavors and every kind of preemption, on virtual time. Victims come back, as a ReplicaSet's pods do.

mod layout;
mod oracle;

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::json;

use self::layout::{FLAVORS, Layout};
use crate::{fixture::*, pools::victims};

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Waits,
    Runs(Option<usize>),
    Ended,
}

/// One pod, or a gang.
#[derive(Clone, Debug)]
struct Work {
    queue: usize,
    pods: u32,
    cpus: u32,
    priority: u32,
    state: State,
    /// Since when it has been in that state.
    since: f64,
    /// How often it has been made.
    round: u32,
}

impl Work {
    fn size(&self) -> u32 {
        self.pods * self.cpus
    }
}

struct World {
    cluster: Cluster,
    layout: Layout,
    works: Vec<Work>,
    /// Take-backs, by the words of their cause.
    tally: BTreeMap<&'static str, u32>,
    log: Vec<String>,
}

const CAUSES: [&str; 5] =
    ["preemptAfter", "higher priority there", "fair share", "in a pool that is within", "within its guarantee;"];

/// The number of the work in a name such as `w3-1-0`.
fn work_of(pod: &str) -> usize {
    pod[1..].split('-').next().unwrap().parse().unwrap()
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.layout.members.iter().enumerate().for_each(|(at, member)| eprintln!("m{at}: {member:?}"));
            eprintln!(
                "fair: {}, minRunTime: {}\n{}",
                self.layout.is_fair,
                self.layout.min_run_time,
                self.log.join("\n")
            );
        }
    }
}

impl World {
    fn names(&self, at: usize) -> Vec<String> {
        (0..self.works[at].pods).map(|index| format!("w{at}-{}-{index}", self.works[at].round)).collect()
    }

    fn enter(&mut self, at: usize, state: State) {
        (self.works[at].state, self.works[at].since) = (state, self.cluster.now.as_secs_f64());
        let Work { queue, pods, cpus, priority, .. } = self.works[at];
        let time = (self.cluster.now - crate::wire::START).as_secs_f64();
        self.log.push(format!("{time:.3} w{at} in m{queue}, {pods}x{cpus}, priority {priority}: {state:?}"));
    }

    fn make(&mut self, at: usize) {
        self.works[at].round += 1;
        self.enter(at, State::Waits);
        let Work { queue, pods, cpus, priority, round, .. } = self.works[at];
        for index in 0..pods {
            let prefix = format!("w{at}-{round}-");
            let pod = if pods > 1 { member(&prefix, index, pods, cpus) } else { pod(&format!("{prefix}0"), cpus) };
            let pod = pod.in_queue(&format!("m{queue}")).owned_by("apps/v1", "ReplicaSet", &format!("w{at}"));
            self.cluster.create([pod.spec(json!({"priority": priority}))]);
        }
    }

    fn remove(&mut self, at: usize, phase: &str) {
        self.names(at).iter().for_each(|name| self.cluster.edit("Pod", name, json!({"status": {"phase": phase}})));
        self.enter(at, State::Ended);
    }

    fn start(&mut self, at: usize) {
        let flavor_of = |name: &String| {
            let pod = self.cluster.get("Pod", name);
            assert!(!crate::wire::is_gated(&pod), "part of a gang: {name} waits");
            FLAVORS.iter().position(|flavor| pod["spec"]["nodeSelector"]["kind"] == *flavor)
        };
        let flavors: Vec<_> = self.names(at).iter().map(flavor_of).collect();
        assert!(flavors.iter().all(|flavor| *flavor == flavors[0]), "split gang: w{at} has {flavors:?}");
        self.may_release(&self.works[at], flavors[0]);
        self.enter(at, State::Runs(flavors[0]));
        self.names(at).iter().for_each(|name| self.cluster.bind(name, "node"));
    }

    /// Carries out what the leader asks for, until it asks for nothing.
    fn settle(&mut self) {
        for _ in 0..100 {
            let mut released: Vec<_> = self.cluster.run().iter().map(|pod| work_of(pod)).collect();
            released.dedup();
            released.iter().for_each(|at| self.start(*at));
            for message in self.cluster.actions.iter().map(|action| action["victims"][0]["message"].to_string()) {
                CAUSES
                    .into_iter()
                    .filter(|it| message.contains(it))
                    .take(1)
                    .for_each(|it| *self.tally.entry(it).or_default() += 1);
                self.log.push(message);
            }
            let pods = victims(&mut self.cluster);
            let stopped = Vec::from_iter(pods.iter().map(|pod| work_of(pod)).collect::<BTreeSet<_>>());
            if released.is_empty() && stopped.is_empty() {
                return;
            }
            assert_eq!(pods.len() as u32, stopped.iter().map(|at| self.works[*at].pods).sum::<u32>(), "split victim");
            self.may_stop(&stopped);
            let waiting: Vec<_> = (0..self.works.len()).filter(|at| self.works[*at].state == State::Waits).collect();
            stopped.iter().for_each(|at| self.remove(*at, "Failed"));
            stopped.iter().for_each(|at| self.make(*at));
            if !stopped.is_empty() {
                let mut started: Vec<_> = self.cluster.run().iter().map(|pod| work_of(pod)).collect();
                started.dedup();
                started.iter().for_each(|at| self.start(*at));
                assert!(
                    started.iter().any(|at| waiting.contains(at)),
                    "needless victims: {stopped:?} made room for nobody"
                );
            }
        }
        panic!("livelock: the pool does not settle while time stands still");
    }

    fn pass(&mut self, seconds: u64) {
        let end = self.cluster.now + std::time::Duration::from_secs(seconds);
        self.settle();
        while self.cluster.now < end {
            let next = self.cluster.core.wake_at().map_or(end, |at| at.min(end));
            self.cluster.now = next.max(self.cluster.now + std::time::Duration::from_millis(1));
            self.settle();
        }
    }

    fn running(&self) -> Vec<usize> {
        (0..self.works.len()).filter(|at| matches!(self.works[*at].state, State::Runs(_))).collect()
    }

    fn step(&mut self, random: &mut Rng) {
        match random.u8(..10) {
            0..=5 => {
                let (queue, pods) = (random.choice(self.layout.queues()).unwrap(), random.u32(..4).max(1));
                let cpus = if pods > 1 { 1 } else { random.u32(1..=3) };
                let work =
                    Work { queue, pods, cpus, priority: random.u32(..3), state: State::Ended, since: 0.0, round: 0 };
                if self.could_ever_run(&work) {
                    self.works.push(work);
                    self.make(self.works.len() - 1);
                }
            }
            6 => random.choice(self.running()).into_iter().for_each(|at| self.remove(at, "Succeeded")),
            7 if random.u8(..3) == 0 => self.cluster.restart(),
            _ => self.pass(random.u64(1..25)),
        }
        self.settle();
    }
}

fn history(seed: u64) -> BTreeMap<&'static str, u32> {
    let (random, mut cluster) = (&mut Rng::with_seed(seed), Cluster::serving(None));
    let layout = Layout::random(random, seed.is_multiple_of(4));
    let mut objects: Vec<_> = layout.objects().collect();
    random.shuffle(&mut objects);
    objects.into_iter().for_each(|object| cluster.put(object));
    let mut world =
        World { cluster, layout, works: Vec::new(), tally: BTreeMap::new(), log: vec![format!("seed {seed}")] };
    (0..45).for_each(|_| world.step(random));

    // With nothing arriving or ending, preemption must come to rest.
    world.pass(900);
    let before = world.tally.clone();
    world.pass(900);
    assert_eq!(world.tally, before, "preempted in a circle");
    world.guarantees_are_met();

    while let Some(at) = random.choice(world.running()) {
        world.remove(at, "Succeeded");
        world.pass(if world.running().is_empty() { 60 } else { 1 });
    }
    assert!(world.works.iter().all(|work| work.state == State::Ended), "stranded");
    std::mem::take(&mut world.tally)
}

#[test]
fn caps_hold_and_nothing_is_preempted_in_a_circle() {
    let mut tally = BTreeMap::<&str, u32>::new();
    let (seeds, mut failed) =
        (std::env::var("STALLGATE_TREES").map_or(100, |count| count.parse().unwrap()), Vec::new());
    for seed in 0..seeds {
        match std::panic::catch_unwind(|| history(seed)) {
            Ok(causes) => causes.into_iter().for_each(|(cause, count)| *tally.entry(cause).or_default() += count),
            Err(_) => failed.push(seed),
        }
    }
    assert!(failed.is_empty(), "these seeds broke a rule: {failed:?}");
    assert!(CAUSES.iter().all(|cause| tally.get(cause) >= Some(&20)), "the histories are too tame: {tally:?}");
}

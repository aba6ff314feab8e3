//! A saturated pool over a long time, in the simulated cluster and under the oracle.

use std::{collections::BTreeMap, time::Duration};

use crate::model::{
    Sabotage, World,
    facts::{Owner, Pool, Queue, Size, UNLIMITED, Work},
};

const SECOND: Duration = Duration::from_secs(1);

/// Keeps some queues supplied with small pods, each of which runs for a few seconds.
struct Stream {
    world: World,
    random: fastrand::Rng,
    ends: BTreeMap<usize, Duration>,
}

impl Stream {
    fn new(seed: u64, cpus: u32, reclaim_after: Option<Duration>, queues: Vec<Queue>) -> Self {
        let pool = Pool { capacity: Size(cpus, UNLIMITED, UNLIMITED), reclaim_after, ..Pool::default() };
        Self {
            world: World::new(queues, vec![pool], Vec::new(), Sabotage::default()),
            random: fastrand::Rng::with_seed(seed),
            ends: BTreeMap::new(),
        }
    }

    fn cpus(&self, queue: usize) -> u32 {
        self.world.truth.total(|pod| pod.queue == queue && pod.is_released()).0
    }

    /// One second. `fed` has each busy queue, and how long its pods may run.
    fn tick(&mut self, fed: &[(usize, u64)]) {
        for id in self.world.running() {
            let (work, queue) = (self.world.truth.pods[&id].work, self.world.truth.pods[&id].queue);
            let Some((_, longest)) = fed.iter().find(|(busy, _)| *busy == queue) else { continue };
            let lifetime = Duration::from_secs(self.random.u64(1..=*longest));
            if *self.ends.entry(id).or_insert(self.world.now + lifetime) <= self.world.now {
                self.world.finish(id, true);
                self.world.cancel(work);
            }
        }
        for (queue, _) in fed {
            for _ in self.world.truth.ids(|pod| pod.queue == *queue && pod.gated).len()..8 {
                // A pod's own priority must not count across queues.
                self.world.submit(Work { priority: *queue as u32, ..pod(*queue, 1) });
            }
        }
        self.world.settle(true);
        self.world.pass(SECOND);
        self.world.verdict().unwrap_or_else(|story| panic!("{story}"));
    }
}

fn pod(queue: usize, cpus: u32) -> Work {
    Work { queue, size: Size::cpus(cpus), width: 1, completions: 1, ..Work::default() }
}

#[test]
fn shares_are_within_five_percent_of_the_weights() {
    // With no patience every head reserves, which must not turn the pool into first come, first served.
    for (seed, (weights, patience)) in
        [([1, 1, 1], 300), ([1, 2, 3], 300), ([4, 1, 1], 0), ([1, 2, 3], 5)].iter().enumerate()
    {
        let queues = weights.map(|weight| Queue { weight, overtake_for: SECOND * *patience, ..Queue::default() });
        let mut stream = Stream::new(seed as u64, 24, None, queues.to_vec());
        let mut held = [0; 3];
        for second in 0..70 {
            stream.tick(&[(0, 8), (1, 20), (2, 14)]);
            (0..3).filter(|_| second >= 25).for_each(|queue| held[queue] += stream.cpus(queue));
        }
        assert_eq!(held.iter().sum::<u32>(), 24 * 45, "the pool was not kept full");
        for queue in 0..3 {
            let fair = f64::from(24 * 45 * weights[queue]) / f64::from(weights.iter().sum::<u32>());
            assert!((f64::from(held[queue]) / fair - 1.0).abs() <= 0.05, "weights {weights:?} held {held:?}");
        }
    }
}

#[test]
fn a_large_unit_is_not_starved_by_another_queues_small_ones() {
    for (case, busy_weight, own, cpus, gang) in [
        ("the whole pool", 1, 0, 8, None),
        ("against a heavy weight", 10, 0, 6, None),
        ("a gang", 1, 0, 2, Some(4)),
        ("while its own queue runs a server", 1, 2, 5, None),
    ] {
        let busy = Queue { weight: busy_weight, ..Queue::default() };
        let mut stream = Stream::new(cpus.into(), 8, None, vec![busy, Queue::default()]);
        (0..own).for_each(|_| _ = stream.world.submit(Work { owner: Owner::Service, ..pod(1, 1) }));
        (0..5).for_each(|_| stream.tick(&[(0, 10)]));
        let width = gang.unwrap_or(1);
        stream.world.submit(Work { gang, width, completions: width, ..pod(1, cpus) });
        let waited = (0..200).position(|_| {
            stream.tick(&[(0, 10)]);
            stream.cpus(1) == own + cpus * width
        });
        // It reserves after overtakeFor, or twice that if it is outranked. Then the small pods have to end.
        let patience = if own == 0 { 30 } else { 60 };
        assert!(waited.is_some_and(|seconds| seconds <= patience + 12), "{case}: waited {waited:?}");
    }
}

#[test]
fn a_guarantee_comes_back_on_time_and_for_good() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let guarantees = [random.u32(0..=6), random.u32(2..=6)];
        let queues = guarantees.map(|guaranteed| Queue { guaranteed, ..Queue::default() });
        let mut stream = Stream::new(seed, 12, Some(SECOND * 20), queues.to_vec());
        while stream.cpus(0) < 12 {
            let (owner, width) = (random.choice([Owner::Job, Owner::Service]).unwrap(), random.u32(1..=3));
            let gang = (width > 1 && random.bool() && stream.cpus(0) + width <= 12).then_some(width);
            stream.world.submit(Work { owner, width, completions: width, gang, ..pod(0, 1) });
            stream.tick(&[]);
        }
        let (width, cpus) = if random.bool() { (guarantees[1], 1) } else { (1, guarantees[1]) };
        stream.world.submit(Work { width, completions: width, ..pod(1, cpus) });
        (0..19).for_each(|_| stream.tick(&[]));
        assert_eq!((stream.cpus(1), stream.world.count("reclaim")), (0, 0), "seed {seed}: before reclaimAfter");
        (0..3).for_each(|_| stream.tick(&[]));
        assert_eq!(stream.cpus(1), guarantees[1], "seed {seed}: after reclaimAfter");
        let reclaims = stream.world.count("reclaim");
        stream.world.pass(SECOND * 3600);
        stream.tick(&[]);
        assert_eq!((stream.cpus(1), stream.world.count("reclaim")), (guarantees[1], reclaims), "seed {seed}: later");
        assert!(stream.cpus(0) >= guarantees[0], "seed {seed}: the borrower lost its own guarantee");
    }
}

#[test]
fn queues_that_all_want_more_than_their_guarantee_do_not_reclaim_in_a_cycle() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let guarantees = [(); 3].map(|()| random.u32(1..=3));
        let queues = guarantees.map(|guaranteed| Queue { guaranteed, ..Queue::default() });
        let mut stream = Stream::new(seed, 9, Some(SECOND * 5), queues.to_vec());
        // If a Job lost its guaranteed part too, lending that out would make the next victim.
        for queue in 0..3 {
            let width = random.u32(5..=9);
            stream.world.submit(Work { owner: Owner::Job, width, completions: width, ..pod(queue, 1) });
            stream.tick(&[]);
        }
        stream.world.pass(SECOND * 300);
        stream.tick(&[]);
        let running = [0, 1, 2].map(|queue| stream.cpus(queue));
        assert!((0..3).all(|queue| running[queue] >= guarantees[queue]), "seed {seed}: {running:?} of {guarantees:?}");
        assert_eq!(running.iter().sum::<u32>(), 9, "seed {seed}");
        assert!(stream.world.count("reclaim") <= 3, "seed {seed}: {:?}", stream.world.tally);
    }
}

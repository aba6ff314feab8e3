//! One history: a random cluster, a spell of disorder, and then a calm in which everything must come right.

use std::time::Duration;

use super::{
    World,
    dice::Dice,
    facts::{Owner, Phase, Pod, Pool, Queue, Size, UNLIMITED, Work},
    nodes::Node,
    server::PODS,
};

const MOST_WORKS: usize = 12;

fn seconds(n: u32) -> Duration {
    Duration::from_secs(n.into())
}

/// The first byte chooses the kind of cluster: lone queues, a pool, a pool that reclaims, or a live pool.
pub fn run(choices: Vec<u8>) -> World {
    let dice = &mut Dice::new(choices);
    let mut world = cluster(dice);
    if world.truth.pool.reclaim_after.is_some() {
        // Reclaim has nothing to do until someone has borrowed.
        (0..3).for_each(|_| _ = world.submit(work(dice, 0)));
        world.settle(true);
    }
    while !dice.is_spent() && world.fault.is_none() {
        world.step(dice);
    }
    world.calm_down();
    world.drain();
    world
}

fn cap(dice: &mut Dice) -> Size {
    Size(dice.within(3..=9), if dice.one_in(2) { dice.within(1..=3) } else { UNLIMITED })
}

fn cluster(dice: &mut Dice) -> World {
    let kind = dice.within(0..=3);
    let (shared, live) = (kind > 0, kind == 3);
    let reclaims = kind == 2 || (live && dice.one_in(3));
    let pool = Pool {
        capacity: cap(dice) + Size(if live { 4 } else { 0 }, 0),
        nodes: live.then(|| [(); 3].map(|()| Node { cpus: dice.within(2..=5), closed: false })),
        reclaim_after: reclaims.then(|| seconds(dice.within(0..=20))),
        reclaim_bare: reclaims && dice.one_in(2),
    };
    let queues = (0..dice.within(1..=2) + u32::from(shared)).map(|index| {
        let pooled = shared && (index < 2 || live || dice.one_in(2));
        Queue {
            pooled,
            quota: if pooled && !dice.one_in(3) { Size::ANY } else { cap(dice) },
            guaranteed: match index {
                1 if reclaims => dice.within(pool.capacity.0 / 2..=pool.capacity.0),
                _ if pooled => dice.within(0..=pool.capacity.0 / 2),
                _ => 0,
            },
            weight: dice.within(1..=3),
            priority: dice.one_in(4).into(),
            overtake_for: seconds(dice.within(0..=3) * 10),
            start_timeout: seconds(dice.within(20..=60)),
            max_wait: dice.one_in(8).then(|| seconds(dice.within(30..=90))),
            ..Queue::default()
        }
    });
    World::new(queues.collect(), pool)
}

fn work(dice: &mut Dice, queue: usize) -> Work {
    let owner = dice.pick(&[Owner::Nobody, Owner::Job, Owner::ReplicaSet]).unwrap();
    let gang = dice.one_in(3).then(|| dice.within(2..=3));
    let width = match gang {
        Some(size) if owner == Owner::Nobody && dice.one_in(3) => size - 1 + 2 * dice.within(0..=1),
        Some(size) => size,
        None => dice.within(1..=2),
    };
    Work {
        queue,
        owner,
        size: Size(dice.within(1..=if gang.is_some() { 2 } else { 5 }), dice.one_in(5).into()),
        priority: dice.one_in(4).into(),
        width,
        completions: width + u32::from(gang.is_none() && dice.one_in(3)),
        gang,
        other_gate: dice.one_in(10),
    }
}

impl World {
    fn step(&mut self, dice: &mut Dice) {
        let queue = dice.within(0..=self.truth.queues.len() as u32 - 1) as usize;
        let index_below = |dice: &mut Dice, len: usize| dice.pick(&(0..len).collect::<Vec<_>>());
        match dice.within(0..=31) {
            0..=5 if self.works.len() < MOST_WORKS => {
                let index = self.submit(work(dice, queue));
                self.control(index, dice.within(1..=4));
            }
            0..=7 => index_below(dice, self.works.len()).into_iter().for_each(|index| self.control(index, 1)),
            8..=10 => self.deliver(PODS, dice.within(1..=8) as usize),
            11 => self.deliver(dice.within(1..=2) as usize, dice.within(1..=4) as usize),
            12..=14 => match index_below(dice, self.flights.len()) {
                Some(index) if dice.one_in(6) => self.refuse(index),
                Some(index) => self.land(index, dice.one_in(3)),
                None => self.deliver(PODS, usize::MAX),
            },
            15..=17 => self.settle(!dice.one_in(3)),
            18..=20 => {
                self.now += seconds(dice.within(1..=30));
                self.note("time passes", String::new());
            }
            21 if self.truth.pool.nodes.is_some() => {
                let index = dice.within(0..=2) as usize;
                self.edit_pool(|pool| pool.nodes.iter_mut().for_each(|nodes| nodes[index].closed ^= true));
            }
            21..=27 => self.disturb_a_pod(dice),
            28 => match dice.within(0..=3) {
                0 => self.edit_queue(queue, |queue| queue.paused ^= true),
                1 => self.edit_queue(queue, |queue| queue.exists ^= true),
                _ => self.edit_queue(queue, |queue| queue.quota = cap(dice)),
            },
            29 => match dice.within(0..=2) {
                0 => self.edit_pool(|pool| pool.capacity = cap(dice)),
                1 => index_below(dice, self.works.len()).into_iter().for_each(|index| self.cancel(index)),
                _ => self.protected = true,
            },
            30 => self.take_over(dice.one_in(2)),
            _ => self.relist_pods(),
        }
        self.plan();
    }

    fn disturb_a_pod(&mut self, dice: &mut Dice) {
        // Faults hide around releases that are in flight, and gangs that have started.
        let focus = dice.within(0..=2);
        let delicate = self.truth.ids(|pod| match focus {
            0 => pod.is_live() && self.sent.contains_key(&pod.id),
            1 => pod.is_released() && self.works[pod.work].work.gang.is_some(),
            _ => false,
        });
        let ids = if delicate.is_empty() { self.truth.ids(Pod::is_live) } else { delicate };
        let Some(id) = dice.pick(&ids) else { return };
        let Pod { phase, gated, other_gate, deleting, .. } = *self.truth.pods[&id];
        match dice.within(0..=7) {
            _ if deleting => self.remove(id),
            0 => self.remove(id),
            1 => self.delete(id),
            2 if self.truth.pool.nodes.is_none() => self.resize(id, dice.within(1..=5)),
            _ if other_gate => self.lift_other_gate(id),
            _ if gated => self.explain(id),
            _ if phase == Phase::Pending => self.bind(id),
            3 => self.finish(id, Phase::Failed),
            _ => self.finish(id, Phase::Succeeded),
        }
    }

    /// Nothing arrives or finishes. Reclaim must give each guarantee back, and then stop.
    fn calm_down(&mut self) {
        self.note("calm", String::new());
        self.protected = false;
        if self.truth.pool.nodes.is_some() {
            self.edit_pool(|pool| pool.nodes.iter_mut().flatten().for_each(|node| node.closed = false));
        }
        for index in 0..self.truth.queues.len() {
            if !self.truth.queues[index].is_open() {
                self.edit_queue(index, |queue| (queue.exists, queue.paused) = (true, false));
            }
        }
        self.settle(true);
        self.truth.ids(|pod| pod.other_gate).into_iter().for_each(|id| self.lift_other_gate(id));
        self.settle(true);
        // Under maxWait, pods go on failing and arriving.
        if self.truth.pool.reclaim_after.is_some() && self.truth.queues.iter().all(|queue| queue.max_wait.is_none()) {
            self.pass(seconds(600));
            let before = self.count("reclaim");
            self.pass(seconds(300));
            self.judge(if self.count("reclaim") > before {
                Err("reclaim cycle: it never ends".into())
            } else {
                Ok(())
            });
            self.judge(self.guarantees_are_met());
        }
    }

    /// Whatever runs succeeds, until all has run that can. Then nothing may be left charged or held.
    fn drain(&mut self) {
        self.note("drain", String::new());
        let mut idle_spells = 0;
        while idle_spells < 2 && self.fault.is_none() {
            let running = self.running();
            if running.is_empty() {
                if self.truth.ids(Pod::is_live).is_empty() && idle_spells > 0 {
                    break;
                }
                idle_spells += 1;
                self.pass(seconds(70));
            }
            running.into_iter().for_each(|id| self.finish(id, Phase::Succeeded));
            self.settle(true);
            if !self.running().is_empty() {
                idle_spells = 0;
            }
        }
        self.judge(self.nothing_is_stranded());
        (0..self.works.len()).for_each(|index| self.cancel(index));
        self.settle(true);
        self.pass(seconds(61));
        // Holds do not show in usage, but any that was left would keep out a pod as large as the queue.
        for (queue, spec) in self.truth.queues.clone().into_iter().enumerate() {
            let most = if spec.pooled { spec.quota.each(self.truth.pool.capacity, u32::min) } else { spec.quota };
            let widest = self.truth.pool.nodes.iter().flatten().map(|node| node.cpus).max().unwrap_or(UNLIMITED);
            let size = Size(most.0.min(widest), most.1 % UNLIMITED);
            let probe = self.submit(Work { queue, size, width: 1, ..Work::default() });
            self.settle(false);
            self.cancel(probe);
        }
        self.settle(false);
    }
}

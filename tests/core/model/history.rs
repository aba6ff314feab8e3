//! One history: a random cluster, a spell of disorder, and then a calm in which everything must come right.

use stallgate::simulator::Kind;

use super::{
    Progress, Sabotage, World,
    dice::Dice,
    facts::{Backfill, Claims, Health, Node, Owner, Pod, Pool, Queue, Size, State, UNLIMITED, Work},
    network::Fate,
    seconds,
};

const MOST_WORKS: usize = 12;

/// The first byte chooses the kind of cluster: lone queues, pools, pools that reclaim, or live pools.
pub fn run(choices: Vec<u8>) -> World {
    let dice = &mut Dice::new(choices);
    let mut world = cluster(dice);
    if world.truth.pool_of(0).reclaim_after.is_some() {
        // Reclaim has nothing to do until someone has borrowed.
        (0..3).for_each(|_| world.submit_any(dice, 0));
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
    let cpus = dice.within(3..=9);
    let mut sometimes = |one_in| if dice.one_in(one_in) { dice.within(1..=3) } else { UNLIMITED };
    Size(cpus, sometimes(2), sometimes(3))
}

fn cluster(dice: &mut Dice) -> World {
    let kind = dice.within(0..=3);
    let (shared, live) = (kind > 0, kind == 3);
    let reclaims = kind == 2 || (live && dice.one_in(2));
    let pool_count = usize::from(shared) + usize::from(shared && dice.one_in(4));
    let pool = |dice: &mut Dice| Pool {
        capacity: cap(dice) + Size::cpus(if live { 4 } else { 0 }),
        live,
        reclaim_after: reclaims.then(|| seconds(dice.within(0..=20))),
        reclaim_bare: reclaims && dice.one_in(2),
        max_victim_grace: (reclaims && dice.one_in(2)).then(|| seconds(3)),
        half_life: dice.one_in(3).then(|| seconds(60)),
        override_budgets_after: (reclaims && dice.one_in(2)).then(|| seconds(dice.within(0..=40))),
    };
    let pools: Vec<_> = (0..pool_count).map(|_| pool(dice)).collect();
    let node_count = if live { 3 * pool_count } else { 0 };
    let node = |index| Node { pool: index / 3, rack: index % 2, cpus: dice.within(2..=5), health: Health::Open };
    let nodes = (0..node_count).map(node).collect();

    let queue_count = dice.within(1..=2) as usize + pool_count * 2 - usize::from(shared);
    let queues = (0..queue_count).map(|index| {
        let pool = match index {
            2 | 3 if pool_count == 2 => Some(1),
            _ => (shared && (index < 2 || live || dice.one_in(2))).then_some(0),
        };
        let capacity = pool.map_or(0, |pool| pools[pool].capacity.0);
        Queue {
            pool,
            quota: if pool.is_some() && !dice.one_in(3) { Size::ANY } else { cap(dice) },
            guaranteed: match index % 2 {
                1 if reclaims => dice.within(capacity / 2..=capacity),
                _ => dice.within(0..=capacity / 2) * dice.within(0..=1),
            },
            surge: dice.within(0..=5).saturating_sub(3),
            weight: dice.within(1..=3),
            priority: dice.one_in(4).into(),
            overtake_for: seconds(dice.within(0..=3) * 10),
            start_timeout: seconds(dice.within(20..=60)),
            max_wait: dice.one_in(8).then(|| seconds(dice.within(30..=90))),
            backfill: dice
                .pick(&[Backfill::Learned, Backfill::Deadlines, Backfill::Deadlines, Backfill::None])
                .unwrap(),
            shares: dice.one_in(4),
            ..Queue::default()
        }
    });
    World::new(queues.collect(), pools, nodes, Sabotage::default())
}

fn work(dice: &mut Dice, queue: usize, is_live: bool) -> Work {
    let owner = dice.pick(&[Owner::Nobody, Owner::Job, Owner::Service, Owner::Job]).unwrap();
    let gang = dice.one_in(3).then(|| dice.within(2..=3));
    let width = match gang {
        Some(size) if owner == Owner::Nobody && dice.one_in(2) => size - 1 + 2 * dice.within(0..=2).min(1),
        Some(size) => size,
        None => dice.within(1..=3),
    };
    let (is_whole_gang, oddity) = (gang == Some(width), dice.within(0..=31));
    Work {
        queue,
        owner,
        size: Size(dice.within(1..=if gang.is_some() { 2 } else { 4 }), dice.one_in(5).into(), 0),
        priority: dice.one_in(4).into(),
        width,
        completions: width + u32::from(gang.is_none() && dice.one_in(3)),
        gang,
        in_one_rack: is_live && is_whole_gang && dice.one_in(2),
        claims: match oddity {
            0..=3 => Claims::Own,
            4..=9 if is_whole_gang && owner == Owner::Job => Claims::Shared,
            _ => Claims::None,
        },
        grace: seconds(dice.pick(&[0, 1, 5, 20]).unwrap()),
        budget: (owner != Owner::Nobody && (10..=14).contains(&oddity)).then_some(oddity % 2),
        other_gate: (15..=17).contains(&oddity),
        unplaceable: (18..=19).contains(&oddity),
        lacks_volume: oddity == 20,
        days: Some(dice.within(0..=3)).filter(|days| *days > 0 && owner != Owner::Service),
        user: dice.within(0..=1),
        ..Work::default()
    }
}

fn index_below(dice: &mut Dice, length: usize) -> Option<usize> {
    (length > 0).then(|| dice.within(0..=length as u32 - 1) as usize)
}

impl World {
    fn submit_any(&mut self, dice: &mut Dice, queue: usize) {
        if !dice.one_in(9) {
            self.submit(work(dice, queue, self.truth.pool_of(queue).live));
            return;
        }
        let plain = Work { queue, size: Size::cpus(1), width: 1, priority: dice.one_in(4).into(), ..Work::default() };
        let launcher = self.submit(Work { is_launcher: true, ..plain });
        let (size, width) = (Size::cpus(dice.within(1..=2)), dice.within(1..=3));
        self.submit(Work { owner: Owner::Launcher(launcher), size, width, ..plain });
        self.note("launcher", format!("w{launcher}"));
    }

    fn step(&mut self, dice: &mut Dice) {
        let queue = index_below(dice, self.truth.queues.len()).unwrap();
        match dice.within(0..=36) {
            0..=5 if self.works.len() < MOST_WORKS => {
                self.submit_any(dice, queue);
                (0..dice.within(1..=5)).for_each(|_| _ = self.run_controller(usize::MAX));
            }
            0..=7 => _ = self.run_controller(dice.within(0..=7) as usize),
            8..=10 => self.deliver(Kind::Pod, dice.within(1..=8) as usize),
            11..=12 => {
                dice.pick(&self.lagging_kinds())
                    .into_iter()
                    .for_each(|kind| self.deliver(kind, dice.within(1..=4) as usize));
            }
            13..=16 if self.flights() > 0 => self.disturb_a_release(dice),
            13..=16 => self.deliver(Kind::Pod, usize::MAX),
            17..=19 => self.settle(!dice.one_in(3)),
            20..=22 => self.let_time_pass(dice),
            23 if !self.truth.nodes.is_empty() => self.disturb_a_node(dice),
            23..=29 => self.disturb_a_pod(dice),
            30 if self.truth.queues[queue].is_spent || dice.one_in(3) => {
                self.note("edit budget", format!("q{queue}"));
                self.edit_queue(queue, |queue| queue.is_spent = !queue.is_spent);
            }
            30 => match dice.pick(&[State::Paused, State::Closed, State::Deleted, State::Open, State::Open]).unwrap() {
                _ if self.truth.queues[queue].state != State::Open => {
                    self.edit_queue(queue, |queue| queue.state = State::Open)
                }
                State::Open => self.edit_queue(queue, |queue| queue.quota = cap(dice)),
                state => self.edit_queue(queue, |queue| queue.state = state),
            },
            31 => match self.truth.queues[queue].pool.filter(|_| dice.one_in(2)) {
                Some(pool) => self.edit_pool(pool, |pool| pool.capacity = cap(dice)),
                None => index_below(dice, self.works.len()).into_iter().for_each(|index| self.cancel(index)),
            },
            32 => {
                let fates = [Fate::LostRequest, Fate::LostReply, Fate::Refused, Fate::Crash, Fate::Raced];
                self.network.trap = Some((dice.within(0..=3), dice.pick(&fates).unwrap()));
            }
            33 => {
                self.settle(true);
                dice.pick(&self.service_pods()).into_iter().for_each(|id| self.replace_service_pod(id));
            }
            35 => {
                let can_roll =
                    |it: &Progress| it.work.owner == Owner::Service && it.work.gang.is_none() && !it.cancelled;
                let services: Vec<_> = (0..self.works.len()).filter(|index| can_roll(&self.works[*index])).collect();
                dice.pick(&services).into_iter().for_each(|index| self.roll_out(index));
            }
            34 => self.take_over(dice.one_in(2)),
            _ if dice.one_in(2) => self.finish_a_gang_and_restart(dice, queue),
            _ => self.relist_pods(),
        }
        self.clocks.reset();
        self.plan();
        if self.flights() > 0 && dice.one_in(3) {
            self.disturb_a_release(dice);
            self.plan();
        }
    }

    fn disturb_a_release(&mut self, dice: &mut Dice) {
        let fates = [Fate::Served, Fate::LostReply, Fate::LostRequest, Fate::Refused, Fate::Late];
        let index = index_below(dice, self.flights()).unwrap();
        self.land(index, dice.pick(&fates).unwrap());
    }

    fn let_time_pass(&mut self, dice: &mut Dice) {
        match dice.within(0..=3) {
            // Shorter than a release may take, so that the leader retries while an attempt is still on its way.
            0 => self.advance(self.now + seconds(1) / 2),
            1 if self.network.trap.is_none() => self.pass(seconds(dice.within(1..=70))),
            _ => self.advance(self.now + seconds(dice.within(1..=30))),
        }
        self.note("time passes", String::new());
    }

    fn disturb_a_node(&mut self, dice: &mut Dice) {
        let node = index_below(dice, self.truth.nodes.len()).unwrap();
        match dice.within(0..=4) {
            _ if self.truth.nodes[node].health != Health::Open => self.set_health(node, Health::Open),
            0 => self.drain_node(node),
            1 => self.set_health(node, Health::Cordoned),
            2 => self.set_health(node, Health::Dead),
            _ => self.set_health(node, Health::Stalled),
        }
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
        let pod = self.truth.pods[&id].clone();
        match dice.within(0..=7) {
            _ if pod.is_deleting() => self.delete_pod(id, true),
            0 => self.delete_pod(id, true),
            1 => self.delete_pod(id, false),
            2 if self.truth.nodes.is_empty() => self.resize(id, dice.within(1..=5)),
            _ if pod.other_gate => self.lift_other_gate(id),
            _ if pod.gated => self.explain(id),
            _ if pod.node.is_none() => self.bind(id),
            3 => self.finish(id, false),
            _ if self.running().contains(&id) => self.finish(id, true),
            _ => {}
        }
    }

    /// A successor has only the pods to tell it how far a gang has come.
    fn finish_a_gang_and_restart(&mut self, dice: &mut Dice, queue: usize) {
        if self.works.len() < MOST_WORKS && dice.one_in(2) {
            self.submit(Work { queue, size: Size::cpus(1), priority: 1, gang: Some(2), width: 3, ..Work::default() });
        }
        self.settle(true);
        let mut members = self.running();
        members.retain(|id| self.works[self.truth.pods[id].work].work.gang.is_some());
        let has_extras = |id: &usize| {
            self.works[self.truth.pods[id].work].work.gang < Some(self.works[self.truth.pods[id].work].work.width)
        };
        let Some(first) = members.iter().copied().find(has_extras).or(dice.pick(&members)) else { return };
        let work = self.truth.pods[&first].work;
        members.retain(|id| self.truth.pods[id].work == work);
        members.truncate(self.works[work].work.gang.unwrap() as usize - usize::from(dice.one_in(3)));
        members.into_iter().for_each(|id| self.finish(id, true));
        self.settle(true);
        self.take_over(true);
    }
}

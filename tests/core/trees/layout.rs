//! A random tree of pools with its queues, and the objects that it stands for. Only CPUs count.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{fixture::Edit, wire::ours};

pub const FLAVORS: [&str; 2] = ["fast", "slow"];
pub const RECLAIM_AFTER: u64 = 10;

/// A pool or a queue. Each comes after its parent, and the first is the top pool.
#[derive(Clone, Debug, Default)]
pub struct Member {
    pub parent: Option<usize>,
    pub is_queue: bool,
    /// A capacity or a quota, in all and by flavor.
    pub cap: Option<u32>,
    pub flavor_caps: [Option<u32>; 2],
    pub guaranteed: u32,
    pub lendable: Option<u32>,
    pub priority: u32,
    pub weight: u32,
    pub preempts: bool,
}

#[derive(Debug)]
pub struct Layout {
    pub members: Vec<Member>,
    pub has_flavors: bool,
    pub is_fair: bool,
    pub min_run_time: u64,
}

fn cpus(amount: Option<u32>) -> Value {
    amount.map_or(Value::Null, |amount| json!({"cpu": amount}))
}

impl Layout {
    /// The guarantees in a pool never add up to more than it is guaranteed itself, so all can be met.
    ///
    /// With `by_department`, only pools have guarantees. That is rare by chance, and it is where a pool's own right to room shows.
    pub fn random(random: &mut Rng, by_department: bool) -> Self {
        let (size, has_flavors) = (random.u32(8..=16), random.u8(..3) == 0);
        let halves = [Some(size / 2), Some(size - size / 2)].map(|half| half.filter(|_| has_flavors));
        let mut members = vec![Member { cap: Some(size), flavor_caps: halves, ..Member::default() }];
        // What each pool may still promise, and which pool's promise a pool that states none draws on.
        let (mut unpromised, mut draws_on) = (vec![size], vec![0]);
        let pools = random.usize(1..=6);
        for number in 1..pools + random.usize(2..=5) {
            let is_queue = number >= pools;
            let parent = if random.bool() { number.min(pools) - 1 } else { random.usize(..number.min(pools)) };
            let source = draws_on[parent];
            let most = unpromised[source].min(6);
            let guaranteed = match by_department {
                true if is_queue => 0,
                true => most,
                false if random.bool() => random.u32(0..=most),
                false => 0,
            };
            unpromised[source] -= guaranteed;
            unpromised.push(guaranteed);
            draws_on.push(if guaranteed > 0 { number } else { source });
            let may_be_capped = (is_queue || guaranteed > 0) && random.u8(..3) == 0;
            members.push(Member {
                parent: Some(parent),
                is_queue,
                cap: may_be_capped.then(|| guaranteed.max(4) + random.u32(..4)),
                flavor_caps: [(has_flavors && is_queue && random.bool()).then(|| random.u32(1..4)), None],
                guaranteed,
                lendable: (is_queue && guaranteed > 0 && random.u8(..3) == 0).then(|| random.u32(..guaranteed)),
                priority: (random.u8(..4) == 0).into(),
                weight: random.u32(1..=3),
                preempts: is_queue && random.bool(),
            });
        }
        Self { members, has_flavors, is_fair: random.bool(), min_run_time: 30 * u64::from(random.u8(..3) == 0) }
    }

    pub fn queues(&self) -> Vec<usize> {
        (0..self.members.len()).filter(|at| self.members[*at].is_queue).collect()
    }

    /// The member, and each pool above it.
    pub fn path(&self, member: usize) -> Vec<usize> {
        std::iter::successors(Some(member), |at| self.members[*at].parent).collect()
    }

    pub fn objects(&self) -> impl Iterator<Item = Value> {
        self.members.iter().enumerate().map(|(at, member)| {
            let parent = member.parent.map(|parent| format!("m{parent}"));
            let flavors = |key: &str| {
                let flavor = |(name, cap): (&&str, &Option<u32>)| {
                    let labels = (!member.is_queue).then(|| json!({"kind": name}));
                    json!({"name": name}).with(json!({"nodeLabels": labels, key: cpus(*cap)}))
                };
                self.has_flavors.then(|| FLAVORS.iter().zip(&member.flavor_caps).map(flavor).collect::<Vec<_>>())
            };
            let shared = json!({
                "guaranteed": cpus(Some(member.guaranteed).filter(|it| *it > 0)),
                "priority": member.priority,
                "weight": member.weight,
            });
            let (kind, spec) = match (member.is_queue, &parent) {
                (true, _) => (
                    "Queue",
                    shared.with(json!({
                        "pool": parent,
                        "quota": cpus(member.cap),
                        "flavors": flavors("quota"),
                        "lendable": cpus(member.lendable),
                        "preemptAfter": member.preempts.then_some("10s"),
                        "overtakeFor": "30s",
                    })),
                ),
                (false, Some(_)) => ("Pool", shared.with(json!({"parent": parent, "capacity": cpus(member.cap)}))),
                (false, None) => (
                    "Pool",
                    json!({
                        "capacity": cpus(member.cap),
                        "flavors": flavors("capacity"),
                        "reclaimAfter": format!("{RECLAIM_AFTER}s"),
                        "reclaimFor": if self.is_fair { "FairShare" } else { "Guarantee" },
                        "minRunTime": format!("{}s", self.min_run_time),
                    }),
                ),
            };
            ours(kind, &format!("m{at}"), json!({}).with(spec))
        })
    }
}

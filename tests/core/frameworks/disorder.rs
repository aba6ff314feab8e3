//! Seeded mixes of every kind of gang, through evictions, failovers, failed reads and controllers that stall.

use lab::{frameworks::key, text};
use serde_json::{Value, json};
use stallgate::simulator::Kind;

use super::{ML, World, elastic::elastic, id, of_three, stages::staged};
use crate::{
    fixture::{Edit, RACK, node},
    wire::{self, ours},
};

const QUOTA: usize = 7;
/// Each object needs so many pods of one CPU.
const SIZE: usize = 3;
const NAMES: [&str; 4] = ["ash", "birch", "cedar", "elm"];

fn wait_within_quota(world: &mut World, seconds: u32) {
    for _ in 0..seconds {
        world.wait(1);
        let pods = world.cluster.list(Kind::Pod, ML);
        let is_live = |pod: &Value| matches!(text(&pod["status"]["phase"]), "Pending" | "Running");
        assert!(pods.iter().filter(|pod| is_live(pod) && !wire::is_gated(pod)).count() <= QUOTA);
    }
}

fn run(seed: u64) {
    let mut dice = fastrand::Rng::with_seed(seed);
    let mut world = World::new(json!({"quota": {"cpu": QUOTA}, "startTimeout": "1m", "pool": "fleet"}));
    world.put(ours("Pool", "fleet", json!({"nodeSelector": {"fleet": "yes"}})));
    for (name, rack, cpus) in [("a1", "a", 2), ("a2", "a", 2), ("b1", "b", 5)] {
        world.put(node(name, rack, cpus).labelled(json!({"fleet": "yes"})));
    }
    let topologies = [json!({}), json!({"topologyKey": RACK}), json!({"preferredTopologyKeys": [RACK]})];
    world.policy(dice.choice(topologies).unwrap());

    let kinds: Vec<_> = of_three("").into_iter().chain(staged().map(|(object, _)| object)).chain(elastic()).collect();
    let mut unfinished = Vec::new();
    for name in NAMES {
        let object = dice.choice(&kinds).unwrap().clone().with(json!({"metadata": {"name": name}, "status": null}));
        unfinished.push(key(&object));
        world.create(object);
        for _ in 0..3 {
            match (dice.u8(..5), dice.choice(world.running(""))) {
                (0, Some(pod)) => world.cluster.evict(&id(&pod)).unwrap(),
                (1, _) => world.fail_over(),
                (2, _) => world.cluster.fail_reads_of_owners(dice.bool()),
                (3, _) => world.stand_ins_run = dice.bool(),
                _ => {}
            }
            wait_within_quota(&mut world, dice.choice([1, 2, 5, 40]).unwrap());
        }
    }

    world.cluster.fail_reads_of_owners(false);
    world.stand_ins_run = true;
    for _ in 0..100 {
        wait_within_quota(&mut world, 10);
        for (kind, name) in unfinished.extract_if(.., |(_, name)| world.count(name).0 >= SIZE).collect::<Vec<_>>() {
            world.delete(&kind, &name);
        }
        if unfinished.is_empty() {
            return;
        }
    }
    panic!("these never ran whole: {unfinished:?}; running: {:?}", world.running(""));
}

#[test]
fn no_release_exceeds_the_quota_and_every_gang_runs_whole_in_the_end() {
    let seeds = crate::simulation::seeds().unwrap_or(0..20);
    let failed: Vec<_> = seeds.filter(|seed| std::panic::catch_unwind(|| run(*seed)).is_err()).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

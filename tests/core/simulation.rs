//! Seeded histories of the simulated cluster, each judged by the oracle.
//!
//! `SEEDS=17..18 cargo test --test core simulation` replays one, and `SEEDS=0..100000` searches further.

use std::{collections::BTreeMap, ops::Range, panic};

use crate::model::history;

const CHOICES: usize = 320;
/// What must happen in every kind of cluster.
const EVERYWHERE: [&str; 16] = [
    "lost request",
    "lost reply",
    "late request",
    "stale release",
    "fenced",
    "refuse",
    "relist",
    "restart",
    "new term",
    "edit queue",
    "edit budget",
    "expire",
    "start timeout",
    "launcher",
    "replace",
    "roll out",
];

pub fn seeds() -> Option<Range<u64>> {
    let text = std::env::var("SEEDS").ok()?;
    let range = text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    Some(range.expect("SEEDS is a range, such as 0..5000"))
}

/// Runs the histories of one kind of cluster. Each of `expected` must happen in at least one in a hundred.
fn search(kind: u8, expected: &[&str]) {
    let mut seen = BTreeMap::<&str, usize>::new();
    let mut faults = BTreeMap::<String, Vec<(u64, String)>>::new();
    let chosen: Vec<_> = seeds().unwrap_or(0..800).filter(|seed| seed % 4 == u64::from(kind)).collect();
    for seed in &chosen {
        let mut choices = vec![kind; CHOICES];
        fastrand::Rng::with_seed(*seed).fill(&mut choices[1..]);
        let world = panic::catch_unwind(|| history::run(choices)).unwrap_or_else(|_| panic!("seed {seed} panicked"));
        world.tally.keys().for_each(|what| *seen.entry(what).or_default() += 1);
        if let Err(story) = world.verdict() {
            faults.entry(story.split([':', '\n']).next().unwrap().into()).or_default().push((*seed, story));
        }
    }
    for (rule, stories) in &faults {
        let (seed, story) = stories.iter().min_by_key(|(_, story)| story.len()).unwrap();
        println!(
            "=== {rule}: {} of {} histories. The shortest is seed {seed}:\n{story}\n",
            stories.len(),
            chosen.len()
        );
    }
    println!("histories in which each thing happened: {seen:?}");
    assert!(faults.is_empty(), "rules were broken: {:?}", faults.keys());
    for what in EVERYWHERE.iter().chain(expected).filter(|_| seeds().is_none()) {
        assert!(seen.get(what).is_some_and(|count| count * 100 >= chosen.len()), "{what:?} is too rare to be tested");
    }
}

#[test]
fn lone_queues_keep_every_rule() {
    search(0, &["resize", "resume", "finished gang runs on"]);
}

#[test]
fn a_pool_keeps_every_rule() {
    search(1, &["resize", "edit pool"]);
}

#[test]
fn a_pool_that_reclaims_keeps_every_rule() {
    search(2, &["reclaim", "suspend", "resume", "mark", "evict", "spare"]);
}

#[test]
fn a_live_pool_keeps_every_rule() {
    search(3, &["edit pool", "reclaim", "drain", "node dies", "unschedulable"]);
}

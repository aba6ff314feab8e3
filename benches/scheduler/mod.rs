//! The scheduler alone, in this process, through `stallgate::offline::Core`: what a cycle and an event cost.

mod cluster;
mod cycles;
mod events;
mod trace;
pub mod tree;

use anyhow::{Result, ensure};

use self::cluster::{Owner, Planned};
use crate::{
    Options,
    report::{Report, Series, Target, Unit},
    simulated::PODS_A_NODE,
};

const LONGEST_CYCLE_MS: f64 = 20.0;

type Part = fn(&Options, &mut Report) -> Result<()>;

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let parts: [(&str, Part); 7] = [
        ("releases", releases),
        ("unrelated events", unrelated_events),
        ("victims", victims),
        ("a gang's events", gang_events),
        ("a gang's placement", gang_placement),
        ("a follower", follower),
        ("a simulation", simulation),
    ];
    // After one wrong answer, the other figures are still worth having.
    let mut failures = Vec::new();
    for (name, part) in parts {
        eprintln!("  {name}");
        failures.extend(part(options, report).err().map(|error| format!("{name}: {error:#}")));
    }
    ensure!(failures.is_empty(), "{}", failures.join("; "));
    Ok(())
}

fn follower(options: &Options, report: &mut Report) -> Result<()> {
    let namespaces = options.sized(10_000, 1000);
    let kept = Series::new(Unit::Count, [events::follower(namespaces)? as f64]);
    report
        .row(format!("Queues that a follower keeps after {namespaces} namespaces came and went"), &kept)
        .target(Target::AtMost(0.0));
    Ok(())
}

fn simulation(options: &Options, report: &mut Report) -> Result<()> {
    let path = &options.kth_trace;
    if !path.exists() {
        let skipped = format!("SKIPPED: simulating the KTH trace, as {} is missing; see --kth-trace.", path.display());
        eprintln!("  {skipped}");
        report.note(skipped);
        return Ok(());
    }
    let times = Series::new(Unit::Seconds, repeat(options, || Ok(trace::simulate(path, &[])?.0))?);
    report.row(format!("Simulate the KTH trace, {} jobs", trace::JOBS), &times).target(Target::AtMost(5.0));
    trace::waits(path, report)
}

fn repeat<T>(options: &Options, once: impl Fn() -> Result<T>) -> Result<Vec<T>> {
    (0..options.rounds(3)).map(|_| once()).collect()
}

fn total(rounds: &[Planned]) -> Series {
    Series::new(Unit::Millis, rounds.iter().map(|round| round.total))
}

fn longest_cycle(report: &mut Report, rounds: &[Planned]) {
    let longest = Series::new(Unit::Millis, rounds.iter().map(|round| round.longest_cycle));
    report.row("Its longest cycle", &longest).target(Target::AtMost(LONGEST_CYCLE_MS));
}

fn releases(options: &Options, report: &mut Report) -> Result<()> {
    let (nodes, pods) = (options.nodes(), options.sized(10_000, 1000));
    for (queues, from) in [(1, "one queue"), (100, "100 queues")] {
        let rounds = repeat(options, || cycles::releases(nodes, pods, queues))?;
        let work = format!("Plan {pods} releases on {nodes} nodes, from {from}");
        report.row(work, &total(&rounds)).target(Target::AtMost(500.0));
        longest_cycle(report, &rounds);
    }
    Ok(())
}

fn unrelated_events(options: &Options, report: &mut Report) -> Result<()> {
    for nodes in [options.nodes(), options.nodes() / 10] {
        let rounds = repeat(options, || events::unrelated(nodes))?;
        let size = format!("{nodes} nodes, {} pods and a reserving head", nodes * PODS_A_NODE);
        let status = Series::new(Unit::Micros, rounds.iter().map(|round| round.status_change));
        report.row(format!("An unrelated pod's change of status, with {size}"), &status).target(Target::AtMost(20.0));
        let passing = Series::new(Unit::Micros, rounds.iter().map(|round| round.arrival_or_deletion));
        report
            .row("The same, for its arrival or deletion on a node of the pool", &passing)
            .target(Target::AtMost(20.0));
    }
    Ok(())
}

fn victims(options: &Options, report: &mut Report) -> Result<()> {
    let (small, medium, large) = (options.nodes() / 50, options.nodes() / 10, options.nodes());
    for owner in [Owner::ReplicaSet, Owner::Job] {
        let mut totals = Vec::new();
        for nodes in [small, medium, large] {
            let rounds = repeat(options, || cycles::victims(nodes, owner))?;
            let work = format!("Choose victims to free one of {nodes} nodes, among pods of {owner:?}s");
            let row = report.row(work, &total(&rounds));
            if nodes == medium {
                row.target(Target::AtMost(50.0));
            } else if nodes == large {
                row.beside("a tenth", &totals[1]).target(Target::Within(15.0));
            }
            longest_cycle(report, &rounds);
            totals.push(total(&rounds));
        }
    }
    Ok(())
}

fn gang_events(options: &Options, report: &mut Report) -> Result<()> {
    let members = options.sized(4000, 400);
    let measure = |members| repeat(options, || events::gang(members)).map(|rounds| Series::new(Unit::Millis, rounds));
    let (large, small) = (measure(members)?, measure(members / 4)?);
    let work = format!("The arrival, release, binding and success of each of a gang's {members} members");
    // Linear would be 4, and quadratic 16.
    report.row(work, &large).beside("a quarter", &small).target(Target::Within(5.0));
    Ok(())
}

fn gang_placement(options: &Options, report: &mut Report) -> Result<()> {
    let (nodes, members) = (options.nodes(), options.sized(1000, 100));
    let rounds = repeat(options, || cycles::gang_in_two_levels(nodes, members))?;
    let work = format!("Place a gang of {members} pods among {nodes} nodes, with two preferred levels");
    report.row(work, &total(&rounds)).target(Target::AtMost(50.0));
    Ok(())
}

//! One cohort of the baseline in Kueue's scheduler performance test: six queues that share 120 CPUs.
//!
//! Kueue's harness runs no pods. Here each unit is a pod that is scheduled and run, and a small control plane cannot
//! start 600 a second. So the mix is stretched: 1/N of the units, each N times as long and N times as far apart.
//! That keeps each class's CPU-seconds, the arrival rate of work and the ideal duration.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use lab::{
    Lab,
    build::{self, Edit},
};
use serde_json::json;

use crate::{
    Options,
    measure::pods,
    plane,
    report::{Report, Series, Target, Unit},
};

const QUEUES: u32 = 6;
const GUARANTEED: u32 = 20;
/// The guarantee, and Kueue's borrowing limit of 100.
const QUOTA: u32 = 120;
/// The default of 5m outlasts this benchmark, and would let small units pass large ones throughout.
const OVERTAKE_FOR: &str = "0s";
const CAPACITY: u32 = QUEUES * GUARANTEED;

struct Class {
    name: &'static str,
    count: u32,
    cpus: u32,
    priority: i32,
    runtime: Duration,
    spacing: Duration,
}

const CLASSES: [Class; 3] = [
    Class { name: "large", count: 50, cpus: 20, priority: 200, runtime: millis(1000), spacing: millis(1200) },
    Class { name: "medium", count: 100, cpus: 5, priority: 100, runtime: millis(500), spacing: millis(500) },
    Class { name: "small", count: 350, cpus: 1, priority: 50, runtime: millis(200), spacing: millis(100) },
];

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn stretch(text: &str) -> Result<u32, &'static str> {
    let divides = |stretch: &u32| CLASSES.iter().all(|class| class.count.is_multiple_of(*stretch));
    text.parse().ok().filter(divides).ok_or("must be 1, 2, 5, 10, 25 or 50")
}

/// Fractions of the pool's CPU-seconds, and each class's mean wait in seconds.
struct Run {
    charged: f64,
    working: f64,
    waits: [f64; 3],
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let (lab, ..) = plane::with_stallgate(&[]);
    lab.api.create(&build::pool("mix", json!({"capacity": {"cpu": CAPACITY}}))).ok();
    for class in &CLASSES {
        lab.api.create(&build::priority_class(class.name, class.priority)).ok();
    }
    for namespace in (0..QUEUES).map(namespace) {
        let spec = json!({"pool": "mix", "guaranteed": {"cpu": GUARANTEED}, "quota": {"cpu": QUOTA}, "overtakeFor": OVERTAKE_FOR});
        lab.enabled_namespace(&namespace);
        lab.queue(&namespace, "default", spec);
    }
    let runs: Vec<Run> = (0..options.rounds(1)).map(|round| once(&lab, round, options)).collect::<Result<_>>()?;

    let share = |figure: fn(&Run) -> f64| Series::new(Unit::Percent, runs.iter().map(figure));
    report.row("Mix: use of quota, charged", &share(|run| run.charged)).target(Target::AtLeast(85.0));
    report.row("Mix: use of quota, run time only", &share(|run| run.working));
    let waits = |class: usize| Series::new(Unit::Seconds, runs.iter().map(|run| run.waits[class]));
    for (other, class) in CLASSES.iter().enumerate().skip(1) {
        let row = report.row("Mix: mean wait of large units", &waits(0));
        row.beside(class.name, &waits(other)).target(Target::Within(1.0));
    }
    Ok(())
}

fn namespace(queue: u32) -> String {
    format!("mix-{queue}")
}

fn once(lab: &Lab, round: usize, options: &Options) -> Result<Run> {
    let stretch = options.mix_stretch;
    let count = |class: &Class| (class.count / stretch).div_ceil(options.sized(1, 5) as u32);
    let prefix = |class: &Class| format!("{}-{round}-", class.name);
    let (start, feeds) = (Instant::now(), CLASSES.len() * QUEUES as usize);
    lab::in_parallel(feeds, feeds, |feed| {
        let (class, namespace) = (&CLASSES[feed % CLASSES.len()], namespace((feed / CLASSES.len()) as u32));
        for index in 1..=count(class) {
            sleep((class.spacing * stretch * index).saturating_sub(start.elapsed()));
            let pod = build::pod(&namespace, &format!("{}{index}", prefix(class)), &class.cpus.to_string());
            let pod = pod.run_for((class.runtime * stretch).as_secs_f64());
            lab.api.create(&pod.pod_spec(json!({"priorityClassName": class.name}))).ok();
        }
    });

    let (mut charged, mut working, mut waits, mut moments) = (0.0, 0.0, [0.0; 3], Vec::new());
    for (class, wait) in CLASSES.iter().zip(&mut waits) {
        let lives = pods::finished(lab, &prefix(class), (QUEUES * count(class)) as usize)?;
        for life in &lives {
            charged += f64::from(class.cpus) * (life.ended - life.released).as_secs_f64();
            working += f64::from(class.cpus) * (class.runtime * stretch).as_secs_f64();
            *wait += (life.released - life.created).as_secs_f64() / lives.len() as f64;
            moments.extend([life.created, life.ended]);
        }
    }
    let peak = lab.pods.peak_released_cpu(|_| true);
    ensure!(peak <= u64::from(CAPACITY) * 1000, "{peak} millicores were released into a pool of {CAPACITY} CPUs");
    let (first, last) = moments.iter().min().zip(moments.iter().max()).context("no pod ran")?;
    let offered = f64::from(CAPACITY) * (*last - *first).as_secs_f64();
    Ok(Run { charged: charged / offered, working: working / offered, waits })
}

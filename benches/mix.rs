//! One cohort of the baseline in Kueue's scheduler performance test: six queues that share 120 CPUs, with preemption.
//!
//! Kueue's harness runs no pods. Here each unit is a Job whose pod is scheduled and run, and a small control plane cannot
//! start 600 a second. So the mix is stretched: 1/N of the units, each N times as long and N times as far apart.
//! That keeps each class's CPU-seconds, the arrival rate of work and the ideal duration.

use std::{
    collections::HashMap,
    sync::Mutex,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use lab::{
    Lab, PodEvent,
    build::{self, Edit},
};
use serde_json::{Value, json};

use crate::{
    Options,
    measure::process::until,
    peers::kueue,
    plane,
    report::{Report, Series, Target, Unit},
};

const QUEUES: u32 = 6;
const GUARANTEED: u32 = 20;
/// The guarantee, and Kueue's borrowing limit of 100.
const QUOTA: u32 = 120;
/// The default of 5m outlasts this benchmark, and would let small units pass large ones throughout.
const OVERTAKE_FOR: &str = "0s";
/// Kueue preempts at once.
const PREEMPT_AFTER: &str = "0s";
const CAPACITY: u32 = QUEUES * GUARANTEED;
/// The label that tells which Job a pod is of.
const UNIT: &str = "unit";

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

struct Run {
    /// Fractions of the pool's CPU-seconds.
    charged: f64,
    working: f64,
    /// Each class's mean, in seconds.
    waits: [f64; 3],
    duration: f64,
    preemptions: f64,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let theirs = match options.kueue_binary.as_ref().zip(options.kueue_manifests.as_ref()) {
        Some((binary, manifests)) => {
            let (lab, _) = plane::bare();
            kueue::start(&lab, binary, manifests)?;
            let namespaces: Vec<_> = (0..QUEUES).map(namespace).collect();
            Some(rounds(&lab, options, &kueue::cohort(&lab, &namespaces, GUARANTEED, QUOTA - GUARANTEED))?)
        }
        None => {
            report.note("Kueue was not run on the mix: give --kueue-binary and --kueue-manifests.");
            None
        }
    };
    let ours = with_stallgate(options)?;

    let mut compare = |work: &str, unit, figure: &dyn Fn(&Run) -> f64, target: Option<Target>| {
        let row = report.row(format!("Mix: {work}"), &Series::new(unit, ours.iter().map(figure)));
        row.target(target);
        if let Some(theirs) = &theirs {
            row.beside("Kueue", &Series::new(unit, theirs.iter().map(figure)));
        }
    };
    compare("use of quota, charged", Unit::Percent, &|run| run.charged, Some(Target::AtLeast(95.0)));
    compare("use of quota, runs that finished", Unit::Percent, &|run| run.working, None);
    compare("time to drain", Unit::Seconds, &|run| run.duration, None);
    compare("pods preempted", Unit::Count, &|run| run.preemptions, None);
    for (at, class) in CLASSES.iter().enumerate() {
        let target = (at == 0).then_some(Target::Within(1.0));
        compare(&format!("mean wait of {} units", class.name), Unit::Seconds, &|run| run.waits[at], target);
    }
    Ok(())
}

fn with_stallgate(options: &Options) -> Result<Vec<Run>> {
    let (lab, ..) = plane::with_stallgate(&[]);
    lab.api.create(&build::pool("mix", json!({"capacity": {"cpu": CAPACITY}, "reclaimAfter": PREEMPT_AFTER}))).ok();
    for namespace in (0..QUEUES).map(namespace) {
        let spec = json!({
            "pool": "mix",
            "guaranteed": {"cpu": GUARANTEED},
            "quota": {"cpu": QUOTA},
            "overtakeFor": OVERTAKE_FOR,
            "preemptAfter": PREEMPT_AFTER,
        });
        lab.enabled_namespace(&namespace);
        lab.queue(&namespace, "default", spec);
    }
    let runs = rounds(&lab, options, &json!({}))?;
    let peak = lab.pods.peak_released_cpu(|_| true);
    ensure!(peak <= u64::from(CAPACITY) * 1000, "{peak} millicores were released into a pool of {CAPACITY} CPUs");
    Ok(runs)
}

fn namespace(queue: u32) -> String {
    format!("mix-{queue}")
}

/// `labels` put a Job into its queue.
fn rounds(lab: &Lab, options: &Options, labels: &Value) -> Result<Vec<Run>> {
    for class in &CLASSES {
        lab.api.create(&build::priority_class(class.name, class.priority)).ok();
    }
    (0..options.rounds(1)).map(|round| once(lab, round, options, labels)).collect()
}

/// Creates the Jobs of one round on their schedule. Gives each one's class and when it was made, by the label of its pods.
fn feed(lab: &Lab, round: usize, options: &Options, labels: &Value) -> HashMap<String, (usize, Instant)> {
    let (stretch, created) = (options.mix_stretch, Mutex::new(HashMap::new()));
    let (start, feeds) = (Instant::now(), CLASSES.len() * QUEUES as usize);
    lab::in_parallel(feeds, feeds, |feed| {
        let (at, namespace) = (feed % CLASSES.len(), namespace((feed / CLASSES.len()) as u32));
        let class = &CLASSES[at];
        for index in 1..=(class.count / stretch).div_ceil(options.sized(1, 5) as u32) {
            sleep((class.spacing * stretch * index).saturating_sub(start.elapsed()));
            let name = format!("{namespace}-{}-{round}-{index}", class.name);
            let job = build::job(&namespace, &name, 1, &class.cpus.to_string()).pod_label(UNIT, &name);
            let job =
                job.run_for((class.runtime * stretch).as_secs_f64()).pod_spec(json!({"priorityClassName": class.name}));
            created.lock().expect("no feed panics with the lock").insert(name, (at, Instant::now()));
            lab.api.create(&job.merge(json!({"metadata": {"labels": labels}}))).ok();
        }
    });
    created.into_inner().expect("no feed panics with the lock")
}

fn once(lab: &Lab, round: usize, options: &Options, labels: &Value) -> Result<Run> {
    let cpu_seconds = || (0..QUEUES).map(|queue| lab.pods.released_cpu_seconds(&namespace(queue))).sum::<f64>();
    let (charged_before, units) = (cpu_seconds(), feed(lab, round, options, labels));
    let unit_of = |pod: &PodEvent| units.get(pod.label(UNIT)?).copied();
    let has_succeeded = |pod: &PodEvent| unit_of(pod).is_some() && pod.phase == "Succeeded";
    let finished = || -> HashMap<_, _> {
        lab.pods.firsts("", has_succeeded).into_iter().map(|pod| (pod.labels[UNIT].clone(), pod)).collect()
    };
    until("every Job of the mix to succeed", || {
        Ok(lab.pods.count("", has_succeeded) >= units.len() && finished().len() == units.len())
    })?;

    let releases = lab.pods.firsts("", |pod| unit_of(pod).is_some() && pod.holds_quota());
    let released: HashMap<_, _> = releases.iter().map(|pod| (&pod.uid, pod.at)).collect();
    let (mut working, mut waits, mut moments) = (0.0, [0.0; 3], Vec::new());
    for pod in finished().values() {
        let (at, created) = unit_of(pod).context("a pod of no unit")?;
        let began = released.get(&pod.uid).context("a pod ended without a release")?;
        working += f64::from(CLASSES[at].cpus) * (CLASSES[at].runtime * options.mix_stretch).as_secs_f64();
        waits[at] += (*began - created).as_secs_f64() / units.values().filter(|(class, _)| *class == at).count() as f64;
        moments.extend([created, pod.at]);
    }
    let (first, last) = moments.iter().min().zip(moments.iter().max()).context("no pod ran")?;
    let duration = (*last - *first).as_secs_f64();
    let offered = f64::from(CAPACITY) * duration;
    let (charged, preemptions) = ((cpu_seconds() - charged_before) / offered, (releases.len() - units.len()) as f64);
    Ok(Run { charged, working: working / offered, waits, duration, preemptions })
}

//! `cargo demo`: stallgate on a real control plane, narrated. It exits 0 only if it saw what it tells.
//!
//! It is a test target so that cargo builds the stallgate binary for it, and so that `cargo test` keeps it true.

mod pressure;
mod queues;

use std::{env, sync::LazyLock, thread, time::Instant};

use lab::{Lab, Node, NodeSpec, Options, Stats};

const USAGE: &str = "Usage: cargo demo [--keep]\n\n  --keep  Stay up afterwards, and print a kubeconfig";
const BINARY: &str = env!("CARGO_BIN_EXE_stallgate");

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

fn say(text: impl AsRef<str>) {
    println!("{:>5.1}s  {}", START.elapsed().as_secs_f64(), text.as_ref());
}

fn chapter(title: &str) {
    println!("\n== {title}");
}

/// Runs stallgate's command line, and prints it with its output.
fn show(lab: &Lab, args: &[&str]) {
    let output = lab::succeed(lab.cli(args).env("KUBECONFIG", lab.relayed_kubeconfig()));
    println!("\n        $ stallgate {}", args.join(" "));
    output.lines().for_each(|line| println!("        {line}"));
    println!();
}

/// Reads the arguments as the test harness would, for a target with one test called `demo`.
fn is_selected(args: &[String]) -> bool {
    let (mut filters, mut args) = (Vec::new(), args.iter().map(String::as_str));
    while let Some(arg) = args.next() {
        match arg {
            "--ignored" => return false,
            "--skip" if args.next().is_some_and(|skipped| "demo".contains(skipped)) => return false,
            "--test-threads" | "--format" | "--color" | "--logfile" | "-Z" => drop(args.next()),
            _ if !arg.starts_with('-') => filters.push(arg),
            _ => {}
        }
    }
    filters.is_empty() || filters.iter().any(|filter| "demo".contains(filter))
}

fn main() {
    let args: Vec<_> = env::args().skip(1).collect();
    let has = |flag: &str| args.iter().any(|arg| arg == flag);
    if has("--help") || has("-h") {
        println!("{USAGE}");
    } else if is_selected(&args) && has("--list") {
        println!("demo: test");
    } else if is_selected(&args) {
        run(has("--keep"));
    }
}

fn run(keep: bool) {
    say("Starting etcd, kube-apiserver, kube-scheduler and kube-controller-manager on loopback.");
    let lab = Lab::start(Options::new(BINARY));
    let nodes = [("node-1", "a"), ("node-2", "a"), ("node-3", "b"), ("node-4", "b")]
        .map(|(name, rack)| lab.add_node(NodeSpec::new(name).cpu("8").label("example.com/rack", rack)));
    say(format!("Kubernetes 1.{} is up, with four simulated nodes of 8 CPUs in two racks.", lab.minor_version()));
    lab.install();
    lab.start_stallgate(&["--poll-interval=250ms"]);
    say("Applied manifests/install.yaml, and started stallgate.");

    pressure::memory_shortage(&lab, &nodes);
    queues::queue(&lab);
    queues::gang(&lab);
    queues::pool(&lab);
    println!("\nAll of that was seen to happen.");
    if keep {
        stay_up(&lab, &nodes[3]);
    }
}

fn stay_up(lab: &Lab, own: &Node) -> ! {
    own.play(Stats::ThisMachine);
    let cpus = thread::available_parallelism().map_or(1, usize::from).to_string();
    let status = lab::json!({"status": {"capacity": {"cpu": cpus}, "allocatable": {"cpu": cpus}}});
    lab.api.patch("Node", "", &format!("{}/status", own.name), &status).ok();
    println!("\nThe cluster stays up until Ctrl-C, and {} now reports this machine's own /proc/pressure.", own.name);
    println!("A pod runs until it is deleted, or for the seconds in its annotation {}.\n", lab::build::RUN_FOR);
    println!("  export KUBECONFIG={}", lab.relayed_kubeconfig());
    println!("  {BINARY} nodes");
    println!("  {} get queues,pods -A", lab::programs::require("kubectl").display());
    loop {
        thread::park();
    }
}

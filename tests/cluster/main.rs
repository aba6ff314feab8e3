//! stallgate's real binary against a real control plane, one module for each behaviour.

mod airflow;
mod chart;
mod cli;
mod dashboard;
mod defaults;
mod fleet;
mod frameworks;
mod harness;
mod installed;
mod kueue;
mod native;
mod pools;
mod pressure;
mod privilege;
mod progress;
mod queues;
mod released;
mod safety;
mod simulate;
mod team;
mod tenant;
mod the_lab;
mod time;
mod upgrade;
mod walkthroughs;

/// The lab's defaults, with the binary that cargo built.
fn options() -> lab::Options {
    lab::Options::new(env!("CARGO_BIN_EXE_stallgate"))
}

//! stallgate's real binary against a real control plane, one module for each behaviour.

mod pressure;
mod safety;
mod the_lab;

/// The lab's defaults, with the binary that cargo built.
fn options() -> lab::Options {
    lab::Options::new(env!("CARGO_BIN_EXE_stallgate"))
}

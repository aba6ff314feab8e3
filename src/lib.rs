//! Decides whether Kubernetes work may start, and where it may not go. `docs/architecture.md` is the map.

mod admission;
mod api;
mod checks;
mod cli;
mod cluster;
mod defaults;
mod engine;
mod frameworks;
mod index;
mod leader;
mod pressure;
mod resources;
mod scheduler;
mod server;
/// For the tests, the benchmarks and the fuzzers. It is no part of the released interface.
#[doc(hidden)]
pub mod simulator;
mod writes;

pub use cli::run;

/// The pure core behind a JSON interface, with no cluster: for the command line, tests and fuzzers.
///
/// Every `now` is the time since the Unix epoch.
pub mod offline {
    mod admit;
    mod core;
    mod framework;
    mod parse;

    pub use self::{
        core::Core,
        parse::{duration, quantity, summary},
    };

    // It goes through the command line's file reader, so it cannot be in the folder, all of which is pure.
    /// What `stallgate check -o json` prints for a file with these bytes.
    pub fn check(file: &[u8]) -> Result<serde_json::Value, String> {
        crate::cli::check::bytes(file)
    }
}

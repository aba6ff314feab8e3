//! Decides whether Kubernetes work may start, and where it may not go. `docs/architecture.md` is the map.

mod admission;
mod api;
mod cli;
mod cluster;
mod defaults;
mod leader;
pub mod offline;
mod plan;
mod pressure;
mod quota;
mod server;
mod state;

pub use cli::run;

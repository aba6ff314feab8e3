//! Decides whether Kubernetes work may start, and where it may not go. `docs/architecture.md` is the map.
#![allow(dead_code)]

mod admission;
mod api;
mod cli;
mod defaults;
pub mod offline;
mod plan;
mod pressure;
mod quota;
mod state;

pub use cli::run;

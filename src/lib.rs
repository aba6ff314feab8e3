//! Decides whether Kubernetes work may start, and where it may not go. `docs/architecture.md` is the map.
#![allow(dead_code)]

mod api;
mod cli;
mod pressure;
mod quota;

pub use cli::run;

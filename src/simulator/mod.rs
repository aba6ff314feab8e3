//! Nodes, controllers and a clock in memory.

pub mod scenario;

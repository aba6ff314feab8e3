//! The arithmetic and the order of queues. Nothing here does IO or reads a clock.

pub mod account;
pub mod forecast;
mod heads;
pub mod line;
pub mod share;

//! The arithmetic and the order of queues. Nothing here does IO or reads a clock.

pub mod account;
pub mod amounts;
pub mod charge;
pub mod devices;
pub mod forecast;
mod heads;
pub mod limit_range;
pub mod limits;
pub mod line;
pub mod lint;
pub mod quantity;
pub mod share;

//! The leader's one loop.

pub mod planner;
pub mod request;

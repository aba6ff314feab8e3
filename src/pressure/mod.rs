//! Tells from kubelet Summaries which nodes are stalling.
//!
//! ```text
//! Summary -> Sample -> Tracker (gate, evidence and score, for one node) -> guard (for the fleet) -> taints
//! ```
//!
//! Nothing here does IO or reads a clock. Whatever cannot be known leaves a node open.

pub mod attribution;
mod evidence;
pub mod guard;
pub mod score;
pub mod summary;
pub mod tracker;

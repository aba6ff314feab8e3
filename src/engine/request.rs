//! What passes between the engine and whoever drives it: the real leader, or the simulator.

use std::time::Duration;

use crate::api::{time::Moment, verb::Verb};

/// Rules go by the wall clock, as stored times do. Retries go by a steady one, since safety rests on their length.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub wall: Moment,
    /// Since any fixed start.
    pub steady: Duration,
}

#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct RequestId(pub(super) u64);

/// One call to the API server. The driver sends it once, and always reports how it ended.
#[derive(Clone, Debug)]
pub struct Request {
    pub id: RequestId,
    /// The label under which it is counted.
    pub what: &'static str,
    /// `None` reads.
    pub verb: Option<Verb>,
    /// With its query.
    pub path: String,
    pub body: Vec<u8>,
    pub timeout: Duration,
}

//! What passes between the engine and whoever drives it: the real leader, or the simulator.

use std::time::Duration;

use bytes::Bytes;
use serde::de::DeserializeOwned;

use crate::api::{failure::Failure, time::Moment, verb::Verb};

/// How long a call may take, unless it has a reason for another limit.
pub const TIMEOUT: Duration = Duration::from_secs(10);

/// Rules go by the wall clock, as stored times do. Retries go by a steady one, since safety rests on their length.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub wall: Moment,
    /// Since any fixed start.
    pub steady: Duration,
}

#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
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

/// A successful response.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub body: Bytes,
    pub warnings: Vec<String>,
}

impl Reply {
    pub fn text(&self) -> Result<&str, Failure> {
        str::from_utf8(&self.body).map_err(|error| Failure::unknown(&error))
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        serde_json::from_slice(&self.body).map_err(|error| Failure::unknown(&error))
    }
}

/// How a call ended.
pub type Answer = Result<Reply, Failure>;

/// The object that a read found. `None` if it does not exist.
pub fn found<T: DeserializeOwned>(answer: Answer) -> Result<Option<T>, Failure> {
    match answer {
        Err(failure) if failure.is(404) => Ok(None),
        answer => answer?.json().map(Some),
    }
}

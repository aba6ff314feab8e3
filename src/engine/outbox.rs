//! Collects the requests and outcomes of the state machines, until the driver takes them.

use std::time::Duration;

use super::{
    outcome::Outcome,
    request::{Request, RequestId, TIMEOUT},
};
use crate::{api::verb::Verb, writes::action::Telling};

#[derive(Debug, Default)]
pub(super) struct Outbox {
    /// Ids go on across terms, so that a late answer is never taken for that of a newer request.
    last_id: u64,
    pub requests: Vec<Request>,
    pub outcomes: Vec<Outcome>,
    /// For the planner, since no watch would show it that these are missing.
    pub failed_tellings: Vec<Telling>,
}

impl Outbox {
    pub fn read(&mut self, what: &'static str, path: String) -> RequestId {
        self.send(what, None, path, Vec::new(), TIMEOUT)
    }

    pub fn write(&mut self, what: &'static str, verb: Verb, path: String, body: impl Into<Vec<u8>>) -> RequestId {
        self.send(what, Some(verb), path, body.into(), TIMEOUT)
    }

    pub fn send(
        &mut self,
        what: &'static str,
        verb: Option<Verb>,
        path: String,
        body: Vec<u8>,
        timeout: Duration,
    ) -> RequestId {
        self.last_id += 1;
        let id = RequestId(self.last_id);
        self.requests.push(Request { id, what, verb, path, body, timeout });
        id
    }
}

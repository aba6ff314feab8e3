//! The leader's one loop, retries included. The real leader and the simulator only drive it.
//!
//! ```text
//! events --observe--> Planner --actions--> releases, take-backs, writes, lanes --step--> requests
//!                        ^                                 |         ^                      |
//!                        +-------- refused, spared --------+         +------- answer -------+
//! ```
//!
//! A driver calls [`Engine::step`] whenever [`Engine::wake_in`] says so, sends each request once, and reports how it ended.

mod handover;
mod lane;
mod leading;
mod outbox;
pub mod outcome;
pub mod planner;
mod releases;
pub mod request;
mod take_backs;
mod unmetered;
mod writer;

use std::{mem::take, time::Duration};

pub use self::handover::{LONGEST_RELEASE_TIMEOUT, RELEASE_TIMEOUT};
use self::{
    handover::Handover,
    leading::Leading,
    outbox::Outbox,
    outcome::Outcome,
    planner::Planner,
    request::{Answer, Now, Request, RequestId},
};
use crate::{
    api::time::Span,
    index::{event::Event, shared::SharedIndex},
};

/// How often time passes in the index while work is left that may not be planned.
const TICK: Duration = Duration::from_secs(1);

/// One spell as leader.
#[derive(Clone, Debug)]
pub struct Term {
    pub identity: String,
    /// The Lease's resourceVersion when it was taken.
    pub version: String,
}

/// Starts as a follower, which keeps the index up to date and sends nothing.
#[derive(Debug)]
pub struct Engine {
    planner: Planner,
    leading: Option<Leading>,
    handover: Handover,
    out: Outbox,
    current: bool,
    reporting: bool,
    /// Something has happened since the last step.
    changed: bool,
}

impl Default for Engine {
    fn default() -> Self {
        Self::around(Planner::default())
    }
}

impl Engine {
    /// A node's reading counts for `stale_after`. `home` is the namespace that stallgate is installed in.
    pub fn new(stale_after: Span, home: &str) -> Self {
        Self::around(Planner::new(stale_after, home))
    }

    fn around(planner: Planner) -> Self {
        Self {
            planner,
            leading: None,
            handover: Handover::default(),
            out: Outbox::default(),
            current: false,
            reporting: true,
            changed: false,
        }
    }

    pub fn index(&self) -> &SharedIndex {
        self.planner.index()
    }

    /// For questions whose answers the planner remembers.
    pub fn planner_mut(&mut self) -> &mut Planner {
        &mut self.planner
    }

    pub fn observe(&mut self, event: Event, now: Now) {
        // Readings are many, and the lane of verdicts looks at them at its own pace.
        self.changed |= !matches!(event, Event::Polled(..));
        self.planner.observe(event, now.wall);
    }

    /// Whether every list is current. Nothing is planned while one is not.
    pub fn set_current(&mut self, current: bool) {
        self.changed |= current != self.current;
        self.current = current;
    }

    /// Without reporting, no reasons, statuses or node verdicts are written, and an idle engine never wakes.
    pub fn set_reporting(&mut self, reporting: bool) {
        self.reporting = reporting;
    }

    /// Begins a term. Every kind must be listed afresh before the engine is current again.
    pub fn lead(&mut self, term: Term, now: Now) {
        self.planner.lead(now.wall);
        self.leading = Some(Leading::new(term));
        self.current = false;
        self.changed = true;
    }

    /// Ends the term. Nothing more is sent, but the requests that are out must still be answered.
    pub fn follow(&mut self) {
        self.planner.follow();
        self.leading = None;
        self.changed = true;
    }

    /// How long until no release that was sent can still land. `None` while one is unanswered.
    pub fn safe_to_hand_over_in(&self, now: Now) -> Option<Duration> {
        self.handover.safe_in(now)
    }

    /// The timeout of releases that the Lease should record.
    pub fn wanted_release_timeout(&self, now: Now) -> Duration {
        self.handover.to_record(now)
    }

    /// No release is sent with a longer timeout than this, or than the usual one.
    pub fn set_recorded_release_timeout(&mut self, timeout: Duration) {
        self.handover.recorded = timeout;
    }

    /// Runs at most one cycle of the planner, and gives every request that is due.
    pub fn step(&mut self, now: Now) -> Vec<Request> {
        self.changed = false;
        match &mut self.leading {
            Some(leading) if self.current => leading.plan(&mut self.planner, self.reporting, &mut self.out, now),
            _ => self.planner.tick(now.wall),
        }
        if let Some(leading) = &mut self.leading {
            leading.send(&self.planner, &mut self.handover, &mut self.out, now);
        }
        take(&mut self.out.requests)
    }

    /// An answer to a request of an earlier term counts only towards the handover.
    pub fn answer(&mut self, id: RequestId, answer: Answer, now: Now) {
        self.handover.answer(id, &answer, now);
        if let Some(leading) = &mut self.leading {
            leading.answer(id, answer, &mut self.planner, &mut self.out, now);
        }
    }

    /// When to step again, if no event or answer comes first. Zero while work is left.
    pub fn wake_in(&self, now: Now) -> Option<Duration> {
        if self.changed {
            return Some(Duration::ZERO);
        }
        let until = |steady: Duration| steady.saturating_sub(now.steady);
        let cycle = self.planner.wake_at().map(|at| at.since(now.wall));
        let send = self.leading.as_ref().and_then(Leading::send_at).map(until);
        let due = match &self.leading {
            Some(leading) if self.current => {
                [send, cycle, leading.refill_at(&self.planner, self.reporting, now).map(until)]
            }
            _ => [send, cycle.map(|wait| if wait.is_zero() { TICK } else { wait }), None],
        };
        due.into_iter().flatten().min()
    }

    /// What has happened since this was last called.
    pub fn outcomes(&mut self) -> Vec<Outcome> {
        take(&mut self.out.outcomes)
    }
}

#[cfg(test)]
mod tests;

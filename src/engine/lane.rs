//! Paces the writes that only report. A lane takes its next batch when the last is written, so a backlog makes it later, never
//! busier.

use std::{collections::VecDeque, time::Duration};

use super::{
    outbox::Outbox,
    request::{Answer, Now, RequestId},
    writer::Writer,
};
use crate::writes::action::Write;

/// A write that takes longer than the quickest one met an API server that is busy, perhaps with releases and bindings. The pause
/// after it grows by this many times the difference.
const SLOWDOWN: u32 = 4;
const LONGEST_SLOWDOWN: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
pub(super) struct Pace {
    /// How many writes go together, as one round.
    pub at_once: usize,
    after_round: Duration,
    after_empty_batch: Duration,
    /// When the planner had nothing to look at.
    when_idle: Duration,
    slows_down: bool,
}

impl Pace {
    /// For reasons and statuses: at most 50 writes a second.
    pub const REPORTS: Self = Self {
        at_once: 1,
        after_round: Duration::from_millis(20),
        after_empty_batch: Duration::from_millis(5),
        when_idle: Duration::from_millis(250),
        slows_down: true,
    };
    /// A stalled node must close soon, however busy the API server is.
    pub const VERDICTS: Self = Self {
        at_once: 50,
        after_round: Duration::from_millis(125),
        after_empty_batch: Duration::from_millis(125),
        when_idle: Duration::from_millis(125),
        slows_down: false,
    };
}

#[derive(Debug)]
pub(super) struct Lane {
    pace: Pace,
    batch: VecDeque<Write>,
    round: Writer,
    round_began: Duration,
    quickest_round: Duration,
    paused_until: Duration,
}

impl Lane {
    pub fn new(pace: Pace) -> Self {
        Self {
            pace,
            batch: VecDeque::new(),
            round: Writer::new(pace.at_once),
            round_began: Duration::ZERO,
            quickest_round: Duration::MAX,
            paused_until: Duration::ZERO,
        }
    }

    /// Calls `next_batch` if it is time for one. `None` says that there was nothing to look at.
    pub fn refill(&mut self, now: Now, next_batch: impl FnOnce() -> Option<Vec<Write>>) {
        if self.refill_at().is_none_or(|at| at > now.steady) {
            return;
        }
        match next_batch() {
            None => self.paused_until = now.steady + self.pace.when_idle,
            Some(writes) if writes.is_empty() => self.paused_until = now.steady + self.pace.after_empty_batch,
            Some(writes) => self.batch = writes.into(),
        }
    }

    /// `None` while it has a batch.
    pub fn refill_at(&self) -> Option<Duration> {
        (self.batch.is_empty() && self.round.is_idle()).then_some(self.paused_until)
    }

    pub fn step(&mut self, out: &mut Outbox, now: Now) {
        if self.round.is_idle() && self.paused_until <= now.steady {
            self.round_began = now.steady;
            self.batch.retain(|write| write.send_by > now.wall);
            for write in self.batch.drain(..self.batch.len().min(self.pace.at_once)) {
                self.round.push(write);
            }
        }
        self.round.step(out);
    }

    /// When it can next send some of the batch that it has.
    pub fn due_at(&self) -> Option<Duration> {
        if self.round.can_send() {
            return Some(Duration::ZERO);
        }
        (self.round.is_idle() && !self.batch.is_empty()).then_some(self.paused_until)
    }

    pub fn sent(&self, id: RequestId) -> bool {
        self.round.sent(id)
    }

    pub fn answer(&mut self, id: RequestId, answer: Answer, out: &mut Outbox, now: Now) {
        self.round.answer(id, answer, out, now);
        if !self.round.is_idle() {
            return;
        }
        self.paused_until = now.steady + self.pace.after_round;
        if self.pace.slows_down {
            let took = now.steady.saturating_sub(self.round_began);
            self.quickest_round = self.quickest_round.min(took);
            self.paused_until += ((took - self.quickest_round) * SLOWDOWN).min(LONGEST_SLOWDOWN);
        }
    }
}

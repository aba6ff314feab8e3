//! All that is on its way in one term. Each kind of work has its own turns, so none can delay a release.

use std::time::Duration;

use super::{
    Term,
    handover::Handover,
    lane::{Lane, Pace},
    outbox::Outbox,
    planner::Planner,
    releases::Releases,
    request::{Answer, Now, RequestId},
    take_backs::TakeBacks,
    writer::Writer,
};
use crate::writes::action::Action;

const WRITES_AT_ONCE: usize = 8;

#[derive(Debug)]
pub(super) struct Leading {
    releases: Releases,
    take_backs: TakeBacks,
    /// What a cycle asks for besides, such as a Job's PodGroup.
    writes: Writer,
    /// Also fails the pods that have waited too long.
    reasons: Lane,
    statuses: Lane,
    verdicts: Lane,
    notices: Lane,
}

impl Leading {
    pub fn new(term: Term) -> Self {
        Self {
            releases: Releases::new(term),
            take_backs: TakeBacks::new(),
            writes: Writer::new(WRITES_AT_ONCE),
            reasons: Lane::new(Pace::REPORTS),
            statuses: Lane::new(Pace::REPORTS),
            verdicts: Lane::new(Pace::VERDICTS),
            notices: Lane::new(Pace::REPORTS),
        }
    }

    /// Runs one cycle, and gives a new batch to each lane that is ready for one.
    pub fn plan(&mut self, planner: &mut Planner, reporting: bool, out: &mut Outbox, now: Now) {
        for action in planner.cycle(now.wall) {
            match action {
                Action::Release { pods, unmetered } => self.releases.start(pods, unmetered, out),
                Action::TakeBack(take_back) => self.take_backs.start(take_back),
                Action::Write(write) => self.writes.push(write),
            }
        }
        self.reasons.refill(now, || {
            let mut writes = planner.expiries(now.wall);
            if writes.is_empty() && reporting {
                writes = planner.reasons(now.wall);
            }
            (!writes.is_empty()).then_some(writes)
        });
        if reporting {
            self.statuses.refill(now, || planner.statuses(now.wall));
            self.verdicts.refill(now, || Some(planner.verdicts(now.wall, Pace::VERDICTS.at_once)));
            self.notices.refill(now, || planner.notices(now.wall));
        }
    }

    /// When a lane wants its next batch, on the steady clock.
    pub fn refill_at(&self, planner: &Planner, reporting: bool, now: Now) -> Option<Duration> {
        if reporting {
            return [&self.reasons, &self.statuses, &self.verdicts, &self.notices]
                .into_iter()
                .filter_map(Lane::refill_at)
                .min();
        }
        let next_expiry = now.steady + planner.next_expiry()?.since(now.wall);
        Some(self.reasons.refill_at()?.max(next_expiry))
    }

    /// Sends what is due, releases first.
    pub fn send(&mut self, planner: &Planner, handover: &mut Handover, out: &mut Outbox, now: Now) {
        self.releases.step(planner, handover, out, now);
        self.take_backs.step(out, now);
        self.writes.step(out);
        for lane in [&mut self.verdicts, &mut self.reasons, &mut self.statuses, &mut self.notices] {
            lane.step(out, now);
        }
    }

    /// When there is next something to send, on the steady clock.
    pub fn send_at(&self) -> Option<Duration> {
        if self.take_backs.can_send() || self.writes.can_send() {
            return Some(Duration::ZERO);
        }
        let lanes = [&self.reasons, &self.statuses, &self.verdicts, &self.notices];
        lanes.into_iter().filter_map(Lane::due_at).chain(self.releases.due_at()).min()
    }

    pub fn answer(&mut self, id: RequestId, answer: Answer, planner: &mut Planner, out: &mut Outbox, now: Now) {
        let mut lanes = [&mut self.reasons, &mut self.statuses, &mut self.verdicts, &mut self.notices].into_iter();
        if self.releases.sent(id) {
            self.releases.answer(id, answer, planner, out, now);
        } else if self.take_backs.sent(id) {
            self.take_backs.answer(id, answer, planner, out, now);
        } else if let Some(lane) = lanes.find(|lane| lane.sent(id)) {
            lane.answer(id, answer, out, now);
        } else {
            self.writes.answer(id, answer, out, now);
        }
        out.failed_tellings.drain(..).for_each(|telling| planner.telling_failed(telling, now.wall));
    }
}

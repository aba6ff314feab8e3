//! Knows when no release that was sent can still land. A leader keeps the Lease until then, so this outlives its term.

use std::{collections::BTreeSet, time::Duration};

use super::request::{Answer, Now, RequestId};

/// The API server abandons a release after this, so none can land later.
pub const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

/// Until when an attempt that ended with `answer` could still land. `None` if its outcome is known.
pub(super) fn unsure_until(answer: &Answer, now: Now) -> Option<Duration> {
    answer.as_ref().is_err_and(|failure| !failure.is_refusal()).then(|| now.steady + RELEASE_TIMEOUT)
}

#[derive(Debug, Default)]
pub(super) struct Handover {
    unanswered: BTreeSet<RequestId>,
    unsure_until: Duration,
}

impl Handover {
    pub fn release_sent(&mut self, id: RequestId) {
        self.unanswered.insert(id);
    }

    pub fn answer(&mut self, id: RequestId, answer: &Answer, now: Now) {
        if self.unanswered.remove(&id)
            && let Some(until) = unsure_until(answer, now)
        {
            self.unsure_until = until;
        }
    }

    /// `None` while a release is unanswered.
    pub fn safe_in(&self, now: Now) -> Option<Duration> {
        self.unanswered.is_empty().then(|| self.unsure_until.saturating_sub(now.steady))
    }
}

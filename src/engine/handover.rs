//! Knows how long a release may take, and when none that was sent can still land. A leader keeps the Lease until then, so this
//! outlives its term.
//!
//! Someone else's slow webhook can make every release time out. The leader then asks for a longer timeout, and uses it once the
//! Lease records it, since a successor must wait as long.

use std::{collections::BTreeMap, time::Duration};

use super::request::{Answer, Now, RequestId};

/// The API server abandons a release after its timeout, so none can land later. This is the usual one.
pub const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);
/// The API server gives no patch more time than this.
pub const LONGEST_RELEASE_TIMEOUT: Duration = Duration::from_secs(34);
const LENGTHEN_BY: u32 = 4;
/// A longer timeout slows a failover, so it ends once no release has needed it for this long.
const KEEP_LONGER_FOR: Duration = Duration::from_secs(600);

/// Until when an attempt that ended with `answer` could still land. `None` if its outcome is known.
pub(super) fn unsure_until(answer: &Answer, timeout: Duration, now: Now) -> Option<Duration> {
    answer.as_ref().is_err_and(|failure| !failure.is_refusal()).then(|| now.steady + timeout)
}

#[derive(Debug)]
struct Attempt {
    sent: Duration,
    timeout: Duration,
}

#[derive(Debug, Default)]
pub(super) struct Handover {
    unanswered: BTreeMap<RequestId, Attempt>,
    unsure_until: Duration,
    /// A timeout that releases have been found to need, and until when that holds.
    longer: Duration,
    longer_until: Duration,
    /// What the Lease is known to record.
    pub recorded: Duration,
}

impl Handover {
    fn wanted(&self, now: Now) -> Duration {
        if now.steady < self.longer_until { self.longer } else { RELEASE_TIMEOUT }
    }

    /// The timeout of a release that is sent now.
    pub fn timeout(&self, now: Now) -> Duration {
        self.wanted(now).min(self.recorded).max(RELEASE_TIMEOUT)
    }

    /// What the Lease should record. It covers the releases that are still out.
    pub fn to_record(&self, now: Now) -> Duration {
        self.unanswered.values().map(|attempt| attempt.timeout).fold(self.wanted(now), Duration::max)
    }

    pub fn release_sent(&mut self, id: RequestId, timeout: Duration, now: Now) {
        self.unanswered.insert(id, Attempt { sent: now.steady, timeout });
    }

    pub fn answer(&mut self, id: RequestId, answer: &Answer, now: Now) {
        let Some(Attempt { sent, timeout }) = self.unanswered.remove(&id) else { return };
        let (took, unsure) = (now.steady.saturating_sub(sent), unsure_until(answer, timeout, now));
        self.unsure_until = self.unsure_until.max(unsure.unwrap_or_default());
        let needed = match unsure {
            Some(_) if took >= timeout => (timeout * LENGTHEN_BY).min(LONGEST_RELEASE_TIMEOUT),
            None if took < RELEASE_TIMEOUT / 2 => return,
            _ => timeout,
        };
        if needed > RELEASE_TIMEOUT {
            (self.longer, self.longer_until) = (needed.max(self.wanted(now)), now.steady + KEEP_LONGER_FOR);
        }
    }

    /// `None` while a release is unanswered.
    pub fn safe_in(&self, now: Now) -> Option<Duration> {
        self.unanswered.is_empty().then(|| self.unsure_until.saturating_sub(now.steady))
    }
}

//! Carries the timeout of releases from the engine to the Lease and back. A release may use only as much as the Lease records, and
//! the Lease may record less only once the engine wants less.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

#[derive(Default)]
pub struct ReleaseTimeout(Mutex<State>);

#[derive(Default)]
struct State {
    wanted: Duration,
    /// No write of ours, landed or on its way, records less than this.
    recorded: Duration,
}

impl ReleaseTimeout {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives how much of `wanted` may be used until the next call.
    pub fn ask(&self, wanted: Duration) -> Duration {
        let mut state = self.lock();
        state.wanted = wanted;
        state.recorded.min(wanted)
    }

    /// Gives what the Lease is about to be written with.
    pub fn begin_write(&self) -> Duration {
        let mut state = self.lock();
        state.recorded = state.recorded.min(state.wanted);
        state.wanted
    }

    pub fn written(&self, timeout: Duration) {
        self.lock().recorded = timeout;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_more_is_granted_than_a_write_on_its_way_records() {
        let (timeout, [short, long]) = (ReleaseTimeout::default(), [2, 8].map(Duration::from_secs));
        assert!(timeout.ask(long) < long);
        timeout.written(timeout.begin_write());
        assert_eq!(timeout.ask(long), long);

        timeout.ask(short);
        let on_its_way = timeout.begin_write();
        assert_eq!([on_its_way, timeout.ask(long)], [short; 2]);
    }
}

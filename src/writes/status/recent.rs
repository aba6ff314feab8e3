//! A queue's last releases.

use std::{collections::VecDeque, time::Duration};

use crate::api::{
    queue::Recent,
    time::{Moment, Span},
};

const REMEMBERED: usize = 50;

/// When each was, and how long it had waited.
#[derive(Debug, Default)]
pub(super) struct Releases(VecDeque<(Moment, Duration)>);

impl Releases {
    pub(super) fn record(&mut self, now: Moment, waited: Duration) {
        if self.0.len() == REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back((now, waited));
    }

    pub(super) fn summary(&self) -> Option<Recent> {
        let mut waits: Vec<_> = self.0.iter().map(|(_, waited)| *waited).collect();
        waits.sort_unstable();
        let mut gaps = Vec::new();
        for ((earlier, _), (later, waited)) in self.0.iter().zip(self.0.iter().skip(1)) {
            // A gap says how fast the line moves only if the later unit was already in it.
            let gap = later.since(*earlier);
            gaps.extend((*waited > gap && waited.as_secs() > 0).then_some(gap));
        }
        let pace = (gaps.len() >= 3).then(|| gaps.iter().sum::<Duration>() / gaps.len() as u32);
        Some(Recent {
            median_wait: Span::about(*waits.get(waits.len() / 2)?),
            longest_wait: Span::about(*waits.last()?),
            pace: pace.map(|pace| Span(Duration::new(pace.as_secs(), pace.subsec_millis() * 1_000_000))),
            last_release: self.0.back()?.0.whole_seconds(),
        })
    }
}

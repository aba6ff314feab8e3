//! The books of one queue.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use crate::{
    api::{
        Name,
        queue::Recent,
        time::{Moment, Span},
    },
    quota::line::{Line, Order, Unit},
    resources::amounts::Amounts,
};

const REMEMBERED_RELEASES: usize = 50;

/// Pods by arrival.
pub type Arrivals = BTreeSet<(Moment, Name)>;

/// An account outlives its Queue, so that one that is made again finds its usage and backlog.
#[derive(Debug, Default)]
pub struct Account {
    /// Released pods, releases on their way, and devices.
    pub used: Amounts,
    /// Kept for the replacements of lost gang members.
    pub held: Amounts,
    /// The uids of the pods that are charged.
    pub running: BTreeSet<Name>,
    /// Those of them that have no node yet.
    pub unplaced: BTreeSet<Name>,
    /// Every gated pod, whether it is in the line or still lacks something.
    pub waiting: Arrivals,
    /// Those of them to which `maxWait` applies.
    pub expirable: Arrivals,
    /// Those of them that have not been told their present reason.
    pub untold: Arrivals,
    pub line: Line,
    /// The rest of gangs that have started. It goes before the line.
    pub finishing: BTreeMap<Order, Unit>,
    /// The head that was first in its pool to reserve room.
    pub gathering: Option<Order>,
    /// How many more releases must pass before a long line's positions are told again.
    pub quiet_for: usize,
    /// In an audit namespace: arrivals that did not fit, and are not in the stored status yet.
    pub overflowed: u64,
    releases: VecDeque<(Moment, Duration)>,
}

impl Account {
    pub fn taken(&self) -> Amounts {
        self.used.clone().plus(&self.held)
    }

    pub fn has_candidates(&self) -> bool {
        !self.line.is_empty() || !self.finishing.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
            && self.waiting.is_empty()
            && self.used.is_empty()
            && self.held.is_empty()
            && !self.has_candidates()
    }

    pub fn unit(&self, order: &Order) -> Option<&Unit> {
        self.finishing.get(order).or_else(|| self.line.get(order))
    }

    pub fn units(&self) -> impl Iterator<Item = &Unit> {
        self.finishing.values().chain(self.line.iter())
    }

    pub fn withdraw(&mut self, order: &Order) {
        self.finishing.remove(order);
        self.line.remove(order);
    }

    pub fn record_release(&mut self, now: Moment, waited: Duration) {
        if self.releases.len() == REMEMBERED_RELEASES {
            self.releases.pop_front();
        }
        self.releases.push_back((now, waited));
        self.quiet_for = self.quiet_for.saturating_sub(1);
    }

    pub fn recent(&self) -> Option<Recent> {
        let mut waits: Vec<_> = self.releases.iter().map(|(_, waited)| *waited).collect();
        waits.sort_unstable();
        // A gap says how fast the line moves only if the later unit was already in it.
        let pairs = self.releases.iter().zip(self.releases.iter().skip(1));
        let gaps: Vec<_> = pairs
            .map(|(a, b)| (b.0.since(a.0), b.1))
            .filter(|(gap, waited)| waited > gap && waited.as_secs() > 0)
            .collect();
        let pace = (gaps.len() >= 3).then(|| gaps.iter().map(|(gap, _)| *gap).sum::<Duration>() / gaps.len() as u32);
        Some(Recent {
            median_wait: Span::about(*waits.get(waits.len() / 2)?),
            longest_wait: Span::about(*waits.last()?),
            pace: pace.map(|pace| Span(Duration::new(pace.as_secs(), pace.subsec_millis() * 1_000_000))),
            last_release: self.releases.back()?.0.whole_seconds(),
        })
    }
}

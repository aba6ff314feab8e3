//! Feeds each node's tracker with what its kubelet answers.

use super::{Fleet, NodeEntry};
use crate::{
    api::{
        fingerprint,
        time::{Moment, Span},
    },
    index::{Index, catalog::Catalog, event::Change, records::Node, scoreboard::Rating},
    pressure::{
        summary::{Sample, Unusable, Wanted},
        tracker::{Tracker, Verdict},
    },
};

#[derive(Debug)]
pub enum Poll {
    Answered(Result<Box<Sample>, Unusable>),
    Failed(String),
}

impl NodeEntry {
    pub(super) fn rating(&self, stale_after: Span) -> Option<Rating> {
        let verdict = self.node.as_ref()?.verdict().map_or(Verdict::Unknown, |(verdict, _)| verdict);
        let fresh = self.tracker.as_ref().and_then(|tracker| tracker.score_until(stale_after));
        let (sampled, until) =
            fresh.filter(|_| verdict != Verdict::Stalled).unwrap_or((verdict.score(), Moment::NEVER));
        Some(Rating { sampled, until, otherwise: verdict.score() })
    }

    /// A tracker that starts from the Node's own verdict.
    fn tracker(&mut self, now: Moment) -> &mut Tracker {
        let node = self.node.as_ref();
        self.tracker.get_or_insert_with(|| {
            let closed = || node?.closing_taint().map(|_| (Verdict::Stalled, "it was closed before this leader began"));
            let inherited = node.and_then(Node::verdict).or_else(closed);
            Tracker::new(inherited.map(|(verdict, cause)| (verdict, cause.to_owned())), now)
        })
    }
}

impl Index {
    /// How much of the node's next Summary must be read.
    pub fn wanted_of_summary(&self, node: &str) -> Wanted {
        let Some(node) = self.fleet.node(node) else { return Wanted::default() };
        let is_troubled = node.is(Verdict::Pressured) || node.is(Verdict::Stalled);
        Wanted::under(self.catalog.pressure_policy(node).1, is_troubled)
    }
}

impl Fleet {
    pub(in crate::index) fn observe(
        &mut self,
        catalog: &Catalog,
        name: &str,
        poll: Poll,
        now: Moment,
        changes: &mut Vec<Change>,
    ) {
        let Some((key, entry)) = self.key(name).map(|key| (key, &mut self.entries[key])) else { return };
        let Some(node) = &entry.node else { return };
        let (policy, cpus) = (catalog.pressure_policy(node).1, node.cpus);
        let tracker = entry.tracker(now);
        let before = tracker.verdict().map(fingerprint);
        match poll {
            Poll::Answered(Ok(sample)) => tracker.observe(&sample, policy, cpus, now),
            Poll::Answered(Err(unusable)) => tracker.miss(unusable.to_string()),
            Poll::Failed(why) => tracker.miss(why),
        }
        if tracker.verdict().map(fingerprint) != before {
            changes.push(Change::Verdict);
        }
        changes.push(Change::Pressure(key));
        self.scores.set(name, entry.rating(self.stale_after));
    }

    /// Lets the verdicts lapse that rest on old readings.
    pub(in crate::index) fn age_readings(&mut self, now: Moment, changes: &mut Vec<Change>) {
        let mut changed = false;
        for entry in self.entries.values_mut().filter(|entry| entry.node.is_some()) {
            changed |= entry.tracker.is_none();
            let tracker = entry.tracker(now);
            let before = tracker.verdict().map(|(verdict, _)| verdict);
            tracker.expire(now, self.stale_after);
            changed |= tracker.verdict().map(|(verdict, _)| verdict) != before;
        }
        changes.extend(changed.then_some(Change::Verdict));
    }

    /// What a follower made of its own polls must not overrule the Nodes.
    pub(in crate::index) fn forget_readings(&mut self) {
        for entry in self.entries.values_mut() {
            entry.tracker = None;
            self.scores.set(&entry.name, entry.rating(self.stale_after));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{
        api::kind::Kind,
        index::{event::Event, object::Decoder},
        pressure::score::MIDDLING,
    };

    #[test]
    fn a_sample_counts_until_it_is_stale_or_forgotten() {
        let (mut index, at) = (Index::default(), |seconds| Moment::default() + Duration::from_secs(seconds));
        index.apply(Event::Put(Decoder::default().decode(Kind::Node, r#"{"metadata": {"name": "n"}}"#).0), at(0));
        let scores = |index: &Index| [119, 120].map(|seconds| index.fleet().score("n", at(seconds)));
        index.apply(Event::Polled("n".into(), Poll::Answered(Ok(Box::default()))), at(0));
        index.apply(Event::Polled("n".into(), Poll::Answered(Err(Unusable::Absent))), at(10));
        assert_eq!(scores(&index), [10.0, MIDDLING]);
        index.apply(Event::TermBegan, at(10));
        assert_eq!(scores(&index), [MIDDLING; 2]);
    }
}

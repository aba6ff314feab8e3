//! The last stalls under each PressurePolicy. A new leader goes on from the stored status.

use std::collections::HashMap;

use crate::{
    api::{
        Name,
        meta::Id,
        pressure_policy::{Cause, MOST_STALLS, Stall},
        time::Moment,
    },
    checks::causes,
    index::{Index, fleet::NodeEntry},
    pressure::tracker::{Tracker, Verdict},
};

const MOST_CAUSES: usize = 3;

#[derive(Debug, Default)]
pub struct History(HashMap<Id, Vec<Stall>>);

fn causes_on(index: &Index, node: &NodeEntry) -> Vec<Cause> {
    causes::of(index, node).into_iter().take(MOST_CAUSES).map(|(_, cause)| cause).collect()
}

/// The reason, if the node is Stalled.
fn stall_of(node: &NodeEntry) -> Option<&str> {
    let verdict = node.tracker.as_ref().and_then(Tracker::verdict).or_else(|| node.node.as_ref()?.verdict());
    verdict.filter(|(verdict, _)| *verdict == Verdict::Stalled).map(|(_, reason)| reason)
}

fn end(stalls: &mut [Stall], node: &Name, now: Moment) {
    for stall in stalls.iter_mut().filter(|stall| stall.node == *node) {
        stall.until.get_or_insert(now.whole_seconds());
    }
}

impl History {
    fn of(&mut self, index: &Index, policy: &Id) -> Option<&mut Vec<Stall>> {
        let Some(stored) = index.catalog().pressure_policies.get(policy) else {
            self.0.remove(policy);
            return None;
        };
        Some(self.0.entry(policy.clone()).or_insert_with(|| stored.status.history.clone()))
    }

    pub fn verdict_changed(&mut self, index: &Index, policy: &Id, node: &NodeEntry) {
        let Some(stalls) = self.of(index, policy) else { return };
        end(stalls, &node.name, index.now());
        if let Some(reason) = stall_of(node) {
            let (from, causes) = (index.now().whole_seconds(), causes_on(index, node));
            stalls.push(Stall { node: node.name.clone(), from, until: None, reason: reason.to_owned(), causes });
            stalls.drain(..stalls.len().saturating_sub(MOST_STALLS));
        }
    }

    /// What the policy's status should list. `None` if the policy is gone.
    pub(super) fn current(&mut self, index: &Index, policy: &Id) -> Option<Vec<Stall>> {
        let (fleet, stalls) = (index.fleet(), self.of(index, policy)?);
        let is_governed = |entry: &&NodeEntry| {
            entry.node.as_ref().is_some_and(|node| index.catalog().pressure_policy(node).0 == Some(policy))
        };
        for stall in stalls.iter_mut().filter(|stall| stall.until.is_none()) {
            let node = fleet.key(&stall.node).and_then(|key| fleet.entry(key)).filter(is_governed);
            match node.filter(|node| stall_of(node).is_some()) {
                // The node is gone or follows another policy, or an earlier leader did not get to write the end.
                None => stall.until = Some(index.now().whole_seconds()),
                Some(node) if stall.causes.is_empty() => stall.causes = causes_on(index, node),
                Some(_) => {}
            }
        }
        Some(stalls.clone())
    }
}

//! Has the webhook read a waiting pod's owners again, by updating the pod with the label of unread owners.
//!
//! That is for a pod whose owners could not be read, and for a framework's gang that stays incomplete: its object may have shrunk.

use std::time::Duration;

use super::action::{Subject, Write};
use crate::{
    api::{
        names,
        patch::{self, Patch},
        verb::Verb,
    },
    index::{
        Index,
        gangs::GangKey,
        pods::{Entry, PodKey, Role},
        timers::Timers,
    },
};

const RETRY_UNREAD: Duration = Duration::from_secs(5);
/// An incomplete gang is looked at after the first of these, and then as often as the second.
const INCOMPLETE: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(60));
const BATCH: usize = 16;

#[derive(Debug, Default)]
pub struct Rereads {
    pods: Timers<PodKey>,
    gangs: Timers<GangKey>,
}

/// The member whose plan counts, if the gang cannot start for want of members.
fn newest_of_incomplete<'a>(index: &'a Index, key: &GangKey) -> Option<&'a Entry> {
    let gang = index.gang(key).filter(|gang| gang.started_with.is_none() && gang.roster.is_incomplete())?;
    index.pod(gang.waiting.last()?.1).filter(|entry| entry.pod.profile.owner.is_some())
}

impl Rereads {
    pub fn new(index: &Index) -> Self {
        let mut rereads = Self::default();
        for entry in index.all_pods().filter(|entry| entry.standing.role == Role::Waiting) {
            rereads.pod_changed(index, entry.key);
            entry.standing.gang.iter().for_each(|gang| rereads.gang_changed(index, gang));
        }
        rereads
    }

    pub fn pod_changed(&mut self, index: &Index, pod: PodKey) {
        let unread =
            index.pod(pod).filter(|it| it.standing.role == Role::Waiting && it.pod.details().has_unread_owners);
        self.pods.set(&pod, unread.map(|_| self.pods.get(&pod).unwrap_or(index.now())));
    }

    pub fn gang_changed(&mut self, index: &Index, key: &GangKey) {
        let due = newest_of_incomplete(index, key).map(|_| self.gangs.get(key).unwrap_or(index.now() + INCOMPLETE.0));
        self.gangs.set(key, due);
    }

    /// A small batch. Empty when none is due.
    pub fn next(&mut self, index: &Index) -> Vec<Write> {
        let (now, mut writes) = (index.now(), Vec::new());
        while writes.len() < BATCH {
            if let Some(pod) = self.pods.pop_due(now) {
                self.pods.set(&pod, Some(now + RETRY_UNREAD));
                writes.extend(index.pod(pod).and_then(reread));
            } else if let Some(gang) = self.gangs.pop_due(now) {
                self.gangs.set(&gang, Some(now + INCOMPLETE.1));
                writes.extend(newest_of_incomplete(index, &gang).and_then(reread));
            } else {
                break;
            }
        }
        writes
    }
}

fn reread(Entry { pod, .. }: &Entry) -> Option<Write> {
    let mut patch = Patch::default();
    patch.test("/metadata/uid", &*pod.uid);
    patch.test(format!("/spec/schedulingGates/{}/name", pod.gate?), names::GATE);
    patch.add(patch::child(patch::LABELS, names::OWNERS), names::UNREAD);
    Some(Write::new("owners", Verb::JsonPatch, Subject::pod(pod).path(), patch))
}

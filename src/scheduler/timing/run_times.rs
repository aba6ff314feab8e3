//! Learns how long a queue's pods run, from the last runs of their like.

use std::time::Duration;

use foldhash::HashMap;
use rustc_hash::FxHashMap;

use crate::{
    api::{Name, meta::Id, one_line, queue::Runs},
    frameworks,
    index::{Index, records::Profile},
    scheduler::scope::rules_of,
};

/// A guess is the longest of so many runs.
const RUNS: usize = 5;
/// For each queue. Most Jobs never come again, so they have a lower limit, and do not push out the work that does.
const MOST_LIKES: usize = 256;
const MOST_JOBS: usize = 32;
const LONGEST_LIKE: usize = 140;
const WHOLE_QUEUE: &str = "queue";
/// The label that stands in for an unset `shareBy`.
const USER: &str = "user";

/// The work that a pod is like, the closest first. Every pod is also like the rest of its queue.
#[derive(Clone, Debug, Hash, PartialEq)]
pub struct Likes([Option<Name>; 2]);

impl Likes {
    pub fn of(index: &Index, queue: &Id, profile: &Profile) -> Self {
        let key = rules_of(index, queue).spec.share_by.as_deref().unwrap_or(USER);
        let user = profile.labels.get(key).map(|value| format!("user/{value}"));
        let likes = [frameworks::task(&profile.labels, profile.owner.as_ref()), user];
        Self(likes.map(|like: Option<String>| like.map(|like| one_line(&like, LONGEST_LIKE).into())))
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flatten().map(|name| &**name).chain([WHOLE_QUEUE])
    }
}

/// What one queue has learned.
#[derive(Debug, Default)]
struct Memory {
    likes: FxHashMap<Name, Known>,
    runs_seen: u64,
}

#[derive(Debug, Default)]
struct Known {
    /// The oldest first.
    seconds: Vec<u64>,
    /// The number of its last run among the queue's.
    last_seen: u64,
}

impl Memory {
    fn add(&mut self, like: &str, seconds: impl Iterator<Item = u64>) {
        self.runs_seen += 1;
        let known = self.likes.entry(like.into()).or_default();
        known.seconds.extend(seconds);
        known.seconds.drain(..known.seconds.len().saturating_sub(RUNS));
        known.last_seen = self.runs_seen;
        self.forget_oldest(MOST_JOBS, |like| like.starts_with("job/"));
        self.forget_oldest(MOST_LIKES, |_| true);
    }

    fn forget_oldest(&mut self, most: usize, is_meant: impl Fn(&str) -> bool) {
        let meant = || self.likes.iter().filter(|(like, _)| is_meant(like));
        if self.likes.len() > most && meant().count() > most {
            let oldest = meant().min_by_key(|(_, known)| known.last_seen).map(|(like, _)| like.clone());
            self.likes.remove(&oldest.unwrap_or_default());
        }
    }
}

#[derive(Debug, Default)]
pub struct RunTimes(HashMap<Id, Memory>);

impl RunTimes {
    /// It starts from what an earlier leader has stored. `None` without a Queue.
    fn memory(&mut self, index: &Index, id: &Id) -> Option<&mut Memory> {
        if !self.0.contains_key(id) {
            let mut memory = Memory::default();
            for runs in &index.catalog().queues.get(id)?.status.run_times {
                memory.add(&runs.like, runs.seconds.iter().copied());
            }
            self.0.insert(id.clone(), memory);
        }
        self.0.get_mut(id)
    }

    pub(super) fn forget(&mut self, queue: &Id) {
        self.0.remove(queue);
    }

    /// Says whether it was the queue's first run.
    pub(super) fn learn(&mut self, index: &Index, queue: &Id, likes: &Likes, took: Duration) -> bool {
        let Some(memory) = self.memory(index, queue) else { return false };
        let is_first = !memory.likes.contains_key(WHOLE_QUEUE);
        let seconds = took.as_secs() + u64::from(took.subsec_nanos() > 0);
        likes.names().for_each(|like| memory.add(like, [seconds].into_iter()));
        is_first
    }

    pub(super) fn guess(&mut self, index: &Index, queue: &Id, likes: &Likes) -> Option<Duration> {
        let memory = self.memory(index, queue)?;
        let longest = likes.names().find_map(|like| memory.likes.get(like)?.seconds.iter().max())?;
        Some(Duration::from_secs((*longest).max(1)))
    }

    /// For the queue's status. The like that ran longest ago comes first.
    pub fn for_status(&mut self, index: &Index, queue: &Id) -> Vec<Runs> {
        let mut likes: Vec<_> = self.memory(index, queue).into_iter().flat_map(|memory| &memory.likes).collect();
        likes.sort_by_key(|(_, known)| known.last_seen);
        likes.into_iter().map(|(like, known)| Runs { like: like.to_string(), seconds: known.seconds.clone() }).collect()
    }
}

//! The last pods that have ended in each queue. The cluster may delete them at once, and the timeline still shows them.

use std::collections::BTreeMap;

use serde::Serialize;

use super::pages::workload_name;
use crate::{
    api::{Name, meta::Id, time::Moment},
    index::records::{Phase, PodRecord},
};

const KEPT_PER_QUEUE: usize = 100;

#[derive(Clone, Serialize)]
pub struct Run {
    #[serde(skip)]
    uid: Name,
    pub pod: Name,
    pub workload: String,
    pub from: Moment,
    pub until: Moment,
    pub outcome: &'static str,
}

/// By queue, in the order of their ends.
#[derive(Default)]
pub struct Ended(BTreeMap<Id, Vec<Run>>);

impl Ended {
    /// `at` is when the pod changed. A list does not tell that.
    pub fn observe(&mut self, pod: &PodRecord, deleted: bool, at: Option<Moment>) {
        let outcome = match pod.phase {
            Phase::Live if !deleted => return,
            _ if pod.preempted => "preempted",
            Phase::Succeeded => "succeeded",
            Phase::Failed if pod.deleting().is_none() => "failed",
            _ => "stopped",
        };
        let (Some(queue), Some(released), Some(until)) =
            (pod.queue_label(), pod.released, pod.details().finished.or(at))
        else {
            return;
        };
        let runs = self.0.entry(Id::new(&pod.id.namespace, queue.clone())).or_default();
        if runs.iter().any(|run| run.uid == pod.uid) {
            return;
        }
        let (uid, name) = (pod.uid.clone(), pod.id.name.clone());
        let run = Run { uid, pod: name, workload: workload_name(pod), from: released.at, until, outcome };
        runs.insert(runs.partition_point(|other| other.until <= until), run);
        runs.drain(..runs.len().saturating_sub(KEPT_PER_QUEUE));
    }

    pub fn of(&self, queue: &Id) -> &[Run] {
        self.0.get(queue).map_or(&[], Vec::as_slice)
    }

    pub fn all(&self) -> impl Iterator<Item = (&Id, &Run)> {
        self.0.iter().flat_map(|(queue, runs)| runs.iter().map(move |run| (queue, run)))
    }

    pub fn keep_only(&mut self, exists: impl Fn(&Id) -> bool) {
        self.0.retain(|queue, _| exists(queue));
    }
}

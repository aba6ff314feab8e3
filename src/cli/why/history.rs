//! What has happened to work so far: how long its pods waited, where they ran, and how often they were stopped.

use std::{collections::BTreeSet, time::Duration};

use serde::Serialize;

use crate::{
    api::{Name, count, names, queue::TakenBack, time::Span},
    cli::shared::{
        output::{age, field},
        snapshot::Snapshot,
    },
    index::pods::Entry,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct History {
    #[serde(skip_serializing_if = "Option::is_none")]
    released: Option<Waits>,
    /// Those that its pods were released in.
    flavors: BTreeSet<String>,
    taken_back: Vec<TakenBack>,
}

/// Of the pods that have been released, and still exist.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Waits {
    pods: usize,
    shortest_wait_seconds: u64,
    longest_wait_seconds: u64,
}

impl History {
    /// `owner` is the uid of an object that may have no pods just now.
    pub(super) fn new(snapshot: &Snapshot, pods: &[&Entry], owner: Option<&Name>) -> Self {
        let waited = |entry: &&Entry| Some(entry.pod.released?.at.since(entry.pod.arrival).as_secs());
        let waits: Vec<_> = pods.iter().filter_map(waited).collect();
        let released = waits.iter().min().zip(waits.iter().max()).map(|(shortest, longest)| Waits {
            pods: waits.len(),
            shortest_wait_seconds: *shortest,
            longest_wait_seconds: *longest,
        });
        let flavor =
            |entry: &&Entry| snapshot.object(entry)["metadata"]["annotations"][names::RELEASED_FLAVOR].as_str();

        let workloads = pods.iter().filter_map(|entry| entry.pod.profile.workload.as_ref());
        let workloads: BTreeSet<&str> = workloads.chain(owner).map(Name::as_str).collect();
        let recorded = snapshot.index.catalog().queues.iter().flat_map(|(_, queue)| &queue.status.taken_back);
        Self {
            released,
            flavors: pods.iter().filter_map(flavor).map(str::to_owned).collect(),
            taken_back: recorded.filter(|it| workloads.contains(&*it.workload)).cloned().collect(),
        }
    }

    pub(super) fn text(&self) -> String {
        let mut text = String::new();
        if !self.flavors.is_empty() {
            text += &field("flavor", &self.flavors.iter().map(String::as_str).collect::<Vec<_>>().join(", "));
        }
        text.extend(self.released.as_ref().map(|waits| field("waited", &waits.words())));
        for TakenBack { work, reason, times, last, .. } in &self.taken_back {
            let what = match reason.as_str() {
                "StartTimeout" => "taken back for not starting in time".into(),
                "Relief" => "evicted to relieve a stalled node".into(),
                reason => reason.to_lowercase(),
            };
            let how_often = if *times == 1 { "once,".into() } else { format!("{times} times, most recently") };
            text += &field("history", &format!("{work} was {what} {how_often} {} ago", age(*last)));
        }
        text
    }
}

impl Waits {
    fn words(&self) -> String {
        let [shortest, longest] =
            [self.shortest_wait_seconds, self.longest_wait_seconds].map(|it| Span::about(Duration::from_secs(it)));
        match self.pods {
            1 => format!("{longest} in the queue"),
            pods if shortest == longest => {
                format!("{longest} in the queue, for each of {}", count(pods, "released pod"))
            }
            pods => format!("from {shortest} to {longest} in the queue, over {}", count(pods, "released pod")),
        }
    }
}

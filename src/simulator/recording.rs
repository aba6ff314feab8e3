//! The cluster's objects at chosen moments of a run, for the dashboard to play back.

use std::{collections::BTreeMap, time::Duration};

use super::{
    cluster::{Change, Cluster},
    json::text,
};
use crate::api::{kind::Kind, time::Moment, workload::Native};

/// Of the objects that come and go between two frames, so many are kept.
const MOST_SHORT_LIVED: usize = 200;

pub struct Recording {
    pub start: Moment,
    pub native: Option<Native>,
    pub frames: Vec<Frame>,
}

pub struct Frame {
    pub at: Moment,
    /// The last state of each object that has changed since the frame before, in order.
    pub changes: Vec<Recorded>,
    /// How many pods are not on a node yet.
    pub waiting: usize,
}

pub struct Recorded {
    pub at: Moment,
    pub kind: Kind,
    pub json: String,
    pub deleted: bool,
}

#[derive(Default)]
pub(super) struct Recorder {
    /// The moments that are still to come, the next last.
    due: Vec<Moment>,
    /// By uid.
    pending: BTreeMap<String, Pending>,
    changes_seen: usize,
    short_lived: usize,
    pub frames: Vec<Frame>,
}

struct Pending {
    order: usize,
    at: Moment,
    change: Change,
}

impl Recorder {
    /// `moments` count from now, in order.
    pub fn new(cluster: &Cluster, moments: &[Duration]) -> Self {
        let mut recorder = Self { due: moments.iter().rev().map(|at| cluster.now + *at).collect(), ..Self::default() };
        for kind in Kind::all().filter(|kind| *kind != Kind::Pod).chain([Kind::Pod]) {
            for object in cluster.list(kind, "") {
                recorder.observe(&Change { kind, object, deleted: false }, cluster.now);
            }
        }
        recorder
    }

    pub fn next_frame(&self) -> Option<Moment> {
        self.due.last().copied()
    }

    pub fn observe(&mut self, change: &Change, at: Moment) {
        if self.due.is_empty() {
            return;
        }
        let uid = text(&change.object["metadata"]["uid"]);
        let before = self.pending.remove(uid);
        let created = text(&change.object["metadata"]["creationTimestamp"]).parse::<Moment>().unwrap_or_default();
        let is_new = self.frames.last().is_none_or(|frame| created > frame.at);
        if change.deleted && is_new {
            self.short_lived += 1;
            if self.short_lived > MOST_SHORT_LIVED {
                return;
            }
        }
        // An object keeps the place of its first change, so that an owner stays ahead of its pods.
        let order = before.filter(|_| !change.deleted).map_or(self.changes_seen, |before| before.order);
        self.changes_seen += 1;
        self.pending.insert(uid.to_owned(), Pending { order, at, change: change.clone() });
    }

    pub fn take_frame(&mut self, cluster: &Cluster) {
        let mut pending = Vec::from_iter(std::mem::take(&mut self.pending).into_values());
        pending.sort_by_key(|pending| pending.order);
        let record = |Pending { at, change, .. }| Recorded {
            at,
            kind: change.kind,
            json: change.object.to_string(),
            deleted: change.deleted,
        };
        let waiting = cluster.pods.values().filter(|pod| pod.state.is_waiting()).count();
        self.frames.push(Frame { at: cluster.now, changes: pending.into_iter().map(record).collect(), waiting });
        self.due.pop();
        self.short_lived = 0;
    }
}

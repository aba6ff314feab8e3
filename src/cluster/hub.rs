//! The state, shared between the watches that write it, the requests that read it, and the leader.
//!
//! The lock is never held across IO. A request borrows the state for the microseconds that its answer takes, so nothing is copied
//! for it.

use std::sync::{
    RwLock, RwLockReadGuard,
    atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::SeqCst},
};

use tokio::sync::{Notify, watch};

use super::{api::Api, metrics::Metrics, now};
use crate::{
    api::{kind::Kind, time::Moment},
    index::Index,
};

pub struct Hub {
    pub api: Api,
    pub metrics: Metrics,
    state: RwLock<Index>,
    /// The state has changed since the planner last looked.
    pub changed: Notify,
    /// Goes up when every kind must be listed afresh: for a new leader, or a new version of the workload API.
    epoch: watch::Sender<u64>,
    /// The epoch in which each kind's present list began. Zero while it has none that can be trusted.
    listed: Vec<AtomicU64>,
    filled: AtomicBool,
    pub leading: AtomicBool,
    /// When a scheduler last asked for scores, in Unix seconds.
    pub asked_for_scores: AtomicI64,
}

impl Hub {
    pub fn new(api: Api, state: Index) -> Self {
        Self {
            api,
            metrics: Metrics::default(),
            state: RwLock::new(state),
            changed: Notify::new(),
            epoch: watch::Sender::new(1),
            listed: Kind::all().map(|_| AtomicU64::new(0)).collect(),
            filled: AtomicBool::new(false),
            leading: AtomicBool::new(false),
            asked_for_scores: AtomicI64::new(0),
        }
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Index> {
        self.state.read().unwrap_or_else(|_| corrupt())
    }

    /// Changes the state without waking the planner.
    pub fn with<T>(&self, work: impl FnOnce(&mut Index, Moment) -> T) -> T {
        let mut state = self.state.write().unwrap_or_else(|_| corrupt());
        let now = now();
        state.now = now;
        work(&mut state, now)
    }

    pub fn update<T>(&self, work: impl FnOnce(&mut Index, Moment) -> T) -> T {
        let result = self.with(work);
        self.changed.notify_one();
        result
    }

    pub fn epochs(&self) -> watch::Receiver<u64> {
        self.epoch.subscribe()
    }

    pub fn relist(&self) {
        self.epoch.send_modify(|epoch| *epoch += 1);
    }

    pub(super) fn set_listed(&self, kind: Kind, epoch: u64) {
        self.listed[kind as usize].store(epoch, SeqCst);
        self.filled.fetch_or(self.listed.iter().all(|listed| listed.load(SeqCst) > 0), SeqCst);
        self.changed.notify_one();
    }

    /// Every kind has been listed once.
    pub fn is_filled(&self) -> bool {
        self.filled.load(SeqCst)
    }

    /// Every kind on which a release rests has been listed in this epoch, and followed since.
    pub fn is_current(&self) -> bool {
        use Kind::*;
        let epoch = *self.epoch.borrow();
        let vital = [Pod, Node, Namespace, Job, Queue, Pool, PressurePolicy, PodGroup, ResourceClaim, DeviceClass];
        vital.into_iter().all(|kind| self.listed[kind as usize].load(SeqCst) == epoch)
    }
}

/// A panic has left the books half written. Starting again from a list is the only safe way on.
fn corrupt() -> ! {
    tracing::error!("the state is inconsistent after a panic; exiting");
    std::process::exit(70)
}

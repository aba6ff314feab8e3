//! What the watches, the poller, the leader and the requests share: the engine, and its index.
//!
//! Every change to the index goes through the engine's mutex. A request only reads the index, for the microseconds that its
//! answer takes, so nothing is copied for it and it never waits for planning. Neither lock is ever held across IO.

use std::sync::{
    Mutex, MutexGuard, PoisonError, RwLockReadGuard,
    atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::SeqCst},
};

use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use super::{api::Api, metrics::Metrics, now, release_timeout::ReleaseTimeout};
use crate::{
    api::kind::Kind,
    engine::{Engine, request::Now},
    index::{Index, event::Event, shared::SharedIndex},
};

/// The kinds on which a release or a take-back rests.
const VITAL: [Kind; 13] = [
    Kind::Pod,
    Kind::Node,
    Kind::Namespace,
    Kind::Job,
    Kind::Queue,
    Kind::Pool,
    Kind::PressurePolicy,
    Kind::PodGroup,
    Kind::ResourceClaim,
    Kind::DeviceClass,
    Kind::PodDisruptionBudget,
    Kind::PersistentVolumeClaim,
    Kind::DaemonSet,
];

pub struct Hub {
    pub api: Api,
    pub metrics: Metrics,
    engine: Mutex<Engine>,
    index: SharedIndex,
    /// Wakes the engine's driver.
    pub changed: Notify,
    started: Instant,
    /// The engine's requests are never sent past this.
    lease_deadline: Mutex<Instant>,
    pub release_timeout: ReleaseTimeout,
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
    pub fn new(api: Api, engine: Engine) -> Self {
        Self {
            api,
            metrics: Metrics::default(),
            index: engine.index().clone(),
            engine: Mutex::new(engine),
            changed: Notify::new(),
            started: Instant::now(),
            lease_deadline: Mutex::new(Instant::now()),
            release_timeout: ReleaseTimeout::default(),
            epoch: watch::Sender::new(1),
            listed: Kind::all().map(|_| AtomicU64::new(0)).collect(),
            filled: AtomicBool::new(false),
            leading: AtomicBool::new(false),
            asked_for_scores: AtomicI64::new(0),
        }
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Index> {
        if self.engine.is_poisoned() {
            corrupt();
        }
        self.index.read()
    }

    /// Waits for the cycle that is running, so it is not for the threads that answer requests or renew the Lease.
    pub fn engine(&self) -> MutexGuard<'_, Engine> {
        self.engine.lock().unwrap_or_else(|_| corrupt())
    }

    pub fn now(&self) -> Now {
        Now { wall: now(), steady: self.started.elapsed() }
    }

    /// Does not wake the engine's driver.
    pub(super) fn observe(&self, event: Event) {
        self.engine().observe(event, self.now());
    }

    pub fn lease_deadline(&self) -> Instant {
        *self.lease_deadline.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_lease_deadline(&self, deadline: Instant) {
        *self.lease_deadline.lock().unwrap_or_else(PoisonError::into_inner) = deadline;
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

    /// Every vital kind has been listed in this epoch, and followed since.
    pub fn is_current(&self) -> bool {
        let epoch = *self.epoch.borrow();
        VITAL.into_iter().all(|kind| self.listed[kind as usize].load(SeqCst) == epoch)
    }
}

/// A panic has left the index half written. Starting again from a list is the only safe way on.
fn corrupt() -> ! {
    tracing::error!("the state is inconsistent after a panic; exiting");
    std::process::exit(70)
}

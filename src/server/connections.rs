//! Accepts connections, and bounds how many are open.
//!
//! At the limit the idlest is closed to make room. Refusing the newcomer instead would let idle clients lock the API server out.

use std::{
    cmp::Reverse,
    collections::HashMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

pub struct Connections {
    most: usize,
    open: Mutex<HashMap<u64, Arc<Activity>>>,
    /// Counts accepts and answers. It orders them, which is all that is needed of a clock.
    ticks: AtomicU64,
}

#[derive(Default)]
struct Activity {
    /// The tick of its last answer. Zero if it has had none.
    served: AtomicU64,
    evicted: CancellationToken,
}

/// A connection's place, given up on drop.
pub struct Seat {
    all: Arc<Connections>,
    id: u64,
    activity: Arc<Activity>,
}

impl Connections {
    pub fn new(most: usize) -> Arc<Self> {
        Arc::new(Self { most, open: Mutex::default(), ticks: AtomicU64::new(1) })
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<u64, Arc<Activity>>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn count(&self) -> usize {
        self.lock().len()
    }

    /// The next connection, and whether another was closed for it.
    pub async fn accept(self: &Arc<Self>, listener: &TcpListener) -> (TcpStream, Seat, bool) {
        let stream = loop {
            match listener.accept().await {
                Ok((stream, _)) => break stream,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        };
        let _ = stream.set_nodelay(true);
        let (id, activity, mut open) = (self.ticks.fetch_add(1, Relaxed), Arc::<Activity>::default(), self.lock());
        let mut evicted = None;
        if open.len() >= self.most {
            // Those that were never served go first, apart from the newest, which have not had their chance yet.
            let (mut unserved, served): (Vec<_>, Vec<_>) =
                open.iter().map(|(id, seat)| (seat.served.load(Relaxed), *id)).partition(|(tick, _)| *tick == 0);
            unserved.sort_unstable_by_key(|seat| Reverse(*seat));
            let idlest = unserved.iter().skip(self.most / 4).chain(&served).min();
            evicted = idlest.and_then(|(_, id)| open.remove(id)).inspect(|seat| seat.evicted.cancel());
        }
        open.insert(id, activity.clone());
        (stream, Seat { all: self.clone(), id, activity }, evicted.is_some())
    }
}

impl Seat {
    pub fn note_answer(&self) {
        self.activity.served.store(self.all.ticks.fetch_add(1, Relaxed), Relaxed);
    }

    pub async fn evicted(&self) {
        self.activity.evicted.cancelled().await;
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.all.lock().remove(&self.id);
    }
}

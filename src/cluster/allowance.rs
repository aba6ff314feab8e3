//! What all polls share: so many connections, and so many bytes. A kubelet that hangs loses its share to those that answer.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

/// For the Summaries that are being read.
const MOST_BYTES: usize = 48 << 20;
/// While other polls wait for a connection, one that has had this long is given up.
const FAIR_TIME: Duration = Duration::from_secs(2);

pub struct Allowance {
    connections: Semaphore,
    /// Held by the poll that is next for a connection.
    turn: tokio::sync::Mutex<()>,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    /// The oldest first. One that has been given up is no longer here.
    running: BTreeMap<u64, Running>,
    last_id: u64,
    bytes: usize,
}

struct Running {
    began: Instant,
    bytes: usize,
    given_up: CancellationToken,
}

impl Ledger {
    fn give_up(&mut self, id: u64) {
        if let Some(poll) = self.running.remove(&id) {
            self.bytes -= poll.bytes;
            poll.given_up.cancel();
        }
    }
}

/// One poll's part, returned on drop.
pub struct Share<'a> {
    allowance: &'a Allowance,
    id: u64,
    given_up: CancellationToken,
    _connection: Option<SemaphorePermit<'a>>,
}

impl Allowance {
    pub fn new(connections: usize) -> Self {
        Self { connections: Semaphore::new(connections), turn: Default::default(), ledger: Mutex::default() }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Polls get their connections in the order in which they ask.
    pub async fn enter(&self) -> Share<'_> {
        let _turn = self.turn.lock().await;
        let connection = tokio::select! {
            biased;
            free = self.connections.acquire() => free,
            () = self.give_up_the_oldest() => self.connections.acquire().await,
        };
        let (mut ledger, given_up) = (self.ledger(), CancellationToken::new());
        ledger.last_id += 1;
        let id = ledger.last_id;
        ledger.running.insert(id, Running { began: Instant::now(), bytes: 0, given_up: given_up.clone() });
        Share { allowance: self, id, given_up, _connection: connection.ok() }
    }

    async fn give_up_the_oldest(&self) {
        let oldest = self.ledger().running.first_key_value().map(|(id, poll)| (*id, poll.began));
        if let Some((id, began)) = oldest {
            sleep_until(began + FAIR_TIME).await;
            self.ledger().give_up(id);
        }
    }
}

impl Share<'_> {
    /// Notes that the poll holds `bytes` in all. Past the cap, those that have held the most for the longest are given up.
    pub fn hold(&self, bytes: usize) {
        let mut ledger = self.allowance.ledger();
        let Some(poll) = ledger.running.get_mut(&self.id) else { return };
        let before = std::mem::replace(&mut poll.bytes, bytes);
        ledger.bytes = ledger.bytes - before + bytes;
        while ledger.bytes > MOST_BYTES {
            let burden = |poll: &Running| poll.bytes as u128 * (1 + poll.began.elapsed().as_millis());
            let Some((&id, _)) = ledger.running.iter().max_by_key(|(_, poll)| burden(poll)) else { return };
            ledger.give_up(id);
        }
    }

    /// The poll must then end at once.
    pub async fn given_up(&self) {
        self.given_up.cancelled().await;
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.allowance.ledger().give_up(self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_poll_that_hangs_keeps_its_connection_only_while_no_other_needs_it() {
        let allowance = Allowance::new(2);
        let (oldest, began) = (allowance.enter().await, Instant::now());
        let second = allowance.enter().await;
        let hangs = async move { oldest.given_up().await };
        let (_, third) = tokio::join!(hangs, allowance.enter());
        assert_eq!(began.elapsed(), FAIR_TIME);
        tokio::time::sleep(FAIR_TIME * 10).await;
        assert!(!second.given_up.is_cancelled() && !third.given_up.is_cancelled());
    }

    #[tokio::test(start_paused = true)]
    async fn bytes_are_taken_from_the_poll_that_has_held_the_most_for_the_longest() {
        let allowance = Allowance::new(3);
        let [small, large] = [allowance.enter().await, allowance.enter().await];
        small.hold(1 << 20);
        large.hold(MOST_BYTES / 3);
        tokio::time::sleep(Duration::from_secs(1)).await;
        let new = allowance.enter().await;
        new.hold(MOST_BYTES * 2 / 3);
        assert_eq!([&small, &large, &new].map(|share| share.given_up.is_cancelled()), [false, true, false]);
        drop((small, large, new));
        assert_eq!(allowance.ledger().bytes, 0);
    }
}

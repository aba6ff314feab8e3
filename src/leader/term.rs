//! One spell as leader, and the writes made in it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use moka::future::Cache;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use crate::{
    api::{Name, verb::Verb},
    cluster::{
        api::{Failure, TIMEOUT},
        hub::Hub,
        now,
    },
    writes::action::Write,
};

const RELEASES_AT_ONCE: u32 = 16;
const CHORES_AT_ONCE: usize = 8;

pub struct Term {
    pub hub: Arc<Hub>,
    pub identity: String,
    /// The Lease's resourceVersion when we took it.
    pub version: String,
    pub releases: Semaphore,
    chores: Semaphore,
    /// The renew deadline, on our own monotonic clock.
    valid_until: Mutex<Instant>,
    /// Until then a release whose outcome we never heard could still land.
    unsure_until: Mutex<Instant>,
    /// Pods taken back lately. Held while budgets are read and spent, so that two take-backs cannot spend the same room.
    pub taken: tokio::sync::Mutex<HashMap<Name, Instant>>,
    ended: CancellationToken,
    /// Events sent lately about writes that keep failing.
    reported: Cache<String, ()>,
}

impl Term {
    pub fn new(hub: Arc<Hub>, identity: String, version: String, valid_until: Instant) -> Self {
        Self {
            hub,
            identity,
            version,
            releases: Semaphore::new(RELEASES_AT_ONCE as usize),
            chores: Semaphore::new(CHORES_AT_ONCE),
            valid_until: Mutex::new(valid_until),
            unsure_until: Mutex::new(Instant::now()),
            taken: Default::default(),
            ended: CancellationToken::new(),
            reported: Cache::builder().max_capacity(4096).time_to_live(Duration::from_secs(600)).build(),
        }
    }

    pub fn valid_until(&self) -> Instant {
        *self.valid_until.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn has_run_out(&self) -> bool {
        Instant::now() >= self.valid_until()
    }

    pub fn set_valid_until(&self, deadline: Instant) {
        *self.valid_until.lock().unwrap_or_else(PoisonError::into_inner) = deadline;
    }

    /// To be said while the release still holds its turn.
    pub fn set_unsure_until(&self, deadline: Instant) {
        *self.unsure_until.lock().unwrap_or_else(PoisonError::into_inner) = deadline;
    }

    /// Nothing more is sent, and this returns once no release that was sent can still land.
    pub async fn end(&self) {
        self.set_valid_until(Instant::now());
        let _all = self.releases.acquire_many(RELEASES_AT_ONCE).await;
        self.ended.cancel();
        let unsure_until = *self.unsure_until.lock().unwrap_or_else(PoisonError::into_inner);
        sleep_until(unsure_until).await;
    }

    /// The work is dropped when the term ends.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.ended.clone().run_until_cancelled_owned(work));
    }

    /// Never sent past the renew deadline.
    pub async fn send(
        &self,
        what: &'static str,
        verb: Verb,
        path: &str,
        body: &impl serde::Serialize,
        timeout: Duration,
    ) -> crate::engine::request::Answer {
        if self.has_run_out() {
            return Err(Failure::Unknown("the lease has run out".into()));
        }
        let answer = self.hub.api.send(verb, path, body, timeout).await;
        self.hub.metrics.api_writes.count([what, if answer.is_ok() { "ok" } else { "failed" }]);
        answer
    }

    pub async fn write_chore(self: Arc<Self>, write: Write) {
        let _turn = self.chores.acquire().await;
        self.write(write).await;
    }

    pub async fn write(&self, first: Write) {
        let mut next = Some(first);
        while let Some(write) = next.take() {
            let (reason, complaints) = match self.send(write.what, write.verb, &write.path, &write.body, TIMEOUT).await
            {
                Ok(answer) => {
                    next = write.then.map(|then| *then);
                    ("GroupWarning", answer.warnings)
                }
                // The object has changed or gone, and the watch will say how.
                Err(failure) if failure.is(404) || failure.is(409) => continue,
                Err(failure) => {
                    tracing::warn!(what = write.what, path = write.path, %failure, "a write failed");
                    ("GroupRefused", Vec::from_iter(failure.is_refusal().then(|| failure.to_string())))
                }
            };
            if let Some(subject) = write.on_behalf_of.filter(|_| !complaints.is_empty())
                && self.reported.entry(format!("{}{reason}", subject.uid)).or_default().await.is_fresh()
            {
                next = Some(subject.event(true, reason, &complaints.join("; "), now()).then(next));
            }
        }
    }
}

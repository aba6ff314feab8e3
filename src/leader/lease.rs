//! Leader election by compare-and-swap on a Lease. Expiry goes by our own monotonic clock, never by another host's.

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::{
    api::{failure::Failure, names, time::Span, verb::Verb},
    cluster::{api::Api, hub::Hub},
    engine::{LONGEST_RELEASE_TIMEOUT, RELEASE_TIMEOUT, Term},
};

const LEASE_SECONDS: u8 = 15;
/// The holder stops writing this long after it sent its last renewal, well before anyone may take over.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
/// A follower looks this often, so that a clean stop is taken up at once.
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// Someone else's slow webhook can delay a renewal too. Two in a row must fit in the deadline.
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Elector {
    api: Api,
    collection: String,
    identity: String,
    /// The Lease as we last wrote it.
    ours: Option<Lease>,
}

pub struct Won {
    pub term: Term,
    pub valid_until: Instant,
    /// For how long a release of the holder before us could still land. Zero if it handed over.
    pub unsettled_for: Duration,
}

/// A Lease that someone was seen to hold.
struct Held {
    version: Option<String>,
    since: Instant,
    release_timeout: Duration,
}

pub(super) fn collection(namespace: &str) -> String {
    format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases")
}

/// The timeout of its holder's releases. One that cannot be read could be the longest.
fn release_timeout(lease: &Lease) -> Duration {
    match lease.metadata.annotations.as_ref().and_then(|marks| marks.get(names::RELEASE_TIMEOUT)) {
        Some(text) => text.parse().map_or(Duration::MAX, |span: Span| span.0),
        None => RELEASE_TIMEOUT,
    }
    .clamp(RELEASE_TIMEOUT, LONGEST_RELEASE_TIMEOUT)
}

pub(super) fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

impl Elector {
    pub fn new(api: Api, namespace: &str) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| names::INSTALL.into());
        let identity = format!("{host}_{:012x}", RandomState::new().hash_one(std::process::id()) >> 16);
        Self { api, collection: collection(namespace), identity, ours: None }
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection, names::INSTALL)
    }

    async fn read(&self) -> Result<Option<Lease>, Failure> {
        self.api.find(&self.path(), TIMEOUT).await
    }

    /// Writes over `seen`, and fails if that is no longer what is stored.
    async fn claim(&mut self, hub: &Hub, seen: Option<Lease>) -> Result<Instant, Failure> {
        let (sent, now) = (Instant::now(), Some(MicroTime(jiff::Timestamp::now())));
        let (verb, path) =
            if seen.is_some() { (Verb::Update, self.path()) } else { (Verb::Create, self.collection.clone()) };
        let mut lease = seen.unwrap_or_else(|| Lease {
            metadata: ObjectMeta { name: Some(names::INSTALL.into()), ..ObjectMeta::default() },
            spec: None,
        });
        let renews = holder(&lease) == Some(&self.identity);
        let old = lease.spec.take().unwrap_or_default();
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(LEASE_SECONDS.into()),
            acquire_time: if renews { old.acquire_time.clone() } else { now.clone() },
            lease_transitions: Some(old.lease_transitions.map_or(0, |n| n.saturating_add(i32::from(!renews)))),
            renew_time: now,
            ..old
        });
        let (timeout, marks) = (hub.release_timeout.begin_write(), lease.metadata.annotations.get_or_insert_default());
        marks.remove(names::RELEASE_TIMEOUT);
        if timeout > RELEASE_TIMEOUT {
            marks.insert(names::RELEASE_TIMEOUT.into(), Span(timeout).to_string());
        }
        self.ours = Some(self.api.send(verb, &path, &lease, TIMEOUT).await?.json()?);
        hub.release_timeout.written(timeout);
        let seconds = timeout.max(RELEASE_TIMEOUT).as_secs().cast_signed();
        if hub.metrics.release_timeout.set(seconds) < seconds && timeout > RELEASE_TIMEOUT {
            tracing::warn!(
                seconds,
                "releases have timed out, so they get longer; look for a slow webhook on updates of pods"
            );
        }
        Ok(sent + RENEW_DEADLINE)
    }

    /// `None` once told to stop. A replica whose caches cannot fill must not sit on the lease.
    pub async fn acquire(&mut self, hub: &Hub, stop: &CancellationToken) -> Option<Won> {
        let mut held: Option<Held> = None;
        let mut complained = false;
        while !stop.is_cancelled() {
            match self.read().await {
                Ok(lease) => {
                    let version = lease.as_ref().and_then(|lease| lease.metadata.resource_version.clone());
                    let current = lease.as_ref().and_then(holder);
                    match current {
                        Some(_) if held.as_ref().is_none_or(|known| known.version != version) => {
                            let release_timeout = lease.as_ref().map_or(RELEASE_TIMEOUT, release_timeout);
                            held = Some(Held { version, since: Instant::now(), release_timeout });
                        }
                        // Handed over. A Lease that was deleted is not: its holder may not have noticed yet.
                        None if lease.is_some() => held = None,
                        _ => {}
                    }
                    let expired =
                        held.as_ref().is_none_or(|held| held.since.elapsed().as_secs() >= LEASE_SECONDS.into());
                    if (expired || current == Some(&self.identity)) && hub.is_filled() && !stop.is_cancelled() {
                        let unsettled_for = held.as_ref().map_or(Duration::ZERO, |held| held.release_timeout);
                        // It stays on the Lease while we wait, in case we are replaced in turn.
                        hub.release_timeout.ask(unsettled_for);
                        match self.claim(hub, lease).await {
                            Ok(valid_until) => {
                                let version = self.ours.as_ref()?.metadata.resource_version.clone().unwrap_or_default();
                                let term = Term { identity: self.identity.clone(), version };
                                return Some(Won { term, valid_until, unsettled_for });
                            }
                            Err(failure) if failure.is(409) => {}
                            Err(failure) => tracing::warn!(%failure, "cannot take the lease"),
                        }
                    }
                    complained = false;
                }
                Err(failure) if !std::mem::replace(&mut complained, true) => {
                    tracing::warn!(%failure, "cannot read the lease")
                }
                Err(_) => {}
            }
            stop.run_until_cancelled(sleep(LOOK_EVERY)).await;
        }
        None
    }

    /// Renews until the lease is lost.
    pub async fn hold(&mut self, hub: &Hub) {
        // Counted from when the last renewal was sent, so that a slow one is followed at once.
        let next_renewal = || hub.lease_deadline() - (RENEW_DEADLINE - RENEW_EVERY);
        let mut renew_at = next_renewal();
        while Instant::now() < hub.lease_deadline() {
            let deadline = hub.lease_deadline();
            let renewal = async {
                sleep_until(renew_at).await;
                self.renew(hub).await
            };
            match timeout_at(deadline, renewal).await {
                Ok(Ok(Some(valid_until))) if Instant::now() < deadline => {
                    hub.set_lease_deadline(valid_until);
                    renew_at = next_renewal();
                }
                Ok(Err(failure)) => {
                    tracing::warn!(%failure, "cannot renew the lease");
                    renew_at = Instant::now() + LOOK_EVERY;
                }
                _ => return,
            }
        }
    }

    /// `None` if another holds it.
    async fn renew(&mut self, hub: &Hub) -> Result<Option<Instant>, Failure> {
        match self.claim(hub, self.ours.clone()).await {
            Err(failure) if failure.is(409) || failure.is(404) => match self.read().await? {
                Some(lease) if holder(&lease) != Some(&self.identity) => Ok(None),
                lease => self.claim(hub, lease).await.map(Some),
            },
            renewed => renewed.map(Some),
        }
    }

    /// Lets a successor start at once.
    pub async fn resign(&self) {
        let clear = async {
            let Some(mut lease) = self.read().await?.filter(|lease| holder(lease) == Some(&self.identity)) else {
                return Ok(());
            };
            lease.spec.get_or_insert_default().holder_identity = Some(String::new());
            self.api.send(Verb::Update, &self.path(), &lease, TIMEOUT).await.map(drop)
        };
        match clear.await {
            Ok(()) => tracing::info!("handed the lease over"),
            Err(failure) => tracing::warn!(%failure, "cannot hand the lease over; a successor will wait it out"),
        }
    }
}

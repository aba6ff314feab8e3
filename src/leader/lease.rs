//! Leader election by compare-and-swap on a Lease. Expiry goes by our own monotonic clock, never by another host's.

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::{
    api::{failure::Failure, names, verb::Verb},
    cluster::{api::Api, hub::Hub},
    engine::Term,
};

const LEASE_SECONDS: u8 = 15;
/// The holder stops writing this long after it sent its last renewal, well before anyone may take over.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
/// A follower looks this often, so that a clean stop is taken up at once.
const LOOK_EVERY: Duration = Duration::from_millis(250);
const TIMEOUT: Duration = Duration::from_secs(3);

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
    /// The holder before us did not hand over, and may have had releases on their way.
    pub contested: bool,
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

impl Elector {
    pub fn new(api: Api, namespace: &str) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| names::INSTALL.into());
        let identity = format!("{host}_{:012x}", RandomState::new().hash_one(std::process::id()) >> 16);
        Self {
            api,
            collection: format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"),
            identity,
            ours: None,
        }
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection, names::INSTALL)
    }

    async fn read(&self) -> Result<Option<Lease>, Failure> {
        self.api.find(&self.path(), TIMEOUT).await
    }

    /// Writes over `seen`, and fails if that is no longer what is stored.
    async fn claim(&mut self, seen: Option<Lease>) -> Result<Instant, Failure> {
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
        self.ours = Some(self.api.send(verb, &path, &lease, TIMEOUT).await?.json()?);
        Ok(sent + RENEW_DEADLINE)
    }

    /// `None` once told to stop. A replica whose caches cannot fill must not sit on the lease.
    pub async fn acquire(&mut self, hub: &Hub, stop: &CancellationToken) -> Option<Won> {
        // The version at which someone was last seen to hold it, and since when.
        let mut held: Option<(Option<String>, Instant)> = None;
        let mut complained = false;
        while !stop.is_cancelled() {
            match self.read().await {
                Ok(lease) => {
                    let version = lease.as_ref().and_then(|lease| lease.metadata.resource_version.clone());
                    let current = lease.as_ref().and_then(holder);
                    match current {
                        Some(_) if held.as_ref().is_none_or(|(known, _)| *known != version) => {
                            held = Some((version, Instant::now()))
                        }
                        // Handed over. A Lease that was deleted is not: its holder may not have noticed yet.
                        None if lease.is_some() => held = None,
                        _ => {}
                    }
                    let expired =
                        held.as_ref().is_none_or(|(_, since)| since.elapsed().as_secs() >= LEASE_SECONDS.into());
                    if (expired || current == Some(&self.identity)) && hub.is_filled() && !stop.is_cancelled() {
                        match self.claim(lease).await {
                            Ok(valid_until) => {
                                let version = self.ours.as_ref()?.metadata.resource_version.clone().unwrap_or_default();
                                let term = Term { identity: self.identity.clone(), version };
                                return Some(Won { term, valid_until, contested: held.is_some() });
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
        let mut pause = RENEW_EVERY;
        while Instant::now() < hub.lease_deadline() {
            let deadline = hub.lease_deadline();
            let renewal = async {
                sleep(pause).await;
                self.renew().await
            };
            match timeout_at(deadline, renewal).await {
                Ok(Ok(Some(valid_until))) if Instant::now() < deadline => {
                    hub.set_lease_deadline(valid_until);
                    pause = RENEW_EVERY;
                }
                Ok(Err(failure)) => {
                    tracing::warn!(%failure, "cannot renew the lease");
                    pause = LOOK_EVERY;
                }
                _ => return,
            }
        }
    }

    /// `None` if another holds it.
    async fn renew(&mut self) -> Result<Option<Instant>, Failure> {
        match self.claim(self.ours.clone()).await {
            Err(failure) if failure.is(409) || failure.is(404) => match self.read().await? {
                Some(lease) if holder(&lease) != Some(&self.identity) => Ok(None),
                lease => self.claim(lease).await.map(Some),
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

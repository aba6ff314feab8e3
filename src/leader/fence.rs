//! Keeps the fence's copy of the Lease current, and proves with a dry run that the fence refuses.
//!
//! Every replica keeps the copy, so the fence also follows a leader of a version that does not.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use k8s_openapi::api::coordination::v1::Lease;
use tokio::time::{Instant, sleep};

use super::lease::{self, TIMEOUT};
use crate::{
    api::{
        failure::Failure,
        fence::{self, LeaseCopy},
        kind::Kind,
        meta::{Id, Named},
        names,
        verb::Verb,
    },
    cluster::{api::Api, hub::Hub},
    engine::LONGEST_RELEASE_TIMEOUT,
    index::{Index, records::Enablement},
};

const LOOK_EVERY: Duration = Duration::from_secs(3);
const PROVE_EVERY: Duration = Duration::from_secs(30);
/// Each conflict means that another replica has just written a copy.
const MOST_CONFLICTS: usize = 3;

#[derive(Clone)]
pub struct Fence {
    api: Api,
    account: String,
    lease: String,
}

impl Fence {
    pub fn new(api: Api, namespace: &str) -> Self {
        Self {
            api,
            account: format!("/api/v1/namespaces/{namespace}/serviceaccounts/{}", names::INSTALL),
            lease: format!("{}/{}", lease::collection(namespace), names::INSTALL),
        }
    }

    /// A failure is no reason not to lead: a stale copy still lets a later term through, and [`Self::keep`] reports it.
    pub(super) async fn update(&self) -> Result<Option<LeaseCopy>, Failure> {
        for _ in 0..MOST_CONFLICTS {
            match self.try_update().await {
                Err(failure) if failure.is(409) => {}
                outcome => return outcome,
            }
        }
        self.try_update().await
    }

    /// The account is read first and written only if unchanged, so a replica that freezes here cannot put an old holder back.
    async fn try_update(&self) -> Result<Option<LeaseCopy>, Failure> {
        let account = self.api.get(&self.account, TIMEOUT).await?.json::<Named>()?.metadata;
        let Some(lease) = self.api.find::<Lease>(&self.lease, TIMEOUT).await? else { return Ok(None) };
        let holder = lease::holder(&lease).unwrap_or_default().to_owned();
        if let Some(stored) = LeaseCopy::on(&account).filter(|stored| stored.holder == holder) {
            return Ok(Some(stored));
        }
        let copy = LeaseCopy { holder, version: lease.metadata.resource_version.unwrap_or_default() };
        self.api.send(Verb::MergePatch, &self.account, &copy.patch(&account), TIMEOUT).await?;
        Ok(Some(copy))
    }

    /// Whether the fence refuses a late release. `None` if that cannot be told now.
    async fn refuses(&self, hub: &Hub, copy: &LeaseCopy) -> Option<bool> {
        let pod = pod_behind_the_fence(&hub.read())?;
        let path = format!("{}?dryRun=All", Kind::Pod.path(None, &pod));
        match self.api.send(Verb::MergePatch, &path, &copy.late_release(), LONGEST_RELEASE_TIMEOUT).await {
            Ok(_) => Some(false),
            Err(failure) => fence::has_refused(&failure.to_string()).then_some(true),
        }
    }

    /// Never ends.
    pub async fn keep(self, hub: Arc<Hub>) {
        let (mut prove_at, mut failures) = (Instant::now(), 0u32);
        loop {
            sleep(LOOK_EVERY).await;
            let copy = self.update().await;
            if !hub.leading.load(SeqCst) {
                (prove_at, failures) = (Instant::now(), 0);
                continue;
            }
            let fault = match copy {
                Ok(Some(copy)) if prove_at <= Instant::now() => match self.refuses(&hub, &copy).await {
                    Some(true) => None,
                    Some(false) => Some("a former leader's release passes in a dry run".to_owned()),
                    None => continue,
                },
                Err(failure) if failure.is_refusal() => {
                    Some(format!("its copy of the Lease cannot be kept: {failure}"))
                }
                _ => continue,
            };
            failures = if fault.is_some() { failures.saturating_add(1) } else { 0 };
            // The API server may be a moment behind, so one failure proves nothing.
            hub.metrics.fence_open.set((failures >= 2).into());
            match fault {
                Some(fault) if failures == 2 => tracing::error!(fault, "the fence is open; run `stallgate doctor`"),
                Some(_) => {}
                None => prove_at = Instant::now() + PROVE_EVERY,
            }
        }
    }
}

/// One that our webhook has seen, since the fence covers the same namespaces. Without one, there is nothing to release.
fn pod_behind_the_fence(index: &Index) -> Option<Id> {
    let namespaces = index.catalog().namespaces.iter().filter(|(_, it)| it.enablement == Enablement::On);
    let tenants = namespaces.filter(|(id, _)| !index.catalog().is_system(&id.name));
    let mut pods = tenants.flat_map(|(id, _)| index.pods_in(&id.name)).map(|entry| &entry.pod);
    pods.find(|pod| pod.gate.is_some() || pod.released.is_some()).map(|pod| pod.id.clone())
}

//! IO out: holds the Lease, and drives the engine. Every decision is the engine's.

pub mod driver;
pub mod fence;
mod lease;

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use tokio::{
    runtime::Handle,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use self::{
    fence::Fence,
    lease::{Elector, Won},
};
use crate::cluster::{api::Api, hub::Hub};

/// How often a leader that is stopping looks whether its last releases have been answered.
const LOOK_FOR_ANSWERS: Duration = Duration::from_millis(2);

/// Leads whenever it can, until `stop`. Then it hands the Lease over.
///
/// This runs on a thread of its own, with its own `api`, and leaves all that needs the engine to the `control` thread. So no
/// cycle and no list can delay a renewal.
pub async fn run(hub: Arc<Hub>, api: Api, control: Handle, namespace: String, stop: CancellationToken) {
    let (mut elector, fence) = (Elector::new(api.clone(), &namespace), Fence::new(api, &namespace));
    while let Some(won) = elector.acquire(&hub, &stop).await {
        tracing::info!(identity = won.term.identity, "leading");
        hub.set_lease_deadline(won.valid_until);
        let over = CancellationToken::new();
        let term = control.spawn(lead(hub.clone(), fence.clone(), won, over.clone()));
        let lost = stop.run_until_cancelled(elector.hold(&hub)).await.is_some();
        if lost {
            hub.set_lease_deadline(Instant::now());
            tracing::warn!("lost the lease");
        }
        over.cancel();
        // After a panic a release may still be on its way, so a successor must wait the Lease out.
        if term.await.is_err() {
            return;
        }
        if !lost {
            elector.resign().await;
            return drop(fence.update().await);
        }
    }
}

/// One term. Returns once it is `over`, and no release that was sent can still land.
async fn lead(hub: Arc<Hub>, fence: Fence, won: Won, over: CancellationToken) {
    if let Err(failure) = fence.update().await {
        tracing::warn!(%failure, "cannot tell the fence that the leader has changed");
    }
    // A release that slipped past the fence as we took over has been stored, or has timed out, after this. It is not cut short
    // by a stop, since whoever we hand over to will not wait.
    sleep(won.unsettled_for).await;
    if over.is_cancelled() {
        return;
    }
    hub.engine().lead(won.term, hub.now());
    hub.relist();
    hub.leading.store(true, SeqCst);

    over.cancelled().await;
    hub.leading.store(false, SeqCst);
    hub.engine().follow();
    loop {
        let safe_in = hub.engine().safe_to_hand_over_in(hub.now());
        match safe_in {
            Some(Duration::ZERO) => return,
            wait => sleep(wait.unwrap_or(LOOK_FOR_ANSWERS)).await,
        }
    }
}

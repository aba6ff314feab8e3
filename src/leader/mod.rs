//! IO out: holds the Lease, and drives the engine. Every decision is the engine's.

pub mod driver;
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

use self::lease::{Elector, Won};
use crate::{
    cluster::{api::Api, hub::Hub},
    engine::RELEASE_TIMEOUT,
};

/// How often a leader that is stopping looks whether its last releases have been answered.
const LOOK_FOR_ANSWERS: Duration = Duration::from_millis(2);

/// Leads whenever it can, until `stop`. Then it hands the Lease over.
///
/// This runs on a thread of its own, with its own `api`, and leaves all that needs the engine to the `control` thread. So no
/// cycle and no list can delay a renewal.
pub async fn run(hub: Arc<Hub>, api: Api, control: Handle, namespace: String, stop: CancellationToken) {
    let mut elector = Elector::new(api, &namespace);
    while let Some(won) = elector.acquire(&hub, &stop).await {
        tracing::info!(identity = won.term.identity, "leading");
        hub.set_lease_deadline(won.valid_until);
        let over = CancellationToken::new();
        let term = control.spawn(lead(hub.clone(), won, over.clone()));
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
            return elector.resign().await;
        }
    }
}

/// One term. Returns once it is `over`, and no release that was sent can still land.
async fn lead(hub: Arc<Hub>, won: Won, over: CancellationToken) {
    // A release that slipped past the fence as we took over has been stored, or has timed out, after this.
    if won.contested && over.run_until_cancelled(sleep(RELEASE_TIMEOUT)).await.is_none() {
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

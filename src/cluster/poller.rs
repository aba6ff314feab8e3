//! Polls every kubelet on a task of its own, so that a slow one delays no other while the [`Allowance`] lasts.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use tokio::{
    task::{AbortHandle, JoinSet},
    time::{Instant, MissedTickBehavior, interval_at, sleep, sleep_until, timeout},
};

use super::{allowance::Allowance, hub::Hub, kubelet::Kubelets, now};
use crate::{
    api::{Name, fingerprint, time::Span},
    index::{event::Event, fleet::Poll},
    pressure::summary::{self, Unusable},
};

/// An interval is cut into so many slots, and each node is polled in one. Polls that go together find the caches warm and the
/// thread awake, but each holds a Summary in memory.
const SLOTS: u32 = 500;
const ROLL_CALL: Duration = Duration::from_millis(200);
/// A follower polls for this long after a scheduler last asked it for scores.
const ASKED_SECONDS: i64 = 300;
/// A busy kubelet has been seen to take 15 s.
const TIMEOUTS: (Duration, Duration) = (Duration::from_secs(3), Duration::from_secs(20));

pub async fn run(hub: Arc<Hub>, kubelets: Arc<Kubelets>, allowance: Allowance, interval: Duration) {
    let poller = Arc::new(Poller { hub: hub.clone(), kubelets, allowance, interval });
    let (mut tasks, mut by_node, mut seen) = (JoinSet::new(), HashMap::<Name, AbortHandle>::new(), None);
    loop {
        sleep(ROLL_CALL).await;
        let wanted =
            hub.leading.load(SeqCst) || now().unix_seconds() - hub.asked_for_scores.load(SeqCst) < ASKED_SECONDS;
        // A task that ended by itself has panicked, and is started again.
        let ended = std::iter::from_fn(|| tasks.try_join_next()).count() > 0;
        let state = hub.read();
        let roster = wanted.then_some(state.fleet().roster());
        if std::mem::replace(&mut seen, roster) == roster && !ended {
            continue;
        }
        by_node.retain(|name, task| {
            let keep = wanted && state.fleet().node(name).is_some() && !task.is_finished();
            (!keep).then(|| task.abort());
            keep
        });
        // A small fleet has its first readings at once.
        let first_round =
            interval.min(Duration::from_millis(2) * u32::try_from(state.fleet().len()).unwrap_or(u32::MAX));
        let began = Instant::now();
        for (name, ..) in state.fleet().nodes().filter(|_| wanted) {
            by_node
                .entry(name.clone())
                .or_insert_with(|| tasks.spawn(poller.clone().follow(name.clone(), began, first_round)));
        }
    }
}

struct Poller {
    hub: Arc<Hub>,
    kubelets: Arc<Kubelets>,
    allowance: Allowance,
    interval: Duration,
}

impl Poller {
    async fn follow(self: Arc<Self>, node: Name, began: Instant, first_round: Duration) {
        let phase = (fingerprint(&node) % u64::from(SLOTS)) as f64 / f64::from(SLOTS);
        let mut ticks = interval_at(began + first_round + self.interval.mul_f64(phase), self.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        sleep_until(began + first_round.mul_f64(phase)).await;
        loop {
            // Boxed, so that a task between polls is small.
            let poll = Box::pin(self.poll(&node)).await;
            self.hub.metrics.polls.count([match &poll {
                Poll::Answered(Ok(_)) => "ok",
                Poll::Answered(Err(_)) => "unusable",
                Poll::Failed(_) => "failed",
            }]);
            self.hub.observe(Event::Polled(node.clone(), poll));
            ticks.tick().await;
        }
    }

    async fn poll(&self, name: &str) -> Poll {
        let (endpoint, wanted) = {
            let index = self.hub.read();
            let node = index.fleet().node(name);
            if node.is_some_and(|node| !node.can_have_psi()) {
                return Poll::Answered(Err(Unusable::NotLinux));
            }
            (node.and_then(|node| node.kubelet.clone()), index.wanted_of_summary(name))
        };
        let share = self.allowance.enter().await;
        let patience = self.interval.saturating_mul(2).clamp(TIMEOUTS.0, TIMEOUTS.1);
        // Boxed, so that a poll that waits for its share is small too.
        let fetch = Box::pin(timeout(patience, self.kubelets.summary(name, endpoint.as_ref(), !wanted.io, &share)));
        let fetched = tokio::select! {
            biased;
            () = share.given_up() => Err("other nodes' polls needed its connection or its memory".to_owned()),
            fetched = fetch => fetched.map_err(|_| format!("no answer within {}", Span(patience))),
        };
        match fetched {
            Ok(Ok(body)) => Poll::Answered(
                str::from_utf8(&body)
                    .map_err(|_| Unusable::Garbage("it is not text".into()))
                    .and_then(|json| summary::polled(json, wanted))
                    .map(Box::new),
            ),
            Ok(Err(why)) => Poll::Failed(why),
            Err(why) => Poll::Failed(format!("the kubelet timed out: {why}")),
        }
    }
}

//! Keeps room on a pool's nodes for services outside the pool that kube-scheduler finds no node for. The backlog would otherwise
//! take each bit of room as it comes free, long before kube-scheduler tries them again.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    scope::{Scope, usage_of},
    trial::{Horizon, Placement, Trial},
    unit::Unit,
};
use crate::{
    api::{Name, time::Moment},
    index::{
        Index,
        pods::{PodKey, Role},
    },
};

const MOST_AT_ONCE: usize = 16;
/// Of those that wait, so many are looked at in a pass.
const MOST_TRIED: usize = 64;
/// One that has had room for this long and is not on it lacks something else. It gets none for the second of these.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(60), Duration::from_secs(3600));

#[derive(Debug, Default)]
pub(super) struct Outsiders(BTreeMap<PodKey, BTreeMap<Name, Kept>>);

#[derive(Debug, Default)]
struct Kept {
    placement: Placement,
    has_room_since: Option<Moment>,
}

impl Outsiders {
    /// Says whether the pod has become one, or is one no more.
    pub(super) fn pod_changed(&mut self, index: &Index, pod: PodKey) -> bool {
        let is_outsider = index.pod(pod).is_some_and(|entry| {
            let finds_no_node = entry.pod.unschedulable && entry.standing.role == Role::Running;
            finds_no_node && entry.pod.profile.is_service && usage_of(index, &entry.standing.queue).pool().is_none()
        });
        let is_news = is_outsider != self.0.contains_key(&pod);
        if is_news && self.0.remove(&pod).is_none() {
            self.0.insert(pod, BTreeMap::new());
        }
        is_news
    }

    pub(super) fn reserve(&mut self, trial: &mut Trial<'_>) {
        let (index, Scope::Pool(top)) = (trial.index, trial.scope) else { return };
        let mut unvisited = Vec::from_iter((!self.0.is_empty()).then_some(top));
        while let Some(pool) = unvisited.pop() {
            match index.fleet().of_pool(pool) {
                Some(_) => self.reserve_in(trial, pool),
                None => unvisited.extend(index.child_pools(pool)),
            }
        }
    }

    /// On the nodes of one pool, which include those of all pools beneath it.
    fn reserve_in(&mut self, trial: &mut Trial<'_>, pool: &Name) {
        let (index, now, mut reserved) = (trial.index, trial.index.now(), 0);
        let Some(lineage) = index.lineage(pool) else { return };
        for (pod, pools) in self.0.iter_mut().take(MOST_TRIED) {
            let Some(mut unit) = index.pod(*pod).and_then(|entry| Unit::unplaced(index, entry)) else { continue };
            unit.shapes = unit.shapes.into_iter().map(|shape| shape.on_nodes_of(Some(pool.clone()))).collect();
            let kept = pools.entry(pool.clone()).or_default();
            kept.has_room_since = kept.has_room_since.filter(|since| now < *since + PATIENCE.1);
            if reserved == MOST_AT_ONCE || kept.has_room_since.is_some_and(|since| since + PATIENCE.0 <= now) {
                continue;
            }
            if let Some(placement) = trial.place(&unit, Horizon::Now) {
                trial.look_again_at(*kept.has_room_since.get_or_insert(now) + PATIENCE.0);
                kept.placement = placement;
            } else {
                kept.has_room_since = None;
                if !trial.still_fits(&unit, &kept.placement, Horizon::BatchEnded) {
                    let Some(placement) = trial.place(&unit, Horizon::BatchEnded) else { continue };
                    kept.placement = placement;
                }
            }
            let reservation = trial.reservation_in(&lineage.pools, &unit, &kept.placement);
            trial.reserve(Arc::new(reservation));
            reserved += 1;
        }
    }
}

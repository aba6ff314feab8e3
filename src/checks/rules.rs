//! A queue's rules for new pods. The webhook refuses a pod that breaks one, and the leader holds one back that no webhook has seen.

use std::sync::Arc;

use super::flavors;
use crate::{
    api::{Name, meta::Id, names, queue::QueueState},
    index::{
        Index,
        lineage::Lineage,
        pods::Entry,
        records::{Constraints, Pool, Queue},
    },
    resources::{
        amounts::{Amounts, Key},
        limits::Shortfall,
    },
};

pub const NAMES_A_NODE: &str = "a pod with spec.nodeName cannot wait in a queue, and every pod of this namespace must; \
                                use a nodeSelector on kubernetes.io/hostname instead";

pub fn no_such_queue(id: &Id, others: &[&str]) -> String {
    let others = others[..others.len().min(20)].join(", ");
    format!(
        "queue {:?} does not exist in namespace {}; set the label {} to one of: {others}",
        id.name,
        id.namespace,
        names::QUEUE
    )
}

/// A queue and its pools, with the caps that they put on a pod.
pub struct Caps<'a> {
    queue: &'a Queue,
    lineage: Arc<Lineage>,
    pools: Vec<(Name, &'a Pool)>,
}

impl<'a> Caps<'a> {
    /// `arriving` is a Pool that is not stored yet, or not in this form.
    pub fn of(index: &'a Index, queue: &'a Queue, arriving: Option<(&Name, &'a Pool)>) -> Self {
        let lineage = queue.spec.pool.as_ref().map(|pool| index.lineage_with(pool, arriving)).unwrap_or_default();
        let pool_named = |name: &Name| {
            let new = arriving.filter(|(new, _)| *new == name).map(|(_, pool)| pool);
            Some((name.clone(), new.or_else(|| index.catalog().pools.named(name))?))
        };
        Self { queue, pools: lineage.pools.iter().filter_map(pool_named).collect(), lineage }
    }

    /// The first cap that is below the cost, and its name.
    fn exceeded(&self, id: &Id, cost: &Amounts) -> Option<(String, Shortfall)> {
        let of_queue =
            self.queue.quota.shortfall(cost).map(|short| (format!("the quota of queue {:?}", id.name), short));
        let of_pool = |(name, pool): &(Name, &Pool)| {
            pool.capacity.shortfall(cost).map(|short| (format!("the capacity of pool {name:?}"), short))
        };
        of_queue.or_else(|| self.pools.iter().find_map(of_pool))
    }

    /// The same for the first flavor, if the cost is too much for every one.
    fn exceeded_in_all_flavors(&self, id: &Id, cost: &Amounts) -> Option<(String, Shortfall)> {
        let flavors = flavors::eligible(self.queue, &self.lineage, &Constraints::default(), cost)?;
        let each = flavors.iter().map(|flavor| self.exceeded(id, &cost.in_flavor(&flavor.name)));
        each.collect::<Option<Vec<_>>>()?.into_iter().next()
    }
}

/// The fault in a cost that is more than the whole quota, or a pool's `capacity`.
///
/// `is_alike` says that it is of pods that are all alike, and so must be in one flavor.
pub fn never_fits(id: &Id, caps: &Caps<'_>, what: &str, cost: &Amounts, is_alike: bool) -> Option<String> {
    let by_flavor = || is_alike.then(|| caps.exceeded_in_all_flavors(id, cost)).flatten();
    let (holder, short) = caps.exceeded(id, cost).or_else(by_flavor)?;
    let others = if short.needs().without_flavors().is_empty() { " and no other flavor has enough" } else { "" };
    Some(format!(
        "{what} needs {} but {holder} is {}{others}, so it can never fit and waiting cannot help; request less, or raise that",
        short.needs(),
        short.has()
    ))
}

/// The fault in leaving these keys open, if the queue or a pool caps one of them.
pub fn must_state(id: &Id, caps: &Caps<'_>, unstated: &[Key]) -> Option<String> {
    let capped = || caps.queue.quota.0.iter().chain(caps.lineage.capacity.0.iter());
    let is_capped = |key: &&Key| capped().any(|(capped, _)| capped.resource() == **key);
    let field =
        |key: &Key| if matches!(key, Key::Cpu | Key::Memory) { format!("requests.{key}") } else { key.to_string() };
    let fields: Vec<_> = unstated.iter().filter(is_capped).map(field).collect();
    (!fields.is_empty() && caps.queue.spec.allow_unset_requests != Some(true)).then(|| {
        format!(
            "queue {:?} caps {}, which the pod leaves unset; set that on its containers, or add a LimitRange with defaults",
            id.name,
            fields.join(" and ")
        )
    })
}

/// The fault in giving the queue a new workload.
pub fn must_be_open(id: &Id, queue: &Queue) -> Option<String> {
    (queue.spec.state == QueueState::Closed).then(|| {
        format!("queue {:?} is Closed and takes nothing new; use another, or have its spec.state set to Open", id.name)
    })
}

/// The rule that a waiting pod breaks, if no webhook has judged it. One that is too large, or has no Queue, has a reason already.
pub fn broken_by(index: &Index, entry: &Entry) -> Option<String> {
    let (unjudged, id) = (entry.pod.details().unjudged.as_ref()?, &entry.standing.queue);
    if let Some(fault) = &unjudged.bad_gang {
        return Some(fault.clone());
    }
    let queue = index.catalog().queues.get(id)?;
    let is_accepted = || {
        let mut fellows = index.pods(index.workload_of(entry).into_iter().flat_map(|workload| &workload.pods));
        index.catalog().job_of(&entry.pod).is_some()
            || fellows.any(|fellow| fellow.pod.details().unjudged.is_none() && fellow.standing.queue == *id)
    };
    must_state(id, &Caps::of(index, queue, None), &unjudged.unstated)
        .or_else(|| must_be_open(id, queue).filter(|_| !is_accepted()))
}

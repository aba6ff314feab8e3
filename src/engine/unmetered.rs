//! Confirms with a live read that no quota applies to a namespace.
//!
//! The watches of pods, Queues and namespaces run apart, so a pod can be seen before the quota that was there first.

use serde::{Deserialize, de::IgnoredAny};

use super::request::{Answer, found};
use crate::{
    api::{
        Name,
        failure::Failure,
        kind::Kind,
        meta::{Id, List, Named},
    },
    index::{
        Index,
        records::{Enablement, Namespace},
    },
    writes::action::Unmetered,
};

#[derive(Deserialize)]
struct Queues {
    #[serde(default)]
    items: List<IgnoredAny>,
}

/// What to read.
pub(super) fn path(why: Unmetered, namespace: &Name) -> String {
    match why {
        Unmetered::NoQueue => format!("{}?limit=1", Kind::Queue.collection(None, namespace)),
        Unmetered::OptedOut | Unmetered::NoDefaultQueue => {
            Kind::Namespace.path(None, &Id::new(&Name::default(), namespace.clone()))
        }
    }
}

pub(super) fn is_confirmed(index: &Index, why: Unmetered, answer: Answer) -> Result<bool, Failure> {
    if why == Unmetered::NoQueue {
        return Ok(answer?.json::<Queues>()?.items.is_empty());
    }
    let namespace = found::<Named>(answer)?.map(|named| Namespace::new(named.metadata.labels().clone()));
    Ok(namespace.is_none_or(|namespace| match why {
        Unmetered::NoDefaultQueue => index.catalog().default_queue(&namespace).is_none(),
        _ => namespace.enablement != Enablement::On,
    }))
}

/// What must be confirmed after `why` has been.
pub(super) fn next(index: &Index, why: Unmetered) -> Option<Unmetered> {
    let may_be_selected = index.catalog().pools.iter().any(|(_, pool)| pool.spec.namespace_selector.is_some());
    (why == Unmetered::NoQueue && may_be_selected).then_some(Unmetered::NoDefaultQueue)
}

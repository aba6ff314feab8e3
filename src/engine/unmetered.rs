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
    index::records::{Enablement, Namespace},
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
        Unmetered::OptedOut => Kind::Namespace.path(None, &Id::new(&Name::default(), namespace.clone())),
    }
}

pub(super) fn is_confirmed(why: Unmetered, answer: Answer) -> Result<bool, Failure> {
    match why {
        Unmetered::NoQueue => Ok(answer?.json::<Queues>()?.items.is_empty()),
        Unmetered::OptedOut => {
            let namespace = found::<Named>(answer)?.map(|named| Namespace::new(named.metadata.labels().clone()));
            Ok(namespace.is_none_or(|namespace| namespace.enablement != Enablement::On))
        }
    }
}

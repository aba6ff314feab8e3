//! What the cluster can tell the index.

use super::{fleet::Poll, object::Object};
use crate::api::{Name, kind::Kind, workload::Native};

#[derive(Debug)]
pub enum Event {
    /// An object was added or changed. One that cannot be read leaves its last good record in place.
    Put(Object),
    /// An object is gone. This is its last state.
    Deleted(Object),
    /// A complete list of one kind.
    Listed(Kind, Vec<Object>),
    /// Pods are too many to hold twice, so a list of them comes as this, a `Put` for each, and `PodListEnded`.
    /// Nothing may be planned in between.
    PodListBegan,
    PodListEnded,
    /// The served version of the workload API.
    WorkloadApi(Option<Native>),
    /// What a node's kubelet answered.
    Polled(Name, Poll),
}

//! What changes the index, and what it reports of each change.

use std::{collections::HashSet, sync::Arc, time::Duration};

use super::{
    fleet::{NodeKey, Poll},
    gangs::GangKey,
    object::Object,
    pods::PodKey,
    records::{Profile, Queue, Released},
    roster::Awaited,
};
use crate::api::{Name, kind::Kind, meta::Id, time::Moment, workload::Native};

#[derive(Debug)]
pub enum Event {
    /// An object was added or changed. One that cannot be read leaves its last good record in place.
    Put(Object),
    /// An object is gone. This is its last state.
    Deleted(Object),
    /// A complete list of one kind.
    Listed(Kind, Vec<Object>),
    /// Ends a list that came as a `Put` for each object, so that none was held twice. Only these exist.
    ListEnded(Kind, HashSet<Id>),
    /// Pods are too many even for that, so a list of them comes as this, a `Put` for each, and `PodListEnded`.
    /// Nothing may be planned in between.
    PodListBegan,
    PodListEnded,
    /// The served version of the workload API.
    WorkloadApi(Option<Native>),
    /// What a node's kubelet answered.
    Polled(Name, Poll),
    /// Time has passed.
    Tick,
    /// Time has passed, and nodes whose readings are too old lose their verdict. It looks at every node.
    ReadingsAged,
    /// This replica has begun to lead. What an earlier term had on its way is fenced off.
    TermBegan,
    /// The release of these pods is on its way, each with the node on which it should land and its flavor. They are charged
    /// from now on.
    Releasing(Vec<(PodKey, Option<NodeKey>, Option<Name>)>, Released),
    /// A gang has started without its later stages.
    Awaited(GangKey, Awaited),
    /// A release definitely failed, and the pod is unchanged.
    ReleaseRefused(PodKey),
    /// A released pod that has no node yet should land on this one.
    Expected(PodKey, NodeKey),
    /// These pods are being taken back. Those that are still there at that moment count as running again.
    Stopping(Vec<PodKey>, Moment),
    /// These pods could not be taken back after all.
    Spared(Vec<PodKey>),
}

/// What an event has touched. Whoever plans looks at nothing else.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// The pod, or something that it waits for. It may be gone.
    Pod(PodKey),
    Gang(GangKey),
    /// A batch pod of this queue has ended by itself, after so long.
    Ran(Id, Arc<Profile>, Duration),
    /// What a queue is charged, or which pool it counts in.
    Usage(Id),
    /// Which pods wait in a queue.
    Waiting(Id),
    /// The room on a node, or what it offers pods.
    Room(NodeKey),
    /// The room on one of a pool's nodes.
    PoolRoom(Name),
    /// A node's record or its pressure verdict.
    Verdict,
    /// One node has a new reading, or a record that says something else about its pressure. It may be gone.
    Pressure(NodeKey),
    /// Which nodes belong to a pool, or which of their resources count.
    Nodes,
    /// A watched object other than a pod, or something that it depends on. Of a Node, only what it offers pods.
    Object(Kind, Id),
    /// The spec of a Queue.
    QueueSpec(Id),
    /// A Queue has been deleted, and this was its last state.
    QueueGone(Id, Arc<Queue>),
    /// The spec of a Pool, or what it inherits.
    PoolSpec(Name),
    /// A queue has joined a pool, or left it, or a pool above it.
    PoolMember(Name, Id),
    /// In an audit namespace, a pod arrived that a gate would have held.
    WouldHaveWaited(Id),
}

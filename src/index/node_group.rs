//! The nodes that a pool selects, or all nodes: the room that they have in sum, and their order.

use std::{cmp::Reverse, collections::BTreeSet};

use super::{fleet::NodeKey, pods::count_in};
use crate::{
    api::selector::Selector,
    resources::amounts::{Amounts, Sign},
};

/// The free shares of a node's CPU and memory, added up, in millionths.
pub type Emptiness = i32;

#[derive(Clone, Debug, Default)]
pub struct NodeGroup {
    pub selector: Selector,
    /// The nodes that take pods, the emptiest first.
    pub open: BTreeSet<(Reverse<Emptiness>, NodeKey)>,
    /// The nodes that are closed, cordoned or not ready.
    pub closed: BTreeSet<NodeKey>,
    /// What the open nodes offer.
    pub allocatable: Amounts,
    /// What the pods that are bound to them leave of that.
    pub free: Amounts,
}

/// What one node adds to its groups.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Room {
    pub(super) emptiness: Emptiness,
    pub(super) free: Amounts,
}

impl NodeGroup {
    pub fn len(&self) -> usize {
        self.open.len() + self.closed.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Enters a node that takes pods, or takes it out.
    pub(super) fn count_open(&mut self, node: NodeKey, allocatable: &Amounts, room: &Room, sign: Sign) {
        self.allocatable.count(allocatable, sign);
        self.count_room(node, room, sign);
    }

    pub(super) fn count_room(&mut self, node: NodeKey, room: &Room, sign: Sign) {
        count_in(&mut self.open, (Reverse(room.emptiness), node), sign);
        self.free.count(&room.free, sign);
    }
}

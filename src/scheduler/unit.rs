//! A unit is one pod or one gang: what is released whole.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    backlog::shares::share_of,
    flavors::{FlavorTerms, Flavoring},
    order::Order,
    shape::Shape,
    timing::Length,
};
use crate::{
    api::{Name, fingerprint, gang_plan::RolePlan, meta::Id, time::Moment},
    index::{
        Index,
        pods::{Entry, PodKey, Role},
    },
    resources::amounts::Amounts,
};

#[derive(Debug, PartialEq)]
pub struct Unit {
    pub order: Order,
    pub queue: Id,
    /// Its timers run from then.
    pub since: Moment,
    pub cost: Arc<Amounts>,
    pub shapes: Vec<Shape>,
    pub precedence: Precedence,
    /// It takes over from a pod that still runs, and may use its queue's `surge`.
    pub surges: bool,
    /// Topology domains in which it did not start, the latest last, and the keys of the preferred levels that it has given up.
    pub failed_domains: Vec<Name>,
    /// Equal for units that fit in just the same cases.
    pub class: u64,
    pub length: Length,
    /// Whose turn it takes, in a queue with `shareBy`.
    pub share: Option<Name>,
    /// Set if it has yet to be given flavors. See [`Self::variants`].
    pub flavoring: Option<Box<Flavoring>>,
    /// Tells a variant from the others.
    pub flavors: u64,
}

/// Work that has started goes on before new work begins.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub enum Precedence {
    /// It waits its turn.
    #[default]
    None,
    /// Members of a gang that runs in part. What its queue holds is held for them.
    RestOfGang,
    /// It takes the room of a service's pod.
    Replacement,
    /// A service's pod of a new revision. It goes first if its queue's `surge` lets it, and reserves nothing.
    Rollout,
}

/// The label whose value all members of a gang must share.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Topology<'a> {
    pub key: &'a Name,
    /// We pick the domain. Otherwise kube-scheduler does.
    pub ours: bool,
}

impl<'a> Topology<'a> {
    pub fn of(index: &'a Index, entry: &'a Entry) -> Option<Self> {
        let gang = entry.standing.gang.as_deref()?;
        let group = index.catalog().groups.get(&gang.id).filter(|_| gang.size.is_none());
        match group.and_then(|group| group.spec.topology_key()) {
            Some(key) => Some(Self { key, ours: false }),
            None => Some(Self { key: entry.pod.profile.topology_key.as_ref()?, ours: true }),
        }
    }

    /// The levels that the pod's gang would like to share, the tightest first, but for those that it has given up.
    pub(super) fn preferred(entry: &'a Entry, failed: &[Name]) -> Vec<Self> {
        let keys = entry.pod.membership().preferred_keys.iter().filter(|_| entry.standing.gang.is_some());
        keys.filter(|key| !failed.contains(key)).map(|key| Self { key, ours: true }).collect()
    }

    /// The domain that the pod's gang already runs in.
    pub(super) fn domain_of(self, index: &'a Index, entry: &Entry) -> Option<&'a Name> {
        index.pods(&index.gang_of(entry)?.running).find_map(|member| {
            let selected = member.pod.constraints.as_ref().and_then(|wants| wants.selector.as_ref()?.get(self.key));
            selected.or_else(|| index.fleet().entry(index.node_of(member)?)?.node.as_ref()?.labels.get(self.key))
        })
    }
}

/// What the backlog has worked out about a unit's members.
pub(super) struct Terms {
    pub(super) order: Order,
    pub(super) since: Moment,
    pub(super) precedence: Precedence,
    pub(super) surges: bool,
    pub(super) failed_domains: Vec<Name>,
    pub(super) flavors: FlavorTerms,
}

impl Unit {
    /// `None` without members.
    pub(super) fn new(index: &Index, members: &[&Entry], terms: Terms) -> Option<Self> {
        Self::with_unmade(index, members, &[], terms)
    }

    /// A gang that starts with `members`, and needs room for so many more of each later role.
    pub(super) fn with_unmade(
        index: &Index,
        members: &[&Entry],
        unmade: &[(&RolePlan, usize)],
        terms: Terms,
    ) -> Option<Self> {
        let (first, Terms { order, since, precedence, surges, failed_domains, flavors }) = (members.first()?, terms);
        let (mut shapes, mut cost) = (shapes_of(index, members), index.cost(members));
        for (role, pods) in unmade {
            shapes.push(Shape::unmade(index, &first.standing.queue, role, *pods));
            Arc::make_mut(&mut cost).add(&role.charge.times(*pods as u32));
        }
        let sizes: Vec<_> = shapes.iter().map(|shape| (shape.id, shape.pods.len(), shape.is_unmade())).collect();
        // A gang that is in a domain, or has failed in one, is like no other.
        let has_history =
            index.gang_of(first).is_some_and(|gang| !gang.running.is_empty()) || !failed_domains.is_empty();
        let topology = Topology::of(index, first).map(|it| (it, first.standing.gang.as_ref().filter(|_| has_history)));
        let is_waiting = first.standing.role == Role::Waiting;
        let flavoring = is_waiting.then(|| Flavoring::new(index, first, &shapes, &flavors)).flatten();
        let profile = &first.pod.profile;
        let kind =
            (precedence, surges, profile.is_service, profile.is_launcher, profile.preempts.then_some(profile.priority));
        Some(Self {
            order,
            queue: first.standing.queue.clone(),
            since,
            cost,
            class: fingerprint((sizes, topology, kind, flavoring.as_deref().map(Flavoring::digest))),
            length: Length::of(index, members),
            share: share_of(index, first).filter(|_| precedence == Precedence::None),
            shapes,
            precedence,
            surges,
            failed_domains,
            flavoring,
            flavors: 0,
        })
    }

    /// A released pod that still needs a node, as a unit of its own.
    pub(super) fn unplaced(index: &Index, entry: &Entry) -> Option<Self> {
        let since = entry.pod.arrival;
        let order = Order::of_pod(index, entry, since);
        let (failed_domains, flavors) = Default::default();
        let terms = Terms { order, since, precedence: Precedence::None, surges: false, failed_domains, flavors };
        Self::new(index, &[entry], terms)
    }

    /// Shape by shape. A placement lists its nodes in this order, and then those of the members that have yet to be made.
    pub fn members(&self) -> impl Iterator<Item = &PodKey> {
        self.shapes.iter().filter(|shape| !shape.is_unmade()).flat_map(|shape| &shape.pods)
    }

    /// What takes the place of a lost pod borrows nothing new.
    pub(super) fn takes_a_place(&self) -> bool {
        matches!(self.precedence, Precedence::RestOfGang | Precedence::Replacement)
    }

    /// Whether more of its pods are made only once these run.
    pub(super) fn is_staged(&self) -> bool {
        self.shapes.last().is_some_and(Shape::is_unmade)
    }

    /// With the members that have yet to be made.
    pub fn len(&self) -> usize {
        self.shapes.iter().map(|shape| shape.pods.len()).sum()
    }

    /// The member that stands for all.
    pub fn first<'a>(&self, index: &'a Index) -> Option<&'a Entry> {
        index.pod(*self.members().next()?)
    }

    /// Each member's shape, in the order of [`Self::members`].
    pub(super) fn member_shapes(&self) -> impl Iterator<Item = &Shape> {
        self.shapes.iter().flat_map(|shape| std::iter::repeat_n(shape, shape.pods.len()))
    }
}

fn shapes_of(index: &Index, members: &[&Entry]) -> Vec<Shape> {
    let (mut shapes, mut positions) = (Vec::<Shape>::with_capacity(1), BTreeMap::new());
    for member in members {
        let shape = Shape::of(index, member);
        let position = *positions.entry(shape.id).or_insert(shapes.len());
        match shapes.get_mut(position) {
            Some(known) => known.pods.push(member.key),
            None => shapes.push(shape),
        }
    }
    shapes
}

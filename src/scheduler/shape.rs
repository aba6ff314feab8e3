//! What a pod needs of a node, whatever else runs there.

use std::sync::Arc;

use slotmap::Key as _;

use super::scope::lineage_of;
use crate::{
    api::{
        Name, fingerprint,
        flavor::Flavor,
        gang_plan::RolePlan,
        meta::Id,
        names,
        pod::{NodeTerm, NodeTerms},
    },
    index::{
        Index,
        fleet::{NodeEntry, NodeKey},
        pods::{Entry, PodKey},
        records::{Constraints, Node},
    },
    resources::{
        amounts::{Amounts, Key},
        quantity::Quantity,
    },
};

/// Each rule of a pod's placement is held against every node. Past this many, they are left to kube-scheduler.
const MOST_RULES: usize = 1000;

/// The members of a unit that the same nodes would take.
#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    pub id: u64,
    pub requests: Arc<Amounts>,
    pub constraints: Arc<Constraints>,
    /// For each volume that only some nodes can reach, those nodes.
    volumes: Box<[Arc<NodeTerms>]>,
    has_too_many_rules: bool,
    /// The pool to whose nodes it is confined.
    pub(super) pool: Option<Name>,
    pub(super) flavor: Option<Arc<Flavor>>,
    pub pods: Vec<PodKey>,
    /// Of members that have yet to be made: their role, and the charge of one.
    pub(super) unmade: Option<Box<(Name, Amounts)>>,
}

/// A reason why a node would not take a pod, even if it were empty.
#[derive(Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Mismatch<'a> {
    Label(&'a str, &'a str),
    Affinity,
    Taint(&'a str),
    Volume,
    Size(&'a Key),
}

/// The first of these requests for which a node under this load has no room.
fn first_short<'a>(index: &Index, node: &Node, load: &Amounts, requests: &'a Amounts) -> Option<&'a Key> {
    let fits = |key: &Key, need: Quantity| match node.allocatable.stated(key) {
        Some(all) => need <= all.minus(load.get(key)),
        None => need == Quantity::ZERO || index.catalog().aliases.is_device(key),
    };
    requests.iter().find(|(key, need)| !fits(key, *need)).map(|(key, _)| key)
}

/// Whether a node under this load has room for these requests.
pub(super) fn has_room(index: &Index, node: &Node, load: &Amounts, requests: &Amounts) -> bool {
    first_short(index, node, load, requests).is_none()
}

impl Shape {
    pub fn of(index: &Index, Entry { key, pod, standing, .. }: &Entry) -> Self {
        let constraints = pod.constraints.clone().unwrap_or_default();
        let shape = Self::new(pod.requests.clone(), constraints, index.catalog().volume_nodes(pod), vec![*key]);
        shape.on_nodes_of(lineage_of(index, &standing.queue).nodes_of.clone())
    }

    /// So many members of a later stage, which have yet to be made. Their keys are null.
    pub(super) fn unmade(index: &Index, queue: &Id, role: &RolePlan, pods: usize) -> Self {
        let constraints = Constraints {
            selector: role.node_selector.clone(),
            affinity: role.affinity.clone(),
            tolerations: role.tolerations.to_vec(),
        };
        let requests = index.requests_of_role(role).into();
        let shape = Self::new(requests, constraints.into(), Box::default(), vec![PodKey::null(); pods]);
        let unmade = Some(Box::new((role.name.clone(), role.charge.clone())));
        Self { unmade, ..shape.on_nodes_of(lineage_of(index, queue).nodes_of.clone()) }
    }

    pub(super) fn on_nodes_of(self, pool: Option<Name>) -> Self {
        Self { id: fingerprint((self.id, &pool)), pool, ..self }
    }

    pub(super) fn in_flavor(&self, flavor: Option<&Arc<Flavor>>) -> Self {
        Self { id: fingerprint((self.id, flavor)), flavor: flavor.cloned(), ..self.clone() }
    }

    pub(super) fn flavor_name(&self) -> Option<&Name> {
        self.flavor.as_ref().map(|flavor| &flavor.name)
    }

    fn new(
        requests: Arc<Amounts>,
        constraints: Arc<Constraints>,
        volumes: Box<[Arc<NodeTerms>]>,
        pods: Vec<PodKey>,
    ) -> Self {
        let terms = constraints.terms().iter().map(|term| 1 + term.match_expressions.len() + term.match_fields.len());
        Self {
            has_too_many_rules: terms.sum::<usize>() + constraints.tolerations.len() > MOST_RULES,
            id: fingerprint((&requests, &constraints, &volumes)),
            requests,
            constraints,
            volumes,
            pool: None,
            flavor: None,
            pods,
            unmade: None,
        }
    }

    pub(super) fn is_unmade(&self) -> bool {
        self.unmade.is_some()
    }

    /// Whether such a pod could go to a node that has this value for the label, as far as that label tells.
    pub(super) fn allows(&self, key: &str, value: &Name) -> bool {
        let in_flavor = self.flavor.as_ref().and_then(|flavor| flavor.node_labels.get(key));
        in_flavor.is_none_or(|wanted| **wanted == **value)
            && (self.has_too_many_rules || self.constraints.allow([(key, &**value)].into_iter()))
    }

    /// Whether the node would take such a pod if it were empty: by size, taints, required node affinity and volumes.
    pub(super) fn suits(&self, index: &Index, entry: &NodeEntry, despite_stall: bool) -> bool {
        entry.node.as_ref().is_some_and(|node| self.mismatch(index, &entry.name, node, despite_stall).is_none())
    }

    /// The first test that the node fails. Size comes last, since it says little of a node that the pod does not want.
    pub(super) fn mismatch<'a>(
        &'a self,
        index: &Index,
        name: &Name,
        node: &'a Node,
        despite_stall: bool,
    ) -> Option<Mismatch<'a>> {
        let wants = &self.constraints;
        let has_a_term = |terms: &[NodeTerm]| terms.iter().any(|term| term.matches(name, &node.labels));
        let selector =
            wants.selector.iter().flat_map(|selector| selector.iter()).map(|(key, value)| (&**key, &**value));
        let of_flavor = self.flavor.iter().flat_map(|it| &it.node_labels).map(|(key, value)| (&**key, &**value));
        if let Some((key, value)) = selector.chain(of_flavor).find(|(key, value)| node.labels.text(key) != Some(value))
        {
            return Some(Mismatch::Label(key, value));
        }
        if !self.has_too_many_rules {
            if !wants.terms().is_empty() && !has_a_term(wants.terms()) {
                return Some(Mismatch::Affinity);
            }
            let mut taints =
                node.taints.iter().filter(|it| it.repels() && !(despite_stall && it.key == names::STALLED_TAINT));
            let added = self.flavor.as_ref().map_or(&[][..], |flavor| &flavor.tolerations);
            if let Some(taint) = taints.find(|it| !it.tolerated_by(&wants.tolerations) && !it.tolerated_by(added)) {
                return Some(Mismatch::Taint(&taint.key));
            }
        }
        if !self.volumes.iter().all(|volume| has_a_term(&volume.node_selector_terms)) {
            return Some(Mismatch::Volume);
        }
        first_short(index, node, &Amounts::default(), &self.requests).map(Mismatch::Size)
    }

    /// A node that only our closing taint keeps such a pod from, if it can run on no other.
    pub fn locked_out_of(&self, index: &Index) -> Option<NodeKey> {
        let fleet = index.fleet();
        let closed = fleet.closed_by_stall().filter(|(_, entry)| self.suits(index, entry, true));
        let (first, _) = closed.min_by_key(|(_, entry)| &entry.name)?;
        let mut schedulable = fleet.everything().open.iter().filter_map(|(_, key)| fleet.entry(*key));
        (!schedulable.any(|entry| self.suits(index, entry, false))).then_some(first)
    }
}

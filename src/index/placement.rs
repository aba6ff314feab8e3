//! Whether a unit fits on the nodes, and in which topology domain: by free resources, taints and required node affinity.

use std::collections::{BTreeMap, HashMap};

use crate::{
    api::{Name, devices::Aliases, names, pod::NodeTerm, selector::Selector},
    index::{Index, books::Entry, fleet::Site, pod::Constraints, records::Node},
    resources::{
        amounts::{Amounts, Key},
        quantity::Quantity,
    },
};

/// Changes to the nodes that a question supposes.
#[derive(Clone, Debug, Default)]
pub struct Suppose {
    /// Room that is spoken for.
    pub reserved: BTreeMap<Name, Amounts>,
    /// Room that pods would give up.
    pub vacated: HashMap<Name, Amounts>,
    /// Closed, cordoned and unready nodes count as open.
    pub reopened: bool,
}

impl Suppose {
    pub fn vacate<'a>(&mut self, pods: impl IntoIterator<Item = &'a Entry>) {
        for entry in pods {
            entry.node().inspect(|node| self.vacated.entry((*node).clone()).or_default().add(&entry.pod.requests));
        }
    }

    pub fn reserve(&mut self, members: &[&Entry], placed: &Placed) {
        for (entry, node) in members.iter().zip(&placed.nodes) {
            self.reserved.entry(node.clone()).or_default().add(&entry.pod.requests);
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Placed {
    /// A node for each member, in their order. Empty if nodes were not looked at.
    pub nodes: Vec<Name>,
    /// The topology key and value to add to the members' `nodeSelector`.
    pub domain: Option<(Name, Name)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Topology<'a> {
    pub key: &'a Name,
    /// We pick the domain. Otherwise the scheduler does.
    pub ours: bool,
}

struct Seat<'a> {
    name: &'a Name,
    node: &'a Node,
    site: &'a Site,
    vacated: Option<&'a Amounts>,
    /// Reserved, and given to members so far.
    taken: Amounts,
}

impl Seat<'_> {
    fn holds(&self, requests: &Amounts, aliases: &Aliases) -> bool {
        requests.iter().all(|(key, need)| match self.node.allocatable.stated(key) {
            Some(all) => {
                let load =
                    self.site.load.get(key).minus(self.vacated.map_or(Quantity::ZERO, |vacated| vacated.get(key)));
                need <= all.minus(load).minus(self.taken.get(key))
            }
            None => need == Quantity::ZERO || aliases.is_device(key),
        })
    }

    /// The scheduler spreads by default, so expecting the emptiest node is right most often.
    fn emptiness(&self) -> f64 {
        let free = |key: &Key| {
            let all = self.node.allocatable.get(key).as_f64().max(f64::MIN_POSITIVE);
            (1.0 - self.site.load.get(key).plus(self.taken.get(key)).as_f64() / all).max(-1.0)
        };
        free(&Key::Cpu) + free(&Key::Memory)
    }

    fn accepts(&self, wants: &Constraints, reopened: bool) -> bool {
        let labels = &self.node.labels;
        let holds = |term: &NodeTerm| {
            term.match_expressions.len() + term.match_fields.len() > 0
                && term.match_expressions.iter().all(|requirement| requirement.holds(labels.text(&requirement.key)))
                && term.match_fields.iter().all(|requirement| requirement.holds(Some(self.name)))
        };
        let passing = |key: &str| reopened && (key == names::STALLED_TAINT || key.starts_with("node.kubernetes.io/"));
        wants.selector.iter().flat_map(|selector| selector.iter()).all(|(key, value)| labels.get(key) == Some(value))
            && (wants.terms().is_empty() || wants.terms().iter().any(holds))
            && self
                .node
                .taints
                .iter()
                .all(|taint| !taint.repels() || passing(&taint.key) || taint.tolerated_by(&wants.tolerations))
    }
}

impl Index {
    /// The label whose value all members of the pod's gang must share.
    pub fn topology<'a>(&'a self, entry: &'a Entry) -> Option<Topology<'a>> {
        let key = entry.booking.gang.as_deref()?;
        let native =
            self.catalog.groups.get(&key.id).filter(|_| key.size.is_none()).and_then(|group| group.spec.topology_key());
        native
            .map(|key| Topology { key, ours: false })
            .or_else(|| Some(Topology { key: entry.pod.profile.topology_key.as_ref()?, ours: true }))
    }

    /// Whether nodes decide if these pods may go.
    pub fn needs_nodes(&self, first: &Entry, pool: Option<&Selector>) -> bool {
        pool.is_some() || self.topology(first).is_some_and(|topology| topology.ours)
    }

    /// Finds nodes for all of `members`, among those of `pool` if there is one. For a gang with a topology they are in the
    /// calmest domain that fits it.
    pub fn place(&self, members: &[&Entry], pool: Option<&Selector>, suppose: &Suppose) -> Option<Placed> {
        let first = members.first()?;
        if !self.needs_nodes(first, pool) {
            return Some(Placed::default());
        }
        let seats = self
            .fleet
            .nodes()
            .filter(|(_, node, _)| is_usable(node, pool, suppose.reopened))
            .map(|(name, node, site)| seat(name, node, site, suppose));
        let Some(topology) = self.topology(first) else {
            return self
                .seat_all(members, &mut seats.collect::<Vec<_>>(), suppose)
                .map(|nodes| Placed { nodes, domain: None });
        };

        let pinned = self.domain_of(first, topology.key);
        let mut domains: BTreeMap<&Name, Vec<Seat<'_>>> = BTreeMap::new();
        for seat in seats {
            if let Some(value) =
                seat.node.labels.get(topology.key).filter(|value| pinned.is_none_or(|pinned| pinned == *value))
            {
                domains.entry(value).or_default().push(seat);
            }
        }
        let avoid = self.setback(&first.pod, first.booking.gang.as_deref()).map_or(&[][..], |mark| &mark.avoid);
        let mut ranked: Vec<_> = domains
            .into_iter()
            .map(|(value, seats)| {
                let calm = seats.iter().map(|seat| self.fleet.scores.score(seat.name, self.now)).sum::<f64>()
                    / seats.len() as f64;
                // Of two that are as calm, the fuller leaves the other for a larger gang.
                let room =
                    seats.iter().map(|seat| seat.node.allocatable.get(&Key::Cpu).minus(seat.site.load.get(&Key::Cpu)));
                let failed_there = avoid.iter().rposition(|failed| failed == value);
                ((failed_there, -(calm * 10.0).round() as i64, room.fold(Quantity::ZERO, Quantity::plus)), value, seats)
            })
            .collect();
        ranked.sort_by_key(|(rank, ..)| *rank);
        ranked.into_iter().find_map(|(_, value, mut seats)| {
            let domain = topology.ours.then(|| (topology.key.clone(), value.clone()));
            self.seat_all(members, &mut seats, suppose).map(|nodes| Placed { nodes, domain })
        })
    }

    /// Whether [`Self::place`] would find nodes once the pods for which `end` holds are gone. It ranks no nodes, and
    /// stops at the last seat that it needs. `None` where only placing can tell: for a topology, or members that differ.
    pub fn has_seats(&self, members: &[&Entry], pool: Option<&Selector>, end: impl Fn(&Entry) -> bool) -> Option<bool> {
        let first = members.first().filter(|first| self.topology(first).is_none())?;
        let (requests, wants) = (&first.pod.requests, &first.pod.constraints);
        if members.iter().any(|entry| entry.pod.requests != *requests || entry.pod.constraints != *wants) {
            return None;
        }
        let (mut unseated, anywhere) = (members.len(), Constraints::default());
        let mut nodes = self.fleet.nodes().filter(|(_, node, _)| is_usable(node, pool, false));
        Some(nodes.any(|(name, node, site)| {
            let mut seat = Seat { name, node, site, vacated: None, taken: Amounts::default() };
            if !seat.accepts(wants.as_deref().unwrap_or(&anywhere), false) {
                return false;
            }
            let vacated: Amounts =
                self.pods(&site.pods).filter(|entry| end(entry)).map(|entry| &*entry.pod.requests).sum();
            seat.vacated = Some(&vacated);
            while unseated > 0 && seat.holds(requests, &self.catalog.aliases) {
                seat.taken.add(requests);
                unseated -= 1;
            }
            unseated == 0
        }))
    }

    /// The domain that the pod's gang already runs in.
    pub fn domain_of<'a>(&'a self, entry: &Entry, key: &str) -> Option<&'a Name> {
        self.pods(&self.gang_of(entry)?.running).find_map(|member| {
            let selected = member.pod.constraints.as_ref().and_then(|wants| wants.selector.as_ref()?.get(key));
            selected.or_else(|| self.fleet.node(member.node()?)?.labels.get(key))
        })
    }

    /// The reserved nodes on which the pod would take reserved room.
    pub fn reserved_against<'a>(&self, entry: &Entry, suppose: &'a Suppose) -> Vec<&'a Name> {
        let fits = |name: &Name| {
            let site = self.fleet.sites.get(name)?;
            Some(seat(name, site.node.as_ref()?, site, suppose).holds(&entry.pod.requests, &self.catalog.aliases))
        };
        suppose.reserved.keys().filter(|name| fits(name) == Some(false)).collect()
    }

    /// Largest first, each on the emptiest node that takes it. That is exact for members that are alike.
    fn seat_all(&self, members: &[&Entry], seats: &mut [Seat<'_>], suppose: &Suppose) -> Option<Vec<Name>> {
        let mut order: Vec<_> = members.iter().enumerate().collect();
        order.sort_by_key(|(_, entry)| {
            let requests = &entry.pod.requests;
            std::cmp::Reverse((requests.iter().count(), requests.get(&Key::Cpu), requests.get(&Key::Memory)))
        });
        let anywhere = Constraints::default();
        let mut nodes = vec![Name::default(); members.len()];
        for (index, entry) in order {
            let (requests, wants) = (&entry.pod.requests, entry.pod.constraints.as_deref().unwrap_or(&anywhere));
            let able = seats
                .iter_mut()
                .filter(|seat| seat.holds(requests, &self.catalog.aliases) && seat.accepts(wants, suppose.reopened));
            let (_, best) = able
                .map(|seat| (seat.emptiness(), seat))
                .max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.name.cmp(a.1.name)))?;
            best.taken.add(requests);
            nodes[index] = best.name.clone();
        }
        Some(nodes)
    }
}

fn is_usable(node: &Node, pool: Option<&Selector>, reopened: bool) -> bool {
    match pool {
        Some(pool) => pool.matches(&node.labels) && (reopened || node.is_open()),
        None => reopened || node.schedulable,
    }
}

fn seat<'a>(name: &'a Name, node: &'a Node, site: &'a Site, suppose: &'a Suppose) -> Seat<'a> {
    Seat {
        name,
        node,
        site,
        vacated: suppose.vacated.get(name),
        taken: suppose.reserved.get(name).cloned().unwrap_or_default(),
    }
}

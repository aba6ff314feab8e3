//! The fleet guard: decides which nodes carry a taint, so that pressure never leaves pods with nowhere to go.
//!
//! For each node it counts only that node's refuges: the nodes that could take the same pods, itself among them.

use std::collections::BTreeMap;

use super::tracker::Verdict;
use crate::api::pressure_policy::{Mode, PressurePolicySpec};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Mark {
    None,
    Avoided,
    Closed,
}

/// What a node's labels say of it. One that is missing rules nothing out.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub struct Platform<'a> {
    pub system: Option<&'a str>,
    pub architecture: Option<&'a str>,
}

impl Platform<'_> {
    pub fn runs_images_of(self, other: Platform<'_>) -> bool {
        let agree = |ours: Option<&str>, theirs: Option<&str>| ours.zip(theirs).is_none_or(|(a, b)| a == b);
        agree(self.system, other.system) && agree(self.architecture, other.architecture)
    }
}

/// What decides which pods a node can take.
#[derive(Clone, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub struct Offer<'a> {
    pub platform: Platform<'a>,
    /// Other writers' taints that keep pods off, each as its key and value.
    pub taints: Vec<(&'a str, Option<&'a str>)>,
    /// Its extended resources, such as `nvidia.com/gpu`.
    pub devices: Vec<&'a str>,
}

impl Offer<'_> {
    fn is_refuge_for(&self, other: &Self) -> bool {
        self.platform.runs_images_of(other.platform)
            && self.taints.iter().all(|taint| other.taints.contains(taint))
            && other.devices.iter().all(|device| self.devices.contains(device))
    }
}

#[derive(Clone, Debug)]
pub struct Candidate<'a> {
    /// An index into the policies.
    pub policy: usize,
    pub verdict: Verdict,
    pub severity: f64,
    pub has: Mark,
    /// Ready and not cordoned.
    pub schedulable: bool,
    pub offer: Offer<'a>,
    /// An administrator holds it open.
    pub held_open: bool,
}

/// The nodes of one policy that make the same offer.
#[derive(Default)]
struct Group {
    size: usize,
    open: usize,
    /// How many have been given the mark that is being handed out.
    marked: usize,
}

type Groups<'a> = BTreeMap<(usize, &'a Offer<'a>), Group>;

/// Whether the node may be marked too. If that `shuts` it, another of its refuges must stay open. That one is also a refuge for
/// every node that had this one.
fn allows(groups: &Groups<'_>, node: &Candidate<'_>, policy: &PressurePolicySpec, shuts: bool) -> bool {
    let (mut of_policy, mut refuges) = (Group::default(), Group::default());
    for ((in_policy, offer), group) in groups {
        let is_refuge = offer.is_refuge_for(&node.offer);
        refuges.open += if is_refuge { group.open } else { 0 };
        for (sum, counts) in [(&mut of_policy, true), (&mut refuges, is_refuge)] {
            if counts && *in_policy == node.policy {
                sum.size += group.size;
                sum.marked += group.marked;
            }
        }
    }
    let is_under_cap = |sum: &Group| sum.marked < policy.gate.max_closed.of(sum.size);
    is_under_cap(&of_policy) && is_under_cap(&refuges) && (!shuts || refuges.open > 1)
}

/// The mark that each node should have.
pub fn marks(nodes: &[Candidate<'_>], policies: &[&PressurePolicySpec]) -> Vec<Mark> {
    let mut groups = Groups::new();
    for node in nodes {
        let group = groups.entry((node.policy, &node.offer)).or_default();
        group.size += 1;
        group.open += usize::from(node.schedulable);
    }
    let mut marks = vec![Mark::None; nodes.len()];

    for mark in [Mark::Closed, Mark::Avoided] {
        let wants = |node: &Candidate<'_>| match policies[node.policy].mode {
            Mode::Audit => false,
            mode if mark == Mark::Closed => {
                mode == Mode::Enforce && node.verdict == Verdict::Stalled && !node.held_open
            }
            _ => matches!(node.verdict, Verdict::Stalled | Verdict::Pressured),
        };
        let mut line: Vec<_> =
            nodes.iter().enumerate().filter(|(i, node)| marks[*i] == Mark::None && wants(node)).collect();
        // Those that have the mark keep it: swapping would herd pods back and forth.
        let class = |node: &Candidate<'_>| (node.has != mark, node.verdict != Verdict::Stalled);
        line.sort_by(|(_, a), (_, b)| class(a).cmp(&class(b)).then(b.severity.total_cmp(&a.severity)));
        groups.values_mut().for_each(|group| group.marked = 0);
        for (index, node) in line {
            let shuts = mark == Mark::Closed && node.schedulable;
            if allows(&groups, node, policies[node.policy], shuts) {
                let group = groups.entry((node.policy, &node.offer)).or_default();
                group.marked += 1;
                group.open -= usize::from(shuts);
                marks[index] = mark;
            }
        }
    }
    marks
}

#[cfg(test)]
mod tests {
    use super::{Mark::*, *};
    use crate::api::pressure_policy::Portion;

    const LINUX: Platform<'static> = Platform { system: Some("linux"), architecture: Some("amd64") };

    fn stalled(severity: f64) -> Candidate<'static> {
        Candidate {
            policy: 0,
            verdict: Verdict::Stalled,
            severity,
            has: None,
            schedulable: true,
            offer: Offer { platform: LINUX, ..Offer::default() },
            held_open: false,
        }
    }

    fn under(mode: Mode, percent: usize, nodes: &[Candidate<'_>]) -> Vec<Mark> {
        let mut policy = PressurePolicySpec { mode, ..PressurePolicySpec::default() };
        policy.gate.max_closed = Portion::Percent(percent);
        marks(nodes, &[&policy])
    }

    #[test]
    fn the_worst_close_up_to_the_cap_and_are_not_swapped() {
        let mut nodes = [6.0, 9.0, 7.0].map(stalled);
        assert_eq!(under(Mode::Enforce, 50, &nodes), [Avoided, Closed, Closed]);
        assert_eq!(under(Mode::Prefer, 50, &nodes), [None, Avoided, Avoided]);
        assert_eq!(under(Mode::Audit, 50, &nodes), [None; 3]);
        nodes[0].has = Closed;
        assert_eq!(under(Mode::Enforce, 50, &nodes), [Closed, Closed, Avoided]);
    }

    fn calm(offer: Offer<'static>) -> Candidate<'static> {
        Candidate { verdict: Verdict::Calm, offer, ..stalled(0.0) }
    }

    #[test]
    fn a_node_closes_only_if_another_could_take_its_pods() {
        let plain = stalled(0.0).offer;
        let windows = Offer { platform: Platform { system: Some("windows"), ..LINUX }, ..plain.clone() };
        let arm = Offer { platform: Platform { architecture: Some("arm64"), ..LINUX }, ..plain.clone() };
        let tainted = |key| Offer { taints: vec![(key, Option::None)], ..plain.clone() };
        let gpus = Offer { devices: vec!["nvidia.com/gpu"], ..plain.clone() };
        for (case, offer, other, want) in [
            ("its like", &plain, calm(plain.clone()), Closed),
            ("one without labels", &plain, calm(Offer::default()), Closed),
            ("a cordoned one", &plain, Candidate { schedulable: false, ..calm(plain.clone()) }, Avoided),
            ("Windows", &plain, calm(windows), Avoided),
            ("another architecture", &plain, calm(arm), Avoided),
            ("a tainted one", &plain, calm(tainted("a")), Avoided),
            ("one with another taint", &tainted("b"), calm(tainted("a")), Avoided),
            ("one without its taint", &tainted("a"), calm(plain.clone()), Closed),
            ("one without its devices", &gpus, calm(plain.clone()), Avoided),
            ("one with more devices", &plain, calm(gpus.clone()), Closed),
        ] {
            let node = Candidate { has: Closed, offer: offer.clone(), ..stalled(9.0) };
            assert_eq!(under(Mode::Enforce, 100, &[node, other]), [want, None], "{case}");
        }
        assert_eq!(under(Mode::Enforce, 100, &[stalled(9.0)]), [Avoided]);
    }

    #[test]
    fn nodes_that_are_no_refuge_do_not_raise_the_cap() {
        let windows = calm(Offer { platform: Platform { system: Some("windows"), ..LINUX }, ..Offer::default() });
        let nodes = [[9.0, 8.0, 7.0, 6.0].map(stalled).to_vec(), vec![windows; 4]].concat();
        assert_eq!(under(Mode::Enforce, 50, &nodes)[..4], [Closed, Closed, Avoided, Avoided]);
    }
}

//! The fleet guard: decides which nodes carry a taint, so that pressure never closes a cluster.

use super::tracker::Verdict;
use crate::api::pressure_policy::{Mode, PressurePolicySpec};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Mark {
    None,
    Avoided,
    Closed,
}

#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    /// An index into the policies.
    pub policy: usize,
    pub verdict: Verdict,
    pub severity: f64,
    pub has: Mark,
    /// Ready and not cordoned.
    pub schedulable: bool,
    /// Free of other writers' taints, so that an ordinary pod can run there.
    pub untainted: bool,
    /// An administrator holds it open.
    pub held_open: bool,
}

/// The mark that each node should have.
pub fn marks(nodes: &[Candidate], policies: &[&PressurePolicySpec]) -> Vec<Mark> {
    let mut sizes = vec![0; policies.len()];
    nodes.iter().for_each(|node| sizes[node.policy] += 1);
    let mut open = nodes.iter().filter(|node| node.schedulable).count();
    let mut open_to_all = nodes.iter().filter(|node| node.schedulable && node.untainted).count();
    let mut marks = vec![Mark::None; nodes.len()];

    for mark in [Mark::Closed, Mark::Avoided] {
        let wants = |node: &Candidate| match policies[node.policy].mode {
            Mode::Audit => false,
            mode if mark == Mark::Closed => {
                mode == Mode::Enforce && node.verdict == Verdict::Stalled && !node.held_open
            }
            _ => matches!(node.verdict, Verdict::Stalled | Verdict::Pressured),
        };
        let mut line: Vec<_> =
            nodes.iter().enumerate().filter(|(i, node)| marks[*i] == Mark::None && wants(node)).collect();
        // Those that have the mark keep it: swapping would herd pods back and forth.
        let class = |node: &Candidate| (node.has != mark, node.verdict != Verdict::Stalled);
        line.sort_by(|(_, a), (_, b)| class(a).cmp(&class(b)).then(b.severity.total_cmp(&a.severity)));
        let mut left: Vec<_> =
            policies.iter().zip(&sizes).map(|(policy, size)| policy.gate.max_closed.of(*size)).collect();
        for (index, node) in line {
            let shuts = mark == Mark::Closed && node.schedulable;
            if left[node.policy] == 0 || (shuts && (open == 1 || (node.untainted && open_to_all == 1))) {
                continue;
            }
            left[node.policy] -= 1;
            open -= usize::from(shuts);
            open_to_all -= usize::from(shuts && node.untainted);
            marks[index] = mark;
        }
    }
    marks
}

#[cfg(test)]
mod tests {
    use super::{Mark::*, *};
    use crate::api::pressure_policy::Portion;

    fn stalled(severity: f64) -> Candidate {
        Candidate {
            policy: 0,
            verdict: Verdict::Stalled,
            severity,
            has: None,
            schedulable: true,
            untainted: true,
            held_open: false,
        }
    }

    fn under(mode: Mode, percent: usize, nodes: &[Candidate]) -> Vec<Mark> {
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

    #[test]
    fn the_last_node_that_can_take_a_pod_stays_open() {
        let calm = Candidate { verdict: Verdict::Calm, ..stalled(0.0) };
        assert_eq!(under(Mode::Enforce, 100, &[stalled(9.0)]), [Avoided]);
        assert_eq!(under(Mode::Enforce, 100, &[stalled(9.0), calm]), [Closed, None]);
        for useless in [Candidate { schedulable: false, ..calm }, Candidate { untainted: false, ..calm }] {
            assert_eq!(
                under(Mode::Enforce, 100, &[Candidate { has: Closed, ..stalled(9.0) }, useless]),
                [Avoided, None]
            );
        }
    }
}

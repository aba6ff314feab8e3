//! One cycle: decisions, one at a time, until nothing is left to do or the steps are spent.

use super::{
    Scheduler, Wake,
    decision::{Decision, Member, Release},
    pass::{Inputs, Pass},
    scope::{Scope, lineage_of},
    shape::Shape,
    steps::{self, Steps},
    trial::{Horizon, Placement, Trial},
    unit::{Topology, Unit},
};
use crate::{
    api::time::Moment,
    index::{
        Index,
        pods::{self, Entry, Role},
        records::Released,
        roster::Awaited,
    },
};

/// Between two decisions of a cycle, nothing but the first may change the index.
#[derive(Debug)]
pub struct Cycle {
    steps: Steps,
    pass: Option<(Scope, Pass)>,
}

impl Default for Cycle {
    fn default() -> Self {
        Self { steps: Steps::of_a_cycle(), pass: None }
    }
}

impl Scheduler {
    /// The next decision, whose event must be applied and observed before this is called again. `None` ends the cycle.
    pub fn decide(&mut self, index: &Index, cycle: &mut Cycle) -> Option<Decision> {
        self.ring_timers(index);
        loop {
            if let Some(decision) = self.decided.pop_front() {
                return Some(decision);
            }
            self.update_backlog(index, &mut cycle.steps);
            if cycle.steps.are_spent() || cycle.steps.were_interrupted() {
                self.due.extend(cycle.pass.take().map(|(scope, _)| scope));
                return None;
            }
            cycle.steps.spend(steps::PER_QUEUE);
            let decision = if let Some(pod) = self.opted_out.pop_due(index.now()) {
                cycle.steps.spend(steps::PER_RELEASE);
                index.pod(pod).filter(|entry| entry.standing.role == Role::OptedOut).map(|_| Decision::Ungate(pod))
            } else if let Some(decision) = self.check_timeout(index).or_else(|| self.check_stall(index)) {
                cycle.steps.spend(steps::PER_RELEASE);
                decision
            } else {
                let (scope, pass) = cycle.pass.take().or_else(|| Some((self.due.pop()?, Pass::default())))?;
                self.go_on_with(index, scope, pass, cycle)
            };
            if decision.is_some() {
                return decision;
            }
        }
    }

    fn ring_timers(&mut self, index: &Index) {
        while let Some(wake) = self.wakes.pop_due(index.now()) {
            let scope = match wake {
                Wake::Reclaim(scope) | Wake::Lapse(scope) => scope,
                Wake::GuaranteeFree(queue) => {
                    self.heads.returning.remove(&queue);
                    Scope::of(index, &queue)
                }
            };
            self.look_at(scope);
        }
        while let Some(node) = self.throttle.pop_due(index.now()) {
            self.review_throttle(index, node);
        }
        while let Some(pod) = self.spared.pop_due(index.now()) {
            index.pod(pod).inspect(|entry| self.look_at(Scope::of(index, &entry.standing.queue)));
        }
    }

    /// Brings the lines up to date, as far as the steps go, and says whether that was all the way.
    pub fn update_backlog(&mut self, index: &Index, steps: &mut Steps) -> bool {
        self.review_accounts(index);
        self.backlog.update(index, steps);
        while let Some(queue) = self.backlog.changed.pop() {
            if self.backlog.lines(&queue).is_none() {
                self.heads.forget(&queue);
                self.timing.line_emptied(&queue);
            }
            self.look_at(Scope::of(index, &queue));
            self.changed_queues.push(queue);
        }
        !self.backlog.is_stale()
    }

    /// The scope's next release. After its last, it may preempt.
    fn go_on_with(&mut self, index: &Index, scope: Scope, mut pass: Pass, cycle: &mut Cycle) -> Option<Decision> {
        let decision = self.next_expectation(index, &scope, &mut cycle.steps);
        let decision = decision.or_else(|| self.next_release(index, &scope, &mut pass, &mut cycle.steps));
        let steps = &mut cycle.steps;
        if steps.were_interrupted() {
            self.due.push(scope);
            return None;
        }
        if decision.is_some() {
            cycle.pass = Some((scope, pass));
        } else if self.reclaim(index, &scope, steps) {
            self.due.push(scope);
        }
        if !steps.were_interrupted() {
            self.shortlists.trim();
        }
        decision
    }

    fn next_release(&mut self, index: &Index, scope: &Scope, pass: &mut Pass, steps: &mut Steps) -> Option<Decision> {
        let mut trial = Trial::new(index, scope, &self.throttle, &mut self.shortlists, steps)?;
        let nominations = self.reclaims.get(scope).map_or(&[][..], |reclaim| &reclaim.nominations);
        let (backlog, accounts, heads, timing) = (&self.backlog, &self.accounts, &mut self.heads, &mut self.timing);
        let mut inputs = Inputs { backlog, nominations, accounts, heads, timing, outsiders: &mut self.outsiders };
        let pick = pass.next(&mut trial, &mut inputs);
        let Some((unit, placement)) = pick else {
            if let Some(at) = trial.next_lapse() {
                self.wakes.set(&Wake::Lapse(scope.clone()), Some(at));
            }
            // A pool hears of its own nodes anyway.
            if trial.has_looked_at_nodes() && trial.top.is_none_or(|pool| pool.nodes.is_none()) {
                self.waiting_for_nodes.insert(scope.clone());
            }
            return None;
        };
        let unit = unit.as_placed(index, &placement);
        trial.steps.spend(unit.len() * steps::PER_RELEASE);
        self.accounts.released_from(index, &unit.queue);
        if let Some(gang) =
            unit.first(index).and_then(|first| first.standing.gang.as_deref()).filter(|_| unit.is_staged())
        {
            self.decided.push_back(Decision::Await(gang.clone(), awaited(unit, &placement)));
        }
        Some(Decision::Release(release(&mut trial, unit, placement)))
    }

    pub(super) fn needs_expecting(&mut self, index: &Index, entry: &Entry) {
        let scope = Scope::of(index, &entry.standing.queue);
        let has_nodes = lineage_of(index, &entry.standing.queue).nodes_of.is_some();
        if has_nodes || Topology::of(index, entry).is_some_and(|topology| topology.ours) {
            self.unexpected.entry(scope.clone()).or_default().insert(entry.key);
            self.due.push(scope);
        }
    }

    /// A node for a released pod that is expected on none. One that fits none is tried no further, and counts in the pool's sum
    /// until kube-scheduler has placed it or given up.
    fn next_expectation(&mut self, index: &Index, scope: &Scope, steps: &mut Steps) -> Option<Decision> {
        let pods = self.unexpected.get_mut(scope)?;
        let mut trial = Trial::new(index, scope, &self.throttle, &mut self.shortlists, steps);
        while let Some(pod) = pods.first().copied() {
            let is_unexpected =
                |it: &&Entry| it.standing.placement == pods::Placement::Arriving && it.expected.is_none();
            let unit = index.pod(pod).filter(is_unexpected).and_then(|entry| Unit::unplaced(index, entry));
            let mut node = None;
            if let Some((trial, unit)) = trial.as_mut().zip(unit) {
                node = trial.place(&unit, Horizon::Now).and_then(|placement| placement.nodes.first().copied());
                trial.steps.spend(steps::PER_POD);
                if trial.steps.were_interrupted() {
                    return None;
                }
            }
            pods.remove(&pod);
            if let Some(node) = node.filter(|node| index.fleet().entry(*node).is_some_and(|it| it.is_open())) {
                return Some(Decision::Expect(pod, node));
            }
        }
        self.unexpected.remove(scope);
        None
    }
}

fn awaited(unit: &Unit, placement: &Placement) -> Awaited {
    let unmade = unit.member_shapes().zip(&placement.nodes).filter(|(shape, _)| shape.is_unmade());
    let flavor_by_role = |shape: &Shape| Some((shape.unmade.as_ref()?.0.clone(), shape.flavor_name()?.clone()));
    Awaited {
        on_nodes: unmade.map(|(shape, node)| (*node, shape.requests.clone())).collect(),
        flavors: unit.shapes.iter().filter_map(flavor_by_role).collect(),
    }
}

fn release(trial: &mut Trial<'_>, unit: &Unit, placement: Placement) -> Release {
    let index = trial.index;
    let made = unit.shapes.iter().enumerate().filter(|(_, shape)| !shape.is_unmade());
    let shapes = made.flat_map(|(at, shape)| shape.pods.iter().map(move |pod| (*pod, at)));
    let member = |(at, (pod, shape)): (usize, (_, usize))| Member {
        pod,
        shape,
        expected: placement.nodes.get(at).copied(),
        flavor: unit.shapes[shape].flavor.clone(),
    };
    let mut members: Vec<_> = shapes.enumerate().map(member).collect();
    let arrival = |member: &Member| index.pod(member.pod).map(|entry| entry.pod.arrival);
    members.sort_by_key(arrival);
    let gang = unit.first(index).and_then(|first| index.gang_of(first));
    let with = gang.and_then(|gang| gang.current_run().or_else(|| arrival(members.last()?)));
    Release {
        queue: unit.queue.clone(),
        since: unit.since,
        marks: Released { at: index.now(), with: with.unwrap_or(Moment::NEVER) },
        members,
        steering: trial.steer(unit, &placement),
        domain: placement.domain,
    }
}

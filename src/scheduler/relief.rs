//! Names the pod that causes a node's stall, and evicts it where a policy asks for that.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    Scheduler,
    decision::{Cause, Decision, Finding, TakeBack, Victim, Withheld},
    protection::Guard,
    shape::{Shape, has_room},
};
use crate::{
    api::{
        meta::Id,
        pressure_policy::{self, Eviction, MOST_EVICTIONS, Mode},
        time::Moment,
    },
    checks::causes,
    index::{
        Index,
        fleet::{NodeEntry, NodeKey},
        pods::{Entry, PodKey, Role},
        records::Node,
        timers::Timers,
    },
    pressure::tracker::Verdict,
};

const HOUR: Duration = Duration::from_secs(3600);
/// A workload that was moved off one node is not moved off another for so long.
const REMEMBERED: Duration = Duration::from_secs(24 * 3600);
/// When an eviction is considered again that was withheld, or has failed.
const RETRY: Duration = Duration::from_secs(10);
/// Two pods may take turns at being furthest over their requests. One stall gets no more Events than this.
const MOST_FINDINGS: usize = 8;

/// What a leader remembers of one node's stall.
#[derive(Debug, Default)]
struct Stall {
    /// What has been reported, and of which pod.
    told: Vec<(PodKey, Finding)>,
    /// No eviction is considered before then.
    not_before: Moment,
}

/// The one eviction that is under way in the cluster.
#[derive(Debug)]
struct Move {
    pod: PodKey,
    node: NodeKey,
    /// Its record and its policy, until the watch shows that it has happened.
    unconfirmed: Option<(Id, Eviction)>,
    /// How long the node gets to recover once the pod is gone.
    recovery: Duration,
}

#[derive(Debug, Default)]
pub(super) struct Relief {
    stalls: BTreeMap<NodeKey, Stall>,
    checks: Timers<NodeKey>,
    moving: Option<Move>,
    /// This leader's evictions, by policy. Those of earlier leaders are in the policies' status.
    evictions: Vec<(Id, Eviction)>,
    /// One has been added since the statuses last heard.
    pub(super) has_news: bool,
}

fn workload_of(entry: &Entry) -> String {
    entry.pod.workload().as_ref().unwrap_or(&entry.pod.id).to_string()
}

impl Relief {
    pub(super) fn node_changed(&mut self, index: &Index, key: NodeKey) {
        let node = index.fleet().entry(key).and_then(|entry| entry.node.as_ref());
        if node.is_some_and(|node| node.is(Verdict::Stalled)) {
            self.stalls.entry(key).or_default();
            self.checks.set(&key, Some(index.now()));
        } else if self.stalls.remove(&key).is_some() {
            self.checks.set(&key, None);
        }
    }

    /// Follows the victim until it is gone, is stuck, or runs on after all.
    pub(super) fn pod_changed(&mut self, index: &Index, pod: PodKey) {
        let Some(moving) = self.moving.as_mut().filter(|moving| moving.pod == pod) else { return };
        let (entry, now) = (index.pod(pod), index.now());
        if entry.is_none_or(|entry| entry.pod.deleting().is_some())
            && let Some(record) = moving.unconfirmed.take()
        {
            self.evictions.retain(|(_, old)| old.at + REMEMBERED > now);
            self.evictions.push(record);
            self.has_news = true;
        }
        if entry.is_some_and(|entry| entry.standing.role == Role::Leaving && !entry.standing.lasts) {
            return;
        }
        let pause = if moving.unconfirmed.is_some() { RETRY } else { moving.recovery };
        if let Some(stall) = self.stalls.get_mut(&moving.node) {
            stall.not_before = now + pause;
            self.checks.set(&moving.node, Some(now + pause));
        }
        self.moving = None;
    }

    pub(super) fn next_check(&self) -> Option<Moment> {
        self.checks.next()
    }

    /// The evictions of the last day, the oldest first: those under one policy, or else all.
    fn recent<'a>(&'a self, index: &'a Index, policy: Option<&Id>) -> BTreeSet<&'a Eviction> {
        let policies = index.catalog().pressure_policies.iter();
        let stored = policies.flat_map(|(id, policy)| policy.status.evictions.iter().map(move |it| (id, it)));
        let all = stored.chain(self.evictions.iter().map(|(id, eviction)| (id, eviction)));
        let wanted =
            all.filter(|(id, it)| policy.is_none_or(|policy| policy == *id) && it.at + REMEMBERED > index.now());
        wanted.map(|(_, eviction)| eviction).collect()
    }

    /// Whether most nodes stall at once, in the cluster or under the node's policy. Then no one pod is the trouble.
    fn is_widespread(&self, index: &Index, node: &Node) -> bool {
        let (fleet, policy) = (index.fleet(), index.catalog().pressure_policy(node).0);
        if self.stalls.len() == 1 || self.stalls.len() * 2 > fleet.len() {
            return self.stalls.len() > 1;
        }
        let (mut nodes, mut stalled) = (0, 0);
        for (_, other, _) in fleet.nodes().filter(|(_, other, _)| index.catalog().pressure_policy(other).0 == policy) {
            nodes += 1;
            stalled += usize::from(other.is(Verdict::Stalled));
        }
        stalled > 1 && stalled * 2 > nodes
    }
}

/// Why this pod is never evicted for relief, whatever else goes on.
fn exemption(index: &Index, entry: &Entry) -> Option<Withheld> {
    let (catalog, pod) = (index.catalog(), &entry.pod);
    let job_has_stopped = pod.job().is_some() && catalog.job_of(pod).is_none_or(|job| job.suspended || job.ended);
    if catalog.is_system(&pod.id.namespace) {
        Some(Withheld::SystemNamespace)
    } else if pod.profile.refuses_relief {
        Some(Withheld::OptedOut)
    } else if pod.belongs_to_its_node() {
        Some(Withheld::BelongsToNode)
    } else if pod.profile.gang.is_some() {
        Some(Withheld::GangMember)
    } else if !pod.profile.is_remade || job_has_stopped {
        Some(Withheld::NotRemade)
    } else {
        None
    }
}

impl Scheduler {
    /// What a policy's status lists of relief.
    pub fn evictions(&self, index: &Index, policy: &Id) -> Vec<Eviction> {
        let recent = self.relief.recent(index, Some(policy));
        recent.iter().skip(recent.len().saturating_sub(MOST_EVICTIONS)).map(|it| (*it).clone()).collect()
    }

    /// Looks at one stalled node that is due. `None` if there is none, and `Some(None)` if nothing came of it.
    pub(super) fn check_stall(&mut self, index: &Index) -> Option<Option<Decision>> {
        let key = self.relief.checks.pop_due(index.now())?;
        Some(index.fleet().entry(key).and_then(|entry| self.relieve(index, key, entry)))
    }

    fn relieve(&mut self, index: &Index, key: NodeKey, entry: &NodeEntry) -> Option<Decision> {
        let (now, node) = (index.now(), entry.node.as_ref()?);
        let (pod, cause) = causes::of(index, entry).into_iter().next()?;
        if let Some(naming) = self.report(key, pod, &cause, Finding::Named) {
            self.relief.checks.set(&key, Some(now));
            return Some(naming);
        }

        let (policy_id, policy) = index.catalog().pressure_policy(node);
        let (rules, stall) = (policy.relief?, self.relief.stalls.get_mut(&key)?);
        let due = stall.not_before.max(node.since()? + rules.after.0);
        if due > now {
            self.relief.checks.set(&key, Some(due));
            return None;
        }
        stall.not_before = now + RETRY;
        self.relief.checks.set(&key, Some(now + RETRY));
        // A cause that is on its way out already needs no help.
        if self.relief.moving.is_some() || pod.standing.role != Role::Running || pod.pod.preempted {
            return None;
        }
        if let Some(why) = exemption(index, pod).or_else(|| self.obstacle(index, entry, pod, rules.max_per_hour)) {
            return self.report(key, pod, &cause, Finding::Withheld(why));
        }
        if policy.mode != Mode::Enforce {
            return self.report(key, pod, &cause, Finding::WouldEvict);
        }

        let record = Eviction {
            at: now.whole_seconds(),
            node: entry.name.clone(),
            pod: cause.pod.clone(),
            workload: workload_of(pod),
        };
        // The readings show that the pod is gone only after a while.
        let recovery = rules.after.max(policy.gate.clear_after).0;
        self.relief.moving =
            Some(Move { pod: pod.key, node: key, unconfirmed: Some((policy_id?.clone(), record)), recovery });
        Some(Decision::TakeBack(TakeBack {
            cause: Cause::Relief { node: key, cause },
            victims: vec![Victim { job: None, pods: vec![pod.key], overrides_budget: false }],
        }))
    }

    /// What stands in the way of an eviction now.
    fn obstacle(&self, index: &Index, node: &NodeEntry, pod: &Entry, most_an_hour: u64) -> Option<Withheld> {
        let (recent, workload) = (self.relief.recent(index, None), workload_of(pod));
        if let Some(earlier) = recent.iter().rfind(|it| it.workload == workload && it.node != node.name) {
            return Some(Withheld::MovedBefore(earlier.node.clone()));
        }
        if recent.iter().filter(|it| it.at + HOUR > index.now()).count() as u64 >= most_an_hour {
            return Some(Withheld::HourlyLimit(most_an_hour));
        }
        if let (_, Some(budget)) = Guard::new(index, &self.spared).price(&[pod.key]) {
            return Some(Withheld::DisruptionBudget(budget.name.clone()));
        }
        if self.relief.is_widespread(index, node.node.as_ref()?) {
            return Some(Withheld::Widespread);
        }
        (!self.has_another_node(index, pod)).then_some(Withheld::NoOtherNode)
    }

    /// Whether a node that does not stall has room for the pod's replacement, and would be given it.
    fn has_another_node(&self, index: &Index, pod: &Entry) -> bool {
        let (fleet, shape) = (index.fleet(), Shape::of(index, pod));
        // Few pods state their platform, although their images run on only one.
        let home = pod.pod.node.as_ref().and_then(|name| fleet.node(name));
        let takes_it = |key: NodeKey| {
            let entry = fleet.entry(key)?;
            let node = entry.node.as_ref().filter(|node| node.is_open() && !node.is(Verdict::Stalled))?;
            home.filter(|home| home.platform().runs_images_of(node.platform()))?;
            let is_held = !pod.pod.profile.is_service && self.throttle.is_held(key);
            Some(!is_held && has_room(index, node, &entry.load, &shape.requests) && shape.suits(index, entry, false))
        };
        fleet.everything().open.iter().any(|(_, key)| takes_it(*key) == Some(true))
    }

    /// `None` if that has been said in this stall.
    fn report(
        &mut self,
        node: NodeKey,
        pod: &Entry,
        cause: &pressure_policy::Cause,
        finding: Finding,
    ) -> Option<Decision> {
        let (told, news) = (&mut self.relief.stalls.get_mut(&node)?.told, (pod.key, finding.clone()));
        if told.contains(&news) || told.len() >= MOST_FINDINGS {
            return None;
        }
        told.push(news);
        Some(Decision::ReportCause { node, pod: pod.key, cause: cause.clone(), finding })
    }
}

//! The nodes: what runs on each, and its pressure.

use std::{
    collections::{HashMap, HashSet},
    sync::LazyLock,
};

use rustc_hash::FxHashSet;

use crate::{
    api::{
        Name,
        meta::Id,
        pressure_policy::PressurePolicySpec,
        time::{Moment, Span},
    },
    index::{
        catalog::Catalog,
        pod::PodRecord,
        records::Node,
        scoreboard::{Rating, Scoreboard},
    },
    pressure::{
        summary::{Sample, Unusable},
        tracker::{STALE_AFTER, Tracker, Verdict},
    },
    resources::amounts::Amounts,
};

#[derive(Debug, Default)]
pub struct Site {
    /// Pods can name a node before we see it, and after it is deleted.
    pub node: Option<Node>,
    /// The requests of the pods that are on it, or expected there.
    pub load: Amounts,
    /// The part of that which is only expected.
    pub expected: Amounts,
    pub pods: HashSet<Name>,
    pub tracker: Option<Tracker>,
    /// The resourceVersion that our last write was based on, and when that was sent.
    pub written: Option<(String, Moment)>,
    /// The verdict that the policy's status has counted, and since when.
    pub counted: Option<(Verdict, Moment)>,
}

#[derive(Debug)]
pub struct Fleet {
    pub sites: HashMap<Name, Site>,
    /// Follows each site's node and tracker.
    pub scores: Scoreboard,
    /// The nodes that have our closing taint. Tenants do not name Nodes, so the hash needs no key.
    closed: FxHashSet<Name>,
    pub stale_after: Span,
    /// Room on nodes may have changed.
    pub changed: bool,
    /// A node was added or removed, or its kubelet moved.
    pub roster: u64,
    /// A verdict, a node or a policy has changed.
    pub needs_judging: bool,
    /// Stalls begun, and seconds of stalls ended, that each policy's status does not have yet.
    pub uncounted: HashMap<Id, [u64; 2]>,
}

impl Default for Fleet {
    fn default() -> Self {
        Self {
            sites: HashMap::new(),
            scores: Scoreboard::default(),
            closed: FxHashSet::default(),
            stale_after: STALE_AFTER,
            changed: false,
            roster: 0,
            needs_judging: false,
            uncounted: HashMap::new(),
        }
    }
}

#[derive(Debug)]
pub enum Poll {
    Answered(Result<Box<Sample>, Unusable>),
    Failed(String),
}

impl Site {
    fn rating(&self, stale_after: Span) -> Option<Rating> {
        let verdict = self.node.as_ref()?.verdict().map_or(Verdict::Unknown, |(verdict, _)| verdict);
        let fresh = self.tracker.as_ref().and_then(|tracker| tracker.score_until(stale_after));
        let (sampled, until) =
            fresh.filter(|_| verdict != Verdict::Stalled).unwrap_or((verdict.score(), Moment::NEVER));
        Some(Rating { sampled, until, otherwise: verdict.score() })
    }

    /// A tracker that starts from the Node's own verdict.
    pub fn tracker(&mut self, now: Moment) -> &mut Tracker {
        let node = self.node.as_ref();
        self.tracker.get_or_insert_with(|| {
            let closed = || node?.closing_taint().map(|_| (Verdict::Stalled, "it was closed before this leader began"));
            Tracker::new(
                node.and_then(Node::verdict).or_else(closed).map(|(verdict, cause)| (verdict, cause.to_owned())),
                now,
            )
        })
    }
}

impl Catalog {
    /// The first policy by name that selects the node, or the defaults.
    pub fn pressure_policy(&self, node: &Node) -> (Option<&Id>, &PressurePolicySpec) {
        static DEFAULTS: LazyLock<PressurePolicySpec> = LazyLock::new(PressurePolicySpec::default);
        let mut usable = self.pressure_policies.iter().filter(|(_, policy)| policy.broken.is_none());
        let found = usable.find(|(_, policy)| policy.spec.node_selector.0.matches(&node.labels));
        found.map_or((None, &*DEFAULTS), |(id, policy)| (Some(id), &policy.spec))
    }
}

impl Fleet {
    pub fn nodes(&self) -> impl Iterator<Item = (&Name, &Node, &Site)> {
        self.sites.iter().filter_map(|(name, site)| Some((name, site.node.as_ref()?, site)))
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.sites.get(name)?.node.as_ref()
    }

    /// Quicker than [`Self::node`] for the many that are open.
    pub fn closed_node(&self, name: &str) -> Option<&Node> {
        self.node(self.closed.get(name)?)
    }

    /// Says whether the node now offers pods something else.
    pub(super) fn put(&mut self, name: &Name, node: Option<Node>) -> bool {
        if node.as_ref().is_some_and(|node| node.closing_taint().is_some()) {
            self.closed.insert(name.clone());
        } else {
            self.closed.remove(name);
        }
        let site = self.sites.entry(name.clone()).or_default();
        let old = std::mem::replace(&mut site.node, node);
        let [old, new] = [&old, &site.node].map(Option::as_ref);
        let differs = |same: fn(&Node, &Node) -> bool| !old.zip(new).is_some_and(|(old, new)| same(old, new));
        let changed = differs(|a, b| {
            (&a.labels, &a.taints, &a.allocatable, a.schedulable)
                == (&b.labels, &b.taints, &b.allocatable, b.schedulable)
        });
        self.roster += u64::from(differs(|a, b| a.kubelet == b.kubelet));
        self.needs_judging = true;
        if differs(|a, b| a.uid == b.uid) {
            (site.tracker, site.counted) = (None, None);
        }
        self.scores.set(name, site.rating(self.stale_after));
        self.prune(name);
        self.changed |= changed;
        changed
    }

    pub(super) fn load(&mut self, name: &Name, pod: &PodRecord) {
        let site = self.sites.entry(name.clone()).or_default();
        site.load.add(&pod.requests);
        if pod.node.is_none() {
            site.expected.add(&pod.requests);
        }
        site.pods.insert(pod.uid.clone());
        self.changed = true;
    }

    pub(super) fn unload(&mut self, name: &Name, pod: &PodRecord) {
        let Some(site) = self.sites.get_mut(name) else { return };
        site.load.subtract(&pod.requests);
        if pod.node.is_none() {
            site.expected.subtract(&pod.requests);
        }
        site.pods.remove(&pod.uid);
        self.changed = true;
        self.prune(name);
    }

    fn prune(&mut self, name: &Name) {
        if self.sites.get(name).is_some_and(|site| site.node.is_none() && site.pods.is_empty()) {
            self.sites.remove(name);
        }
    }

    /// What a follower made of its own polls must not overrule the Nodes.
    pub(super) fn restart_judging(&mut self) {
        for (name, site) in &mut self.sites {
            (site.tracker, site.written, site.counted) = (None, None, None);
            self.scores.set(name, site.rating(self.stale_after));
        }
        self.uncounted.clear();
        self.needs_judging = true;
    }

    pub fn observe(&mut self, catalog: &Catalog, name: &str, poll: Poll, now: Moment) {
        let Some(site) = self.sites.get_mut(name) else { return };
        let Some((policy, cpus)) = site.node.as_ref().map(|node| (catalog.pressure_policy(node).1, node.cpus)) else {
            return;
        };
        let tracker = site.tracker(now);
        let before = tracker.verdict().map(crate::api::fingerprint);
        match poll {
            Poll::Answered(Ok(sample)) => tracker.observe(&sample, policy, cpus, now),
            Poll::Answered(Err(garbage @ Unusable::Garbage(_))) => tracker.miss(garbage.to_string()),
            Poll::Answered(Err(no_psi)) => tracker.forget(no_psi.to_string()),
            Poll::Failed(why) => tracker.miss(why),
        }
        self.needs_judging |= tracker.verdict().map(crate::api::fingerprint) != before;
        self.scores.set(name, site.rating(self.stale_after));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{
        api::kind::Kind,
        index::{Index, object::Decoder},
        pressure::score::MIDDLING,
    };

    #[test]
    fn a_sample_counts_until_it_is_stale_or_forgotten() {
        let (mut state, at) = (Index::default(), |seconds| Moment::default() + Duration::from_secs(seconds));
        state.put(Decoder::default().decode(Kind::Node, r#"{"metadata": {"name": "n"}}"#).0);
        let Index { fleet, catalog, .. } = &mut state;
        let scores = |fleet: &Fleet| [119, 120].map(|seconds| fleet.scores.score("n", at(seconds)));
        let forgettings: [fn(&mut Fleet, &Catalog); 2] = [
            |fleet, _| fleet.restart_judging(),
            |fleet, catalog| fleet.observe(catalog, "n", Poll::Answered(Err(Unusable::Absent)), Moment::default()),
        ];
        for forget in forgettings {
            fleet.observe(catalog, "n", Poll::Answered(Ok(Box::default())), at(0));
            assert_eq!(scores(fleet), [10.0, MIDDLING]);
            forget(fleet, catalog);
            assert_eq!(scores(fleet), [MIDDLING; 2]);
        }
    }
}

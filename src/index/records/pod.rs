//! What we keep of a pod. Its size does not depend on the pod's `env` or annotations.

use std::{sync::Arc, time::Duration};

use crate::{
    api::{
        Name,
        gang_plan::GangPlan,
        labels::{Labelled, Labels},
        meta::{Id, Owner},
        names,
        pod::{Affinity, NodeTerm, Toleration},
        time::Moment,
    },
    frameworks::Framework,
    resources::amounts::{Amounts, Key},
};

pub const DEFAULT_GRACE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
pub struct PodRecord {
    pub id: Id,
    pub uid: Name,
    /// Moves with every change to the spec, a resize included.
    pub generation: i64,
    pub phase: Phase,
    /// The position of our gate.
    pub gate: Option<u16>,
    pub node: Option<Name>,
    pub arrival: Moment,
    pub released: Option<Released>,
    /// kube-scheduler has tried it, and found no node.
    pub unschedulable: bool,
    /// It has the mark [`names::PREEMPTED`].
    pub preempted: bool,
    /// It has the mark [`names::MOVED`].
    pub moved: bool,
    pub charge: Arc<Amounts>,
    pub requests: Arc<Amounts>,
    pub profile: Arc<Profile>,
    /// The labels that tell it from the other pods of its template.
    pub own_labels: Option<Arc<Labels>>,
    /// Dropped once it has a node, unless relief could move it to another.
    pub constraints: Option<Arc<Constraints>>,
    pub details: Option<Box<Details>>,
    pub progress: Progress,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Live,
    Succeeded,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Released {
    pub at: Moment,
    /// See [`names::RELEASED_WITH`].
    pub with: Moment,
}

/// What few pods have, kept apart so that the others take less memory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Details {
    /// The first gate that is not ours.
    pub other_gate: Option<Name>,
    pub claims: Vec<Wanted>,
    /// The PersistentVolumeClaims that it names. Dropped with its constraints.
    pub volume_claims: Vec<Name>,
    pub deletion: Option<Deletion>,
    /// When its `activeDeadlineSeconds` run out.
    pub ends_by: Option<Moment>,
    /// When its last container ended, once the pod has.
    pub finished: Option<Moment>,
    pub unjudged: Option<Box<Unjudged>>,
    /// It is gated, and its owners may yet give it a queue or a gang.
    pub has_unread_owners: bool,
}

/// What the leader needs to judge a gated pod that no webhook has seen, as one that was held during an outage.
#[derive(Clone, Debug, PartialEq)]
pub struct Unjudged {
    /// The requests and limits of CPU and memory that it leaves open.
    pub unstated: Vec<Key>,
    /// What is wrong with its gang.
    pub bad_gang: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Deletion {
    /// When its grace period ends.
    pub due: Moment,
    pub grace: Duration,
}

impl Deletion {
    pub fn began(self) -> Moment {
        self.due.earlier_by(self.grace)
    }
}

/// What changes as a pod goes about its work, and counts in no total.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Progress {
    /// Its condition says that it waits.
    pub told: bool,
    /// Its condition says that it no longer does.
    pub admitted: bool,
    /// Its phase is Running.
    pub started: bool,
    pub ready: bool,
    /// Its condition says that its node is Stalled.
    pub told_of_stall: bool,
    /// The position of the Job controller's finalizer.
    pub tracking: Option<u16>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Wanted {
    /// A ResourceClaim, by name.
    Claim(Name),
    /// A claim that has not been generated from this template yet.
    Template(Name),
}

/// What the pods of one template share.
#[derive(Debug, Eq, Hash, PartialEq)]
pub struct Profile {
    pub labels: Arc<Labels>,
    /// The webhook gave it the queue in its label. Otherwise a later Queue's selector can claim it.
    pub assigned: bool,
    /// See [`names::RESTORED`].
    pub restored: bool,
    /// See [`names::RELEASED_POOL`].
    pub pool: Option<Name>,
    /// See [`names::RELEASED_FLAVOR`].
    pub flavor: Option<Name>,
    /// With a size, a gang by label; without, a PodGroup.
    pub gang: Option<(Name, Option<u32>)>,
    pub membership: Option<Box<Membership>>,
    pub topology_key: Option<Name>,
    /// See [`names::OWNED_BY`].
    pub owned_by: Option<Name>,
    pub owner: Option<Owner>,
    /// See [`crate::frameworks::workload`].
    pub workload: Option<Name>,
    pub priority: i32,
    /// kube-scheduler may preempt pods of lower priority for it.
    pub preempts: bool,
    /// Its `restartPolicy` is Always, and no framework will end it.
    pub is_service: bool,
    pub is_launcher: bool,
    /// Its owner makes another if it is stopped.
    pub is_remade: bool,
    /// See [`names::RELIEF`].
    pub refuses_relief: bool,
    pub deadline: Option<Duration>,
    pub grace: Duration,
    pub annotated: bool,
    /// See [`names::HAS_DEPENDENCIES`].
    pub has_dependencies: bool,
    /// Of a service: the requests and limits of CPU and memory that it leaves open.
    pub unstated: Vec<Key>,
    pub framework: Option<&'static Framework>,
}

/// What only some members of gangs have.
#[derive(Debug, Default, Eq, Hash, PartialEq)]
pub struct Membership {
    /// See [`names::GANG_OF`].
    pub of: Option<Name>,
    pub plan: Option<Arc<GangPlan>>,
    /// Empty without a plan.
    pub role: Name,
    pub preferred_keys: Vec<Name>,
}

#[derive(Debug, Default, Eq, Hash, PartialEq)]
pub struct Constraints {
    pub selector: Option<Labels>,
    pub affinity: Option<Affinity>,
    pub tolerations: Vec<Toleration>,
}

impl Constraints {
    /// The terms of required node affinity, of which one must hold.
    pub fn terms(&self) -> &[NodeTerm] {
        let required = self.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref()?.required.as_ref());
        required.map_or(&[], |required| &required.node_selector_terms)
    }

    /// Whether a node with these labels could take the pod, as far as they tell.
    pub fn allow<'a>(&self, labels: impl Iterator<Item = (&'a str, &'a str)> + Clone) -> bool {
        let is_selected = |(key, value): (&str, &str)| {
            self.selector.as_ref().and_then(|selector| selector.get(key)).is_none_or(|wanted| **wanted == *value)
        };
        let allows = |term: &NodeTerm| {
            let mut requirements = term.match_expressions.iter();
            requirements.all(|it| labels.clone().all(|(key, value)| it.key != key || it.holds(Some(value))))
        };
        labels.clone().all(is_selected) && (self.terms().is_empty() || self.terms().iter().any(allows))
    }
}

impl PodRecord {
    pub fn details(&self) -> &Details {
        static NONE: Details = Details {
            other_gate: None,
            claims: Vec::new(),
            volume_claims: Vec::new(),
            deletion: None,
            ends_by: None,
            finished: None,
            unjudged: None,
            has_unread_owners: false,
        };
        self.details.as_deref().unwrap_or(&NONE)
    }

    pub fn membership(&self) -> &Membership {
        static NONE: Membership =
            Membership { of: None, plan: None, role: arcstr::literal!(""), preferred_keys: Vec::new() };
        self.profile.membership.as_deref().unwrap_or(&NONE)
    }

    /// When its grace period ends, if it is being deleted.
    pub fn deleting(&self) -> Option<Moment> {
        self.details().deletion.map(|deletion| deletion.due)
    }

    pub fn job(&self) -> Option<&Owner> {
        self.profile.owner.as_ref().filter(|owner| owner.is_job())
    }

    /// Whether a DaemonSet or the kubelet itself claims to own it.
    pub fn belongs_to_its_node(&self) -> bool {
        self.profile.owner.as_ref().is_some_and(|owner| matches!(&*owner.kind, "DaemonSet" | "Node"))
    }

    /// Lifting a gate moves the generation, which a pod cannot bring along as it can the marks of a release. A static pod is never
    /// meant to queue.
    pub fn was_never_gated(&self) -> bool {
        let is_static = self.profile.owner.as_ref().is_some_and(|owner| &*owner.kind == "Node");
        self.gate.is_none() && (self.released.is_none() || self.generation == 1) && !is_static
    }

    pub fn queue_label(&self) -> Option<&Name> {
        self.profile.labels.get(names::QUEUE)
    }

    pub fn workload(&self) -> Option<Id> {
        Some(Id::new(&self.id.namespace, self.profile.workload.clone()?))
    }

    /// "deployment/web", "statefulset/db" or "job/train": a name that outlasts the pod, if it has an owner.
    pub fn owner_name(&self) -> String {
        let deployment = self.profile.workload.as_deref().filter(|name| name.starts_with("deployment/"));
        let owner = || self.profile.owner.as_ref().map(|it| format!("{}/{}", it.kind.to_lowercase(), it.name));
        self.top_owner().or(deployment).map(str::to_owned).or_else(owner).unwrap_or_else(|| self.work_name())
    }

    /// The top one of the frameworks' objects that it belongs to, such as "rayjob/tune".
    pub fn top_owner(&self) -> Option<&str> {
        self.profile.owned_by.as_ref()?.rsplit(',').next()
    }

    /// "job/train", "rayjob/tune", "gang/render" or "pod/web".
    pub fn work_name(&self) -> String {
        if let Some(top) = self.top_owner() {
            return top.to_owned();
        }
        match (self.job(), &self.profile.gang) {
            (Some(job), _) => format!("job/{}", job.name),
            (None, Some((gang, _))) => format!("gang/{gang}"),
            (None, None) => format!("pod/{}", self.id.name),
        }
    }
}

impl Labelled for PodRecord {
    fn label(&self, key: &str) -> Option<&Name> {
        self.profile.labels.get(key).or_else(|| self.own_labels.as_ref()?.get(key))
    }
}

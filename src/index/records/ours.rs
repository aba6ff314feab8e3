//! Our own kinds. One that cannot be read gets a safe stand-in, and says what is wrong.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Enablement, Namespace};
use crate::{
    api::{
        Name,
        labels::Labels,
        meta::{Parts, Undecodable, decode},
        pool::{NEEDS_A_CAP, PoolSpec, PoolStatus},
        queue::{Budget, QueueSpec, QueueState, QueueStatus},
        selector::Selector,
        workload_policy::{ONE_SOURCE, WorkloadPolicySpec, WorkloadPolicyStatus},
    },
    resources::{amounts::Amounts, limits::Limits},
};

/// One of our kinds. If it cannot be decoded, it has the default spec and says what is wrong.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Custom<S, T> {
    pub spec: S,
    pub status: T,
    pub broken: Option<Undecodable>,
}

impl<S: Default + DeserializeOwned, T: Default + DeserializeOwned> Custom<S, T> {
    pub(in crate::index) fn read(json: &str, raw: &Parts<Value, Value>) -> Self {
        let status = T::deserialize(&raw.status).unwrap_or_default();
        match decode::<Parts<S, Value>>(json) {
            Ok(parts) => Self { spec: parts.spec, status, broken: None },
            Err(error) => Self { spec: S::default(), status, broken: Some(error) },
        }
    }
}

pub type WorkloadPolicy = Custom<WorkloadPolicySpec, WorkloadPolicyStatus>;

impl WorkloadPolicy {
    /// Whether it applies to an object with these labels, in a namespace with those.
    pub fn selects(&self, namespace: &Labels, labels: &Labels) -> bool {
        self.broken.is_none() && self.spec.namespace_selector.matches(namespace) && self.spec.selector.matches(labels)
    }

    pub(in crate::index) fn checked(mut self) -> Self {
        let mut claims = self.spec.resource_claims.iter().flatten();
        let bad = claims
            .position(|claim| claim.resource_claim_name.is_some() == claim.resource_claim_template_name.is_some());
        self.broken =
            self.broken.or(bad.map(|index| Undecodable {
                field: format!("spec.resourceClaims[{index}]"),
                problem: ONE_SOURCE.into(),
            }));
        self
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Queue {
    pub uid: Name,
    pub generation: i64,
    pub spec: QueueSpec,
    pub status: QueueStatus,
    pub broken: Option<Undecodable>,
    /// Both with the keys of its flavors.
    pub quota: Limits,
    pub guarantee: Limits,
    /// The part of its guarantee that no other queue may borrow.
    pub unlendable: Amounts,
    pub surge: Amounts,
    /// In hours.
    pub budget: Limits,
}

impl Queue {
    pub(in crate::index) fn read(json: &str, raw: &Parts<Value, Value>) -> Self {
        let Custom::<QueueSpec, _> { mut spec, status, broken } = Custom::read(json, raw);
        let weightless = || Undecodable { field: "spec.weight".into(), problem: "must be more than 0".into() };
        let broken = broken.or_else(|| (spec.weight <= 0.0).then(weightless));
        if broken.is_some() {
            // Its pods must neither slip into another queue nor drop out of its pool's usage.
            spec.selector = Option::deserialize(&raw.spec["selector"]).unwrap_or_default();
            spec.pool = raw.spec["pool"].as_str().map(Name::from);
            spec.state = QueueState::Paused;
        }
        Self { uid: raw.metadata.uid.clone(), generation: raw.metadata.generation, status, broken, ..Self::with(spec) }
    }

    fn with(spec: QueueSpec) -> Self {
        let of_flavors = spec.flavors.iter().map(|flavor| Limits::from_flavor(&flavor.name, &flavor.quota));
        let guarantee = guarantee(&spec);
        Self {
            quota: of_flavors.fold(Limits::from_quota(&spec.quota), |all, one| all.and(&one)),
            unlendable: unlendable(&spec, &guarantee.0),
            guarantee,
            surge: Limits::from_quota(&spec.surge).0,
            budget: hours(spec.budget.as_ref()),
            spec,
            ..Self::default()
        }
    }
}

/// A resource that is guaranteed in one flavor is borrowed in the others.
fn guarantee(spec: &QueueSpec) -> Limits {
    let named: Amounts = spec.flavors.iter().map(|flavor| Limits::from_quota(&flavor.guaranteed).0).sum();
    let mut all = Limits::from_quota(&spec.guaranteed).0;
    for flavor in &spec.flavors {
        all.fill_from(&Limits::from_flavor(&flavor.name, &flavor.guaranteed).0);
        all.fill_from(&named.times(0).in_flavor(&flavor.name));
    }
    Limits(all)
}

/// What may be lent of a resource comes from the flavors that the queue tries last.
fn unlendable(spec: &QueueSpec, guarantee: &Amounts) -> Amounts {
    let (lendable, mut of_flavors) = (Limits::from_quota(&spec.lendable).0, Amounts::default());
    let mut left_to_lend = lendable.without_flavors();
    let mut kept = Amounts::default();
    for flavor in spec.flavors.iter().rev() {
        let guaranteed = guarantee.of_flavor(&flavor.name);
        let most_lent = Limits(left_to_lend.clone()).and(&Limits(lendable.of_flavor(&flavor.name))).0;
        let kept_here = most_lent.map(|key, lent| guaranteed.get(key).minus(lent));
        left_to_lend = Limits(left_to_lend).less(&guaranteed.minus(&kept_here)).0;
        kept.add(&kept_here.in_flavor(&flavor.name));
        of_flavors.add(&kept_here);
    }
    let mut in_all = lendable.without_flavors().map(|key, lent| guarantee.get(key).minus(lent));
    in_all.raise_to(&of_flavors);
    kept.plus(&in_all).without_zeros()
}

fn hours(budget: Option<&Budget>) -> Limits {
    budget.map(|budget| Limits::from_quota(&budget.hours)).unwrap_or_default()
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub uid: Name,
    pub generation: i64,
    pub spec: PoolSpec,
    pub status: PoolStatus,
    pub broken: Option<Undecodable>,
    /// With the keys of its flavors.
    pub capacity: Limits,
    pub guarantee: Limits,
    pub headroom: Amounts,
    /// In hours.
    pub budget: Limits,
    /// What a namespace that it selects is given.
    default_queue: Queue,
}

impl Pool {
    pub(in crate::index) fn read(json: &str, raw: &Parts<Value, Value>) -> Self {
        let Custom::<PoolSpec, _> { mut spec, status, broken } = Custom::read(json, raw);
        if broken.is_some() {
            // Its namespaces must not escape it meanwhile.
            spec.namespace_selector = Option::deserialize(&raw.spec["namespaceSelector"]).unwrap_or_default();
            // Nor may its pods drop out of the usage of the pools above it.
            spec.parent = raw.spec["parent"].as_str().map(Name::from);
        }
        let of_flavors = spec.flavors.iter().map(|flavor| Limits::from_flavor(&flavor.name, &flavor.capacity));
        let in_all = spec.capacity.as_ref().map(Limits::from_quota).unwrap_or_default();
        let capacity = of_flavors.fold(in_all, |all, one| all.and(&one));
        let uncapped = !spec.is_bounded();
        let broken =
            broken.or_else(|| uncapped.then(|| Undecodable { field: "spec".into(), problem: NEEDS_A_CAP.into() }));
        let default_queue =
            QueueSpec { pool: Some(raw.metadata.name.clone()), ..spec.default_queue.clone().unwrap_or_default() };
        Self {
            uid: raw.metadata.uid.clone(),
            generation: raw.metadata.generation,
            capacity,
            guarantee: Limits::from_quota(&spec.guaranteed),
            headroom: Limits::from_quota(&spec.headroom).0,
            budget: hours(spec.budget.as_ref()),
            default_queue: Queue::with(default_queue),
            spec,
            status,
            broken,
        }
    }

    /// The Queue that it has for this namespace, if it selects that.
    pub fn queue_for(&self, namespace: &Namespace) -> Option<&Queue> {
        let selector = self.spec.namespace_selector.as_ref().filter(|_| namespace.enablement == Enablement::On)?;
        selector.matches(&namespace.labels).then_some(&self.default_queue)
    }

    pub fn nodes(&self) -> Option<&Selector> {
        self.spec.node_selector.as_ref().map(|selector| &selector.0)
    }
}

//! A pool with the pools above it, and what it inherits from them.

use std::{fmt, sync::Arc, time::Duration};

use super::records::{Pool, Queue};
use crate::{
    api::{
        Name,
        flavor::Flavor,
        pool::{MAX_PRESSURE_WAIT, MAX_VICTIM_GRACE, Pack, PoolSpec, ReclaimFor},
        selector::Selector,
        time::Span,
    },
    resources::limits::Limits,
};

/// Every release is held against each level.
pub const MOST_LEVELS: usize = 16;

/// The default is that of a queue in no pool.
#[derive(Debug, Default, PartialEq)]
pub struct Lineage {
    /// The pool itself first, and the top one last. With a fault it goes as far as it can, a pool that is missing included.
    pub pools: Vec<Name>,
    /// With one, nothing is released in the pool.
    pub fault: Option<Fault>,
    /// The nearest pool that has a `nodeSelector`.
    pub nodes_of: Option<Name>,
    /// What the selectors of all these pools select.
    pub selector: Option<Selector>,
    /// The lowest of their capacities.
    pub capacity: Limits,
    pub flavors: Vec<Arc<Flavor>>,
    /// It has flavors that conflict with those above, and that are left out.
    has_lost_flavors: bool,
    pub settings: Settings,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    Missing(Name),
    Unreadable(Name, String),
    /// The first of these is the last too.
    Cycle(Vec<Name>),
    TooDeep,
}

/// Each is that of the nearest pool that sets it, unless it says otherwise.
#[derive(Debug, PartialEq)]
pub struct Settings {
    pub reclaim_after: Option<Duration>,
    pub reclaim_for: ReclaimFor,
    pub override_budgets_after: Option<Duration>,
    pub pack: Pack,
    pub most_pressure_wait: Duration,
    pub usage_half_life: Option<Duration>,
    /// The longest that any of the pools promises.
    pub min_run_time: Duration,
    /// The shortest, so that no pool delays a claim for longer than the one above it allows.
    pub most_grace: Duration,
    /// These hold if any of the pools sets them.
    pub stops_bare_pods: bool,
    pub is_elastic: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self::of(&[])
    }
}

impl Settings {
    fn of(specs: &[&PoolSpec]) -> Self {
        let spans = |field: fn(&PoolSpec) -> Option<Span>| specs.iter().filter_map(move |spec| Some(field(spec)?.0));
        let unset_pack = if specs.is_empty() { Pack::None } else { Pack::default() };
        Self {
            reclaim_after: spans(|it| it.reclaim_after).next(),
            reclaim_for: specs.iter().find_map(|it| it.reclaim_for).unwrap_or_default(),
            override_budgets_after: spans(|it| it.override_disruption_budgets_after).next(),
            pack: specs.iter().find_map(|it| it.pack).unwrap_or(unset_pack),
            most_pressure_wait: spans(|it| it.max_pressure_wait).next().unwrap_or(MAX_PRESSURE_WAIT.0),
            usage_half_life: spans(|it| it.usage_half_life).next().filter(|it| !it.is_zero()),
            min_run_time: spans(|it| it.min_run_time).max().unwrap_or_default(),
            most_grace: spans(|it| it.max_victim_grace).min().unwrap_or(MAX_VICTIM_GRACE.0),
            stops_bare_pods: specs.iter().any(|it| it.reclaim_bare_pods),
            is_elastic: specs.iter().any(|it| it.elastic),
        }
    }
}

impl Lineage {
    /// `former_parent` is asked about a pool that does not exist.
    pub(super) fn trace<'a>(
        name: &Name,
        pool_named: impl Fn(&Name) -> Option<&'a Pool>,
        former_parent: impl Fn(&Name) -> Option<&'a Name>,
    ) -> Self {
        let (mut lineage, mut specs, mut next) = (Self::default(), Vec::new(), Some(name));
        while let Some(name) = next {
            if let Some(first) = lineage.pools.iter().position(|known| known == name) {
                let cycle = lineage.pools[first..].iter().chain([name]).cloned().collect();
                lineage.fault.get_or_insert(Fault::Cycle(cycle));
                break;
            }
            if lineage.pools.len() == MOST_LEVELS {
                lineage.fault.get_or_insert(Fault::TooDeep);
                break;
            }
            lineage.pools.push(name.clone());
            let Some(pool) = pool_named(name) else {
                lineage.fault.get_or_insert(Fault::Missing(name.clone()));
                next = former_parent(name);
                continue;
            };
            lineage.inherit(name, pool);
            specs.push(&pool.spec);
            next = pool.spec.parent.as_ref();
        }
        lineage.inherit_flavors(&specs);
        Self { settings: Settings::of(&specs), ..lineage }
    }

    fn inherit(&mut self, name: &Name, pool: &Pool) {
        if let Some(error) = &pool.broken {
            self.fault.get_or_insert(Fault::Unreadable(name.clone(), error.to_string()));
        }
        if let Some(selector) = pool.nodes() {
            self.nodes_of.get_or_insert(name.clone());
            self.selector = Some(self.selector.take().map_or_else(|| selector.clone(), |below| below.and(selector)));
        }
        self.capacity = std::mem::take(&mut self.capacity).and(&pool.capacity);
    }

    /// Those of the nearest pool that has any, but for those that none of this pool's nodes can have.
    fn inherit_flavors(&mut self, specs: &[&PoolSpec]) {
        let mut lists = specs.iter().map(|spec| &spec.flavors).filter(|flavors| !flavors.is_empty());
        let mut flavors = lists.next().cloned().unwrap_or_default();
        let listed = flavors.len();
        for above in lists {
            flavors.retain_mut(|flavor| join(flavor, above));
        }
        self.has_lost_flavors = flavors.len() < listed;
        let selector = self.selector.as_ref();
        flavors
            .retain(|it| it.node_labels.iter().all(|(key, value)| selector.is_none_or(|all| all.allows(key, value))));
        self.flavors = flavors.into_iter().map(Arc::new).collect();
    }

    pub fn top(&self) -> Option<&Name> {
        self.pools.last()
    }

    pub fn flavor(&self, name: &str) -> Option<&Arc<Flavor>> {
        self.flavors.iter().find(|flavor| flavor.name == name)
    }

    /// The flavors that a queue of this pool may use, in its order.
    pub fn flavors_of(&self, queue: &Queue) -> Vec<&Arc<Flavor>> {
        match &queue.spec.flavors[..] {
            [] => self.flavors.iter().collect(),
            listed => listed.iter().filter_map(|it| self.flavor(&it.name)).collect(),
        }
    }

    /// Whether work in this queue must have a flavor, even if none is left that it may use.
    pub fn has_flavors_for(&self, queue: &Queue) -> bool {
        self.fault.is_none() && (!self.flavors.is_empty() || !queue.spec.flavors.is_empty() || self.has_lost_flavors)
    }
}

/// Narrows a flavor to the one of its name in a pool above. `false` if its usage would not count where its nodes do.
fn join(flavor: &mut Flavor, above: &[Flavor]) -> bool {
    let Some(same) = above.iter().find(|other| other.name == flavor.name) else {
        return !above.iter().any(|other| other.overlaps(flavor));
    };
    let agrees = same.overlaps(flavor);
    flavor.node_labels.extend(same.node_labels.clone());
    let more: Vec<_> = same.tolerations.iter().filter(|it| !flavor.tolerations.contains(it)).cloned().collect();
    flavor.tolerations.extend(more);
    agrees
}

impl Fault {
    /// As one word, for a condition or a waiting pod.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Missing(_) | Self::Unreadable(..) => "PoolMissing",
            Self::Cycle(_) => "PoolCycle",
            Self::TooDeep => "PoolTooDeep",
        }
    }

    pub fn fix(&self) -> &'static str {
        match self {
            Self::Missing(_) => "create it, or name another in spec.parent",
            Self::Unreadable(..) => "correct it",
            Self::Cycle(_) => "take spec.parent off the one that is to be at the top",
            Self::TooDeep => "give one of them a parent that is nearer to the top",
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(pool) => write!(f, "Pool {pool} does not exist"),
            Self::Unreadable(pool, why) => write!(f, "Pool {pool} cannot be read ({why})"),
            Self::Cycle(pools) => write!(f, "the parents of its pools form a cycle ({})", pools.join(" -> ")),
            Self::TooDeep => write!(f, "its pools are nested more than {MOST_LEVELS} deep"),
        }
    }
}

//! What is wrong with one of our own objects. The same words serve at creation, in its status, and in `doctor`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use super::{capacity::PoolRoom, lint, unworkable};
use crate::{
    api::{
        Name, count,
        meta::{Id, Undecodable},
        names, one_line,
        pressure_policy::{PressurePolicySpec, PressurePolicyStatus},
    },
    index::{
        Index,
        lineage::{Fault, Lineage},
        records::{Custom, Enablement, Pool, Queue, WorkloadPolicy},
    },
    resources::{
        amounts::{Amounts, Key},
        limits::Quota,
    },
};

#[derive(Clone, Debug, PartialEq)]
pub struct Advice {
    pub about: About,
    pub wrong: String,
    pub fix: Option<Fix>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum About {
    /// Work runs, but is not given what it was promised.
    Guarantee,
    /// It holds only if the index has the cluster's nodes.
    Nodes,
    /// It names what its Pool does not have, or its parents can never lead to a top. A cluster may be passing through that
    /// state, but a set of files is not.
    Reference,
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fix {
    Command(String),
    Words(String),
}

impl Advice {
    fn new(about: About, wrong: impl Into<String>) -> Self {
        Self { about, wrong: wrong.into(), fix: None }
    }

    fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(Fix::Words(fix.into())), ..self }
    }
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.fix {
            Some(Fix::Command(command)) => write!(f, "{}; run: {command}", self.wrong),
            Some(Fix::Words(fix)) => write!(f, "{}; {fix}", self.wrong),
            None => f.write_str(&self.wrong),
        }
    }
}

fn unreadable(broken: Option<&Undecodable>, effect: &str) -> Vec<Advice> {
    broken.iter().map(|error| Advice::new(About::Other, format!("it cannot be read, so {effect}: {error}"))).collect()
}

fn never_works(faults: Vec<String>) -> impl Iterator<Item = Advice> {
    faults.into_iter().map(|fault| Advice::new(About::Other, fault))
}

fn suspects(about: About, field: &str, quota: &Quota) -> impl Iterator<Item = Advice> + use<> {
    lint::suspects(field, quota).into_iter().map(move |wrong| Advice::new(about, wrong))
}

/// Whether a ResourceQuota with this key counts pods that only wait.
pub fn counts_waiting_pods(key: &Key) -> bool {
    let (is_extended, key) = (key.as_str().starts_with("requests.") && key.is_device(), Key::from_quota(key.as_str()));
    let name = key.as_str();
    is_extended
        || !matches!(key, Key::Other(_))
        || name.ends_with("ephemeral-storage")
        || name.starts_with("hugepages-")
        || name.ends_with("/devices")
}

pub fn queue(index: &Index, id: &Id, queue: &Queue, enablement: Enablement) -> Vec<Advice> {
    let (spec, namespace) = (&queue.spec, &id.namespace);
    let mut found = unreadable(queue.broken.as_ref(), "it is Paused");
    found.extend(never_works(unworkable::queue(&id.name, spec)));
    if enablement == Enablement::Off {
        let fix = Some(Fix::Command(format!("kubectl label namespace {namespace} {}=true", names::ENABLED)));
        let wrong = format!("namespace {namespace} is not enabled, so nothing queues");
        found.push(Advice { about: About::Other, wrong, fix });
    }
    for (other, quota) in index.catalog().resource_quotas.within(namespace) {
        let keys = quota.hard.iter().map(|(key, _)| key).filter(|key| counts_waiting_pods(key));
        let keys = keys.map(Key::as_str).collect::<Vec<_>>().join(", ");
        if !keys.is_empty() && enablement == Enablement::Audit {
            let wrong = format!("once the namespace is enabled, ResourceQuota {} will reject waiting pods", other.name);
            let fix = format!("keep it during the audit, and afterwards move {keys} from it to this Queue");
            found.push(Advice::new(About::Other, wrong).fix(fix));
        } else if !keys.is_empty() {
            let wrong = format!("ResourceQuota {} counts waiting pods and would reject them", other.name);
            found.push(Advice::new(About::Other, wrong).fix(format!("move {keys} from it to this Queue")));
        }
    }
    found.extend(suspects(About::Other, "quota", &spec.quota));
    found.extend(suspects(About::Guarantee, "guaranteed", &spec.guaranteed));
    found.extend(suspects(About::Other, "surge", &spec.surge));
    found.extend(suspects(About::Guarantee, "lendable", &spec.lendable));
    for flavor in &spec.flavors {
        found.extend(suspects(About::Other, &format!("flavor {}'s quota", flavor.name), &flavor.quota));
        found.extend(suspects(About::Guarantee, &format!("flavor {}'s guarantee", flavor.name), &flavor.guaranteed));
    }
    found.extend(spec.budget.iter().flat_map(|budget| suspects(About::Other, "budget", &budget.hours)));
    match &spec.pool {
        Some(pool) if index.catalog().pool_of(queue).is_none() => {
            let wrong = format!("Pool {pool} does not exist");
            found.push(Advice::new(About::Other, wrong).fix("nothing is released until it does"));
        }
        Some(pool) => found.extend(in_its_pool(queue, pool, &index.lineage_with(pool, None))),
        None if !spec.guaranteed.is_empty() => {
            found.push(Advice::new(About::Guarantee, "guaranteed has no effect without a pool"));
        }
        None => {}
    }
    if let Some(short) = queue.quota.shortfall(&queue.guarantee.0) {
        let wrong = format!("it is guaranteed {}, over its quota of {}", short.needs(), short.has());
        found.push(Advice::new(About::Guarantee, wrong));
    }
    found
}

fn blocked_by(fault: &Fault) -> Advice {
    let about = if matches!(fault, Fault::Cycle(_) | Fault::TooDeep) { About::Reference } else { About::Other };
    Advice::new(about, format!("{fault}, so nothing is released")).fix(fault.fix())
}

fn in_its_pool(queue: &Queue, pool: &Name, lineage: &Lineage) -> Vec<Advice> {
    if let Some(fault) = &lineage.fault {
        return vec![blocked_by(fault)];
    }
    let mut found = unknown_flavors(pool, lineage, queue.spec.flavors.iter().map(|flavor| &*flavor.name));
    found.extend(unknown_flavors(pool, lineage, flavors_in(&queue.budget.0)));
    let is_uncapped = |key: &&Key| key.is_in_flavor() && lineage.capacity.0.stated(key).is_none();
    if let Some((resource, flavor)) =
        queue.unlendable.iter().map(|(key, _)| key).find(is_uncapped).and_then(Key::split_flavor)
    {
        let wrong = format!(
            "lendable cannot keep {resource} of flavor {flavor} apart, as pool {pool} does not say how much there is"
        );
        found.push(Advice::new(About::Guarantee, wrong).fix("give that flavor a capacity"));
    }
    found
}

fn flavors_in(amounts: &Amounts) -> impl Iterator<Item = &str> {
    amounts.iter().filter_map(|(key, _)| Some(key.split_flavor()?.1))
}

pub fn unknown_flavors<'a>(pool: &Name, lineage: &Lineage, named: impl Iterator<Item = &'a str>) -> Vec<Advice> {
    let known: Vec<_> = lineage.flavors.iter().map(|flavor| &*flavor.name).collect();
    let fix = match &known[..] {
        [] => "add it to the Pool's spec.flavors, which has none".to_owned(),
        _ => format!("add it to the Pool's spec.flavors, or name one of: {}", known.join(", ")),
    };
    let unknown: BTreeSet<_> = named.filter(|name| !known.contains(name)).collect();
    let advice =
        |name| Advice::new(About::Reference, format!("pool {pool} has no flavor {:?}", one_line(name, 70))).fix(&fix);
    unknown.into_iter().map(advice).collect()
}

/// What is wrong with a pool's place under the others.
fn in_its_tree(index: &Index, name: &Name, pool: &Pool, lineage: &Lineage) -> Vec<Advice> {
    if let Some(fault) = &lineage.fault {
        return Vec::from_iter(pool.broken.is_none().then(|| blocked_by(fault)));
    }
    let mut found = unknown_flavors(name, lineage, flavors_in(&pool.guarantee.0).chain(flavors_in(&pool.budget.0)));
    let listed = pool.spec.default_queue.iter().flat_map(|queue| &queue.flavors);
    found.extend(unknown_flavors(name, lineage, listed.map(|flavor| &*flavor.name)));
    for flavor in pool.spec.flavors.iter().filter(|flavor| lineage.flavor(&flavor.name).is_none()) {
        let wrong = format!(
            "flavor {} cannot be used: its nodeLabels conflict with a nodeSelector, or with the flavors of a pool above",
            flavor.name
        );
        found.push(Advice::new(About::Other, wrong).fix("give the same nodes the same flavor name at every level"));
    }
    let promised = promised_in(index, name, None);
    if let Some(short) = pool.guarantee.shortfall(&promised).filter(|_| pool.spec.parent.is_some()) {
        let wrong = format!(
            "the guarantees in it add up to {}, more than the {} that it is guaranteed",
            short.needs(),
            short.has()
        );
        found.push(Advice::new(About::Guarantee, wrong).fix("lower them, or raise spec.guaranteed"));
    }
    found
}

/// The guarantees of a pool's own queues and pools. A pool that states none passes on those beneath it.
fn promised_in(index: &Index, pool: &Name, without: Option<&Id>) -> Amounts {
    let (catalog, mut promised, mut unvisited) = (index.catalog(), Amounts::default(), vec![pool]);
    while let Some(name) = unvisited.pop() {
        let queues = index.pool_usage(name).into_iter().flat_map(|usage| &usage.own_queues);
        promised.add(
            &queues.filter(|id| Some(*id) != without).filter_map(|id| Some(&catalog.queues.get(id)?.guarantee.0)).sum(),
        );
        // Only a cycle leads back to the first.
        for child in index.child_pools(name).filter(|child| *child != pool) {
            match catalog.pools.named(child).map(|child| &child.guarantee.0).filter(|it| !it.is_empty()) {
                Some(guarantee) => promised.add(guarantee),
                None => unvisited.push(child),
            }
        }
    }
    promised
}

/// For a queue with so many running pods that never queued.
pub fn bypassed(pods: usize) -> Option<Advice> {
    let wrong =
        (pods > 0).then(|| format!("{} started without queueing, as during an outage", count(pods, "running pod")))?;
    Some(
        Advice::new(About::Other, wrong)
            .fix("such pods count against the quota until they end, and have the Event Bypassed"),
    )
}

pub fn pool(index: &Index, name: &Name, pool: &Pool) -> Vec<Advice> {
    let mut found = unreadable(pool.broken.as_ref(), "nothing is released");
    found.extend(never_works(unworkable::pool(name, pool)));
    found.extend(pool.spec.capacity.iter().flat_map(|capacity| suspects(About::Other, "capacity", capacity)));
    let selects_none = |selector| index.fleet().selected_by(selector).is_empty();
    let lineage = index.lineage_with(name, Some((name, pool)));
    found.extend(in_its_tree(index, name, pool, &lineage));
    if pool.nodes().and(lineage.selector.as_ref()).is_some_and(selects_none) {
        found.push(Advice::new(About::Nodes, "nodeSelector matches no node, so nothing is released"));
    }
    found.extend(overcommitted(index, name, pool, None));
    found.extend(suspects(About::Other, "headroom", &pool.spec.headroom));
    found.extend(suspects(About::Guarantee, "guaranteed", &pool.spec.guaranteed));
    for flavor in &pool.spec.flavors {
        found.extend(suspects(About::Other, &format!("flavor {}'s capacity", flavor.name), &flavor.capacity));
    }
    if pool.spec.parent.is_none() && !pool.spec.guaranteed.is_empty() {
        found.push(Advice::new(About::Guarantee, "guaranteed has no effect without a parent"));
    }
    if let Some(short) = pool.capacity.shortfall(&pool.guarantee.0) {
        let wrong = format!("it is guaranteed {}, over its capacity of {}", short.needs(), short.has());
        found.push(Advice::new(About::Guarantee, wrong));
    }
    found.extend(pool.spec.default_queue.iter().flat_map(|it| suspects(About::Other, "defaultQueue.quota", &it.quota)));
    if pool.spec.default_queue.is_some() && pool.spec.namespace_selector.is_none() {
        let advice = Advice::new(About::Other, "defaultQueue has no effect without a namespaceSelector");
        found.push(advice.fix("namespaceSelector: {} selects every enabled namespace"));
    }
    found.extend(shared_nodes(index, name, pool, &lineage));
    found
}

fn shared_nodes(index: &Index, name: &Name, pool: &Pool, lineage: &Lineage) -> Option<Advice> {
    let (fleet, mut others) = (index.fleet(), BTreeMap::<&Name, usize>::new());
    let nodes = fleet.selected_by(pool.nodes().and(lineage.selector.as_ref())?);
    let is_in_another_tree =
        |other: &&Name| *other != name && index.lineage(other).and_then(|it| it.top()) != lineage.top();
    for entry in nodes.open.iter().map(|(_, key)| key).chain(&nodes.closed).filter_map(|key| fleet.entry(*key)) {
        entry.pools.iter().filter(is_in_another_tree).for_each(|other| *others.entry(other).or_default() += 1);
    }
    let shared: Vec<_> =
        others.iter().take(10).map(|(other, nodes)| format!("{} with pool {other}", count(*nodes, "node"))).collect();
    let wrong =
        (!shared.is_empty()).then(|| format!("it shares {}, whose work it cannot reclaim", shared.join(" and ")))?;
    Some(Advice::new(About::Nodes, wrong).fix("give each pool nodes of its own, or give them one parent"))
}

/// `arriving` is a Queue that is not stored yet, or not in this form.
pub fn overcommitted(index: &Index, name: &Name, pool: &Pool, arriving: Option<(&Id, &Queue)>) -> Option<Advice> {
    let nodes = pool.nodes().map(|selector| index.fleet().selected_by(selector));
    let room = PoolRoom::with(index, name, pool, nodes.as_deref());
    // A flat pool has the sum at hand, and may have thousands of queues.
    let mut promised = if index.child_pools(name).next().is_some() {
        promised_in(index, name, arriving.map(|(id, _)| id))
    } else {
        let stored = arriving.filter(|(id, _)| room.usage.queues.contains(id)).and_then(|(id, _)| index.usage(id));
        room.totals().guaranteed.clone().minus(&stored.map(|it| it.totals.guaranteed.clone()).unwrap_or_default())
    };
    arriving.inspect(|(_, queue)| promised.add(&queue.guarantee.0));
    let short = room.capacity().shortfall(&promised)?;
    let wrong = format!("the guarantees in pool {name} add up to {}, more than its {}", short.needs(), short.has());
    Some(Advice::new(About::Guarantee, wrong).fix("lower them, or not all can be met at once"))
}

pub fn unknown_topology(index: &Index, key: &str) -> Option<Advice> {
    let is_known = index.fleet().nodes().any(|(_, node, _)| node.labels.get(key).is_some());
    let wrong = (!is_known).then(|| format!("no node has the topology label {key:?}, so gangs would wait for ever"))?;
    Some(Advice::new(About::Nodes, wrong).fix("label the nodes, or correct the key"))
}

pub fn workload_policy(index: &Index, policy: &WorkloadPolicy) -> Vec<Advice> {
    let mut found = unreadable(policy.broken.as_ref(), "it sets nothing");
    found.extend(never_works(unworkable::workload_policy(&policy.spec)));
    found.extend(policy.spec.topology_key.as_ref().and_then(|key| unknown_topology(index, key)));
    for key in policy.spec.preferred_topology_keys.iter().flatten().filter(|key| unknown_topology(index, key).is_some())
    {
        let advice = Advice::new(About::Nodes, format!("no node has the preferred topology label {key:?}"));
        found.push(advice.fix("label the nodes, or correct the key"));
    }
    if let Some(class) = policy.spec.priority_class_name.as_deref()
        && index.catalog().priority_classes.named(&class.into()).is_none()
    {
        found.push(Advice::new(
            About::Other,
            format!("PriorityClass {class:?} does not exist, and is not set until it does"),
        ));
    }
    found
}

pub fn pressure_policy(index: &Index, policy: &Custom<PressurePolicySpec, PressurePolicyStatus>) -> Vec<Advice> {
    let mut found = unreadable(policy.broken.as_ref(), "it governs no node");
    found.extend(never_works(unworkable::pressure_policy(&policy.spec)));
    if !index.fleet().nodes().any(|(_, node, _)| policy.spec.node_selector.0.matches(&node.labels)) {
        found.push(Advice::new(About::Nodes, "nodeSelector matches no node"));
    }
    found
}

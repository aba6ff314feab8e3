//! The tree of pools and their queues, with usage against guarantee and quota for each flavor.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use anyhow::Context;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Link, Query,
    bars::{Bar, bar, essentials, with_flavors},
    hours,
};
use crate::{
    api::{Name, time::Span},
    cli::{
        dashboard::{Dashboard, mirror::Mirror, trends::Subject},
        shared::clock::now,
    },
    index::catalog::global,
    resources::amounts::Amounts,
};

/// The pools of a page share so many rows of queues. Each lists its busiest, and at least a few.
const QUEUE_ROWS: usize = 60;
const FEWEST_QUEUES: usize = 3;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Row {
    about: Link,
    depth: usize,
    running: u64,
    waiting: u64,
    bars: Vec<Bar>,
    /// Of a pool: how many of its own queues have no row.
    more_queues: usize,
}

/// One for each resource that is capped, guaranteed or in use.
fn all_bars(used: &Amounts, caps: &Amounts, guaranteed: &Amounts) -> Vec<Bar> {
    let named = essentials(used).plus(caps).plus(guaranteed);
    named.iter().map(|(key, _)| bar(key, used, caps, guaranteed)).collect()
}

struct Tree<'a> {
    mirror: &'a Mirror,
    /// The pools beneath each pool. Those at the top are under `None`.
    children: BTreeMap<Option<Name>, Vec<Name>>,
    most_queues: usize,
    /// Parents may form a cycle.
    visited: BTreeSet<Name>,
    rows: Vec<Row>,
}

impl<'a> Tree<'a> {
    fn new(mirror: &'a Mirror, most_queues: usize) -> Self {
        let (pools, mut children) = (&mirror.index.catalog().pools, BTreeMap::<_, Vec<_>>::new());
        for (id, pool) in pools.iter() {
            let parent = pool.spec.parent.clone().filter(|parent| pools.named(parent).is_some());
            children.entry(parent).or_default().push(id.name.clone());
        }
        Self { mirror, children, most_queues, visited: BTreeSet::new(), rows: Vec::new() }
    }

    fn whole(mut self) -> Vec<Row> {
        // A pool in a cycle has no root above it, and is reached only after them.
        for pool in self.children.values().flatten().cloned().collect::<Vec<_>>() {
            self.add_branch(pool);
        }
        self.rows
    }

    /// Each pool is followed by its own queues, and then by the pools beneath it.
    fn add_branch(&mut self, top: Name) {
        let mut pending = vec![(top, 0)];
        while let Some((pool, depth)) = pending.pop() {
            if self.visited.insert(pool.clone()) {
                self.add_pool(&pool, depth);
                let beneath = self.children.get(&Some(pool)).into_iter().flatten().rev();
                pending.extend(beneath.map(|child| (child.clone(), depth + 1)));
            }
        }
    }

    fn add_pool(&mut self, name: &Name, depth: usize) {
        let (mirror, id, catalog) = (self.mirror, global(name), self.mirror.index.catalog());
        let Some(pool) = catalog.pools.get(&id) else { return };
        let members = mirror.index.pool_usage(name).into_iter().flat_map(|usage| &usage.own_queues);
        let mut queues: Vec<_> = members.filter_map(|id| Some((id, catalog.queues.get(id)?))).collect();
        queues.sort_by_key(|(_, queue)| Reverse((queue.status.share, queue.status.waiting)));
        let more_queues = queues.drain(self.most_queues.min(queues.len())..).count();
        queues.sort_by_key(|(id, _)| *id);

        // The status has what the nodes offer now, and only the specs have the caps of flavors.
        let (status, mut caps) = (&pool.status, pool.status.capacity.clone());
        caps.fill_from(&mirror.index.lineage(name).map_or(&pool.capacity, |lineage| &lineage.capacity).0);
        self.rows.push(Row {
            about: Link::new("pool", &id),
            depth,
            running: status.running,
            waiting: status.waiting,
            bars: all_bars(&with_flavors(&status.used, &status.flavors), &caps, &pool.guarantee.0),
            more_queues,
        });
        self.rows.extend(queues.into_iter().map(|(id, queue)| Row {
            about: Link::new("queue", id),
            depth: depth + 1,
            running: queue.status.running,
            waiting: queue.status.waiting,
            bars: all_bars(
                &with_flavors(&queue.status.used, &queue.status.flavors),
                &queue.quota.0,
                &queue.guarantee.0,
            ),
            more_queues: 0,
        }));
    }
}

/// The busiest first.
pub(super) fn roots(mirror: &Mirror) -> Vec<Row> {
    let mut roots = Tree::new(mirror, 0).whole();
    roots.retain(|row| row.depth == 0);
    roots.sort_by_key(|row| Reverse((row.waiting, row.running)));
    roots
}

pub(super) fn list(dashboard: &Dashboard) -> Value {
    let mirror = dashboard.mirror.borrow();
    let outside = mirror.index.catalog().queues.iter().filter(|(_, queue)| queue.spec.pool.is_none()).count();
    let most_queues = (QUEUE_ROWS / mirror.index.catalog().pools.len().max(1)).max(FEWEST_QUEUES);
    json!({"tree": Tree::new(&mirror, most_queues).whole(), "queuesOutside": outside})
}

pub(super) fn one(dashboard: &Dashboard, query: &Query) -> anyhow::Result<Value> {
    let (mirror, id) = (dashboard.mirror.borrow(), query.id());
    let pool = mirror.index.catalog().pools.get(&id).with_context(|| format!("there is no Pool {}", id.name))?;
    let mut tree = Tree::new(&mirror, QUEUE_ROWS);
    tree.add_branch(id.name.clone());
    Ok(json!({
        "tree": tree.rows,
        "parent": pool.spec.parent,
        "reclaimAfter": mirror.index.lineage(&id.name).and_then(|lineage| lineage.settings.reclaim_after).map(Span),
        "openNodes": pool.status.open_nodes,
        "closedNodes": pool.status.closed_nodes,
        "outside": pool.status.outside.iter().map(ToString::to_string).collect::<Value>(),
        "warnings": pool.status.warnings,
        "trend": dashboard.trends.borrow().chart(&mirror.index, &Subject::Pool(id.name.clone()), now()),
        "budget": hours::balances(pool.spec.budget.as_ref(), pool.status.budget.as_ref()),
        "byDay": hours::by_day(pool.status.history.as_ref(), now()),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::kind::Kind;

    fn rows(pools: &[Value], queues: &[Value]) -> Value {
        let mut mirror = Mirror::new(None, None);
        mirror.replace(Kind::Pool, pools.iter().map(Value::to_string).collect());
        mirror.replace(Kind::Queue, queues.iter().map(Value::to_string).collect());
        json!(Tree::new(&mirror, 1).whole())
    }

    fn pool(name: &str, parent: Option<&str>) -> Value {
        json!({"metadata": {"name": name}, "spec": {"capacity": {"cpu": 8}, "parent": parent}})
    }

    #[test]
    fn every_pool_is_listed_once_beneath_its_parent() {
        let parents = [("a", Some("top")), ("top", None), ("b", Some("a")), ("lost", Some("gone"))];
        let cycle = [("x", Some("y")), ("y", Some("x"))];
        let pools: Vec<_> = parents.into_iter().chain(cycle).map(|(name, parent)| pool(name, parent)).collect();
        let queue = |name: &str, share: u32| json!({"metadata": {"namespace": "n", "name": name}, "spec": {"pool": "a"}, "status": {"share": share}});
        let rows = rows(&pools, &[queue("idle", 0), queue("busy", 50)]);
        let outline =
            |row: &Value| format!("{}:{}+{}", row["depth"], row["about"]["name"].as_str().unwrap(), row["moreQueues"]);
        let outline: Vec<_> = rows.as_array().unwrap().iter().map(outline).collect();
        assert_eq!(outline, ["0:lost+0", "0:top+0", "1:a+1", "2:busy+0", "2:b+0", "0:y+0", "1:x+0"]);
    }

    #[test]
    fn each_flavor_has_its_own_usage_guarantee_and_cap() {
        let gpus = |n: u32| json!({"nvidia.com/gpu": n});
        let mut pool = pool("p", None);
        pool["spec"]["flavors"] = json!([{"name": "h100", "nodeLabels": {"gpu": "h100"}, "capacity": gpus(32)}]);
        pool["status"] = json!({"flavors": [{"name": "h100", "used": gpus(20)}]});
        let queue = json!({"metadata": {"namespace": "n", "name": "q"},
            "spec": {"pool": "p", "flavors": [{"name": "h100", "quota": gpus(16), "guaranteed": gpus(8)}]},
            "status": {"flavors": [{"name": "h100", "used": gpus(12)}, {"name": "a100", "used": gpus(2)}]}});
        let rows = rows(&[pool], &[queue]);
        let label = |row: usize, flavor: &str| {
            let mut bars = rows[row]["bars"].as_array().unwrap().iter();
            bars.find(|bar| bar["resource"] == format!("nvidia.com/gpu@{flavor}")).unwrap()["label"].clone()
        };
        assert_eq!([label(0, "h100"), label(1, "h100"), label(1, "a100")], ["20 of 32", "12 of 16, 8 guaranteed", "2"]);
    }
}

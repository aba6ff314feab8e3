//! What needs a person, the most pressing first.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::{
    Link,
    bars::with_flavors,
    hours::{Balance, balances},
};
use crate::{
    api::{
        count,
        meta::Id,
        queue::{Basis, Head},
        time::Moment,
    },
    checks::flavors::eligible,
    cli::dashboard::Dashboard,
    index::{Index, catalog::global, records::Queue},
    pressure::tracker::Verdict,
    scheduler::branch::is_guaranteed,
};

/// A guarantee counts as unmet once it has waited this much longer than its Pool lets borrowers keep the room.
const GUARANTEE_SLACK: Duration = Duration::from_secs(60);
/// The reasons for which a head lacks room that its guarantee should have given it.
const LACKS_SHARED_ROOM: [&str; 5] = ["PoolFull", "NoNode", "NoDomain", "Reserved", "Pressure"];

/// In the order in which they are listed.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub(super) enum Topic {
    #[serde(rename = "No leader")]
    NoLeader,
    #[serde(rename = "Stalled node")]
    StalledNode,
    Deadlock,
    #[serde(rename = "Budget spent")]
    BudgetSpent,
    #[serde(rename = "Guarantee unmet")]
    GuaranteeUnmet,
    Blocked,
    Warning,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Item {
    topic: Topic,
    pub is_urgent: bool,
    pub about: Option<Link>,
    message: String,
    since: Option<Moment>,
}

impl Item {
    fn new(topic: Topic, about: Option<Link>, message: impl Into<String>, since: Option<Moment>) -> Self {
        Self { topic, is_urgent: topic != Topic::Warning, about, message: message.into(), since }
    }
}

pub(super) fn items(dashboard: &Dashboard, now: Moment) -> Vec<Item> {
    let mut items = of_cluster(&dashboard.mirror.borrow().index, now);
    if let Some(since) = dashboard.samples.borrow().leaderless_since {
        let message = "No replica renews the Lease, so no pod is released and these figures are out of date. \
                       Run stallgate doctor.";
        items.insert(0, Item::new(Topic::NoLeader, None, message, Some(since)));
    }
    items
}

fn of_cluster(index: &Index, now: Moment) -> Vec<Item> {
    let (catalog, mut items) = (index.catalog(), Vec::new());
    for (name, node, _) in index.fleet().nodes() {
        if let Some((Verdict::Stalled, reason)) = node.verdict() {
            items.push(Item::new(Topic::StalledNode, Some(Link::new("node", &global(name))), reason, node.since()));
        }
    }
    for (id, usage) in index.usages().filter(|(id, _)| !id.name.is_empty()) {
        match (catalog.queues.get(id), usage.waiting.first()) {
            (Some(queue), _) => items.extend(of_queue(index, id, queue, now)),
            (None, Some((since, _))) => {
                let message = format!("This Queue does not exist, and holds up {}.", count(usage.waiting.len(), "pod"));
                items.push(Item::new(Topic::Blocked, Some(Link::new("queue", id)), message, Some(*since)));
            }
            (None, None) => {}
        }
    }
    for (id, pool) in catalog.pools.iter() {
        let spent = spent(&balances(pool.spec.budget.as_ref(), pool.status.budget.as_ref()));
        let found = spent.map(|message| Item::new(Topic::BudgetSpent, Some(Link::new("pool", id)), message, None));
        items.extend(found.or_else(|| warning("pool", id, &pool.status.warnings)));
    }
    for (id, policy) in catalog.pressure_policies.iter() {
        let about_policy = |warning| format!("PressurePolicy {}: {warning}", id.name);
        items.extend(policy.status.warnings.iter().map(|it| Item::new(Topic::Warning, None, about_policy(it), None)));
    }
    items.sort_by_key(|item| (item.topic, item.since));
    items
}

fn of_queue(index: &Index, id: &Id, queue: &Queue, now: Moment) -> Vec<Item> {
    let item = |topic, message: String, since| Item::new(topic, Some(Link::new("queue", id)), message, since);
    let spent = spent(&balances(queue.spec.budget.as_ref(), queue.status.budget.as_ref()));
    let mut items = Vec::from_iter(spent.map(|message| item(Topic::BudgetSpent, message, None)));
    if let Some(head) = &queue.status.head {
        let topic = match &*head.reason {
            "Deadlock" => Some(Topic::Deadlock),
            _ if is_owed(index, id, queue, head, now) => Some(Topic::GuaranteeUnmet),
            _ => head.blocked.then_some(Topic::Blocked),
        };
        items.extend(topic.map(|topic| item(topic, format!("{}: {}", head.name, head.message), Some(head.since))));
    }
    // Its warnings would mostly say the same again. Its own page has them all.
    if items.is_empty() {
        items.extend(warning("queue", id, &queue.status.warnings));
    }
    items
}

fn warning(page: &'static str, id: &Id, warnings: &[String]) -> Option<Item> {
    let message = match warnings {
        [] => return None,
        [only] => only.clone(),
        [first, rest @ ..] => format!("{first} (and {})", count(rest.len(), "more warning")),
    };
    Some(Item::new(Topic::Warning, Some(Link::new(page, id)), message, None))
}

fn spent(balances: &[Balance]) -> Option<String> {
    let balance = balances.iter().find(|balance| balance.spent >= balance.allowed)?;
    let renews = Timestamp::from(balance.renews?).strftime("%b %-d, %H:%M UTC");
    Some(format!("Its hours of {} are used up, so new work waits until {renews}.", balance.resource))
}

/// Whether the head is within the guarantee of its queue or of a pool above it, and has waited for room for longer than that allows.
fn is_owed(index: &Index, id: &Id, queue: &Queue, head: &Head, now: Moment) -> bool {
    let Some(usage) = index.usage(id) else { return false };
    // A tenant cannot read the Pool, and learns of a reclaim that is still to come from the forecast.
    let awaits_reclaim = queue.status.forecasts.first().is_some_and(|first| first.basis == Some(Basis::Reclaim));
    let reclaim_after = usage.lineage.settings.reclaim_after.unwrap_or_default();
    let is_overdue = !awaits_reclaim && now >= head.since + reclaim_after + GUARANTEE_SLACK;
    if !is_overdue || !LACKS_SHARED_ROOM.contains(&&*head.reason) {
        return false;
    }
    let mut levels = vec![(&queue.guarantee, with_flavors(&queue.status.used, &queue.status.flavors))];
    for pool in usage.lineage.pools.iter().filter_map(|name| index.catalog().pools.named(name)) {
        levels.push((&pool.guarantee, with_flavors(&pool.status.used, &pool.status.flavors)));
    }
    if levels.iter().all(|(guarantee, _)| guarantee.0.is_empty()) {
        return false;
    }

    let waiting = usage.waiting.iter().map(|(_, pod)| pod);
    let mut of_head = index.pods(waiting).filter(|entry| entry.pod.work_name() == head.name).peekable();
    let Some(&first) = of_head.peek() else { return false };
    let members: Vec<_> = of_head.take(if first.standing.gang.is_some() { usize::MAX } else { 1 }).collect();

    let cost = index.cost(&members);
    let is_within = |flavor: Option<&str>| {
        let cost = cost.with_flavor(flavor);
        levels.iter().any(|(guarantee, used)| is_guaranteed(guarantee, &used.clone().plus(&cost), &cost))
    };
    let wants = first.pod.constraints.clone().unwrap_or_default();
    match eligible(queue, &usage.lineage, &wants, &cost) {
        Some(flavors) => flavors.iter().any(|flavor| is_within(Some(&flavor.name))),
        None => is_within(None),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        api::{kind::Kind, names},
        cli::dashboard::mirror::Mirror,
    };

    const ARRIVAL: &str = "2026-01-01T00:00:00Z";

    /// The topics of a queue that is guaranteed 4 CPUs of the flavor `fast`, so many seconds after its head arrived. That needs 2.
    fn topics(status: &Value, seconds: u64) -> Vec<Topic> {
        let flavors = ["slow", "fast"].map(|name| json!({"name": name, "nodeLabels": {"kind": name}}));
        let pool = json!({"metadata": {"name": "p"}, "spec": {"flavors": flavors, "reclaimAfter": "5m"}});
        let spec = json!({"pool": "p", "flavors": [{"name": "slow"}, {"name": "fast", "guaranteed": {"cpu": 4}}],
            "budget": {"per": "Day", "hours": {"cpu": 10}}});
        let queue = json!({"metadata": {"namespace": "a", "name": "default"}, "spec": spec, "status": status});
        let pod = json!({"metadata": {"namespace": "a", "name": "next", "uid": "1"}, "spec": {
            "schedulingGates": [{"name": names::GATE}], "containers": [{"resources": {"requests": {"cpu": 2}}}]}});
        let mut mirror = Mirror::new(None, None);
        for (kind, object) in [(Kind::Pool, pool), (Kind::Queue, queue), (Kind::Pod, pod)] {
            mirror.replace(kind, vec![object.to_string()]);
        }
        let now = ARRIVAL.parse::<Moment>().unwrap() + Duration::from_secs(seconds);
        of_cluster(&mirror.index, now).iter().map(|item| item.topic).collect()
    }

    #[test]
    fn only_what_waiting_will_not_mend_needs_a_person() {
        let head = |reason: &str, cpu: u32| {
            let blocked = ["Deadlock", "NeverFits"].contains(&reason);
            let head =
                json!({"name": "pod/next", "since": ARRIVAL, "reason": reason, "message": "", "blocked": blocked});
            json!({"used": {"cpu": cpu}, "flavors": [{"name": "fast", "used": {"cpu": cpu}}], "head": head})
        };
        let hours =
            |cpu: f64| json!({"budget": {"spent": {"cpu": cpu}, "renews": ARRIVAL}, "warnings": ["80% is spent"]});
        for (case, status, seconds, want) in [
            ("an ordinary wait", head("Quota", 2), 9999, None),
            ("a deadlock", head("Deadlock", 2), 0, Some(Topic::Deadlock)),
            ("too large", head("NeverFits", 2), 0, Some(Topic::Blocked)),
            ("reclaim has time left", head("PoolFull", 2), 359, None),
            ("reclaim is overdue", head("PoolFull", 2), 360, Some(Topic::GuaranteeUnmet)),
            ("it would borrow", head("PoolFull", 3), 9999, None),
            ("nearly spent", hours(9.9), 0, Some(Topic::Warning)),
            ("spent", hours(10.0), 0, Some(Topic::BudgetSpent)),
        ] {
            assert_eq!(topics(&status, seconds), Vec::from_iter(want), "{case}");
        }
    }
}

//! The report on a pod that waits: its place, its reason, and what is in its way.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use serde::Serialize;

use super::estimate::{Start, estimate};
use crate::{
    api::{
        Name, count,
        pool::{Member, Outsider},
        time::Span,
    },
    cli::shared::{
        flavors::FlavorShare,
        output::{field, shares, some_of},
        snapshot::Snapshot,
    },
    index::{
        Index,
        pods::{Entry, Role},
        usage::QueueUsage,
    },
    resources::{
        amounts::{Amounts, Key},
        limits::Limits,
    },
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Waiting {
    queue: Name,
    /// These two count only the units that can ever start.
    position: Option<usize>,
    of: usize,
    never_fits: bool,
    waited_seconds: u64,
    reason: String,
    message: String,
    needs: Amounts,
    usage: String,
    /// The queue's, as the leader last reported them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    flavors: Vec<FlavorShare>,
    ahead: Vec<String>,
    holders: Vec<Holder>,
    pub(super) pool: Option<Name>,
    /// Empty for a user who may not read the Pool.
    pub(super) pool_shares: Vec<Member>,
    /// What takes the pool's room from outside it. Empty for such a user too.
    pub(super) outside: Vec<Outsider>,
    #[serde(skip_serializing_if = "Option::is_none")]
    estimate: Option<Start>,
    /// Why there is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    no_estimate: Option<String>,
    #[serde(skip)]
    focus: Focus,
}

#[derive(Serialize)]
struct Holder {
    name: String,
    holds: Amounts,
    #[serde(skip)]
    charge: Amounts,
}

/// The resources that the text shows.
struct Focus {
    /// What the unit needs of them.
    needs: Amounts,
    /// It is short of these, so its message has the figures already.
    is_short: bool,
    /// The queue's usage of them, if it caps any.
    usage: Option<String>,
    /// Waiting alone will not help.
    is_stuck: bool,
}

impl Waiting {
    pub(super) fn new(snapshot: &Snapshot, entry: &Entry) -> Option<Self> {
        let (index, id) = (&snapshot.index, &entry.standing.queue);
        let usage = index.usage(id).filter(|_| entry.standing.role == Role::Waiting)?;
        let (unit, wait) = (snapshot.unit_of(entry), snapshot.wait(entry));
        let cause = snapshot.cause(entry, &wait);
        let queue = index.catalog().queues.get(id);
        let quota = queue.map(|queue| queue.quota.clone()).unwrap_or_default();
        let used = match queue {
            // The leader counts devices that this user cannot.
            Some(queue) if !cause.is_local && cause.reason == "Quota" => &queue.status.used,
            _ => &usage.totals.used,
        };
        let mut line = snapshot.line(id);
        line.retain(|unit| !snapshot.never_fits(unit));
        let never_fits = unit.as_ref().is_some_and(|unit| snapshot.never_fits(unit));
        let units_ahead = unit.as_ref().and_then(|unit| line.iter().position(|other| other.order == unit.order));
        let ahead = line.iter().take(units_ahead.unwrap_or(0)).filter_map(|unit| unit.first(index));
        let estimate = estimate(snapshot, entry, &wait, &cause);

        let cost = unit.as_ref().map_or(&entry.standing.charge, |unit| &unit.cost);
        let short = match cause.reason.as_str() {
            "NeverFits" => quota.shortfall(cost),
            "Quota" | "Deadlock" => quota.less(used).shortfall(cost),
            "PoolFull" => queue.and_then(|queue| Limits(queue.status.pool_free.clone()?).shortfall(cost)),
            _ => None,
        };
        let needs = short.as_ref().map_or_else(|| essentials(cost), |short| short.needs());
        let shown_caps = Limits(part_of(&quota.0, |key| needs.stated(key).is_some()));
        let focus = Focus {
            is_short: short.is_some(),
            usage: (!shown_caps.0.is_empty()).then(|| shown_caps.usage(used)),
            is_stuck: never_fits || (cause.is_local && wait.needs_someone()),
            needs,
        };
        Some(Self {
            usage: if quota.0.is_empty() { "unlimited".into() } else { quota.usage(used) },
            flavors: queue.map(|queue| FlavorShare::of_queue(&queue.spec, &queue.status)).unwrap_or_default(),
            queue: id.name.clone(),
            position: units_ahead.map(|units| units + 1),
            of: line.len(),
            never_fits,
            waited_seconds: index.now().since(entry.pod.arrival).as_secs(),
            reason: cause.reason,
            message: cause.message,
            needs: capped(cost, &quota),
            ahead: ahead.map(|first| first.pod.work_name()).collect(),
            holders: holders(index, usage, &quota),
            pool: snapshot.pool(id).cloned(),
            pool_shares: Vec::new(),
            outside: Vec::new(),
            no_estimate: estimate.as_ref().err().cloned(),
            estimate: estimate.ok(),
            focus,
        })
    }

    /// What it waits for, until when, and what would change that. The work's name goes before it.
    pub(super) fn summary(&self) -> String {
        let outlook = match &self.estimate {
            Some(start) => start.outlook(),
            None if self.focus.is_stuck => "cannot start as things are".into(),
            None => "is waiting".into(),
        };
        format!("{outlook}: {}.", self.message)
    }

    pub(super) fn text(&self) -> String {
        let list =
            |label, items: Vec<String>| if items.is_empty() { String::new() } else { field(label, &some_of(&items)) };
        let place = match self.position {
            Some(position) => format!("position {position} of {}", self.of),
            None if self.never_fits => "not in line, and ahead of nobody".into(),
            None => "not in line yet".into(),
        };
        let queue = if self.queue.is_empty() { String::new() } else { format!(" in queue {}", self.queue) };
        let waited = Span::about(Duration::from_secs(self.waited_seconds));
        let mut text = field("waiting", &format!("for {waited}{queue} ({}): {place}", self.reason));

        let ahead = self.ahead.chunk_by(PartialEq::eq).map(|same| match same.len() {
            1 => same[0].clone(),
            pods => format!("{} ({})", same[0], count(pods, "pod")),
        });
        text += &list("ahead", ahead.collect());
        if !self.focus.is_short {
            text += &field("needs", &self.focus.needs.to_string());
        }
        if self.never_fits {
            return text;
        }
        text.extend(self.focus.usage.as_ref().map(|usage| field("quota", usage)));
        text += &list("flavors", self.flavors_in_focus());
        text += &list("held by", self.holders_in_focus());
        if let Some(pool) = &self.pool {
            let shares = shares(&self.pool_shares);
            text += &field(
                "pool",
                &if shares.is_empty() { pool.to_string() } else { format!("{pool}: {}", some_of(&shares)) },
            );
        }
        text += &list("outside", self.outside.iter().map(ToString::to_string).collect());
        let estimate = self.estimate.as_ref().map(Start::text);
        let none = self.no_estimate.clone().filter(|_| !self.focus.is_stuck);
        text.extend(estimate.or(none).map(|words| field("estimate", &words)));
        text
    }

    /// The queue's usage of each flavor that caps some of what it needs.
    fn flavors_in_focus(&self) -> Vec<String> {
        let words = |flavor: &FlavorShare| {
            let caps = Limits(part_of(&flavor.quota, |key| self.focus.needs.stated(key).is_some()));
            (!caps.0.is_empty()).then(|| format!("{} ({})", flavor.name, caps.usage(&flavor.used)))
        };
        self.flavors.iter().filter_map(words).collect()
    }

    /// Those that hold some of what it needs, the largest first.
    fn holders_in_focus(&self) -> Vec<String> {
        let needs = Limits(self.focus.needs.clone());
        let held = |holder: &Holder| part_of(&holder.charge, |key| needs.0.stated(key).is_some()).without_zeros();
        let mut holders: Vec<_> = self.holders.iter().map(|holder| (&holder.name, held(holder))).collect();
        holders.retain(|(_, held)| !held.is_empty());
        holders.sort_by(|(_, a), (_, b)| needs.dominant_share(b).total_cmp(&needs.dominant_share(a)));
        holders.iter().map(|(name, held)| format!("{name} ({held})")).collect()
    }
}

/// What runs in a queue, by Job, gang or pod, the largest first.
fn holders(index: &Index, usage: &QueueUsage, quota: &Limits) -> Vec<Holder> {
    let (mut by_work, mut counted) = (BTreeMap::<String, Amounts>::new(), HashSet::new());
    for entry in index.pods(&usage.running) {
        // A claim that pods share goes to the last of them.
        by_work.entry(entry.pod.work_name()).or_default().add(&index.refund(entry, |pod| counted.contains(&pod)));
        counted.insert(entry.key);
    }
    let mut holders: Vec<_> =
        by_work.into_iter().map(|(name, charge)| Holder { name, holds: capped(&charge, quota), charge }).collect();
    holders.sort_by(|a, b| quota.dominant_share(&b.holds).total_cmp(&quota.dominant_share(&a.holds)));
    holders
}

fn part_of(amounts: &Amounts, is_wanted: impl Fn(&Key) -> bool) -> Amounts {
    amounts.iter().filter(|(key, _)| is_wanted(key)).map(|(key, quantity)| (key.clone(), quantity)).collect()
}

/// The part of `amounts` that `quota` caps; all of it, if that is nothing.
fn capped(amounts: &Amounts, quota: &Limits) -> Amounts {
    let part = part_of(amounts, |key| quota.0.stated(key).is_some());
    if part.is_empty() { amounts.clone() } else { part }
}

/// A charge without its limits and its count of pods, which only repeat the requests.
fn essentials(cost: &Amounts) -> Amounts {
    let requests = part_of(cost, |key| *key != Key::Pods && !key.as_str().starts_with("limits.")).without_zeros();
    if requests.is_empty() { cost.clone() } else { requests }
}

//! The page of Prometheus metrics. Gauges are read off the index at each scrape, so a deleted node or queue leaves no series.

use std::{
    collections::BTreeMap,
    fmt::Write,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
};

use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::{Metric, Registry},
};

use crate::{
    api::{history::Hours, meta::Id, time::Moment},
    checks::capacity::PoolRoom,
    cluster::{
        hub::Hub,
        metrics::{Counters, Metrics},
        now,
    },
    engine::{Engine, planner::Planner},
    index::Index,
    pressure::tracker::Verdict,
    resources::amounts::Amounts,
    scheduler::{accounts::budget::Balance, reasons::wait::Wait, scope::Scope},
};

type Gauges = Family<Vec<(&'static str, String)>, Gauge<f64, AtomicU64>>;

/// A metric's full name, its type and its help.
pub type Description = (String, &'static str, &'static str);

struct Page {
    registry: Registry,
    described: Vec<Description>,
}

impl Page {
    fn add(&mut self, name: &'static str, kind: &'static str, help: &'static str, metric: impl Metric) {
        self.registry.register(name, help, metric);
        self.described.push((format!("stallgate_{name}{}", if kind == "counter" { "_total" } else { "" }), kind, help));
    }

    fn counters<const N: usize>(&mut self, name: &'static str, help: &'static str, counters: &Counters<N>) {
        self.add(name, "counter", help, counters.family.clone());
    }

    fn gauge(&mut self, name: &'static str, help: &'static str, value: i64) {
        let gauge: Gauge = Gauge::default();
        gauge.set(value);
        self.add(name, "gauge", help, gauge);
    }

    fn gauges(&mut self, name: &'static str, help: &'static str) -> Gauges {
        let family = Gauges::default();
        self.add(name, "gauge", help, family.clone());
        family
    }
}

fn set(family: &Gauges, labels: &[(&'static str, &str)], value: f64) {
    family.get_or_create(&escaped(labels)).set(value);
}

fn escaped(labels: &[(&'static str, &str)]) -> Vec<(&'static str, String)> {
    // Quota keys are users' text, and the encoder writes label values as they are.
    let escaped = |text: &str| {
        text.chars().fold(String::new(), |mut out, c| {
            let _ = if matches!(c, '"' | '\\') {
                write!(out, "\\{c}")
            } else {
                out.write_char(if c.is_control() { ' ' } else { c })
            };
            out
        })
    };
    labels.iter().map(|(name, value)| (*name, escaped(value))).collect()
}

/// A series for each resource in `amounts` or in `also`.
fn set_amounts(family: &Gauges, labels: &[(&'static str, &str)], amounts: &Amounts, also: &Amounts) {
    for (key, _) in amounts.iter().chain(also.iter()) {
        set(family, &[labels, &[("resource", key.as_str())]].concat(), amounts.get(key).as_f64());
    }
}

impl Metrics {
    /// `planner` is the leader's. A follower leaves the fleet and the queues out, so that sums over replicas are right.
    fn page(&self, mut planner: Option<&mut Planner>, ready: bool, expiry: Option<Moment>) -> Page {
        let heads = planner.as_mut().map(|planner| planner.heads()).unwrap_or_default();
        let hours = planner.as_mut().map(|planner| planner.hours(now())).unwrap_or_default();
        let index = planner.as_ref().map(|planner| planner.index().read());
        let index = index.as_deref();
        let mut page = Page { registry: Registry::with_prefix("stallgate"), described: Vec::new() };
        page.gauge("leader", "1 on the replica that holds the lease", index.is_some().into());
        page.gauge("ready", "1 while /readyz succeeds", ready.into());
        page.gauge(
            "certificate_expiry_timestamp_seconds",
            "When the serving certificate expires",
            expiry.map_or(0, Moment::unix_seconds),
        );
        page.counters("reviews", "Requests answered, by route and outcome", &self.reviews);
        page.add(
            "review_duration_seconds",
            "histogram",
            "Time from a request's headers to its answer, by route",
            self.durations.clone(),
        );
        page.counters(
            "rejected_requests",
            "Requests and connections turned away at a limit, by reason",
            &self.rejected,
        );
        page.add(
            "refusals",
            "counter",
            "Pods and Jobs that this replica has refused, by queue",
            self.refusals.total.clone(),
        );
        page.add("connections", "gauge", "Open connections on the TLS port", self.connections.clone());
        page.counters("kubelet_polls", "Polls of kubelets, by outcome", &self.polls);
        page.counters("releases", "Attempts to release a pod, by outcome", &self.releases);
        let of_leader = |gauge: &Gauge| if index.is_some() { gauge.get() } else { 0 };
        page.gauge(
            "release_timeout_seconds",
            "The timeout of the leader's releases. Above 2, something slows the API server's updates of pods",
            of_leader(&self.release_timeout),
        );
        page.gauge(
            "fence_open",
            "1 while the leader's dry run shows that a former leader's release would be let through",
            of_leader(&self.fence_open),
        );
        page.add("wait_seconds", "histogram", "Time from a pod's arrival to its release", self.waits.clone());
        page.counters("taken_back", "Pods taken back, by reason", &self.taken_back);
        page.counters(
            "api_writes",
            "The leader's writes to the API server, by kind and outcome, without the lease's",
            &self.api_writes,
        );
        page.counters("watch_restarts", "Lists and watches that failed, by kind", &self.watch_restarts);
        page.counters("undecodable_objects", "Objects that could not be read, by kind", &self.undecodable);
        let nothing = Index::default();
        fleet(&mut page, index);
        queues(&mut page, index.unwrap_or(&nothing), &heads);
        usage(&mut page, &hours);
        page
    }
}

fn fleet(page: &mut Page, index: Option<&Index>) {
    let states = page.gauges("nodes", "Nodes, by state");
    let pressure = page.gauges("node_pressure_percent", "A node's largest weighted some.avg60");
    let stall = page.gauges("node_stall_percent", "A node's largest full reading that its gate counts");
    let nodes = || index.into_iter().flat_map(|index| index.fleet().nodes());
    page.gauge(
        "nodes_closed",
        "Nodes that carry the NoSchedule taint",
        nodes().filter(|(_, node, _)| node.closing_taint().is_some()).count() as i64,
    );
    page.gauge(
        "nodes_not_linux",
        "Nodes that are Unknown because they do not run Linux",
        nodes().filter(|(_, node, _)| !node.can_have_psi()).count() as i64,
    );
    for verdict in Verdict::ALL.into_iter().filter(|_| index.is_some()) {
        let count = nodes()
            .filter(|(_, node, _)| node.verdict().map_or(Verdict::Unknown, |(verdict, _)| verdict) == verdict)
            .count();
        set(&states, &[("state", verdict.as_str())], count as f64);
    }
    for (name, tracker) in nodes().filter_map(|(name, _, site)| Some((name, site.tracker.as_ref()?))) {
        if let Some(now) = tracker.pressure {
            set(&pressure, &[("node", name)], now.weighted);
            set(&stall, &[("node", name)], tracker.stall);
        }
    }
}

fn queues(page: &mut Page, index: &Index, heads: &BTreeMap<Id, (Moment, Wait)>) {
    let used = page.gauges("queue_used", "What a queue is charged, by resource");
    let quota = page.gauges("queue_quota", "A queue's quota, by resource");
    let guaranteed = page.gauges("queue_guaranteed", "A queue's guarantee, by resource");
    let waiting = page.gauges("queue_waiting_pods", "Pods that wait in a queue");
    let running = page.gauges("queue_running_pods", "Pods that are charged to a queue");
    let head_wait = page.gauges("queue_head_wait_seconds", "How long a queue's next unit has waited");
    let head_reason = page.gauges("queue_head_reason", "1 for the reason why a queue's next unit waits");
    let blocked = page.gauges("queue_blocked", "1 while waiting alone will not start a queue's next unit");
    let pool_capacity = page.gauges("pool_capacity", "A pool's capacity now, by resource");
    let pool_used = page.gauges("pool_used", "What a pool's queues are charged, by resource");
    let (none, now) = (Amounts::default(), now());
    for (id, usage) in index.usages() {
        let queue = index.catalog().queues.get(id);
        if queue.is_none() && (id.name.is_empty() || usage.waiting.is_empty()) {
            continue;
        }
        let (labels, limits) =
            ([("namespace", &*id.namespace), ("queue", &*id.name)], queue.map_or(&none, |queue| &queue.quota.0));
        set_amounts(&used, &labels, &usage.totals.used, limits);
        set_amounts(&quota, &labels, limits, &none);
        set_amounts(&guaranteed, &labels, queue.map_or(&none, |queue| &queue.guarantee.0), &none);
        set(&waiting, &labels, usage.waiting.len() as f64);
        set(&running, &labels, usage.running.len() as f64);
        let head = heads.get(id);
        set(&head_wait, &labels, head.map_or(0.0, |(since, _)| now.since(*since).as_secs_f64()));
        set(&blocked, &labels, head.is_some_and(|(_, wait)| wait.needs_someone()).into());
        if let Some((_, wait)) = head {
            set(&head_reason, &[&labels[..], &[("reason", wait.reason())]].concat(), 1.0);
        }
    }
    for (id, pool) in index.catalog().pools.iter() {
        let room = PoolRoom::with(index, &id.name, pool, index.fleet().of_pool(&id.name));
        let capacity = room.capacity().0;
        set_amounts(&pool_capacity, &[("pool", &id.name)], &capacity, &none);
        set_amounts(&pool_used, &[("pool", &id.name)], &room.totals().used, &capacity);
    }
}

fn usage(page: &mut Page, accounts: &[(Scope, Hours, Vec<Balance>)]) {
    let total: Family<_, Counter<f64, AtomicU64>> = Family::default();
    page.add("queue_resource_hours", "counter", "What a queue has been charged over time, by resource", total.clone());
    let of_queues = [
        page.gauges("queue_budget_hours", "A queue's budget for one period, by resource"),
        page.gauges("queue_budget_spent_hours", "How much of a queue's budget is spent in this period, by resource"),
    ];
    let of_pools = [
        page.gauges("pool_budget_hours", "A pool's budget for one period, by resource"),
        page.gauges("pool_budget_spent_hours", "How much of a pool's budget is spent in this period, by resource"),
    ];
    for (scope, hours, balances) in accounts {
        let (names, [budget, spent]) = match scope {
            Scope::Queue(id) => (vec![("namespace", &*id.namespace), ("queue", &*id.name)], &of_queues),
            Scope::Pool(name) => (vec![("pool", &**name)], &of_pools),
        };
        let labels = |resource| [&names[..], &[("resource", resource)]].concat();
        for (key, hours) in hours.iter().filter(|_| matches!(scope, Scope::Queue(_))) {
            total.get_or_create(&escaped(&labels(key))).inc_by(*hours);
        }
        for Balance { allowance, used } in balances {
            set(budget, &labels(allowance.key.as_str()), allowance.hours.as_f64());
            set(spent, &labels(allowance.key.as_str()), *used);
        }
    }
}

pub fn render(hub: &Hub, ready: bool, expiry: Option<Moment>) -> String {
    let mut engine = hub.leading.load(SeqCst).then(|| hub.engine());
    let page = hub.metrics.page(engine.as_deref_mut().map(Engine::planner_mut), ready, expiry);
    drop(engine);
    let mut text = String::new();
    // Writing to a String cannot fail.
    let _ = encode(&mut text, &page.registry);
    text
}

pub fn describe() -> Vec<Description> {
    Metrics::default().page(None, false, None).described
}

//! One replica of stallgate: the engine, and the decoder that its watches would use.

use std::{rc::Rc, time::Duration};

use serde_json::Value;

use super::cluster::{Change, Cluster};
use crate::{
    api::{kind::Kind, meta::Id, time::Moment, workload::Native},
    engine::{
        Engine, Term,
        request::{Answer, Now, Request, RequestId},
    },
    index::{
        event::Event,
        object::{Decoder, Object},
        shared::SharedIndex,
    },
    scheduler::timing::forecast::Forecast,
    writes::action::Write,
};

/// The clock's resolution.
const TICK: Duration = Duration::from_micros(1);

pub struct Leader {
    engine: Engine,
    decoder: Decoder,
    /// The resourceVersion of the Lease at its takeover.
    term: u64,
    /// The last change, and its record. A deletion that follows brings the same object again.
    last: Option<(Rc<Value>, Object)>,
}

/// On virtual time the two clocks agree.
fn clocks(wall: Moment) -> Now {
    Now { wall, steady: wall.since(Moment::default()) }
}

impl Default for Leader {
    fn default() -> Self {
        let mut engine = Engine::default();
        engine.set_reporting(false);
        Self { engine, decoder: Decoder::default(), term: 0, last: None }
    }
}

impl Leader {
    pub(super) fn index(&self) -> &SharedIndex {
        self.engine.index()
    }

    /// Takes the Lease and lists every kind. From then on the cluster's fence stops all earlier terms, and its webhooks
    /// call this replica.
    pub fn lead(&mut self, cluster: &mut Cluster) {
        let now = clocks(cluster.now);
        self.term = cluster.next_serial();
        let identity = format!("replica-{}", self.term);
        self.engine.follow();
        self.engine.lead(Term { identity: identity.clone(), version: self.term.to_string() }, now);
        cluster.connect(identity, self.index().clone());
        cluster.changes.clear();
        for kind in Kind::all().filter(|kind| *kind != Kind::Pod).chain([Kind::Pod]) {
            self.list(kind, cluster);
        }
        self.engine.set_current(true);
    }

    pub(super) fn serve_workloads(&mut self, native: Option<Native>, now: Moment) {
        self.engine.observe(Event::WorkloadApi(native), clocks(now));
    }

    /// Whether it writes reasons, statuses and node verdicts.
    pub fn set_reporting(&mut self, reporting: bool) {
        self.engine.set_reporting(reporting);
    }

    /// Reads one kind afresh, as after a watch that has lost its place.
    pub fn list(&mut self, kind: Kind, cluster: &Cluster) {
        let now = clocks(cluster.now);
        let objects: Vec<_> = cluster.list(kind, "").iter().map(|it| self.decoder.decode_value(kind, it)).collect();
        if kind != Kind::Pod {
            return self.engine.observe(Event::Listed(kind, objects), now);
        }
        self.engine.observe(Event::PodListBegan, now);
        objects.into_iter().for_each(|object| self.engine.observe(Event::Put(object), now));
        self.engine.observe(Event::PodListEnded, now);
    }

    pub fn observe(&mut self, change: &Change, now: Moment) {
        let known = self.last.take().filter(|(last, _)| Rc::ptr_eq(last, &change.object));
        let object = known.map_or_else(|| self.decoder.decode_value(change.kind, &change.object), |(_, object)| object);
        // Holding on to an object that will change again would cost the cluster a copy of it.
        if change.object["status"]["phase"] == "Succeeded" {
            self.last = Some((change.object.clone(), object.clone()));
        }
        self.engine.observe(if change.deleted { Event::Deleted(object) } else { Event::Put(object) }, clocks(now));
    }

    /// Every request that is due. Each must be answered.
    pub fn step(&mut self, now: Moment) -> Vec<Request> {
        // They are for metrics and logs, and would pile up.
        self.engine.outcomes();
        self.engine.step(clocks(now))
    }

    pub fn answer(&mut self, id: RequestId, answer: Answer, now: Moment) {
        self.engine.answer(id, answer, clocks(now));
    }

    /// The next statuses or reasons that it would write if it were reporting. `None` once they are all up to date.
    pub(super) fn reports(&mut self, now: Moment) -> Option<Vec<Write>> {
        let planner = self.engine.planner_mut();
        planner.statuses(now).or_else(|| Some(planner.reasons(now)).filter(|writes| !writes.is_empty()))
    }

    pub(super) fn expected_start(&mut self, pod: &Id, now: Moment) -> Option<Moment> {
        match self.engine.planner_mut().expected_start(pod, now)? {
            Forecast::Start(at, _) => Some(at),
            _ => None,
        }
    }

    /// What a queue is charged, by quota key.
    pub fn used(&self, queue: &Id) -> Value {
        let used = self.index().read().usage(queue).map(|usage| usage.totals.used.without_zeros());
        serde_json::json!(used.unwrap_or_default())
    }

    /// When to step again, if no event or answer comes first. It is `now` while work is left.
    pub fn wake_at(&self, now: Moment) -> Option<Moment> {
        self.engine.wake_in(clocks(now)).map(|wait| if wait.is_zero() { now } else { now + wait.max(TICK) })
    }
}

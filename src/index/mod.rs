//! What the cluster is: its objects, and the usage and load that follow from them.
//!
//! ```text
//! JSON -> Decoder -> Event -> Index::apply -> pods, usage, gangs, workloads, claims, fleet -> Changes
//! ```
//!
//! Only [`Index::apply`] changes it, and it decides nothing. Usage and load can be rebuilt from one list. What no object
//! records cannot: a release that is on its way, the members that a workload has lost, and the pool of a deleted Queue whose
//! pods do not name it.

pub mod catalog;
mod claims;
pub mod dependencies;
mod devices;
pub mod event;
mod flavors;
pub mod fleet;
pub mod gangs;
mod hierarchy;
pub mod lineage;
pub mod node_group;
pub mod object;
mod objects;
pub mod owners;
pub mod pods;
pub mod records;
pub mod roster;
mod scoreboard;
pub mod shared;
mod standing;
pub mod stints;
mod table;
pub mod timers;
pub mod usage;
mod vacancies;
pub mod view;
pub mod workloads;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use self::{
    catalog::Catalog,
    claims::ClaimUsers,
    dependencies::Dependencies,
    devices::Devices,
    event::{Change, Event},
    fleet::Fleet,
    gangs::{Gang, GangKey},
    hierarchy::Hierarchy,
    pods::{PodKey, Pods},
    stints::Stints,
    timers::Timers,
    usage::Ledger,
    workloads::Workloads,
};
use crate::api::{
    Name,
    meta::Id,
    time::{Moment, Span},
};

#[derive(Debug, Default)]
pub struct Index {
    now: Moment,
    catalog: Catalog,
    fleet: Fleet,
    devices: Devices,
    pods: Pods,
    ledger: Ledger,
    hierarchy: Hierarchy,
    stints: Stints,
    dependencies: Dependencies,
    gangs: BTreeMap<GangKey, Gang>,
    workloads: Workloads,
    claims: HashMap<Id, ClaimUsers>,
    /// What must be worked out again before the event has been applied.
    stale: BTreeSet<Derived>,
    /// What must be worked out again at a later time.
    timers: Timers<Derived>,
    changes: Vec<Change>,
}

/// Something that follows from other records. Each may depend on those before it.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum Derived {
    Pod(PodKey),
    Workload(Id),
    Gang(GangKey),
    Queue(Id),
    Pool(Name),
}

impl Index {
    /// A node with no new reading for `stale_after` is Unknown. `home` is the namespace that stallgate is installed in.
    pub fn new(stale_after: Span, home: &str) -> Self {
        let mut index = Self { fleet: Fleet::new(stale_after), ..Self::default() };
        index.catalog.home = Some(home.into());
        index
    }

    pub fn now(&self) -> Moment {
        self.now
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    /// When time alone will next change something.
    pub fn next_deadline(&self) -> Option<Moment> {
        self.timers.next()
    }

    pub fn apply(&mut self, event: Event, now: Moment) -> Vec<Change> {
        self.now = now;
        match event {
            Event::Put(object) => self.put(object),
            Event::Deleted(object) => self.delete(object),
            Event::Listed(kind, objects) => self.replace(kind, objects),
            Event::ListEnded(kind, listed) => self.keep_only(kind, &listed),
            Event::PodListBegan => self.begin_pod_list(),
            Event::PodListEnded => self.end_pod_list(),
            Event::WorkloadApi(native) => {
                self.catalog.native = native;
                self.stale.extend(self.gangs.keys().cloned().map(Derived::Gang));
            }
            Event::Polled(node, poll) => self.fleet.observe(&self.catalog, &node, poll, now, &mut self.changes),
            Event::Tick => {}
            Event::ReadingsAged => self.fleet.age_readings(now, &mut self.changes),
            Event::TermBegan => {
                self.forget_intents();
                self.fleet.forget_readings();
            }
            Event::Releasing(pods, marks) => {
                for (pod, node, flavor) in pods {
                    self.edit_pod(pod, |entry| {
                        (entry.releasing, entry.expected) = (Some(Box::new(marks)), node);
                        entry.standing.flavor = flavor;
                    });
                }
            }
            Event::Awaited(gang, awaited) => self.await_members(&gang, awaited),
            Event::ReleaseRefused(pod) => self.edit_pod(pod, |entry| entry.releasing = None),
            Event::Expected(pod, node) => self.edit_pod(pod, |entry| entry.expected = Some(node)),
            Event::Stopping(pods, until) => self.set_stopping(pods, until),
            Event::Spared(pods) => self.set_stopping(pods, Moment::default()),
        }
        self.settle();
        std::mem::take(&mut self.changes)
    }

    fn set_stopping(&mut self, pods: Vec<PodKey>, until: Moment) {
        for pod in pods {
            self.edit_pod(pod, |entry| entry.stopping_until = until);
        }
    }

    /// Brings everything derived up to date. Halfway through a list, a gang would seem to have lost members.
    fn settle(&mut self) {
        if self.pods.is_being_listed() {
            return;
        }
        while let Some(due) = self.timers.pop_due(self.now) {
            self.stale.insert(due);
        }
        while let Some(derived) = self.stale.pop_first() {
            match derived {
                Derived::Pod(pod) => self.edit_pod(pod, |_| {}),
                Derived::Workload(id) => self.refresh_workload(&id),
                Derived::Gang(key) => self.refresh_gang(&key),
                Derived::Queue(id) => self.drop_if_unused(&id),
                Derived::Pool(name) => self.refresh_lineages(&name),
            }
        }
        self.fleet.refresh(&mut self.changes);
    }
}

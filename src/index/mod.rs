//! One incremental index of the cluster.
//!
//! ```text
//! JSON -> Decoder -> Object -> Index::put -> books, gangs, claims, fleet -> Agenda
//! ```
//!
//! Usage, order and pool membership can be rebuilt from one list. What the leader has on its way cannot, nor can what no
//! object records: [`Index::setbacks`], a gang's lost and deleted members, and the pool of a deleted Queue whose pods do not
//! name it. Nothing does IO or reads a clock.

pub mod agenda;
pub mod books;
pub mod catalog;
mod changes;
mod claims;
pub mod event;
pub mod fleet;
pub mod gangs;
pub mod object;
pub mod placement;
pub mod pod;
pub mod records;
pub mod room;
mod scoreboard;
pub mod shared;
pub mod standing;
pub mod view;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

pub use self::changes::COMEBACK;

use self::{
    agenda::{Agenda, Subject},
    books::Entry,
    catalog::{Catalog, Record},
    claims::ClaimBook,
    fleet::Fleet,
    gangs::{Gang, GangKey},
    object::Object,
};
use crate::{
    api::{Name, kind::Kind, marks::Requeue, meta::Id, time::Moment, workload::Native},
    quota::account::Account,
};

#[derive(Debug, Default)]
pub struct Index {
    pub now: Moment,
    pub catalog: Catalog,
    pub fleet: Fleet,
    pub agenda: Agenda,
    /// By queue. The pods of a namespace that has no Queue are under an empty name.
    pub accounts: BTreeMap<Id, Account>,
    pub gangs: BTreeMap<GangKey, Gang>,
    /// The queues that name each pool, and deleted ones that still have pods in it.
    pub members: HashMap<Name, BTreeSet<Id>>,
    /// Until when a queue's unused guarantee is kept for a Job that was taken back whole.
    pub comebacks: HashMap<Id, Moment>,
    /// Backoffs of gangs that have no Job to carry the mark.
    pub setbacks: BTreeMap<GangKey, Requeue>,
    /// The counters last sent in each status, in case a write is lost.
    pub totals: HashMap<(Kind, Id), [u64; 2]>,
    pods: HashMap<Name, Box<Entry>>,
    /// Numbers the lists of pods.
    listing: u32,
    has_listed: bool,
    by_namespace: HashMap<Name, HashSet<Name>>,
    by_job: HashMap<Name, BTreeSet<Name>>,
    /// Pods without a node, by name: a Binding may carry no uid.
    unbound: HashMap<Id, Name>,
    claims: HashMap<Id, ClaimBook>,
}

impl Index {
    pub fn pod(&self, uid: &str) -> Option<&Entry> {
        self.pods.get(uid).map(Box::as_ref)
    }

    pub fn pods<'a>(&'a self, uids: impl IntoIterator<Item = &'a Name>) -> impl Iterator<Item = &'a Entry> {
        uids.into_iter().filter_map(|uid| self.pod(uid))
    }

    pub fn unbound_pod(&self, id: &Id) -> Option<&Entry> {
        self.pod(self.unbound.get(id)?)
    }

    pub fn pods_of_job(&self, uid: &str) -> impl Iterator<Item = &Entry> {
        self.pods(self.by_job.get(uid).into_iter().flatten())
    }

    /// An object that cannot be read leaves its last good record in place.
    pub fn put(&mut self, object: Object) {
        if let Some(known) = self.pods.get_mut(&object.uid).filter(|_| object.kind == Kind::Pod) {
            known.listing = self.listing;
        }
        match object.record {
            Ok(Record::Pod(pod)) => self.put_pod(*pod),
            Ok(record) => self.change(object.kind, &object.id, Some(record)),
            Err(_) => {}
        }
    }

    pub fn delete(&mut self, object: &Object) {
        match &object.record {
            Ok(Record::Pod(last)) => {
                // Its last state tells a gang whether it succeeded or was lost.
                self.put_pod((**last).clone());
                self.remove_pod(&object.uid);
            }
            _ if object.kind == Kind::Pod => self.remove_pod(&object.uid),
            _ => self.change(object.kind, &object.id, None),
        }
    }

    /// Swaps in a complete list.
    pub fn replace(&mut self, kind: Kind, objects: Vec<Object>) {
        if kind == Kind::Pod {
            self.begin_pod_list();
            objects.into_iter().for_each(|object| self.put(object));
            return self.end_pod_list();
        }
        let listed: HashSet<&Id> = objects.iter().map(|object| &object.id).collect();
        let nodes = || self.fleet.nodes().map(|(name, ..)| catalog::global(name)).collect();
        let known = if kind == Kind::Node { nodes() } else { self.catalog.ids(kind) };
        known.iter().filter(|id| !listed.contains(id)).for_each(|id| self.change(kind, id, None));
        objects.into_iter().for_each(|object| self.put(object));
    }

    /// Pods are too many to hold twice, so a list of them is put in as it arrives. Nothing may be planned until it has ended.
    pub fn begin_pod_list(&mut self) {
        self.listing = self.listing.wrapping_add(1);
    }

    /// Removes the pods that the list did not have.
    pub fn end_pod_list(&mut self) {
        let gone: BTreeSet<_> = self
            .pods
            .values()
            .filter(|entry| entry.listing != self.listing)
            .map(|entry| entry.pod.uid.clone())
            .collect();
        gone.iter().for_each(|uid| self.remove_pod(uid));
        if !std::mem::replace(&mut self.has_listed, true) {
            self.gangs.values_mut().for_each(Gang::lacks_history);
            self.agenda.gangs.extend(self.gangs.keys().cloned());
        }
    }

    pub fn serve_workloads(&mut self, native: Option<Native>) {
        self.catalog.native = native;
        self.agenda.gangs.extend(self.gangs.keys().cloned());
    }

    /// Brings everything derived up to date. Planning may read the state only after this.
    pub fn settle(&mut self, now: Moment) {
        self.now = now;
        self.agenda.ring(now);
        loop {
            if let Some(uid) = self.agenda.pods.pop_first() {
                self.edit_pod(&uid, |_| {});
            } else if let Some(key) = self.agenda.gangs.pop_first() {
                self.form_gang(&key);
            } else {
                break;
            }
        }
        if std::mem::take(&mut self.fleet.changed) {
            self.agenda.placing.clone().into_iter().for_each(|subject| self.agenda.touch(subject));
        }
    }

    /// Begins a term as leader. What an earlier term had on its way is fenced off, and the list that follows tells its outcome.
    pub fn lead(&mut self) {
        let assumed = self.pods.values().filter(|entry| entry.releasing.is_some() || entry.hold.is_some());
        for uid in assumed.map(|entry| entry.pod.uid.clone()).collect::<BTreeSet<_>>() {
            self.edit_pod(&uid, |entry| (entry.releasing, entry.hold) = (None, None));
        }
        self.totals.clear();
        self.fleet.restart_judging();
        self.agenda.gangs.extend(self.gangs.keys().cloned());
        for (id, account) in &mut self.accounts {
            account.overflowed = 0;
            self.agenda.touch(Subject::Queue(id.clone()));
        }
        self.agenda.jobs.extend(self.catalog.ids(Kind::Job));
        Kind::all().filter(|kind| kind.is_ours()).for_each(|kind| self.report_all(kind));
    }

    /// A follower plans nothing, and a new term starts by looking at everything.
    pub fn follow(&mut self) {
        let agenda = &mut self.agenda;
        [&mut agenda.queues, &mut agenda.heads, &mut agenda.jobs].into_iter().for_each(BTreeSet::clear);
        agenda.pools.clear();
        agenda.overdue.clear();
        agenda.reports.clear();
    }
}

//! The read-only view from which a request is answered.
//!
//! An answer that would rest on something missing from the cache stops with a [`Lookup`]. The caller reads that object live, adds
//! it to [`Fresh`], and asks again.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    api::{Name, kind::Kind, labels::Labels, meta::Id, names, time::Moment},
    frameworks::owner::{Ancestor, OwnerId, is_plain},
    index::{
        Index,
        catalog::{Catalog, Record, Table, global},
        object::Object,
        records::{Enablement, Namespace, PodRecord, Queue},
    },
};

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Lookup {
    /// One object of a kind that we watch, or with an empty name all of a namespace.
    Object(Kind, Id),
    Owner(OwnerId),
}

#[derive(Clone, Debug)]
pub enum Reading {
    Objects(Arc<[Object]>),
    Owner(Arc<Ancestor>),
    /// The owner does not exist, or we may not read it.
    NoOwner,
    Failed,
}

/// What was read live for one request.
#[derive(Debug, Default)]
pub struct Fresh {
    catalog: Catalog,
    pod: Option<Box<PodRecord>>,
    /// Each lookup, and whether it was answered.
    asked: Vec<(Kind, Id, bool)>,
    /// By kind and name.
    pub(super) owners: BTreeMap<(Name, Id), Reading>,
}

impl Fresh {
    pub fn add(&mut self, lookup: Lookup, reading: Reading) {
        match (lookup, reading) {
            (Lookup::Owner(owner), reading) => drop(self.owners.insert((owner.kind, owner.id), reading)),
            (Lookup::Object(kind, id), Reading::Objects(found)) => {
                for object in found.iter() {
                    match object.record.clone() {
                        Ok(Record::Pod(pod)) => self.pod = Some(pod),
                        Ok(record) => drop(self.catalog.swap(object.kind, &object.id, Some(record))),
                        Err(_) => {}
                    }
                }
                self.asked.push((kind, id, true));
            }
            (Lookup::Object(kind, id), _) => self.asked.push((kind, id, false)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// The API server, which can be asked for more.
    Cluster,
    /// A stand-in for it: what the index lacks does not exist.
    Snapshot,
    /// A user's files: they hold part of a cluster at most, and no default has been applied to them.
    Files,
}

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub index: &'a Index,
    pub fresh: &'a Fresh,
    pub source: Source,
    pub now: Moment,
}

pub enum Route<'a> {
    /// The namespace has no Queue.
    Unlimited(Id),
    To(Id, &'a Queue),
    /// The queue does not exist. These do.
    Nowhere(Id, Vec<&'a str>),
}

/// Live reads for one request. Past this, the cache has the last word.
const MOST_LOOKUPS: usize = 8;

impl<'a> View<'a> {
    /// Whether a live read has answered this. Stops for one if none was tried yet.
    fn confirmed(&self, kind: Kind, id: &Id) -> Result<bool, Lookup> {
        // A name is a tenant's text, and is about to become part of a URL.
        let is_askable = self.source == Source::Cluster
            && (is_plain(&id.name) || (id.name.is_empty() && kind == Kind::Queue))
            && (is_plain(&id.namespace) || id.namespace.is_empty());
        match self.fresh.asked.iter().find(|(asked, of, _)| *asked == kind && of == id) {
            Some((.., answered)) => Ok(*answered),
            None if is_askable && self.fresh.asked.len() < MOST_LOOKUPS => Err(Lookup::Object(kind, id.clone())),
            None => Ok(false),
        }
    }

    pub fn find<T>(&self, kind: Kind, id: &Id, table: fn(&Catalog) -> &Table<T>) -> Result<Option<&'a T>, Lookup> {
        match table(&self.index.catalog).get(id) {
            Some(found) => Ok(Some(found)),
            None if kind.is_native() && self.index.catalog.native.is_none() => Ok(None),
            None => self.confirmed(kind, id).map(|_| table(&self.fresh.catalog).get(id)),
        }
    }

    /// Whether the object is known not to exist. Files that hold none of its kind say nothing about that.
    pub fn lacks<T>(&self, kind: Kind, id: &Id, table: fn(&Catalog) -> &Table<T>) -> Result<bool, Lookup> {
        let silent = self.source == Source::Files && table(&self.index.catalog).iter().next().is_none();
        Ok(!silent && self.find(kind, id, table)?.is_none())
    }

    /// Files that hold no Node say nothing about the cluster's.
    pub fn knows_nodes(&self) -> bool {
        self.source != Source::Files || self.index.fleet.nodes().next().is_some()
    }

    /// For a call that only an enabled namespace should cause. If the cache says otherwise it may be behind, and if that cannot
    /// be found out, quota fails closed.
    pub fn selected_namespace(&self, name: &Name) -> Result<(Enablement, Option<&'a Namespace>), Lookup> {
        let cached = self.index.catalog.namespaces.named(name);
        if let Some(namespace) = cached.filter(|namespace| namespace.enablement != Enablement::Off) {
            return Ok((namespace.enablement, Some(namespace)));
        }
        if !self.confirmed(Kind::Namespace, &global(name))? {
            return Ok((if self.source == Source::Cluster { Enablement::On } else { Enablement::Off }, cached));
        }
        let live = self.fresh.catalog.namespaces.named(name);
        Ok((live.map(|namespace| namespace.enablement).unwrap_or_default(), live))
    }

    /// `assigned` is the queue that an earlier phase chose, which the ledger will go by.
    pub fn route(&self, namespace: &Name, labels: &Labels, assigned: Option<&Name>) -> Result<Route<'a>, Lookup> {
        let within = |catalog: &'a Catalog| {
            let id = assigned.map_or_else(|| catalog.route(namespace, labels), |name| Id::new(namespace, name.clone()));
            match catalog.queues.get(&id) {
                Some(queue) => Route::To(id, queue),
                None if catalog.has_queues(namespace) => {
                    Route::Nowhere(id, catalog.queues.within(namespace).map(|(id, _)| &*id.name).collect())
                }
                None => Route::Unlimited(id),
            }
        };
        match within(&self.index.catalog) {
            Route::Nowhere(..) if self.confirmed(Kind::Queue, &Id::new(namespace, Name::default()))? => {
                Ok(within(&self.fresh.catalog))
            }
            Route::Unlimited(id) => {
                let known =
                    self.fresh.catalog.namespaces.named(namespace).or(self.index.catalog.namespaces.named(namespace));
                Ok(match known.and_then(|known| self.index.catalog.default_queue(known)) {
                    Some(queue) if &*id.name == names::DEFAULT_QUEUE => Route::To(id, queue),
                    Some(_) => Route::Nowhere(id, vec![names::DEFAULT_QUEUE]),
                    None => Route::Unlimited(id),
                })
            }
            route => Ok(route),
        }
    }

    /// A pod can be bound before the watch has shown it.
    pub fn unbound_pod(&self, id: &Id, uid: &str) -> Result<Option<&'a PodRecord>, Lookup> {
        match self.index.unbound_pod(id).map(|entry| &entry.pod).filter(|pod| uid.is_empty() || *pod.uid == *uid) {
            Some(pod) => Ok(Some(pod)),
            None => self.confirmed(Kind::Pod, id).map(|_| self.fresh.pod.as_deref()),
        }
    }
}

//! Stores watched objects, and works out what follows from a change to one that is not a pod.

use std::collections::HashSet;

use super::{
    Derived, Index,
    catalog::{Record, global},
    event::Change,
    object::Object,
    pods::PodKey,
    records::{Job, Namespace, Node, Pool, Provenance, Queue},
};
use crate::{
    api::{Name, devices::Aliases, kind::Kind, meta::Id},
    resources::amounts::Key,
};

impl Index {
    pub(super) fn put(&mut self, object: Object) {
        if object.kind == Kind::Pod {
            self.mark_listed(&object.uid);
        }
        match object.record {
            Ok(Record::Pod(pod)) => self.put_pod(*pod),
            Ok(record) => self.store(object.kind, &object.id, Some(record)),
            Err(_) => {}
        }
    }

    pub(super) fn delete(&mut self, object: Object) {
        if object.kind != Kind::Pod {
            return self.store(object.kind, &object.id, None);
        }
        // Its last state tells a gang whether it succeeded or was lost.
        if let Ok(Record::Pod(last)) = object.record {
            self.put_pod(*last);
        }
        self.remove_pod(&object.uid);
    }

    /// Swaps in a complete list.
    pub(super) fn replace(&mut self, kind: Kind, objects: Vec<Object>) {
        if kind == Kind::Pod {
            self.begin_pod_list();
            objects.into_iter().for_each(|object| self.put(object));
            return self.end_pod_list();
        }
        let listed = objects.iter().map(|object| object.id.clone()).collect();
        objects.into_iter().for_each(|object| self.put(object));
        self.keep_only(kind, &listed);
    }

    pub(super) fn keep_only(&mut self, kind: Kind, listed: &HashSet<Id>) {
        let nodes = || self.fleet.nodes().map(|(name, ..)| global(name)).collect();
        let known = if kind == Kind::Node { nodes() } else { self.catalog.ids(kind) };
        for id in known.iter().filter(|id| !listed.contains(id)) {
            self.store(kind, id, None);
        }
    }

    fn store(&mut self, kind: Kind, id: &Id, new: Option<Record>) {
        if kind == Kind::Node {
            return self.store_node(&id.name, if let Some(Record::Node(node)) = new { Some(*node) } else { None });
        }
        if self.catalog.holds(kind, id, new.as_ref()) {
            return;
        }
        let old = self.catalog.swap(kind, id, new.clone());
        self.changes.push(Change::Object(kind, id.clone()));
        macro_rules! both {
            ($variant:ident) => {
                [&old, &new]
                    .map(|record| if let Some(Record::$variant(record)) = record { Some(&**record) } else { None })
            };
        }
        match kind {
            Kind::Namespace => {
                let terms =
                    |it: &Namespace| (it.enablement, it.is_best_effort, self.catalog.default_queue(it).is_some());
                let [old, new] = both!(Namespace).map(|found| found.map(terms));
                if old.unwrap_or_default() != new.unwrap_or_default() {
                    self.reenter_namespace(&id.name);
                }
            }
            Kind::Queue => self.queue_changed(id, both!(Queue)),
            Kind::Pool => self.pool_changed(&id.name, both!(Pool)),
            Kind::Job => self.job_changed(id, both!(Job)),
            Kind::PodGroup => {
                let keys: Vec<_> = self.gangs_named(id).map(|(key, _)| Derived::Gang(key.clone())).collect();
                self.stale.extend(keys);
                self.made_changed(id, both!(PodGroup).map(|group| group.map(|group| &group.provenance)));
            }
            Kind::ResourceClaim => {
                self.recharge_claim(id);
                self.made_changed(id, both!(ResourceClaim).map(|claim| claim.map(|claim| &claim.provenance)));
            }
            Kind::PersistentVolumeClaim => {
                self.changes.extend(self.pods.naming_volume_claim(id).into_iter().map(Change::Pod));
            }
            Kind::PersistentVolume => {
                for claim in both!(PersistentVolume).into_iter().filter_map(|volume| volume?.claim.as_ref()) {
                    self.changes.extend(self.pods.naming_volume_claim(claim).into_iter().map(Change::Pod));
                }
            }
            Kind::DeviceClass => self.classes_changed(),
            Kind::ResourceSlice => self.slice_changed(both!(ResourceSlice)),
            _ => {}
        }
    }

    pub(super) fn store_node(&mut self, name: &Name, mut node: Option<Node>) {
        node.iter_mut().for_each(|node| self.add_devices_to_node(name, node));
        let state = |node: Option<&Node>| node.map(|node| (node.ready, node.is_open()));
        if state(self.fleet.node(name)) != state(node.as_ref()) {
            // A pod that was expected here may not be any more, and a deleted one may never be confirmed as gone.
            let on_it = self.fleet.key(name).and_then(|key| self.fleet.entry(key)).map(|entry| &entry.pods);
            let on_it = self.pods(on_it.into_iter().flatten());
            let affected = on_it.filter(|entry| entry.pod.node.is_none() || entry.pod.deleting().is_some());
            self.reenter(affected.map(|entry| entry.key).collect());
        }
        if self.fleet.node(name).map(|old| &old.labels) != node.as_ref().map(|new| &new.labels) {
            self.reflavor_pods_on(name);
        }
        self.fleet.put(name, node, &mut self.changes);
    }

    fn reenter(&mut self, pods: Vec<PodKey>) {
        self.stale.extend(pods.into_iter().map(Derived::Pod));
    }

    fn reenter_namespace(&mut self, namespace: &Name) {
        self.reenter(self.pods_in(namespace).map(|entry| entry.key).collect());
        let claims: Vec<_> = self.catalog.claims.within(namespace).map(|(id, _)| id.clone()).collect();
        claims.iter().for_each(|id| self.recharge_claim(id));
    }

    fn queue_changed(&mut self, id: &Id, [old, new]: [Option<&Queue>; 2]) {
        if old.map(|old| (&old.uid, &old.spec, &old.broken)) == new.map(|new| (&new.uid, &new.spec, &new.broken)) {
            return;
        }
        if let Some(old) = old.filter(|old| new.is_none_or(|new| new.uid != old.uid)) {
            self.queue_departed(id, old);
        }
        self.set_guarantee(id, new);
        match new {
            Some(new) => self.move_to_pool(id, new.spec.pool.clone()),
            // The pods of a deleted Queue still take its pool's room, so it stays a member until they have ended.
            None => drop(self.stale.insert(Derived::Queue(id.clone()))),
        }
        if old.map(|old| &old.spec.selector) != new.map(|new| &new.spec.selector) {
            self.reenter_namespace(&id.namespace);
        }
        if old.map(|old| old.spec.start_timeout) != new.map(|new| new.spec.start_timeout) {
            self.reenter(self.usage(id).into_iter().flat_map(|usage| &usage.unplaced).copied().collect());
            let gangs = self.pods_in(&id.namespace).filter_map(|entry| entry.standing.gang.as_deref().cloned());
            let gangs: Vec<_> = gangs.map(Derived::Gang).collect();
            self.stale.extend(gangs);
        }
        self.changes.push(Change::QueueSpec(id.clone()));
    }

    fn pool_changed(&mut self, name: &Name, [old, new]: [Option<&Pool>; 2]) {
        if old.and_then(|old| old.spec.namespace_selector.as_ref())
            != new.and_then(|new| new.spec.namespace_selector.as_ref())
        {
            let unqueued = self.usages().filter(|(id, _)| id.name.is_empty()).flat_map(|(_, usage)| &usage.waiting);
            self.reenter(unqueued.map(|(_, pod)| *pod).collect());
        }
        if old.map(|old| (&old.uid, &old.spec, &old.broken)) != new.map(|new| (&new.uid, &new.spec, &new.broken)) {
            self.refresh_lineages(name);
        }
    }

    fn job_changed(&mut self, id: &Id, [old, new]: [Option<&Job>; 2]) {
        self.follow_dependencies(id, [old, new]);
        let [old_marks, new_marks] = [old, new].map(|job| {
            let job = job.filter(|job| job.take_back().is_some())?;
            Some((&job.requeue, &job.requeued, job.suspended))
        });
        for job in [old, new].into_iter().flatten() {
            let Some(workload) = self.workload(&Id::new(&id.namespace, job.uid.clone())) else { continue };
            // Its progress counts toward its gang, and all its pods are in the same one.
            let gang = self.pods(&workload.pods).next().and_then(|entry| entry.standing.gang.as_deref().cloned());
            if old_marks != new_marks {
                self.reenter(workload.pods.iter().copied().collect());
            }
            self.stale.extend(gang.map(Derived::Gang));
        }
    }

    fn made_changed(&mut self, id: &Id, versions: [Option<&Provenance>; 2]) {
        let ours = versions.into_iter().flatten().filter(|made| made.made_for.is_some());
        let jobs = ours.filter_map(|made| Some(Id::new(&id.namespace, made.job.clone()?)));
        self.changes.extend(jobs.map(|job| Change::Object(Kind::Job, job)));
    }

    fn classes_changed(&mut self) {
        self.match_classes_to_drivers();
        let classes = self.catalog.device_classes.iter();
        let pairs = classes
            .filter_map(|(id, class)| Some((Key::of_class(&id.name), class.extended_resource_name.as_deref()?.into())));
        let aliases = Aliases(pairs.collect());
        if aliases != self.catalog.aliases {
            self.catalog.aliases = aliases;
            self.reenter(self.all_pods().map(|entry| entry.key).collect());
            self.catalog.ids(Kind::ResourceClaim).iter().for_each(|id| self.recharge_claim(id));
            self.changes.push(Change::Nodes);
        }
    }
}

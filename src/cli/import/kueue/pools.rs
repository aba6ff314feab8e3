//! Writes the tree as Pools and Queues.
//!
//! A Cohort or a ClusterQueue is a Pool, and a LocalQueue is a Queue in it. Only a Queue has `lendable`,
//! so a ClusterQueue in a cohort that has just one LocalQueue is merged into that Queue.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    flavors,
    kinds::{ClusterQueue, LocalQueue, ResourceQuota},
    read::Setup,
    settings::{Remarks, reclaims},
    tree::Holder,
};
use crate::{
    api::{
        flavor::{Flavor, FlavorQuota},
        names,
    },
    cli::{import::Imported, shared::output::some_of},
    resources::{amounts::Key, limits::Quota, quantity::Quantity},
};

/// A LocalQueue, with its namespace and name.
type Local<'a> = (&'a (String, String), &'a LocalQueue);

struct Writer<'a> {
    setup: &'a Setup,
    tree: &'a [Holder<'a>],
    /// Of each holder.
    flavors: Vec<Vec<Flavor>>,
    /// The roots under which some ClusterQueue reclaims.
    reclaiming: BTreeSet<usize>,
    pool_names: BTreeSet<String>,
    out: &'a mut Imported,
}

pub fn write(setup: &Setup, tree: &[Holder<'_>], out: &mut Imported) {
    let flavors = flavors::choose(setup, tree, &mut out.notes);
    let reclaimers = tree.iter().filter(|holder| holder.parent.is_some() && holder.queue.is_some_and(reclaims));
    let reclaiming = reclaimers.map(|holder| holder.root).collect();
    let pool_names = tree.iter().map(|holder| holder.name.to_owned()).collect();
    let mut writer = Writer { setup, tree, flavors, reclaiming, pool_names, out };

    let mut locals = BTreeMap::<&str, Vec<Local<'_>>>::new();
    for local in &setup.local_queues {
        locals.entry(&local.1.cluster_queue).or_default().push(local);
    }
    for (at, holder) in tree.iter().enumerate() {
        match holder.queue {
            Some(queue) => writer.cluster_queue(at, queue, &locals.remove(holder.name).unwrap_or_default()),
            None => writer.pool(at, holder.name),
        }
    }
    for local in locals.into_values().flatten() {
        let pool = &local.1.cluster_queue;
        let note =
            format!("its ClusterQueue is not in the input, so its work waits until a Pool {pool} exists; add it");
        writer.local_remarks(local).note(note);
        writer.queue(local, json!({"pool": pool}));
    }
    writer.default_queues();
}

impl Writer<'_> {
    fn remarks(&mut self, at: usize) -> Remarks<'_> {
        Remarks { title: self.tree[at].title(), notes: &mut self.out.notes }
    }

    fn local_remarks(&mut self, ((namespace, name), _): Local<'_>) -> Remarks<'_> {
        Remarks { title: format!("LocalQueue {namespace}/{name}"), notes: &mut self.out.notes }
    }

    fn cluster_queue(&mut self, at: usize, queue: &ClusterQueue, locals: &[Local<'_>]) {
        let holder = &self.tree[at];
        let others_reclaim = self.reclaiming.contains(&holder.root);
        let mut remarks = self.remarks(at);
        let mut spec = Value::Object(remarks.queue_settings(queue, locals.len()));
        remarks.left_out(queue);
        if holder.parent.is_some() {
            remarks.reclaiming(queue, others_reclaim);
        }
        if locals.is_empty() {
            remarks.note("no LocalQueue in the input draws on it, so its Pool has no Queue yet; import them together");
        }
        // Kueue counts a request that is left out as zero.
        if self.tree[holder.root].owned.total().keys().any(|key| ["cpu", "memory"].contains(&key.as_str())) {
            spec["allowUnsetRequests"] = json!(true);
        }
        // A Queue can name only the flavors of its pool.
        let can_merge = |parent: &usize| self.flavors[at].is_empty() == self.flavors[*parent].is_empty();
        if let (Some(parent), [only]) = (holder.parent.filter(can_merge), locals) {
            spec["pool"] = json!(self.tree[parent].name);
            self.merge_into(at, &mut spec);
            return self.queue(*only, spec);
        }
        let name = self.pool_name(at);
        self.pool(at, &name);
        spec["pool"] = json!(name);
        for local in locals {
            let mut spec = spec.clone();
            set(&mut spec, "weight", json!(self.local_remarks(*local).weight(local.1.fair_sharing.weight)));
            self.queue(*local, spec);
        }
    }

    /// Cohorts and ClusterQueues are named apart, and Pools are not.
    fn pool_name(&mut self, at: usize) -> String {
        let name = self.tree[at].name;
        if !self.tree.iter().any(|other| other.queue.is_none() && other.name == name) {
            return name.to_owned();
        }
        let free = (2..).map(|n| format!("{name}-{n}")).find(|name| self.pool_names.insert(name.clone()));
        let free = free.unwrap_or_default();
        self.remarks(at).note(format!("a Cohort has the same name, so its Pool is named {free}"));
        free
    }

    fn pool(&mut self, at: usize, name: &str) {
        let holder = &self.tree[at];
        let mut spec = json!({"capacity": self.cap(at)});
        let with_capacity = |flavor: &Flavor| Flavor { capacity: holder.most.of(&flavor.name), ..flavor.clone() };
        set(&mut spec, "flavors", json!(Vec::from_iter(self.flavors[at].iter().map(with_capacity))));
        if self.reclaiming.contains(&holder.root) {
            spec["reclaimAfter"] = json!("0s");
        }
        if let Some(parent) = holder.parent {
            spec["parent"] = json!(self.tree[parent].name);
            let mut guaranteed = without_zeros(holder.owned.total());
            for Flavor { name: flavor, .. } in self.choice_of_flavors(at) {
                let owned = holder.owned.of(flavor).into_iter();
                guaranteed.extend(owned.map(|(resource, quantity)| (in_flavor(&resource, flavor), quantity)));
            }
            set(&mut spec, "guaranteed", json!(guaranteed));
            let mut remarks = self.remarks(at);
            set(&mut spec, "weight", json!(remarks.weight(holder.weight)));
            if holder.quotas().any(|(_, quota)| quota.lending_limit.is_some()) {
                remarks.note(
                    "lendingLimit is left out, since a Pool lends all that is idle; share its guarantee out among its \
                     Queues, and set lendable on those",
                );
            }
        }
        self.out.push("Pool", json!({"name": name}), spec);
    }

    /// Empty if it has only one flavor, since its totals then say it all.
    fn choice_of_flavors(&self, at: usize) -> &[Flavor] {
        if self.flavors[at].len() > 1 { &self.flavors[at] } else { &[] }
    }

    /// Gives a Queue's spec the quota of its ClusterQueue.
    fn merge_into(&mut self, at: usize, spec: &mut Value) {
        let holder = &self.tree[at];
        spec["quota"] = json!(self.cap(at));
        set(spec, "guaranteed", json!(without_zeros(holder.owned.total())));
        let part = |Flavor { name, .. }: &Flavor| FlavorQuota {
            name: name.clone(),
            quota: holder.most.of(name),
            guaranteed: without_zeros(holder.owned.of(name)),
        };
        set(spec, "flavors", json!(Vec::from_iter(self.flavors[at].iter().map(part))));
        set(spec, "weight", json!(self.remarks(at).weight(holder.weight)));

        let key = |flavor: &str, quota: &ResourceQuota| {
            let is_kept = self.choice_of_flavors(at).iter().any(|kept| *kept.name == *flavor);
            if is_kept { in_flavor(&quota.name, flavor) } else { quota.name.clone() }
        };
        let limited = holder.quotas().filter(|(_, quota)| quota.lending_limit.is_some());
        let mut lendable: Quota = limited.map(|(flavor, quota)| (key(flavor, quota), Quantity::ZERO)).collect();
        let mut parts = 0;
        for (flavor, quota) in holder.quotas() {
            if let Some(sum) = lendable.get_mut(&key(flavor, quota)) {
                *sum = sum.plus(quota.lending_limit.unwrap_or(quota.nominal_quota));
                parts += 1;
            }
        }
        if parts > lendable.len() {
            self.remarks(at).note("lendable is the sum of its flavors' lending limits, which one flavor alone may reach; lower it if that matters");
        }
        set(spec, "lendable", json!(lendable));
    }

    /// The most that a holder may use over all flavors. Kueue admits no work that asks for a resource without quota.
    fn cap(&mut self, at: usize) -> Quota {
        let holder = &self.tree[at];
        let mut cap = holder.most.total();
        if holder.queue.is_none() {
            return cap;
        }
        if cap.is_empty() {
            self.remarks(at).note("it has no quota, so it is capped at 0 pods; raise that to let work run");
            return Quota::from([("pods".into(), Quantity::ZERO)]);
        }
        let uncovered = self.tree[holder.root].owned.total().into_keys().filter(|key| !cap.contains_key(key));
        // A cap of zero on cpu or memory would refuse nearly every pod.
        let (devices, others): (Vec<_>, Vec<_>) = uncovered.partition(|key| Key::from(key.as_str()).is_device());
        cap.extend(devices.into_iter().map(|device| (device, Quantity::ZERO)));
        if !others.is_empty() {
            self.remarks(at).note(format!(
                "it has no quota of {}, and may now use what its cohort has; give it a cap of its own",
                some_of(&others)
            ));
        }
        cap
    }

    fn queue(&mut self, local: Local<'_>, mut spec: Value) {
        let ((namespace, name), queue) = local;
        if self.local_remarks(local).is_stopped(queue.stop_policy.as_deref()) {
            spec["state"] = json!("Paused");
        }
        self.out.push("Queue", json!({"name": name, "namespace": namespace}), spec);
    }

    /// Kueue leaves work alone that names no queue. Here it would be refused, in a namespace that has Queues and no default.
    fn default_queues(&mut self) {
        let queues = &self.setup.local_queues;
        let mut open: BTreeSet<_> = queues.keys().map(|(namespace, _)| namespace).collect();
        open.retain(|namespace| !queues.contains_key(&((*namespace).clone(), names::DEFAULT_QUEUE.into())));
        for namespace in &open {
            self.out.push("Queue", json!({"name": names::DEFAULT_QUEUE, "namespace": namespace}), json!({}));
        }
        if !open.is_empty() {
            self.out.notes.push(format!(
                "a Queue named default, with no quota, is added in {}, so that pods that name no queue run as they did; \
                 give it a quota, or take it out where you have one already or want such pods refused",
                some_of(&Vec::from_iter(open))
            ));
        }
    }
}

/// Leaves out a value that says nothing.
fn set(spec: &mut Value, field: &str, value: Value) {
    if ![json!(null), json!([]), json!({})].contains(&value) {
        spec[field] = value;
    }
}

fn in_flavor(resource: &str, flavor: &str) -> String {
    Key::from(resource).in_flavor(flavor).to_string()
}

fn without_zeros(mut quota: Quota) -> Quota {
    quota.retain(|_, quantity| *quantity != Quantity::ZERO);
    quota
}

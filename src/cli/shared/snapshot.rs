//! One namespace in the leader's own index, so that `why`, `release` and `dashboard` reason as the leader does.
//!
//! It is built from what a tenant can list. Pools and nodes are not in it, nor a tenant's DeviceClasses, so where the
//! cause of a wait lies in those, the leader's words are used.

use std::collections::HashMap;

use anyhow::bail;
use serde_json::Value;

use super::{
    connection::{Connection, Failure, escape, unless},
    json::{meta, read},
    target::Target,
};
use crate::{
    api::{Name, kind::Kind, meta::Id, names, pod::Pod},
    cluster::now,
    index::{
        Index,
        books::{Entry, Role},
        object::Decoder,
    },
    plan::{explain, wait::Wait},
    resources::{
        amounts::{CLASS_SUFFIX, Key},
        limits::Limits,
    },
};

pub struct Snapshot {
    pub state: Index,
    pub namespace: Name,
    /// By uid.
    pods: HashMap<Name, Value>,
    /// The pool of each queue that has one.
    pools: HashMap<Id, Name>,
    /// Whether the user may list DeviceClasses.
    sees_classes: bool,
}

/// Why a pod waits.
pub struct Cause {
    pub reason: String,
    pub message: String,
    /// It lies in the namespace, where all of it can be seen.
    pub is_local: bool,
}

/// Replaces what `state` knows of `kind`.
pub fn fill(state: &mut Index, kind: Kind, objects: &[Value]) {
    let mut decoder = Decoder::default();
    state.replace(kind, objects.iter().map(|object| decoder.decode(kind, &object.to_string()).0).collect());
}

impl Snapshot {
    pub async fn load(cluster: &Connection, namespace: &str) -> Result<Self, Failure> {
        let (native, mut state) = (cluster.workload_api().await?, Index::default());
        state.serve_workloads(native);
        let collection =
            |kind: Kind| kind.collection(native, &if kind.is_namespaced() { escape(namespace) } else { String::new() });
        let mut queues = cluster.list(&collection(Kind::Queue)).await?;
        let take_pool =
            |queue: &mut Value| Some((meta(queue).id(), read(&queue.get_mut("spec")?.get_mut("pool")?.take())?));
        let pools = queues.iter_mut().filter_map(take_pool).collect();
        fill(&mut state, Kind::Queue, &queues);

        let own = unless(&[403], cluster.get(&format!("{}/{}", collection(Kind::Namespace), escape(namespace))).await)?;
        let assumed = || serde_json::json!({"metadata": {"name": namespace, "labels": {names::ENABLED: "true"}}});
        fill(&mut state, Kind::Namespace, &[own.unwrap_or_else(assumed)]);
        let groups = native.map(|_| Kind::PodGroup);
        let classes = unless(&[403, 404], cluster.list(&collection(Kind::DeviceClass)).await)?;
        fill(&mut state, Kind::DeviceClass, classes.as_deref().unwrap_or_default());
        for kind in [Kind::ResourceClaim].into_iter().chain(groups) {
            fill(&mut state, kind, &cluster.list_if_allowed(&collection(kind)).await?);
        }
        let (jobs, pods) =
            (cluster.list_if_allowed(&collection(Kind::Job)).await?, cluster.list(&collection(Kind::Pod)).await?);
        state.now = now();
        fill(&mut state, Kind::Job, &jobs);
        fill(&mut state, Kind::Pod, &pods);
        state.settle(state.now);
        let pods = pods.into_iter().map(|pod| (meta(&pod).uid, pod)).collect();
        Ok(Self { state, namespace: namespace.into(), pods, pools, sees_classes: classes.is_some() })
    }

    pub fn object(&self, entry: &Entry) -> &Value {
        self.pods.get(&entry.pod.uid).unwrap_or(&Value::Null)
    }

    pub fn pool(&self, queue: &Id) -> Option<&Name> {
        self.pools.get(queue)
    }

    /// The pods of `target`, oldest first. Only a Job or a PodGroup can exist and have none.
    pub fn pods_of(&self, target: &Target) -> anyhow::Result<Vec<&Entry>> {
        let id = Id::new(&self.namespace, target.name());
        let job = self.state.catalog.jobs.get(&id);
        let belongs = |entry: &&Entry| match target {
            Target::Pod(_) => entry.pod.id == id,
            Target::Job(_) => {
                entry.pod.job().is_some_and(|owner| owner.name == id.name && job.is_none_or(|job| job.uid == owner.uid))
            }
            Target::PodGroup(name) if self.object(entry)["spec"]["schedulingGroup"]["podGroupName"] == **name => true,
            Target::PodGroup(_) | Target::Gang(_) => {
                entry.pod.profile.gang.as_ref().is_some_and(|(gang, _)| *gang == id.name)
            }
            Target::Node(_) => false,
        };
        let mut pods: Vec<_> = self.state.pods(self.pods.keys()).filter(belongs).collect();
        pods.sort_by_key(|entry| entry.arrival_key());
        let exists = match target {
            Target::Job(_) => job.is_some(),
            Target::PodGroup(_) => self.state.catalog.groups.get(&id).is_some(),
            _ => false,
        };
        if pods.is_empty() && !exists {
            bail!("there is no {target} in namespace {}; name another with -n", self.namespace);
        }
        Ok(pods)
    }

    /// Of those of `pods` that wait, the one that is furthest up its line.
    pub fn next_of<'a>(&self, pods: &[&'a Entry]) -> Option<&'a Entry> {
        let waiting = pods.iter().copied().filter(|entry| entry.booking.role == Role::Waiting);
        waiting.min_by_key(|entry| {
            let order = explain::unit_of(&self.state, entry).map(|unit| &unit.order);
            (order.is_none(), order)
        })
    }

    /// Whether the leader may charge more than this snapshot does. Only a DeviceClass says that a class and an extended
    /// resource are the same devices, which matters where the quota and the pods use both kinds of name.
    fn may_undercharge(&self, entry: &Entry) -> bool {
        let (state, id) = (&self.state, &entry.booking.queue);
        let (false, Some(queue), Some(account), Some(unit)) =
            (self.sees_classes, state.catalog.queues.get(id), state.accounts.get(id), explain::unit_of(state, entry))
        else {
            return false;
        };
        let is_class = |key: &Key| key.as_str().ends_with(CLASS_SUFFIX);
        let is_device = |key: &Key| key.as_str().contains('/') && key.implicit_class().is_none();
        let amounts = [&queue.quota.0, &*unit.cost, &account.used];
        let [capped, asked, held]: [Vec<bool>; 3] = amounts
            .map(|amounts| amounts.iter().map(|(key, _)| key).filter(|key| is_device(key)).map(is_class).collect());
        let spellings = [&*capped, &asked, &held].concat();
        !capped.is_empty() && !asked.is_empty() && spellings.contains(&true) && spellings.contains(&false)
    }

    /// `wait` is what this snapshot gives as the cause.
    pub fn cause(&self, entry: &Entry, wait: &Wait) -> Cause {
        let plain = |wait: &Wait, is_local| Cause { reason: wait.reason().into(), message: wait.to_string(), is_local };
        let id = &entry.booking.queue;
        let is_placed = self.pool(id).is_some() || self.state.topology(entry).is_some();
        if !matches!(wait, Wait::Reserved(_) | Wait::NoNode { .. } | Wait::NoDomain { .. }) {
            return plain(wait, true);
        }
        let status = self.state.catalog.queues.get(id).map(|queue| &queue.status);
        let is_head = || {
            let first = self.state.accounts.get(id)?.units().next()?;
            first
                .members
                .contains(&entry.pod.uid)
                .then_some(status?.head.as_ref()?)
                .filter(|head| head.name == explain::work_name(entry))
        };
        let pod: Pod = read(self.object(entry)).unwrap_or_default();
        let told = pod.status.conditions.of(names::ADMITTED_CONDITION).filter(|condition| condition.status == "False");
        let lead_in = format!("in queue {}: ", id.name);
        let told = told
            .map(|told| (&*told.reason, told.message.split_once(&lead_in).map_or(&*told.message, |(_, rest)| rest)));
        let is_free = !self.may_undercharge(entry);
        // Where the quota is known to be free, a leader that blames it has not caught up.
        let said = [is_head().map(|head| (&*head.reason, &*head.message)), told]
            .into_iter()
            .flatten()
            .find(|(reason, _)| !is_free || *reason != "Quota");
        let pool_full = || {
            let short = Limits(status?.pool_free.clone()?).shortfall(&explain::unit_of(&self.state, entry)?.cost)?;
            Some(Wait::PoolFull { pool: self.pool(id)?.clone(), short, closed_nodes: 0 })
        };
        match (said, pool_full()) {
            _ if is_free && !is_placed && matches!(wait, Wait::Reserved(Some(_))) => plain(wait, true),
            (Some((reason, message)), _) => Cause { reason: reason.into(), message: message.into(), is_local: false },
            (None, Some(wait)) => plain(&wait, false),
            (None, None) => Cause {
                reason: "Pending".into(),
                message: if is_free {
                    "it fits the quota, and the leader has not said what else it lacks; if this lasts, run `stallgate doctor`"
                } else {
                    "its charge depends on DeviceClasses, which you may not list, and the leader has not said why it waits"
                }
                .into(),
                is_local: false,
            },
        }
    }
}

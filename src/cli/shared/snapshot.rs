//! One namespace in the leader's own index, so that `why`, `release` and `dashboard` reason as the leader does.
//!
//! It is built from what a tenant can list. Pools and nodes are not in it, nor a tenant's DeviceClasses, so where the
//! cause of a wait lies in those, the leader's words are used.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use anyhow::bail;
use serde_json::Value;

use super::{
    clock::now,
    connection::{Connection, Failure, escape, unless},
    json::{each, meta, read},
    target::Target,
};
use crate::{
    api::{Name, kind::Kind, meta::Id, names, pod::Pod, queue::Basis, time::Moment},
    index::{
        Index,
        event::Event,
        object::Decoder,
        pods::{Entry, Role},
    },
    resources::{
        amounts::{CLASS_SUFFIX, Key},
        limits::Limits,
    },
    scheduler::{
        Scheduler,
        reasons::wait::{NEVER_FITS, Wait, blames_the_release},
        scope::Scope,
        timing::forecast::Forecast,
        unit::{Topology, Unit},
    },
};

pub struct Snapshot {
    pub index: Index,
    /// It keeps what it has worked out for one question, for the next.
    scheduler: RefCell<Scheduler>,
    pub namespace: Name,
    /// By uid.
    pods: HashMap<Name, Value>,
    /// By uid, the CronJob of each Job that has one.
    cron_jobs: HashMap<Name, Name>,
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

/// Replaces what `index` knows of `kind`.
pub fn fill(index: &mut Index, kind: Kind, objects: &[Value]) {
    let mut decoder = Decoder::default();
    let objects = objects.iter().map(|object| decoder.decode(kind, &object.to_string()).0).collect();
    index.apply(Event::Listed(kind, objects), now());
}

/// For a user who may not list them. If one is missing, the leader says so.
fn assumed_volume_claims(index: &Index) -> Vec<Value> {
    let named = index.all_pods().flat_map(|entry| {
        entry.pod.details().volume_claims.iter().map(|name| Id::new(&entry.pod.id.namespace, name.clone()))
    });
    let claim = |id: Id| serde_json::json!({"metadata": {"namespace": id.namespace, "name": id.name}});
    named.collect::<BTreeSet<_>>().into_iter().map(claim).collect()
}

impl Snapshot {
    pub async fn load(cluster: &Connection, namespace: &str) -> Result<Self, Failure> {
        let (native, mut index) = (cluster.workload_api().await?, Index::default());
        index.apply(Event::WorkloadApi(native), now());
        let collection =
            |kind: Kind| kind.collection(native, &if kind.is_namespaced() { escape(namespace) } else { String::new() });
        fill(&mut index, Kind::Queue, &cluster.list(&collection(Kind::Queue)).await?);

        let own = unless(&[403], cluster.get(&format!("{}/{}", collection(Kind::Namespace), escape(namespace))).await)?;
        let assumed = || serde_json::json!({"metadata": {"name": namespace, "labels": {names::ENABLED: "true"}}});
        fill(&mut index, Kind::Namespace, &[own.unwrap_or_else(assumed)]);
        let groups = native.map(|_| Kind::PodGroup);
        let classes = unless(&[403, 404], cluster.list(&collection(Kind::DeviceClass)).await)?;
        fill(&mut index, Kind::DeviceClass, classes.as_deref().unwrap_or_default());
        for kind in [Kind::ResourceClaim].into_iter().chain(groups) {
            fill(&mut index, kind, &cluster.list_if_allowed(&collection(kind)).await?);
        }
        let (jobs, pods) =
            (cluster.list_if_allowed(&collection(Kind::Job)).await?, cluster.list(&collection(Kind::Pod)).await?);
        fill(&mut index, Kind::Job, &jobs);
        fill(&mut index, Kind::Pod, &pods);
        let volumes = unless(&[403], cluster.list(&collection(Kind::PersistentVolumeClaim)).await)?;
        let volumes = volumes.unwrap_or_else(|| assumed_volume_claims(&index));
        fill(&mut index, Kind::PersistentVolumeClaim, &volumes);
        let scheduler = RefCell::new(Scheduler::for_questions(&index));
        let pods = pods.into_iter().map(|pod| (meta(&pod).uid, pod)).collect();
        let cron_job = |job: &Value| {
            let job = meta(job);
            let owner = job.controller().filter(|owner| &*owner.kind == Kind::CronJob.name())?;
            Some((job.uid.clone(), owner.name.clone()))
        };
        let cron_jobs = jobs.iter().filter_map(cron_job).collect();
        Ok(Self { index, scheduler, namespace: namespace.into(), pods, cron_jobs, sees_classes: classes.is_some() })
    }

    pub fn object(&self, entry: &Entry) -> &Value {
        self.pods.get(&entry.pod.uid).unwrap_or(&Value::Null)
    }

    pub fn pool(&self, queue: &Id) -> Option<&Name> {
        self.index.catalog().queues.get(queue)?.spec.pool.as_ref()
    }

    /// The units of a queue, the next first.
    pub fn line(&self, queue: &Id) -> Vec<Arc<Unit>> {
        self.scheduler.borrow().backlog().lines(queue).into_iter().flat_map(|lines| lines.units()).cloned().collect()
    }

    /// Whether it would not fit even with nothing else running. Of a pool and its nodes, only the leader can tell that.
    pub fn never_fits(&self, unit: &Unit) -> bool {
        let Some((queue, first)) = self.index.catalog().queues.get(&unit.queue).zip(unit.first(&self.index)) else {
            return false;
        };
        let mut conditions = each(&self.object(first)["status"]["conditions"]);
        !queue.quota.admits(&unit.cost)
            || conditions.any(|it| it["type"] == names::ADMITTED_CONDITION && it["reason"] == NEVER_FITS)
            || queue.status.forecasts.iter().any(|it| it.never_fits && it.pod == *first.pod.id.name)
    }

    /// The unit with which the pod stands in line.
    pub fn unit_of(&self, entry: &Entry) -> Option<Arc<Unit>> {
        self.scheduler.borrow().backlog().unit_of(entry).cloned()
    }

    /// Whether the pod is in a gang that has too few members to stand in line.
    pub fn is_in_incomplete_gang(&self, entry: &Entry) -> bool {
        self.scheduler.borrow().backlog().gang_lacks(entry) > 0
    }

    /// What holds the pod up, as far as its own queue tells.
    pub fn wait(&self, entry: &Entry) -> Wait {
        self.scheduler.borrow_mut().wait_within(&self.index, entry, &Scope::Queue(entry.standing.queue.clone()))
    }

    /// When the unit will have its quota.
    pub fn forecast(&self, unit: &Unit) -> Forecast {
        self.scheduler.borrow_mut().forecast_within(&self.index, unit, &Scope::Queue(unit.queue.clone()), false)
    }

    /// When a charged pod is expected to have ended.
    pub fn end_of(&self, entry: &Entry) -> Option<(Moment, Basis)> {
        self.scheduler.borrow_mut().timing.end_of(&self.index, entry)
    }

    /// How long a unit that waits is expected to run.
    pub fn length_of(&self, unit: &Unit) -> Option<Duration> {
        self.scheduler.borrow_mut().timing.length_of(&self.index, unit).map(|(length, _)| length)
    }

    /// Whether the pod also needs room in a pool or a topology domain, which a snapshot does not have.
    pub fn is_placed(&self, entry: &Entry) -> bool {
        self.pool(&entry.standing.queue).is_some() || Topology::of(&self.index, entry).is_some()
    }

    /// The pods of `target`, oldest first. It fails if there are none, unless the target may exist all the same.
    pub fn pods_of(&self, target: &Target) -> anyhow::Result<Vec<&Entry>> {
        let id = Id::new(&self.namespace, target.name());
        let job = self.index.catalog().jobs.get(&id);
        let belongs = |entry: &&Entry| match target {
            Target::Pod(_) => entry.pod.id == id,
            Target::Job(_) => {
                entry.pod.job().is_some_and(|owner| owner.name == id.name && job.is_none_or(|job| job.uid == owner.uid))
            }
            Target::CronJob(_) => entry.pod.job().is_some_and(|job| self.cron_jobs.get(&job.uid) == Some(&id.name)),
            Target::Deployment(name) => entry.pod.profile.workload.as_deref() == Some(&format!("deployment/{name}")),
            Target::StatefulSet(_) => entry
                .pod
                .profile
                .owner
                .as_ref()
                .is_some_and(|it| &*it.kind == Kind::StatefulSet.name() && it.name == id.name),
            Target::PodGroup(name) if self.object(entry)["spec"]["schedulingGroup"]["podGroupName"] == **name => true,
            Target::PodGroup(_) | Target::Gang(_) => {
                entry.pod.profile.gang.as_ref().is_some_and(|(gang, _)| *gang == id.name)
            }
            Target::Framework(framework, name) => match &entry.pod.profile.owned_by {
                Some(owners) => owners.split(',').any(|owner| owner == framework.title(name)),
                // Its owners are unread, or it is from before its namespace was enabled.
                None => framework.named_in(&entry.pod) == Some(name),
            },
            Target::Node(_) => false,
        };
        let mut pods: Vec<_> = self.index.all_pods().filter(belongs).collect();
        pods.sort_by_key(|entry| entry.arrival_key());
        let exists = match target {
            Target::Job(_) => job.is_some(),
            Target::PodGroup(_) => self.index.catalog().groups.get(&id).is_some(),
            Target::Framework(..) => true,
            _ => target.app_kind().is_some(),
        };
        if pods.is_empty() && !exists {
            bail!("there is no {target} in namespace {}; name another with -n", self.namespace);
        }
        Ok(pods)
    }

    /// Of those of `pods` that wait, the one that is furthest up its line.
    pub fn next_of<'a>(&self, pods: &[&'a Entry]) -> Option<&'a Entry> {
        let waiting = pods.iter().copied().filter(|entry| entry.standing.role == Role::Waiting);
        waiting.min_by_key(|entry| {
            let order = self.unit_of(entry).map(|unit| unit.order.clone());
            (order.is_none(), order)
        })
    }

    /// Whether the leader may charge more than this snapshot does. Only a DeviceClass says that a class and an extended
    /// resource are the same devices, which matters where the quota and the pods use both kinds of name.
    fn may_undercharge(&self, entry: &Entry) -> bool {
        let (index, id) = (&self.index, &entry.standing.queue);
        let (false, Some(queue), Some(usage), Some(unit)) =
            (self.sees_classes, index.catalog().queues.get(id), index.usage(id), self.unit_of(entry))
        else {
            return false;
        };
        let is_class = |key: &Key| key.as_str().ends_with(CLASS_SUFFIX);
        let is_device = |key: &Key| key.as_str().contains('/') && key.implicit_class().is_none();
        let amounts = [&queue.quota.0, &*unit.cost, &usage.totals.used];
        let [capped, asked, held]: [Vec<bool>; 3] = amounts
            .map(|amounts| amounts.iter().map(|(key, _)| key).filter(|key| is_device(key)).map(is_class).collect());
        let spellings = [&*capped, &asked, &held].concat();
        !capped.is_empty() && !asked.is_empty() && spellings.contains(&true) && spellings.contains(&false)
    }

    /// `wait` is what this snapshot gives as the cause.
    pub fn cause(&self, entry: &Entry, wait: &Wait) -> Cause {
        let plain = |wait: &Wait, is_local| Cause { reason: wait.reason().into(), message: wait.to_string(), is_local };
        let (id, is_placed) = (&entry.standing.queue, self.is_placed(entry));
        if !matches!(wait, Wait::Reserved(_) | Wait::NoNode { .. } | Wait::NoDomain { .. } | Wait::WouldPreempt) {
            return plain(wait, true);
        }
        let status = self.index.catalog().queues.get(id).map(|queue| &queue.status);
        let is_head = || {
            let (line, is_its) = (self.line(id), |unit: &Arc<Unit>| unit.members().any(|member| *member == entry.key));
            let is_first = line.iter().find(|unit| is_its(unit) || !self.never_fits(unit)).is_some_and(is_its);
            status?.head.as_ref().filter(|head| is_first && head.name == entry.pod.work_name())
        };
        let pod: Pod = read(self.object(entry)).unwrap_or_default();
        let told = pod.status.conditions.of(names::ADMITTED_CONDITION).filter(|condition| condition.status == "False");
        let lead_in = format!("in queue {}: ", id.name);
        let told = told
            .map(|told| (&*told.reason, told.message.split_once(&lead_in).map_or(&*told.message, |(_, rest)| rest)))
            .map(|(reason, message)| (reason, Forecast::cut_from(message)));
        let is_free = !self.may_undercharge(entry);
        // Where the quota is known to be free, a leader that blames it has not caught up.
        let said = [is_head().map(|head| (&*head.reason, &*head.message)), told]
            .into_iter()
            .flatten()
            .find(|(reason, _)| !is_free || *reason != "Quota");
        let pool_full = || {
            let short = Limits(status?.pool_free.clone()?).shortfall(&self.unit_of(entry)?.cost)?;
            Some(Wait::PoolFull { pool: self.pool(id)?.clone(), short, closed_nodes: 0, outside: None })
        };
        let is_stopped = said.is_some_and(|(reason, _)| blames_the_release(reason));
        match (said, pool_full()) {
            _ if is_free && !is_placed && matches!(wait, Wait::Reserved(Some(_))) && !is_stopped => plain(wait, true),
            (Some((reason, message)), _) => Cause { reason: reason.into(), message: message.into(), is_local: false },
            (None, Some(wait)) => plain(&wait, false),
            (None, None) => Cause {
                reason: "Pending".into(),
                message: if is_free {
                    "it fits its quota, and stallgate takes a few seconds to say what else it lacks; if this lasts, run `stallgate doctor`"
                } else {
                    "its charge depends on DeviceClasses, which you may not list, and stallgate has not said yet why it waits"
                }
                .into(),
                is_local: false,
            },
        }
    }
}

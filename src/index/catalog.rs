//! The watched objects by name, other than pods and nodes.

use std::sync::{Arc, LazyLock};

pub use super::table::{Table, global};
use crate::{
    api::{
        Name,
        devices::Aliases,
        kind::Kind,
        labels::Labelled,
        limit_range::LimitRange,
        meta::Id,
        names,
        pod::{NodeTerms, Pod},
        pressure_policy::{PressurePolicySpec, PressurePolicyStatus},
        workload::{Native, Templates},
    },
    index::records::{
        App, Claim, ClaimTemplate, Custom, DeviceClass, DisruptionBudget, Enablement, Existence, Group, Job, Namespace,
        Node, PodRecord, Pool, PriorityClass, Queue, ResourceQuota, Slice, Volume, VolumeClaim, WorkloadPolicy,
    },
};

macro_rules! catalog {
    ($($kind:ident => $table:ident: $record:ty,)*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub enum Record {
            Pod(Box<PodRecord>),
            Node(Box<Node>),
            $($kind(Box<$record>),)*
        }

        #[derive(Debug, Default)]
        pub struct Catalog {
            /// The served version of the workload API.
            pub native: Option<Native>,
            pub aliases: Aliases,
            /// The namespace that stallgate is installed in, if it is not the usual one.
            pub(super) home: Option<Name>,
            $(pub $table: Table<$record>,)*
        }

        impl Catalog {
            /// Stores or removes a record, and gives the one before.
            pub(super) fn swap(&mut self, kind: Kind, id: &Id, record: Option<Record>) -> Option<Record> {
                match (kind, record) {
                    $((Kind::$kind, None) => self.$table.remove(id).map(Record::$kind),)*
                    $((_, Some(Record::$kind(record))) => self.$table.insert(id, record).map(Record::$kind),)*
                    _ => None,
                }
            }

            /// Whether this is what is stored already.
            pub(super) fn holds(&self, kind: Kind, id: &Id, record: Option<&Record>) -> bool {
                match (kind, record) {
                    $((Kind::$kind, None) => self.$table.get(id).is_none(),)*
                    $((_, Some(Record::$kind(record))) => self.$table.get(id) == Some(record),)*
                    _ => false,
                }
            }

            pub fn ids(&self, kind: Kind) -> Vec<Id> {
                match kind {
                    $(Kind::$kind => self.$table.iter().map(|(id, _)| id.clone()).collect(),)*
                    Kind::Pod | Kind::Node => Vec::new(),
                }
            }
        }
    };
}

catalog! {
    Namespace => namespaces: Namespace,
    Job => jobs: Job,
    Queue => queues: Queue,
    Pool => pools: Pool,
    PressurePolicy => pressure_policies: Custom<PressurePolicySpec, PressurePolicyStatus>,
    WorkloadPolicy => workload_policies: WorkloadPolicy,
    PodGroup => groups: Group,
    Workload => workloads: Templates,
    PriorityClass => priority_classes: PriorityClass,
    ResourceClaim => claims: Claim,
    ResourceClaimTemplate => claim_templates: ClaimTemplate,
    DeviceClass => device_classes: DeviceClass,
    LimitRange => limit_ranges: LimitRange,
    ResourceQuota => resource_quotas: ResourceQuota,
    PodDisruptionBudget => disruption_budgets: DisruptionBudget,
    PersistentVolumeClaim => volume_claims: VolumeClaim,
    PersistentVolume => volumes: Volume,
    DaemonSet => daemon_sets: Existence,
    Deployment => deployments: App,
    StatefulSet => stateful_sets: App,
    CronJob => cron_jobs: App,
    ResourceSlice => slices: Slice,
}

/// The queue of a pod with these labels: the first whose selector matches, else the one it names, else `default`.
pub fn route_among<'a>(
    mut queues: impl Iterator<Item = (&'a Id, &'a Queue)>,
    namespace: &Name,
    labels: &impl Labelled,
) -> Id {
    let selects = |queue: &Queue| queue.spec.selector.as_ref().is_some_and(|selector| selector.matches(labels));
    let named = || labels.label(names::QUEUE).filter(|name| !name.is_empty()).cloned();
    match queues.find(|(_, queue)| selects(queue)) {
        Some((id, _)) => id.clone(),
        None => Id::new(namespace, named().unwrap_or_else(|| names::DEFAULT_QUEUE.into())),
    }
}

impl Catalog {
    pub fn enablement(&self, namespace: &Name) -> Enablement {
        self.namespaces.named(namespace).map(|found| found.enablement).unwrap_or_default()
    }

    pub fn is_best_effort(&self, namespace: &Name) -> bool {
        self.namespaces.named(namespace).is_some_and(|found| found.is_best_effort)
    }

    /// Whether the namespace is Kubernetes' own or ours, and so no tenant's.
    pub fn is_system(&self, namespace: &str) -> bool {
        namespace == names::KUBE_SYSTEM || namespace == self.home.as_deref().unwrap_or(names::DEFAULT_NAMESPACE)
    }

    /// For each of the pod's volumes that only some nodes can reach, those nodes.
    pub fn volume_nodes(&self, pod: &PodRecord) -> Box<[Arc<NodeTerms>]> {
        let nodes_of = |claim: &Name| {
            let volume = self.volume_claims.get(&Id::new(&pod.id.namespace, claim.clone()))?.volume.as_ref()?;
            self.volumes.named(volume)?.nodes.clone()
        };
        pod.details().volume_claims.iter().filter_map(nodes_of).collect()
    }

    pub fn route(&self, namespace: &Name, labels: &impl Labelled) -> Id {
        route_among(self.queues.within(namespace), namespace, labels)
    }

    /// The Queue that the namespace gets while it has none: that of the first Pool by name that selects it.
    pub fn default_queue(&self, namespace: &Namespace) -> Option<&Queue> {
        self.pools.iter().find_map(|(_, pool)| pool.queue_for(namespace))
    }

    /// The first policy by name that selects the node, or the defaults.
    pub fn pressure_policy(&self, node: &Node) -> (Option<&Id>, &PressurePolicySpec) {
        static DEFAULTS: LazyLock<PressurePolicySpec> = LazyLock::new(PressurePolicySpec::default);
        let mut usable = self.pressure_policies.iter().filter(|(_, policy)| policy.broken.is_none());
        let found = usable.find(|(_, policy)| policy.spec.node_selector.0.matches(&node.labels));
        found.map_or((None, &*DEFAULTS), |(id, policy)| (Some(id), &policy.spec))
    }

    pub fn has_queues(&self, namespace: &Name) -> bool {
        self.queues.within(namespace).next().is_some()
    }

    pub fn pool_of(&self, queue: &Queue) -> Option<&Pool> {
        self.pools.named(queue.spec.pool.as_ref()?)
    }

    /// The PodGroup that the pod or template names, and that name.
    pub fn group_of<'p>(&self, namespace: &Name, pod: &'p Pod) -> Option<(&'p Name, &Group)> {
        let name = pod.group_name()?;
        Some((name, self.groups.get(&Id::new(namespace, name.clone()))?))
    }

    /// The Job that controls the pod. Names are reused, so the uid must match.
    pub fn job_of(&self, pod: &PodRecord) -> Option<&Job> {
        let owner = pod.job()?;
        self.jobs.get(&Id::new(&pod.id.namespace, owner.name.clone())).filter(|job| job.uid == owner.uid)
    }
}

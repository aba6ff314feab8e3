//! The kinds that we watch, and where the API serves them.

use crate::api::{
    meta::Id,
    names,
    workload::{self, Native},
};

#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Kind {
    Pod,
    Node,
    Namespace,
    Job,
    Queue,
    Pool,
    PressurePolicy,
    WorkloadPolicy,
    PodGroup,
    Workload,
    PriorityClass,
    ResourceClaim,
    ResourceClaimTemplate,
    DeviceClass,
    LimitRange,
    ResourceQuota,
    PodDisruptionBudget,
    PersistentVolumeClaim,
    DaemonSet,
    PersistentVolume,
    Deployment,
    StatefulSet,
    CronJob,
    ResourceSlice,
}

const DRA: &str = "resource.k8s.io/v1";
/// Kind, its name, its plural and its API version, in the order of the enum. The workload API's version is discovered.
const KINDS: [(Kind, &str, &str, &str); 24] = [
    (Kind::Pod, "Pod", "pods", "v1"),
    (Kind::Node, "Node", "nodes", "v1"),
    (Kind::Namespace, "Namespace", "namespaces", "v1"),
    (Kind::Job, "Job", "jobs", "batch/v1"),
    (Kind::Queue, "Queue", "queues", names::API_VERSION),
    (Kind::Pool, "Pool", "pools", names::API_VERSION),
    (Kind::PressurePolicy, "PressurePolicy", "pressurepolicies", names::API_VERSION),
    (Kind::WorkloadPolicy, "WorkloadPolicy", "workloadpolicies", names::API_VERSION),
    (Kind::PodGroup, "PodGroup", "podgroups", workload::GROUP),
    (Kind::Workload, "Workload", "workloads", workload::GROUP),
    (Kind::PriorityClass, "PriorityClass", "priorityclasses", "scheduling.k8s.io/v1"),
    (Kind::ResourceClaim, "ResourceClaim", "resourceclaims", DRA),
    (Kind::ResourceClaimTemplate, "ResourceClaimTemplate", "resourceclaimtemplates", DRA),
    (Kind::DeviceClass, "DeviceClass", "deviceclasses", DRA),
    (Kind::LimitRange, "LimitRange", "limitranges", "v1"),
    (Kind::ResourceQuota, "ResourceQuota", "resourcequotas", "v1"),
    (Kind::PodDisruptionBudget, "PodDisruptionBudget", "poddisruptionbudgets", "policy/v1"),
    (Kind::PersistentVolumeClaim, "PersistentVolumeClaim", "persistentvolumeclaims", "v1"),
    (Kind::DaemonSet, "DaemonSet", "daemonsets", "apps/v1"),
    (Kind::PersistentVolume, "PersistentVolume", "persistentvolumes", "v1"),
    (Kind::Deployment, "Deployment", "deployments", "apps/v1"),
    (Kind::StatefulSet, "StatefulSet", "statefulsets", "apps/v1"),
    (Kind::CronJob, "CronJob", "cronjobs", "batch/v1"),
    (Kind::ResourceSlice, "ResourceSlice", "resourceslices", DRA),
];

impl Kind {
    pub fn all() -> impl Iterator<Item = Self> {
        KINDS.iter().map(|row| row.0)
    }

    /// Other projects have kinds called Job, Queue, PodGroup and Workload too, so the group must match.
    pub fn find(group: &str, name: &str) -> Option<Self> {
        Self::all().find(|kind| kind.name() == name && kind.group() == group)
    }

    pub fn name(self) -> &'static str {
        KINDS[self as usize].1
    }

    pub fn plural(self) -> &'static str {
        KINDS[self as usize].2
    }

    fn group(self) -> &'static str {
        KINDS[self as usize].3.split('/').next().filter(|group| *group != "v1").unwrap_or_default()
    }

    pub fn is_ours(self) -> bool {
        KINDS[self as usize].3 == names::API_VERSION
    }

    pub fn is_native(self) -> bool {
        matches!(self, Self::PodGroup | Self::Workload)
    }

    /// A cluster may serve neither this nor a stand-in, and then has no such objects.
    pub fn is_optional(self) -> bool {
        self.is_native() || KINDS[self as usize].3 == DRA
    }

    pub fn is_namespaced(self) -> bool {
        use Kind::*;
        !matches!(
            self,
            Node | Namespace
                | Pool
                | PressurePolicy
                | WorkloadPolicy
                | PriorityClass
                | DeviceClass
                | PersistentVolume
                | ResourceSlice
        )
    }

    pub fn api_version(self, native: Option<Native>) -> String {
        let base = KINDS[self as usize].3;
        if self.is_native() {
            format!("{base}/{}", native.unwrap_or(Native::V1beta1).version())
        } else {
            base.to_owned()
        }
    }

    /// The path of the collection; an empty `namespace` means all.
    pub fn collection(self, native: Option<Native>, namespace: &str) -> String {
        let root = if self.group().is_empty() { "api" } else { "apis" };
        let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
        format!("/{root}/{}{scope}/{}", self.api_version(native), self.plural())
    }

    pub fn path(self, native: Option<Native>, id: &Id) -> String {
        format!("{}/{}", self.collection(native, &id.namespace), id.name)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_table_is_in_the_order_of_the_enum() {
        assert!(
            super::Kind::all()
                .enumerate()
                .all(|(index, kind)| kind as usize == index && kind.name() == format!("{kind:?}"))
        );
    }
}

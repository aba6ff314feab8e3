//! The table of frameworks. A row with a kind also needs `get` on that kind in the chart's ClusterRole.

use std::hash::{Hash, Hasher};

use serde_json::Value;

use super::{argo, jobset, kubeflow, layout::Group, lws, ray};
use crate::api::{labels::Labelled, workload_policy::GangFramework};

/// A label's key and value.
type Label = Option<(&'static str, &'static str)>;

#[derive(Debug)]
pub struct Framework {
    /// Empty if it has no kind of its own.
    pub api_version: &'static str,
    pub kind: &'static str,
    /// Its pods have one of these labels. If it has a kind, the first holds the name of that object.
    pub(super) labels: &'static [&'static str],
    /// The kind that owns its pods directly, if the way from there to it is long.
    pub(super) owns_through: Option<&'static str>,
    /// The pods that one of its objects makes.
    pub(super) layout: Option<fn(&Value) -> Vec<Group>>,
    /// Fields, at any depth of its spec, that change its pods in ways which the layout does not show.
    pub unread_fields: &'static [&'static str],
    /// The entry of `gang.frameworks` that makes gangs of them.
    pub gangs: Option<GangFramework>,
    /// What tells a replica group or an attempt from the next. Of each list, the first label that the pod has counts.
    pub(super) instance_labels: &'static [&'static [&'static str]],
    /// A pod that makes other pods, and waits for them.
    pub(super) launcher: Label,
    /// A pod that may do so, or may do the work itself.
    pub(super) may_launch: Label,
    /// The labels whose values the pods of one run share. Only the first must be there.
    pub(super) workload_labels: &'static [&'static str],
    /// One of its objects is a step of the run that those labels name.
    pub(super) is_a_step: bool,
    /// Whether it replaces a pod of its own that is stopped.
    pub(super) remakes: Remakes,
    /// A pod that its launcher replaces.
    pub(super) remade_by_launcher: Label,
    /// The labels whose values together name a task that runs again and again.
    pub(super) task_labels: &'static [&'static str],
    /// It shows a pod's condition to its users only if that has this reason.
    pub shown_reason: Option<&'static str>,
    /// What its users should know when a pod waits.
    pub hint: Option<&'static str>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Remakes {
    Always,
    Never,
    /// With `restartPolicy: Never`, a pod that is killed fails the whole job.
    IfItMayRestart,
}

const PLAIN: Framework = Framework {
    api_version: "",
    kind: "",
    labels: &[],
    owns_through: None,
    layout: None,
    unread_fields: &[],
    gangs: None,
    instance_labels: &[],
    launcher: None,
    may_launch: None,
    workload_labels: &[],
    is_a_step: false,
    remakes: Remakes::Never,
    remade_by_launcher: None,
    task_labels: &[],
    shown_reason: None,
    hint: None,
};

pub(super) static FRAMEWORKS: [Framework; 13] = [
    Framework {
        kind: "Airflow",
        labels: &["kubernetes_pod_operator", "airflow_version"],
        may_launch: Some(("kubernetes_executor", "True")),
        workload_labels: &["run_id", "dag_id", "task_id", "map_index"],
        task_labels: &["dag_id", "task_id"],
        hint: Some(
            "Airflow gives up on a waiting pod after 120 s unless the task sets schedule_timeout_seconds \
             (task_queued_timeout for the KubernetesExecutor)",
        ),
        ..PLAIN
    },
    Framework {
        api_version: "argoproj.io/v1alpha1",
        kind: "Workflow",
        labels: &["workflows.argoproj.io/workflow"],
        layout: Some(argo::workflow),
        unread_fields: &["podSpecPatch", "templateDefaults", "templateRef", "workflowTemplateRef", "inline"],
        shown_reason: Some("Unschedulable"),
        ..PLAIN
    },
    Framework {
        api_version: "tekton.dev/v1",
        kind: "PipelineRun",
        labels: &["tekton.dev/pipelineRun"],
        workload_labels: &["tekton.dev/pipelineRun", "tekton.dev/pipelineRunUID"],
        task_labels: &["tekton.dev/pipeline", "tekton.dev/pipelineTask"],
        ..PLAIN
    },
    Framework {
        api_version: "tekton.dev/v1",
        kind: "TaskRun",
        labels: &["tekton.dev/taskRun"],
        is_a_step: true,
        ..PLAIN
    },
    Framework {
        api_version: "sparkoperator.k8s.io/v1beta2",
        kind: "SparkApplication",
        labels: &["sparkoperator.k8s.io/app-name", "spark-role"],
        launcher: Some(("spark-role", "driver")),
        workload_labels: &["spark-app-selector"],
        remade_by_launcher: Some(("spark-role", "executor")),
        ..PLAIN
    },
    Framework {
        api_version: "jobset.x-k8s.io/v1alpha2",
        kind: "JobSet",
        labels: &[jobset::NAME],
        layout: Some(jobset::layout),
        gangs: Some(GangFramework::JobSet),
        instance_labels: &[&["jobset.sigs.k8s.io/restart-attempt"]],
        ..PLAIN
    },
    // Its pods are those of the JobSet that it makes.
    Framework {
        api_version: "trainer.kubeflow.org/v1alpha1",
        kind: "TrainJob",
        labels: &[jobset::NAME],
        unread_fields: &["runtimePatches", "podTemplateOverrides", "podSpecOverrides"],
        gangs: Some(GangFramework::TrainJob),
        ..PLAIN
    },
    Framework {
        api_version: "leaderworkerset.x-k8s.io/v1",
        kind: "LeaderWorkerSet",
        labels: &[lws::NAME],
        owns_through: Some("StatefulSet"),
        layout: Some(lws::layout),
        gangs: Some(GangFramework::LeaderWorkerSet),
        // A leader gets its group's index from another webhook, which may run after ours.
        instance_labels: &[
            &["leaderworkerset.sigs.k8s.io/group-index", "apps.kubernetes.io/pod-index"],
            &["leaderworkerset.sigs.k8s.io/template-revision-hash"],
        ],
        ..PLAIN
    },
    Framework {
        api_version: "kubeflow.org/v1",
        kind: "PyTorchJob",
        labels: &[kubeflow::NAME],
        layout: Some(kubeflow::pytorch),
        gangs: Some(GangFramework::PyTorchJob),
        remakes: Remakes::IfItMayRestart,
        ..PLAIN
    },
    Framework {
        api_version: "kubeflow.org/v2beta1",
        kind: "MPIJob",
        labels: &[kubeflow::NAME],
        layout: Some(kubeflow::mpi),
        gangs: Some(GangFramework::MPIJob),
        remakes: Remakes::Always,
        ..PLAIN
    },
    Framework {
        api_version: "ray.io/v1",
        kind: "RayCluster",
        labels: &[ray::CLUSTER],
        layout: Some(ray::cluster),
        unread_fields: &["enableInTreeAutoscaling"],
        gangs: Some(GangFramework::RayCluster),
        remakes: Remakes::Always,
        ..PLAIN
    },
    Framework {
        api_version: "ray.io/v1",
        kind: "RayJob",
        layout: Some(ray::job),
        unread_fields: &["enableInTreeAutoscaling"],
        gangs: Some(GangFramework::RayCluster),
        ..PLAIN
    },
    Framework { api_version: "ray.io/v1", kind: "RayService", ..PLAIN },
];

impl Framework {
    /// The name of the object of this kind that the labels say a pod belongs to.
    pub fn named_in<'a>(&self, labels: &'a impl Labelled) -> Option<&'a str> {
        labels.label(self.labels.first()?).map(|name| &**name)
    }

    /// The values of its [`Self::instance_labels`].
    pub fn instance<'a>(&self, labels: &'a impl Labelled) -> Vec<&'a str> {
        let value = |keys: &&[&str]| keys.iter().find_map(|key| labels.label(key)).map(|value| &**value);
        self.instance_labels.iter().filter_map(value).collect()
    }

    /// Such as `jobset/train`.
    pub fn title(&self, name: &str) -> String {
        format!("{}/{name}", self.kind.to_lowercase())
    }
}

impl PartialEq for Framework {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind
    }
}

impl Eq for Framework {}

impl Hash for Framework {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.kind.hash(state);
    }
}

//! Spark, Argo Workflows, Tekton and Airflow: which pods are one workload, which launch others, and which are made again.

use serde_json::{Value, json};

use crate::{fixture::*, pools::victims, wire::ours};

fn spark(name: &str, role: &str) -> Value {
    pod(name, 1).labelled(json!({"spark-role": role, "spark-app-selector": "app"}))
}

fn argo(name: &str, workflow: &str) -> Value {
    let labels = json!({"workflows.argoproj.io/workflow": workflow});
    pod(name, 1).labelled(labels).owned_by("argoproj.io/v1alpha1", "Workflow", workflow)
}

fn tekton(name: &str, run: &str) -> Value {
    let labels = json!({"tekton.dev/pipelineRun": run, "tekton.dev/taskRun": name});
    pod(name, 1).labelled(labels).owned_by("tekton.dev/v1", "TaskRun", name)
}

/// `maker` is the label of the executor, or of the operator.
fn airflow(name: &str, maker: &str, task: &str) -> Value {
    pod(name, 1)
        .labelled(json!({maker: "True", "airflow_version": "3", "dag_id": "etl", "task_id": task, "run_id": "1"}))
}

#[test]
fn a_closed_queue_takes_the_next_pod_of_a_run_and_no_other() {
    let (executor, operator) = ("kubernetes_executor", "kubernetes_pod_operator");
    let other_app = json!({"spark-app-selector": "other"});
    for (first, next, stranger) in [
        (spark("first", "driver"), spark("next", "executor"), spark("stranger", "executor").labelled(other_app)),
        (argo("first", "a"), argo("next", "a"), argo("stranger", "b")),
        (tekton("first", "a"), tekton("next", "a"), tekton("stranger", "b")),
        (airflow("first", executor, "a"), airflow("next", operator, "a"), airflow("stranger", operator, "b")),
    ] {
        let (case, mut cluster) = (first["metadata"]["labels"].clone(), Cluster::with_cpus(4));
        cluster.start(first, "node");
        cluster.queue("default", json!({"quota": {"cpu": 4}, "state": "Closed"}));
        assert_eq!(cluster.submit([next]), ["next"], "{case}");
        assert!(cluster.try_create(stranger).is_err_and(|why| why.contains("Closed")), "{case}");
    }
}

#[test]
fn only_a_spark_driver_counts_as_a_launcher_from_its_start() {
    type Maker = fn(&str) -> Value;
    let cases: [(Maker, usize); 5] = [
        (|name| spark(name, "driver"), 2),
        (|name| spark(name, "executor"), 4),
        (|name| argo(name, name), 4),
        (|name| tekton(name, name), 4),
        (|name| airflow(name, "kubernetes_executor", name), 4),
    ];
    for (make, want) in cases {
        assert_eq!(Cluster::with_cpus(4).submit(["a", "b", "c", "d"].map(make)).len(), want, "{}", make("a"));
    }
}

#[test]
fn the_pod_that_an_airflow_worker_launches_takes_its_place_in_line() {
    let mut cluster = Cluster::with_cpus(4);
    cluster.start(airflow("worker", "kubernetes_executor", "a"), "node");
    assert_eq!([cluster.submit([pod("big", 4)]), cluster.wait(3600)].concat(), NOTHING);
    assert_eq!(cluster.submit([airflow("task", "kubernetes_pod_operator", "a")]), ["task"]);
}

#[test]
fn only_a_pod_that_will_be_made_again_is_a_victim() {
    let pytorch =
        |policy| pod("p", 1).owned_by("kubeflow.org/v1", "PyTorchJob", "job").spec(json!({"restartPolicy": policy}));
    let application = ("sparkoperator.k8s.io/v1beta2", "SparkApplication");
    for (borrower, is_victim) in [
        (spark("p", "executor").owned_by("v1", "Pod", "driver"), true),
        (spark("p", "driver").owned_by(application.0, application.1, "app"), false),
        (argo("p", "flow"), false),
        (tekton("p", "run"), false),
        (airflow("p", "kubernetes_pod_operator", "a"), false),
        (pytorch("OnFailure"), true),
        (pytorch("Never"), false),
        (pod("p", 1).owned_by("ray.io/v1", "RayCluster", "ray"), true),
        (pod("p", 1).owned_by("kubeflow.org/v2beta1", "MPIJob", "mpi"), true),
    ] {
        let mut cluster = Cluster::new(json!({"pool": "fleet"}));
        cluster.put(ours("Pool", "fleet", json!({"capacity": {"cpu": 1}, "reclaimAfter": "10s"})));
        cluster.queue("owner", json!({"pool": "fleet", "guaranteed": {"cpu": 1}}));
        cluster.start(borrower.clone(), "node");
        cluster.submit([pod("claim", 1).in_queue("owner")]);
        cluster.wait(15);
        assert_eq!(victims(&mut cluster) == ["p"], is_victim, "{}", borrower["metadata"]);
    }
}

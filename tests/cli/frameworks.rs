//! `check` on other projects' kinds, and an owner's queue label in `check` and `simulate`.

use lab::{assert_says, build, build::Edit, frameworks::*};
use serde_json::{Value, json};

use crate::{Run, run};

const NS: &str = "default";
const QUEUE: &str = "stallgate.dev/queue";

fn check(cpus: u32, objects: &[Value]) -> Run {
    let policy = build::workload_policy("all", json!({"gang": {"frameworks": ["All"]}}));
    let settings =
        [policy, build::queue(NS, "default", json!({"quota": {"cpu": cpus}})), build::queue(NS, "serving", json!({}))];
    run(&["check", "-f", "-", "-o", "json"], json!([objects, &settings].concat()).to_string())
}

/// Each gang as its replicas, size and CPUs, and then the number of pods that queue one by one.
fn outline(verdict: &Value) -> Value {
    let gang = |it: &Value| json!([it["replicas"], it["size"], it["charge"]["cpu"]]);
    let singles: u64 = lab::items(&verdict["singles"]).iter().map(|it| it["pods"].as_u64().unwrap()).sum();
    json!([lab::items(&verdict["gangs"]).iter().map(gang).collect::<Value>(), singles])
}

#[test]
fn each_kind_gets_its_gangs_their_charges_and_a_verdict() {
    let mut steps = job_set(NS, "work", &[("fetch", 2), ("train", 3)]);
    steps["spec"]["replicatedJobs"][1]["dependsOn"] = json!([{"name": "fetch", "status": "Complete"}]);
    let exclusive = json!({"metadata": {"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}}});
    let elastic = json!({"spec": {"elasticPolicy": {"minReplicas": 2}}});
    let one_of_three = || json!([[[1, 3, "3"]], 0]);
    for (object, want, cpus) in [
        (job_set(NS, "work", &[("driver", 1), ("workers", 2)]), one_of_three(), "3"),
        (job_set(NS, "work", &[("workers", 3)]).merge(exclusive), one_of_three(), "3"),
        (steps, json!([[[1, 2, "2"], [1, 3, "3"]], 0]), "3"),
        (leader_worker_set(NS, "work", 4, 3), json!([[[4, 3, "3"]], 0]), "12"),
        (pytorch_job(NS, "work", 2), one_of_three(), "3"),
        (pytorch_job(NS, "work", 5).merge(elastic), json!([[[1, 3, "3"]], 3]), "6"),
        (mpi_job(NS, "work", 2), one_of_three(), "3"),
        (train_job(NS, "work", 3), one_of_three(), "3"),
        (ray_cluster(NS, "work", 2), one_of_three(), "3"),
        (ray_job(NS, "work", 1), one_of_three(), "3"),
    ] {
        let (kind, objects) = (object["kind"].clone(), [object]);
        let (fits, is_too_large) = (check(3, &objects), check(2, &objects));
        let verdict = &fits.json()[0];
        assert_eq!((fits.code, outline(verdict), &verdict["charge"]["cpu"]), (0, want, &cpus.into()), "{verdict}");
        assert_eq!((&verdict["kind"], &verdict["defaults"], &*fits.err), (&kind, &json!({"gang": "all"}), ""));
        assert_eq!(is_too_large.code, 1, "{kind}");
        assert_says(&is_too_large.out, &["of 3 needs 3 cpu", "can never fit"]);
    }
}

#[test]
fn each_step_of_a_workflow_is_judged_alone() {
    let mut flow = workflow(NS, "flow", &["small", "large"]);
    flow["spec"]["templates"][1]["container"]["resources"]["requests"]["cpu"] = "4".into();
    let verdict = &check(4, &[flow.clone()]).json()[0];
    assert_eq!(json!([verdict["allowed"], outline(verdict), verdict["charge"]["cpu"]]), json!([true, [[], 2], "4"]));
    assert_says(&check(3, &[flow]).json()[0]["message"].to_string(), &["large: the pod needs 4 cpu"]);
}

#[test]
fn a_train_job_takes_its_other_pods_from_its_runtime() {
    let mut set = job_set("", "", &[("launcher", 1), ("node", 1)]);
    set["spec"]["replicatedJobs"][1]["template"]["spec"]["template"]["spec"]["containers"][0]["name"] = "node".into();
    let runtime = build::object("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", "", "torch-distributed");
    let runtime = runtime.merge(json!({"spec": {"mlPolicy": {"mpi": {}}, "template": {"spec": set["spec"]}}}));
    let job =
        train_job(NS, "work", 3).merge(json!({"spec": {"trainer": {"resourcesPerNode": {"requests": {"cpu": 2}}}}}));

    let checked = check(8, &[job.clone(), runtime]);
    assert_eq!((outline(&checked.json()[0]), &*checked.err), (json!([[[1, 4, "7"]], 0]), ""));
    assert_says(&check(8, &[job]).json()[0]["warnings"].to_string(), &["its runtime is not in the files"]);
}

#[test]
fn the_text_shows_each_gang_and_says_when_there_is_none() {
    let text = run(&["check", "-f", "manifests/examples/pytorchjob.yaml"], "").out;
    assert_says(
        &text,
        &["PyTorchJob vision/resnet: allowed", "1 gang of 3 (1 master, 2 worker) in queue default, charged 3 cpu"],
    );
    assert_says(&text, &["singly    2 worker in queue default, charged 1 cpu"]);
    assert_says(&run(&["check", "-f", "-"], mpi_job(NS, "work", 2).to_string()).out, &["its pods form no gang"]);
}

#[test]
fn what_cannot_be_judged_is_named() {
    let by_reference = json!({"spec": {"templates": null, "workflowTemplateRef": {"name": "other"}}});
    let checked = check(
        1,
        &[
            workflow(NS, "flow", &[]).merge(by_reference),
            build::object("tekton.dev/v1", "PipelineRun", NS, "run").merge(json!({"spec": {}})),
            build::object("kubeflow.org/v1", "TFJob", NS, "old"),
        ],
    );
    assert_eq!(checked.json(), json!([]));
    assert_says(
        &checked.err,
        &["Workflow default/flow is not judged", "PipelineRun default/run is not", "TFJob (kubeflow.org/v1)"],
    );

    let patched = workflow(NS, "flow", &["a"]).merge(json!({"spec": {"podSpecPatch": "{}"}}));
    assert_says(&check(1, &[patched]).out, &["podSpecPatch was left out"]);
}

#[test]
fn a_fault_in_a_template_is_bad_input() {
    let with_worker = |spec: Value| {
        pytorch_job(NS, "work", 2)
            .merge(json!({"spec": {"pytorchReplicaSpecs": {"Worker": {"template": {"spec": spec}}}}}))
    };
    let lots = json!({"containers": [{"name": "main", "resources": {"requests": {"cpu": "lots"}}}]});
    assert_says(check(8, &[with_worker(lots)]).failure(2), &["\"worker\": spec.containers[0].resources.requests.cpu"]);
    assert_says(check(8, &[with_worker(Value::Null)]).failure(2), &["\"worker\": spec.containers is missing"]);
    for size in [json!("3"), json!(-1), json!(1.5)] {
        let set = leader_worker_set(NS, "work", 1, 1).merge(json!({"spec": {"leaderWorkerTemplate": {"size": size}}}));
        assert_says(check(8, &[set]).failure(2), &["spec.leaderWorkerTemplate.size: must be a whole number"]);
    }
    assert_eq!(check(8, &[with_worker(json!({"nodeSelector": {"size": "large"}}))]).code, 0);
    assert_says(check(8, &[workflow(NS, "flow", &["a"; 1001])]).failure(2), &["more than 1000 pod templates"]);
    assert_says(&check(8, &[pytorch_job(NS, "work", u32::MAX)]).out, &["queue one by one: a gang may have 20000 pods"]);
}

fn app(kind: &str) -> Value {
    build::object("apps/v1", kind, NS, "web")
        .merge(json!({"spec": {"template": template("Always")}}))
        .label(QUEUE, "serving")
}

#[test]
fn an_owners_own_queue_label_counts() {
    let jobs = json!({"spec": {"jobTemplate": {"spec": build::job("", "", 1, "1")["spec"]}}});
    let cron_job = build::object("batch/v1", "CronJob", NS, "report").merge(jobs);
    for owner in [app("Deployment"), app("StatefulSet"), cron_job, ray_job(NS, "work", 1), train_job(NS, "work", 2)] {
        let codes = ["serving", "default"].map(|queue| check(0, &[owner.clone().label(QUEUE, queue)]).code);
        assert_eq!(codes, [0, 1], "{}", owner["kind"]);
    }
    for kind in ["Deployment", "StatefulSet"] {
        let objects =
            json!([build::queue(NS, "default", json!({})), build::queue(NS, "serving", json!({})), app(kind)]);
        let simulated = run(&["simulate", "-f", "-", "-o", "json"], objects.to_string()).json();
        assert_eq!(simulated["jobs"][0]["queue"], "default/serving", "{simulated}");
    }
}

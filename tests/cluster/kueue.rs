//! Moving from Kueue: its objects are imported from the cluster, and manifests that were written for it run unchanged.
//!
//! Kueue's kinds are served, and its controller does not run.

use std::collections::BTreeSet;

use lab::{Lab, NodeSpec, Options, Value, build, build::Edit, json, succeed, text};

use crate::{
    cli::expect,
    defaults::{RACK, rack_of},
    harness::{eventually, scenarios, start},
    team::{Team, running, waiting},
};

const GPU: &str = "example.com/gpu";
const QUEUE: &str = "kueue.x-k8s.io/queue-name";
const CLASS: &str = "kueue.x-k8s.io/priority-class";
const KUEUE: &str = "tests/cli/data/kueue.yaml";

/// Serves one of Kueue's kinds, with any fields.
fn definition(kind: &str, version: &str) -> Value {
    let plural = match kind {
        "Topology" => "topologies".to_owned(),
        "WorkloadPriorityClass" => "workloadpriorityclasses".to_owned(),
        _ => format!("{}s", kind.to_lowercase()),
    };
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": "kueue.x-k8s.io",
        "scope": if kind == "LocalQueue" { "Namespaced" } else { "Cluster" },
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
    });
    build::object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &format!("{plural}.kueue.x-k8s.io"))
        .merge(json!({"spec": spec}))
}

#[test]
fn kueues_queues_are_imported_and_its_manifests_run() {
    let node =
        |name, rack, gpus| NodeSpec::new(name).cpu("64").label("gpu", "a100").label(RACK, rack).capacity(GPU, gpus);
    let nodes = [node("a", "small", "3"), node("b", "large", "64")];
    let lab = start(Options { workloads: false, ..crate::options() }, nodes);
    expect(&mut lab.cli(&["import", "kueue"]), 2, &["Kueue is not installed"]);
    install_kueues_objects(&lab);
    // Kueue has left this Job waiting.
    let search = Team { lab: &lab, ns: "search" };
    search.add(&job(search, "backlog", 1, "16").label(QUEUE, "batch"));

    let imported = succeed(&mut lab.cli(&["import", "kueue"]));
    assert_eq!(imported, succeed(lab.cli(&["import", "kueue", "-f", KUEUE]).current_dir(lab::repository())));
    succeed(&mut lab.kubectl(&["apply", "-f", &lab.write("imported.yaml", &imported)]));
    // Flavors that have quota and no nodes are then passed over.
    lab.api.patch("Pool", "", "company", &json!({"spec": {"nodeSelector": {}}})).ok();
    for ns in ["search", "vision"] {
        lab.enabled_namespace(ns);
        let probe = build::indexed_job(ns, "probe", 2, "1").label(QUEUE, "default");
        let credits = |job: &Value| job["metadata"]["annotations"]["stallgate.dev/defaulted"].to_string();
        let has_both = |reply: &lab::Reply| credits(&reply.body).contains("gang=kueue-gangs,queue=kueue");
        eventually(&lab, "both policies apply", || lab.api.dry_run().create(&probe), has_both);
    }
    scenarios!(lab, [work_queues_by_kueues_labels, a_job_keeps_to_its_topology_and_yields_to_an_urgent_one]);
}

fn install_kueues_objects(lab: &Lab) {
    let setup = std::fs::read_to_string(lab::repository().join(KUEUE)).unwrap();
    // As in older releases, one kind is served only in a version that the others are not.
    let setup = setup.replace("v1beta2\nkind: Cohort", "v1alpha1\nkind: Cohort").replace("parentName", "parent");
    let objects = lab::documents(&setup);
    let types: BTreeSet<_> = objects.iter().map(|it| (text(&it["kind"]), text(&it["apiVersion"]))).collect();
    for (kind, api_version) in types {
        lab.api.create(&definition(kind, api_version.rsplit('/').next().unwrap())).ok();
    }
    ["vision", "search", "ads"].into_iter().for_each(|namespace| lab.namespace(namespace, json!({})));
    let path = lab.write("kueue.yaml", &setup);
    lab.wait_until("Kueue's kinds are served", 60, || {
        lab.kubectl(&["apply", "-f", &path]).output().unwrap().status.success()
    });
}

/// Suspended, as Kueue's users write a Job.
fn job(team: Team, name: &str, pods: u32, gpus: &str) -> Value {
    let job = build::job(team.ns, name, pods, "1").resource("requests", GPU, gpus).resource("limits", GPU, gpus);
    job.merge(json!({"spec": {"suspend": true}}))
}

fn work_queues_by_kueues_labels(lab: &Lab) {
    let team = Team { lab, ns: "search" };
    team.patch("Job", "backlog", json!({"spec": {"suspend": false}}));
    let backlog = team.has(1, running).remove(0).name;
    assert_eq!(team.get("Pod", &backlog)["metadata"]["labels"]["stallgate.dev/queue"], "batch");

    team.patch("Queue", "batch", json!({"spec": {"state": "Paused", "quota": {GPU: 16}}}));
    team.until("Queue", "batch", "is paused", |it| it["status"]["observedGeneration"] == it["metadata"]["generation"]);
    team.add(&job(team, "early", 1, "16").label(QUEUE, "batch"));
    team.has(1, waiting);
    team.add(&job(team, "late", 1, "16").label(QUEUE, "batch").label(CLASS, "urgent"));
    team.has(2, waiting);
    team.add(&team.app("Deployment", "web", json!({})).label(QUEUE, "batch"));
    team.has(3, waiting);

    team.finish(&backlog);
    team.patch("Queue", "batch", json!({"spec": {"state": "Open"}}));
    team.has(1, |pod| running(pod) && pod.name.starts_with("late"));
    team.has(1, |pod| running(pod) && pod.name.starts_with("web"));
    assert!(team.has(1, waiting)[0].name.starts_with("early"));
}

fn a_job_keeps_to_its_topology_and_yields_to_an_urgent_one(lab: &Lab) {
    let team = Team { lab, ns: "vision" };
    let train = job(team, "train", 4, "1").label(QUEUE, "default");
    team.add(&train.pod_annotation("kueue.x-k8s.io/podset-required-topology", RACK));
    assert_eq!(rack_of(lab, &team.has(4, running)), "large");

    // Its ClusterQueue has 6 of the only flavor that has nodes, and preempts within itself.
    team.add(&job(team, "hotfix", 1, "4").label(QUEUE, "default").label(CLASS, "urgent"));
    team.has(1, |pod| running(pod) && pod.name.starts_with("hotfix"));
    team.has(4, waiting);
}

//! `import`, when it reads the cluster.

use std::collections::BTreeSet;

use lab::{Lab, Value, build, build::Edit, json, succeed, text};

use super::{expect, run};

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

pub fn kueue_is_read_as_its_files_are(lab: &Lab) {
    // The test of `doctor` leaves this behind.
    lab.api.delete("CustomResourceDefinition", "", "localqueues.kueue.x-k8s.io").ok();
    lab.wait_until("Kueue is gone", 60, || {
        run(&mut lab.cli(&["import", "kueue"])).1.contains("Kueue is not installed")
    });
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

    let imported = succeed(&mut lab.cli(&["import", "kueue"]));
    assert_eq!(imported, succeed(lab.cli(&["import", "kueue", "-f", KUEUE]).current_dir(lab::repository())));
    succeed(&mut lab.kubectl(&["create", "--dry-run=server", "-f", &lab.write("imported.yaml", &imported)]));
}

pub fn a_resource_quota_moves_to_a_queue(lab: &Lab) {
    let import = || lab.cli(&["import", "resourcequota", "-n", "capped"]);
    lab.namespace("capped", json!({}));
    expect(&mut import(), 2, &["namespace capped has no ResourceQuota"]);
    let spec = json!({"spec": {"hard": {"requests.cpu": 4, "secrets": 9}}});
    lab.api.create(&build::object("v1", "ResourceQuota", "capped", "caps").merge(spec)).ok();

    let imported = succeed(&mut import());
    succeed(&mut lab.kubectl(&["apply", "-f", &lab.write("capped.yaml", &imported)]));
    assert_eq!(lab.api.get("Queue", "capped", "default").ok()["spec"]["quota"], json!({"cpu": "4"}));
    expect(&mut import(), 0, &["has Queues already (default)"]);

    let command = imported.lines().find_map(|line| line.split_once(": kubectl ")).unwrap().1;
    succeed(&mut lab.kubectl(&command.split(' ').map(|word| word.trim_matches('\'')).collect::<Vec<_>>()));
    assert_eq!(lab.api.get("ResourceQuota", "capped", "caps").ok()["spec"]["hard"], json!({"secrets": "9"}));
}

//! `import resourcequota`, when it reads the cluster.

use lab::{Lab, build, build::Edit, json, succeed};

use super::expect;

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

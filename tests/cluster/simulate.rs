//! `simulate --from-cluster`.

use lab::{Value, build, build::Edit, items, json, succeed};

use crate::harness;

#[test]
fn a_simulation_starts_from_the_cluster_and_leaves_it_alone() {
    let lab = harness::start(crate::options(), [harness::roomy_node()]);
    lab.enabled_namespace("team");
    lab.queue("team", "default", json!({"quota": {"cpu": 2}}));
    let pod = |name| build::pod("team", name, "2").pod_spec(json!({"activeDeadlineSeconds": 3600}));
    lab.api.create(&pod("holder")).ok();
    lab.wait_for_pod("team", "holder", "runs", |pod| pod.phase == "Running");
    lab.api.create(&pod("next")).ok();

    let start_of_next = |flags: &[&str]| {
        let args = [&["simulate", "--from-cluster", "-n", "team", "-o", "json"], flags].concat();
        let report: Value = succeed(&mut lab.cli(&args)).parse().unwrap();
        let next = items(&report["jobs"]).iter().find(|job| job["name"] == "next");
        next.and_then(|job| job["start"].as_f64()).unwrap_or_else(|| panic!("next never starts in {report:#}"))
    };
    let as_it_is = start_of_next(&[]);
    assert!((3000.0..=3700.0).contains(&as_it_is), "it should wait for the holder's deadline, not {as_it_is} s");
    let larger = lab.write("larger.json", &build::queue("team", "default", json!({"quota": {"cpu": 4}})).to_string());
    assert_eq!(start_of_next(&["-f", &larger]), 0.0);

    assert_eq!(lab.api.get("Queue", "team", "default").ok()["spec"]["quota"]["cpu"], 2);
    assert!(lab.pods.get("team", "next").unwrap().gated);
}

//! The lab itself: what the other tests take for granted.

use std::path::Path;

use lab::{Lab, NodeSpec, build, build::Edit, json};

#[test]
fn pods_run_and_end_as_under_a_kubelet() {
    let lab = Lab::start(crate::options());
    lab.add_node(NodeSpec::new("a"));
    lab.install();
    lab.namespace("team", json!({}));
    let job_is = |name: &str, kind: &str| {
        lab.wait_until(&format!("job {name} is {kind}"), 60, || {
            build::condition(&lab.api.get("Job", "team", name).ok(), kind)["status"] == "True"
        });
    };
    lab.api.create(&build::job("team", "good", 2, "1").run_for(0.1)).ok();
    lab.api.create(&build::job("team", "bad", 1, "1").run_for(0.1).exit_code(3)).ok();
    job_is("good", "Complete");
    job_is("bad", "Failed");
    assert_eq!(lab.api.serves("PodGroup"), lab.has_workloads());

    lab.tenant("ann", "edit", "team").create(&build::pod("team", "server", "1")).ok();
    lab.wait_for_pod("team", "server", "runs", |pod| pod.phase == "Running");
    lab.api.delete("Pod", "team", "server").ok();
    assert_eq!(lab.wait_for_pod("team", "server", "is gone", |pod| pod.deleted).phase, "Failed");

    let (pid, dir) = (lab.process("kube-apiserver").pid, lab.dir().to_owned());
    drop(lab);
    assert!(!Path::new(&format!("/proc/{pid}")).exists() && !dir.exists());
}

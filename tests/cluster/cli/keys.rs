//! The keys of `-o json`, as `tests/released-json.txt` lists them. Those of `doctor` and `uninstall` are checked where
//! those commands run.

use lab::{Lab, assert_released_keys, build, build::Edit, json, missing_keys};

use super::{report, with_kubelets};

pub fn json_output_keeps_its_keys(lab: &Lab) {
    lab.api.create(&build::pool("keys", json!({"capacity": {"cpu": 4}, "reclaimAfter": "1h"}))).ok();
    lab.enabled_namespace("keys");
    lab.queue("keys", "default", json!({"pool": "keys", "quota": {"cpu": 2}, "guaranteed": {"cpu": 1}}));
    let pod = |name| build::pod("keys", name, "1").pod_spec(json!({"activeDeadlineSeconds": 600}));
    for name in ["running-1", "running-2", "first", "second"] {
        lab.api.create(&pod(name)).ok();
    }

    // Some keys come from statuses, which the leader writes a little later.
    let eventually_has_keys = |output: &str, args: &[&str]| {
        lab.wait_until(&format!("{output} has every released key"), 60, || {
            let missing = missing_keys(output, &[report(&mut with_kubelets(lab, args))]);
            eprintln!("{output} lacks {missing:?}");
            missing.is_empty()
        });
    };
    eventually_has_keys("queues", &["queues", "-n", "keys"]);
    eventually_has_keys("why", &["why", "pod/second", "-n", "keys"]);
    eventually_has_keys("nodes", &["nodes"]);
    eventually_has_keys("why-node", &["why", "node/stalled"]);
    assert_released_keys("release", &[report(&mut lab.cli(&["release", "pod/second", "-n", "keys"]))]);
}

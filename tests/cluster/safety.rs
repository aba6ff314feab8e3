//! Safe to put in front of every pod: failures of stallgate, of its certificates and of the API server.

mod absence;
mod bounds;
mod certificates;
mod failover;
mod fence;
mod limits;
mod neighbours;
mod outages;
mod rollout;
mod watches;
mod wire;

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use lab::{Lab, NodeSpec, Value, build, build::Edit, json};

const CONFIGURATIONS: [&str; 2] = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"];

fn lab_with_a_node() -> Lab {
    let lab = Lab::start(crate::options());
    lab.add_node(NodeSpec::new("node").cpu("1000"));
    lab.install();
    lab
}

/// The `caBundle` of every webhook, as PEM.
fn bundles(lab: &Lab) -> Vec<String> {
    let decode = |webhook: &Value| {
        let bundle = BASE64_STANDARD.decode(webhook["clientConfig"]["caBundle"].as_str().unwrap_or_default());
        String::from_utf8(bundle.unwrap()).unwrap()
    };
    let webhooks = |kind| lab.api.get(kind, "", "stallgate").ok()["webhooks"].as_array().unwrap().clone();
    CONFIGURATIONS.into_iter().flat_map(webhooks).map(|webhook| decode(&webhook)).collect()
}

fn set_bundles(lab: &Lab, pem: &str) {
    for kind in CONFIGURATIONS {
        let count = lab.api.get(kind, "", "stallgate").ok()["webhooks"].as_array().unwrap().len();
        let set = |index| json!({"op": "add", "path": format!("/webhooks/{index}/clientConfig/caBundle"), "value": BASE64_STANDARD.encode(pem)});
        lab.api.patch(kind, "", "stallgate", &(0..count).map(set).collect()).ok();
    }
}

/// Creates pods in an enabled namespace while `work` runs. Panics if any webhook call fails, even one that fails open.
fn under_steady_creates(lab: &Lab, work: impl FnOnce()) -> usize {
    lab.enabled_namespace("steady");
    let failed_open = || lab.process("kube-apiserver").log().matches("Failed calling webhook").count();
    let before = failed_open();
    let create = |turn| {
        lab.api.create(&build::pod("steady", &format!("pod-{turn}"), "1m").run_for(0.0)).ok();
    };
    let created = lab.meanwhile(Duration::from_millis(50), create, work);
    assert!(created > 0);
    assert_eq!(failed_open(), before, "the API server logged a failed webhook call");
    created
}

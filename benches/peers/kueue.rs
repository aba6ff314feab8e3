//! Runs a given Kueue binary against the control plane, from its release's manifests and with their configuration.

use std::{fs, net::TcpStream, path::Path, process::Command};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use lab::{
    Http, Lab,
    build::{self, Edit},
};
use serde_json::{Value, json};

use crate::measure::{
    process::{Meter, free_address},
    writes,
};

const NAMESPACE: &str = "kueue-system";
const ACCOUNT: &str = "kueue-controller-manager";
const WEBHOOK_SERVICE: &str = "kueue-webhook-service";
const WEBHOOK_SECRET: &str = "kueue-webhook-server-cert";
const API_VERSION: &str = "kueue.x-k8s.io/v1beta2";

pub fn start(lab: &Lab, binary: &Path, manifests: &Path) -> Result<Meter> {
    let text = fs::read_to_string(manifests).with_context(|| format!("cannot read {}", manifests.display()))?;
    let objects = lab::documents(&text);
    let shipped = objects.iter().find_map(|object| object["data"]["controller_manager_config.yaml"].as_str());
    let mut config: Value = serde_saphyr::from_str(shipped.context("Kueue's manifests hold no configuration")?)?;
    let (webhook, health, dir) = (free_address()?, free_address()?, lab.dir().join("kueue"));
    let changes = json!({
        "namespace": NAMESPACE,
        "leaderElection": {"resourceNamespace": NAMESPACE},
        "webhook": {"host": webhook.ip(), "port": webhook.port(), "certDir": dir},
        "health": {"healthProbeBindAddress": health},
        "metrics": {"bindAddress": free_address()?},
        // No client rate limit, as stallgate has none.
        "clientConnection": {"qps": -1},
        // Its server would listen on every interface, and nothing here asks it.
        "featureGates": {"VisibilityOnDemand": false},
    });
    json_patch::merge(&mut config, &changes);
    fs::create_dir(&dir)?;
    fs::write(dir.join("config.yaml"), config.to_string())?;

    for mut object in objects {
        match (object["kind"].as_str(), object["metadata"]["name"].as_str()) {
            (Some("Service"), Some(WEBHOOK_SERVICE)) => {
                object["spec"] = json!({"type": "ExternalName", "externalName": "localhost"});
            }
            (Some("Service" | "Deployment" | "APIService"), _) => continue,
            _ => set_webhook_port(&mut object, webhook.port()),
        }
        lab.api.create(&object).ok();
    }
    writes::count_those_of(lab, NAMESPACE, ACCOUNT);

    let mut command = Command::new(binary);
    command.env("KUBECONFIG", lab.kubeconfig_with("kueue", &lab.token(NAMESPACE, ACCOUNT)));
    let process = lab.spawn("kueue", command.arg("--config").arg(dir.join("config.yaml")));
    // What the kubelet would do for Kueue's pod. In reverse, as Kueue waits for tls.crt and then needs tls.key.
    let files = lab.wait_for("Kueue has made its certificate", 120, || {
        let secret = lab.api.get("Secret", NAMESPACE, WEBHOOK_SECRET).ok();
        serde_json::from_value::<Secret>(secret).ok()?.data.filter(|files| !files.is_empty())
    });
    files.iter().rev().try_for_each(|(name, content)| fs::write(dir.join(name), &content.0))?;
    lab.wait_until("Kueue is ready", 120, || {
        TcpStream::connect(webhook).is_ok() && Http::new(health.port(), None).get("/readyz").is_ok()
    });
    Ok(Meter(process.pid))
}

fn set_webhook_port(value: &mut Value, port: u16) {
    if let Some(service) =
        value.pointer_mut("/clientConfig/service").filter(|service| service["name"] == WEBHOOK_SERVICE)
    {
        service["port"] = port.into();
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| set_webhook_port(item, port)),
        Value::Object(fields) => fields.values_mut().for_each(|field| set_webhook_port(field, port)),
        _ => {}
    }
}

/// Makes a namespace with a queue of `cpus`, and gives the labels that put work into it.
pub fn queue(lab: &Lab, namespace: &str, cpus: usize) -> Value {
    queues(lab, &[namespace.to_owned()], &json!({"nominalQuota": cpus}), &json!({}))
}

/// The same for namespaces whose queues share a cohort, and preempt as in Kueue's own scheduler test.
pub fn cohort(lab: &Lab, namespaces: &[String], nominal: u32, borrowing: u32) -> Value {
    let preemption = json!({"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"});
    let cpus = json!({"nominalQuota": nominal, "borrowingLimit": borrowing});
    queues(lab, namespaces, &cpus, &json!({"cohortName": "main", "preemption": preemption}))
}

fn queues(lab: &Lab, namespaces: &[String], cpus: &Value, more: &Value) -> Value {
    let create = |kind, namespace: &str, name: &str, spec: Value| {
        lab.api.create(&build::object(API_VERSION, kind, namespace, name).merge(json!({"spec": spec}))).ok();
    };
    // Kueue admits only work whose every resource has a quota.
    let resources = [cpus.clone().merge(json!({"name": "cpu"})), json!({"name": "memory", "nominalQuota": "1Ti"})];
    let groups =
        json!([{"coveredResources": ["cpu", "memory"], "flavors": [{"name": "main", "resources": resources}]}]);
    create("ResourceFlavor", "", "main", json!({}));
    for namespace in namespaces {
        lab.namespace(namespace, json!({}));
        create(
            "ClusterQueue",
            "",
            namespace,
            json!({"namespaceSelector": {}, "resourceGroups": groups}).merge(more.clone()),
        );
        create("LocalQueue", namespace, "main", json!({"clusterQueue": namespace}));
        lab.wait_until("Kueue's queue is active", 120, || {
            build::condition(&lab.api.get("LocalQueue", namespace, "main").body, "Active")["status"] == "True"
        });
    }
    json!({"kueue.x-k8s.io/queue-name": "main"})
}

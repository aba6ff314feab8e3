//! Installs the shipped manifests, pointed at the lab's stand-in for the Service.

use std::{
    fs,
    sync::atomic::{AtomicUsize, Ordering},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    Http, Lab,
    api::{documents, text},
    build::{self, condition},
    lab::repository,
    pki,
};

/// Where the manifests install stallgate.
pub const NAMESPACE: &str = "stallgate-system";

impl Lab {
    /// The objects in a YAML file, by its path from the root of the checkout.
    pub fn manifest(path: &str) -> Vec<Value> {
        let yaml = fs::read_to_string(repository().join(path));
        documents(&yaml.unwrap_or_else(|error| panic!("cannot read {path}: {error}")))
    }

    /// Applies `manifests/install.yaml`. The Deployment is left out: replicas are processes, and its pods would only take up room.
    pub fn install(&self) {
        let all = Self::manifest("manifests/install.yaml");
        self.install_objects(all.into_iter().filter(|object| object["kind"] != "Deployment"));
    }

    /// Applies objects as they are, but for each webhook's `clientConfig.service`, which becomes a URL.
    pub fn install_objects(&self, objects: impl IntoIterator<Item = Value>) {
        let (mut definitions, mut has_policies) = (Vec::new(), false);
        for mut object in objects {
            self.point_at_service(&mut object);
            let reply = self.api.apply(&object);
            assert!(reply.is_ok(), "cannot apply {} {}: {reply}", object["kind"], object["metadata"]["name"]);
            has_policies |= object["kind"] == "ValidatingAdmissionPolicyBinding";
            if object["kind"] == "CustomResourceDefinition" {
                definitions.push(object);
            }
        }
        for name in definitions.iter().map(|definition| text(&definition["metadata"]["name"])) {
            self.wait_until(&format!("{name} is established"), 60, || {
                condition(&self.api.get("CustomResourceDefinition", "", name).body, "Established")["status"] == "True"
            });
        }
        if has_policies {
            self.wait_for_policies();
        }
    }

    /// The API server loads admission policies once a second, so for a while it may enforce only some of an install's.
    /// It learns of them in order: once a later one refuses, all before it do.
    fn wait_for_policies(&self) {
        // The API server may still enforce an earlier probe, so each has a name of its own.
        static PROBES: AtomicUsize = AtomicUsize::new(0);
        let name = format!("lab-probe-{}", PROBES.fetch_add(1, Ordering::Relaxed));
        let rule =
            json!({"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]});
        let refused = build::object("v1", "ConfigMap", "default", &name);
        let expression = format!("object.metadata.name == '{name}'");
        self.obstruct(&name, json!({"resourceRules": [rule]}), &expression, |api| api.create(&refused));
        self.clear_obstruction(&name);
    }

    /// Rewrites a webhook configuration's `clientConfig`s. Other objects are left alone.
    pub fn point_at_service(&self, object: &mut Value) {
        for webhook in object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
            let config = &mut webhook["clientConfig"];
            if let Some(service) = config.as_object_mut().and_then(|config| config.remove("service")) {
                config["url"] = format!("{}{}", self.service_url(), text(&service["path"])).into();
            }
        }
    }

    /// Does the same to the configurations that something else has installed.
    pub fn point_webhooks_at_service(&self) {
        for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
            self.wait_until(&format!("the {kind} names the lab's Service"), 60, || {
                let mut found = self.api.get(kind, "", "stallgate");
                self.point_at_service(&mut found.body);
                found.is_ok() && self.api.replace(&found.body).is_ok()
            });
        }
    }

    pub fn service_port(&self) -> u16 {
        self.service.port
    }

    pub fn service_url(&self) -> String {
        format!("https://127.0.0.1:{}", self.service.port)
    }

    /// The self-managed CA bundle, as PEM.
    pub fn stallgate_ca(&self) -> String {
        let secret = self.api.get("Secret", NAMESPACE, "stallgate-tls").ok();
        let pem = BASE64_STANDARD.decode(text(&secret["data"]["ca.crt"])).expect("base64");
        String::from_utf8_lossy(&pem).into_owned()
    }

    /// A client of a replica's TLS port that trusts the self-managed CA.
    pub fn client_of(&self, replica: &crate::Replica) -> Http {
        Http::new(replica.port, Some(pki::client_config(&self.stallgate_ca(), None)))
    }

    /// Restarts the scheduler with the shipped configuration, changed only in where it finds stallgate and its CA.
    pub fn use_extender(&self) {
        let mut config = Self::manifest("manifests/scheduler-config.yaml").remove(0);
        let extender = &mut config["extenders"][0];
        let path = text(&extender["urlPrefix"]).splitn(4, '/').nth(3).unwrap_or_default();
        extender["urlPrefix"] = format!("{}/{path}", self.service_url()).into();
        extender["tlsConfig"]["caFile"] = json!(self.write("stallgate-ca.crt", &self.stallgate_ca()));
        self.process("kube-scheduler").kill();
        self.plane.start_scheduler(config);
    }
}

//! The objects of an install: the shipped manifests, with the choices made, and with what an earlier install had set.

use anyhow::{Context, bail};
use serde_json::{Value, json};

use crate::{
    api::names,
    cli::shared::{
        files::Source,
        installed::HOLD,
        json::{each, text},
    },
};

const SELF_MANAGED: &str = include_str!("../../../manifests/install.yaml");
const CERT_MANAGER: &str = include_str!("../../../certs/install-cert-manager.yaml");
const KUBELET_PROXY: &str = include_str!("../../../manifests/options/kubelet-proxy.yaml");
const OUTAGE_HOLD: &str = include_str!("../../../manifests/options/outage-hold.yaml");

const POD: &str = "/spec/template/spec";
const CONTAINER: &str = "/spec/template/spec/containers/0";
/// What an administrator sets for their own cluster. An upgrade takes these from the Deployment that is there.
const KEPT_OF_POD: [&str; 7] =
    ["affinity", "imagePullSecrets", "nodeSelector", "priorityClassName", "securityContext", "tolerations", "volumes"];
const KEPT_OF_CONTAINER: [&str; 7] =
    ["args", "env", "envFrom", "image", "imagePullPolicy", "resources", "volumeMounts"];

const KUBELET_CA: &str = "kubelet-ca";
const VIA_PROXY: &str = "kubelet-via-proxy";
const INSECURE: &str = "kubelet-insecure-tls";

#[derive(Clone, Debug, PartialEq)]
pub enum KubeletAccess {
    /// Against this PEM, or else against the cluster's CA.
    Verify(Option<String>),
    Insecure,
    Proxy,
}

#[derive(Default)]
pub struct Choices {
    pub namespace: String,
    /// `None` keeps what is there, here and for the kubelets.
    pub image: Option<String>,
    pub kubelets: Option<KubeletAccess>,
    /// The `apiVersion` of MutatingAdmissionPolicy, if pods are to be held during an outage.
    pub hold: Option<&'static str>,
}

/// In the order in which they are applied. The Deployment is last, so that a new version finds its rights in place.
pub fn objects(choices: &Choices, installed: Option<&Value>) -> anyhow::Result<Vec<Value>> {
    let read = |yaml: &str| -> anyhow::Result<Vec<Value>> {
        let source = Source::new("<manifests>", yaml.replace(names::DEFAULT_NAMESPACE, &choices.namespace).as_bytes())?;
        Ok(source.documents()?.into_iter().map(|document| document.value).collect())
    };
    let volumes = installed.into_iter().flat_map(|deployment| each(&deployment["spec"]["template"]["spec"]["volumes"]));
    let uses_cert_manager = volumes.into_iter().any(|volume| volume["secret"]["secretName"] == "stallgate-serving");
    let mut objects = read(if uses_cert_manager { CERT_MANAGER } else { SELF_MANAGED })?;
    let place =
        objects.iter().position(|object| object["kind"] == "Deployment").context("no Deployment is built in")?;
    let mut deployment = objects.remove(place);

    match (installed, &choices.image) {
        (Some(installed), _) => keep(installed, &mut deployment),
        (None, None) => {
            bail!("stallgate is not installed yet, so name its image with --image; packaging/image.sh builds one")
        }
        (None, Some(_)) => {}
    }
    if let Some(image) = &choices.image {
        part(&mut deployment, CONTAINER)["image"] = json!(image);
    }
    if let Some(access) = &choices.kubelets {
        objects.extend(reach_kubelets(access, &choices.namespace, &mut deployment));
    }
    if uses_proxy(&deployment) {
        objects.extend(read(KUBELET_PROXY)?);
    }
    if let Some(version) = choices.hold {
        for mut overlay in read(OUTAGE_HOLD)? {
            if overlay["metadata"]["name"] == HOLD {
                overlay["apiVersion"] = version.into();
            }
            match objects.iter_mut().find(|object| object["kind"] == overlay["kind"]) {
                Some(object) => json_patch::merge(object, &overlay),
                // Before the webhooks come to rely on it.
                None => objects.insert(0, overlay),
            }
        }
    }
    objects.sort_by_key(|object| object["kind"] != "Namespace");
    objects.push(deployment);
    Ok(objects)
}

/// Every pointer that is passed is in the shipped Deployment.
fn part<'a>(deployment: &'a mut Value, pointer: &str) -> &'a mut Value {
    pointer.split('/').skip(1).fold(deployment, |value, step| match step.parse::<usize>() {
        Ok(index) => &mut value[index],
        Err(_) => &mut value[step],
    })
}

/// The server's container. Something else may have put another before it.
fn container(deployment: &Value) -> &Value {
    let mut containers = each(&deployment["spec"]["template"]["spec"]["containers"]);
    containers.find(|container| container["name"] == names::INSTALL).unwrap_or(&Value::Null)
}

fn keep(installed: &Value, deployment: &mut Value) {
    let parts = [
        (POD, &installed["spec"]["template"]["spec"], KEPT_OF_POD),
        (CONTAINER, container(installed), KEPT_OF_CONTAINER),
    ];
    for (pointer, old, fields) in parts {
        for field in fields.into_iter().filter(|field| !old[field].is_null()) {
            part(deployment, pointer)[field] = old[field].clone();
        }
    }
    // `stallgate uninstall` leaves it at zero.
    if installed["spec"]["replicas"].as_u64().is_some_and(|replicas| replicas > 0) {
        deployment["spec"]["replicas"] = installed["spec"]["replicas"].clone();
    }
}

fn variable_of(flag: &str) -> String {
    format!("STALLGATE_{}", flag.to_uppercase().replace('-', "_"))
}

pub fn uses_proxy(deployment: &Value) -> bool {
    let server = container(deployment);
    each(&server["args"]).any(|arg| text(arg).strip_prefix("--") == Some(VIA_PROXY))
        || each(&server["env"]).any(|it| it["name"] == variable_of(VIA_PROXY) && it["value"] != "false")
}

/// Puts this choice in the place of any earlier one. Gives the ConfigMap of a CA.
fn reach_kubelets(access: &KubeletAccess, namespace: &str, deployment: &mut Value) -> Option<Value> {
    let flags = [KUBELET_CA, INSECURE, VIA_PROXY];
    let (mut args, mut earlier) = (Vec::new(), each(&container(deployment)["args"]).map(text));
    while let Some(arg) = earlier.next() {
        match arg.strip_prefix("--").map(|flag| flag.split_once('=').map_or((flag, false), |(flag, _)| (flag, true))) {
            Some((KUBELET_CA, false)) => drop(earlier.next()),
            Some((flag, _)) if flags.contains(&flag) => {}
            _ => args.push(arg.to_owned()),
        }
    }
    drop(earlier);
    let folder = format!("/etc/stallgate/{KUBELET_CA}");
    args.extend(match access {
        KubeletAccess::Verify(None) => None,
        KubeletAccess::Verify(Some(_)) => Some(format!("--{KUBELET_CA}={folder}/ca.crt")),
        KubeletAccess::Insecure => Some(format!("--{INSECURE}")),
        KubeletAccess::Proxy => Some(format!("--{VIA_PROXY}")),
    });
    part(deployment, CONTAINER)["args"] = json!(args);

    let pem = if let KubeletAccess::Verify(pem) = access { pem.as_ref() } else { None };
    let config_map = format!("{}-{KUBELET_CA}", names::INSTALL);
    let volume = pem.map(|_| json!({"name": KUBELET_CA, "configMap": {"name": config_map}}));
    let mount = pem.map(|_| json!({"name": KUBELET_CA, "mountPath": folder, "readOnly": true}));
    for (pointer, list, entry) in [(POD, "volumes", volume), (CONTAINER, "volumeMounts", mount)] {
        let holder = part(deployment, pointer);
        let others = each(&holder[list]).filter(|known| known["name"] != KUBELET_CA).cloned();
        holder[list] = others.chain(entry).collect();
    }
    let metadata =
        json!({"name": config_map, "namespace": namespace, "labels": {"app.kubernetes.io/name": names::INSTALL}});
    pem.map(|pem| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"ca.crt": pem}}))
}

/// A variable of the Deployment that also says how to reach kubelets. No apply of ours can take away what another has set.
pub fn rival_variable(deployment: &Value) -> Option<&str> {
    let ours = [KUBELET_CA, INSECURE, VIA_PROXY].map(variable_of);
    each(&container(deployment)["env"])
        .map(|variable| text(&variable["name"]))
        .find(|name| ours.iter().any(|it| it == name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choices(image: Option<&str>, kubelets: Option<KubeletAccess>) -> Choices {
        Choices { namespace: names::DEFAULT_NAMESPACE.into(), image: image.map(Into::into), kubelets, hold: None }
    }

    fn deployment(choices: &Choices, installed: Option<&Value>) -> Value {
        objects(choices, installed).unwrap().pop().unwrap()
    }

    fn flags(deployment: &Value) -> Vec<&str> {
        each(&container(deployment)["args"])
            .map(text)
            .filter(|arg| arg.contains("kubelet") || *arg == "--mine")
            .collect()
    }

    #[test]
    fn an_upgrade_changes_only_what_is_asked() {
        let mut installed = deployment(&choices(Some("old"), None), None);
        part(&mut installed, CONTAINER)["args"] = json!(["serve", "--kubelet-ca", "/a", "--mine"]);
        part(&mut installed, CONTAINER)["resources"] = json!({"limits": {"memory": "2Gi"}});
        installed["spec"]["replicas"] = 3.into();
        assert_eq!(deployment(&choices(None, None), Some(&installed)), installed);

        for (access, wanted) in [
            (KubeletAccess::Verify(None), &["--mine"][..]),
            (KubeletAccess::Verify(Some("PEM".into())), &["--mine", "--kubelet-ca=/etc/stallgate/kubelet-ca/ca.crt"]),
            (KubeletAccess::Insecure, &["--mine", "--kubelet-insecure-tls"]),
            (KubeletAccess::Proxy, &["--mine", "--kubelet-via-proxy"]),
        ] {
            let all = objects(&choices(Some("new"), Some(access.clone())), Some(&installed)).unwrap();
            let upgraded = all.last().unwrap();
            assert_eq!((flags(upgraded), text(&container(upgraded)["image"])), (wanted.to_vec(), "new"));
            assert_eq!(json!(all).to_string().contains("nodes/proxy"), access == KubeletAccess::Proxy);
        }
    }

    #[test]
    fn an_install_under_cert_manager_stays_under_it() {
        let mut shipped = lab::Lab::manifest("certs/install-cert-manager.yaml").into_iter();
        let installed = shipped.find(|object| object["kind"] == "Deployment");
        let hold = Choices { hold: Some("admissionregistration.k8s.io/v1"), ..choices(None, None) };
        let all = objects(&hold, installed.as_ref()).unwrap();
        let webhooks = all.iter().find(|object| object["kind"] == "MutatingWebhookConfiguration").unwrap();
        assert!(webhooks["metadata"]["annotations"]["cert-manager.io/inject-ca-from"].is_string());
        assert!(all.iter().filter(|it| it["kind"] == "Role").all(|role| !role.to_string().contains("secrets")));
    }
}

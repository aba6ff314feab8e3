//! `stallgate install`: installs, upgrades or repairs from the manifests inside the binary, and ends with `doctor`'s verdict.

mod manifests;
mod rollout;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, bail, ensure};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};

use self::manifests::{Choices, KubeletAccess};
use super::{
    Common, doctor,
    shared::{
        connection::{Connection, Failure, escape, path, unless},
        files::Source,
        installed::{self, HOLD},
        json::text,
        output::{self, Format},
    },
};
use crate::api::{count, names, time::Span, verb::Verb};

const RBAC: &str = "rbac.authorization.k8s.io/v1";
const PROXY_ROLE: &str = "stallgate-proxy";

#[derive(clap::Args)]
#[command(
    after_help = "An upgrade keeps the image, the flags and every other choice that it is not given anew. Exits as doctor does.
-n names the namespace that stallgate is installed in.

Examples:
  stallgate install --image registry.example.com/stallgate:0.1.0
  stallgate install --kubelet-access insecure     # change one thing
  stallgate install --image IMAGE --dry-run > stallgate.yaml"
)]
pub struct Args {
    /// The server's image. The first install needs it
    #[arg(long, value_name = "REF", value_parser = image)]
    image: Option<String>,
    /// How kubelets are reached. A first install verifies them
    #[arg(long, value_name = "HOW")]
    kubelet_access: Option<Access>,
    /// Verify kubelets against the CAs in this PEM file, instead of the cluster's
    #[arg(long, value_name = "FILE", conflicts_with = "kubelet_access")]
    kubelet_ca: Option<PathBuf>,
    /// What enabled namespaces do with new pods while no replica runs. A first install refuses them
    #[arg(long, value_name = "WHAT")]
    outage: Option<Outage>,
    /// Print the manifests, and change nothing. Without a cluster, they are those of a first install
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for the replicas
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: Span,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Access {
    /// Directly, checking each certificate against the cluster's CA
    Verify,
    /// Directly, unchecked. Someone on the path could forge readings
    Insecure,
    /// Through the API server. Grants nodes/proxy, which can also run commands in any pod
    Proxy,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Outage {
    /// Their creation fails
    Refuse,
    /// They are stored, and wait. Needs MutatingAdmissionPolicy
    Hold,
}

fn image(text: &str) -> Result<String, &'static str> {
    let is_reference =
        !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"./:@_-[]".contains(&byte));
    (is_reference && !text.contains("://"))
        .then(|| text.to_owned())
        .ok_or("write an image reference, such as registry.example.com/stallgate:0.1.0")
}

pub async fn run(args: &Args, common: &Common) -> anyhow::Result<ExitCode> {
    if let Some(name) = &common.namespace {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
        ensure!(
            is_plain && name.len() <= 63,
            "{name:?} is no name for a namespace; use at most 63 small letters, digits and '-'"
        );
    }
    if args.dry_run {
        print(&dry_run(args, common).await?, common)?;
        return Ok(ExitCode::SUCCESS);
    }
    let cluster = &Connection::open(common).await?;
    let (choices, installed) = choose(args, common, cluster).await?;
    let objects = manifests::objects(&choices, installed.as_ref())?;
    for object in &objects {
        let what = || format!("cannot apply {} {}", text(&object["kind"]), text(&object["metadata"]["name"]));
        cluster.send(Verb::Apply, &apply_path(object), object).await.with_context(what)?;
    }
    remove_unused(cluster, &choices, &objects).await?;
    let done = if installed.is_some() { "upgraded" } else { "installed" };
    output::tell(&format!("{done} {} on {}; waiting for the replicas", count(objects.len(), "object"), cluster.server));

    rollout::await_replicas(cluster, &choices.namespace, args.timeout).await?;
    let nodes = rollout::await_readings(cluster, installed.is_some() && choices.kubelets.is_some()).await?;
    let verdict = doctor::run(common, cluster).await?;
    rollout::offer_choices(&nodes);
    Ok(verdict)
}

async fn dry_run(args: &Args, common: &Common) -> anyhow::Result<Vec<Value>> {
    let why = match Connection::open(common).await {
        Ok(cluster) => match choose(args, common, &cluster).await {
            Ok((choices, installed)) => return manifests::objects(&choices, installed.as_ref()),
            Err(error) if matches!(error.downcast_ref(), Some(Failure::Unreachable { .. })) => error,
            Err(error) => return Err(error),
        },
        Err(error) => error,
    };
    let namespace = common.namespace.clone().unwrap_or_else(|| names::DEFAULT_NAMESPACE.into());
    let hold = (args.outage == Some(Outage::Hold)).then_some(installed::ADMISSION);
    let choices = Choices { namespace, image: args.image.clone(), kubelets: kubelets(args)?, hold };
    let objects = manifests::objects(&choices, None)?;
    output::tell(&format!("note: these are the manifests of a first install: {why:#}"));
    Ok(objects)
}

fn print(objects: &[Value], common: &Common) -> anyhow::Result<()> {
    if common.output == Some(Format::Json) {
        return output::show(
            common.output,
            &json!({"apiVersion": "v1", "kind": "List", "items": objects}),
            String::new,
        );
    }
    for object in objects {
        output::print(&format!("---\n{}", output::render(Some(Format::Yaml), object, String::new)?))?;
    }
    Ok(())
}

fn kubelets(args: &Args) -> anyhow::Result<Option<KubeletAccess>> {
    let Some(file) = &args.kubelet_ca else {
        return Ok(args.kubelet_access.map(|access| match access {
            Access::Verify => KubeletAccess::Verify(None),
            Access::Insecure => KubeletAccess::Insecure,
            Access::Proxy => KubeletAccess::Proxy,
        }));
    };
    let source = Source::read(file)?;
    let (name, pem) = (&source.name, source.text());
    let found = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    ensure!(found.is_ok_and(|found| !found.is_empty()), "{name} holds no certificate in PEM, or a damaged one");
    ensure!(
        !pem.contains("PRIVATE KEY"),
        "{name} holds a private key, which would go into a ConfigMap; give only the certificates"
    );
    Ok(Some(KubeletAccess::Verify(Some(pem.to_owned()))))
}

/// Also gives the Deployment that is there.
async fn choose(args: &Args, common: &Common, cluster: &Connection) -> anyhow::Result<(Choices, Option<Value>)> {
    let webhooks = unless(&[404], cluster.get(&installed::webhook(installed::WEBHOOKS[0])).await)?.unwrap_or_default();
    let namespace = installed::namespace(cluster, common).await?;
    if let Some(other) =
        webhooks["webhooks"][0]["clientConfig"]["service"]["namespace"].as_str().filter(|it| *it != namespace)
    {
        bail!(
            "stallgate is installed in {other}, and a cluster has room for one install; leave -n out, or uninstall that first"
        );
    }
    let deployment = unless(&[404], cluster.get(&rollout::deployment(&namespace)).await)?;
    let parts = [deployment.as_ref().unwrap_or(&Value::Null), &webhooks];
    if let Some(release) =
        parts.iter().find_map(|part| part["metadata"]["annotations"]["meta.helm.sh/release-name"].as_str())
    {
        bail!("the Helm release {release} owns this install; run `helm upgrade --reset-then-reuse-values` instead");
    }
    let kubelets = kubelets(args)?;
    if let Some(name) = deployment.as_ref().filter(|_| kubelets.is_some()).and_then(manifests::rival_variable) {
        bail!(
            "the Deployment sets {name}; remove that with `kubectl -n {namespace} set env deployment/stallgate {name}-`"
        );
    }
    let holds = match args.outage {
        Some(outage) => outage == Outage::Hold,
        None => installed::holds_pods(cluster).await?,
    };
    let hold = if holds {
        let unserved = "this cluster has no MutatingAdmissionPolicy, which Kubernetes serves from 1.36; use --outage refuse, \
                        and the label stallgate.dev/enabled=best-effort where pods must start";
        Some(installed::hold_api(cluster).await?.context(unserved)?)
    } else {
        None
    };
    Ok((Choices { namespace, image: args.image.clone(), kubelets, hold }, deployment))
}

/// With force, since our manifests are the last word on the fields that they set.
fn apply_path(object: &Value) -> String {
    let kind = text(&object["kind"]).to_lowercase();
    let plural = match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind.ends_with('s') => format!("{kind}es"),
        None => format!("{kind}s"),
    };
    let collection = path(text(&object["apiVersion"]), object["metadata"]["namespace"].as_str(), &plural);
    format!("{collection}/{}?fieldManager=stallgate-install&force=true", escape(text(&object["metadata"]["name"])))
}

/// What an earlier choice needed, and this one does not.
async fn remove_unused(cluster: &Connection, choices: &Choices, objects: &[Value]) -> Result<(), Failure> {
    let mut unused = Vec::new();
    if choices.hold.is_none() {
        unused.extend(
            installed::hold_policies(cluster).await?.into_iter().map(|collection| format!("{collection}/{HOLD}")),
        );
    }
    if objects.iter().all(|object| object["metadata"]["name"] != PROXY_ROLE) {
        unused
            .extend(["clusterrolebindings", "clusterroles"].map(|it| format!("{}/{PROXY_ROLE}", path(RBAC, None, it))));
    }
    for object in unused {
        unless(&[404], cluster.send(Verb::Delete, &object, &Value::Null).await)?;
    }
    Ok(())
}

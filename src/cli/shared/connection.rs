//! The cluster, with the user's own credentials. Each way of failing gives one line that names the fix.

use std::time::Duration;

use anyhow::{Context, anyhow};
use http::StatusCode;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;

use crate::{
    api::{names, one_line, verb::Verb, workload::Native},
    cli::Common,
    cluster::{
        api::{Api, CallError},
        discovery,
    },
};

/// Longer than the API server gives a write, so that a slow webhook shows as itself.
const TIMEOUT: Duration = Duration::from_secs(35);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub const CORE: &str = "v1";

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("cannot reach the cluster at {server}: {cause}; check --context and KUBECONFIG")]
    Unreachable { server: String, cause: String },
    #[error("the cluster does not accept your credentials; log in again, or check --context")]
    Unauthorized,
    #[error(
        "stallgate is not installed in this cluster; run `stallgate install --image REF`, or apply manifests/install.yaml"
    )]
    NotInstalled,
    #[error("{message}{}", if self.lacks_a_right() { "; ask an administrator for that right" } else { "" })]
    Refused { code: u16, message: String },
}

impl Failure {
    /// Admission refuses with 403 too, in other words.
    pub fn lacks_a_right(&self) -> bool {
        matches!(self, Self::Refused { code: 403, message } if message.contains("is forbidden: User "))
    }

    pub fn is(&self, status: u16) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == status)
    }
}

fn refusal(path: &str, status: StatusCode, body: &str) -> Failure {
    let details: Value = serde_json::from_str(body).unwrap_or_default();
    let names_an_object = details["details"]["name"].is_string();
    match status.as_u16() {
        401 if !path.contains("/proxy/") => Failure::Unauthorized,
        404 if path.contains(names::API_VERSION) && !names_an_object => Failure::NotInstalled,
        code => {
            let bare = || format!("{status}: {}", one_line(body.trim(), 200));
            Failure::Refused { code, message: details["message"].as_str().map_or_else(bare, str::to_owned) }
        }
    }
}

/// `None` in place of a failure with one of these statuses.
pub fn unless<T>(statuses: &[u16], outcome: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match outcome {
        Err(failure) if statuses.iter().any(|status| failure.is(*status)) => Ok(None),
        other => other.map(Some),
    }
}

/// The path of a collection: in `namespace`, or else in all of them.
pub fn path(api_version: &str, namespace: Option<&str>, plural: &str) -> String {
    let root = if api_version == CORE { "api" } else { "apis" };
    let scope = namespace.map(|namespace| format!("namespaces/{}/", escape(namespace))).unwrap_or_default();
    format!("/{root}/{api_version}/{scope}{plural}")
}

/// Makes `text` one segment of a path, or one value of a query.
pub fn escape(text: &str) -> String {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    text.bytes().map(|byte| if plain(byte) { char::from(byte).into() } else { format!("%{byte:02X}") }).collect()
}

pub struct Reply {
    pub body: String,
    pub warnings: Vec<String>,
}

#[derive(Clone)]
pub struct Connection {
    api: Api,
    pub server: String,
    /// From `-n`, or else the context.
    pub namespace: String,
}

impl Connection {
    pub async fn open(common: &Common) -> anyhow::Result<Self> {
        let options = KubeConfigOptions { context: common.context.clone(), ..KubeConfigOptions::default() };
        let file = common.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        let loaded = match file {
            Ok(file) => kube::Config::from_custom_kubeconfig(file, &options).await,
            Err(error) => Err(error),
        };
        // In a pod there is no kubeconfig; but one that was asked for is never swapped for the pod's account.
        let asked = common.kubeconfig.is_some() || common.context.is_some() || std::env::var_os("KUBECONFIG").is_some();
        let config =
            loaded.or_else(|error| (!asked).then(kube::Config::incluster).and_then(Result::ok).ok_or(error)).map_err(
                |error| anyhow!("no cluster to talk to: {error}; set KUBECONFIG, --kubeconfig or --context"),
            )?;
        let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let namespace = common.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        let api = Api::new(config, CONNECT_TIMEOUT).context("cannot use the kubeconfig's credentials")?;
        Ok(Self { api, server, namespace })
    }

    /// A null body is none.
    pub async fn send(&self, verb: Verb, path: &str, body: &Value) -> Result<Reply, Failure> {
        self.call(Some(verb), path, if body.is_null() { String::new() } else { body.to_string() }).await
    }

    async fn call(&self, verb: Option<Verb>, path: &str, body: String) -> Result<Reply, Failure> {
        let reply =
            self.api.call(verb, path, body.into_bytes(), TIMEOUT).await.map_err(|error| self.explain(path, error))?;
        Ok(Reply { body: String::from_utf8_lossy(&reply.body).into_owned(), warnings: reply.warnings })
    }

    fn explain(&self, path: &str, error: CallError) -> Failure {
        let cause = match error {
            CallError::Status(status, body) => return refusal(path, status, &String::from_utf8_lossy(&body)),
            CallError::Unsendable(error) => error.to_string(),
            CallError::Transport(error) => anyhow::Error::from_boxed(error).root_cause().to_string(),
            CallError::TimedOut => format!("no answer in {}s", TIMEOUT.as_secs()),
            CallError::Unreadable(_) => "what answers there is not a Kubernetes API server".into(),
        };
        Failure::Unreachable { server: self.server.clone(), cause }
    }

    pub async fn text(&self, path: &str) -> Result<String, Failure> {
        Ok(self.call(None, path, String::new()).await?.body)
    }

    pub async fn get(&self, path: &str) -> Result<Value, Failure> {
        serde_json::from_str(&self.text(path).await?).map_err(|error| self.explain(path, CallError::Unreadable(error)))
    }

    /// Every page of a collection. `path` may carry a query.
    pub async fn list(&self, path: &str) -> Result<Vec<Value>, Failure> {
        self.list_where(path, |_| true).await
    }

    /// Only the objects to `keep` stay in memory.
    pub async fn list_where(&self, path: &str, keep: impl Fn(&Value) -> bool) -> Result<Vec<Value>, Failure> {
        let mut all = Vec::new();
        let each = |json: &str| {
            if let Some(mut item) = serde_json::from_str::<Value>(json).ok().filter(|it| it.is_object() && keep(it)) {
                item["metadata"].as_object_mut().map(|metadata| metadata.remove("managedFields"));
                all.push(item);
            }
        };
        let list = self.api.items(path, TIMEOUT, each).await.map_err(|error| self.explain(path, error))?;
        for item in &mut all {
            // The items of a built-in list do not say what they are.
            item["kind"] = list.kind.trim_end_matches("List").into();
            item["apiVersion"] = list.api_version.as_str().into();
        }
        Ok(all)
    }

    /// Empty if the user may not list it, or the cluster does not serve it.
    pub async fn list_if_allowed(&self, path: &str) -> Result<Vec<Value>, Failure> {
        Ok(unless(&[403, 404], self.list(path).await)?.unwrap_or_default())
    }

    /// Fails unless our kinds are served. Every user may ask that.
    pub async fn require_install(&self) -> Result<(), Failure> {
        self.get(&format!("/apis/{}", names::API_VERSION)).await.map(drop)
    }

    /// The version in which the cluster serves PodGroups.
    pub async fn workload_api(&self) -> Result<Option<Native>, Failure> {
        discovery::served(|path| async move { unless(&[404], self.get(&path).await) }).await
    }
}

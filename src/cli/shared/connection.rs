//! The cluster, with the user's own credentials. Each way of failing gives one line that names the fix.

use std::{rc::Rc, time::Duration};

use anyhow::{Context, anyhow};
use http::StatusCode;
use kube::{
    client::Body,
    config::{KubeConfigOptions, Kubeconfig},
};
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

/// A copy of a cluster's objects, which answers reads in the API server's place.
pub trait Cache {
    /// The object at `path`, or an array of those in a collection. `None` if only the API server can tell.
    fn read(&self, path: &str) -> Option<Result<Value, Failure>>;

    fn workload_api(&self) -> Option<Native>;
}

#[derive(Clone)]
pub struct Connection {
    /// A simulated cluster has none.
    api: Option<Api>,
    cache: Option<Rc<dyn Cache>>,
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
        Ok(Self { api: Some(api), cache: None, server, namespace })
    }

    /// To a cluster that exists only in `cache`.
    pub fn simulated(cache: Rc<dyn Cache>) -> Self {
        Self { api: None, cache: Some(cache), server: "simulation".into(), namespace: String::new() }
    }

    /// The same cluster, read through `cache`.
    pub fn cached(&self, cache: Rc<dyn Cache>) -> Self {
        Self { cache: Some(cache), ..self.clone() }
    }

    pub fn within(&self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self.clone() }
    }

    fn api(&self) -> Result<&Api, Failure> {
        self.api
            .as_ref()
            .ok_or_else(|| Failure::Refused { code: 404, message: "a simulation does not have that".into() })
    }

    fn read_cache(&self, path: &str) -> Option<Result<Value, Failure>> {
        self.cache.as_ref()?.read(path)
    }

    /// A null body is none.
    pub async fn send(&self, verb: Verb, path: &str, body: &Value) -> Result<Reply, Failure> {
        self.call(Some(verb), path, if body.is_null() { String::new() } else { body.to_string() }).await
    }

    async fn call(&self, verb: Option<Verb>, path: &str, body: String) -> Result<Reply, Failure> {
        let reply = self
            .api()?
            .call(verb, path, body.into_bytes(), TIMEOUT)
            .await
            .map_err(|error| self.explain(path, error))?;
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
        if let Some(cached) = self.read_cache(path) {
            return cached;
        }
        serde_json::from_str(&self.text(path).await?).map_err(|error| self.explain(path, CallError::Unreadable(error)))
    }

    /// Every page of a collection. `path` may carry a query.
    pub async fn list(&self, path: &str) -> Result<Vec<Value>, Failure> {
        self.list_where(path, |_| true).await
    }

    /// Only the objects to `keep` stay in memory.
    pub async fn list_where(&self, path: &str, keep: impl Fn(&Value) -> bool) -> Result<Vec<Value>, Failure> {
        if let Some(cached) = self.read_cache(path) {
            let Value::Array(items) = cached? else { return Ok(Vec::new()) };
            return Ok(items.into_iter().filter(keep).collect());
        }
        let mut all = Vec::new();
        let each = |json: &str| {
            if let Some(mut item) = serde_json::from_str::<Value>(json).ok().filter(|it| it.is_object() && keep(it)) {
                item["metadata"].as_object_mut().map(|metadata| metadata.remove("managedFields"));
                all.push(item);
            }
        };
        let list = self.api()?.items(path, TIMEOUT, each).await.map_err(|error| self.explain(path, error))?;
        for item in &mut all {
            // The items of a built-in list do not say what they are.
            item["kind"] = list.kind.trim_end_matches("List").into();
            item["apiVersion"] = list.api_version.as_str().into();
        }
        Ok(all)
    }

    /// Shows `each` the JSON of every item of a collection, and gives the resourceVersion from which to watch it.
    pub async fn list_each(&self, path: &str, each: impl FnMut(&str)) -> Result<String, Failure> {
        let list = self.api()?.items(path, TIMEOUT, each).await.map_err(|error| self.explain(path, error))?;
        Ok(list.position.resource_version)
    }

    /// An answer that is still to be read, such as a watch. The caller sets the deadline.
    pub async fn stream(&self, path: &str) -> Result<Body, Failure> {
        Ok(self.api()?.open(None, path, Vec::new()).await.map_err(|error| self.explain(path, error))?.into_body())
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
        if let Some(cache) = &self.cache {
            return Ok(cache.workload_api());
        }
        discovery::served(|path| async move { unless(&[404], self.get(&path).await) }).await
    }
}

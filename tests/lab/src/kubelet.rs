//! Nodes, each with a simulated kubelet that serves its stats over TLS.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    Api, Lab, Stats,
    api::{items, text},
    build::{self, Edit},
    http::{Body, respond, serve},
    pki::Pair,
    runtime::lock,
};

/// As long as a real kubelet trusts a token that it has checked.
const TRUST_FOR: Duration = Duration::from_secs(120);

/// By default 16 CPUs, 64Gi and 1,000 pods; calm; with a certificate from the cluster's CA.
#[derive(Clone)]
pub struct NodeSpec {
    name: String,
    labels: Value,
    capacity: Value,
    taints: Vec<Value>,
    stats: Stats,
    certificate: Option<Pair>,
}

impl NodeSpec {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            labels: json!({"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}),
            capacity: json!({"cpu": "16", "memory": "64Gi", "pods": "1000"}),
            taints: Vec::new(),
            stats: Stats::calm(),
            certificate: None,
        }
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels[key] = value.into();
        self
    }

    pub fn capacity(mut self, resource: &str, quantity: &str) -> Self {
        self.capacity[resource] = quantity.into();
        self
    }

    pub fn cpu(self, quantity: &str) -> Self {
        self.capacity("cpu", quantity)
    }

    pub fn taint(mut self, key: &str, effect: &str) -> Self {
        self.taints.push(json!({"key": key, "effect": effect}));
        self
    }

    pub fn stats(self, stats: Stats) -> Self {
        Self { stats, ..self }
    }

    pub fn certificate(self, pair: Pair) -> Self {
        Self { certificate: Some(pair), ..self }
    }
}

#[derive(Clone)]
pub struct Node {
    pub name: String,
    api: Api,
    state: Arc<Mutex<State>>,
}

struct State {
    stats: Stats,
    began: (Timestamp, Instant),
    /// Every token that it was shown, and when each last passed.
    tokens: HashMap<String, Option<Instant>>,
    polls: usize,
}

impl Lab {
    /// A Ready node with no taints but those asked for.
    pub fn add_node(&self, spec: NodeSpec) -> Node {
        let began = (Timestamp::now(), Instant::now());
        let state = State { stats: spec.stats, began, tokens: HashMap::new(), polls: 0 };
        let api = self.api.with_token(&self.plane.token("lab:kubelet"));
        let node = Node { name: spec.name, api, state: Arc::new(state.into()) };
        let (kubelet, tls) = (node.clone(), spec.certificate.as_ref().unwrap_or(&self.plane.serving).server_config());
        let (port, task) = serve(tls, move |request| kubelet.clone().handle(request));
        lock(&self.tasks).push(task);
        lock(&self.nodes).push(node.clone());

        let status = json!({"capacity": spec.capacity, "allocatable": spec.capacity,
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
            "nodeInfo": {"operatingSystem": "linux", "kubeletVersion": format!("v1.{}.0", self.plane.minor)},
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}]});
        let object = build::object("v1", "Node", "", &node.name);
        let object = object
            .merge(json!({"metadata": {"labels": spec.labels}, "spec": {"taints": spec.taints}, "status": status}));
        self.api.create(&object).ok();
        // Admission appends the not-ready taint, and nothing here would lift it.
        let not_ready = format!("/spec/taints/{}", spec.taints.len());
        self.api.patch("Node", "", &node.name, &json!([{"op": "remove", "path": not_ready}])).ok();
        node
    }

    /// More Nodes that name the same kubelet, and take no pods.
    pub fn add_twins(&self, node: &Node, count: usize) {
        let status = node.object()["status"].take();
        crate::in_parallel(4, count, |index| {
            let twin = build::object("v1", "Node", "", &format!("{}-{index}", node.name));
            self.api.create(&twin.merge(json!({"status": status}))).ok();
        });
    }
}

impl Node {
    /// Changes what the kubelet answers, from now.
    pub fn play(&self, stats: Stats) {
        let mut state = lock(&self.state);
        (state.stats, state.began) = (stats, (Timestamp::now(), Instant::now()));
    }

    /// How many authorized requests for stats it has had.
    pub fn polls(&self) -> usize {
        lock(&self.state).polls
    }

    /// Every bearer token that it has been shown.
    pub fn tokens(&self) -> Vec<String> {
        lock(&self.state).tokens.keys().cloned().collect()
    }

    pub fn object(&self) -> Value {
        self.api.get("Node", "", &self.name).ok()
    }

    /// The reason and message of its `stallgate.dev/Stalled` condition. Both are empty if it has none.
    pub fn verdict(&self) -> (String, String) {
        let object = self.object();
        let condition = build::condition(&object, "stallgate.dev/Stalled");
        (text(&condition["reason"]).into(), text(&condition["message"]).into())
    }

    /// Each as `key:effect`.
    pub fn taints(&self) -> Vec<String> {
        let describe = |taint: &Value| format!("{}:{}", text(&taint["key"]), text(&taint["effect"]));
        items(&self.object()["spec"]["taints"]).iter().map(describe).collect()
    }

    /// Whether it has the stalled taint.
    pub fn is_closed(&self) -> bool {
        self.taints().iter().any(|taint| taint == "stallgate.dev/stalled:NoSchedule")
    }

    async fn handle(self, request: Request<Incoming>) -> anyhow::Result<Response<Body>> {
        let (head, _) = request.into_parts();
        if head.uri.path().starts_with("/containerLogs/") {
            return Ok(respond(200, ""));
        }
        let bearer = head.headers.get("authorization").and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        Ok(match self.authorize(bearer.unwrap_or_default()).await {
            Err((code, why)) => respond(code, why),
            Ok(()) if head.uri.path() == "/stats/summary" => self.summary().await,
            Ok(()) => respond(404, "404 page not found"),
        })
    }

    pub(crate) async fn summary(&self) -> Response<Body> {
        let (stats, (began, since)) = {
            let mut state = lock(&self.state);
            state.polls += 1;
            (state.stats.clone(), state.began)
        };
        match stats.answer(began, since.elapsed()) {
            Some((code, body)) => respond(code, body),
            None => match stats {
                Stats::HangAfter(bytes) => {
                    let spaces = stream::repeat(Bytes::from_static(&[b' '; 1 << 14])).take(bytes >> 14);
                    let frames = spaces.map(|data| Ok(Frame::data(data))).chain(stream::pending());
                    Response::new(StreamBody::new(frames).boxed_unsync())
                }
                _ => std::future::pending().await,
            },
        }
    }

    /// Asks the API server whose the token is, and whether they may get this node's stats.
    async fn authorize(&self, token: &str) -> Result<(), (u16, &'static str)> {
        let passed = *lock(&self.state).tokens.entry(token.into()).or_default();
        if passed.is_some_and(|at| at.elapsed() < TRUST_FOR) {
            return Ok(());
        }
        let review = async |path: &str, spec: Value| {
            let mut reply = self.api.send("POST", path, "application/json", &json!({"spec": spec})).await;
            if reply.is_ok() { reply.body["status"].take() } else { Value::Null }
        };
        let identity = review("/apis/authentication.k8s.io/v1/tokenreviews", json!({"token": token})).await;
        if identity["authenticated"] != true {
            return Err((401, "Unauthorized"));
        }
        let question = json!({"user": identity["user"]["username"], "groups": identity["user"]["groups"],
            "resourceAttributes": {"verb": "get", "resource": "nodes", "subresource": "stats", "name": self.name}});
        if review("/apis/authorization.k8s.io/v1/subjectaccessreviews", question).await["allowed"] != true {
            return Err((403, "Forbidden (verb=get, resource=nodes, subresource(s)=[stats])"));
        }
        lock(&self.state).tokens.insert(token.into(), Some(Instant::now()));
        Ok(())
    }
}

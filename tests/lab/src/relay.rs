//! A proxy between one replica and the API server, through which a test makes that path fail.

use std::sync::{Arc, Mutex};

use anyhow::bail;
use futures::stream;
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use tokio::sync::watch;

use crate::{
    Http, Lab, Node,
    http::{Body, respond, serve},
    runtime::lock,
};

/// What to do with one request.
pub enum Interference {
    Pass,
    /// Answer with this status and body. The API server never sees the request.
    Answer(u16, String),
    /// Answer 200, and then send nothing, for ever.
    Silence,
    /// Carry the request out, and drop the connection instead of answering.
    LoseReply,
    /// Hold the request until the relay is [`Relay::restore`]d, and then carry it out, even if its sender has left.
    Hold,
}

type Rule = dyn FnMut(&str, &str) -> Interference + Send;

#[derive(Clone)]
pub struct Relay {
    upstream: Http,
    nodes: Arc<Mutex<Vec<Node>>>,
    rule: Arc<Mutex<Box<Rule>>>,
    link: watch::Sender<Link>,
}

#[derive(Clone, Copy, Default)]
struct Link {
    cut: bool,
    /// How many times streams have been broken, and the relay restored.
    breaks: u32,
    restores: u32,
}

impl Relay {
    pub(crate) fn start(lab: &Lab) -> (Self, u16) {
        let rule: Box<Rule> = Box::new(|_, _| Interference::Pass);
        let (upstream, nodes) = (lab.api.http.clone(), lab.nodes.clone());
        let relay = Self { upstream, nodes, rule: Arc::new(rule.into()), link: watch::Sender::default() };
        let handler = relay.clone();
        let (port, task) = serve(lab.plane.serving.server_config(), move |request| handler.clone().handle(request));
        lock(&lab.tasks).push(task);
        (relay, port)
    }

    /// `rule` is given each later request's method, and its path with the query.
    pub fn interfere(&self, rule: impl FnMut(&str, &str) -> Interference + Send + 'static) {
        *lock(&self.rule) = Box::new(rule);
    }

    /// As a partition does: requests get no answer, and watches go quiet without closing.
    pub fn cut_off(&self) {
        self.link.send_modify(|link| link.cut = true);
    }

    /// Ends a cut and any interference. What a cut held up is delivered late, as TCP would.
    pub fn restore(&self) {
        self.interfere(|_, _| Interference::Pass);
        self.link.send_modify(|link| (link.cut, link.restores) = (false, link.restores + 1));
    }

    /// Drops the connection of every open watch.
    pub fn break_watches(&self) {
        self.link.send_modify(|link| link.breaks += 1);
    }

    async fn handle(self, request: Request<Incoming>) -> anyhow::Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, body.collect().await?.to_bytes());
        let (target, mut link) = (request.uri().to_string(), self.link.subscribe());
        let before = *link.wait_for(|link| !link.cut).await?;
        let interference = lock(&self.rule)(request.method().as_str(), &target);
        let response = match interference {
            Interference::Pass => self.upstream.open(request).await?,
            Interference::Answer(code, body) => return Ok(respond(code, body)),
            Interference::Silence => return Ok(Response::new(StreamBody::new(stream::pending()).boxed_unsync())),
            Interference::LoseReply => bail!("lost the reply {}", self.upstream.send(request).await),
            Interference::Hold => {
                let (mut link, upstream) = (link.clone(), self.upstream.clone());
                let late = tokio::spawn(async move {
                    link.wait_for(|link| link.restores > before.restores).await.map(drop)?;
                    upstream.open(request).await
                });
                late.await??
            }
        };
        // The API server authorizes a request for nodes/proxy, and then refuses to dial loopback. The last hop is played here.
        let proxied = |node: &&Node| target.starts_with(&format!("/api/v1/nodes/{}/proxy/stats/summary", node.name));
        let node = lock(&self.nodes).iter().find(proxied).cloned();
        if let Some(node) = node.filter(|_| response.status() == 400) {
            return Ok(node.summary().await);
        }
        let watching = target.contains("watch=true");
        Ok(response.map(|body| {
            let frames = stream::unfold((body, link), move |(mut body, mut link)| async move {
                let broken = |link: &Link| watching && link.breaks > before.breaks;
                let frame = tokio::select! {
                    frame = body.frame() => Some(frame),
                    _ = link.wait_for(broken) => None,
                };
                let now = *link.wait_for(|link| !link.cut || broken(link)).await.ok()?;
                let frame = match frame.filter(|_| !broken(&now)) {
                    Some(frame) => frame?.map_err(anyhow::Error::from),
                    None => Err(anyhow::anyhow!("the watch was broken")),
                };
                Some((frame, (body, link)))
            });
            StreamBody::new(frames).boxed_unsync()
        }))
    }
}

//! As much of an API server as `serve` needs: paged lists, watches, a Lease and tokens.
//!
//! Other writes are acknowledged and forgotten.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::{
    FutureExt, StreamExt,
    channel::mpsc::{UnboundedSender, unbounded},
};
use http::{Method, Request, Response, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Frame, Incoming};
use serde_json::{Value, json};
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

use super::objects::Collection;

type Body = UnsyncBoxBody<Bytes, Infallible>;

pub struct Api {
    collections: HashMap<&'static str, Collection>,
    expiry: Arc<Notify>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    lease: Option<Value>,
    revision: u64,
    first_page: Option<Instant>,
    /// When each collection was watched, if it has been since it was last listed.
    watched: HashMap<String, Option<Instant>>,
    /// Feeds the latest watch of pods.
    pod_events: Option<UnboundedSender<Value>>,
}

impl Api {
    pub fn new(collections: HashMap<&'static str, Collection>) -> Self {
        Self { collections, expiry: Arc::default(), state: Mutex::default() }
    }

    pub fn expire(&self) {
        let mut state = self.state();
        state.first_page = None;
        state.watched.values_mut().for_each(|since| *since = None);
        self.expiry.notify_waiters();
    }

    pub fn is_watched(&self) -> bool {
        self.state().watched.values().all(Option::is_some)
    }

    /// From the first page of pods after [`Self::expire`] to their next watch, once every kind is watched again.
    pub fn relisted(&self) -> Option<Duration> {
        let state = self.is_watched().then(|| self.state())?;
        Some((*state.watched.get("pods")?)? - state.first_page?)
    }

    pub fn pod(&self, index: usize) -> Result<Value> {
        let mut json = String::new();
        (self.collections["pods"].write)(index, &mut json);
        Ok(serde_json::from_str(&json)?)
    }

    pub fn send_pod_event(&self, kind: &str, pod: &Value) -> Result<()> {
        let watch = self.state().pod_events.clone().context("pods are not watched")?;
        watch.unbounded_send(json!({"type": kind, "object": pod})).context("the watch of pods has ended")
    }

    pub async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let query: HashMap<_, _> =
            head.uri.query().unwrap_or("").split('&').filter_map(|q| q.split_once('=')).collect();
        let path = head.uri.path();
        let last = path.rsplit('/').next().unwrap_or("");
        let (status, body) = match (head.method, self.collections.get(last)) {
            (method, _) if path.contains("/leases") => self.lease(&method, &body)?,
            (Method::GET, Some(_)) if query.contains_key("watch") => (200, self.watch(last, &query)?),
            (Method::GET, Some(collection)) => (200, self.page(last, collection, &query)?),
            (Method::GET, None) => (404, whole(failure(404, "NotFound"))),
            (Method::POST, _) if last == "token" => {
                let expiry = jiff::Timestamp::now() + Duration::from_secs(3600);
                let status = json!({"token": "unchecked", "expirationTimestamp": expiry});
                (
                    201,
                    whole(json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "status": status})),
                )
            }
            _ => (200, whole(json!({"metadata": {}}))),
        };
        Ok(Response::builder().status(status).header(CONTENT_TYPE, "application/json").body(body)?)
    }

    fn page(&self, name: &str, collection: &Collection, query: &HashMap<&str, &str>) -> Result<Body> {
        let number = |key| query.get(key).filter(|text| !text.is_empty()).map(|text| text.parse::<usize>()).transpose();
        let from = number("continue")?.unwrap_or(0);
        let to = number("limit")?.map_or(collection.count, |limit| collection.count.min(from + limit));
        {
            let mut state = self.state();
            state.watched.insert(name.to_owned(), None);
            if name == "pods" {
                state.first_page.get_or_insert_with(Instant::now);
            }
        }
        let more = if to < collection.count { format!(r#","continue":"{to}""#) } else { String::new() };
        let mut page = format!(r#"{{"kind":"List","metadata":{{"resourceVersion":"1"{more}}},"items":["#);
        for index in from..to {
            page.push_str(if index == from { "" } else { "," });
            (collection.write)(index, &mut page);
        }
        Ok(Full::from(page + "]}").boxed_unsync())
    }

    fn watch(&self, name: &str, query: &HashMap<&str, &str>) -> Result<Body> {
        let length = query.get("timeoutSeconds").map_or(Ok(1800), |seconds| seconds.parse())?;
        let expired = self.expiry.clone().notified_owned();
        self.state().watched.entry(name.to_owned()).or_default().get_or_insert_with(Instant::now);
        let (sender, changes) = unbounded();
        if name == "pods" {
            self.state().pod_events = Some(sender);
        }
        let ended = async move {
            timeout(Duration::from_secs(length), expired).await.ok()?;
            Some(json!({"type": "ERROR", "object": failure(410, "Expired")}))
        }
        .shared();
        let events = changes.take_until(ended.clone()).chain(ended.into_stream().filter_map(async |gone| gone));
        Ok(StreamBody::new(events.map(|event| Ok(Frame::data(format!("{event}\n").into())))).boxed_unsync())
    }

    fn lease(&self, method: &Method, body: &[u8]) -> Result<(u16, Body)> {
        let mut state = self.state();
        if method != Method::GET {
            let mut lease: Value = serde_json::from_slice(body)?;
            if state.lease.is_none() {
                // A new leader lists the pods again. Until it has, it must not count as having caught up.
                state.watched.insert("pods".to_owned(), None);
            }
            state.revision += 1;
            lease["metadata"]["resourceVersion"] = state.revision.to_string().into();
            state.lease = Some(lease);
        }
        Ok(state.lease.clone().map_or_else(|| (404, whole(failure(404, "NotFound"))), |lease| (200, whole(lease))))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn whole(body: Value) -> Body {
    Full::from(body.to_string()).boxed_unsync()
}

fn failure(code: u16, reason: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": reason})
}

//! Lists and then watches one kind, for ever.
//!
//! kube's own watcher needs a typed object for each event, cannot be told to list again, and takes five minutes to notice a
//! silent connection.

use std::{collections::HashSet, sync::Arc, time::Duration};

use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout_at};

use super::hub::Hub;
use crate::{
    api::{failure::Failure, kind::Kind, meta::Named},
    index::{
        event::Event,
        object::{Decoder, Object},
    },
};

/// The server ends each watch after this. One that outlasts it has gone silent.
const WATCH_SECONDS: u64 = 25;
const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS + 5);
const BACKOFF: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(3));
/// How often to look for a kind that the cluster does not serve.
const UNSERVED: Duration = Duration::from_secs(30);
/// After so many failures with no news in between, about ten seconds of them, what we hold is no longer trusted.
const MOST_FAILURES: u32 = 8;
const LONGEST_EVENT: usize = 16 << 20;

#[derive(Deserialize)]
struct WatchEvent<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

struct Watcher {
    hub: Arc<Hub>,
    kind: Kind,
    decoder: Decoder,
    /// Where to go on from. Empty when a list must come first.
    version: String,
}

pub async fn run(hub: Arc<Hub>, kind: Kind) {
    let mut epochs = hub.epochs();
    let mut watcher = Watcher { hub, kind, decoder: Decoder::default(), version: String::new() };
    loop {
        let epoch = *epochs.borrow_and_update();
        watcher.version.clear();
        tokio::select! {
            _ = epochs.changed() => {}
            () = watcher.follow(epoch) => {}
        }
    }
}

impl Watcher {
    async fn follow(&mut self, epoch: u64) {
        let (kind, native) = (self.kind, self.hub.read().catalog().native);
        let (path, mut backoff, mut failures) = (kind.collection(native, ""), BACKOFF.0, 0u32);
        if kind.is_native() && native.is_none() {
            self.serve_none(epoch);
            return std::future::pending().await;
        }
        loop {
            let (began, from, lists) = (Instant::now(), self.version.clone(), self.version.is_empty());
            let outcome = if lists { self.list(&path, epoch).await } else { self.watch(&path).await };
            failures = if outcome.is_ok() || self.version != from { 0 } else { failures.saturating_add(1) };
            if began.elapsed() > BACKOFF.1 {
                backoff = BACKOFF.0;
            }
            match outcome {
                Ok(()) if lists || began.elapsed() > BACKOFF.1 => continue,
                // A watch that ends at once must not be opened again in a tight loop.
                Ok(()) => {}
                Err(failure) if failure.is(404) && lists && kind.is_optional() && !kind.is_native() => {
                    self.serve_none(epoch);
                    sleep(UNSERVED).await;
                }
                Err(failure) => {
                    tracing::warn!(kind = kind.name(), %failure, "the watch failed; trying again");
                    self.hub.metrics.watch_restarts.count([kind.name()]);
                    // 504 is for a version from the future: the cluster was restored, or this API server is behind.
                    if failures >= MOST_FAILURES || [404, 410, 504].into_iter().any(|code| failure.is(code)) {
                        self.version.clear();
                        self.hub.set_listed(kind, 0);
                    }
                }
            }
            sleep(backoff).await;
            backoff = (backoff * 2).min(BACKOFF.1);
        }
    }

    fn decode(&mut self, json: &str) -> (Object, String) {
        let (object, version) = self.decoder.decode(self.kind, json);
        if let Some(fault) = object.fault() {
            // The problem itself could quote the object.
            tracing::warn!(kind = self.kind.name(), object = %object.id, field = ?fault.field, "an object cannot be decoded");
            self.hub.metrics.undecodable.count([self.kind.name()]);
        }
        (object, version)
    }

    fn serve_none(&self, epoch: u64) {
        self.hub.observe(Event::Listed(self.kind, Vec::new()));
        self.hub.set_listed(self.kind, epoch);
    }

    async fn list(&mut self, path: &str, epoch: u64) -> Result<(), Failure> {
        let (hub, is_pods, mut ids) = (self.hub.clone(), self.kind == Kind::Pod, HashSet::new());
        if is_pods {
            hub.observe(Event::PodListBegan);
        }
        let each = |json: &str| {
            let (object, _) = self.decode(json);
            if !is_pods {
                ids.insert(object.id.clone());
            }
            hub.observe(Event::Put(object));
        };
        let version = hub.api.list(path, each).await?;
        if version.is_empty() {
            return Err(Failure::Unknown("the list has no resourceVersion".into()));
        }
        hub.observe(if is_pods { Event::PodListEnded } else { Event::ListEnded(self.kind, ids) });
        hub.set_listed(self.kind, epoch);
        self.version = version;
        Ok(())
    }

    async fn watch(&mut self, path: &str) -> Result<(), Failure> {
        let silent = |_| Failure::Unknown("the connection went silent".into());
        let path = format!(
            "{path}?watch=true&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}&resourceVersion={}",
            self.version
        );
        let deadline = Instant::now() + SILENCE;
        let mut body =
            timeout_at(deadline, self.hub.api.open(None, &path, Vec::new())).await.map_err(silent)??.into_body();
        let mut buffer = Vec::new();
        while let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(silent)? {
            let Ok(data) = frame.map_err(|error| Failure::unknown(&error))?.into_data() else { continue };
            let mut rest = &data[..];
            while let Some(end) = memchr::memchr(b'\n', rest) {
                if buffer.is_empty() {
                    self.apply(&rest[..end])?;
                } else {
                    buffer.extend_from_slice(&rest[..end]);
                    self.apply(&std::mem::take(&mut buffer))?;
                }
                rest = &rest[end + 1..];
            }
            buffer.extend_from_slice(rest);
            if buffer.len() > LONGEST_EVENT {
                return Err(lost_our_place("an event is too large"));
            }
        }
        Ok(())
    }

    fn apply(&mut self, line: &[u8]) -> Result<(), Failure> {
        if line.trim_ascii().is_empty() {
            return Ok(());
        }
        if let Some((kind, json)) = split(line) {
            let (object, version) = self.decoder.decode(self.kind, json);
            if object.fault().is_none() {
                self.enter(kind, object, version);
                return Ok(());
            }
        }
        let event: WatchEvent<'_> = serde_json::from_slice(line)
            .map_err(|_| lost_our_place("the stream holds something other than an event"))?;
        let json = event.object.get();
        match event.kind {
            "ERROR" => return Err(Failure::from_status(500, json.as_bytes())),
            "BOOKMARK" => self.reach(serde_json::from_str::<Named>(json).unwrap_or_default().metadata.resource_version),
            kind => {
                let (object, version) = self.decode(json);
                self.enter(kind, object, version);
            }
        }
        Ok(())
    }

    fn enter(&mut self, event: &str, object: Object, version: String) {
        self.hub.observe(if event == "DELETED" { Event::Deleted(object) } else { Event::Put(object) });
        self.hub.changed.notify_one();
        self.reach(version);
    }

    fn reach(&mut self, version: String) {
        if !version.is_empty() {
            self.version = version;
        }
    }
}

/// A change's type and object, if it is laid out as the API server writes it. That spares a pass over the object, which is proved
/// to be one value by decoding it.
fn split(line: &[u8]) -> Option<(&str, &str)> {
    let (kind, rest) = str::from_utf8(line).ok()?.strip_prefix(r#"{"type":""#)?.split_once('"')?;
    let object = rest.strip_prefix(r#","object":"#)?.strip_suffix('}')?;
    matches!(kind, "ADDED" | "MODIFIED" | "DELETED").then_some((kind, object))
}

/// Going on from the same version would meet the same fault, so this counts as a version that has expired.
fn lost_our_place(why: &str) -> Failure {
    Failure::status(410, why)
}

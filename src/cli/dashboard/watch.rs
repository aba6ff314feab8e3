//! Lists each kind once and then watches it. A kind that cannot be reached keeps its last objects, and its feed says why.

use std::{cell::RefCell, time::Duration};

use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

use super::mirror::{Feed, Mirror, slim};
use crate::{
    api::kind::Kind,
    cli::shared::{
        connection::{Connection, Failure, escape},
        json::text,
    },
    cluster::now,
};

/// What the pages show, and what `why` reads of a namespace.
const KINDS: [Kind; 11] = [
    Kind::Queue,
    Kind::Pool,
    Kind::PressurePolicy,
    Kind::Node,
    Kind::Namespace,
    Kind::Pod,
    Kind::Job,
    Kind::PodGroup,
    Kind::DeviceClass,
    Kind::ResourceClaim,
    Kind::PersistentVolumeClaim,
];
/// The server ends each watch after this. One that outlasts it has gone silent.
const WATCH_SECONDS: u64 = 25;
const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS + 5);
const RETRY: Duration = Duration::from_secs(2);
/// How often to ask again for a kind that is forbidden, or not served.
const ASK_AGAIN: Duration = Duration::from_secs(15);
/// The statuses after which a watch cannot go on from its version: that has expired, or the cluster was restored.
const LOST_PLACE: [u16; 2] = [410, 504];
const LONGEST_EVENT: usize = 16 << 20;

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type")]
    kind: String,
    object: Value,
}

struct Watcher<'a> {
    cluster: &'a Connection,
    mirror: &'a RefCell<Mirror>,
    kind: Kind,
    path: String,
    /// Where to go on from. Empty when a list must come first.
    version: String,
}

/// Never ends. The feeds are marked as loading before it is first polled, so no page takes an empty mirror for the cluster.
pub fn all<'a>(cluster: &'a Connection, mirror: &'a RefCell<Mirror>) -> impl Future + 'a {
    let mut known = mirror.borrow_mut();
    let (native, namespace) = (known.index.catalog().native, known.namespace.clone().unwrap_or_default());
    if !namespace.is_empty() {
        known.assume_enabled(&namespace.as_str().into());
    }
    let mut watchers = Vec::new();
    for kind in KINDS.into_iter().filter(|kind| native.is_some() || !kind.is_native()) {
        known.feeds.insert(kind, Feed::Loading);
        let path = kind.collection(native, &if kind.is_namespaced() { escape(&namespace) } else { String::new() });
        watchers.push(Watcher { cluster, mirror, kind, path, version: String::new() }.run());
    }
    futures::future::join_all(watchers)
}

impl Watcher<'_> {
    async fn run(mut self) {
        loop {
            let (lists, began) = (self.version.is_empty(), Instant::now());
            let pause = match if lists { self.list().await } else { self.watch().await } {
                Ok(()) if lists => Duration::ZERO,
                // A watch that ends at once must not be opened again in a tight loop.
                Ok(()) => RETRY.saturating_sub(began.elapsed()),
                Err(failure) => self.failed(&failure, lists),
            };
            sleep(pause).await;
        }
    }

    /// Notes the failure, and gives the time until the next try.
    fn failed(&mut self, failure: &Failure, was_list: bool) -> Duration {
        let mut mirror = self.mirror.borrow_mut();
        let (feed, pause) = match failure {
            Failure::Refused { code: 403, message } if was_list => {
                mirror.forbid(self.kind, message.clone());
                return ASK_AGAIN;
            }
            Failure::Refused { code: 403, .. } => {
                self.version.clear();
                (Feed::Polled, ASK_AGAIN)
            }
            Failure::Refused { code: 404, .. } if self.kind.is_optional() => {
                self.version.clear();
                mirror.replace(self.kind, Vec::new());
                (Feed::Live, ASK_AGAIN)
            }
            Failure::Refused { code, .. } if LOST_PLACE.contains(code) && !was_list => {
                self.version.clear();
                return RETRY;
            }
            _ => {
                let since = match mirror.feeds.get(&self.kind) {
                    Some(Feed::Lost { since, .. }) => *since,
                    _ => now(),
                };
                (Feed::Lost { since, message: failure.to_string() }, RETRY)
            }
        };
        mirror.feeds.insert(self.kind, feed);
        pause
    }

    async fn list(&mut self) -> Result<(), Failure> {
        let mut objects = Vec::new();
        let each = |json: &str| objects.extend(serde_json::from_str(json).map(slim));
        self.version = self.cluster.list_each(&self.path, each).await?;
        if self.version.is_empty() {
            return Err(self.unreachable("its list has no resourceVersion"));
        }
        self.mirror.borrow_mut().replace(self.kind, objects);
        Ok(())
    }

    async fn watch(&mut self) -> Result<(), Failure> {
        const SILENT: &str = "the connection went silent";
        let (path, version, deadline) = (&self.path, escape(&self.version), Instant::now() + SILENCE);
        let path = format!(
            "{path}?watch=true&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}&resourceVersion={version}"
        );
        let mut body =
            timeout_at(deadline, self.cluster.stream(&path)).await.map_err(|_| self.unreachable(SILENT))??;
        self.mirror.borrow_mut().feeds.insert(self.kind, Feed::Live);

        let mut unread = Vec::new();
        while let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(|_| self.unreachable(SILENT))? {
            let frame = frame.map_err(|_| self.unreachable("the connection was cut"))?;
            unread.extend_from_slice(&frame.into_data().unwrap_or_default());
            let whole_lines = memchr::memrchr(b'\n', &unread).map_or(0, |last| last + 1);
            for event in serde_json::Deserializer::from_slice(&unread[..whole_lines]).into_iter() {
                self.apply(event.map_err(|_| lost_our_place("the stream holds something other than an event"))?)?;
            }
            unread.drain(..whole_lines);
            if unread.len() > LONGEST_EVENT {
                return Err(lost_our_place("an event is too large"));
            }
            // A busy watch must not keep the pages waiting.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    fn apply(&mut self, Event { kind, object }: Event) -> Result<(), Failure> {
        if kind == "ERROR" {
            let code = object["code"].as_u64().and_then(|code| code.try_into().ok()).unwrap_or(500);
            return Err(Failure::Refused { code, message: text(&object["message"]).into() });
        }
        self.version = text(&object["metadata"]["resourceVersion"]).into();
        if kind != "BOOKMARK" {
            self.mirror.borrow_mut().apply(self.kind, &slim(object), kind == "DELETED", now());
        }
        Ok(())
    }

    fn unreachable(&self, cause: &str) -> Failure {
        Failure::Unreachable { server: self.cluster.server.clone(), cause: cause.into() }
    }
}

/// Going on from the same version would meet the same fault, so this counts as a version that has expired.
fn lost_our_place(why: &str) -> Failure {
    Failure::Refused { code: LOST_PLACE[0], message: why.into() }
}

//! The TLS port. This one boundary owns the limits, the deadlines and the recovery from a panic.

use std::{
    convert::Infallible,
    panic::AssertUnwindSafe,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use http::{HeaderValue, Method, Request, StatusCode, header};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use serde_json::json;
use tokio::{
    io::BufReader,
    net::{TcpListener, TcpStream},
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{
    Reply, TEXT,
    body::{self, Budget, Rejection},
    connections::{Connections, Seat},
    reply,
};
use crate::{
    admission::{self, Heading, Message, Outcome, Route},
    cluster::{hub::Hub, lookup::Lookups, now},
    index::view::{Fresh, Reading, Source, View},
};

/// For the handshake, and again for the first request's headers.
const OPENING: Duration = Duration::from_secs(5);
/// Longer than the 90 s for which the API server keeps an idle connection, so that we never close one that it is about to use.
const IDLE: Duration = Duration::from_secs(120);
const LARGEST_HEADERS: usize = 16 << 10;
/// rustls by itself asks the kernel for 4 KiB at a time, which is less than most reviews.
const READ_AHEAD: usize = 8 << 10;
/// For live reads, when the caller gives no timeout of its own.
const DEADLINE: Duration = Duration::from_secs(5);
const DRAIN: Duration = Duration::from_secs(10);

const JSON: &str = "application/json";

const NOT_FOUND: Rejection = Rejection {
    status: StatusCode::NOT_FOUND,
    reason: "path",
    message: "no such path; there are /mutate, /validate, /extender/filter and /extender/prioritize\n",
};
const NOT_POST: Rejection =
    Rejection { status: StatusCode::METHOD_NOT_ALLOWED, reason: "method", message: "only POST is allowed\n" };
const NOT_READY: Rejection = Rejection {
    status: StatusCode::SERVICE_UNAVAILABLE,
    reason: "not_ready",
    message: "the caches are not filled yet\n",
};
const PANICKED: Rejection = Rejection {
    status: StatusCode::INTERNAL_SERVER_ERROR,
    reason: "panic",
    message: "stallgate failed on this request; see its log\n",
};

pub struct Webhook {
    hub: Arc<Hub>,
    tls: Arc<ArcSwap<ServerConfig>>,
    connections: Arc<Connections>,
    budget: Budget,
    lookups: Lookups,
    /// Set on SIGTERM. From then on every answer closes its connection.
    leaving: CancellationToken,
    /// Set once the Service should no longer send to us.
    closing: CancellationToken,
}

impl Webhook {
    pub fn new(
        hub: Arc<Hub>,
        tls: Arc<ArcSwap<ServerConfig>>,
        most_connections: usize,
        leaving: CancellationToken,
    ) -> Arc<Self> {
        let connections = Connections::new(most_connections);
        Arc::new(Self {
            hub,
            tls,
            connections,
            budget: Budget::default(),
            lookups: Lookups::default(),
            leaving,
            closing: CancellationToken::new(),
        })
    }

    /// Serves until `delay` after it is told to leave, and then until the requests in flight are answered.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, delay: Duration) {
        let mut end = pin!(async {
            self.leaving.cancelled().await;
            sleep(delay).await;
        });
        loop {
            let (stream, seat, evicted) = tokio::select! {
                accepted = self.connections.accept(&listener) => accepted,
                () = &mut end => break,
            };
            evicted.then(|| self.hub.metrics.rejected.count(["connections"]));
            let webhook = self.clone();
            tokio::spawn(async move {
                webhook.hub.metrics.connections.inc();
                tokio::select! {
                    biased;
                    () = seldom(seat.evicted()) => {}
                    () = webhook.converse(stream, &seat) => {}
                }
                webhook.hub.metrics.connections.dec();
            });
        }
        drop(listener);
        self.closing.cancel();
        let deadline = Instant::now() + DRAIN;
        while self.connections.count() > 0 && Instant::now() < deadline {
            sleep(Duration::from_millis(10)).await;
        }
    }

    async fn converse(&self, stream: TcpStream, seat: &Seat) {
        let acceptor = TlsAcceptor::from(self.tls.load_full());
        let Ok(Ok(stream)) = timeout(OPENING, acceptor.accept(BufReader::with_capacity(READ_AHEAD, stream))).await
        else {
            return self.hub.metrics.rejected.count(["handshake"]);
        };
        let spoke = AtomicBool::new(false);
        let service = service_fn(|request| async {
            spoke.store(true, Relaxed);
            Ok::<_, Infallible>(self.respond(request, seat).await)
        });
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE)
            .max_buf_size(LARGEST_HEADERS)
            .auto_date_header(false);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));

        let silent = async {
            sleep(OPENING).await;
            if spoke.load(Relaxed) {
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            biased;
            _ = connection.as_mut() => {}
            () = seldom(silent) => self.hub.metrics.rejected.count(["slow"]),
            () = seldom(self.closing.cancelled()) => {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        }
    }

    async fn respond(&self, request: Request<Incoming>, seat: &Seat) -> Reply {
        let route = Route::at(request.uri().path());
        let answered = AssertUnwindSafe(self.route(route, request)).catch_unwind().await;
        let answered = answered.unwrap_or(Err((PANICKED, Vec::new())));
        let close = answered.is_err() || self.leaving.is_cancelled();
        let mut response = answered.inspect(|_| seat.note_answer()).unwrap_or_else(|(rejection, start)| {
            self.hub.metrics.rejected.count([rejection.reason]);
            self.fail(route, &start, rejection.status, rejection.message)
        });
        if close {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    /// The reply to a request that cannot be answered. `start` is as much of its body as has been read.
    fn fail(&self, route: Option<Route>, start: &[u8], status: StatusCode, why: &str) -> Reply {
        if !route.is_some_and(Route::is_review) {
            return reply(status, TEXT, why.to_owned());
        }
        let heading = Heading::read(start);
        if let Some(refusal) = heading.refusal(&self.hub.read(), why) {
            return reply(StatusCode::OK, JSON, refusal.body);
        }
        // The API server passes the message of a Status on to its user. For any other body it gives "an unknown reason".
        let failure = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": status.as_u16(), "message": why.trim_end()});
        reply(status, JSON, failure.to_string())
    }

    async fn route(&self, route: Option<Route>, request: Request<Incoming>) -> Result<Reply, (Rejection, Vec<u8>)> {
        let (started, (head, body)) = (Instant::now(), request.into_parts());
        let route = match route {
            None => Err(NOT_FOUND),
            Some(_) if head.method != Method::POST => Err(NOT_POST),
            Some(_) if !self.hub.is_filled() => Err(NOT_READY),
            Some(route) => Ok(route),
        };
        let (route, body) = match route {
            Ok(route) => (route, self.budget.read(body).await?),
            Err(rejection) => {
                body::discard(body);
                return Err((rejection, Vec::new()));
            }
        };
        if route == Route::Prioritize {
            self.hub.asked_for_scores.store(now().unix_seconds(), Relaxed);
        }
        let mut answer = match Message::read(route, &body.bytes) {
            Ok(message) => self.answer(&message, || started + allowance(head.uri.query())).await,
            Err(invalid) => invalid,
        };
        self.hub.metrics.review(route, answer.outcome, started.elapsed());
        if answer.outcome == Outcome::Refused {
            answer.refused_by.take().into_iter().for_each(|queue| self.hub.metrics.refusals.count(queue));
            // A refusal holds the review's uid and our own words, and no patch.
            tracing::debug!(answer = %String::from_utf8_lossy(&answer.body), "refused");
        }
        Ok(match answer.outcome {
            Outcome::Invalid => {
                self.fail(Some(route), &body.bytes, StatusCode::BAD_REQUEST, &String::from_utf8_lossy(&answer.body))
            }
            _ => reply(StatusCode::OK, JSON, answer.body),
        })
    }

    /// The view stops for each live read once only, and for a few in all, so this ends.
    async fn answer(&self, message: &Message<'_>, deadline: impl Fn() -> Instant) -> admission::Reply {
        let mut fresh = Fresh::default();
        loop {
            let lookup = match message.answer(View {
                index: &self.hub.read(),
                fresh: &fresh,
                source: Source::Cluster,
                now: now(),
            }) {
                Ok(reply) => return reply,
                Err(lookup) => lookup,
            };
            // Boxed, since few requests come this way and every one would carry its size.
            let found = timeout_at(deadline(), Box::pin(self.lookups.read(&self.hub, &lookup))).await;
            fresh.add(lookup, found.unwrap_or(Reading::Failed));
        }
    }
}

/// Polls `event` only when it is the one that woke the task. Each request wakes it too, and a look at a token takes two locks.
async fn seldom(event: impl Future<Output = ()>) {
    FuturesUnordered::from_iter([event]).next().await;
}

/// The API server sends the time that it has left, rounded up to whole seconds.
fn allowance(query: Option<&str>) -> Duration {
    let seconds = query.and_then(|query| {
        query.split('&').find_map(|pair| pair.strip_prefix("timeout=")?.strip_suffix('s')?.parse().ok())
    });
    seconds.map_or(DEADLINE, |seconds| {
        Duration::from_secs(seconds).saturating_sub(Duration::from_secs(1)).clamp(Duration::from_millis(250), DEADLINE)
    })
}

//! The plain HTTP port: health, readiness and metrics.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http::StatusCode;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, task::spawn_blocking};
use tokio_util::sync::CancellationToken;

use super::{Reply, TEXT, connections::Connections, metrics, reply, tls::Identity};
use crate::cluster::hub::Hub;

const MOST_CONNECTIONS: usize = 64;
/// One request for each connection, within this.
const DEADLINE: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct Admin {
    pub hub: Arc<Hub>,
    pub identity: Arc<Identity>,
    pub leaving: CancellationToken,
}

impl Admin {
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let connections = Connections::new(MOST_CONNECTIONS);
        loop {
            let ((stream, seat, _), admin) = (connections.accept(&listener).await, self.clone());
            tokio::spawn(async move {
                let service = service_fn(|request| {
                    let admin = admin.clone();
                    async move { Ok::<_, Infallible>(admin.respond(request.uri().path()).await) }
                });
                let connection = http1::Builder::new()
                    .keep_alive(false)
                    .max_buf_size(16 << 10)
                    .serve_connection(TokioIo::new(stream), service);
                tokio::select! {
                    _ = tokio::time::timeout(DEADLINE, connection) => {}
                    () = seat.evicted() => {}
                }
            });
        }
    }

    fn unready(&self) -> Option<&'static str> {
        let reasons = [
            (self.leaving.is_cancelled(), "shutting down\n"),
            (!self.hub.is_filled(), "the caches are not filled yet; the log names what cannot be listed\n"),
            (self.identity.expiry().is_none(), "there is no certificate yet\n"),
        ];
        reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
    }

    async fn respond(&self, path: &str) -> Reply {
        match (path, self.unready()) {
            ("/healthz", _) | ("/readyz", None) => {
                // An index that no one can lock is as good as dead.
                drop(self.hub.read());
                reply(StatusCode::OK, TEXT, "ok\n")
            }
            ("/readyz", Some(why)) => reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, why),
            ("/metrics", unready) => self.metrics(unready.is_none()).await,
            _ => reply(StatusCode::NOT_FOUND, TEXT, "no such path; there are /healthz, /readyz and /metrics\n"),
        }
    }

    /// The page waits for the engine, which a thread that answers reviews must never do.
    async fn metrics(&self, ready: bool) -> Reply {
        let (hub, expiry) = (self.hub.clone(), self.identity.expiry());
        match spawn_blocking(move || metrics::render(&hub, ready, expiry)).await {
            Ok(page) => reply(StatusCode::OK, OPEN_METRICS, page),
            Err(_) => reply(StatusCode::INTERNAL_SERVER_ERROR, TEXT, "the page could not be made; the log says why\n"),
        }
    }
}

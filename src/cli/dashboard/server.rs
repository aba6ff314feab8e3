//! The HTTP server.
//!
//! The pages show what the user's credentials can read, so no other site may: the Host header is checked against DNS
//! rebinding, and the pages load nothing from elsewhere.

use std::{convert::Infallible, net::Ipv4Addr, time::Duration};

use anyhow::Context;
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::Serialize;
use tokio::net::{TcpListener, TcpStream};

use super::{Dashboard, pages, state};
use crate::cli::shared::output;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'";
const MOST_CONNECTIONS: usize = 64;

macro_rules! files {
    ($($path:literal,)*) => { &[$(($path, include_str!(concat!("web/", $path)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "page.html",
    "page.css",
    "page.js",
    "api.js",
    "chart.js",
    "dom.js",
    "format.js",
    "heat.js",
    "keys.js",
    "player.js",
    "route.js",
    "search.js",
    "shell.js",
    "timeline.js",
    "usage.js",
    "why.js",
    "widgets.js",
    "pages/nodes.js",
    "pages/overview.js",
    "pages/pools.js",
    "pages/queues.js",
    "pages/workloads.js",
    "vendor/preact.js",
    "vendor/preact.LICENSE",
    "vendor/uplot.css",
    "vendor/uplot.js",
    "vendor/uplot.LICENSE",
];

/// A status, a content type and a body.
type Answer = (StatusCode, &'static str, Bytes);

pub fn listen(port: u16) -> anyhow::Result<std::net::TcpListener> {
    std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .with_context(|| format!("cannot listen on port {port}; pick another with --port"))
}

pub(super) async fn serve(listener: std::net::TcpListener, dashboard: &Dashboard) -> anyhow::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let announcement = format!("Serving http://{}/ until you press Ctrl-C", listener.local_addr()?);
    match dashboard.playback {
        // Standard output has the simulation's report, which may be JSON.
        Some(_) => output::tell(&announcement),
        None => output::print(&(announcement + "\n"))?,
    }
    let accepted = stream::repeat(()).then(async |()| listener.accept().await);
    let serving = accepted.for_each_concurrent(MOST_CONNECTIONS, async |accepted| match accepted {
        Ok((socket, _)) => converse(socket, dashboard).await,
        Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
    });
    serving.await;
    Ok(())
}

async fn converse(socket: TcpStream, dashboard: &Dashboard) {
    let service = service_fn(async |request| Ok::<_, Infallible>(respond(answer(&request, dashboard).await)));
    // A browser that goes away is no error.
    let _ = http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(socket), service).await;
}

async fn answer(request: &Request<Incoming>, dashboard: &Dashboard) -> Answer {
    let refusal = |status, text: &'static str| (status, "text/plain", Bytes::from(text));
    if !is_for_loopback(request) {
        return refusal(StatusCode::FORBIDDEN, "Open this page as 127.0.0.1 or localhost.\n");
    }
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        return refusal(StatusCode::METHOD_NOT_ALLOWED, "This page is read-only.\n");
    }
    let (path, query) = (request.uri().path().trim_start_matches('/'), request.uri().query().unwrap_or_default());
    let found = match (path, path.strip_prefix("api/")) {
        (_, Some(page)) => pages::answer(dashboard, page, query).await.map(json),
        ("state", _) if dashboard.playback.is_none() => Some(json(state::now(dashboard).await)),
        ("", _) => file("page.html"),
        _ => file(path),
    };
    found.unwrap_or_else(|| refusal(StatusCode::NOT_FOUND, "There is no such page.\n"))
}

fn is_for_loopback(request: &Request<Incoming>) -> bool {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    // Any port will do, so that an SSH tunnel works.
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    ["127.0.0.1", "localhost", "[::1]"].iter().any(|local| name.eq_ignore_ascii_case(local))
}

fn json(value: impl Serialize) -> Answer {
    (StatusCode::OK, "application/json", serde_json::to_vec(&value).unwrap_or_default().into())
}

fn file(path: &str) -> Option<Answer> {
    let (_, text) = FILES.iter().find(|(known, _)| *known == path)?;
    let kind = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css",
        Some("js") => "text/javascript",
        _ => "text/plain",
    };
    Some((StatusCode::OK, kind, Bytes::from_static(text.as_bytes())))
}

fn respond((status, kind, body): Answer) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, header::HeaderValue::from_static(value))));
    response
}

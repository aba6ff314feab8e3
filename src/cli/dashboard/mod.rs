//! `stallgate dashboard`: one read-only page on loopback.
//!
//! The page shows what the user's credentials can read, so no other site may: the Host header is checked against DNS
//! rebinding, and the page loads nothing from elsewhere.

mod line;
mod state;

use std::{cell::RefCell, convert::Infallible, net::Ipv4Addr, time::Duration};

use anyhow::Context;
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};

use self::state::State;
use super::{
    Common,
    shared::{connection::Connection, output},
};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'";
const MOST_CONNECTIONS: usize = 64;

#[derive(clap::Args)]
#[command(after_help = "It shows every namespace if you may list Queues in all of them; -n narrows it to one.

Examples:
  stallgate dashboard
  stallgate dashboard -n team-a --port 0")]
pub struct Args {
    /// The port on 127.0.0.1. 0 takes a free one
    #[arg(long, default_value_t = 8765)]
    port: u16,
}

pub async fn run(args: &Args, common: &Common, cluster: &Connection) -> anyhow::Result<()> {
    cluster.require_install().await?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, args.port))
        .await
        .with_context(|| format!("cannot listen on port {}; pick another with --port", args.port))?;
    let state = RefCell::new(State::new(cluster, common).await?);
    output::print(&format!("Serving http://{}/ until you press Ctrl-C\n", listener.local_addr()?))?;
    let accepted = stream::repeat(()).then(async |()| listener.accept().await);
    let serving = accepted.for_each_concurrent(MOST_CONNECTIONS, async |accepted| match accepted {
        Ok((socket, _)) => converse(socket, &state).await,
        Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
    });
    tokio::join!(serving, state::follow_nodes(cluster, &state), state::follow_queues(cluster, &state));
    Ok(())
}

async fn converse(socket: TcpStream, state: &RefCell<State>) {
    let service = service_fn(async |request| Ok::<_, Infallible>(answer(&request, &state.borrow())));
    // A browser that goes away is no error.
    let _ = http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(socket), service).await;
}

fn answer(request: &Request<Incoming>, state: &State) -> Response<Full<Bytes>> {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    // Any port will do, so that an SSH tunnel works.
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    let is_local = ["127.0.0.1", "localhost", "[::1]"].iter().any(|local| name.eq_ignore_ascii_case(local));
    let refusal = |status, text: &'static str| (status, "text/plain", Bytes::from(text));
    let (status, kind, body) = match request.uri().path() {
        _ if !is_local => refusal(StatusCode::FORBIDDEN, "Open this page as 127.0.0.1 or localhost.\n"),
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
            refusal(StatusCode::METHOD_NOT_ALLOWED, "This page is read-only.\n")
        }
        "/" => (StatusCode::OK, "text/html; charset=utf-8", include_str!("page.html").into()),
        "/page.css" => (StatusCode::OK, "text/css", include_str!("page.css").into()),
        "/page.js" => (StatusCode::OK, "text/javascript", include_str!("page.js").into()),
        "/state" => (StatusCode::OK, "application/json", serde_json::to_vec(state).unwrap_or_default().into()),
        _ => refusal(StatusCode::NOT_FOUND, "There is no such page.\n"),
    };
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

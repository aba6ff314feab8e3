//! HTTP/1.1 on loopback: a pooling client that never retries a request that was sent, and a TLS server.

use std::{
    fmt,
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Context;
use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::{
    body::Incoming,
    client::conn::http1::{self, SendRequest},
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use rustls::{ClientConfig, ServerConfig};
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::runtime::{Task, block_on, lock};

const DEADLINE: Duration = Duration::from_secs(60);

pub(crate) fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

#[derive(Clone, Debug, Default)]
pub struct Reply {
    /// 0 if no answer came. [`Reply::message`] then says why.
    pub code: u16,
    /// A body that is not JSON is a string.
    pub body: Value,
    /// The text of each `Warning` header.
    pub warnings: Vec<String>,
}

impl Reply {
    pub fn is_ok(&self) -> bool {
        (200..300).contains(&self.code)
    }

    /// The body. Panics unless the request succeeded.
    #[track_caller]
    pub fn ok(self) -> Value {
        assert!(self.is_ok(), "the request failed: {self}");
        self.body
    }

    /// The message. Panics unless the status is `code`.
    #[track_caller]
    pub fn refused(self, code: u16) -> String {
        assert!(self.code == code, "expected status {code}, got {self}");
        self.message()
    }

    /// The message of a Status, or else the whole body.
    pub fn message(&self) -> String {
        self.body["message"].as_str().or(self.body.as_str()).map_or_else(|| self.body.to_string(), str::to_owned)
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.code, self.message())
    }
}

/// A client of one loopback port. Clones share connections.
#[derive(Clone)]
pub struct Http {
    pub port: u16,
    tls: Option<Arc<ClientConfig>>,
    idle: Arc<Mutex<Vec<SendRequest<Full<Bytes>>>>>,
}

impl Http {
    pub fn new(port: u16, tls: Option<Arc<ClientConfig>>) -> Self {
        Self { port, tls, idle: Arc::default() }
    }

    pub fn get(&self, path: &str) -> Reply {
        block_on(self.send(Request::get(path).body(Bytes::new()).expect("a path")))
    }

    pub fn post(&self, path: &str, json: impl Into<Bytes>) -> Reply {
        let request = Request::post(path).header(header::CONTENT_TYPE, "application/json");
        block_on(self.send(request.body(json.into()).expect("a path")))
    }

    pub async fn send(&self, request: Request<Bytes>) -> Reply {
        let exchange = async {
            let (response, connection) = self.begin(request).await?;
            let (head, body) = response.into_parts();
            let bytes = body.collect().await?.to_bytes();
            lock(&self.idle).push(connection);
            let body = serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
            let warnings = head.headers.get_all(header::WARNING).iter().map(warning).collect();
            anyhow::Ok(Reply { code: head.status.as_u16(), body, warnings })
        };
        let reply = tokio::time::timeout(DEADLINE, exchange).await.context("no answer").flatten();
        reply.unwrap_or_else(|error| Reply { body: format!("{error:#}").into(), ..Reply::default() })
    }

    /// Leaves the body to be streamed.
    pub async fn open(&self, request: Request<Bytes>) -> anyhow::Result<Response<Incoming>> {
        Ok(self.begin(request).await?.0)
    }

    async fn begin(&self, request: Request<Bytes>) -> anyhow::Result<(Response<Incoming>, SendRequest<Full<Bytes>>)> {
        let mut request = request.map(Full::new);
        request.headers_mut().insert(header::HOST, loopback(self.port).to_string().parse()?);
        loop {
            let pooled = lock(&self.idle).pop();
            let Some(mut connection) = pooled else { break };
            if connection.ready().await.is_ok() {
                match connection.try_send_request(request).await {
                    Ok(response) => return Ok((response, connection)),
                    Err(mut error) => request = error.take_message().ok_or_else(|| error.into_error())?,
                }
            }
        }
        let stream = TcpStream::connect(loopback(self.port)).await?;
        stream.set_nodelay(true)?;
        let mut connection = match self.tls.clone() {
            Some(tls) => handshake(TlsConnector::from(tls).connect(Ipv4Addr::LOCALHOST.into(), stream).await?).await?,
            None => handshake(stream).await?,
        };
        Ok((connection.send_request(request).await?, connection))
    }
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> hyper::Result<SendRequest<Full<Bytes>>> {
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

/// The text of `299 - "text"`.
fn warning(value: &http::HeaderValue) -> String {
    let value = String::from_utf8_lossy(value.as_bytes());
    value.find('"').and_then(|start| serde_json::from_str(&value[start..]).ok()).unwrap_or_else(|| value.into_owned())
}

pub(crate) type Body = UnsyncBoxBody<Bytes, anyhow::Error>;

pub(crate) fn respond(code: u16, body: impl Into<Bytes>) -> Response<Body> {
    let body = Full::new(body.into()).map_err(anyhow::Error::from).boxed_unsync();
    Response::builder().status(code).header(header::CONTENT_TYPE, "application/json").body(body).expect("a status")
}

/// Hands each connection to a new loopback port to `handle`. All of them end with the task.
pub(crate) fn listen<F>(handle: impl Fn(TcpStream) -> F + Send + 'static) -> (u16, Task)
where
    F: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    let listener = block_on(TcpListener::bind(loopback(0))).expect("a loopback port");
    let port = listener.local_addr().expect("a bound port").port();
    let task = Task::spawn(async move {
        let mut connections = JoinSet::new();
        loop {
            match listener.accept().await {
                Ok((stream, _)) if stream.set_nodelay(true).is_ok() => drop(connections.spawn(handle(stream))),
                _ => tokio::time::sleep(Duration::from_millis(10)).await,
            }
            while connections.try_join_next().is_some() {}
        }
    });
    (port, task)
}

/// An error from `handle` drops the connection.
pub(crate) fn serve<H, F>(tls: Arc<ServerConfig>, handle: H) -> (u16, Task)
where
    H: Fn(Request<Incoming>) -> F + Clone + Send + 'static,
    F: Future<Output = anyhow::Result<Response<Body>>> + Send + 'static,
{
    listen(move |stream| {
        let (acceptor, handle) = (TlsAcceptor::from(tls.clone()), handle.clone());
        async move {
            let stream = TokioIo::new(acceptor.accept(stream).await?);
            Ok(hyper::server::conn::http1::Builder::new().serve_connection(stream, service_fn(handle)).await?)
        }
    })
}

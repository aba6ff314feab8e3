//! One P-256 certificate for every server that the benchmarks start themselves, and the loop that serves with it.

use std::{
    convert::Infallible,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use http::{Request, Response};
use hyper::{
    body::{Body, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use lab::pki::{Authority, Pair};
use rustls::server::NoServerSessionStorage;
use tempfile::TempDir;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_rustls::TlsAcceptor;

pub struct Certificates {
    /// PEM.
    pub ca: String,
    pub cert: PathBuf,
    pub key: PathBuf,
    pub dir: TempDir,
}

impl Certificates {
    pub fn new() -> Result<Self> {
        let (authority, dir) = (Authority::new("benchmarks"), TempDir::new()?);
        let pair = authority.issue(&["127.0.0.1"]);
        let write = |name: &str, pem: String| fs::write(dir.path().join(name), pem).map(|()| dir.path().join(name));
        Ok(Self { ca: authority.pem, cert: write("tls.crt", pair.cert)?, key: write("tls.key", pair.key)?, dir })
    }
}

pub fn acceptor(cert: &Path, key: &Path) -> Result<TlsAcceptor> {
    let pair = Pair { cert: fs::read_to_string(cert)?, key: fs::read_to_string(key)? };
    let mut config = Arc::unwrap_or_clone(pair.server_config());
    // The simulated kubelets share an address. A session resumed among them would skip work that real ones demand.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config).into())
}

/// Serves HTTP/1.1 until dropped.
pub async fn serve<F, B>(
    listener: TcpListener,
    tls: TlsAcceptor,
    answer: impl Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
) where
    F: Future<Output = Result<Response<B>>> + Send,
    B: Body<Data: Send, Error = Infallible> + Send + 'static,
{
    let mut connections = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        let (tls, answer) = (tls.clone(), answer.clone());
        connections.spawn(async move {
            socket.set_nodelay(true)?;
            let stream = TokioIo::new(tls.accept(socket).await?);
            anyhow::Ok(http1::Builder::new().serve_connection(stream, service_fn(answer)).await?)
        });
        // A failed connection is the client's to notice.
        while connections.try_join_next().is_some() {}
    }
}

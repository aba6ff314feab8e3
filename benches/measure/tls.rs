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
use lab::pki;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PKCS_ECDSA_P256_SHA256};
use rustls::{
    ServerConfig,
    crypto::{CryptoProvider, ring::kx_group::X25519},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::NoServerSessionStorage,
};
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
        // As kubelets make for themselves. rcgen's default, P-384, takes many times as long to verify.
        let new_key = || KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256);
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "benchmarks");
        let (authority, key) = (CertifiedIssuer::self_signed(authority, new_key()?)?, new_key()?);
        let cert = CertificateParams::new(["127.0.0.1".to_owned()])?.signed_by(&key, &authority)?;
        let dir = TempDir::new()?;
        let write = |name: &str, pem: String| fs::write(dir.path().join(name), pem).map(|()| dir.path().join(name));
        Ok(Self {
            ca: authority.pem(),
            cert: write("tls.crt", cert.pem())?,
            key: write("tls.key", key.serialize_pem())?,
            dir,
        })
    }
}

pub fn acceptor(cert: &Path, key: &Path) -> Result<TlsAcceptor> {
    // As Go's servers choose. Left to itself, a rustls server insists on P-384, at ten times the cost to the client.
    let usual = pki::client_config("", None);
    let provider = CryptoProvider { kx_groups: vec![X25519], ..CryptoProvider::clone(usual.crypto_provider()) };
    let mut config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![CertificateDer::from_pem_file(cert)?], PrivateKeyDer::from_pem_file(key)?)?;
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

//! The serving certificate, and the files of CAs. A new one takes effect for the next handshake, and a bad one never replaces a good one.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use arc_swap::ArcSwapOption;
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier},
    sign::CertifiedKey,
};

use super::authority::Validity;
use crate::{api::time::Moment, cluster::crypto};

/// Polling sees a Secret volume's symlink swap, which a watch on the file would miss.
const REREAD: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Identity(ArcSwapOption<(Arc<CertifiedKey>, Moment)>);

impl Identity {
    pub fn expiry(&self) -> Option<Moment> {
        self.0.load().as_ref().map(|current| current.1)
    }

    /// Both are PEM.
    pub fn serve(&self, chain: &[u8], key: &[u8]) -> anyhow::Result<()> {
        let certified = certified(chain, key)?;
        let until = Validity::of(certified.end_entity_cert()?).context("the certificate cannot be parsed")?.until;
        if self.0.load().as_ref().is_none_or(|current| current.0.cert != certified.cert) {
            tracing::info!(expires = %until, "serving a new certificate");
            self.0.store(Some(Arc::new((Arc::new(certified), until))));
        }
        Ok(())
    }
}

pub(super) fn certified(chain: &[u8], key: &[u8]) -> anyhow::Result<CertifiedKey> {
    // The parser's own error could quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(key).ok().context("the key file holds no private key in PEM")?;

    CertifiedKey::from_der(certificates(chain)?, key, &crypto::provider())
        .context("the key does not belong to the certificate")
}

fn certificates(pem: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> =
        CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().ok().context("a certificate's PEM is damaged")?;
    ensure!(!found.is_empty(), "the file holds no certificate in PEM");
    Ok(found)
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

pub fn read_certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    certificates(&read(path)?).with_context(|| format!("cannot use {}", path.display()))
}

impl ResolvesServerCert for Identity {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.load().as_ref().map(|current| current.0.clone())
    }
}

/// `client_ca` is who must have signed a caller's certificate. Without it, callers need none.
pub fn config(
    identity: Arc<Identity>,
    client_ca: Option<Vec<CertificateDer<'static>>>,
) -> anyhow::Result<ServerConfig> {
    let clients = match client_ca {
        Some(authorities) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(authorities);
            WebPkiClientVerifier::builder_with_provider(roots.into(), crypto::provider())
                .build()
                .context("cannot use the file of --client-ca")?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let mut config = crypto::configure(ServerConfig::builder_with_provider)?
        .with_client_cert_verifier(clients)
        .with_cert_resolver(identity);
    // What the API server speaks to a Service, and so what every caller should get.
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(config)
}

pub struct Files {
    pub chain: PathBuf,
    pub key: PathBuf,
}

impl Files {
    pub fn load(&self, identity: &Identity) -> anyhow::Result<()> {
        let names = || format!("cannot serve {} with {}", self.chain.display(), self.key.display());
        identity.serve(&read(&self.chain)?, &read(&self.key)?).with_context(names)
    }

    pub async fn reload(self, identity: Arc<Identity>) {
        again_and_again(|| self.load(&identity)).await;
    }
}

/// Gives `adopt` the CAs in a file: once, and then whenever they change.
pub async fn follow_authorities(path: PathBuf, adopt: impl Fn(Vec<CertificateDer<'static>>) -> anyhow::Result<()>) {
    let mut known = Vec::new();
    again_and_again(|| {
        let found = read_certificates(&path)?;
        if found != known {
            adopt(found.clone())?;
            if !std::mem::replace(&mut known, found).is_empty() {
                tracing::info!(file = %path.display(), "trusting new CAs");
            }
        }
        Ok(())
    })
    .await;
}

/// Each fault is logged once.
async fn again_and_again(mut load: impl FnMut() -> anyhow::Result<()>) {
    let mut complaint = None;
    loop {
        tokio::time::sleep(REREAD).await;
        let error = load().err().map(|error| format!("{error:#}"));
        if let Some(error) = error.as_ref().filter(|_| error != complaint) {
            tracing::error!(error, "keeping the last good certificate");
        }
        complaint = error;
    }
}

//! Throwaway certificates.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::{Value, json};

pub struct Authority {
    pub pem: String,
    issuer: Issuer<'static, KeyPair>,
}

/// A certificate and its key, as PEM.
#[derive(Clone)]
pub struct Pair {
    pub cert: String,
    pub key: String,
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let key = KeyPair::generate().expect("a key");
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let pem = params.self_signed(&key).expect("a CA certificate").pem();
        Self { pem, issuer: Issuer::new(params, key) }
    }

    /// Good for a client or a server.
    pub fn issue(&self, names: &[&str]) -> Pair {
        self.issue_until(names, 2100)
    }

    /// Expires as `year` begins.
    pub fn issue_until(&self, names: &[&str], year: i32) -> Pair {
        let key = KeyPair::generate().expect("a key");
        let names: Vec<_> = names.iter().map(|name| name.to_string()).collect();
        let mut params = CertificateParams::new(names.clone()).expect("host names");
        params.distinguished_name.push(DnType::CommonName, &*names[0]);
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        Pair { cert: params.signed_by(&key, &self.issuer).expect("a certificate").pem(), key: key.serialize_pem() }
    }
}

impl Pair {
    fn der(&self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        (certificates(&self.cert), PrivateKeyDer::from_pem_slice(self.key.as_bytes()).expect("a PEM key"))
    }

    pub fn server_config(&self) -> Arc<ServerConfig> {
        let (chain, key) = self.der();
        let builder = ServerConfig::builder_with_provider(provider());
        let builder = builder.with_safe_default_protocol_versions().expect("TLS versions");
        builder.with_no_client_auth().with_single_cert(chain, key).expect("a matching pair").into()
    }
}

pub fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>().expect("PEM certificates")
}

/// Trusts every CA in `bundle`, and shows `identity` if asked. It resumes no session, so each handshake is verified.
pub fn client_config(bundle: &str, identity: Option<&Pair>) -> Arc<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(bundle));
    let builder = ClientConfig::builder_with_provider(provider());
    let builder = builder.with_safe_default_protocol_versions().expect("TLS versions").with_root_certificates(roots);
    let mut config = match identity.map(Pair::der) {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key).expect("a matching pair"),
        None => builder.with_no_client_auth(),
    };
    config.resumption = rustls::client::Resumption::disabled();
    config.into()
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, which loopback can do without")]
fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

/// For an API server on a loopback port. `ca` is PEM.
pub fn kubeconfig(port: u16, ca: &str, token: &str) -> Value {
    let cluster = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority-data": BASE64_STANDARD.encode(ca)});
    json!({"apiVersion": "v1", "kind": "Config", "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": {"token": token}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}]})
}

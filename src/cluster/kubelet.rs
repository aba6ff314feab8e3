//! Fetches one kubelet's Summary: directly, or through the API server.
//!
//! The words of a failure go into the Node's condition, so they hold nothing that differs from one poll to the next.

use std::{io, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::{Request, header};
use http_body_util::{BodyExt, Empty, LengthLimitError, Limited};
use hyper::{body::Body, client::conn::http1};
use hyper_util::rt::TokioIo;
use moka::future::Cache;
use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        Resumption, WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use serde_json::{Value, json};
use tokio::{io::BufReader, net::TcpStream};
use tokio_rustls::TlsConnector;

use super::{allowance::Share, api::Api, crypto};
use crate::{
    api::{
        failure::{Failure, chain},
        names,
        verb::Verb,
    },
    engine::request::TIMEOUT,
    index::records::Endpoint,
};

/// A Summary of 110 pods is about 400 kB.
const LARGEST_SUMMARY: usize = 8 << 20;
/// rustls by itself asks the kernel for 4 KiB at a time.
const READ_AHEAD: usize = 32 << 10;
/// hyper by itself lets each connection's buffer grow to 400 kB.
const LARGEST_BUFFER: usize = 64 << 10;
/// The shortest life that the API server gives a token. It is replaced at half of that.
const TOKEN_SECONDS: u64 = 600;
const THE_FLAGS: &str = "set --kubelet-ca, --kubelet-insecure-tls or --kubelet-via-proxy";

pub enum Access {
    Verified(Vec<CertificateDer<'static>>),
    Insecure,
    Proxy,
}

pub struct Kubelets {
    api: Api,
    /// `None` for the proxy.
    trust: Option<ArcSwap<Trust>>,
    token_path: String,
    token: Cache<(), Arc<str>>,
}

impl Kubelets {
    pub fn new(api: Api, access: Access, namespace: &str) -> Self {
        let trust = match access {
            Access::Proxy => None,
            Access::Insecure => Some(Trust::Anyone),
            Access::Verified(authorities) => Some(Trust::of(authorities)),
        };
        let token_path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{}/token", names::STATS_ACCOUNT);
        Self {
            api,
            trust: trust.map(ArcSwap::from_pointee),
            token_path,
            token: Cache::builder().time_to_live(Duration::from_secs(TOKEN_SECONDS / 2)).build(),
        }
    }

    /// From the next poll on, these take the place of the CAs that it began with.
    pub fn trust(&self, authorities: Vec<CertificateDer<'static>>) {
        if let Some(trust) = &self.trust {
            trust.store(Arc::new(Trust::of(authorities)));
        }
    }

    /// The short form has no io, and is about half the size.
    pub async fn summary(
        &self,
        node: &str,
        endpoint: Option<&Endpoint>,
        short: bool,
        share: &Share<'_>,
    ) -> Result<Bytes, String> {
        let path = if short { "/stats/summary?only_cpu_and_memory=true" } else { "/stats/summary" };
        let Some(trust) = &self.trust else {
            return match self
                .api
                .open(None, &format!("/api/v1/nodes/{node}/proxy{path}"), Vec::new())
                .await
                .map_err(Failure::from)
            {
                Ok(response) => read(response.into_body(), share).await,
                Err(Failure::Status { code, .. }) => Err(format!(
                    "the API server's node proxy answered {code}; it needs get on nodes/proxy, and a route to the kubelet"
                )),
                Err(Failure::Unknown(_)) => Err("the API server's node proxy cannot be reached".to_owned()),
            };
        };
        let endpoint = endpoint.ok_or("the Node has no address")?;
        let token = self.token.try_get_with((), self.new_token()).await;
        let token =
            token.map_err(|failure| format!("no token for the ServiceAccount {}: {failure}", names::STATS_ACCOUNT))?;
        self.direct(endpoint, trust.load_full(), path, &token, share).await
    }

    /// A kubelet can replay what we show it, so it never sees our own token.
    async fn new_token(&self) -> Result<Arc<str>, Failure> {
        let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {"expirationSeconds": TOKEN_SECONDS}});
        let answer: Value = self.api.send(Verb::Create, &self.token_path, &request, TIMEOUT).await?.json()?;
        answer["status"]["token"]
            .as_str()
            .map(Arc::from)
            .ok_or_else(|| Failure::Unknown("the answer holds none".into()))
    }

    /// A connection for each poll: thousands of idle ones would cost more memory than the handshakes cost time.
    async fn direct(
        &self,
        endpoint: &Endpoint,
        trust: Arc<Trust>,
        path: &str,
        token: &str,
        share: &Share<'_>,
    ) -> Result<Bytes, String> {
        let Endpoint { address, port, hostname } = endpoint;
        let algorithms = crypto::provider().signature_verification_algorithms;
        let verifier = Verifier { trust, hostname: ServerName::try_from(hostname.clone()).ok(), algorithms };
        let mut config = crypto::configure(ClientConfig::builder_with_provider)
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        config.resumption = Resumption::disabled();
        let name =
            ServerName::try_from(address.clone()).map_err(|_| "the Node's address is neither an IP nor a host name")?;

        let unreachable = |error: io::Error| format!("the kubelet cannot be reached on port {port}: {}", error.kind());
        let tcp = TcpStream::connect((address.as_str(), *port)).await.map_err(unreachable)?;
        tcp.set_nodelay(true).map_err(unreachable)?;
        let tls = TlsConnector::from(Arc::new(config))
            .connect(name, BufReader::with_capacity(READ_AHEAD, tcp))
            .await
            .map_err(|error| match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => {
                format!("the kubelet's certificate cannot be verified; {THE_FLAGS}")
            }
            _ => format!("the TLS handshake with the kubelet failed: {}", error.kind()),
        })?;

        let broken = |error: hyper::Error| format!("the kubelet's answer is not a Summary: {}", chain(&error));
        let (mut sender, connection) =
            http1::Builder::new().max_buf_size(LARGEST_BUFFER).handshake(TokioIo::new(tls)).await.map_err(broken)?;
        let host = if address.contains(':') { format!("[{address}]:{port}") } else { format!("{address}:{port}") };
        let request =
            Request::get(path).header(header::HOST, host).header(header::AUTHORIZATION, format!("Bearer {token}"));
        let request = request.body(Empty::<Bytes>::new()).map_err(|error| error.to_string())?;
        let exchange = async move {
            let response = sender.send_request(request).await.map_err(broken)?;
            match response.status().as_u16() {
                200 => read(response.into_body(), share).await,
                code @ (401 | 403) => Err(format!(
                    "the kubelet answered {code}; it must check tokens by webhook, and {} needs get on nodes/stats",
                    names::STATS_ACCOUNT
                )),
                code => Err(format!("the kubelet answered {code}")),
            }
        };
        // The exchange alone decides when this ends.
        let drive = async {
            let _ = connection.await;
            std::future::pending().await
        };
        tokio::select! {
            answer = exchange => answer,
            never = drive => never,
        }
    }
}

/// Each piece is copied as it comes, so that the connection can use its buffer again.
async fn read<B: Body<Data = Bytes, Error: Into<Box<dyn std::error::Error + Send + Sync>>> + Unpin>(
    body: B,
    share: &Share<'_>,
) -> Result<Bytes, String> {
    let mut body = Limited::new(body, LARGEST_SUMMARY);
    let mut whole = Vec::with_capacity(usize::try_from(body.size_hint().lower()).unwrap_or_default());
    share.hold(whole.capacity());
    while let Some(frame) = body.frame().await {
        match frame {
            Ok(frame) => {
                whole.extend_from_slice(&frame.into_data().unwrap_or_default());
                share.hold(whole.capacity());
            }
            Err(error) if error.is::<LengthLimitError>() => {
                return Err(format!(
                    "the kubelet's answer is not a Summary: it is larger than {} MiB",
                    LARGEST_SUMMARY >> 20
                ));
            }
            Err(_) => return Err("the kubelet's answer was cut short".to_owned()),
        }
    }
    Ok(whole.into())
}

#[derive(Debug)]
enum Trust {
    Anyone,
    Roots(Arc<WebPkiServerVerifier>),
    /// Our own credentials name no CA. That must cost the readings, and not the queues.
    NoOne,
}

impl Trust {
    fn of(authorities: Vec<CertificateDer<'static>>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities);
        let roots = WebPkiServerVerifier::builder_with_provider(roots.into(), crypto::provider()).build();
        roots.map_or(Self::NoOne, Self::Roots)
    }
}

/// Accepts a certificate for the node's address or for its host name, which is all that a kubelet's default one has.
#[derive(Debug)]
struct Verifier {
    trust: Arc<Trust>,
    hostname: Option<ServerName<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        address: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let roots = match &*self.trust {
            Trust::Anyone => return Ok(ServerCertVerified::assertion()),
            Trust::Roots(roots) => roots,
            Trust::NoOne => return Err(rustls::CertificateError::UnknownIssuer.into()),
        };
        let verify = |name: &ServerName<'_>| roots.verify_server_cert(leaf, chain, name, ocsp, now);
        verify(address).or_else(|error| self.hostname.as_ref().map_or(Err(error), verify))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, cert, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, cert, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

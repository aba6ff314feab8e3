//! The server's flags.

use std::{net::SocketAddr, path::PathBuf};

use tracing::Level;

use crate::api::{names, time::Span};

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Address of the webhooks and the scheduler extender, over TLS. [::] is all of IPv6 and IPv4
    #[arg(long, env = "STALLGATE_LISTEN", default_value = "[::]:8443", value_name = "ADDR")]
    pub listen: SocketAddr,
    /// Address of /healthz, /readyz and /metrics, over HTTP
    #[arg(long, env = "STALLGATE_METRICS_LISTEN", default_value = "[::]:8080", value_name = "ADDR")]
    pub metrics_listen: SocketAddr,
    /// The namespace that stallgate is installed in
    #[arg(long, env = "STALLGATE_NAMESPACE", default_value = names::DEFAULT_NAMESPACE, value_name = "NS")]
    pub namespace: String,
    /// PEM certificate chain, reloaded when it changes. Without it, stallgate manages its own
    #[arg(long, env = "STALLGATE_TLS_CERT", requires = "tls_key", value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,
    /// PEM private key of --tls-cert
    #[arg(long, env = "STALLGATE_TLS_KEY", requires = "tls_cert", value_name = "FILE")]
    pub tls_key: Option<PathBuf>,
    /// Lifetime of a self-managed CA. It is replaced after two thirds of that
    #[arg(long, env = "STALLGATE_CA_LIFETIME", default_value = "87600h", value_name = "DURATION", value_parser = positive)]
    pub ca_lifetime: Span,
    /// Require callers of the TLS port to show a certificate from this CA, reloaded when it changes
    #[arg(long, env = "STALLGATE_CLIENT_CA", value_name = "FILE")]
    pub client_ca: Option<PathBuf>,
    /// Verify kubelets against this CA instead of the cluster's, reloaded when it changes
    #[arg(long, env = "STALLGATE_KUBELET_CA", value_name = "FILE")]
    pub kubelet_ca: Option<PathBuf>,
    /// Do not verify kubelets' certificates
    #[arg(long, env = "STALLGATE_KUBELET_INSECURE_TLS")]
    pub kubelet_insecure_tls: bool,
    /// Reach kubelets through the API server. Needs nodes/proxy
    #[arg(long, env = "STALLGATE_KUBELET_VIA_PROXY")]
    pub kubelet_via_proxy: bool,
    /// How often each kubelet is asked for its Summary
    #[arg(long, env = "STALLGATE_POLL_INTERVAL", default_value = "10s", value_name = "DURATION", value_parser = positive)]
    pub poll_interval: Span,
    /// A node with no new sample for this long is Unknown, and open
    #[arg(long, env = "STALLGATE_STALE_AFTER", default_value = "2m", value_name = "DURATION", value_parser = positive)]
    pub stale_after: Span,
    /// How long to keep serving after SIGTERM, while the Service's endpoints update
    #[arg(long, env = "STALLGATE_SHUTDOWN_DELAY", default_value = "5s", value_name = "DURATION")]
    pub shutdown_delay: Span,
    /// The form of log lines
    #[arg(long, env = "STALLGATE_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    pub log_format: LogFormat,
    /// The least severe of stallgate's log lines to write: error, warn, info or debug
    #[arg(long, env = "STALLGATE_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    pub log_level: Level,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

fn positive(text: &str) -> Result<Span, String> {
    Some(text.parse()?).filter(|span| *span > Span::default()).ok_or_else(|| "must be longer than 0s".to_owned())
}

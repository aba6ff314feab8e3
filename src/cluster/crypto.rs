//! The one cryptography provider of the process.

use std::sync::{Arc, LazyLock};

use rustls::{
    CipherSuite, ConfigBuilder, ConfigSide, WantsVerifier, WantsVersions,
    crypto::{
        CryptoProvider,
        ring::{self, kx_group},
    },
};

/// ring builds with only a C compiler. rustls deprecates it for having no post-quantum key exchange.
#[allow(deprecated)]
pub fn provider() -> Arc<CryptoProvider> {
    static RING: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
        // rustls prefers P-384 wherever it is offered, and that handshake costs ten times as much. Every Go peer has these two.
        let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1];
        let mut provider = CryptoProvider { kx_groups, ..ring::default_provider() };
        // As Go's servers prefer. SHA-256 has instructions of its own, and SHA-384 has none.
        provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
        Arc::new(provider)
    });
    RING.clone()
}

/// Starts a client's or a server's configuration, given its `builder_with_provider`.
pub fn configure<S: ConfigSide>(
    builder: fn(Arc<CryptoProvider>) -> ConfigBuilder<S, WantsVersions>,
) -> Result<ConfigBuilder<S, WantsVerifier>, rustls::Error> {
    builder(provider()).with_safe_default_protocol_versions()
}

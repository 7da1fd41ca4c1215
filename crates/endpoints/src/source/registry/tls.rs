//! Opens TLS connections to registries.
//!
//! Unlike a probe, this verifies the certificate, because a registry receives credentials and its reply is trusted.

use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::model::address::Host;

static PUBLIC_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

/// Accepts PEM, and also base64-encoded PEM, which is how Kubernetes' own `caBundle` fields are written.
pub(super) fn parse_ca_bundle(bundle: &[u8]) -> Result<RootCertStore, &'static str> {
    let compact: Vec<_> = bundle.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
    let pem = BASE64_STANDARD.decode(compact).unwrap_or_else(|_| bundle.into());
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).flatten());
    if roots.is_empty() { Err("the bundle holds no certificate in PEM format") } else { Ok(roots) }
}

/// Trusts only the `ca_bundles` if there are any, and otherwise the public certificate authorities.
pub(super) async fn connect(
    stream: TcpStream,
    host: &Host,
    ca_bundles: impl Iterator<Item = &[u8]>,
) -> Result<TlsStream<TcpStream>, String> {
    let mut roots = RootCertStore::empty();
    for bundle in ca_bundles {
        roots.extend(
            parse_ca_bundle(bundle).map_err(|error| format!("the Secret's ca.crt is not valid: {error}"))?.roots,
        );
    }
    let roots = if roots.is_empty() { Arc::clone(&PUBLIC_ROOTS) } else { Arc::new(roots) };
    #[expect(deprecated, reason = "it picks the one provider that is compiled in, which is the one that kube uses")]
    let config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let name = match host {
        Host::Ip(ip) => ServerName::from(*ip),
        Host::Name(name) => ServerName::try_from(name.to_string())
            .map_err(|_| format!("the host name {name} cannot be used as a TLS server name"))?,
    };
    TlsConnector::from(Arc::new(config)).connect(name, stream).await.map_err(|error| {
        match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => {
                format!("the registry's certificate is not trusted, has expired or is not for {host}: check caBundle")
            }
            _ => "the TLS handshake with the registry failed".into(),
        }
    })
}

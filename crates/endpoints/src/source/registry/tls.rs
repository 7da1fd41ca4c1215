//! TLS to a registry. Unlike a probe it is sent credentials and believed, so its certificate is verified.

use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::model::address::Host;

static PUBLIC: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

/// Reads PEM, or its base64, which is how Kubernetes' own `caBundle` fields are written.
pub(super) fn authorities(bundle: &[u8]) -> Result<RootCertStore, &'static str> {
    let compact: Vec<_> = bundle.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
    let pem = BASE64_STANDARD.decode(compact).unwrap_or_else(|_| bundle.into());
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).flatten());
    if roots.is_empty() { Err("it holds no certificate in PEM") } else { Ok(roots) }
}

/// Trusts the `private` bundles if there are any, and else the public authorities.
pub(super) async fn connect(
    stream: TcpStream,
    host: &Host,
    private: impl Iterator<Item = &[u8]>,
) -> Result<TlsStream<TcpStream>, String> {
    let mut roots = RootCertStore::empty();
    for bundle in private {
        roots.extend(authorities(bundle).map_err(|fault| format!("the Secret's ca.crt: {fault}"))?.roots);
    }
    let roots = if roots.is_empty() { Arc::clone(&PUBLIC) } else { Arc::new(roots) };
    #[expect(deprecated, reason = "it picks the one provider that is compiled in, which is the one that kube uses")]
    let config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let name = match host {
        Host::Ip(ip) => ServerName::from(*ip),
        Host::Name(name) => {
            ServerName::try_from(name.to_string()).map_err(|_| format!("{name} cannot be in a certificate"))?
        }
    };
    TlsConnector::from(Arc::new(config)).connect(name, stream).await.map_err(|error| {
        match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => {
                format!("its certificate is not trusted, has expired or is not for {host}: check caBundle")
            }
            _ => "the TLS handshake failed".into(),
        }
    })
}

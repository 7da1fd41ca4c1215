//! Opens TLS connections for probes.
//!
//! As in the kubelet, certificates are not verified. A probe tests whether a server answers, and not who the server is.

use std::{
    net::IpAddr,
    sync::{Arc, LazyLock},
};

use rustls::{
    ClientConfig, DigitallySignedStruct, Error, SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::error::ProbeError;

static CONNECTOR: LazyLock<TlsConnector> = LazyLock::new(|| {
    #[expect(deprecated, reason = "it picks the one provider that is compiled in, which is the one that kube uses")]
    let builder = ClientConfig::builder();
    let verifier =
        AcceptAnyCertificate(builder.crypto_provider().signature_verification_algorithms.supported_schemes());
    let mut config = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth();
    // Sessions are cached by server name, so a session with one tenant's target could be resumed with another's.
    config.resumption = Resumption::disabled();
    Arc::new(config).into()
});

pub(super) async fn connect(
    stream: TcpStream,
    host: Option<&str>,
    ip: IpAddr,
) -> Result<TlsStream<TcpStream>, ProbeError> {
    let name = host.and_then(|host| ServerName::try_from(host.to_owned()).ok()).unwrap_or(ip.into());
    CONNECTOR.connect(name, stream).await.map_err(|_| ProbeError::Target("the TLS handshake failed".into()))
}

#[derive(Debug)]
struct AcceptAnyCertificate(Vec<SignatureScheme>);

type Signature = Result<HandshakeSignatureValid, Error>;

impl ServerCertVerifier for AcceptAnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer<'_>, _: &DigitallySignedStruct) -> Signature {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(&self, _: &[u8], _: &CertificateDer<'_>, _: &DigitallySignedStruct) -> Signature {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.clone()
    }
}

//! The API's TLS certificate. Its files are read again while the inventory runs, so that a renewal needs no restart.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::time::Instant;
use tokio_rustls::TlsAcceptor;

const READ_AGAIN_AFTER: Duration = Duration::from_secs(5);

pub(crate) struct Tls {
    certificate: PathBuf,
    key: PathBuf,
    acceptor: TlsAcceptor,
    read_at: Instant,
}

impl Tls {
    pub(crate) fn open(certificate: PathBuf, key: PathBuf) -> Result<Self> {
        Ok(Self { acceptor: read(&certificate, &key)?, certificate, key, read_at: Instant::now() })
    }

    /// The acceptor for a new connection. If the files have become invalid, the previous certificate stays in use.
    pub(super) fn acceptor(&mut self) -> TlsAcceptor {
        if self.read_at.elapsed() > READ_AGAIN_AFTER {
            self.read_at = Instant::now();
            match read(&self.certificate, &self.key) {
                Ok(acceptor) => self.acceptor = acceptor,
                Err(error) => tracing::warn!("the previous TLS certificate stays in use: {error:#}"),
            }
        }
        self.acceptor.clone()
    }
}

fn read(certificate: &Path, key: &Path) -> Result<TlsAcceptor> {
    let pem = |path: &Path| {
        let text = fs::read_to_string(path).with_context(|| path.display().to_string())?;
        anyhow::Ok(text.trim_start_matches('\u{feff}').as_bytes().to_vec())
    };
    let chain: Vec<_> = CertificateDer::pem_slice_iter(&pem(certificate)?).flatten().collect();
    ensure!(!chain.is_empty(), "{} holds no certificate in PEM", certificate.display());
    let private = PrivateKeyDer::from_pem_slice(&pem(key)?).ok();
    let private = private.with_context(|| format!("{} holds no private key in PEM", key.display()))?;
    #[expect(deprecated, reason = "it picks the one provider that is compiled in, which is the one that kube uses")]
    let config = ServerConfig::builder().with_no_client_auth().with_single_cert(chain, private);
    let mismatch = || format!("the key {} does not match the certificate {}", key.display(), certificate.display());
    Ok(Arc::new(config.with_context(mismatch)?).into())
}

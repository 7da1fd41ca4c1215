//! The API's certificate, which may be renewed while we run.

use std::{fs, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::time::Instant;
use tokio_rustls::TlsAcceptor;

const READ_AGAIN_AFTER: Duration = Duration::from_secs(5);

pub(crate) struct Tls {
    files: [PathBuf; 2],
    acceptor: TlsAcceptor,
    read_at: Instant,
}

impl Tls {
    pub(crate) fn open(certificate: PathBuf, key: PathBuf) -> Result<Self> {
        let files = [certificate, key];
        Ok(Self { acceptor: read(&files)?, files, read_at: Instant::now() })
    }

    pub(super) fn acceptor(&mut self) -> TlsAcceptor {
        if self.read_at.elapsed() > READ_AGAIN_AFTER {
            self.read_at = Instant::now();
            match read(&self.files) {
                Ok(acceptor) => self.acceptor = acceptor,
                Err(error) => tracing::warn!("keeping the certificate that we have: {error:#}"),
            }
        }
        self.acceptor.clone()
    }
}

fn read([certificate, key]: &[PathBuf; 2]) -> Result<TlsAcceptor> {
    let pem = |path: &PathBuf| {
        let text = fs::read_to_string(path).with_context(|| path.display().to_string())?;
        anyhow::Ok(text.trim_start_matches('\u{feff}').as_bytes().to_vec())
    };
    let chain: Vec<_> = CertificateDer::pem_slice_iter(&pem(certificate)?).flatten().collect();
    ensure!(!chain.is_empty(), "{} holds no certificate in PEM", certificate.display());
    let private = PrivateKeyDer::from_pem_slice(&pem(key)?).ok();
    let private = private.with_context(|| format!("{} holds no private key in PEM", key.display()))?;
    #[expect(deprecated, reason = "it picks the one provider that is compiled in, which is the one that kube uses")]
    let config = ServerConfig::builder().with_no_client_auth().with_single_cert(chain, private);
    Ok(Arc::new(config.with_context(|| format!("{} does not go with {}", key.display(), certificate.display()))?)
        .into())
}

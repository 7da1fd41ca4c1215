//! Issues client certificates of X.509 version 1, as MicroK8s does. rcgen writes only version 3.

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, IsCa, KeyPair, PKCS_ECDSA_P256_SHA256, PublicKeyData, SigningKey,
};

const ISSUER: &str = "client CA";
const SEQUENCE: u8 = 0x30;

pub(super) struct ClientCa {
    /// The CA's certificate, in PEM format.
    pub(super) certificate: String,
    key: KeyPair,
}

impl ClientCa {
    pub(super) fn generate() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, ISSUER);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key })
    }

    /// Returns a certificate for `user` and its key, in PEM format.
    pub(super) fn issue(&self, user: &str) -> Result<(String, String)> {
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let ecdsa_with_sha256 = der(SEQUENCE, &der(0x06, &[0x2a, 0x86, 0x48, 0xce, 0x3d, 0x04, 0x03, 0x02]));
        let validity = der(SEQUENCE, &[der(0x17, b"200101000000Z"), der(0x18, b"21200101000000Z")].concat());
        // A certificate of version 1 has no version field and no extensions.
        let serial = der(0x02, &[1]);
        let fields =
            [serial, ecdsa_with_sha256.clone(), name(ISSUER), validity, name(user), key.subject_public_key_info()];
        let body = der(SEQUENCE, &fields.concat());
        let signature = der(0x03, &[vec![0], self.key.sign(&body)?].concat());
        let encoded = STANDARD.encode(der(SEQUENCE, &[body, ecdsa_with_sha256, signature].concat()));
        Ok((format!("-----BEGIN CERTIFICATE-----\n{encoded}\n-----END CERTIFICATE-----\n"), key.serialize_pem()))
    }
}

/// Encodes a distinguished name that has only a common name.
fn name(common_name: &str) -> Vec<u8> {
    let attribute = [der(0x06, &[0x55, 0x04, 0x03]), der(0x0c, common_name.as_bytes())].concat();
    der(SEQUENCE, &der(0x31, &der(SEQUENCE, &attribute)))
}

fn der(tag: u8, content: &[u8]) -> Vec<u8> {
    let header = match (content.len() as u16).to_be_bytes() {
        [0, low @ ..0x80] => vec![tag, low],
        [0, low] => vec![tag, 0x81, low],
        [high, low] => vec![tag, 0x82, high, low],
    };
    [header.as_slice(), content].concat()
}

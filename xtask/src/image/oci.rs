//! The OCI image layout, as a tar archive.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    VERSION,
    archive::{Archive, gzip, sha256},
    build::Arch,
};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

/// An image that runs as an unprivileged user.
pub(crate) struct Image<'a> {
    pub(crate) name: &'a str,
    pub(crate) tags: &'a [&'a str],
    pub(crate) arch: Arch,
    pub(crate) entrypoint: &'a [&'a str],
    /// The layers as tar archives, with the lowest first.
    pub(crate) layers: &'a [&'a [u8]],
}

struct Blob {
    media_type: &'static str,
    content: Vec<u8>,
    hash: String,
}

impl Blob {
    fn new(media_type: &'static str, content: Vec<u8>) -> Self {
        Self { media_type, hash: sha256(&content), content }
    }

    fn path(&self) -> String {
        format!("blobs/sha256/{}", self.hash)
    }

    fn digest(&self) -> String {
        format!("sha256:{}", self.hash)
    }

    fn descriptor(&self) -> Value {
        json!({"mediaType": self.media_type, "digest": self.digest(), "size": self.content.len()})
    }
}

impl Image<'_> {
    /// Returns the image's archive, and the digest that the image will have in a registry.
    pub(crate) fn archive(&self) -> Result<(Vec<u8>, String)> {
        let layers =
            self.layers.iter().map(|tar| Ok(Blob::new("application/vnd.oci.image.layer.v1.tar+gzip", gzip(tar)?)));
        let layers = layers.collect::<Result<Vec<_>>>()?;
        let config = Blob::new("application/vnd.oci.image.config.v1+json", self.config().to_string().into());
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": config.descriptor(),
            "layers": layers.iter().map(Blob::descriptor).collect::<Vec<_>>(),
        });
        let manifest = Blob::new(MANIFEST, manifest.to_string().into());
        let index = json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.index.v1+json",
            "manifests": self.tags.iter().map(|tag| self.tagged(&manifest, tag)).collect::<Vec<_>>(),
        });
        // `docker load` reads this file instead of the index, unless Docker stores its images in containerd.
        let for_docker = json!([{
            "Config": config.path(),
            "RepoTags": self.tags.iter().map(|tag| format!("{}:{tag}", self.name)).collect::<Vec<_>>(),
            "Layers": layers.iter().map(Blob::path).collect::<Vec<_>>(),
        }]);

        let mut archive = Archive::default();
        let digest = manifest.digest();
        archive.file("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#);
        archive.file("index.json", index.to_string()).file("manifest.json", for_docker.to_string());
        for blob in layers.into_iter().chain([config, manifest]) {
            archive.file(blob.path(), blob.content);
        }
        Ok((archive.to_tar()?, digest))
    }

    fn config(&self) -> Value {
        let layers: Vec<_> = self.layers.iter().map(|tar| format!("sha256:{}", sha256(tar))).collect();
        json!({
            "architecture": self.arch.name(),
            "os": "linux",
            "created": "1970-01-01T00:00:00Z",
            "config": {
                "User": "65532:65532",
                "Entrypoint": self.entrypoint,
                "Env": ["PATH=/usr/bin"],
                "Labels": {
                    "org.opencontainers.image.title": self.name,
                    "org.opencontainers.image.version": VERSION,
                    "org.opencontainers.image.licenses": env!("CARGO_PKG_LICENSE"),
                },
            },
            "rootfs": {"type": "layers", "diff_ids": layers},
        })
    }

    fn tagged(&self, manifest: &Blob, tag: &str) -> Value {
        json!({
            "mediaType": MANIFEST,
            "digest": manifest.digest(),
            "size": manifest.content.len(),
            "platform": {"os": "linux", "architecture": self.arch.name()},
            "annotations": {
                "org.opencontainers.image.ref.name": tag,
                // The kubelet asks containerd for this name when an image's name has no registry.
                "io.containerd.image.name": format!("docker.io/library/{}:{tag}", self.name),
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeMap, io::Read};

    use flate2::read::GzDecoder;

    use super::*;
    use crate::image::base;

    fn files(tar: impl Read) -> BTreeMap<String, Vec<u8>> {
        let read = |entry: std::io::Result<tar::Entry<_>>| {
            let mut entry = entry.unwrap();
            let mut content = Vec::new();
            assert_eq!((entry.header().mtime().unwrap(), entry.header().uid().unwrap()), (0, 0));
            entry.read_to_end(&mut content).unwrap();
            (entry.path().unwrap().display().to_string(), content)
        };
        tar::Archive::new(tar).entries().unwrap().map(read).collect()
    }

    fn image() -> (Vec<u8>, String) {
        let layers: &[&[u8]] = &[&base::layer().unwrap()];
        Image { name: "x", tags: &["1"], arch: Arch::Arm64, entrypoint: &["/x"], layers }.archive().unwrap()
    }

    #[test]
    fn an_image_is_reproducible_unprivileged_and_has_roots_and_zones() {
        let (archive, digest) = image();
        assert!(image().0 == archive);
        let blobs = files(archive.as_slice());
        let blob = |digest: &Value| {
            let hash = digest.as_str().unwrap().strip_prefix("sha256:").unwrap();
            let content = blobs[&format!("blobs/sha256/{hash}")].as_slice();
            assert_eq!(sha256(content), hash);
            content
        };
        let manifest: Value = serde_json::from_slice(blob(&digest.into())).unwrap();
        let config: Value = serde_json::from_slice(blob(&manifest["config"]["digest"])).unwrap();
        assert_eq!([&config["architecture"], &config["config"]["User"]], ["arm64", "65532:65532"]);
        let root = files(GzDecoder::new(blob(&manifest["layers"][0]["digest"])));
        assert!(root["usr/share/zoneinfo/Europe/Berlin"].starts_with(b"TZif"));
        assert!(pem::parse_many(&root["etc/ssl/certs/ca-certificates.crt"]).unwrap().len() > 100);
    }
}

//! Installs tools from their upstream release downloads.

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::GzDecoder;
use nodekeep_testkit::{Tool, http_client, kubernetes_version};

use crate::{archive::sha256, build::Arch, command::output};

const ETCD_VERSION: &str = "3.6.5";
const HELM_VERSION: &str = "4.2.0";
const HELM3_VERSION: &str = "3.19.0";
const PROMETHEUS_VERSION: &str = "3.5.0";
const CONSUL_VERSION: &str = "1.16.4";
const COREDNS_VERSION: &str = "1.12.0";
const ACTIONLINT_VERSION: &str = "1.7.12";
const ARCH: &str = Arch::HOST.name();

pub(super) struct Sites {
    kubernetes: String,
    github: String,
    helm: String,
    hashicorp: String,
    uses_proxy: bool,
}

struct Release {
    url: String,
    checksums: String,
}

impl Sites {
    pub(super) fn official() -> Self {
        Self {
            kubernetes: "https://dl.k8s.io/release".into(),
            github: "https://github.com".into(),
            helm: "https://get.helm.sh".into(),
            hashicorp: "https://releases.hashicorp.com".into(),
            uses_proxy: true,
        }
    }

    fn release(&self, tool: Tool) -> Result<Release> {
        let on_github = |repository, version, archive: String, checksums: &str| {
            let folder = format!("{}/{repository}/releases/download/v{version}", self.github);
            Release { url: format!("{folder}/{archive}.tar.gz"), checksums: format!("{folder}/{checksums}") }
        };
        Ok(match tool {
            Tool::Moto => anyhow::bail!("moto is published only as a Python package"),
            Tool::Etcd => {
                on_github("etcd-io/etcd", ETCD_VERSION, format!("etcd-v{ETCD_VERSION}-linux-{ARCH}"), "SHA256SUMS")
            }
            Tool::Prometheus => {
                let archive = format!("prometheus-{PROMETHEUS_VERSION}.linux-{ARCH}");
                on_github("prometheus/prometheus", PROMETHEUS_VERSION, archive, "sha256sums.txt")
            }
            Tool::Consul => {
                let stem = format!("{}/consul/{CONSUL_VERSION}/consul_{CONSUL_VERSION}", self.hashicorp);
                Release { url: format!("{stem}_linux_{ARCH}.zip"), checksums: format!("{stem}_SHA256SUMS") }
            }
            Tool::CoreDns => {
                let folder = format!("{}/coredns/coredns/releases/download/v{COREDNS_VERSION}", self.github);
                let url = format!("{folder}/coredns_{COREDNS_VERSION}_linux_{ARCH}.tgz");
                Release { checksums: format!("{url}.sha256"), url }
            }
            Tool::Actionlint => {
                let stem = format!("actionlint_{ACTIONLINT_VERSION}");
                on_github(
                    "rhysd/actionlint",
                    ACTIONLINT_VERSION,
                    format!("{stem}_linux_{ARCH}"),
                    &format!("{stem}_checksums.txt"),
                )
            }
            Tool::Helm | Tool::Helm3 => {
                let version = if tool == Tool::Helm { HELM_VERSION } else { HELM3_VERSION };
                let url = format!("{}/helm-v{version}-linux-{ARCH}.tar.gz", self.helm);
                Release { checksums: format!("{url}.sha256sum"), url }
            }
            Tool::ApiServer
            | Tool::ControllerManager
            | Tool::Scheduler
            | Tool::Kubectl
            | Tool::Kubelet
            | Tool::KubeProxy => {
                let url = format!("{}/v{}/bin/linux/{ARCH}/{}", self.kubernetes, kubernetes_version(), tool.name());
                Release { checksums: format!("{url}.sha256"), url }
            }
        })
    }

    async fn download(&self, url: &str) -> Result<Vec<u8>> {
        let client = http_client().read_timeout(Duration::from_secs(60));
        let client = if self.uses_proxy { client } else { client.no_proxy() }.build()?;
        Ok(client.get(url).send().await?.error_for_status()?.bytes().await?.into())
    }
}

/// Downloads `tool`. It appears in `folder` complete and verified, or not at all.
pub(super) async fn install(tool: Tool, sites: &Sites, folder: &Path) -> Result<()> {
    let Release { url, checksums } = sites.release(tool)?;
    eprintln!("downloading {url}");
    let listed = String::from_utf8(sites.download(&checksums).await?)?;
    let expected = checksum_for(&url, &listed).with_context(|| format!("{checksums} has no checksum for {url}"))?;
    let content = sites.download(&url).await?;
    let actual = sha256(&content);
    ensure!(actual == expected, "{url} has the checksum {actual}, and should have {expected}");

    let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempfile_in(folder)?;
    if url.ends_with(".zip") {
        let archive = tempfile::NamedTempFile::new()?;
        fs::write(&archive, &content)?;
        output(Command::new("unzip").arg("-p").arg(archive.path()).arg(tool.name()).stdout(file.reopen()?)).map(drop)?
    } else if url.ends_with("gz") {
        extract(&content, tool.upstream_name(), &mut file)?
    } else {
        file.write_all(&content)?
    }
    file.persist(folder.join(tool.name()))?;
    Ok(())
}

/// Finds the checksum of `url` in `listed`. Each line holds a checksum and then a file's name, which may be left out if
/// the list is for one file.
fn checksum_for<'a>(url: &str, listed: &'a str) -> Option<&'a str> {
    listed.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let checksum = words.next()?;
        let is_for_url = words.next().is_none_or(|name| url.ends_with(&format!("/{name}")));
        if is_for_url { Some(checksum) } else { None }
    })
}

fn extract(archive: &[u8], name: &str, into: &mut impl Write) -> Result<()> {
    for entry in tar::Archive::new(GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.ends_with(name) {
            io::copy(&mut entry, into)?;
            return Ok(());
        }
    }
    bail!("the archive holds no {name}")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use axum::http::{StatusCode, Uri};
    use flate2::{Compression, write::GzEncoder};
    use tokio::net::TcpListener;

    use super::*;

    fn archive(files: &[&str]) -> Vec<u8> {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for path in files {
            let name = path.rsplit('/').next().unwrap();
            let mut header = tar::Header::new_gnu();
            header.set_size(name.len() as u64);
            archive.append_data(&mut header, path, name.as_bytes()).unwrap();
        }
        archive.into_inner().unwrap().finish().unwrap()
    }

    /// Serves three download sites with their upstream layout. Each tool's content is its name, but the scheduler's is
    /// corrupt.
    async fn local_sites() -> Sites {
        let etcd = (format!("etcd-v{ETCD_VERSION}-linux-{ARCH}.tar.gz"), archive(&["etcd-v3/etcdctl", "etcd-v3/etcd"]));
        let helm = (format!("helm-v{HELM_VERSION}-linux-{ARCH}.tar.gz"), archive(&["linux/LICENSE", "linux/helm"]));
        let kubernetes = format!("/v{}/bin/linux/{ARCH}", kubernetes_version());
        let etcd_sums = format!("{}  etcd-darwin.zip\n{}  {}\n", sha256(b"other"), sha256(&etcd.1), etcd.0);
        let files = BTreeMap::from([
            (format!("/etcd-io/etcd/releases/download/v{ETCD_VERSION}/SHA256SUMS"), etcd_sums.into()),
            (format!("/etcd-io/etcd/releases/download/v{ETCD_VERSION}/{}", etcd.0), etcd.1),
            (format!("/{}.sha256sum", helm.0), format!("{}  {}\n", sha256(&helm.1), helm.0).into()),
            (format!("/{}", helm.0), helm.1),
            (format!("{kubernetes}/kubectl.sha256"), sha256(b"kubectl").into()),
            (format!("{kubernetes}/kubectl"), b"kubectl".into()),
            (format!("{kubernetes}/kube-scheduler.sha256"), sha256(b"kube-scheduler").into()),
            (format!("{kubernetes}/kube-scheduler"), b"kube-sched".into()),
        ]);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let site = format!("http://{}", listener.local_addr().unwrap());
        let server = axum::Router::new()
            .fallback(async move |uri: Uri| files.get(uri.path()).cloned().ok_or(StatusCode::NOT_FOUND));
        tokio::spawn(axum::serve(listener, server).into_future());
        Sites { kubernetes: site.clone(), github: site.clone(), helm: site.clone(), hashicorp: site, uses_proxy: false }
    }

    #[tokio::test]
    async fn a_verified_download_becomes_an_executable() {
        let sites = local_sites().await;
        let folder = tempfile::tempdir().unwrap();
        for tool in [Tool::Etcd, Tool::Helm, Tool::Kubectl] {
            install(tool, &sites, folder.path()).await.unwrap();
            let file = folder.path().join(tool.name());
            assert_eq!(fs::read_to_string(&file).unwrap(), tool.name());
            assert_ne!(file.metadata().unwrap().permissions().mode() & 0o100, 0);
        }
    }

    #[tokio::test]
    async fn a_corrupt_or_missing_download_leaves_nothing() {
        let sites = local_sites().await;
        let folder = tempfile::tempdir().unwrap();
        for (tool, cause) in [(Tool::Scheduler, "has the checksum"), (Tool::ApiServer, "404")] {
            let error = install(tool, &sites, folder.path()).await.unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}

//! Installs tools from conda-forge.

use std::{
    fs, io,
    os::unix::fs::symlink,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use nodekeep_testkit::{Tool, kubernetes_version};

fn package(tool: Tool) -> String {
    let version = kubernetes_version();
    match tool {
        Tool::Etcd => "etcd".into(),
        Tool::ApiServer | Tool::ControllerManager | Tool::Scheduler => {
            format!("kubernetes-server={version}")
        }
        Tool::Kubectl => format!("kubernetes-client={version}"),
        Tool::Kubelet | Tool::KubeProxy => format!("kubernetes-node={version}"),
        Tool::Helm => "kubernetes-helm=4".into(),
        Tool::Helm3 => "kubernetes-helm=3".into(),
        Tool::Prometheus | Tool::Consul | Tool::CoreDns | Tool::Actionlint | Tool::Moto => tool.name().into(),
    }
}

/// Installs each of `missing`, and links it into `folder`. The links are made last, so that an interrupted install
/// leaves no tool that looks complete.
pub(super) fn install(missing: &[Tool], folder: &Path) -> Result<()> {
    let mut packages: Vec<_> = missing.iter().copied().map(package).collect();
    packages.dedup();
    if packages.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = missing.iter().map(|tool| tool.name().trim_start_matches("kube-")).collect();
    let prefix = folder.join(format!("conda-{}", names.join("-")));
    if prefix.exists() {
        fs::remove_dir_all(&prefix)?;
    }
    create_environment(&prefix, &packages)?;
    for tool in missing {
        let link = folder.join(tool.name());
        if link.is_symlink() {
            fs::remove_file(&link)?;
        }
        symlink(prefix.join("bin").join(tool.upstream_name()), link)?;
    }
    Ok(())
}

fn create_environment(prefix: &Path, packages: &[String]) -> Result<()> {
    for manager in ["micromamba", "mamba", "conda"] {
        let mut command = Command::new(manager);
        command.args(["create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge", "--prefix"]);
        match command.arg(prefix).args(packages).stdin(Stdio::null()).spawn() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            child => {
                eprintln!("installing {} with {manager}", packages.join(" "));
                ensure!(child.and_then(|mut child| child.wait()).context(manager)?.success(), "{manager} failed");
                return Ok(());
            }
        }
    }
    bail!("none of micromamba, mamba and conda is installed")
}

//! The external programs that tests need.

use std::{env, path::PathBuf};

use anyhow::{Context, Result, ensure};

use crate::{cache_dir, root};

/// The Kubernetes release that the tests run against by default.
pub const KUBERNETES_VERSION: &str = "1.34.3";

/// The Kubernetes release that the tests run against: `NODEKEEP_KUBERNETES` if it is set, or else the default.
pub fn kubernetes_version() -> String {
    let chosen = env::var("NODEKEEP_KUBERNETES").ok().filter(|version| !version.is_empty());
    chosen.unwrap_or_else(|| KUBERNETES_VERSION.into())
}

/// Whether the tests run against Kubernetes 1.`minor` or later.
pub fn kubernetes_is_at_least(minor: u32) -> bool {
    minor_of(&kubernetes_version()).is_some_and(|chosen| chosen >= minor)
}

/// Returns the minor version of a release such as `1.31.4`, or `None` if `version` has another form.
fn minor_of(version: &str) -> Option<u32> {
    let (minor, patch) = version.strip_prefix("1.")?.split_once('.')?;
    patch.parse::<u32>().ok()?;
    minor.parse().ok()
}

/// An external program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    /// `etcd`
    Etcd,
    /// `kube-apiserver`
    ApiServer,
    /// `kube-controller-manager`
    ControllerManager,
    /// `kube-scheduler`
    Scheduler,
    /// `kubectl`
    Kubectl,
    /// Helm 4
    Helm,
    /// Helm 3
    Helm3,
    /// `kubelet`
    Kubelet,
    /// `kube-proxy`
    KubeProxy,
    /// `prometheus`
    Prometheus,
    /// `consul`
    Consul,
    /// `coredns`
    CoreDns,
    /// `actionlint`
    Actionlint,
    /// `moto_server`, which stands in for AWS
    Moto,
}

impl Tool {
    /// The tools that `make test` needs, apart from [`Self::Moto`], which no benchmark or demo needs.
    pub const FOR_TESTS: [Self; 11] = [
        Self::Etcd,
        Self::ApiServer,
        Self::ControllerManager,
        Self::Scheduler,
        Self::Kubectl,
        Self::Helm,
        Self::Helm3,
        Self::Consul,
        Self::CoreDns,
        Self::Actionlint,
        Self::Prometheus,
    ];
    /// The additional tools that `make e2e-node` needs.
    pub const FOR_NODE: [Self; 2] = [Self::Kubelet, Self::KubeProxy];
    /// The versions of Helm that the charts must work with.
    pub const HELMS: [Self; 2] = [Self::Helm3, Self::Helm];

    /// The name of the tool's binary in its upstream release.
    pub fn upstream_name(self) -> &'static str {
        if self == Self::Helm3 { "helm" } else { self.name() }
    }

    /// The name of the tool's installed file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Kubectl => "kubectl",
            Self::Helm => "helm",
            Self::Helm3 => "helm3",
            Self::Kubelet => "kubelet",
            Self::KubeProxy => "kube-proxy",
            Self::Prometheus => "prometheus",
            Self::Consul => "consul",
            Self::CoreDns => "coredns",
            Self::Actionlint => "actionlint",
            Self::Moto => "moto_server",
        }
    }

    /// The folder into which `cargo xtask tools` installs the tools.
    pub fn install_dir() -> Result<PathBuf> {
        let version = kubernetes_version();
        ensure!(
            minor_of(&version).is_some(),
            "NODEKEEP_KUBERNETES is {version:?}: set it to a whole version, such as {KUBERNETES_VERSION}"
        );
        Ok(cache_dir()?.join(format!("kubernetes-{version}")))
    }

    /// Finds the tool's file, first in the folder `NODEKEEP_TOOLS` and then in [`Self::install_dir`].
    pub fn path(self) -> Result<PathBuf> {
        let given = env::var_os("NODEKEEP_TOOLS").filter(|dir| !dir.is_empty()).map(|dir| root().join(dir));
        let mut candidates = given.into_iter().chain(Self::install_dir().ok()).map(|dir| dir.join(self.name()));
        candidates.find(|file| file.is_file()).with_context(|| {
            format!("{} is missing: run `cargo xtask tools`, or put it in the folder NODEKEEP_TOOLS", self.name())
        })
    }
}

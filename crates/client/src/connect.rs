//! Builds a [`Cluster`] from a kubeconfig or from the pod's service account.

mod exec;
mod files;
mod proxy;
mod tls;
mod transport;

use std::path::PathBuf;

use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};

pub(crate) use self::transport::Transport;
use crate::Cluster;

/// The options that choose which cluster to connect to.
#[derive(Clone, Debug, Default)]
pub struct Connection {
    /// The kubeconfig file. If it is unset, the first of `KUBECONFIG`, `~/.kube/config` and the pod's service account
    /// is used.
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context. If it is unset, the current context is used.
    pub context: Option<String>,
}

/// An error in the connection's configuration. Retrying does not help.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConnectError(String);

impl Connection {
    /// Reads the configuration and returns a handle on the cluster. No connection is made until the first call.
    pub async fn open(&self, user_agent: &str) -> Result<Cluster, ConnectError> {
        let transport = Transport::new(self.config().await?, user_agent).await?;
        Cluster::new(transport).map_err(|error| connect_error("cannot set up metrics", &error))
    }

    /// Returns a handle on `cluster` with a new client, for a task on another thread. A client makes progress only
    /// while the thread that created it runs.
    pub async fn reopen(&self, cluster: &Cluster, user_agent: &str) -> Result<Cluster, ConnectError> {
        Ok(cluster.with_transport(cluster.transport().reopen(user_agent).await?))
    }

    async fn config(&self) -> Result<Config, ConnectError> {
        let (source, kubeconfig) = match &self.kubeconfig {
            Some(path) => (format!("kubeconfig {}", path.display()), Kubeconfig::read_from(path)),
            None if default_kubeconfig_exists() || self.context.is_some() => {
                ("kubeconfig".into(), files::read_default())
            }
            None => {
                let advice = "no cluster to use: pass --kubeconfig, set KUBECONFIG, or run in a pod";
                return Config::incluster().map_err(|error| connect_error(advice, &error));
            }
        };
        let kubeconfig = kubeconfig.map_err(|error| connect_error(&format!("cannot read {source}"), &error))?;
        if let Some(wanted) = &self.context
            && !kubeconfig.contexts.iter().any(|context| context.name == *wanted)
        {
            let known: Vec<_> = kubeconfig.contexts.iter().map(|context| context.name.as_str()).collect();
            return Err(ConnectError(format!(
                "{source} has no context {wanted:?}; choose one of the contexts that it has: {}",
                known.join(", ")
            )));
        }
        resolve(kubeconfig, self.context.clone(), &source).await
    }
}

impl Cluster {
    /// Connects to another cluster with an untrusted kubeconfig, such as one from a Secret. A kubeconfig that would run
    /// a command or read a local file is rejected.
    pub async fn elsewhere(&self, kubeconfig: &[u8], user_agent: &str) -> Result<Self, ConnectError> {
        // The parser's error is dropped, because it could quote a credential.
        let text = str::from_utf8(kubeconfig).ok().map(|text| text.trim_start_matches('\u{feff}'));
        let parsed = text.and_then(|text| Kubeconfig::from_yaml(text).ok());
        let kubeconfig = parsed.ok_or_else(|| ConnectError("the data is not a valid kubeconfig".into()))?;
        if let Some(field) = field_with_local_access(&kubeconfig) {
            return Err(ConnectError(format!(
                "the kubeconfig is rejected because its {field} would run a command or read a local file: \
                 embed the credentials in the kubeconfig"
            )));
        }
        let config = resolve(kubeconfig, None, "the kubeconfig").await?;
        Ok(self.other_cluster(Transport::new(config, user_agent).await?))
    }
}

/// Returns the name of the first field in `kubeconfig` that would run a command or read a local file.
fn field_with_local_access(kubeconfig: &Kubeconfig) -> Option<&'static str> {
    for user in kubeconfig.auth_infos.iter().filter_map(|named| named.auth_info.as_ref()) {
        let fields = [
            ("exec", user.exec.is_some()),
            ("auth-provider", user.auth_provider.is_some()),
            ("tokenFile", user.token_file.is_some()),
            ("client-certificate", user.client_certificate.is_some()),
            ("client-key", user.client_key.is_some()),
        ];
        for (field, is_set) in fields {
            if is_set {
                return Some(field);
            }
        }
    }
    let mut clusters = kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref());
    if clusters.any(|cluster| cluster.certificate_authority.is_some()) {
        return Some("certificate-authority");
    }
    None
}

async fn resolve(mut kubeconfig: Kubeconfig, context: Option<String>, source: &str) -> Result<Config, ConnectError> {
    files::unset_empty_fields(&mut kubeconfig);
    let own_proxy = proxy::named_in(&kubeconfig, context.as_deref());
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions { context, ..Default::default() }).await;
    let mut config = config.map_err(|error| connect_error(&format!("cannot use {source}"), &error))?;
    config.proxy_url = proxy::choose(own_proxy, &config)?;
    match config.cluster_url.scheme_str() {
        Some("http" | "https") => Ok(config),
        _ => Err(ConnectError(format!("{source}: server {} must begin with https://", config.cluster_url))),
    }
}

fn default_kubeconfig_exists() -> bool {
    std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty())
        || std::env::home_dir().is_some_and(|home| home.join(".kube/config").exists())
}

/// Keeps only the first line of `error`. The later lines of a YAML error quote the kubeconfig, which holds secrets.
fn connect_error(context: &str, error: &dyn std::error::Error) -> ConnectError {
    ConnectError(format!("{context}: {}", error.to_string().lines().next().unwrap_or_default()))
}

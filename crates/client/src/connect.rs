//! Finding the cluster and the credentials for it.

use std::{path::PathBuf, time::Duration};

use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use crate::Cluster;

/// Where to look for the cluster.
#[derive(Clone, Debug, Default)]
pub struct Connection {
    /// This file; else `KUBECONFIG`, `~/.kube/config`, or the pod's service account.
    pub kubeconfig: Option<PathBuf>,
    /// This context of it, else the current one.
    pub context: Option<String>,
}

/// A configuration that no retry could mend.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConnectError(String);

impl Connection {
    /// Reads the configuration. Nothing is dialled until the first call.
    pub async fn open(&self, user_agent: &str) -> Result<Cluster, ConnectError> {
        Cluster::new(client(self.config().await?, user_agent)?)
            .map_err(|error| connect_error("cannot set up metrics", &error))
    }

    /// Opens `cluster` again, for a task on another thread. A client works only while the thread that made it runs.
    pub async fn reopen(&self, cluster: &Cluster, user_agent: &str) -> Result<Cluster, ConnectError> {
        Ok(cluster.with_client(client(self.config().await?, user_agent)?))
    }

    async fn config(&self) -> Result<Config, ConnectError> {
        let (source, kubeconfig) = match &self.kubeconfig {
            Some(path) => (format!("kubeconfig {}", path.display()), Kubeconfig::read_from(path)),
            None if default_kubeconfig_exists() || self.context.is_some() => ("kubeconfig".into(), Kubeconfig::read()),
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
            return Err(ConnectError(format!("{source} has no context {wanted:?}; it has: {}", known.join(", "))));
        }
        resolve(kubeconfig, self.context.clone(), &source).await
    }
}

impl Cluster {
    /// The cluster of a kubeconfig that someone else wrote, and which so may neither run a command nor read our files.
    pub async fn elsewhere(&self, kubeconfig: &[u8], user_agent: &str) -> Result<Self, ConnectError> {
        // A parser's words could quote a credential.
        let text = str::from_utf8(kubeconfig).ok().map(|text| text.trim_start_matches('\u{feff}'));
        let parsed = text.and_then(|text| Kubeconfig::from_yaml(text).ok());
        let kubeconfig = parsed.ok_or_else(|| ConnectError("it holds no kubeconfig".into()))?;
        let of_clusters = kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref());
        let of_clusters = of_clusters.map(|cluster| ("certificate-authority", cluster.certificate_authority.is_some()));
        let of_users = kubeconfig.auth_infos.iter().filter_map(|named| named.auth_info.as_ref()).flat_map(|user| {
            [
                ("exec", user.exec.is_some()),
                ("auth-provider", user.auth_provider.is_some()),
                ("tokenFile", user.token_file.is_some()),
                ("client-certificate", user.client_certificate.is_some()),
                ("client-key", user.client_key.is_some()),
            ]
        });
        if let Some((field, _)) = of_users.chain(of_clusters).find(|(_, is_set)| *is_set) {
            return Err(ConnectError(format!(
                "its {field} would run a command or read a local file: embed the credentials"
            )));
        }
        Ok(self.other_cluster(client(resolve(kubeconfig, None, "its kubeconfig").await?, user_agent)?))
    }
}

async fn resolve(kubeconfig: Kubeconfig, context: Option<String>, source: &str) -> Result<Config, ConnectError> {
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions { context, ..Default::default() }).await;
    let config = config.map_err(|error| connect_error(&format!("cannot use {source}"), &error))?;
    match config.cluster_url.scheme_str() {
        Some("http" | "https") => Ok(config),
        _ => Err(ConnectError(format!("{source}: server {} must begin with https://", config.cluster_url))),
    }
}

fn client(mut config: Config, user_agent: &str) -> Result<Client, ConnectError> {
    // kube would repeat any verb for minutes, and a write could land long after the decision to make it.
    config.default_retry = false;
    config.connect_timeout = Some(Duration::from_secs(10));
    config.headers.extend(user_agent.parse().ok().map(|agent| (http::header::USER_AGENT, agent)));
    Client::try_from(config).map_err(|error| connect_error("cannot use the credentials", &error))
}

fn default_kubeconfig_exists() -> bool {
    std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty())
        || std::env::home_dir().is_some_and(|home| home.join(".kube/config").exists())
}

/// One line. A YAML error goes on to quote the file, which holds secrets.
fn connect_error(context: &str, error: &dyn std::error::Error) -> ConnectError {
    ConnectError(format!("{context}: {}", error.to_string().lines().next().unwrap_or_default()))
}

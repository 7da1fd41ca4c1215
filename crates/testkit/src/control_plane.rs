//! Runs etcd and kube-apiserver on loopback, and optionally kube-scheduler and kube-controller-manager.

mod access;
mod crds;
mod gke_profile;

use std::{
    fs::{self, Permissions},
    net::{Ipv4Addr, SocketAddr},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::{
    Api, Console, Daemon, Pki, Tool,
    api::local_client,
    free_address,
    isolation::{go_settings, is_isolated},
    kubernetes_is_at_least,
};

/// The options of a [`ControlPlane`].
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Whether to start kube-scheduler.
    pub scheduler: bool,
    /// Whether that scheduler also places the pods that name GKE's scheduler.
    pub gke_profile: bool,
    /// Whether to start kube-controller-manager. Without it, nodes get no `not-ready` taint, because nothing would
    /// remove the taint.
    pub controller_manager: bool,
    /// How long the controller manager waits for a node's heartbeat before it marks the node unhealthy. The default is
    /// 50 s.
    pub node_grace: Option<Duration>,
    /// A folder of etcd data to use in place of an empty one.
    pub etcd_data: Option<PathBuf>,
    /// The address at which a real node's pods reach the API server. If it is set, the API server listens on every
    /// address, so set it only in a sandbox.
    pub node_address: Option<Ipv4Addr>,
    /// The certificate, in PEM format, of a CA whose client certificates the API server accepts.
    pub client_ca: Option<String>,
}

/// A running control plane with RBAC on. Dropping it kills its processes and removes its files.
pub struct ControlPlane {
    /// A client of the API server with full permissions.
    pub api: Api,
    console: Console,
    options: Options,
    pub(crate) address: SocketAddr,
    etcd_addresses: [SocketAddr; 2],
    /// The processes, in the order in which they started: etcd, the API server, then the rest.
    daemons: Vec<(Tool, Daemon)>,
    scheduler_address: SocketAddr,
    // This field comes last, so that the folder is removed after the processes that write to it are killed.
    _dir: TempDir,
}

impl ControlPlane {
    /// Starts the control plane, and waits until it is ready.
    pub async fn start(options: Options) -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("nodekeep-").permissions(Permissions::from_mode(0o700)).tempdir()?;
        let pki = Pki::generate()?;
        // The administrator's token takes its random bytes from a newly generated key pair.
        let token: String =
            rcgen::KeyPair::generate()?.public_key_raw().iter().take(24).map(|byte| format!("{byte:02x}")).collect();
        let tokens = format!("{token},admin,admin,system:masters\n");
        for (name, content) in
            [("ca.crt", &pki.ca), ("tls.crt", &pki.certificate), ("tls.key", &pki.key), ("tokens.csv", &tokens)]
        {
            fs::write(dir.path().join(name), content)?;
        }
        let address = free_address()?;
        let api = Api { client: local_client(Some(&pki.ca))?, url: format!("https://{address}"), token };
        let etcd_addresses = [free_address()?, free_address()?];
        let scheduler_address = free_address()?;
        let console = Console::new(dir.path());
        let mut plane =
            Self { api, console, options, address, etcd_addresses, daemons: Vec::new(), scheduler_address, _dir: dir };
        plane.write_kubeconfig("admin", &plane.api.url, &plane.api.token)?;

        plane.start_etcd().await?;
        plane.start_api_server().await?;
        for namespace in ["default", "kube-node-lease"] {
            plane.api.create_namespace(namespace).await?;
        }
        if plane.options.controller_manager {
            plane.start_controller_manager()?;
        }
        if plane.options.scheduler {
            let mut flags = if plane.options.gke_profile { vec![plane.gke_profile_flag()?] } else { Vec::new() };
            if !kubernetes_is_at_least(32) {
                // This scheduler does not retry a pod when a Node is deleted, but only after five minutes by default.
                flags.push("--pod-max-in-unschedulable-pods-duration=5s".into());
            }
            let scheduler = plane.spawn_scheduler(plane.scheduler_address, &flags)?;
            let ready = format!("https://{}/readyz", plane.scheduler_address);
            plane.add_when_ready(Tool::Scheduler, scheduler, &ready).await?;
        }
        Ok(plane)
    }

    /// Returns the process that runs `tool`.
    pub fn daemon(&self, tool: Tool) -> Result<&Daemon> {
        let found = self.daemons.iter().find(|(other, _)| *other == tool);
        found.map(|(_, daemon)| daemon).with_context(|| format!("{} is not running", tool.name()))
    }

    /// Kills the process that runs `tool`.
    pub fn stop(&mut self, tool: Tool) {
        self.daemons.retain(|(other, _)| *other != tool);
    }

    /// Returns the text that the scheduler serves at `path`.
    pub async fn scheduler_page(&self, path: &str) -> Result<String> {
        self.page(&format!("https://{}{path}", self.scheduler_address)).await
    }

    /// Returns the text at `url`. The server must use either this control plane's certificate or plain HTTP.
    pub async fn page(&self, url: &str) -> Result<String> {
        Ok(self.api.client.get(url).send().await?.error_for_status()?.text().await?)
    }

    /// Starts etcd, or restarts it after [`Self::stop`].
    pub async fn start_etcd(&mut self) -> Result<()> {
        let [client, peer] = self.etcd_addresses.map(|address| format!("http://{address}"));
        let flags = [
            format!("--data-dir={}", self.etcd_data().display()),
            format!("--listen-client-urls={client}"),
            format!("--advertise-client-urls={client}"),
            format!("--listen-peer-urls={peer}"),
            format!("--initial-advertise-peer-urls={peer}"),
            format!("--initial-cluster=default={peer}"),
            // A single etcd member elects itself after this timeout. Shorter heartbeats would cost more CPU time.
            "--election-timeout=500".into(),
            "--heartbeat-interval=100".into(),
        ];
        let etcd = self.spawn(Tool::Etcd, &flags)?;
        self.add_when_ready(Tool::Etcd, etcd, &format!("{client}/health")).await
    }

    /// The address at which etcd serves its clients, without TLS.
    pub fn etcd_address(&self) -> SocketAddr {
        let [client, _] = self.etcd_addresses;
        client
    }

    /// The folder in which etcd keeps its data.
    pub fn etcd_data(&self) -> PathBuf {
        self.options.etcd_data.clone().unwrap_or_else(|| self.dir().join("etcd"))
    }

    /// Starts the API server, or restarts it after [`Self::stop`].
    pub async fn start_api_server(&mut self) -> Result<()> {
        let dir = self.dir().display();
        let [etcd, _] = self.etcd_addresses;
        let mut flags = self.serving_flags(self.address);
        flags.extend([
            format!("--etcd-servers=http://{etcd}"),
            format!("--token-auth-file={dir}/tokens.csv"),
            format!("--service-account-key-file={dir}/tls.crt"),
            format!("--service-account-signing-key-file={dir}/tls.key"),
            "--service-account-issuer=https://kubernetes.default.svc".into(),
            "--authorization-mode=RBAC".into(),
            "--service-cluster-ip-range=10.96.0.0/16,fd00:96::/112".into(),
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement".into(),
        ]);
        flags.extend(match self.options.node_address {
            Some(node) => vec![
                "--bind-address=0.0.0.0".into(),
                format!("--advertise-address={node}"),
                "--kubelet-preferred-address-types=InternalIP".into(),
            ],
            // The reconciler is off, because the Endpoints of Service `kubernetes` cannot hold a loopback address.
            None => vec!["--advertise-address=127.0.0.1".into(), "--endpoint-reconciler-type=none".into()],
        });
        if let Some(certificate) = &self.options.client_ca {
            fs::write(self.dir().join("client-ca.crt"), certificate)?;
            flags.push(format!("--client-ca-file={dir}/client-ca.crt"));
        }
        if !self.options.controller_manager {
            flags.push("--disable-admission-plugins=TaintNodesByCondition".into());
        }
        if is_isolated() {
            // A test gets its 429s from the proxy, and API Priority and Fairness is costly to start.
            flags.push("--enable-priority-and-fairness=false".into());
            // The API server of 1.31 watches this API even so, and never becomes ready without it.
            if kubernetes_is_at_least(34) {
                flags.push("--runtime-config=flowcontrol.apiserver.k8s.io/v1=false".into());
            }
        }
        let server = self.spawn(Tool::ApiServer, &flags)?;
        self.add_when_ready(Tool::ApiServer, server, &format!("{}/readyz", self.api.url)).await
    }

    fn start_controller_manager(&mut self) -> Result<()> {
        let dir = self.dir().display();
        let mut flags = self.client_flags();
        flags.extend([
            "--secure-port=0".into(),
            format!("--root-ca-file={dir}/ca.crt"),
            format!("--service-account-private-key-file={dir}/tls.key"),
            format!("--flex-volume-plugin-dir={dir}/flex"),
        ]);
        if let Some(grace) = self.options.node_grace {
            flags.extend([
                format!("--node-monitor-grace-period={}s", grace.as_secs()),
                "--node-monitor-period=1s".into(),
            ]);
        }
        self.daemons.push((Tool::ControllerManager, self.spawn(Tool::ControllerManager, &flags)?));
        Ok(())
    }

    /// Starts a scheduler that the caller owns, serving health and metrics to anyone at `address`.
    pub fn spawn_scheduler(&self, address: SocketAddr, more_flags: &[String]) -> Result<Daemon> {
        let open = "--authorization-always-allow-paths=/readyz,/metrics,/metrics/resources".into();
        self.spawn(
            Tool::Scheduler,
            &[self.client_flags(), self.serving_flags(address), vec![open], more_flags.into()].concat(),
        )
    }

    fn serving_flags(&self, address: SocketAddr) -> Vec<String> {
        let dir = self.dir().display();
        vec![
            format!("--bind-address={}", address.ip()),
            format!("--secure-port={}", address.port()),
            format!("--tls-cert-file={dir}/tls.crt"),
            format!("--tls-private-key-file={dir}/tls.key"),
        ]
    }

    fn client_flags(&self) -> Vec<String> {
        let kubeconfig = format!("--kubeconfig={}", self.kubeconfig().display());
        vec![kubeconfig, "--leader-elect=false".into(), "--kube-api-qps=500".into(), "--kube-api-burst=1000".into()]
    }

    fn spawn(&self, tool: Tool, flags: &[String]) -> Result<Daemon> {
        let mut variables = go_settings().to_vec();
        // etcd before 3.5 refuses to run on Arm without this variable.
        if cfg!(target_arch = "aarch64") {
            variables.push(("ETCD_UNSUPPORTED_ARCH", "arm64"));
        }
        Daemon::start(&tool.path()?, flags, &variables, self.dir().join(format!("{}.log", tool.name())))
    }

    async fn add_when_ready(&mut self, tool: Tool, mut daemon: Daemon, url: &str) -> Result<()> {
        let is_ready = async || {
            // A server that is starting runs and logs all of its checks for each request, so the requests are spaced
            // out.
            tokio::time::sleep(Duration::from_millis(100)).await;
            self.page(url).await.map(drop)
        };
        daemon.until(&format!("{} is ready", tool.name()), is_ready).await?;
        self.daemons.push((tool, daemon));
        Ok(())
    }
}

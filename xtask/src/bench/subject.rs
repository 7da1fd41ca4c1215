//! The programs that are measured: how to start each one, and how to tell that it has synced.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use nodekeep_testkit::{ControlPlane, Controller, Daemon, Metrics, Program, free_address};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Subject {
    Ours(Program),
    Scheduler,
    KubeStateMetrics(PathBuf),
    Karpenter(PathBuf),
}

pub(super) struct Running {
    pub(super) daemon: Daemon,
    pub(super) metrics_url: String,
    pub(super) sync: SyncSign,
}

pub(super) struct SyncSign {
    /// A URL that succeeds once the program has synced, and is cheap to request.
    url: String,
    /// An optional second check: a metrics URL, and a test that its metrics must pass.
    proof: Option<Proof>,
}

type Proof = (String, fn(&Metrics) -> bool);

impl Subject {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Ours(program) => program.chart(),
            Self::Scheduler => "kube-scheduler",
            Self::KubeStateMetrics(_) => "kube-state-metrics",
            Self::Karpenter(_) => "Karpenter",
        }
    }

    /// Whether the program reports ready before it has synced. It then counts as synced only once it is idle.
    pub(super) fn is_ready_early(&self) -> bool {
        matches!(self, Self::KubeStateMetrics(_))
    }

    pub(super) fn start(&self, plane: &ControlPlane, binaries: &Path) -> Result<Running> {
        let metrics = free_address()?;
        let health = free_address()?;
        let kubeconfig = plane.kubeconfig().display().to_string();
        let log = plane.dir().join(format!("{}.log", self.name()));
        let (daemon, base, url, proof): (_, _, _, Option<Proof>) = match self {
            Self::Ours(program) => {
                let Controller { daemon, address, .. } =
                    Controller::start(binaries, *program, &plane.kubeconfig(), &[])?;
                (daemon, format!("http://{address}"), format!("http://{address}/readyz"), None)
            }
            Self::Scheduler => (
                plane.spawn_scheduler(metrics, &[])?,
                format!("https://{metrics}"),
                format!("https://{metrics}/readyz"),
                None,
            ),
            Self::KubeStateMetrics(path) => {
                let series = "kube_node_status_capacity,kube_node_status_allocatable,\
                              kube_pod_container_resource_requests,kube_pod_status_phase";
                let flags = format!(
                    "--resources=nodes,pods --use-apiserver-cache --metric-allowlist={series} \
                     --host=127.0.0.1 --port={} --telemetry-host=127.0.0.1 --telemetry-port={}",
                    metrics.port(),
                    health.port()
                );
                let flags: Vec<_> = flags.split(' ').chain(["--kubeconfig", &kubeconfig]).collect();
                let daemon = Daemon::start(path, &flags, &[], log)?;
                (daemon, format!("http://{metrics}"), format!("http://{health}/readyz"), None)
            }
            Self::Karpenter(path) => {
                let flags = [
                    format!("--metrics-port={}", metrics.port()),
                    format!("--health-probe-port={}", health.port()),
                    "--disable-leader-election".into(),
                    "--disable-cluster-state-observability".into(),
                ];
                let synced = |metrics: &Metrics| metrics.sum("karpenter_cluster_state_synced", &[]) == Some(1.0);
                let daemon = Daemon::start(path, &flags, &[("KUBECONFIG", &kubeconfig)], log)?;
                (
                    daemon,
                    format!("http://{metrics}"),
                    format!("http://{health}/readyz"),
                    Some((format!("http://{metrics}/metrics"), synced)),
                )
            }
        };
        Ok(Running { daemon, metrics_url: format!("{base}/metrics"), sync: SyncSign { url, proof } })
    }
}

impl SyncSign {
    pub(super) async fn shows(&self, plane: &ControlPlane) -> Result<()> {
        plane.page(&self.url).await?;
        if let Some((url, proves)) = &self.proof {
            ensure!(
                proves(&Metrics::parse(&plane.page(url).await?)?),
                "the metrics do not show that the program has synced"
            );
        }
        Ok(())
    }
}

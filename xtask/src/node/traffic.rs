//! Two servers outside the cluster, a ThirdPartyService in front of them, and a pod that keeps calling its ClusterIP.

use std::{collections::BTreeMap, fs, net::IpAddr};

use anyhow::{Context, Result, ensure};
use axum::{Router, http::header::CONNECTION};
use nodekeep_testkit::{Console, eventually};
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinSet};

use super::{checks::NAMESPACE, host::find_program};
use crate::{archive::Archive, build::Arch, image::Image};

/// The image of the `caller` pod, and of every pod's sandbox on the test's own node.
pub(super) const BUSYBOX: &str = "nodekeep-busybox";
const FAILED: &str = "failed";
/// The number of consecutive calls to check. The chance that one of two healthy servers answers none of them is one in
/// 500 million.
const RUN: usize = 30;

pub(super) fn busybox_image() -> Result<Vec<u8>> {
    let busybox = fs::read(find_program("busybox", "busybox-static")?)?;
    let layer = Archive::default().program("usr/bin/busybox", busybox).to_tar()?;
    let entrypoint = &["busybox", "sleep", "1000d"];
    Ok(Image { name: BUSYBOX, tags: &["1"], arch: Arch::HOST, entrypoint, layers: &[&layer] }.archive()?.0)
}

/// A server, which answers with its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Backend {
    Blue,
    Green,
}

pub(super) struct Traffic<'a> {
    console: &'a Console,
    listeners: BTreeMap<Backend, std::net::SocketAddr>,
    /// Dropping a set stops its server.
    running: BTreeMap<Backend, JoinSet<std::io::Result<()>>>,
}

impl<'a> Traffic<'a> {
    pub(super) async fn start(console: &'a Console, address: IpAddr) -> Result<Self> {
        let listeners = [Backend::Blue, Backend::Green].map(|backend| (backend, (address, 0).into())).into();
        let mut traffic = Self { console, listeners, running: BTreeMap::new() };
        traffic.revive(Backend::Blue).await?;
        traffic.revive(Backend::Green).await?;
        let endpoints: Vec<_> = traffic.listeners.values().map(|at| json!({"address": at.to_string()})).collect();
        let service = json!({
            "apiVersion": "nodekeep.dev/v1alpha1",
            "kind": "ThirdPartyService",
            "metadata": {"name": "outside", "namespace": NAMESPACE},
            "spec": {
                "ports": [{"name": "http", "port": 80}],
                "endpointSource": {"endpoints": endpoints},
                "probe": {"httpGet": {}, "periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 2},
            },
        });
        console.apply(&service.to_string()).await?;
        let find = ["get", "service/outside", "--namespace", NAMESPACE, "--output=jsonpath={.spec.clusterIP}"];
        let cluster_ip = eventually("the Service exists", async || console.kubectl(&find).await).await?;
        console.apply(&caller(cluster_ip.parse()?).to_string()).await?;
        Ok(traffic)
    }

    pub(super) fn kill(&mut self, backend: Backend) {
        self.running.remove(&backend);
    }

    pub(super) async fn revive(&mut self, backend: Backend) -> Result<()> {
        let address = self.listeners.get_mut(&backend).context("the backend does not exist")?;
        let listener = TcpListener::bind(*address).await.with_context(|| format!("cannot listen on {address}"))?;
        *address = listener.local_addr()?;
        let server = Router::new().fallback(async move || ([(CONNECTION, "close")], format!("{backend:?}\n")));
        self.running.entry(backend).or_default().spawn(axum::serve(listener, server).into_future());
        Ok(())
    }

    /// Waits for a new run of calls in which each of `backends` answers, and nothing else does. Returns the total
    /// number of calls so far.
    pub(super) async fn expect_only(&self, backends: &[Backend]) -> Result<usize> {
        let wanted: Vec<_> = backends.iter().map(|backend| format!("{backend:?}")).collect();
        let before = eventually("the caller runs", async || self.replies().await).await?.len();
        eventually(&format!("only {wanted:?} answer"), async || {
            let replies = self.replies().await?;
            let mut latest: Vec<_> = replies.iter().skip(before).rev().take(RUN).collect();
            ensure!(latest.len() == RUN, "the caller has made too few calls so far");
            latest.sort();
            latest.dedup();
            ensure!(latest.iter().copied().eq(&wanted), "the latest replies are {latest:?}");
            Ok(replies.len())
        })
        .await
    }

    /// Fails if any call after the first `calls` has failed. Returns the number of calls that were checked.
    pub(super) async fn expect_no_gap_after(&self, calls: usize) -> Result<usize> {
        let replies = self.replies().await?;
        let failed = replies.iter().skip(calls).filter(|reply| *reply == FAILED).count();
        ensure!(failed == 0, "{failed} calls through the ClusterIP failed");
        Ok(replies.len().saturating_sub(calls))
    }

    async fn replies(&self) -> Result<Vec<String>> {
        Ok(self.console.kubectl(&["logs", "caller", "--namespace", NAMESPACE]).await?.lines().map(Into::into).collect())
    }
}

fn caller(cluster_ip: IpAddr) -> Value {
    let url = format!("http://{}/", std::net::SocketAddr::from((cluster_ip, 80)));
    let call = format!("busybox timeout 10 busybox wget -qO- {url} 2>/dev/null || echo {FAILED}");
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": "caller",
            "namespace": NAMESPACE,
            "labels": {"app": "caller"},
            // Without this annotation, a pod that has no controller would keep its node's drain from starting.
            "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"},
        },
        "spec": {
            "terminationGracePeriodSeconds": 0,
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "caller",
                "image": format!("{BUSYBOX}:1"),
                "command": ["busybox", "sh", "-c", format!("while :; do {call}; busybox usleep 50000; done")],
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    })
}

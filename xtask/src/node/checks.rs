//! Checks a Helm release on real kubelets, from install to uninstall.

use std::{net::IpAddr, time::Instant};

use anyhow::{Context, Result, ensure};
use nodekeep_testkit::{Console, Program, eventually};
use serde_json::json;

use super::{
    drain,
    prometheus::Prometheus,
    traffic::{
        Backend::{Blue, Green},
        Traffic,
    },
};
use crate::charts::{UMBRELLA, subchart};

pub(super) const NAMESPACE: &str = "nodekeep-e2e";
/// A second tag of the same images, to upgrade to.
pub(super) const NEXT_TAG: &str = "next";
const OURS: &str = "--selector=app.kubernetes.io/part-of=nodekeep";

struct Checks<'a> {
    console: &'a Console,
    started: Instant,
}

/// Runs every check. `outside` is an address of this machine that pods can reach.
pub(super) async fn run(console: &Console, outside: IpAddr) -> Result<()> {
    let crds = console.kubectl(&["get", "crds", "--output=name"]).await?;
    ensure!(
        !crds.contains(".nodekeep.dev"),
        "this cluster has nodekeep's CRDs already, and the checks would delete them. If a failed run left them, \
         uninstall the release nodekeep in namespace {NAMESPACE}, and delete that namespace and the CRDs"
    );
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}});
    console.apply(&namespace.to_string()).await?;

    let checks = Checks { console, started: Instant::now() };
    if let Err(error) = checks.all(outside).await {
        for question in [&["get", "pods,events"][..], &["logs", OURS, "--prefix"]] {
            eprintln!("{}", checks.kubectl(question).await.unwrap_or_else(|error| error.to_string()));
        }
        return Err(error);
    }
    console.kubectl(&["delete", "crds", OURS]).await?;
    console.kubectl(&["delete", "namespace", NAMESPACE, "--wait=false"]).await.map(drop)
}

impl Checks<'_> {
    async fn all(&self, outside: IpAddr) -> Result<()> {
        for program in Program::ALL {
            self.install(&subchart(program).display().to_string(), &[]).await?;
            self.expect_pods(2).await?;
            self.uninstall().await?;
            self.passed(&format!("{} alone is Ready under Pod Security restricted", program.chart()));
        }
        self.install(UMBRELLA, &["--set=simulator.enabled=true"]).await?;
        self.expect_pods(8).await?;
        self.are_scraped().await?;
        self.passed("Prometheus scrapes the umbrella's eight pods, and sees four leaders");

        let mut traffic = Traffic::start(self.console, outside).await?;
        traffic.expect_only(&[Blue, Green]).await?;
        traffic.kill(Blue);
        let calls = traffic.expect_only(&[Green]).await?;
        self.passed("calls to the ClusterIP fail over when a backend dies");

        self.change_leader().await?;
        traffic.expect_only(&[Green]).await?;
        traffic.revive(Blue).await?;
        traffic.expect_only(&[Blue, Green]).await?;
        traffic.expect_no_gap_after(calls).await?;
        self.passed("a new leader keeps the dead backend out, and takes it back once it recovers");

        self.install(UMBRELLA, &["--reset-then-reuse-values", &format!("--set=global.imageTag={NEXT_TAG}")]).await?;
        let images = self.expect_pods(8).await?;
        ensure!(images.iter().all(|image| image.ends_with(NEXT_TAG)), "the pods run {images:?}");
        traffic.expect_only(&[Blue, Green]).await?;
        self.passed(&format!(
            "an upgrade replaces every pod; none of {} calls failed",
            traffic.expect_no_gap_after(calls).await?
        ));

        traffic.kill(Green);
        let calls = traffic.expect_only(&[Blue]).await?;
        self.passed("the upgraded controller takes a dead backend out");

        drain::begin(self.console).await?;
        self.uninstall().await?;
        drain::expect_no_mark(self.console).await?;
        self.kubectl(&["get", "thirdpartyservice/outside"]).await.context("the uninstall deleted a custom resource")?;
        traffic.expect_only(&[Blue]).await?;
        traffic.expect_no_gap_after(calls).await?;
        self.passed(
            "an uninstall during a drain removes every mark, and keeps the CRDs, their objects and the traffic",
        );
        Ok(())
    }

    async fn install(&self, chart: &str, flags: &[&str]) -> Result<()> {
        let install = ["upgrade", "--install", "nodekeep", chart, "--namespace", NAMESPACE, "--wait", "--timeout=3m"];
        self.console.helm(&[&install, flags].concat()).await.map(drop)
    }

    async fn uninstall(&self) -> Result<()> {
        self.console.helm(&["uninstall", "nodekeep", "--namespace", NAMESPACE, "--wait", "--timeout=3m"]).await?;
        let kinds = "all,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,pdb,networkpolicies";
        eventually("nothing of the release is left", async || {
            let left = self.console.kubectl(&["get", kinds, OURS, "--all-namespaces", "--output=name"]).await?;
            ensure!(left.is_empty(), "{left}");
            Ok(())
        })
        .await
    }

    /// Waits until exactly `count` nodekeep pods exist, each Ready and never restarted. Returns their images.
    async fn expect_pods(&self, count: usize) -> Result<Vec<String>> {
        let columns = "--output=custom-columns=:.status.containerStatuses[0].ready,\
            :.status.containerStatuses[0].restartCount,:.spec.containers[0].image";
        eventually(&format!("{count} pods are Ready"), async || {
            let pods = self.kubectl(&["get", "pods", OURS, "--no-headers", columns]).await?;
            let image = |pod: &str| match pod.split_whitespace().collect::<Vec<_>>()[..] {
                ["true", "0", image] => Some(image.to_owned()),
                _ => None,
            };
            pods.lines().map(image).collect::<Option<Vec<_>>>().filter(|images| images.len() == count).context(pods)
        })
        .await
    }

    async fn are_scraped(&self) -> Result<()> {
        let prometheus = Prometheus::start(self.console)?;
        for (query, wanted) in [("sum(up)", 8.0), ("sum(nodekeep_leader)", 4.0), ("min(nodekeep_node_ready)", 1.0)] {
            eventually(&format!("{query} is {wanted}"), async || {
                let value = prometheus.value(query).await?;
                ensure!(value == wanted, "{query} is {value}");
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    async fn change_leader(&self) -> Result<()> {
        let leader = async || {
            let holder =
                self.kubectl(&["get", "lease/nodekeep-endpoints", "--output=jsonpath={.spec.holderIdentity}"]).await?;
            Ok::<_, anyhow::Error>(holder.split_once('_').context("the Lease is free")?.0.to_owned())
        };
        let old = leader().await?;
        self.kubectl(&["delete", "pod", &old]).await?;
        eventually("another pod leads", async || {
            ensure!(leader().await? != old, "{old} is still the leader");
            Ok(())
        })
        .await
    }

    async fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        self.console.kubectl(&[arguments, &["--namespace", NAMESPACE]].concat()).await
    }

    fn passed(&self, what: &str) {
        println!("{:>4}s ok: {what}", self.started.elapsed().as_secs());
    }
}

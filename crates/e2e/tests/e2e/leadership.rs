//! Leader election between real processes.

use std::{collections::BTreeSet, process::Command};

use anyhow::{Result, ensure};
use nodekeep_testkit::{
    Controller, Daemon, Fault, Profile, Program, Proxy, Request, Signal, binaries, eventually, free_address,
    http_client, isolated,
};
use serde_json::json;
use tokio::net::unix::pipe;

use crate::{
    objects::{custom, node},
    support::{NODES, OURS, Rig, expect_metric, same},
};

const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/nodekeep/leases/nodekeep-disruption";

/// A replica, with a proxy of its own.
async fn replica(rig: &Rig) -> Result<(Controller, Proxy)> {
    let proxy = Proxy::start(rig).await?;
    Ok((rig.spawn_via(&proxy.url(), &["--leader-elect", "--namespace=nodekeep"])?.ready().await?, proxy))
}

async fn leads(controller: &Controller) -> Result<bool> {
    Ok(controller.metrics().await?.sum("nodekeep_leader", &[]) == Some(1.0))
}

async fn adopt(rig: &Rig, name: &str) -> Result<()> {
    rig.api.create(NODES, &node(name, json!({}))).await?;
    rig.expect(&format!("{OURS}/managednodes/{name}"), json!({"/Ready/status": "True"})).await.map(drop)
}

#[test]
fn only_one_replica_acts_whether_the_leader_leaves_freezes_or_is_cut_off() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Disruption).await?;
        let policy = custom("DisruptionPolicy", "p", json!({"nodeSelector": {"matchLabels": {"pool": "a"}}}));
        rig.api.create(&format!("{OURS}/disruptionpolicies"), &policy).await?;
        let (mut first, _first_proxy) = replica(&rig).await?;
        adopt(&rig, "a").await?;
        first.daemon.signal(Signal::TERM)?;
        same(first.daemon.exit().await?.code(), Some(0))?;
        same(rig.api.get(LEASE).await?["spec"].get("holderIdentity"), None)?;

        let (second, second_proxy) = replica(&rig).await?;
        expect_metric(&second, "nodekeep_leader", &[], Some(1.0)).await?;
        let (third, third_proxy) = replica(&rig).await?;
        adopt(&rig, "b").await?;
        rig.expect(&format!("{OURS}/disruptionpolicies/p"), json!({"/status/nodes": 2})).await?;
        same(third_proxy.requests().into_iter().find(Request::is_write), None)?;
        same(third.metrics().await?.sum("nodekeep_managed_nodes", &[]), None)?;

        // Cut off from its Lease, a leader stops before its successor starts.
        second_proxy.always("leases", Fault::Stall);
        eventually("the third leads", async || same(leads(&third).await?, true)).await?;
        ensure!(!leads(&second).await?);
        second_proxy.heal();

        // Thawed after its term, a leader writes nothing of the work that has piled up.
        third.daemon.signal(Signal::STOP)?;
        third_proxy.take_requests();
        adopt(&rig, "c").await?;
        third.daemon.signal(Signal::CONT)?;
        ensure!(!leads(&third).await?);
        adopt(&rig, "d").await?;
        same(third_proxy.requests().into_iter().find(Request::is_write), None)
    })
}

/// A log that nobody reads stands in for a slow plan: both keep the main thread from running any other task.
#[test]
fn the_lease_and_healthz_do_not_wait_for_the_main_thread() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Disruption).await?;
        let spec = json!({"nodeSelector": {"matchLabels": {"pool": "a"}}, "due": {"expireAfter": "0s"}});
        rig.api.create(&format!("{OURS}/disruptionpolicies"), &custom("DisruptionPolicy", "p", spec)).await?;
        let log_path = rig.dir().join("log.fifo");
        ensure!(Command::new("mkfifo").arg(&log_path).status()?.success());
        let log = pipe::OpenOptions::new().read_write(true).open_sender(&log_path)?;
        let address = free_address()?;
        let flags = [
            format!("--kubeconfig={}", rig.kubeconfig_via(rig.url())?.display()),
            format!("--listen={address}"),
            "--leader-elect".into(),
            "--namespace=nodekeep".into(),
        ];
        let binary = binaries(Profile::Debug)?.join(Program::Disruption.binary());
        let _daemon = Daemon::start(&binary, &flags, &[], log_path)?;
        rig.expect(&format!("{OURS}/disruptionpolicies/p"), json!({"/Ready/status": "True"})).await?;

        log.writable().await?;
        while log.try_write(b".").is_ok() {}
        // The controller logs that this node is due.
        rig.api.create(NODES, &node("a", json!({}))).await?;
        rig.expect(&format!("{OURS}/managednodes/a"), json!({"/status/due": "Expired"})).await?;

        let client = http_client().build()?;
        let mut renewals = BTreeSet::new();
        let is_alive = eventually("the Lease has been renewed three more times", async || {
            renewals.insert(rig.api.get(LEASE).await?["spec"]["renewTime"].to_string());
            same(client.get(format!("http://{address}/healthz")).send().await?.status(), 200)?;
            same(renewals.len() > 3, true)
        });
        is_alive.await?;
        rig.api.create(NODES, &node("b", json!({}))).await?;
        let renewed = rig.api.get(LEASE).await?["spec"]["renewTime"].take();
        eventually("the Lease has been renewed again", async || {
            same(rig.api.get(LEASE).await?["spec"]["renewTime"] != renewed, true)
        })
        .await?;
        // This shows that the main thread was blocked.
        same(rig.api.find(&format!("{OURS}/managednodes/b")).await?, None)
    })
}

//! The controllers on a local control plane, with something to look at.

mod registry;

use std::time::Duration;

use anyhow::{Result, ensure};
use nodekeep_testkit::{
    ControlPlane, Controller, Options, Profile, Program, Tool, binaries, eventually, eventually_within,
};
use serde_json::{Value, json};

use self::registry::Registry;
use crate::tools;

const OURS: &str = "/apis/nodekeep.dev/v1alpha1";

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Verify that everything works, and exit
    #[arg(long)]
    check: bool,
}

pub(crate) async fn run(flags: Flags) -> Result<()> {
    tools::ensure(&Tool::FOR_TESTS).await?;
    let binaries = binaries(Profile::Debug)?;
    eprintln!("starting a control plane on loopback");
    let plane =
        ControlPlane::start(Options { scheduler: true, controller_manager: true, ..Options::default() }).await?;
    plane.install_crds().await?;
    plane.kubectl(&["apply", "--filename=examples/demo"]).await?;

    let start = async |program, flags: &[&str]| {
        Controller::start(&binaries, program, &plane.kubeconfig(), flags)?.ready().await
    };
    let simulator = start(Program::Simulator, &["--no-taint"]).await?;
    let inventory = start(Program::Inventory, &[]).await?;
    let (disruption, registry) = (start(Program::Disruption, &[]).await?, Registry::start(&plane).await?);
    let endpoints = start(Program::Endpoints, &[&registry.flag()]).await?;
    eprintln!("booting 30 simulated nodes");
    eventually("the controllers have done their work", async || verify(&plane, &inventory).await).await?;

    let kubectl = Tool::Kubectl.path()?;
    println!(
        "
nodekeep is running. Logs are in {logs}.

  export KUBECONFIG={kubeconfig}
  export PATH={tools}:{binaries}:$PATH

  inventory page      http://{api}/
  inventory API       http://{api}/api/v1/nodes
  inventory metrics   http://{}/metrics
  disruption metrics  http://{}/metrics
  endpoints metrics   http://{}/metrics
  simulator metrics   http://{}/metrics

Try, in another terminal:

  kubectl nodekeep nodes --sort-by cpu
  kubectl nodekeep fit --without topology.kubernetes.io/zone=zone-a
  kubectl get managednodes --watch
  kubectl get thirdpartyservices --output wide
  kubectl nodekeep plan
  kubectl nodekeep pause workers
",
        inventory.address,
        disruption.address,
        endpoints.address,
        simulator.address,
        api = inventory.api_address,
        binaries = binaries.display(),
        logs = plane.dir().display(),
        kubeconfig = plane.kubeconfig().display(),
        tools = kubectl.parent().unwrap_or(&kubectl).display(),
    );
    if !flags.check {
        println!("Ctrl-C stops it and removes its files.\n");
    }
    registry.show_failure(&plane).await?;
    println!("Applying examples/upgrade.yaml, which asks for a newer kubelet.");
    plane.kubectl(&["apply", "--filename=examples/upgrade.yaml"]).await?;
    if flags.check {
        return follow_rotation(&plane, Duration::from_secs(400)).await.map(|()| println!("The demo works."));
    }
    // Whoever tries things may well break the rotation, and is owed a demo that goes on.
    follow_rotation(&plane, Duration::MAX).await.unwrap_or_else(|error| println!("{error:#}"));
    std::future::pending().await
}

/// Prints its progress until every node is new. It is an error if a workload ever has fewer pods than it must.
async fn follow_rotation(plane: &ControlPlane, limit: Duration) -> Result<()> {
    let (mut last_said, mut breach) = (String::new(), None);
    eventually_within(limit, "every node is new", async || {
        let count = |object: &Value, pointer| object.pointer(pointer).and_then(Value::as_u64).unwrap_or_default();
        for budget in plane.api.list("/apis/policy/v1/poddisruptionbudgets").await? {
            if count(&budget, "/status/currentHealthy") < count(&budget, "/status/desiredHealthy") {
                breach = budget.pointer("/metadata/name").cloned();
            }
        }
        let is_new =
            |node: &&Value| node.pointer("/status/nodeInfo/kubeletVersion").is_some_and(|version| version == "v1.34.3");
        let nodes = plane.api.list("/api/v1/nodes").await?;
        let (new, policy) =
            (nodes.iter().filter(is_new).count(), plane.api.get(&format!("{OURS}/disruptionpolicies/workers")).await?);
        let progress = format!("  {new:>2} nodes are new");
        if std::mem::replace(&mut last_said, progress) != last_said {
            println!("{last_said}");
        }
        ensure!(new == nodes.len() && count(&policy, "/status/inFlight") == 0, "{policy}");
        Ok(())
    })
    .await?;
    ensure!(breach.is_none(), "PodDisruptionBudget {} was short of pods", breach.unwrap_or_default());
    println!("The fleet is rotated, and no workload fell below its PodDisruptionBudget.");
    Ok(())
}

async fn verify(plane: &ControlPlane, inventory: &Controller) -> Result<()> {
    let expect = |object: &Value, pointer, wanted: Value| {
        ensure!(object.pointer(pointer) == Some(&wanted), "{pointer} should be {wanted} in {object}");
        Ok(())
    };
    let summary = inventory.get("/api/v1/summary").await?;
    expect(&summary, "/items/0/readyNodes", json!(30))?;
    expect(&summary, "/items/0/resources/cpu/requested", json!(30_000))?;
    for (budget, healthy) in [("web", 18), ("queue", 3)] {
        let budget =
            plane.api.get(&format!("/apis/policy/v1/namespaces/default/poddisruptionbudgets/{budget}")).await?;
        expect(&budget, "/status/currentHealthy", json!(healthy))?;
    }
    expect(&plane.api.get(&format!("{OURS}/disruptionpolicies/workers")).await?, "/status/nodes", json!(30))?;
    let database = plane.api.get(&format!("{OURS}/namespaces/default/thirdpartyservices/database")).await?;
    expect(&database, "/status/readyEndpoints", json!(3))
}

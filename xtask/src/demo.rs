//! The controllers on a local control plane, with something to look at.

use anyhow::{Result, ensure};
use nodekeep_testkit::{ControlPlane, Controller, Options, Profile, Program, Tool, binaries, eventually};
use serde_json::{Value, json};

use crate::tools;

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
    plane.kubectl(&["apply", "--filename=crds"]).await?;
    plane.await_crds().await?;
    plane.kubectl(&["apply", "--filename=examples/demo"]).await?;

    let start = async |program, flags: &[&str]| {
        Controller::start(&binaries, program, &plane.kubeconfig(), flags)?.ready().await
    };
    let simulator = start(Program::Simulator, &["--no-taint"]).await?;
    let inventory = start(Program::Inventory, &[]).await?;
    let (disruption, endpoints) = (start(Program::Disruption, &[]).await?, start(Program::Endpoints, &[]).await?);
    eprintln!("booting 30 simulated nodes");
    eventually("the controllers have done their work", async || verify(&plane, &inventory).await).await?;

    let kubectl = Tool::Kubectl.path()?;
    println!(
        "
nodekeep is running. Logs are in {logs}.

  export KUBECONFIG={kubeconfig}
  export PATH={tools}:{binaries}:$PATH

  inventory API       http://{api}/api/v1/nodes
  inventory metrics   http://{}/metrics
  disruption metrics  http://{}/metrics
  endpoints metrics   http://{}/metrics
  simulator metrics   http://{}/metrics

Try, in another terminal:

  kubectl nodekeep nodes --sort-by cpu
  kubectl nodekeep fit --without topology.kubernetes.io/zone=zone-a
  kubectl get nodekeep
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
    if flags.check {
        println!("The demo works.");
        return Ok(());
    }
    println!("Ctrl-C stops it and removes its files.");
    std::future::pending().await
}

async fn verify(plane: &ControlPlane, inventory: &Controller) -> Result<()> {
    const OURS: &str = "/apis/nodekeep.dev/v1alpha1";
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
    expect(&plane.api.get(&format!("{OURS}/disruptionpolicies/workers")).await?, "/status/drifted", json!(6))?;
    let database = plane.api.get(&format!("{OURS}/namespaces/default/thirdpartyservices/database")).await?;
    expect(&database, "/status/readyEndpoints", json!(3))
}

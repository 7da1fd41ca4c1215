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
    tools::ensure().await?;
    let binaries = binaries(Profile::Debug)?;
    eprintln!("starting a control plane on loopback");
    let plane = ControlPlane::start(Options::default()).await?;
    plane.kubectl(&["apply", "--filename=crds"]).await?;
    plane.await_crds().await?;
    plane.kubectl(&["apply", "--filename=examples/demo"]).await?;

    let start = async |program| Controller::start(&binaries, program, &plane.kubeconfig(), &[])?.ready().await;
    let inventory = start(Program::Inventory).await?;
    let (disruption, endpoints) = (start(Program::Disruption).await?, start(Program::Endpoints).await?);
    eventually("the controllers have done their work", async || verify(&plane, &inventory).await).await?;

    let kubectl = Tool::Kubectl.path()?;
    println!(
        "
nodekeep is running. Logs are in {logs}.

  export KUBECONFIG={kubeconfig}
  export PATH={tools}:$PATH

  inventory API       http://{api}/api/v1/nodes
  inventory metrics   http://{}/metrics
  disruption metrics  http://{}/metrics
  endpoints metrics   http://{}/metrics

Try, in another terminal:

  curl -s 'http://{api}/api/v1/summary?groupBy=topology.kubernetes.io/zone'
  kubectl get disruptionpolicies,managednodes
  kubectl get thirdpartyservices,services,endpointslices
",
        inventory.address,
        disruption.address,
        endpoints.address,
        api = inventory.api_address,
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
    expect(&inventory.get("/api/v1/nodes/worker-1").await?, "/resources/cpu/free", json!(2320))?;
    expect(&plane.api.get(&format!("{OURS}/disruptionpolicies/workers")).await?, "/status/nodes", json!(3))?;
    expect(&plane.api.get(&format!("{OURS}/managednodes/worker-2")).await?, "/status/due", json!("Drifted"))?;
    let database = plane.api.get(&format!("{OURS}/namespaces/default/thirdpartyservices/database")).await?;
    expect(&database, "/status/readyEndpoints", json!(3))
}

//! Tests the images and charts on a real kubelet, either in a temporary cluster of one node or in a kind cluster.

mod checks;
mod cluster;
mod drain;
mod host;
mod prometheus;
mod sandbox;
mod traffic;

use std::{
    fs,
    net::IpAddr,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use nodekeep_testkit::{Console, Tool};

use self::{checks::NEXT_TAG, cluster::Cluster, host::Host};
use crate::{VERSION, build::Trial, command::output, image, tools};

#[derive(clap::Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    trial: Trial,
    /// Check this kind cluster instead of starting a node. It must not hold nodekeep's CRDs
    #[arg(long, value_name = "NAME", requires = "host_address")]
    kind: Option<String>,
    /// An address of this machine that the kind cluster's pods can reach, such as the gateway of its Docker network
    #[arg(long, value_name = "IP", requires = "kind")]
    host_address: Option<IpAddr>,
    /// The folder of image archives, when this program runs itself inside the sandbox
    #[arg(long, hide = true)]
    inside: Option<PathBuf>,
    /// A command to run beside the node, with KUBECONFIG set, instead of the checks
    #[arg(last = true, conflicts_with = "kind")]
    command: Vec<String>,
}

pub(crate) async fn run(flags: Flags) -> Result<()> {
    if let Some(images) = &flags.inside {
        return on_own_node(images, &flags.command).await;
    }
    let scratch = tempfile::Builder::new().prefix("nodekeep-node-").tempdir()?;
    let scratch = scratch.path();
    match flags.kind.zip(flags.host_address) {
        Some((name, address)) => on_kind(&name, address, scratch, &prepare(&flags.trial, scratch).await?).await,
        None => sandbox::run(&Host::inspect()?, scratch, &prepare(&flags.trial, scratch).await?, &flags.command).await,
    }
}

/// Installs the tools, builds the images, and returns the folder of image archives.
async fn prepare(trial: &Trial, scratch: &Path) -> Result<PathBuf> {
    let images = scratch.join("images");
    let busybox = traffic::busybox_image()?;
    tools::ensure(&[Tool::FOR_TESTS.as_slice(), &Tool::FOR_NODE].concat()).await?;
    image::write_all(&trial.build()?, &[VERSION, NEXT_TAG], &images)?;
    fs::write(images.join("busybox.tar"), busybox)?;
    Ok(images)
}

async fn on_own_node(images: &Path, command: &[String]) -> Result<()> {
    sandbox::set_up()?;
    let cluster = Cluster::start(&archives(images)?).await?;
    let Some((program, arguments)) = command.split_first() else {
        return checks::run(&cluster.plane, cluster::OUTSIDE_ADDRESS.into())
            .await
            .with_context(|| cluster.last_words());
    };
    let path = format!("{}:{}", Tool::install_dir()?.display(), std::env::var("PATH")?);
    let mut command = Command::new(program);
    let status = command.args(arguments).env("KUBECONFIG", cluster.plane.kubeconfig()).env("PATH", path).status();
    ensure!(status.with_context(|| format!("cannot run {program}"))?.success(), "{program} failed");
    Ok(())
}

async fn on_kind(name: &str, host_address: IpAddr, scratch: &Path, images: &Path) -> Result<()> {
    let console = Console::new(scratch);
    fs::write(console.kubeconfig(), output(Command::new("kind").args(["get", "kubeconfig", "--name", name]))?)?;
    for archive in archives(images)? {
        output(Command::new("kind").args(["load", "image-archive", "--name", name]).arg(archive))?;
    }
    checks::run(&console, host_address).await
}

fn archives(folder: &Path) -> Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

//! Tests each installation method outside the checkout, against a real API server.

use std::{
    ffi::OsStr,
    fs::{self, File},
    path::Path,
    process::Command,
};

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use nodekeep_testkit::{ControlPlane, Controller, Options, PACKAGES, PLUGIN, Program, Tool, cargo, root};
use serde_json::json;

use crate::{
    VERSION,
    build::{Arch, Trial},
    charts,
    command::output,
    dist, tools,
};

pub(crate) async fn run(trial: Trial) -> Result<()> {
    tools::ensure(&Tool::FOR_TESTS).await?;
    let away = tempfile::tempdir()?;
    let installed = away.path().join("cargo");
    let unpacked = away.path().join("unpacked");
    dist::write_archives(&trial.build()?, away.path())?;
    // This comes second, because it removes the workspace's own crates from the dev build.
    install_from_git(&installed)?;
    let archive = File::open(away.path().join(dist::archive_name("nodekeep", Arch::HOST)))?;
    tar::Archive::new(GzDecoder::new(archive)).unpack(&unpacked)?;
    // Leaving the checkout makes a binary fail if it reads one of the checkout's files by a relative path.
    std::env::set_current_dir(away.path())?;

    let plane = ControlPlane::start(Options::default()).await?;
    install_packaged_charts(&plane, away.path()).await?;
    println!("ok: helm package gives charts that install");
    plane.await_crds().await?;
    plane.api.create("/api/v1/nodes", &json!({"metadata": {"name": "the-node"}})).await?;
    for (way, folder) in [("cargo install --git", installed.join("bin")), ("cargo xtask dist", unpacked)] {
        try_binaries(&plane, &folder).await.context(way)?;
        println!("ok: {way} gives binaries that work");
    }
    Ok(())
}

/// Runs `cargo install --git` on a snapshot of the working tree, so that uncommitted changes are tested too.
fn install_from_git(into: &Path) -> Result<()> {
    let repository = root().join("target/install-source");
    fs::create_dir_all(&repository)?;
    let identity = ["-c", "user.name=check", "-c", "user.email=check@localhost", "-c", "commit.gpgsign=false"];
    output(Command::new("git").args(["init", "--quiet", "--bare"]).arg(&repository))?;
    for step in [&["add", "--all"][..], &["commit", "--quiet", "--no-verify", "--allow-empty", "--message=Snapshot"]] {
        let mut git = Command::new("git");
        output(
            git.env("GIT_DIR", &repository).env("GIT_WORK_TREE", root()).current_dir(root()).args(identity).args(step),
        )?;
    }
    // Cargo assumes that a git source never changes, and would reuse the crates of an earlier snapshot.
    output(cargo().args(["clean", "--workspace"]))?;
    let mut install = cargo();
    // A debug build is enough, because this checks only the repository's contents and each package's own features.
    install.args(["install", "--quiet", "--locked", "--debug", "--target-dir=target", "--root"]).arg(into);
    install.arg(format!("--git=file://{}", repository.display())).args(PACKAGES.map(|(package, _)| package));
    eprintln!("installing from {}", repository.display());
    output(&mut install).map(drop)
}

async fn install_packaged_charts(plane: &ControlPlane, folder: &Path) -> Result<()> {
    for helm in Tool::HELMS {
        for chart in charts::all() {
            let mut package = Command::new(helm.path()?);
            output(package.arg("package").arg(root().join(&chart)).arg("--destination").arg(folder))?;
            let name = chart.file_name().and_then(OsStr::to_str).context("a chart has no name")?;
            let archive = folder.join(format!("{name}-{VERSION}.tgz")).display().to_string();
            plane.run(helm, &["install", "nodekeep", &archive], "").await?;
            let deployments = plane.api.list("/apis/apps/v1/deployments").await?.len();
            ensure!(deployments == if name == "nodekeep" { 3 } else { 1 }, "{archive} made {deployments} Deployments");
            plane.run(helm, &["uninstall", "nodekeep", "--no-hooks"], "").await?;
        }
    }
    Ok(())
}

async fn try_binaries(plane: &ControlPlane, folder: &Path) -> Result<()> {
    for program in Program::ALL {
        Controller::start(folder, program, &plane.kubeconfig(), &[])?.ready().await?;
    }
    let mut kubectl = Command::new(Tool::Kubectl.path()?);
    kubectl.env_clear().env("PATH", folder).env("KUBECONFIG", plane.kubeconfig());
    let nodes = output(kubectl.args(["nodekeep", "nodes"]))?;
    ensure!(nodes.contains("the-node"), "{PLUGIN} printed {nodes:?}");
    Ok(())
}

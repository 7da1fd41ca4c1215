//! Installs moto's server from PyPI, into a virtual environment of its own.

use std::{fs, os::unix::fs::symlink, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use nodekeep_testkit::Tool;

/// The extra `server` would add the dependencies of every service.
const PACKAGES: [&str; 3] = ["moto[autoscaling,ec2]==5.2.7", "flask", "flask-cors"];

pub(super) fn install(folder: &Path) -> Result<()> {
    eprintln!("installing {} with pip", PACKAGES.join(" "));
    let environment = folder.join("python-moto");
    let created = Command::new("python3").args(["-m", "venv", "--clear"]).arg(&environment).status();
    ensure!(
        created.is_ok_and(|status| status.success()),
        "cannot create a Python environment for moto: install python3-venv"
    );
    let installed = Command::new(environment.join("bin/pip")).args(["install", "--quiet"]).args(PACKAGES).status();
    ensure!(installed.context("cannot run pip")?.success(), "pip could not install moto");
    // The link is made last, so that an interrupted install leaves no tool that looks complete.
    let link = folder.join(Tool::Moto.name());
    if link.is_symlink() {
        fs::remove_file(&link)?;
    }
    Ok(symlink(environment.join("bin").join(Tool::Moto.name()), link)?)
}

//! Checks the GitHub Actions workflows.

use std::{fs, process::Command};

use anyhow::{Result, ensure};
use nodekeep_testkit::{Tool, root};

pub(crate) fn lint() -> Result<()> {
    // The files are listed one by one, because actionlint finds them by itself only in a git checkout.
    let files = fs::read_dir(root().join(".github/workflows"))?.map(|entry| Ok(entry?.path()));
    let status = Command::new(Tool::Actionlint.path()?).args(files.collect::<Result<Vec<_>>>()?).status()?;
    ensure!(status.success(), "actionlint failed");
    Ok(())
}

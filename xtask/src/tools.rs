//! Installs the external programs that tests need into the user's cache.

mod conda;
mod moto;
mod releases;

use std::fs::{self, File};

use anyhow::{Context, Result};
use nodekeep_testkit::Tool;

pub(crate) async fn run() -> Result<()> {
    let tools = [&Tool::FOR_TESTS[..], &[Tool::Moto]].concat();
    ensure(&tools).await?;
    for tool in tools {
        println!("{:<24} {}", tool.name(), tool.path()?.display());
    }
    Ok(())
}

pub(crate) async fn ensure(tools: &[Tool]) -> Result<()> {
    let missing = || tools.iter().copied().filter(|tool| tool.path().is_err()).collect::<Vec<_>>();
    if missing().is_empty() {
        return Ok(());
    }
    let folder = Tool::install_dir()?;
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    // Another checkout may be installing too.
    let lock = File::create(folder.join(".lock"))?;
    lock.lock()?;

    if missing().contains(&Tool::Moto) {
        moto::install(&folder)?;
    }
    // One environment cannot hold two versions of Helm.
    for batch in <[Vec<_>; 2]>::from(missing().into_iter().partition(|tool| *tool != Tool::Helm3)) {
        if let Err(error) = conda::install(&batch, &folder) {
            eprintln!("{error:#}; trying the upstream releases instead");
        }
    }
    for tool in missing() {
        releases::install(tool, &releases::Sites::official(), &folder).await.with_context(|| {
            let name = tool.name();
            format!(
                "cannot get {name}. Install micromamba and try again, \
                 or put {name} in a folder and name it in NODEKEEP_TOOLS"
            )
        })?;
    }
    Ok(())
}

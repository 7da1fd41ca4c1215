//! A child process that cannot outlive us.

use std::{
    ffi::OsStr,
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

use anyhow::{Context, Result};
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

use crate::eventually;

/// Killed when dropped, and by the kernel if the thread that started it dies first.
pub struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Daemon {
    /// Starts `program`, with its output added to `log`. It inherits no environment but `variables`.
    pub fn start(
        program: &Path,
        arguments: &[impl AsRef<OsStr>],
        variables: &[(&str, &str)],
        log: PathBuf,
    ) -> Result<Self> {
        anyhow::ensure!(program.is_file(), "{} does not exist", program.display());
        let output = File::options().create(true).append(true).open(&log)?;
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL", "--"]).arg(program).args(arguments);
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).envs(variables.iter().copied());
        // In a group of its own, Ctrl-C reaches only us, and we stop it in good order.
        command.process_group(0).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        Ok(Self { child: command.spawn().context("cannot run setpriv: install util-linux")?, log })
    }

    /// Its process ID.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into()
    }

    /// The end of its log, for an error message.
    pub fn last_words(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        format!("{} ends:\n{}", self.log.display(), lines.rchunks(15).next().unwrap_or_default().join("\n"))
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Waits for it to exit.
    pub async fn exit(&mut self) -> Result<ExitStatus> {
        eventually("the process exits", async || self.child.try_wait()?.context("it still runs")).await
    }

    /// Waits until `check` succeeds, or the process exits.
    pub async fn until(&mut self, what: &str, mut check: impl AsyncFnMut() -> Result<()>) -> Result<()> {
        let exited = eventually(what, async || match self.child.try_wait()? {
            None => check().await.map(|()| None),
            exited => Ok(exited),
        });
        match exited.await.with_context(|| self.last_words())? {
            Some(status) => anyhow::bail!("{status} before {what}; {}", self.last_words()),
            None => Ok(()),
        }
    }

    /// Kills it as `kill -9` does, and waits until it is gone.
    pub fn kill(&mut self) {
        // Both fail only if it is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
    }
}

//! A child process that cannot outlive its parent.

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

/// A child process that is killed when it is dropped. The kernel also kills it if the thread that started it dies
/// first.
pub struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Daemon {
    /// Starts `program`, and appends its output to `log`. Its environment holds only `PATH` and `variables`.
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
        // The child gets its own process group, so that Ctrl-C reaches only the parent, which then stops it cleanly.
        command.process_group(0).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        Ok(Self { child: command.spawn().context("cannot run setpriv: install util-linux")?, log })
    }

    /// The process ID.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Returns everything that the process has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into()
    }

    /// Returns the last lines of the log, for an error message.
    pub fn last_words(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        format!("{} ends with:\n{}", self.log.display(), lines.rchunks(15).next().unwrap_or_default().join("\n"))
    }

    /// Sends a signal to the process.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Waits for the process to exit.
    pub async fn exit(&mut self) -> Result<ExitStatus> {
        eventually("the process exits", async || self.child.try_wait()?.context("the process is still running")).await
    }

    /// Waits until `check` succeeds. It is an error if the process exits first.
    pub async fn until(&mut self, what: &str, mut check: impl AsyncFnMut() -> Result<()>) -> Result<()> {
        let exited = eventually(what, async || match self.child.try_wait()? {
            None => check().await.map(|()| None),
            exited => Ok(exited),
        });
        match exited.await.with_context(|| self.last_words())? {
            Some(status) => anyhow::bail!(
                "the process ended ({status}) while the caller waited until {what}; {}",
                self.last_words()
            ),
            None => Ok(()),
        }
    }

    /// Kills the process as `kill -9` does, and waits until it is gone.
    pub fn kill(&mut self) {
        // Both calls fail only if the process is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
    }
}

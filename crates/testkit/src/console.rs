//! Runs kubectl and Helm as a cluster's administrator.

use std::{
    path::{Path, PathBuf},
    process::{Output, Stdio},
};

use anyhow::{Context, Result, ensure};
use tokio::{io::AsyncWriteExt, process::Command};

use crate::{Tool, isolation::go_settings, root};

/// Runs tools from the root of the checkout, with a private folder as their home. If a tool fails, its standard error
/// becomes the error message.
pub struct Console {
    dir: PathBuf,
}

impl Console {
    /// Creates a console for the cluster whose [`Self::kubeconfig`] is, or will be, in `dir`.
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.into() }
    }

    /// The console's private folder, which also holds the logs.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.join("admin.kubeconfig")
    }

    /// Runs kubectl.
    pub async fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        self.run(Tool::Kubectl, arguments, "").await
    }

    /// Runs `kubectl apply` on some YAML.
    pub async fn apply(&self, yaml: &str) -> Result<String> {
        self.run(Tool::Kubectl, &["apply", "--filename=-"], yaml).await
    }

    /// Runs Helm 4.
    pub async fn helm(&self, arguments: &[&str]) -> Result<String> {
        self.run(Tool::Helm, arguments, "").await
    }

    /// Runs a tool with `input` as its standard input, and returns its standard output.
    pub async fn run(&self, tool: Tool, arguments: &[&str], input: &str) -> Result<String> {
        let mut command = Command::new(tool.path()?);
        command.args(arguments).current_dir(root()).env_clear().envs(go_settings().iter().copied());
        command.env("HOME", &self.dir).env("KUBECONFIG", self.kubeconfig());
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
        child.stdin.take().context("the tool has no standard input")?.write_all(input.as_bytes()).await?;
        let Output { status, stdout, stderr } = child.wait_with_output().await?;
        ensure!(status.success(), "{} {}: {}", tool.name(), arguments.join(" "), String::from_utf8_lossy(&stderr));
        Ok(String::from_utf8(stdout)?)
    }
}

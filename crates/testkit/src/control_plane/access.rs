//! Ways into a control plane: kubeconfigs, kubectl and helm.

use std::{
    fs,
    path::PathBuf,
    process::{Output, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::{io::AsyncWriteExt, process::Command};

use super::ControlPlane;
use crate::{Tool, root};

impl ControlPlane {
    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir().join("admin.kubeconfig")
    }

    /// Writes a kubeconfig called `name`, for this control plane or a proxy before it.
    pub fn write_kubeconfig(&self, name: &str, server: &str, token: &str) -> Result<PathBuf> {
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "local", "cluster": {"server": server, "certificate-authority": self.dir().join("ca.crt")}}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": name}}],
            "current-context": "local",
        });
        let path = self.dir().join(format!("{name}.kubeconfig"));
        fs::write(&path, serde_yaml::to_string(&config)?)?;
        Ok(path)
    }

    /// The API server's URL.
    pub fn url(&self) -> &str {
        &self.api.url
    }

    /// The administrator's token.
    pub fn admin_token(&self) -> &str {
        &self.api.token
    }

    /// A token of a service account.
    pub async fn token(&self, namespace: &str, account: &str) -> Result<String> {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let reply = self.api.create(&path, &json!({"spec": {"expirationSeconds": 86_400}})).await?;
        Ok(reply.pointer("/status/token").and_then(|token| token.as_str()).context("no token in the reply")?.into())
    }

    /// Runs kubectl as the administrator, from the root of the checkout. Its complaint becomes the error.
    pub async fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        self.run(Tool::Kubectl, arguments, "").await
    }

    /// Runs `kubectl apply` on some YAML.
    pub async fn apply(&self, yaml: &str) -> Result<String> {
        self.run(Tool::Kubectl, &["apply", "--filename=-"], yaml).await
    }

    /// Runs helm in the same way as kubectl.
    pub async fn helm(&self, arguments: &[&str]) -> Result<String> {
        self.run(Tool::Helm, arguments, "").await
    }

    /// Waits until every CRD can be used.
    pub async fn await_crds(&self) -> Result<()> {
        crate::eventually("the CRDs are established", async || {
            for crd in self.api.list("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").await? {
                let conditions = crd.pointer("/status/conditions").and_then(|conditions| conditions.as_array());
                let established =
                    |condition: &serde_json::Value| condition["type"] == "Established" && condition["status"] == "True";
                ensure!(
                    conditions.into_iter().flatten().any(established),
                    "{:?} is not",
                    crd.pointer("/metadata/name")
                );
            }
            Ok(())
        })
        .await
    }

    async fn run(&self, tool: Tool, arguments: &[&str], input: &str) -> Result<String> {
        let mut command = Command::new(tool.path()?);
        command
            .args(arguments)
            .current_dir(root())
            .env_clear()
            .env("HOME", self.dir())
            .env("KUBECONFIG", self.kubeconfig());
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
        child.stdin.take().context("no pipe")?.write_all(input.as_bytes()).await?;
        let Output { status, stdout, stderr } = child.wait_with_output().await?;
        ensure!(status.success(), "{} {}: {}", tool.name(), arguments.join(" "), String::from_utf8_lossy(&stderr));
        Ok(String::from_utf8(stdout)?)
    }
}

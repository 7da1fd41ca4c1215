//! The kubeconfigs, tokens and console that give access to a control plane.

use std::{fs, ops::Deref, path::PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use super::ControlPlane;
use crate::Console;

impl Deref for ControlPlane {
    type Target = Console;

    fn deref(&self) -> &Console {
        &self.console
    }
}

impl ControlPlane {
    /// Writes a kubeconfig called `name`, for this control plane or for a proxy in front of it.
    pub fn write_kubeconfig(&self, name: &str, server: &str, token: &str) -> Result<PathBuf> {
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{
                "name": "local",
                "cluster": {"server": server, "certificate-authority": self.dir().join("ca.crt")},
            }],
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

    /// Requests a token for a service account.
    pub async fn token(&self, namespace: &str, account: &str) -> Result<String> {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let reply = self.api.create(&path, &json!({"spec": {"expirationSeconds": 86_400}})).await?;
        Ok(reply.pointer("/status/token").and_then(|token| token.as_str()).context("the reply has no token")?.into())
    }
}

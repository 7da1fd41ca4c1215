//! Installs and changes the CustomResourceDefinitions of a control plane.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::ControlPlane;
use crate::eventually;

impl ControlPlane {
    /// Installs all of nodekeep's CRDs, and waits until they can be used.
    pub async fn install_crds(&self) -> Result<()> {
        self.kubectl(&["apply", "--filename=crds"]).await?;
        self.await_crds().await
    }

    /// Installs the nodekeep CRD that has this plural name, and waits until it can be used.
    pub async fn install_crd(&self, plural: &str) -> Result<()> {
        self.kubectl(&["apply", &format!("--filename=crds/{plural}.nodekeep.dev.yaml")]).await?;
        self.await_crds().await
    }

    /// Stops or resumes serving a CRD's kind. The kind's objects are kept.
    pub async fn serve_crd(&self, name: &str, is_served: bool) -> Result<()> {
        let patch = json!([{"op": "replace", "path": "/spec/versions/0/served", "value": is_served}]);
        self.kubectl(&["patch", "crd", name, "--type=json", &format!("--patch={patch}")]).await.map(drop)
    }

    /// Waits until every CRD can be used.
    pub async fn await_crds(&self) -> Result<()> {
        let established = |condition: &Value| condition["type"] == "Established" && condition["status"] == "True";
        eventually("the CRDs are established", async || {
            for crd in self.api.list("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").await? {
                let mut conditions = crd.pointer("/status/conditions").and_then(Value::as_array).into_iter().flatten();
                ensure!(conditions.any(established), "CRD {:?} is not established", crd.pointer("/metadata/name"));
            }
            Ok(())
        })
        .await
    }
}

//! A second scheduler profile, named like GKE's own. Both profiles have the default filters.

use std::fs;

use anyhow::Result;
use serde_json::json;

use super::ControlPlane;

impl ControlPlane {
    /// Writes the scheduler's configuration, and returns the flag that names it.
    pub(super) fn gke_profile_flag(&self) -> Result<String> {
        let config = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            // With a configuration file, the scheduler ignores the equivalent flags.
            "clientConnection": {"kubeconfig": self.kubeconfig(), "qps": 500, "burst": 1000},
            "profiles": [
                {"schedulerName": "default-scheduler"},
                {"schedulerName": "gke.io/optimize-utilization-scheduler"},
            ],
        });
        let path = self.dir().join("scheduler-profiles.json");
        fs::write(&path, config.to_string())?;
        Ok(format!("--config={}", path.display()))
    }
}

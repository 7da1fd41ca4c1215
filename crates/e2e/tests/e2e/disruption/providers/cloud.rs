//! Does what the provider's Jobs ask for, as their scripts and a cloud would.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    objects::{merged, node},
    support::{NODES, Rig},
};

pub(super) const JOBS: &str = "/apis/batch/v1/namespaces/nodekeep/jobs";
pub(super) const CRON_JOBS: &str = "/apis/batch/v1/namespaces/nodekeep/cronjobs";

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Mood {
    #[default]
    Obliging,
    /// Each Job fails, and does nothing.
    Failing,
    /// A machine is replaced or rebooted under its old Node. In any other mood, a reboot's Job does nothing.
    Reimaging,
    /// An autoscaler adds a node just before each `add` Job does, and the Job names its own in its termination message.
    Naming,
    /// The controller manager and the simulator end the Jobs.
    Unattended,
}

#[derive(Default)]
pub(super) struct Cloud {
    pub(super) mood: Mutex<Mood>,
    /// Each Job's action and node, in order.
    log: Mutex<Vec<String>>,
    seen: Mutex<BTreeSet<String>>,
}

pub(super) fn machine(name: &str) -> Value {
    let changes = json!({
        "metadata": {"annotations": {"nodekeep.dev/simulated": "true"}, "labels": {"topology.kubernetes.io/zone": "z"}},
        "spec": {"providerID": format!("cloud://$(SECRET)/{name}")},
        "status": {"nodeInfo": {"bootID": "first"}},
    });
    node(name, changes)
}

pub(super) fn cron_job(name: &str, changes: Value) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "cli"}]});
    let spec = json!({"suspend": true, "schedule": "@yearly", "jobTemplate": {"spec": {"template": {"spec": pod}}}});
    merged(json!({"metadata": {"name": name}, "spec": spec}), changes)
}

impl Cloud {
    pub(super) fn log(&self) -> String {
        self.log.lock().join(", ")
    }

    pub(super) async fn step(&self, rig: &Rig) -> Result<()> {
        for job in rig.api.list(JOBS).await? {
            let name = job["metadata"]["name"].as_str().context("no name")?;
            if self.seen.lock().insert(name.into()) {
                self.run(rig, name, &job["spec"]["template"]["spec"]["containers"][0]["env"]).await?;
            }
        }
        Ok(())
    }

    async fn run(&self, rig: &Rig, job: &str, environment: &Value) -> Result<()> {
        let [action, node] = [0, 1].map(|place| environment[place]["value"].as_str().unwrap_or_default());
        let mood = *self.mood.lock();
        self.log.lock().push(format!("{action} {node}"));
        match (mood, action) {
            (Mood::Reimaging, "replace" | "reboot") => {
                let rebooted = json!({"status": {"nodeInfo": {"bootID": job}}});
                rig.api.patch(&format!("{NODES}/{node}/status"), &rebooted).await?;
            }
            (Mood::Obliging | Mood::Unattended, "replace" | "add") => {
                rig.api.create(NODES, &machine(&format!("{node}2"))).await?;
            }
            (Mood::Naming, "add") => {
                rig.api.create(NODES, &machine("0-autoscaled")).await?;
                let added = rig.api.create(NODES, &machine(&format!("{node}2"))).await?;
                let message =
                    format!("scaled up\nproviderID={}\n", added["spec"]["providerID"].as_str().unwrap_or_default());
                succeeded_pod(rig, job, &message).await?;
            }
            _ => {}
        }
        let now = format!("{:.0}", Timestamp::now());
        let (kinds, completed) = match mood {
            Mood::Unattended => return Ok(()),
            Mood::Failing => (["FailureTarget", "Failed"], None),
            Mood::Obliging | Mood::Reimaging | Mood::Naming => (["SuccessCriteriaMet", "Complete"], Some(&now)),
        };
        let conditions = kinds.map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": now}));
        let status = json!({"status": {"startTime": now, "completionTime": completed, "conditions": conditions}});
        rig.api.patch(&format!("{JOBS}/{job}/status"), &status).await.map(drop)
    }
}

/// Creates the pod of a Job, as it is after its container has succeeded with this termination message.
async fn succeeded_pod(rig: &Rig, job: &str, message: &str) -> Result<()> {
    const PODS: &str = "/api/v1/namespaces/nodekeep/pods";
    let spec = json!({"restartPolicy": "Never", "serviceAccountName": "nodekeep-disruption", "containers": [{"name": "main", "image": "cli"}]});
    rig.api
        .create(
            PODS,
            &json!({"metadata": {"name": job, "labels": {"batch.kubernetes.io/job-name": job}}, "spec": spec}),
        )
        .await?;
    let state = json!({"terminated": {"exitCode": 0, "message": message}});
    let container =
        json!({"name": "main", "image": "cli", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    let status = json!({"status": {"phase": "Succeeded", "containerStatuses": [container]}});
    rig.api.patch(&format!("{PODS}/{job}/status"), &status).await.map(drop)
}

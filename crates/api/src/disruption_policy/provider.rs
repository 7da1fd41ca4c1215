//! What removes a drained node.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Duration;

/// What removes a drained node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.timeout.matches('[1-9]')",
    "message": "timeout must be above zero",
}, {
    "rule": "self.type != 'Job' || has(self.job)",
    "message": "type Job needs a CronJob, such as job: {cronJobName: replace-node}",
}, {
    "rule": "self.type == 'Job' || !has(self.job) || !self.job.surge",
    "message": "only type Job can surge",
}]))]
pub struct Provider {
    /// Which.
    #[serde(rename = "type")]
    pub kind: ProviderType,
    /// Hold the node's budget slot until a new node is Ready. Never done under DrainOnly, or for an empty node.
    #[serde(default = "yes")]
    pub await_replacement: bool,
    /// How long each of removal, replacement and recovery may take. Past it, the policy halts.
    #[serde(default = "half_an_hour")]
    pub timeout: Duration,
    /// The settings of type Job. Other types leave them unused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<JobProvider>,
    /// The settings of type ClusterAPI. Other types leave them unused.
    #[serde(default, rename = "clusterAPI", skip_serializing_if = "Option::is_none")]
    pub cluster_api: Option<ClusterApiProvider>,
}

fn yes() -> bool {
    true
}

fn half_an_hour() -> Duration {
    Duration::from_secs(1800)
}

impl Provider {
    /// The settings of its Jobs, if it is of that type.
    pub fn jobs(&self) -> Option<&JobProvider> {
        self.job.as_ref().filter(|_| self.kind == ProviderType::Job)
    }

    /// The Secret that leads to its Machines, if they are in another cluster.
    pub fn kubeconfig_secret(&self) -> Option<&str> {
        self.cluster_api.as_ref()?.kubeconfig_secret.as_deref()
    }
}

/// What removes a drained node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ProviderType {
    /// Another tool does, such as cluster-autoscaler.
    DrainOnly,
    /// The controller deletes the Node object. That stops no machine.
    DeleteNode,
    /// A Job of your own ends the machine.
    Job,
    /// The controller deletes the node's Machine, or shrinks its MachineDeployment.
    #[serde(rename = "ClusterAPI")]
    ClusterApi,
}

/// Runs a Job for each machine to replace, remove or add.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobProvider {
    /// A suspended CronJob in the controller's namespace, whose template the Jobs are made from.
    #[schemars(length(max = 52), pattern(OBJECT_NAME))]
    pub cron_job_name: String,
    /// Add a machine, and wait until it is Ready, before the drain.
    #[serde(default)]
    pub surge: bool,
}

/// Where the Machines are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterApiProvider {
    /// A Secret in the controller's namespace whose key `value` is a kubeconfig for them. By default they are here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub kubeconfig_secret: Option<String>,
}

/// A check that must pass before each start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Gate {
    /// A suspended CronJob in the controller's namespace. A Job from its template must succeed.
    #[schemars(length(max = 52), pattern(OBJECT_NAME))]
    pub cron_job_name: String,
}

const OBJECT_NAME: &str = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$";

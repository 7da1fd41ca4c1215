//! `spec.provider` and `spec.pace.gate` of a DisruptionPolicy: what removes a drained node, and what approves a start.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Duration, RebootProvider};

/// The settings of the provider that removes a node once it is drained.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.timeout.matches('[1-9]')",
    "message": "provider.timeout must be above zero: write a duration such as 30m",
}, {
    "rule": "!has(self.type) || self.type != 'Job' || has(self.job)",
    "message": "provider type Job needs a CronJob to create its Jobs from: name one, \
                such as job: {cronJobName: replace-node}",
}, {
    "rule": "has(self.type) && self.type == 'Job' || !has(self.job) || !self.job.surge",
    "message": "only provider type Job can surge with job.surge: set type to Job, or set job.surge to false",
}, {
    "rule": "!has(self.type) || self.type != 'AWS' || has(self.aws)",
    "message": "provider type AWS needs the groups that it may act in: list them, such as aws: {autoScalingGroups: ['workers-*']}",
}, {
    "rule": "has(self.type) && self.type == 'AWS' || !has(self.aws) || !self.aws.surge",
    "message": "only provider type AWS can surge with aws.surge: set type to AWS, or set aws.surge to false",
}, {
    "rule": "has(self.type) && self.type == 'ClusterAPI' || !has(self.clusterAPI) || !has(self.clusterAPI.surge) || !self.clusterAPI.surge",
    "message": "only provider type ClusterAPI can surge with clusterAPI.surge: set type to ClusterAPI, or set clusterAPI.surge to false",
}, {
    "rule": "has(self.type) || has(self.reboot)",
    "message": "a provider needs a type, such as type: DrainOnly, unless it only has reboot",
}]))]
pub struct Provider {
    /// How a drained node is removed. A policy that only reboots may leave it out.
    ///
    /// - `DrainOnly`: The controller only drains the node. Another tool, such as cluster-autoscaler, removes it.
    /// - `DeleteNode`: The controller deletes the Node object. This does not stop the machine.
    /// - `Job`: The controller runs a Job of your own, which replaces or removes the machine. See `job`.
    /// - `ClusterAPI`: The controller deletes the node's Machine, or scales down its MachineDeployment if the node is
    ///   empty. See `clusterAPI`.
    /// - `AWS`: The controller terminates the node's instance through its Auto Scaling group. See `aws`.
    #[serde(rename = "type", default, skip_serializing_if = "ProviderType::is_unset")]
    pub kind: ProviderType,
    /// If true, a removed node counts against the budget until its replacement is Ready. No replacement is awaited
    /// under DrainOnly, or for a node that was removed because it was empty.
    #[serde(default = "yes")]
    pub await_replacement: bool,
    /// How long each of these may take: the node's removal, the arrival of its replacement, and the recovery of its
    /// workloads. If one takes longer, the policy halts until someone resumes it.
    #[serde(default = "half_an_hour")]
    pub timeout: Duration,
    /// The settings for provider type Job. Other types ignore them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<JobProvider>,
    /// The settings for provider type ClusterAPI. Other types ignore them.
    #[serde(default, rename = "clusterAPI", skip_serializing_if = "Option::is_none")]
    pub cluster_api: Option<ClusterApiProvider>,
    /// The settings for provider type AWS. Other types ignore them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aws: Option<AwsProvider>,
    /// The Job that reboots a node. It can be set beside any type, or with none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reboot: Option<RebootProvider>,
}

fn yes() -> bool {
    true
}

fn half_an_hour() -> Duration {
    Duration::from_secs(1800)
}

impl Provider {
    /// Returns the Job settings, but only if the provider's type is Job.
    pub fn jobs(&self) -> Option<&JobProvider> {
        if self.kind == ProviderType::Job { self.job.as_ref() } else { None }
    }

    /// Returns the name of the Secret with the management cluster's kubeconfig, if the Machines are in another cluster.
    pub fn kubeconfig_secret(&self) -> Option<&str> {
        self.cluster_api.as_ref()?.kubeconfig_secret.as_deref()
    }
}

/// How a drained node is removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ProviderType {
    /// The policy has no `provider.type`, and so removes no node.
    #[default]
    #[serde(skip)]
    Unset,
    /// The controller only drains the node. Another tool, such as cluster-autoscaler, removes it.
    DrainOnly,
    /// The controller deletes the Node object. This does not stop the machine.
    DeleteNode,
    /// The controller runs a Job from the user's template, which replaces or removes the machine.
    Job,
    /// The controller deletes the node's Machine, or scales down its MachineDeployment if the node is empty.
    #[serde(rename = "ClusterAPI")]
    ClusterApi,
    /// The controller terminates the node's instance through its Auto Scaling group.
    #[serde(rename = "AWS")]
    Aws,
}

impl ProviderType {
    fn is_unset(&self) -> bool {
        *self == Self::Unset
    }
}

/// The settings of the provider that runs a Job for each machine to replace, remove or add.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobProvider {
    /// The name of a suspended CronJob in the controller's namespace. Each Job is created from its template, and learns
    /// what to do from the environment variables `NODEKEEP_ACTION` and `NODEKEEP_NODE`.
    #[schemars(length(max = 52), pattern(OBJECT_NAME))]
    pub cron_job_name: String,
    /// If true, a Job adds a machine first, and the old node is drained only once the new node is Ready.
    #[serde(default)]
    pub surge: bool,
    /// Set this only if a Job succeeds only once the machine is off. A dead node with StatefulSet or volume pods can then be
    /// replaced, and gets the taint `node.kubernetes.io/out-of-service` after its Job.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub confirms_power_off: bool,
}

/// The settings of the provider that removes machines through Cluster API.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterApiProvider {
    /// The name of a Secret in the controller's namespace whose key `value` holds a kubeconfig for the management
    /// cluster. Leave it out if the Machines are in this cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub kubeconfig_secret: Option<String>,
    /// If true, the node's MachineDeployment gets one more replica first, and the old node is drained only once the new
    /// node is Ready.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub surge: bool,
}

/// The settings of the provider that replaces the instances of AWS Auto Scaling groups. It is experimental.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "size(self.autoScalingGroups) > 0",
    "message": "with no autoScalingGroups the provider could act nowhere: list one, such as ['workers-*']",
}]))]
pub struct AwsProvider {
    /// The names of the Auto Scaling groups that the controller may act in. `*` stands for any text, and `?` for one
    /// character. A node of any other group is blocked.
    #[schemars(length(max = 100), inner(length(min = 1, max = 255)))]
    pub auto_scaling_groups: Vec<String>,
    /// If true, an instance is launched in the node's zone first, and the old node is drained only once the new node is
    /// Ready.
    #[serde(default)]
    pub surge: bool,
}

/// A check that is run as a Job and must succeed before each disruption starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Gate {
    /// The name of a suspended CronJob in the controller's namespace. For each node, a Job is created from its
    /// template, and the node is not disrupted until such a Job succeeds.
    #[schemars(length(max = 52), pattern(OBJECT_NAME))]
    pub cron_job_name: String,
}

pub(super) const OBJECT_NAME: &str = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$";

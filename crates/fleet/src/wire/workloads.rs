//! The kinds that say who owns a pod, and what its eviction would break. They are decoded only from JSON.

use serde::Deserialize;

use super::{Identity, Meta, NumberOrText, Pair, pairs};

json_structs! {
    WorkloadObject { metadata: Meta }

    Deployment { metadata: Meta, spec: DeploymentSpec, status: DeploymentStatus }
    DeploymentSpec { replicas: Option<i32>, strategy: DeploymentStrategy, paused: bool, min_ready_seconds: u32 }
    DeploymentStrategy { #[serde(rename = "type")] kind: String, rolling_update: RollingUpdate }
    RollingUpdate { max_surge: Option<NumberOrText> }
    DeploymentStatus { observed_generation: i64, replicas: i32, updated_replicas: i32 }

    RetriedJob { metadata: Meta, spec: RetriedJobSpec, status: RetriedJobStatus }
    RetriedJobSpec { backoff_limit: Option<i32>, backoff_limit_per_index: Option<i32>, pod_failure_policy: PodFailurePolicy }
    RetriedJobStatus { failed: i32 }
    PodFailurePolicy { rules: Vec<PodFailureRule> }
    PodFailureRule { action: String, on_pod_conditions: Option<Vec<PodConditionPattern>> }
    PodConditionPattern { #[serde(rename = "type")] kind: String }

    SelectingService { metadata: Meta, spec: SelectingServiceSpec }
    SelectingServiceSpec { #[serde(deserialize_with = "pairs")] selector: Vec<Pair> }

    WebhookConfiguration { metadata: Meta, webhooks: Option<Vec<Webhook>> }
    Webhook { name: String, failure_policy: String, client_config: WebhookClient }
    WebhookClient { service: Option<Identity> }
}

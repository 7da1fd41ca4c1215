//! The kinds that decide which pods of a workload are created, and with what requests and priority.

use serde::Deserialize;

use super::{Amount, Meta, amounts};

json_structs! {
    LimitRange { metadata: Meta, spec: LimitRangeSpec }
    #[derive(PartialEq)]
    LimitRangeSpec { limits: Option<Vec<LimitRangeItem>> }
    #[derive(PartialEq)]
    LimitRangeItem {
        #[serde(rename = "type")] kind: String,
        #[serde(deserialize_with = "amounts")] max: Vec<Amount>,
        #[serde(deserialize_with = "amounts")] min: Vec<Amount>,
        #[serde(deserialize_with = "amounts", rename = "default")] default_limit: Vec<Amount>,
        #[serde(deserialize_with = "amounts")] default_request: Vec<Amount>,
        #[serde(deserialize_with = "amounts")] max_limit_request_ratio: Vec<Amount>,
    }

    ResourceQuota { metadata: Meta, spec: ResourceQuotaSpec, status: ResourceQuotaStatus }
    ResourceQuotaSpec {
        #[serde(deserialize_with = "amounts")] hard: Vec<Amount>, scopes: Vec<String>, scope_selector: ScopeSelector
    }
    ResourceQuotaStatus { #[serde(deserialize_with = "amounts")] used: Vec<Amount> }
    ScopeSelector { match_expressions: Vec<ScopeRequirement> }
    #[derive(PartialEq)]
    ScopeRequirement { scope_name: String, operator: String, values: Vec<String> }

    PriorityClass { metadata: Meta, value: i32, global_default: bool }

    Autoscaler { metadata: Meta, spec: AutoscalerSpec }
    AutoscalerSpec { scale_target_ref: ScaleTarget, min_replicas: Option<u32> }
    ScaleTarget { kind: String, name: String }
}

//! The parts of a pod's spec that say where it may run.

use prost::Message;
use serde::Deserialize;

use super::{InlineString, Pair, inline, pairs};

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[prost(prost_path = "inline")]
pub struct Toleration {
    #[prost(string, tag = "1")]
    pub key: InlineString,
    #[prost(string, tag = "2")]
    pub operator: InlineString,
    #[prost(string, tag = "3")]
    pub value: InlineString,
    #[prost(string, tag = "4")]
    pub effect: InlineString,
    #[prost(int64, optional, tag = "5")]
    pub toleration_seconds: Option<i64>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    #[prost(message, required, tag = "1")]
    pub node_affinity: NodeAffinity,
    #[prost(message, required, tag = "2")]
    pub pod_affinity: PodAffinity,
    #[prost(message, required, tag = "3")]
    pub pod_anti_affinity: PodAffinity,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeAffinity {
    #[prost(message, optional, tag = "1")]
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<NodeSelector>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelector {
    #[prost(message, repeated, tag = "1")]
    pub node_selector_terms: Vec<NodeSelectorTerm>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelectorTerm {
    #[prost(message, repeated, tag = "1")]
    pub match_expressions: Vec<Expression>,
    #[prost(message, repeated, tag = "2")]
    pub match_fields: Vec<Expression>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Expression {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub operator: String,
    #[prost(string, repeated, tag = "3")]
    pub values: Vec<String>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    #[prost(message, repeated, tag = "1")]
    #[serde(deserialize_with = "pairs")]
    pub match_labels: Vec<Pair>,
    #[prost(message, repeated, tag = "2")]
    pub match_expressions: Vec<Expression>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodAffinity {
    #[prost(message, repeated, tag = "1")]
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Vec<AffinityTerm>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AffinityTerm {
    #[prost(message, optional, tag = "1")]
    pub label_selector: Option<LabelSelector>,
    #[prost(string, repeated, tag = "2")]
    pub namespaces: Vec<String>,
    #[prost(string, tag = "3")]
    pub topology_key: String,
    #[prost(message, optional, tag = "4")]
    pub namespace_selector: Option<LabelSelector>,
    #[prost(string, repeated, tag = "5")]
    pub match_label_keys: Vec<String>,
    #[prost(string, repeated, tag = "6")]
    pub mismatch_label_keys: Vec<String>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spread {
    #[prost(int32, tag = "1")]
    pub max_skew: i32,
    #[prost(string, tag = "2")]
    pub topology_key: String,
    #[prost(string, tag = "3")]
    pub when_unsatisfiable: String,
    #[prost(message, optional, tag = "4")]
    pub label_selector: Option<LabelSelector>,
    #[prost(int32, tag = "5")]
    pub min_domains: i32,
    #[prost(string, tag = "6")]
    pub node_affinity_policy: String,
    #[prost(string, tag = "7")]
    pub node_taints_policy: String,
    #[prost(string, repeated, tag = "8")]
    pub match_label_keys: Vec<String>,
}

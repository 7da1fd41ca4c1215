//! Object metadata and conditions, which many kinds share.

use prost::Message;
use serde::Deserialize;

use super::{InlineString, Pair, Time, inline, pairs};
use crate::KeyRef;

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub namespace: String,
    #[prost(string, tag = "5")]
    pub uid: String,
    #[prost(string, tag = "6")]
    pub resource_version: String,
    #[prost(int64, tag = "7")]
    pub generation: i64,
    #[prost(message, required, tag = "8")]
    pub creation_timestamp: Time,
    #[prost(message, required, tag = "9")]
    pub deletion_timestamp: Time,
    #[prost(int64, tag = "10")]
    pub deletion_grace_period_seconds: i64,
    #[prost(message, repeated, tag = "11")]
    #[serde(deserialize_with = "pairs")]
    pub labels: Vec<Pair>,
    #[prost(message, repeated, tag = "12")]
    #[serde(deserialize_with = "pairs")]
    pub annotations: Vec<Pair>,
    #[prost(message, repeated, tag = "13")]
    pub owner_references: Vec<OwnerReference>,
}

/// The minimum metadata that a feed needs: an object's key and version.
#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Identity {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub namespace: String,
    #[prost(string, tag = "6")]
    pub resource_version: String,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[prost(prost_path = "inline")]
pub struct OwnerReference {
    #[prost(string, tag = "1")]
    pub kind: InlineString,
    #[prost(string, tag = "3")]
    pub name: InlineString,
    #[prost(string, tag = "4")]
    pub uid: InlineString,
    #[prost(string, tag = "5")]
    pub api_version: InlineString,
    #[prost(bool, tag = "6")]
    pub controller: bool,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[prost(prost_path = "inline")]
pub struct Condition {
    #[prost(string, tag = "1")]
    #[serde(rename = "type")]
    pub kind: InlineString,
    #[prost(string, tag = "2")]
    pub status: InlineString,
    /// Only the conditions of a Node have this. In a pod's, the same tag holds `lastProbeTime`.
    #[prost(message, required, tag = "3")]
    pub last_heartbeat_time: Time,
    #[prost(message, required, tag = "4")]
    pub last_transition_time: Time,
    #[prost(string, tag = "5")]
    pub reason: InlineString,
}

impl Condition {
    /// Returns the `Ready` condition if its status is true.
    pub(crate) fn ready(conditions: &[Self]) -> Option<&Self> {
        conditions.iter().find(|condition| condition.kind == "Ready" && condition.status == "True")
    }
}

impl Meta {
    pub fn key(&self) -> KeyRef<'_> {
        KeyRef { namespace: &self.namespace, name: &self.name }
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.iter().find(|pair| pair.key == key).map(|pair| pair.value.as_str())
    }
}

impl Identity {
    pub fn key(&self) -> KeyRef<'_> {
        KeyRef { namespace: &self.namespace, name: &self.name }
    }
}

//! `coordination.k8s.io/v1` Lease and `batch/v1` Job.

use prost::Message;
use serde::Deserialize;

use super::{Identity, Time};

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
pub struct Lease {
    #[prost(message, required, tag = "1")]
    pub metadata: Identity,
    #[prost(message, required, tag = "2")]
    pub spec: LeaseSpec,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LeaseSpec {
    #[prost(int32, tag = "2")]
    pub lease_duration_seconds: i32,
    #[prost(message, required, tag = "4")]
    pub renew_time: Time,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
pub struct Job {
    #[prost(message, required, tag = "1")]
    pub metadata: Identity,
    #[prost(message, required, tag = "3")]
    pub status: JobStatus,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
pub struct JobStatus {
    #[prost(message, repeated, tag = "1")]
    pub conditions: Vec<super::Condition>,
}

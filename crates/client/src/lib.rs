//! The Kubernetes layer that all nodekeep programs share.
//!
//! A [`Cluster`] sends calls to the API server, each with a deadline. A [`Feed`] lists and watches one kind to keep a
//! cache current, and reports its state to [`Health`]. A [`Queue`] runs reconcilers. They change the cluster only
//! through a [`Writer`], which writes only while this process is the leader of the [`Election`].

mod backoff;
mod batching;
mod cluster;
mod compat;
mod connect;
mod decode;
mod election;
mod error;
mod events;
mod feed;
mod health;
mod kind;
mod leadership;
mod metrics;
mod object;
mod permission;
mod queue;
mod scale;
mod sources;
mod writer;

pub use batching::let_events_gather;
pub use cluster::Cluster;
pub use compat::*;
pub use connect::{ConnectError, Connection};
pub use decode::{DecodeProtobuf, Encoding, ListDecoder, Wire};
pub use election::Election;
pub use error::{Error, Refusal, retry_if_stale};
pub use events::{Event, Events, Severity};
pub use feed::Feed;
pub use health::{FeedState, Health};
pub use kind::Kind;
pub use leadership::Leadership;
pub use object::{Custom, CustomKind, Header, Owner, WireHeader};
pub use permission::Permission;
pub use queue::{Next, Queue};
pub use scale::{Scale, ScaleSpec, ScaleStatus};
pub use sources::{EachSource, Source, each_source, unreadable_sections};
pub use writer::{Preconditions, Writer, Written};

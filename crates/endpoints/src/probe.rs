//! Stage 2: checks the health of servers, with the same semantics as the kubelet's probes.
//!
//! A *probe* is `spec.probe`, and a *check* is its validated form. An *attempt* is one run of a check against one
//! target. A target has a *result* once enough attempts in a row have passed or failed.

pub(crate) mod check;
mod error;
mod grpc;
mod http;
mod reply;
pub(crate) mod schedule;
pub(crate) mod subscription;
pub(crate) mod target;
mod tls;

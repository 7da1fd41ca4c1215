//! Stage 2: checks the health of servers, with the same semantics as the kubelet's probes.
//!
//! A *probe* is `spec.probe`, and a *check* is its validated form. An *attempt* is one run of a check against one
//! target. A target has a *result* once enough attempts in a row have passed or failed.
//!
//! A resource's `subscription` holds a `prober` for each target. `schedule` runs the attempts on its own thread, in the
//! order that `fair_queue` chooses from each resource's `timetable`.

pub(crate) mod check;
mod error;
mod fair_queue;
mod grpc;
mod http;
pub(crate) mod limits;
mod prober;
mod reply;
pub(crate) mod schedule;
pub(crate) mod subscription;
pub(crate) mod target;
mod tick;
pub(crate) mod timetable;
mod tls;

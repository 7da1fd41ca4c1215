//! Stage 3: decides which endpoints a ThirdPartyService has, and which of them get traffic.
//!
//! Everything in this stage is a pure function. The controller calls four of them for each resource, and hands each
//! one the results of the earlier stages:
//!
//! 1. `spec::CheckedSpec::new` says which source to read, which probe to run and which Services to fill.
//! 2. `last_known::LastKnownServers::next` combines the source's latest result with the previous list of servers.
//! 3. `screening::screen` says which of those servers may be probed and published.
//! 4. `decide::decide` adds the probe results, and says what to publish and to report.

pub(crate) mod capacity;
pub(crate) mod decide;
pub(crate) mod failback;
pub(crate) mod idle;
pub(crate) mod last_known;
pub(crate) mod outcome;
pub(crate) mod published_readiness;
pub(crate) mod readiness;
pub(crate) mod report;
mod routing_problems;
pub(crate) mod screening;
pub(crate) mod services;
pub(crate) mod serving;
pub(crate) mod snapshot;
pub(crate) mod spec;

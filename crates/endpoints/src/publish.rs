//! Stage 4: turns a decision into writes to Services, EndpointSlices and Endpoints, a status, and Events.
//!
//! This stage only computes those values. The controller sends them to the API server.

pub(crate) mod converge;
pub(crate) mod events;
mod groups;
mod legacy;
mod packing;
pub(crate) mod plan;
mod service;
mod slice;
pub(crate) mod status;

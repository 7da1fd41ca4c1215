//! What each provider can do, what it is asked, and what it answers. The calls themselves are in the controller.

pub(crate) mod capabilities;
pub mod cluster_api;
pub(crate) mod report;
pub(crate) mod request;
pub(crate) mod status;

//! Decides which endpoints a ThirdPartyService has, and which of them get traffic.

pub(crate) mod decide;
pub(crate) mod idle;
pub(crate) mod last_known;
pub(crate) mod published_readiness;
pub(crate) mod readiness;
pub(crate) mod services;

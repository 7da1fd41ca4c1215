//! What providers are asked, and what they answer.

pub mod cluster_api;
pub(crate) mod request;

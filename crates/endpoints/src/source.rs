//! Stage 1: lists the servers of a ThirdPartyService, from its spec, DNS, another Service or a registry.
//!
//! A *registry* is a server that is asked over HTTP: Consul, Eureka or any JSON API. Whoever writes a resource chooses
//! the registry's URL, so no error message may quote a reply. A quote would let that person read any URL that the
//! controller can reach.

mod consul;
pub(crate) mod context;
pub(crate) mod credentials;
mod entry;
mod eureka;
mod http;
mod json;
pub(crate) mod listing;
mod names;
pub(crate) mod query;
mod registry;
pub(crate) mod resolver;
mod service;
mod srv;
pub(crate) mod subscriptions;
mod task;
mod watched;

//! Describes requests by verb and resource, as RBAC does.

use http::{Method, header::ACCEPT, request::Parts};

/// The verb of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// The request reads one object.
    Get,
    /// The request lists a collection.
    List,
    /// The request watches a collection.
    Watch,
    /// The request is a POST.
    Create,
    /// The request is a PUT.
    Update,
    /// The request is a PATCH.
    Patch,
    /// The request is a DELETE.
    Delete,
}

/// A request that the proxy has seen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// The request's verb.
    pub verb: Verb,
    /// The plural name of the kind, such as `pods`.
    pub resource: String,
    /// The request's path and query.
    pub uri: String,
    /// The request's `Accept` header.
    pub accept: String,
}

impl Request {
    pub(super) fn new(Parts { method, uri, headers, .. }: &Parts) -> Self {
        let segments: Vec<_> =
            uri.path().split('/').skip(if uri.path().starts_with("/apis/") { 4 } else { 3 }).collect();
        let (resource, named) = match segments.as_slice() {
            ["namespaces", _, resource, rest @ ..] | [resource, rest @ ..] => (*resource, !rest.is_empty()),
            [] => ("", false),
        };
        let verb = match *method {
            Method::POST => Verb::Create,
            Method::PUT => Verb::Update,
            Method::PATCH => Verb::Patch,
            Method::DELETE => Verb::Delete,
            _ if uri.query().is_some_and(|query| query.contains("watch=true")) => Verb::Watch,
            _ if named => Verb::Get,
            _ => Verb::List,
        };
        let accept = headers.get(ACCEPT).and_then(|accept| accept.to_str().ok()).unwrap_or_default().into();
        Self { verb, resource: resource.into(), uri: uri.to_string(), accept }
    }

    /// Whether the request writes to anything but a Lease.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb, Verb::Get | Verb::List | Verb::Watch) && self.resource != "leases"
    }
}

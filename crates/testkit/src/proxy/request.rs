//! Requests, in the terms that RBAC uses.

use http::{Method, header::ACCEPT, request::Parts};

/// What a request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// Reads one object.
    Get,
    /// Reads a collection.
    List,
    /// Follows a collection.
    Watch,
    /// POST.
    Create,
    /// PUT.
    Update,
    /// PATCH.
    Patch,
    /// DELETE.
    Delete,
}

/// A request that the proxy has seen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// What it does.
    pub verb: Verb,
    /// The plural name of the kind, such as `pods`.
    pub resource: String,
    /// Its path and query.
    pub uri: String,
    /// The encodings that it asks for.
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

    /// Whether it changes something, Lease renewals aside.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb, Verb::Get | Verb::List | Verb::Watch) && self.resource != "leases"
    }
}

//! Validates a resource's spec, and works out which source, probe and Services it asks for.

use std::sync::Arc;

use nodekeep_api::{Finding, Reason, ThirdPartyServiceSpec, marks};
use nodekeep_fleet::Key;

use super::services::TargetServices;
use crate::{
    cache::{Cache, resource::Resource},
    probe::check::Check,
    source::query::Query,
};

/// The spec of a resource that has at least one Service to fill. Such a resource is published even if its source or
/// its probe is invalid, so that a mistake in an edit does not remove working endpoints.
pub(crate) struct CheckedSpec<'a> {
    pub(crate) spec: &'a ThirdPartyServiceSpec,
    pub(crate) services: TargetServices,
    /// The source to read, or the reason why it is invalid or may not be read.
    pub(crate) query: Result<Query, Finding>,
    /// The probe to run, or the reason why it is invalid. `Ok(None)` means that the spec has no probe.
    pub(crate) check: Result<Option<Arc<Check>>, Finding>,
}

/// The reason why a resource has no source or probe running.
pub(crate) enum Inactive {
    /// The spec cannot be decoded, or its Service selector is invalid.
    InvalidSpec(Finding),
    /// There is no Service that the resource may fill.
    NoService(Option<Finding>),
}

impl<'a> CheckedSpec<'a> {
    pub(crate) fn new(cache: &Cache, resource: &'a Resource) -> Result<Self, Inactive> {
        let spec = resource.spec.as_ref().map_err(|error| Inactive::InvalidSpec(Reason::InvalidSpec.because(error)))?;
        let services = TargetServices::find(cache, resource, spec).map_err(Inactive::InvalidSpec)?;
        if services.filled.is_empty() {
            return Err(Inactive::NoService(services.error));
        }
        let query = permitted_query(cache, &resource.header.key, spec, &services);
        let check = match &spec.probe {
            Some(probe) => Check::new(probe).map(|check| Some(Arc::new(check))),
            None => Ok(None),
        };
        Ok(Self { spec, services, query, check: check.map_err(|error| Reason::InvalidSpec.because(error)) })
    }

    /// Returns the first error in the Services, the source or the probe, in that order.
    pub(super) fn first_error(&self) -> Option<&Finding> {
        self.services.error.as_ref().or(self.query.as_ref().err()).or(self.check.as_ref().err())
    }
}

/// Returns the resource's query, unless it is invalid or names a Service that the resource may not read.
fn permitted_query(
    cache: &Cache,
    resource: &Key,
    spec: &ThirdPartyServiceSpec,
    services: &TargetServices,
) -> Result<Query, Finding> {
    let namespace = &resource.namespace;
    let query = Query::new(&spec.endpoint_source, namespace).map_err(|error| Reason::InvalidSpec.because(error))?;
    let Query::Service(source) = &query else { return Ok(query) };
    if source.namespace == *namespace {
        if services.filled.iter().any(|filled| **filled == *source.name) {
            return Err(Reason::InvalidSpec.because(
                "spec.endpointSource.kubernetesService: a Service cannot be its own source; set spec.service.name",
            ));
        }
    } else if !is_exported_to(cache, source, namespace) {
        // The message is the same whether or not the Service exists, so that it reveals nothing about its namespace.
        return Err(Reason::NotExported.because(format!(
            "Service {source} does not exist, or is not exported to namespace {namespace}: \
             ask its owner to add {namespace} to its annotation {}",
            marks::EXPORT_TO
        )));
    }
    Ok(query)
}

fn is_exported_to(cache: &Cache, service: &Key, namespace: &str) -> bool {
    let Some(service) = cache.services.all.get(service) else { return false };
    let namespaces = service.header.annotations.value(marks::EXPORT_TO).unwrap_or_default();
    namespaces.split(',').map(str::trim).any(|name| name == "*" || name == namespace)
}

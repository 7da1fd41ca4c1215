//! The cached form of a ThirdPartyService.

use nodekeep_api::{ServiceOptions, ThirdPartyService};
use nodekeep_client::Custom;

pub(crate) type Resource = Custom<ThirdPartyService>;

/// Returns `spec.service`, if the spec can be decoded and has that field.
pub(crate) fn service_options(resource: &Resource) -> Option<&ServiceOptions> {
    resource.spec.as_ref().ok()?.service.as_ref()
}

/// Returns the name of the Service that the resource asks for.
pub(crate) fn service_name(resource: &Resource) -> &str {
    let name = service_options(resource).and_then(|options| options.name.as_deref());
    name.unwrap_or(&resource.header.key.name)
}

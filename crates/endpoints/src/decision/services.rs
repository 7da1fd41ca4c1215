//! Works out which Services a resource fills with endpoints.

use nodekeep_api::{Finding, Reason, ServiceSelector, ThirdPartyServiceSpec, marks};
use nodekeep_fleet::Key;

use crate::cache::{
    Cache,
    object::Object,
    resource::{Resource, service_name},
    service::Service,
};

#[derive(Clone, Default)]
pub(crate) struct TargetServices {
    /// The names of the Services that get the resource's endpoints.
    pub(crate) filled: Vec<String>,
    /// The names of the Services that the controller creates and maintains for the resource.
    pub(crate) owned: Vec<String>,
    /// The reason why the resource cannot have a Service that it asks for.
    pub(crate) error: Option<Finding>,
}

impl TargetServices {
    /// Returns an error if the selector is invalid. The caller must then leave the resource's objects unchanged.
    pub(super) fn find(cache: &Cache, resource: &Resource, spec: &ThirdPartyServiceSpec) -> Result<Self, Finding> {
        match spec.service.as_ref().and_then(|service| service.selector.as_ref()) {
            Some(selector) => Self::by_selector(cache, &resource.header.key, selector),
            None => Ok(Self::by_name(cache, resource)),
        }
    }

    fn by_selector(cache: &Cache, resource: &Key, selector: &ServiceSelector) -> Result<Self, Finding> {
        let selector = nodekeep_policy::selector::compile("spec.service.selector", &selector.into())?;
        let Key { namespace, name } = resource;
        let mut targets = Self::default();
        for service in cache.services.all.in_namespace(namespace) {
            let header = &service.header;
            if !selector.matches(&header.labels) || header.annotations.value(marks::FILL_FROM) != Some(name) {
                continue;
            }
            if let Some(why) = why_not_fillable(service) {
                targets.error.get_or_insert(Reason::ServiceConflict.because(why));
            } else {
                targets.filled.push(header.key.name.to_string());
            }
        }
        if targets.filled.is_empty() && targets.error.is_none() {
            targets.error = Some(Reason::ServiceNotFound.because(format!(
                "spec.service.selector selects no Service that has the annotation {}={name}: \
                 add that annotation to the Service, or correct the selector",
                marks::FILL_FROM
            )));
        }
        Ok(targets)
    }

    /// After a rename, the old Service is filled until the new Service exists. A typo in the new name therefore does
    /// not take the cluster IP away from clients.
    fn by_name(cache: &Cache, resource: &Resource) -> Self {
        let key = &resource.header.key;
        let name = service_name(resource);
        let named = cache.services.all.get(&Key::new(&key.namespace, name));
        let conflict = named.and_then(|service| why_not_ownable(service, resource));

        let mut existing = named.into_iter().chain(cache.services.owned_by(key));
        let current = existing.find(|service| why_not_ownable(service, resource).is_none());
        let current = current.map(|service| &*service.header.key.name);
        let to_create = if conflict.is_none() && current != Some(name) { Some(name) } else { None };
        Self {
            filled: current.or(to_create).into_iter().map(Into::into).collect(),
            owned: current.into_iter().chain(to_create).map(Into::into).collect(),
            error: conflict.map(|why| Reason::ServiceConflict.because(why)),
        }
    }
}

/// Returns the reason why `resource` may not use the Service as its own.
fn why_not_ownable(service: &Object<Service>, resource: &Resource) -> Option<String> {
    if service.belongs_to(resource) {
        return why_not_fillable(service);
    }
    Some(format!(
        "Service {} exists and was not created for this resource: delete that Service, or set spec.service.name",
        service.header.key.name
    ))
}

/// Returns the reason why no resource may fill the Service.
fn why_not_fillable(service: &Object<Service>) -> Option<String> {
    let name = &service.header.key.name;
    let spec = &service.content.spec;
    if *spec.r#type == *"ExternalName" {
        return Some(format!("Service {name} is of type ExternalName, which bypasses its endpoints: change the type"));
    }
    if !spec.selector.is_empty() {
        return Some(format!("Service {name} has a selector, so Kubernetes fills it with pods: remove the selector"));
    }
    None
}

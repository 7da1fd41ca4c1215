//! Which Services a resource fills.

use nodekeep_api::{Finding, Reason, ThirdPartyServiceSpec, marks};
use nodekeep_fleet::Key;

use crate::cache::{Cache, Resource, service_name};

#[derive(Default)]
pub(crate) struct TargetServices {
    /// The Services that get its endpoints.
    pub(crate) filled: Vec<String>,
    /// Those that it makes and keeps.
    pub(crate) own: Vec<String>,
    /// Why it cannot have one that it asks for.
    pub(crate) fault: Option<Finding>,
}

impl TargetServices {
    /// An error if the spec does not say which. Nothing may then be changed.
    pub(crate) fn find(cache: &Cache, resource: &Resource, spec: &ThirdPartyServiceSpec) -> Result<Self, Finding> {
        let Some(selector) = spec.service.as_ref().and_then(|service| service.selector.as_ref()) else {
            return Ok(Self::named(cache, resource));
        };
        let selector = nodekeep_policy::selector::compile("spec.service.selector", &selector.into())?;
        let (Key { namespace, name }, mut targets) = (&resource.header.key, Self::default());
        let selected =
            cache.services.all.in_namespace(namespace).filter(|service| selector.matches(&service.header.labels));
        for service in selected.filter(|service| service.header.annotations.value(marks::FILL_FROM) == Some(name)) {
            match service.refusal() {
                Some(why) => targets.fault = targets.fault.or(Some(Reason::ServiceConflict.because(why))),
                None => targets.filled.push(service.header.key.name.to_string()),
            }
        }
        let none =
            || format!("spec.service.selector selects no Service that has the annotation {}: {name}", marks::FILL_FROM);
        targets.fault =
            targets.fault.or_else(|| targets.filled.is_empty().then(|| Reason::ServiceNotFound.because(none())));
        Ok(targets)
    }

    /// After a rename the old Service is filled until the new one exists: a typo must not cost clients their cluster
    /// IP.
    fn named(cache: &Cache, resource: &Resource) -> Self {
        let name = service_name(resource);
        let named = cache.services.all.get(&Key::new(&resource.header.key.namespace, name));
        let mut candidates = named.into_iter().chain(cache.services.of(&resource.header.key));
        let current =
            candidates.find(|service| service.conflict(resource).is_none()).map(|service| &*service.header.key.name);
        let conflict = named.and_then(|service| service.conflict(resource));
        let wanted = Some(name).filter(|name| conflict.is_none() && current != Some(name));
        Self {
            filled: current.or(wanted).into_iter().map(Into::into).collect(),
            own: current.into_iter().chain(wanted).map(Into::into).collect(),
            fault: conflict.map(|why| Reason::ServiceConflict.because(why)),
        }
    }
}

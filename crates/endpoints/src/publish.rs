//! The objects that we make for a ThirdPartyService, and the writes that bring them up to date.

mod converge;
pub(crate) mod events;
mod groups;
mod legacy;
mod packing;
mod service;
mod slice;
pub(crate) mod status;

use std::{collections::BTreeSet, sync::Arc};

use nodekeep_api::ThirdPartyServiceSpec;
use nodekeep_fleet::{Key, Text};

pub(crate) use self::{converge::Write, groups::Reference, legacy::LegacyEndpoints, service::Service, slice::Slice};
use self::{
    converge::{Desired, converge, creation, deletion},
    groups::group,
    packing::Packer,
};
use crate::cache::object;
pub(crate) use crate::{
    cache::object::{Content, Object},
    decision::services::TargetServices,
};
use crate::{
    cache::{Cache, Resource},
    decision::readiness::Endpoint,
};

/// Rainbond's annotation for the host name behind a fixed list.
const DOMAIN: &str = "domain";

/// The writes for one resource.
#[derive(Default)]
pub(crate) struct Plan {
    /// The others wait for this one, since its name may turn out to be taken.
    pub(crate) first_service: Option<Write>,
    pub(crate) writes: Vec<Write>,
}

/// All that is published for one resource.
pub(crate) struct Publication<'a> {
    pub(crate) resource: &'a Resource,
    pub(crate) spec: &'a ThirdPartyServiceSpec,
    pub(crate) targets: &'a TargetServices,
    pub(crate) admitted: &'a [Endpoint<'a>],
    pub(crate) domain: Option<Text>,
}

impl Plan {
    pub(crate) fn publish(
        cache: &Cache,
        Publication { resource, spec, targets, admitted, domain }: Publication<'_>,
    ) -> Self {
        let existing =
            |name: &str| cache.services.all.get(&Key::new(&resource.header.key.namespace, name)).map(Arc::as_ref);
        let own = |name: &String| Service::draft(name, spec, domain.as_deref(), existing(name));
        let own: Vec<_> = targets.own.iter().map(own).collect();
        let (mut packer, mut slices, mut legacy) =
            (Packer::new(&cache.slices, resource, &targets.filled), Vec::new(), Vec::new());
        for name in &targets.filled {
            let face = Service::face(existing(name), own.iter().find(|draft| draft.name == *name), &spec.ports);
            let groups = group(admitted, &face, &resource.as_owner(), &resource.header.key.namespace);
            slices.extend(
                packer
                    .pack(name, &groups)
                    .into_iter()
                    .map(|(slice, content)| content.draft(slice, name, face.is_headless)),
            );
            let current = cache.legacy.all.get(&Key::new(&resource.header.key.namespace, name)).map(Arc::as_ref);
            legacy.extend(
                spec.legacy_endpoints.then(|| LegacyEndpoints::draft(name, &groups, &face, domain.as_deref(), current)),
            );
        }
        let mut writes = converge(resource, &cache.slices, slices);
        writes.extend(converge(resource, &cache.legacy, legacy));
        match <[Desired<Service>; 1]>::try_from(own) {
            Ok([only]) if existing(&only.name).is_none() => {
                Self { first_service: Some(creation(resource, only)), writes }
            }
            own => {
                writes.extend(converge(resource, &cache.services, own.map_or_else(|several| several, Vec::from)));
                Self { first_service: None, writes }
            }
        }
    }

    /// Takes back our endpoints, from under a Service that is not ours to fill.
    pub(crate) fn withdraw(cache: &Cache, resource: &Resource) -> Self {
        let of_predecessor = cache.services.of(&resource.header.key).filter(|service| !service.belongs_to(resource));
        let endpoints = converge(resource, &cache.slices, []).into_iter().chain(converge(resource, &cache.legacy, []));
        Self {
            first_service: None,
            writes: endpoints.chain(of_predecessor.filter_map(|service| deletion(service))).collect(),
        }
    }

    /// Deletes these slices, and the Endpoints that hold the same addresses.
    pub(crate) fn expel<'a>(cache: &Cache, slices: impl Iterator<Item = &'a Object<Slice>> + Clone) -> Self {
        let service = |slice: &Object<Slice>| {
            Some(Key::new(&slice.header.key.namespace, slice.header.labels.value(slice::SERVICE_NAME)?))
        };
        let services: BTreeSet<_> = slices.clone().filter_map(service).collect();
        let legacy = services.iter().filter_map(|service| deletion(cache.legacy.all.get(service)?));
        Self { first_service: None, writes: legacy.chain(slices.filter_map(deletion)).collect() }
    }

    pub(crate) fn and(mut self, more: Self) -> Self {
        self.writes.extend(more.writes);
        self
    }

    /// Deletes all that was made for a resource that is gone, unless it was orphaned on purpose.
    pub(crate) fn remove(cache: &Cache, resource: &Key) -> Self {
        let slices =
            cache.slices.of(resource).filter(|slice| slice.header.owner.is_some()).map(|slice| deletion(slice));
        let legacy = cache.legacy.of(resource).map(|legacy| deletion(legacy));
        let services = cache.services.of(resource).map(|service| deletion(service));
        Self { first_service: None, writes: slices.chain(legacy).chain(services).flatten().collect() }
    }
}

//! The objects that we make for a ThirdPartyService, and the writes that bring them up to date.

mod converge;
mod groups;
mod legacy;
mod object;
mod packing;
mod service;
mod slice;
mod targets;

use std::{collections::BTreeSet, sync::Arc};

use nodekeep_api::ThirdPartyServiceSpec;
use nodekeep_fleet::{Key, Text};

pub(crate) use self::{
    converge::Write,
    groups::Reference,
    legacy::Legacy,
    object::{Content, Object},
    service::Service,
    slice::Slice,
    targets::Targets,
};
use self::{
    converge::{Draft, converge, creation, deletion},
    groups::group,
    packing::Packer,
};
use crate::{
    readiness::Admitted,
    world::{Resource, World},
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
    pub(crate) targets: &'a Targets,
    pub(crate) admitted: &'a [Admitted<'a>],
    pub(crate) domain: Option<Text>,
}

impl Plan {
    pub(crate) fn publish(
        world: &World,
        Publication { resource, spec, targets, admitted, domain }: Publication<'_>,
    ) -> Self {
        let existing =
            |name: &str| world.services.all.get(&Key::new(&resource.header.key.namespace, name)).map(Arc::as_ref);
        let own = |name: &String| Service::draft(name, spec, domain.as_deref(), existing(name));
        let own: Vec<_> = targets.own.iter().map(own).collect();
        let (mut packer, mut slices, mut legacy) =
            (Packer::new(&world.slices, resource, &targets.filled), Vec::new(), Vec::new());
        for name in &targets.filled {
            let face = Service::face(existing(name), own.iter().find(|draft| draft.name == *name), &spec.ports);
            let groups = group(admitted, &face, &resource.as_owner(), &resource.header.key.namespace);
            slices.extend(
                packer
                    .pack(name, &groups)
                    .into_iter()
                    .map(|(slice, content)| content.draft(slice, name, face.is_headless)),
            );
            let current = world.legacy.all.get(&Key::new(&resource.header.key.namespace, name)).map(Arc::as_ref);
            legacy
                .extend(spec.legacy_endpoints.then(|| Legacy::draft(name, &groups, &face, domain.as_deref(), current)));
        }
        let mut writes = converge(resource, &world.slices, slices);
        writes.extend(converge(resource, &world.legacy, legacy));
        match <[Draft<Service>; 1]>::try_from(own) {
            Ok([only]) if existing(&only.name).is_none() => {
                Self { first_service: Some(creation(resource, only)), writes }
            }
            own => {
                writes.extend(converge(resource, &world.services, own.map_or_else(|several| several, Vec::from)));
                Self { first_service: None, writes }
            }
        }
    }

    /// Takes back our endpoints, from under a Service that is not ours to fill.
    pub(crate) fn withdraw(world: &World, resource: &Resource) -> Self {
        let of_predecessor = world.services.of(&resource.header.key).filter(|service| !service.belongs_to(resource));
        let endpoints = converge(resource, &world.slices, []).into_iter().chain(converge(resource, &world.legacy, []));
        Self {
            first_service: None,
            writes: endpoints.chain(of_predecessor.filter_map(|service| deletion(service))).collect(),
        }
    }

    /// Deletes these slices, and the Endpoints that hold the same addresses.
    pub(crate) fn expel<'a>(world: &World, slices: impl Iterator<Item = &'a Object<Slice>> + Clone) -> Self {
        let service = |slice: &Object<Slice>| {
            Some(Key::new(&slice.header.key.namespace, slice.header.labels.value(slice::SERVICE_NAME)?))
        };
        let services: BTreeSet<_> = slices.clone().filter_map(service).collect();
        let legacy = services.iter().filter_map(|service| deletion(world.legacy.all.get(service)?));
        Self { first_service: None, writes: legacy.chain(slices.filter_map(deletion)).collect() }
    }

    pub(crate) fn and(mut self, more: Self) -> Self {
        self.writes.extend(more.writes);
        self
    }

    /// Deletes all that was made for a resource that is gone, unless it was orphaned on purpose.
    pub(crate) fn remove(world: &World, resource: &Key) -> Self {
        let slices =
            world.slices.of(resource).filter(|slice| slice.header.owner.is_some()).map(|slice| deletion(slice));
        let legacy = world.legacy.of(resource).map(|legacy| deletion(legacy));
        let services = world.services.of(resource).map(|service| deletion(service));
        Self { first_service: None, writes: slices.chain(legacy).chain(services).flatten().collect() }
    }
}

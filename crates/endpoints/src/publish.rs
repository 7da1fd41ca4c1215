//! The objects that we make for a ThirdPartyService, and the writes that bring them up to date.

mod groups;
mod legacy;
mod object;
mod service;
mod slice;

use std::collections::BTreeMap;

use nodekeep_api::ThirdPartyServiceSpec;
use nodekeep_client::{Header, Kind};
use nodekeep_fleet::Key;
use serde::Serialize;
use serde_json::{Value, json};

pub(crate) use self::{
    groups::Admitted,
    legacy::Legacy,
    object::{Content, Object},
    service::Service,
    slice::Slice,
};
use self::{groups::group, object::MANAGER};
use crate::world::{Owned, Resource, World, service_name};

/// One write.
pub(crate) enum Write {
    Create { kind: Kind, name: String, body: Value },
    Patch { kind: Kind, header: Header, body: Value },
    Delete { kind: Kind, header: Header },
}

/// The writes for one resource.
#[derive(Default)]
pub(crate) struct Plan {
    /// The others wait for this one, since its name may turn out to be taken.
    pub(crate) first_service: Option<Write>,
    pub(crate) writes: Vec<Write>,
}

/// The Service that a resource fills now, and why it cannot have the one that it names.
///
/// After a rename that is the old Service, until the new one exists: a typo must not cost clients their cluster IP.
pub(crate) fn filled_service<'a>(world: &'a World, resource: &Resource) -> (Option<&'a str>, Option<String>) {
    let named = world.services.all.get(&Key::new(&resource.header.key.namespace, service_name(resource)));
    let mut candidates = named.into_iter().chain(world.services.of(&resource.header.key));
    let filled = candidates.find(|service| service.conflict(resource).is_none());
    (filled.map(|service| &*service.header.key.name), named.and_then(|service| service.conflict(resource)))
}

impl Plan {
    pub(crate) fn publish(
        world: &World,
        resource: &Resource,
        spec: &ThirdPartyServiceSpec,
        admitted: &[Admitted<'_>],
    ) -> Self {
        let ((filled, conflict), named) = (filled_service(world, resource), service_name(resource));
        let target = Target { resource, service: filled.unwrap_or(named) };
        let groups = group(admitted);
        let mut writes = target.converge(&world.slices, slice::pack(&groups, &world.slices, resource));
        writes.extend(
            target
                .converge(&world.legacy, spec.legacy_endpoints.then(|| (target.service.into(), Legacy::new(&groups)))),
        );

        let service = |name: &str| (name.to_owned(), Service::new(&spec.ports));
        let Some(filled) = filled else { return Self { first_service: Some(target.creation(service(named))), writes } };
        let next = (filled != named && conflict.is_none()).then(|| service(named));
        writes.extend(target.converge(&world.services, [service(filled)].into_iter().chain(next)));
        Self { first_service: None, writes }
    }

    /// Takes back our endpoints, from under a Service that is not ours to fill.
    pub(crate) fn withdraw(world: &World, resource: &Resource) -> Self {
        let target = Target { resource, service: service_name(resource) };
        let of_predecessor = world.services.of(&resource.header.key).filter(|service| !service.belongs_to(resource));
        let endpoints = target.converge(&world.slices, []).into_iter().chain(target.converge(&world.legacy, []));
        Self {
            first_service: None,
            writes: endpoints.chain(of_predecessor.filter_map(|service| deletion(service))).collect(),
        }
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

/// Whose objects are written, and for which Service.
struct Target<'a> {
    resource: &'a Resource,
    service: &'a str,
}

impl Target<'_> {
    /// Makes or mends what is wanted, and only then deletes the rest.
    fn converge<C: Content>(&self, existing: &Owned<C>, wanted: impl IntoIterator<Item = (String, C)>) -> Vec<Write> {
        let owned = existing.of(&self.resource.header.key);
        let owned = owned.filter(|object| object.header.owner.is_some() || object.belongs_to(self.resource));
        let mut unwanted: BTreeMap<_, _> = owned.map(|object| (&*object.header.key.name, object)).collect();
        let write = |(name, content): (String, C)| match unwanted.remove(name.as_str()) {
            Some(object) if object.belongs_to(self.resource) => self.repair(object, content),
            Some(of_predecessor) => deletion(of_predecessor),
            None => Some(self.creation((name, content))),
        };
        let mut writes: Vec<_> = wanted.into_iter().filter_map(write).collect();
        writes.extend(unwanted.into_values().filter_map(|object| deletion(object)));
        writes
    }

    fn labels<C: Content>(&self) -> BTreeMap<&str, Option<&str>> {
        C::labels(self.service).into_iter().chain([(C::MANAGED_BY, Some(MANAGER))]).collect()
    }

    fn creation<C: Content>(&self, (name, content): (String, C)) -> Write {
        let mut labels = self.labels::<C>();
        labels.retain(|_, value| value.is_some());
        let metadata = json!({"name": name, "labels": labels, "ownerReferences": [self.resource.as_owner()]});
        Write::Create { kind: C::kind(), name, body: json!(Body { metadata, content }) }
    }

    fn repair<C: Content>(&self, Object { header, content: existing }: &Object<C>, mut content: C) -> Option<Write> {
        content.inherit(existing);
        let labels = self.labels::<C>();
        if content == *existing
            && header.owner.is_some()
            && labels.iter().all(|(key, value)| header.labels.value(key) == *value)
        {
            return None;
        }
        let owners = header.owner.is_none().then(|| ("ownerReferences", json!([self.resource.as_owner()])));
        let metadata = [("labels", json!(labels))].into_iter().chain(owners).collect();
        Some(Write::Patch { kind: C::kind(), header: header.clone(), body: json!(Body { metadata, content }) })
    }
}

#[derive(Serialize)]
struct Body<C> {
    metadata: Value,
    #[serde(flatten)]
    content: C,
}

fn deletion<C: Content>(object: &Object<C>) -> Option<Write> {
    (!object.header.terminating).then(|| Write::Delete { kind: C::kind(), header: object.header.clone() })
}

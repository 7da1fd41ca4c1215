//! The objects that we make for a ThirdPartyService, and the writes that bring them up to date.

mod groups;
mod legacy;
mod object;
mod service;
mod slice;

use std::{collections::BTreeMap, sync::Arc};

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

/// The writes for one resource. The others wait for a Service that is being created, since its name may be taken.
#[derive(Default)]
pub(crate) struct Plan {
    pub(crate) new_service: Option<Write>,
    pub(crate) writes: Vec<Write>,
}

impl Plan {
    pub(crate) fn publish(
        world: &World,
        resource: &Resource,
        spec: &ThirdPartyServiceSpec,
        admitted: &[Admitted<'_>],
    ) -> Self {
        let (name, groups) = (service_name(resource), group(admitted));
        let mut plan = Self::default();
        plan.converge(&world.slices, resource, slice::pack(&groups, &world.slices, resource));
        plan.converge(&world.legacy, resource, spec.legacy_endpoints.then(|| (name.into(), Legacy::new(&groups))));
        let first_of_service = plan.writes.len();
        plan.converge(&world.services, resource, [(name.into(), Service::new(&spec.ports))]);
        if matches!(plan.writes.get(first_of_service), Some(Write::Create { .. })) {
            plan.new_service = Some(plan.writes.remove(first_of_service));
        }
        plan
    }

    /// Takes back our endpoints, from under a Service that is not ours to fill.
    pub(crate) fn withdraw(world: &World, resource: &Resource) -> Self {
        let mut plan = Self::default();
        plan.converge(&world.slices, resource, []);
        plan.converge(&world.legacy, resource, []);
        let unwanted = |service: &&Arc<Object<Service>>| {
            *service.header.key.name != *service_name(resource) || !is_ours(&service.header, resource)
        };
        plan.writes
            .extend(world.services.of(&resource.header.key).filter(unwanted).filter_map(|service| deletion(service)));
        plan
    }

    /// Deletes all that was made for a resource that is gone.
    pub(crate) fn remove(world: &World, resource: &Key) -> Self {
        let slices = world.slices.of(resource).map(|slice| deletion(slice));
        let legacy = world.legacy.of(resource).map(|legacy| deletion(legacy));
        let services = world.services.of(resource).map(|service| deletion(service));
        Self { new_service: None, writes: slices.chain(legacy).chain(services).flatten().collect() }
    }

    /// Makes or mends what is wanted, and only then deletes the rest.
    fn converge<C: Content>(
        &mut self,
        existing: &Owned<C>,
        resource: &Resource,
        wanted: impl IntoIterator<Item = (String, C)>,
    ) {
        let owned = existing.of(&resource.header.key);
        let mut unwanted: BTreeMap<_, _> = owned.map(|object| (&*object.header.key.name, object)).collect();
        let mut labels = C::labels(service_name(resource));
        labels.push((C::MANAGED_BY, MANAGER));
        for (name, content) in wanted {
            let body = |metadata: Value| json!(Body { metadata, content: &content });
            let label_map = || BTreeMap::from_iter(labels.iter().copied());
            match unwanted.remove(name.as_str()) {
                Some(object) if !is_ours(&object.header, resource) => self.writes.extend(deletion(object)),
                Some(object) => {
                    let labelled = labels.iter().all(|(key, value)| object.header.labels.value(key) == Some(value));
                    if !(labelled && object.content.satisfies(&content)) {
                        let (header, body) = (object.header.clone(), body(json!({"labels": label_map()})));
                        self.writes.push(Write::Patch { kind: C::kind(), header, body });
                    }
                }
                None => {
                    let body =
                        body(json!({"name": name, "labels": label_map(), "ownerReferences": [resource.as_owner()]}));
                    self.writes.push(Write::Create { kind: C::kind(), name, body });
                }
            }
        }
        self.writes.extend(unwanted.into_values().filter_map(|object| deletion(object)));
    }
}

#[derive(Serialize)]
struct Body<'a, C> {
    metadata: Value,
    #[serde(flatten)]
    content: &'a C,
}

fn deletion<C: Content>(object: &Object<C>) -> Option<Write> {
    (!object.header.terminating).then(|| Write::Delete { kind: C::kind(), header: object.header.clone() })
}

/// Whether this very resource controls the object, and not an earlier one of its name.
pub(crate) fn is_ours(header: &Header, resource: &Resource) -> bool {
    header.owner.as_ref().is_some_and(|owner| *owner.uid == *resource.header.uid)
}

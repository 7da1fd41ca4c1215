//! The writes that bring the objects of one resource up to date.

use std::collections::BTreeSet;

use nodekeep_fleet::Key;

use super::{
    converge::{Write, converge, creation, deletion},
    groups::group_by_ports,
    legacy::desired_endpoints,
    packing::Packer,
    service::{ServiceLayout, desired_service},
};
use crate::{
    cache::{Cache, resource::Resource, slice::SERVICE_NAME},
    decision::{
        idle::IdleSlices,
        outcome::{Action, Publication},
    },
};

/// The writes for one resource.
#[derive(Default)]
pub(crate) struct Plan {
    /// The creation of the resource's first Service. The other writes are sent only if this one succeeds, because the
    /// Service's name may turn out to be taken.
    pub(crate) first_service: Option<Write>,
    pub(crate) writes: Vec<Write>,
}

impl Plan {
    /// Plans the writes that carry out `action`.
    pub(crate) fn new(cache: &Cache, resource: &Resource, action: &Action<'_>) -> Self {
        match action {
            Action::Publish(publication) => Self::publish(cache, resource, publication),
            Action::Withdraw => Self::withdraw(cache, resource),
            Action::LeaveUnchanged => Self::default(),
        }
    }

    /// Plans the deletion of everything that was created for a deleted resource, unless it was orphaned on purpose.
    pub(crate) fn delete_owned(cache: &Cache, resource: &Key) -> Self {
        let slices = cache.slices.owned_by(resource).filter(|slice| slice.header.owner.is_some());
        let mut writes: Vec<_> = slices.filter_map(|slice| deletion(slice)).collect();
        writes.extend(cache.legacy.owned_by(resource).filter_map(|endpoints| deletion(endpoints)));
        writes.extend(cache.services.owned_by(resource).filter_map(|service| deletion(service)));
        Self { first_service: None, writes }
    }

    /// Adds the deletion of the idle slices that hold a denied address, and of the Endpoints objects of their
    /// Services, which hold the same addresses.
    pub(crate) fn delete_denied(&mut self, cache: &Cache, idle: &IdleSlices<'_>) {
        let mut services = BTreeSet::new();
        for slice in &idle.denied {
            if let Some(name) = slice.header.labels.value(SERVICE_NAME) {
                services.insert(Key::new(&slice.header.key.namespace, name));
            }
        }
        self.writes.extend(services.iter().filter_map(|service| deletion(cache.legacy.all.get(service)?)));
        self.writes.extend(idle.denied.iter().filter_map(|slice| deletion(slice)));
    }

    fn publish(cache: &Cache, resource: &Resource, publication: &Publication<'_>) -> Self {
        let Publication { spec, services, endpoints, domain } = publication;
        let namespace = &resource.header.key.namespace;
        let domain = domain.as_deref();
        let existing = |name: &str| cache.services.get(namespace, name);
        let mut owned: Vec<_> =
            services.owned.iter().map(|name| desired_service(name, spec, domain, existing(name))).collect();

        let mut packer = Packer::new(cache, resource, &services.filled);
        let mut slices = Vec::new();
        let mut legacy = Vec::new();
        for name in &services.filled {
            let desired = owned.iter().find(|service| service.name == *name);
            let layout = ServiceLayout::new(existing(name), desired, &spec.ports);
            let groups = group_by_ports(endpoints, &layout, resource);
            for (slice_name, slice) in packer.pack(name, &groups) {
                slices.push(slice.into_desired(slice_name, name, layout.is_headless));
            }
            if spec.legacy_endpoints {
                legacy.push(desired_endpoints(name, &groups, &layout, domain, cache.legacy.get(namespace, name)));
            }
        }

        let mut writes = converge(resource, &cache.slices, slices);
        writes.extend(converge(resource, &cache.legacy, legacy));
        let is_first_service = matches!(owned.as_slice(), [only] if existing(&only.name).is_none());
        if is_first_service {
            return Self { first_service: owned.pop().map(|service| creation(resource, service)), writes };
        }
        writes.extend(converge(resource, &cache.services, owned));
        Self { first_service: None, writes }
    }

    /// Deletes the resource's slices and Endpoints, and any Service left by an earlier resource of the same name.
    fn withdraw(cache: &Cache, resource: &Resource) -> Self {
        let mut writes = converge(resource, &cache.slices, []);
        writes.extend(converge(resource, &cache.legacy, []));
        let left_over = cache.services.owned_by(&resource.header.key).filter(|service| !service.belongs_to(resource));
        writes.extend(left_over.filter_map(|service| deletion(service)));
        Self { first_service: None, writes }
    }
}

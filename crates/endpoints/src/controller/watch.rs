//! Watches the cluster, keeps the cache and the guard up to date, and queues the resources that a change affects.

use std::sync::Arc;

use ipnet::IpNet;
use nodekeep_api::marks;
use nodekeep_client::Feed;
use nodekeep_fleet::{Entry, Key, Store, Text, Update};

use super::state::Controller;
use crate::{
    cache::{
        Cache, RangeOwners,
        foreign::WireForeignSlice,
        legacy::LegacyEndpoints,
        object::{Content, Object},
        resource::{Resource, service_name},
        service::Service,
        slice::Slice,
    },
    guard::{
        denial::{Denial, OwnedRanges},
        wire,
    },
};

/// Starts every watch. An empty `namespace` means all namespaces.
pub(super) fn start(controller: &Arc<Controller>, namespace: &str) {
    let cluster = &controller.shell.cluster;
    Feed::<Resource>::new(cluster).in_namespace(namespace).spawn_for(controller, resource_changed);
    // Services are watched in every namespace, because their addresses are denied and because they can be sources.
    Feed::<Object<Service>>::new(cluster).spawn_for(controller, service_changed);

    let slices = Feed::<Object<Slice>>::new(cluster).in_namespace(namespace).labelled(&Slice::selector());
    slices.spawn_for(controller, |controller, update| {
        controller.cache.lock().slices.update(update, |owner| controller.enqueue(owner), |_, _| ());
    });
    let foreign = Feed::<WireForeignSlice>::new(cluster).in_namespace(namespace).reported_as("ForeignEndpointSlice");
    foreign.labelled(&WireForeignSlice::selector()).spawn_for(controller, foreign_slice_changed);
    let legacy = Feed::<Object<LegacyEndpoints>>::new(cluster).in_namespace(namespace);
    legacy.labelled(&LegacyEndpoints::selector()).spawn_for(controller, |controller, update| {
        controller.cache.lock().legacy.update(update, |owner| controller.enqueue(owner), |_, _| ());
    });

    Feed::<wire::Node>::new(cluster).spawn_for(controller, |controller, update| {
        range_owner_changed(controller, |owners| &mut owners.nodes, update);
    });
    Feed::<wire::Pod>::new(cluster).spawn_for(controller, |controller, update| {
        range_owner_changed(controller, |owners| &mut owners.pods, update);
    });
    Feed::<wire::ServiceCidr>::new(cluster).optional().spawn_for(controller, |controller, update| {
        range_owner_changed(controller, |owners| &mut owners.service_cidrs, update);
    });
}

fn resource_changed(controller: &Controller, update: Update<'_, Resource>) {
    controller.cache.lock().resources.update(update, |old, new| {
        if let Some(resource) = new.or(old) {
            controller.enqueue(&resource.header.key);
        }
    });
}

fn service_changed(controller: &Controller, update: Update<'_, Object<Service>>) {
    let Cache { services, resources, .. } = &mut *controller.cache.lock();
    let changed = |old: Option<&Object<Service>>, new: Option<&Object<Service>>| {
        // Kubernetes has no ServiceCIDRs before 1.33. The cluster IPs are then all that is known of the Service range.
        let [before, after] = [old, new].map(|service| service.map(|service| service.content.ranges()));
        replace_ranges(controller, &before.unwrap_or_default(), &after.unwrap_or_default());
        for service in [old, new].into_iter().flatten() {
            enqueue_users_of(controller, resources, service);
        }
    };
    services.update(update, |owner| controller.enqueue(owner), changed);
}

fn foreign_slice_changed(controller: &Controller, update: Update<'_, Entry<Option<Text>>>) {
    let Cache { foreign_slices, services, resources, .. } = &mut *controller.cache.lock();
    foreign_slices.update(update, |service| {
        // Most slices belong to a Service with a selector, which no resource fills.
        if let Some(service) = services.all.get(service)
            && service.content.spec.selector.is_empty()
        {
            enqueue_users_of(controller, resources, service);
        }
    });
}

/// Queues the resources that want the Service's name, that are asked to fill the Service, or that may import it.
fn enqueue_users_of(controller: &Controller, resources: &Store<Resource>, service: &Object<Service>) {
    let Key { namespace, name } = &service.header.key;
    let fill_from = service.header.annotations.value(marks::FILL_FROM);
    for resource in resources.in_namespace(namespace) {
        if service_name(resource) == &**name || fill_from == Some(&resource.header.key.name) {
            controller.enqueue(&resource.header.key);
        }
    }
    if service.header.annotations.value(marks::EXPORT_TO).is_none() {
        return;
    }
    for resource in resources.iter() {
        if let Ok(spec) = &resource.spec
            && let Some(source) = &spec.endpoint_source.kubernetes_service
            && *source.name == **name
        {
            controller.enqueue(&resource.header.key);
        }
    }
}

fn range_owner_changed(
    controller: &Controller,
    store: fn(&mut RangeOwners) -> &mut Store<OwnedRanges>,
    update: Update<'_, OwnedRanges>,
) {
    store(&mut controller.cache.lock().range_owners).update(update, |old, new| {
        let [before, after] = [old, new].map(|owner| owner.map(|owner| &*owner.ranges).unwrap_or_default());
        replace_ranges(controller, before, after);
    });
}

/// Updates the guard, and queues the resources that have an address in a range that was added or removed.
fn replace_ranges(controller: &Controller, before: &[(IpNet, Denial)], after: &[(IpNet, Denial)]) {
    let workers = controller.workers.lock();
    controller.context.guard.lock().replace_ranges(before, after, |range| {
        for resource in workers.resources_with_address_in(range) {
            controller.enqueue(resource);
        }
    });
}

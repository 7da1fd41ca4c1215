//! The cached copies of the objects that the controller watches.

pub(crate) mod foreign;
pub(crate) mod legacy;
pub(crate) mod object;
pub(crate) mod owned;
pub(crate) mod port;
pub(crate) mod resource;
pub(crate) mod service;
pub(crate) mod slice;

use std::sync::Arc;

use nodekeep_fleet::Store;

use self::{
    foreign::ForeignSlices, legacy::LegacyEndpoints, object::Object, owned::OwnedStore, resource::Resource,
    service::Service, slice::Slice,
};
use crate::guard::denial::OwnedRanges;

/// Everything that the controller knows about the cluster.
#[derive(Default)]
pub(crate) struct Cache {
    pub(crate) resources: Store<Resource>,
    /// Every Service of the cluster.
    pub(crate) services: OwnedStore<Service>,
    /// The EndpointSlices that have this controller's `managed-by` label.
    pub(crate) slices: OwnedStore<Slice>,
    pub(crate) foreign_slices: ForeignSlices,
    /// The Endpoints objects that have this controller's `managed-by` label.
    pub(crate) legacy: OwnedStore<LegacyEndpoints>,
    pub(crate) range_owners: RangeOwners,
}

/// The objects whose addresses the guard denies.
#[derive(Default)]
pub(crate) struct RangeOwners {
    pub(crate) nodes: Store<OwnedRanges>,
    pub(crate) pods: Store<OwnedRanges>,
    pub(crate) service_cidrs: Store<OwnedRanges>,
}

impl Cache {
    /// Returns the slices that were created for this resource, and not for an earlier resource of the same name.
    pub(crate) fn slices_of(&self, resource: &Resource) -> impl Iterator<Item = &Arc<Object<Slice>>> {
        self.slices.owned_by(&resource.header.key).filter(|slice| slice.belongs_to(resource))
    }
}

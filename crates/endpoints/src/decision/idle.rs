//! Applies the address policy to idle slices, which are the slices that the controller no longer updates.
//!
//! A slice is idle if it is an orphan, or if its resource has an invalid spec or is being deleted. An idle slice is
//! left as it is until it holds a denied address, and then it is deleted. Without that rule, a user could bypass the
//! address policy by freezing a slice.

use std::net::IpAddr;

use nodekeep_fleet::Key;

use super::snapshot::Snapshot;
use crate::cache::{object::Object, resource::Resource, slice::Slice};

/// The idle slices that were created under one resource name.
#[derive(Default)]
pub(crate) struct IdleSlices<'a> {
    /// The addresses in all of the idle slices. They must be checked again when the denied ranges change.
    pub(crate) addresses: Vec<IpAddr>,
    /// The idle slices that hold a denied address.
    pub(crate) denied: Vec<&'a Object<Slice>>,
}

impl<'a> IdleSlices<'a> {
    /// Treats every slice of the resource as idle.
    pub(crate) fn all(snapshot: &Snapshot<'a>, key: &Key) -> Self {
        Self::find(snapshot, key, |_| true)
    }

    /// Treats as idle the slices that have no owner reference and were not created for the `current` resource.
    pub(crate) fn orphans(snapshot: &Snapshot<'a>, key: &Key, current: Option<&Resource>) -> Self {
        Self::find(snapshot, key, |slice| {
            slice.header.owner.is_none() && !current.is_some_and(|resource| slice.belongs_to(resource))
        })
    }

    fn find(snapshot: &Snapshot<'a>, key: &Key, is_idle: impl Fn(&Object<Slice>) -> bool) -> Self {
        let mut idle = Self::default();
        for slice in snapshot.cache.slices.owned_by(key).filter(|slice| is_idle(slice)) {
            idle.addresses.extend(slice.content.addresses());
            if slice.content.addresses().any(|ip| snapshot.guard.check(ip, None).is_err()) {
                idle.denied.push(slice);
            }
        }
        idle
    }
}

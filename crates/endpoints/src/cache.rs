//! All that the controller knows of the cluster.

pub(crate) mod object;

use std::{collections::BTreeSet, sync::Arc};

use nodekeep_api::ThirdPartyService;
use nodekeep_client::Custom;
use nodekeep_fleet::{Key, Store, Update};

use crate::{
    controller::worker::Workers,
    guard::OwnedRanges,
    publish::{Content, LegacyEndpoints, Object, Service, Slice},
};

pub(crate) type Resource = Custom<ThirdPartyService>;

#[derive(Default)]
pub(crate) struct Cache {
    pub(crate) resources: Store<Resource>,
    pub(crate) services: OwnedStore<Service>,
    pub(crate) slices: OwnedStore<Slice>,
    pub(crate) legacy: OwnedStore<LegacyEndpoints>,
    pub(crate) range_owners: RangeOwners,
    pub(crate) workers: Workers,
}

/// The objects behind the guard's ranges.
#[derive(Default)]
pub(crate) struct RangeOwners {
    pub(crate) nodes: Store<OwnedRanges>,
    pub(crate) pods: Store<OwnedRanges>,
    pub(crate) service_cidrs: Store<OwnedRanges>,
}

/// The name of the Service that a resource asks for.
pub(crate) fn service_name(resource: &Resource) -> &str {
    let named = resource.spec.as_ref().ok().and_then(|spec| spec.service.as_ref()?.name.as_deref());
    named.unwrap_or(&resource.header.key.name)
}

/// A store that also finds objects by their ThirdPartyService.
#[derive(Default)]
pub(crate) struct OwnedStore<C: Content> {
    pub(crate) all: Store<Object<C>>,
    by_owner: BTreeSet<(Key, Key)>,
}

impl<C: Content> OwnedStore<C> {
    pub(crate) fn of(&self, owner: &Key) -> impl Iterator<Item = &Arc<Object<C>>> {
        let from_first = self.by_owner.range((owner.clone(), Key::cluster(""))..);
        from_first.take_while(move |(other, _)| other == owner).filter_map(|(_, key)| self.all.get(key))
    }

    pub(crate) fn owners(&self) -> impl Iterator<Item = &Key> {
        self.by_owner.iter().map(|(owner, _)| owner)
    }

    /// Applies an update, tells `revisit` of the owners that it concerns, and `changed` of the old and new objects.
    pub(crate) fn update(
        &mut self,
        update: Update<'_, Object<C>>,
        revisit: impl Fn(&Key),
        mut changed: impl FnMut(Option<&Object<C>>, Option<&Object<C>>),
    ) {
        let link = |object: Option<&Object<C>>| Some((object?.owner_key()?, object?.header.key.clone()));
        self.all.update(update, |old, new| {
            if let Some(link) = link(old) {
                revisit(&link.0);
                self.by_owner.remove(&link);
            }
            if let Some(link) = link(new) {
                revisit(&link.0);
                self.by_owner.insert(link);
            }
            changed(old, new);
        });
    }
}

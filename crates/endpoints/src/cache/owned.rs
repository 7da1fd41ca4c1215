//! A store of objects that is also indexed by the ThirdPartyService that owns them.

use std::{collections::BTreeSet, sync::Arc};

use nodekeep_fleet::{Key, Store, Update};

use super::object::{Content, Object};

#[derive(Default)]
pub(crate) struct OwnedStore<C: Content> {
    pub(crate) all: Store<Object<C>>,
    /// Pairs of the owner's key and the object's key.
    by_owner: BTreeSet<(Key, Key)>,
}

impl<C: Content> OwnedStore<C> {
    pub(crate) fn get(&self, namespace: &str, name: &str) -> Option<&Object<C>> {
        self.all.get(&Key::new(namespace, name)).map(Arc::as_ref)
    }

    /// Returns the objects of the resource with this key, including those of an earlier resource of the same name.
    pub(crate) fn owned_by(&self, owner: &Key) -> impl Iterator<Item = &Arc<Object<C>>> {
        let from_first = self.by_owner.range((owner.clone(), Key::cluster(""))..);
        from_first.take_while(move |(other, _)| other == owner).filter_map(|(_, key)| self.all.get(key))
    }

    pub(crate) fn owners(&self) -> impl Iterator<Item = &Key> {
        self.by_owner.iter().map(|(owner, _)| owner)
    }

    /// Applies a watch update. For each object that changed, calls `enqueue` with its old and new owner, and `changed`
    /// with the old and new object.
    pub(crate) fn update(
        &mut self,
        update: Update<'_, Object<C>>,
        enqueue: impl Fn(&Key),
        mut changed: impl FnMut(Option<&Object<C>>, Option<&Object<C>>),
    ) {
        let index_entry = |object: &Object<C>| Some((object.owner_key()?, object.header.key.clone()));
        self.all.update(update, |old, new| {
            if let Some(entry) = old.and_then(index_entry) {
                enqueue(&entry.0);
                self.by_owner.remove(&entry);
            }
            if let Some(entry) = new.and_then(index_entry) {
                enqueue(&entry.0);
                self.by_owner.insert(entry);
            }
            changed(old, new);
        });
    }
}

//! A simple cache for the objects of one kind, looked up by namespace and name.

use std::{borrow::Borrow, cmp::Ordering, collections::BTreeSet, sync::Arc};

use crate::{Key, Update};

/// A record that knows its namespace and name.
pub trait Keyed {
    /// The record's namespace and name.
    fn key(&self) -> &Key;
}

/// The records of one kind, sorted by key.
pub struct Store<R>(BTreeSet<ByKey<R>>);

/// A record that is ordered by its key, so that the set need not store the key separately.
struct ByKey<R>(Arc<R>);

impl<R: Keyed> Borrow<Key> for ByKey<R> {
    fn borrow(&self) -> &Key {
        self.0.key()
    }
}

impl<R: Keyed> Ord for ByKey<R> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.key().cmp(other.0.key())
    }
}

impl<R: Keyed> PartialOrd for ByKey<R> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<R: Keyed> PartialEq for ByKey<R> {
    fn eq(&self, other: &Self) -> bool {
        self.0.key() == other.0.key()
    }
}

impl<R: Keyed> Eq for ByKey<R> {}

impl<R> Clone for ByKey<R> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<R> Clone for Store<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<R> Default for Store<R> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<R: Keyed + PartialEq> Store<R> {
    /// Returns the record with this key.
    pub fn get(&self, key: &Key) -> Option<&Arc<R>> {
        self.0.get(key).map(|record| &record.0)
    }

    /// Returns every record, sorted by key.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<R>> {
        self.0.iter().map(|record| &record.0)
    }

    /// Returns the records of one namespace, sorted by name.
    pub fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &Arc<R>> {
        let first = Key::new(namespace, "");
        let from_first = self.0.range::<Key, _>(first.clone()..).map(|record| &record.0);
        from_first.take_while(move |record| record.key().namespace == first.namespace)
    }

    /// Applies an update, and calls `changed` with the old and the new version of each record that changed. An object
    /// that can no longer be decoded keeps its last record.
    pub fn update(&mut self, update: Update<'_, R>, mut changed: impl FnMut(Option<&R>, Option<&R>)) {
        match update {
            Update::Put(record) if self.get(record.key()).is_some_and(|known| **known == record) => {}
            Update::Put(record) => {
                let record = Arc::new(record);
                let old = self.0.replace(ByKey(Arc::clone(&record)));
                changed(old.as_ref().map(|old| &*old.0), Some(&record));
            }
            Update::SetAside(_) => {}
            Update::Remove(key) => {
                if let Some(ByKey(record)) = self.0.take(&Key::from(key)) {
                    changed(Some(&record), None);
                }
            }
            Update::KeepOnly(listed) => {
                for ByKey(record) in self.0.extract_if(.., |record| !listed(record.0.key().borrowed())) {
                    changed(Some(&record), None);
                }
            }
        }
    }
}

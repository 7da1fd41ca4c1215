//! A cache of one kind that needs no index.

use std::{collections::BTreeMap, sync::Arc};

use crate::{Key, Update};

/// A record that knows its namespace and name.
pub trait Keyed {
    /// Them.
    fn key(&self) -> &Key;
}

/// The records of one kind, sorted by key.
pub struct Store<R>(BTreeMap<Key, Arc<R>>);

impl<R> Default for Store<R> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<R: Keyed + PartialEq> Store<R> {
    /// The record at `key`.
    pub fn get(&self, key: &Key) -> Option<&Arc<R>> {
        self.0.get(key)
    }

    /// Every record.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<R>> {
        self.0.values()
    }

    /// The records of one namespace.
    pub fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &Arc<R>> {
        let first = Key::new(namespace, "");
        let from_first = self.0.range(first.clone()..);
        from_first.take_while(move |(key, _)| key.namespace == first.namespace).map(|(_, record)| record)
    }

    /// Applies an update, and calls `changed` with the old and new form of each record that it changed.
    /// An object that can no longer be read keeps its last record.
    pub fn update(&mut self, update: Update<'_, R>, mut changed: impl FnMut(Option<&R>, Option<&R>)) {
        match update {
            Update::Put(record) if self.0.get(record.key()).is_some_and(|known| **known == record) => {}
            Update::Put(record) => {
                let record = Arc::new(record);
                changed(self.0.insert(record.key().clone(), Arc::clone(&record)).as_deref(), Some(&record));
            }
            Update::SetAside(_) => {}
            Update::Remove(key) => {
                if let Some(record) = self.0.remove(&key.into()) {
                    changed(Some(&record), None);
                }
            }
            Update::KeepOnly(listed) => {
                for (_, record) in self.0.extract_if(.., |key, _| !listed(key.borrowed())) {
                    changed(Some(&record), None);
                }
            }
        }
    }
}

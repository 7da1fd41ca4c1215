//! Which objects a list held.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
};

use nodekeep_fleet::KeyRef;

/// Eight bytes for each key. The hash is keyed, so nobody can choose names that collide.
#[derive(Default)]
pub(super) struct ListedKeys {
    hasher: RandomState,
    hashes: HashSet<u64, foldhash::fast::RandomState>,
}

impl ListedKeys {
    pub(super) fn insert(&mut self, key: KeyRef<'_>) {
        self.hashes.insert(self.hasher.hash_one(key));
    }

    pub(super) fn contains(&self, key: KeyRef<'_>) -> bool {
        self.hashes.contains(&self.hasher.hash_one(key))
    }
}

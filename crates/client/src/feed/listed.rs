//! The set of objects that a list contained.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
};

use nodekeep_fleet::KeyRef;

/// A set of keys, stored as one eight-byte hash each. The hash has a random key, so nobody can choose names that
/// collide.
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

//! How a feed tells a cache what happened.

use std::fmt;

use crate::Text;

/// One step in keeping a cache of records equal to the cluster.
pub enum Update<'a, R> {
    /// The object is new or may have changed.
    Put(R),
    /// The object exists, but cannot be read.
    SetAside(Unreadable),
    /// The object is gone.
    Remove(KeyRef<'a>),
    /// A fresh list has ended. Every object for which this is false went while we were not watching.
    KeepOnly(&'a dyn Fn(KeyRef<'_>) -> bool),
}

/// An object that exists but could not be decoded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreadable {
    /// Which object.
    pub key: Key,
    /// For a pod, its node.
    pub node: Option<Text>,
    /// What was wrong with it.
    pub error: String,
}

/// The namespace and name of an object. The namespace of a cluster-scoped object is empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// Its namespace.
    pub namespace: Text,
    /// Its name.
    pub name: Box<str>,
}

/// A borrowed [`Key`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyRef<'a> {
    /// Its namespace.
    pub namespace: &'a str,
    /// Its name.
    pub name: &'a str,
}

impl Key {
    /// The key of a namespaced object.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The key of a cluster-scoped object.
    pub fn cluster(name: &str) -> Self {
        Self::new("", name)
    }

    /// Borrows it.
    pub fn borrowed(&self) -> KeyRef<'_> {
        KeyRef { namespace: &self.namespace, name: &self.name }
    }
}

impl From<KeyRef<'_>> for Key {
    fn from(key: KeyRef<'_>) -> Self {
        Self::new(key.namespace, key.name)
    }
}

impl fmt::Display for KeyRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() { f.write_str(self.name) } else { write!(f, "{}/{}", self.namespace, self.name) }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.borrowed().fmt(f)
    }
}

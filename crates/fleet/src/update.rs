//! The updates that a feed sends to a cache, and the keys that identify objects.

use std::fmt;

use crate::Text;

/// One change to a cache of records.
pub enum Update<'a, R> {
    /// The object is new or may have changed.
    Put(R),
    /// The object exists, but cannot be decoded.
    SetAside(Unreadable),
    /// The object has been deleted.
    Remove(KeyRef<'a>),
    /// A new list has finished. The function says whether the list contained a key. Every other cached object was
    /// deleted while the feed was not watching.
    KeepOnly(&'a dyn Fn(KeyRef<'_>) -> bool),
}

/// An object that exists but could not be decoded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreadable {
    /// The object's namespace and name.
    pub key: Key,
    /// If the object is a pod, the node that it is bound to.
    pub node: Option<Text>,
    /// The decoding error.
    pub error: String,
}

/// The namespace and name of an object. The namespace of a cluster-scoped object is empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// The object's namespace.
    pub namespace: Text,
    /// The object's name.
    pub name: Box<str>,
}

/// A borrowed [`Key`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyRef<'a> {
    /// The object's namespace.
    pub namespace: &'a str,
    /// The object's name.
    pub name: &'a str,
}

impl Key {
    /// Creates the key of a namespaced object.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// Creates the key of a cluster-scoped object.
    pub fn cluster(name: &str) -> Self {
        Self::new("", name)
    }

    /// Borrows the key as a [`KeyRef`].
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

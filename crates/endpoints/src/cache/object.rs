//! The records of Services, EndpointSlices and Endpoints.

use nodekeep_client::{Header, Kind, Wire, WireHeader};
use nodekeep_fleet::{Key, KeyRef, Keyed, Labels};
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};

use crate::cache::Resource;

pub(crate) const MANAGER: &str = "endpoints.nodekeep.dev";

/// The part of an object that is not metadata, as far as we set it.
pub(crate) trait Content: Serialize + DeserializeOwned + Default + PartialEq + Send + Sync + 'static {
    /// The label that says that we manage it.
    const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

    fn kind() -> Kind;

    /// Whether a patch can make the existing object this. Otherwise it is deleted, and made anew.
    fn can_replace(&self, _existing: &Self) -> bool {
        true
    }

    /// Takes over from the existing object what is not ours to set.
    fn inherit(&mut self, _existing: &Self) {}

    /// The name of the resource that an object was made for, and how its UID begins, if the object's name tells.
    fn maker(_name: &str) -> Option<(&str, &str)> {
        None
    }

    fn selector() -> String {
        format!("{}={MANAGER}", Self::MANAGED_BY)
    }
}

#[derive(PartialEq, Deserialize)]
#[serde(from = "WireObject<C>", bound = "")]
pub(crate) struct Object<C: Content> {
    pub(crate) header: Header,
    /// All of them, if it may be ours.
    pub(crate) annotations: Labels,
    pub(crate) content: C,
}

impl<C: Content> Object<C> {
    /// The key of its ThirdPartyService, which may be an earlier one of that name.
    pub(crate) fn owner_key(&self) -> Option<Key> {
        let name = match &self.header.owner {
            Some(owner) => Resource::kind().is(&owner.api_version, &owner.kind).then_some(owner.name.as_str()),
            None => C::maker(&self.header.key.name).map(|(name, _)| name),
        };
        Some(Key::new(&self.header.key.namespace, name?))
    }

    /// Whether it was made for this very resource, even if someone has removed its owner reference.
    pub(crate) fn belongs_to(&self, resource: &Resource) -> bool {
        match &self.header.owner {
            Some(owner) => *owner.uid == *resource.header.uid,
            None => C::maker(&self.header.key.name).is_some_and(|(_, uid)| resource.header.uid.starts_with(uid)),
        }
    }
}

#[derive(Deserialize)]
struct WireObject<C> {
    metadata: WireHeader,
    #[serde(flatten)]
    content: C,
}

impl<C: Content> From<WireObject<C>> for Object<C> {
    fn from(wire: WireObject<C>) -> Self {
        let is_foreign =
            wire.metadata.owner().is_none_or(|owner| !Resource::kind().is(&owner.api_version, &owner.kind))
                && C::maker(wire.metadata.identity().0.name).is_none();
        let annotations = if is_foreign { Labels::default() } else { wire.metadata.annotations().into() };
        Self { header: wire.metadata.into(), annotations, content: wire.content }
    }
}

impl<C: Content> Wire for Object<C> {
    type Record = Self;

    fn kind() -> Kind {
        C::kind()
    }

    fn identity(&self) -> (KeyRef<'_>, &str) {
        (self.header.key.borrowed(), &self.header.version)
    }

    fn into_record(self) -> Result<Self, String> {
        Ok(self)
    }
}

impl<C: Content> Keyed for Object<C> {
    fn key(&self) -> &Key {
        &self.header.key
    }
}

/// Reads a list that may be null, and keeps no spare room.
pub(crate) fn exact<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    Option::<Box<[T]>>::deserialize(deserializer).map(|list| list.unwrap_or_default().into_vec())
}

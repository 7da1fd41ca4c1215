//! What the cached forms of Services, EndpointSlices and Endpoints have in common.

use nodekeep_client::{Header, Kind, Owner, Wire, WireHeader};
use nodekeep_fleet::{Key, KeyRef, Keyed, Labels};
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};

use super::resource::Resource;

/// The value of the `managed-by` label on the objects that this controller creates.
pub(crate) const MANAGER: &str = "endpoints.nodekeep.dev";

/// The fields of an object, other than its metadata, that the controller reads or sets.
pub(crate) trait Content: Serialize + DeserializeOwned + Default + PartialEq + Send + Sync + 'static {
    /// The key of the label that marks an object as managed by this controller.
    const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

    fn kind() -> Kind;

    /// Returns whether a patch can turn the existing object into `self`. If not, the object is deleted and recreated.
    fn can_patch(&self, _existing: &Self) -> bool {
        true
    }

    /// Copies the fields that the controller does not own from the existing object, so that a patch preserves them.
    fn keep_unowned_fields(&mut self, _existing: &Self) {}

    /// Returns the resource that an object was created for, if objects of this kind have that in their name.
    fn owner_in_name(_name: &str) -> Option<OwnerInName<'_>> {
        None
    }

    /// Returns the label selector for the objects of this kind that the controller manages.
    fn selector() -> String {
        format!("{}={MANAGER}", Self::MANAGED_BY)
    }
}

/// The parts of an object's name that identify the resource that it was created for.
pub(crate) struct OwnerInName<'a> {
    pub(crate) name: &'a str,
    pub(crate) uid_prefix: &'a str,
}

#[derive(PartialEq, Deserialize)]
#[serde(from = "WireObject<C>", bound = "")]
pub(crate) struct Object<C: Content> {
    pub(crate) header: Header,
    /// All of the object's annotations. To save memory, this is empty if the object cannot belong to a resource.
    pub(crate) annotations: Labels,
    pub(crate) content: C,
}

impl<C: Content> Object<C> {
    /// Returns the key of the ThirdPartyService that owns the object. The owner may be an earlier resource of that name.
    pub(crate) fn owner_key(&self) -> Option<Key> {
        let name = match &self.header.owner {
            Some(owner) if is_resource(owner) => owner.name.as_str(),
            Some(_) => return None,
            None => C::owner_in_name(&self.header.key.name)?.name,
        };
        Some(Key::new(&self.header.key.namespace, name))
    }

    /// Returns whether the object was created for this resource, even if someone has removed its owner reference.
    pub(crate) fn belongs_to(&self, resource: &Resource) -> bool {
        let uid = &resource.header.uid;
        match &self.header.owner {
            Some(owner) => *owner.uid == **uid,
            None => C::owner_in_name(&self.header.key.name).is_some_and(|owner| uid.starts_with(owner.uid_prefix)),
        }
    }
}

fn is_resource(owner: &Owner) -> bool {
    Resource::kind().is(&owner.api_version, &owner.kind)
}

#[derive(Deserialize)]
struct WireObject<C> {
    metadata: WireHeader,
    #[serde(flatten)]
    content: C,
}

impl<C: Content> From<WireObject<C>> for Object<C> {
    fn from(wire: WireObject<C>) -> Self {
        let name = wire.metadata.identity().0.name;
        let may_be_managed = wire.metadata.owner().is_some_and(is_resource) || C::owner_in_name(name).is_some();
        let annotations = if may_be_managed { wire.metadata.annotations().into() } else { Labels::default() };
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

/// Deserializes a list that may be null into a `Vec` with no spare capacity.
pub(super) fn compact_list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    Option::<Box<[T]>>::deserialize(deserializer).map(|list| list.unwrap_or_default().into_vec())
}

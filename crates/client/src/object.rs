//! Records of the objects that we write to, our own custom resources among them.

use kube::core::object::{HasSpec, HasStatus};
use nodekeep_fleet::{Key, KeyRef, Keyed, Labels, Shared, wire};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::{Kind, Preconditions, Wire};

/// The metadata that a guarded write needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    /// Its namespace and name.
    pub key: Key,
    /// Its UID.
    pub uid: Box<str>,
    /// Its `resourceVersion`.
    pub version: Box<str>,
    /// Its `generation`.
    pub generation: i64,
    /// Whether it is being deleted.
    pub terminating: bool,
    /// Its labels.
    pub labels: Shared<Labels>,
    /// Those of its annotations that are in our own domain.
    pub annotations: Shared<Labels>,
    /// The object that controls it.
    pub owner: Option<Box<Owner>>,
}

impl Header {
    /// For a guarded write.
    pub fn seen(&self) -> Preconditions<'_> {
        Preconditions { key: self.key.borrowed(), uid: &self.uid, version: &self.version }
    }
}

/// An owner reference.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    /// The owner's `apiVersion`.
    pub api_version: String,
    /// Its kind.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
    /// Whether it controls the object.
    pub controller: bool,
}

/// The JSON that a [`Header`] is made from.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WireHeader {
    namespace: String,
    name: String,
    uid: String,
    resource_version: String,
    generation: i64,
    deletion_timestamp: Option<String>,
    #[serde(deserialize_with = "wire::pairs")]
    labels: Vec<wire::Pair>,
    #[serde(deserialize_with = "wire::pairs")]
    annotations: Vec<wire::Pair>,
    owner_references: Vec<Owner>,
}

impl WireHeader {
    /// All of them, of which a [`Header`] keeps only some.
    pub fn annotations(&self) -> &[wire::Pair] {
        &self.annotations
    }

    /// The object that controls it.
    pub fn owner(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller)
    }

    /// For [`Wire::identity`].
    pub fn identity(&self) -> (KeyRef<'_>, &str) {
        (KeyRef { namespace: &self.namespace, name: &self.name }, &self.resource_version)
    }
}

impl From<WireHeader> for Header {
    fn from(mut wire: WireHeader) -> Self {
        wire.annotations.retain(|annotation| annotation.key.starts_with("nodekeep.dev/"));
        Self {
            key: Key::new(&wire.namespace, &wire.name),
            uid: wire.uid.into(),
            version: wire.resource_version.into(),
            generation: wire.generation,
            terminating: wire.deletion_timestamp.is_some(),
            labels: Shared::new(wire.labels.as_slice().into()),
            annotations: Shared::new(wire.annotations.as_slice().into()),
            owner: wire.owner_references.into_iter().find(|owner| owner.controller).map(Box::new),
        }
    }
}

/// A custom resource with a spec and a status.
pub trait CustomKind:
    kube::Resource<DynamicType = ()>
    + HasSpec<Spec: DeserializeOwned + PartialEq + Send + Sync>
    + HasStatus<Status: Serialize + DeserializeOwned + Default + PartialEq + Send + Sync>
    + 'static
{
}

impl<K> CustomKind for K where
    K: kube::Resource<DynamicType = ()>
        + HasSpec<Spec: DeserializeOwned + PartialEq + Send + Sync>
        + HasStatus<Status: Serialize + DeserializeOwned + Default + PartialEq + Send + Sync>
        + 'static
{
}

/// A custom resource. One whose spec cannot be decoded is still known, so that its status can say what is wrong.
#[derive(Deserialize)]
#[serde(from = "WireCustom", bound = "")]
pub struct Custom<K: CustomKind> {
    /// Its metadata.
    pub header: Header,
    /// Its spec, or the field at fault.
    pub spec: Result<K::Spec, String>,
    /// Its status, which is blank if there is a `status_error`.
    pub status: K::Status,
    /// Why its stored status cannot be decoded, as after a rollback. Such a status is never overwritten.
    pub status_error: Option<Box<str>>,
}

#[derive(Deserialize)]
struct WireCustom {
    metadata: WireHeader,
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
}

/// Decodes the spec or the status. An error begins with the path of the field at fault.
fn decode_part<T: DeserializeOwned>(name: &str, json: &str) -> Result<T, String> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(|error| {
        let fault = error.inner().to_string();
        // A place in the JSON that we received means nothing to whoever wrote the YAML.
        let fault = fault.rsplit_once(" at line ").map_or(fault.as_str(), |(fault, _)| fault);
        let path = format!("{name}.{}", error.path());
        format!("{}: {fault}", path.trim_end_matches('.'))
    })
}

impl<K: CustomKind> From<WireCustom> for Custom<K> {
    fn from(WireCustom { metadata, spec, status }: WireCustom) -> Self {
        let spec = decode_part("spec", spec.as_deref().map_or("{}", RawValue::get));
        let (status, status_error) = match status.map(|status| decode_part("status", status.get())) {
            None => (K::Status::default(), None),
            Some(Ok(status)) => (status, None),
            Some(Err(error)) => (K::Status::default(), Some(error.into())),
        };
        Self { header: metadata.into(), spec, status, status_error }
    }
}

impl<K: CustomKind> Custom<K> {
    /// The reference that objects made for this one carry.
    pub fn as_owner(&self) -> Owner {
        let Kind { api_version, name: kind, .. } = Kind::of::<K>();
        Owner {
            api_version,
            kind,
            name: self.header.key.name.to_string(),
            uid: self.header.uid.to_string(),
            controller: true,
        }
    }
}

impl<K: CustomKind> Wire for Custom<K> {
    type Record = Self;

    fn kind() -> Kind {
        Kind::of::<K>()
    }

    fn identity(&self) -> (KeyRef<'_>, &str) {
        (self.header.key.borrowed(), &self.header.version)
    }

    fn into_record(self) -> Result<Self, String> {
        Ok(self)
    }
}

impl<K: CustomKind> Keyed for Custom<K> {
    fn key(&self) -> &Key {
        &self.header.key
    }
}

impl<K: CustomKind> PartialEq for Custom<K> {
    fn eq(&self, other: &Self) -> bool {
        (&self.header, &self.spec, &self.status) == (&other.header, &other.spec, &other.status)
    }
}

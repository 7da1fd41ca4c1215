//! The records of Services, EndpointSlices and Endpoints.

use nodekeep_client::{Header, Keyed, Kind, Wire, WireHeader};
use nodekeep_fleet::{Key, KeyRef};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub(super) const MANAGER: &str = "endpoints.nodekeep.dev";

/// The part of an object that is not metadata, as far as we set it.
pub(crate) trait Content: Serialize + DeserializeOwned + Default + PartialEq + Send + Sync + 'static {
    /// The label that says that we manage it.
    const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

    fn kind() -> Kind;

    /// Its other labels.
    fn labels(_service: &str) -> Vec<(&'static str, &str)> {
        Vec::new()
    }

    /// Whether an object with this content needs no write to become `wanted`.
    fn satisfies(&self, wanted: &Self) -> bool {
        self == wanted
    }

    fn selector() -> String {
        format!("{}={MANAGER}", Self::MANAGED_BY)
    }
}

#[derive(PartialEq, Deserialize)]
#[serde(from = "WireObject<C>", bound = "")]
pub(crate) struct Object<C: Content> {
    pub(crate) header: Header,
    pub(crate) content: C,
}

#[derive(Deserialize)]
struct WireObject<C> {
    metadata: WireHeader,
    #[serde(flatten)]
    content: C,
}

impl<C: Content> From<WireObject<C>> for Object<C> {
    fn from(wire: WireObject<C>) -> Self {
        Self { header: wire.metadata.into(), content: wire.content }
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

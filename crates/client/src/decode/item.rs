//! One object, from bytes to a record.

use k8s_openapi::api::core::v1 as core;
use nodekeep_fleet::{Key, KeyRef, Node, Pod, Text, Unreadable, Update, wire};
use prost::{DecodeError, Message};
use serde::{Deserialize, de::DeserializeOwned};

use super::{Encoding, Version};
use crate::{Error, Kind};

/// Reads a wire struct from protobuf.
pub type DecodeProtobuf<W> = fn(&[u8]) -> Result<W, DecodeError>;

/// A struct that holds just the fields of a kind that one program reads.
pub trait Wire: DeserializeOwned + 'static {
    /// What the program keeps of it.
    type Record;

    /// How to read it from protobuf, if it has the tags.
    const PROTOBUF: Option<DecodeProtobuf<Self>> = None;

    /// Its kind.
    fn kind() -> Kind;

    /// Its key and `resourceVersion`.
    fn identity(&self) -> (KeyRef<'_>, &str);

    /// Makes the record, or says what is wrong with the object.
    fn into_record(self) -> Result<Self::Record, String>;
}

/// Fills in [`Wire`] for a struct that has prost tags and `metadata`, given the k8s-openapi type of its kind.
#[macro_export]
macro_rules! protobuf_kind {
    ($kind:ty) => {
        const PROTOBUF: Option<$crate::DecodeProtobuf<Self>> = Some(|bytes| prost::Message::decode(bytes));
        $crate::json_kind!($crate::Kind::of::<$kind>());
    };
}

/// Fills in [`Wire`] for a struct that has `metadata`, given its [`Kind`].
#[macro_export]
macro_rules! json_kind {
    ($kind:expr) => {
        fn kind() -> $crate::Kind {
            $kind
        }

        fn identity(&self) -> (nodekeep_fleet::KeyRef<'_>, &str) {
            (self.metadata.key(), &self.metadata.resource_version)
        }
    };
}

impl Wire for wire::Node {
    type Record = Node;
    protobuf_kind!(core::Node);

    fn into_record(self) -> Result<Node, String> {
        Node::try_from(self).map_err(|error| error.to_string())
    }
}

impl Wire for wire::Pod {
    type Record = Pod;
    protobuf_kind!(core::Pod);

    fn into_record(self) -> Result<Pod, String> {
        Pod::try_from(self).map_err(|error| error.to_string())
    }
}

#[derive(Clone, PartialEq, Message, Deserialize)]
struct Identified {
    #[prost(message, required, tag = "1")]
    metadata: wire::Identity,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
struct Bound {
    #[prost(message, required, tag = "2")]
    spec: Binding,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Binding {
    #[prost(string, tag = "10")]
    node_name: String,
}

pub(super) fn identity(encoding: Encoding, bytes: &[u8]) -> Result<wire::Identity, Error> {
    Ok(encoding.decode::<Identified>(bytes)?.metadata)
}

/// Delivers the object, or sets it aside. It is an error only if not even its name can be read.
pub(super) fn put<W: Wire>(
    encoding: Encoding,
    bytes: &[u8],
    on_key: &mut dyn FnMut(KeyRef<'_>),
    sink: &mut dyn FnMut(Update<'_, W::Record>),
) -> Result<Option<Version>, Error> {
    let decoded = match (encoding, W::PROTOBUF) {
        (Encoding::Json, _) => serde_json::from_slice::<W>(bytes).map_err(|error| error.to_string()),
        (Encoding::Protobuf, Some(decode)) => decode(bytes).map_err(|error| error.to_string()),
        (Encoding::Protobuf, None) => return Err(Error::malformed("it is protobuf, and we asked for JSON")),
    };
    let record = decoded.and_then(|wire| {
        let (key, version) = wire.identity();
        on_key(key);
        Ok((Version::parse(version), wire.into_record()?))
    });
    match record {
        Ok((version, record)) => {
            sink(Update::Put(record));
            Ok(version)
        }
        Err(error) => {
            let identity = identity(encoding, bytes)?;
            on_key(identity.key());
            let key = Key::from(identity.key());
            tracing::warn!(kind = W::kind().name, object = %key, error, "cannot read an object; setting it aside");
            let node = encoding.decode::<Bound>(bytes).ok().and_then(|pod| Text::non_empty(&pod.spec.node_name));
            sink(Update::SetAside(Unreadable { key, node, error }));
            Ok(Version::parse(&identity.resource_version))
        }
    }
}

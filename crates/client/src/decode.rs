//! Decodes the bytes of a list or watch into updates as they arrive. At most one object is buffered, and this module
//! does no I/O.

mod item;
mod json;
mod protobuf;
#[cfg(test)]
mod tests;

use std::{fmt, marker::PhantomData};

use http::{Response, StatusCode, header::CONTENT_TYPE};
use nodekeep_fleet::{KeyRef, Update};
use serde::Deserialize;

pub use self::item::{DecodeProtobuf, Wire};
use crate::{Error, Refusal};

/// The size limit of one object: about ten times what etcd stores by default. A longer frame is an error, so that a bad
/// reply cannot cause a huge allocation.
pub(crate) const MAX_OBJECT_BYTES: usize = 16 << 20;

/// How a reply is encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// JSON, which the API server serves for every kind.
    Json,
    /// Protobuf, which the API server serves for built-in kinds. It is smaller than JSON, and much cheaper to encode.
    Protobuf,
}

/// A numeric `resourceVersion`. Only versions of the same kind can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(u64);

impl Version {
    fn parse(text: &str) -> Option<Self> {
        text.parse().ok().map(Self)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The `metav1.Status` in an error reply or in a watch's `ERROR` event.
#[derive(Clone, PartialEq, prost::Message, Deserialize)]
#[serde(default)]
struct Status {
    #[prost(string, tag = "3")]
    message: String,
    #[prost(message, tag = "5")]
    details: Option<StatusDetails>,
    #[prost(int32, tag = "6")]
    code: i32,
}

#[derive(Clone, PartialEq, prost::Message, Deserialize)]
#[serde(default)]
struct StatusDetails {
    #[prost(string, tag = "1")]
    name: String,
}

impl Encoding {
    pub(crate) fn of<B>(response: &Response<B>) -> Self {
        let content_type = response.headers().get(CONTENT_TYPE).map(|value| value.as_bytes()).unwrap_or_default();
        if content_type.starts_with(b"application/vnd.kubernetes.protobuf") { Self::Protobuf } else { Self::Json }
    }

    pub(crate) fn accept(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Protobuf => "application/vnd.kubernetes.protobuf, application/json",
        }
    }

    /// Decodes the body of an error reply. The body may come from a proxy, so it need not be a `Status`.
    pub(crate) fn refusal(self, body: &[u8]) -> Refusal {
        let payload = match self {
            Self::Json => body,
            Self::Protobuf => protobuf::unwrap(body).unwrap_or_default(),
        };
        self.status(payload)
    }

    fn status(self, payload: &[u8]) -> Refusal {
        let status: Status = self.decode(payload).unwrap_or_default();
        let code = status.code.try_into().ok().and_then(|code| StatusCode::from_u16(code).ok());
        let message =
            if status.message.is_empty() { "the request was refused without a reason".into() } else { status.message };
        let names_an_object = status.details.is_some_and(|details| !details.name.is_empty());
        Refusal { code: code.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), message, names_an_object, retry_after: None }
    }

    fn decode<'a, T: prost::Message + Default + Deserialize<'a>>(self, bytes: &'a [u8]) -> Result<T, Error> {
        match self {
            Self::Json => serde_json::from_slice(bytes).map_err(Error::malformed),
            Self::Protobuf => T::decode(bytes).map_err(Error::malformed),
        }
    }
}

/// The result of parsing the start of some input: the number of bytes consumed, and the value that they held.
/// `Ok(None)` means that more input is needed.
type Parsed<T> = Result<Option<(usize, T)>, Error>;

/// One piece of a list reply.
enum ListPart<'a> {
    Version(String),
    Item(&'a [u8]),
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum EventType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

/// The bytes that have arrived but do not make a whole frame yet.
#[derive(Default)]
struct Pending(Vec<u8>);

impl Pending {
    /// Appends `chunk`, then calls `step` on the unconsumed bytes until it returns `None`. `step` returns the number of
    /// bytes that it consumed.
    fn push(&mut self, chunk: &[u8], mut step: impl FnMut(&[u8]) -> Result<Option<usize>, Error>) -> Result<(), Error> {
        self.0.extend_from_slice(chunk);
        let mut taken = 0;
        while let Some(length) = step(self.0.get(taken..).unwrap_or_default())? {
            taken += length;
        }
        self.0.drain(..taken);
        if self.0.len() > MAX_OBJECT_BYTES {
            return Err(too_long());
        }
        Ok(())
    }
}

fn too_long() -> Error {
    Error::malformed(format_args!("an object is longer than {} MiB", MAX_OBJECT_BYTES >> 20))
}

enum ListFraming {
    Json(json::List),
    Protobuf(protobuf::List),
}

/// Decodes one list reply.
pub struct ListDecoder<W> {
    encoding: Encoding,
    framing: ListFraming,
    pending: Pending,
    version: Option<Version>,
    newest_item: Option<Version>,
    wire: PhantomData<fn() -> W>,
}

impl<W: Wire> ListDecoder<W> {
    /// Creates a decoder for a reply that has not been read yet.
    pub fn new(encoding: Encoding) -> Self {
        let framing = match encoding {
            Encoding::Json => ListFraming::Json(json::List::default()),
            Encoding::Protobuf => ListFraming::Protobuf(protobuf::List::default()),
        };
        Self { encoding, framing, pending: Pending::default(), version: None, newest_item: None, wire: PhantomData }
    }

    /// Decodes the next chunk of the reply, and calls `sink` with each item that the chunk completes.
    pub fn push(&mut self, chunk: &[u8], mut sink: impl FnMut(Update<'_, W::Record>)) -> Result<(), Error> {
        self.push_keyed(chunk, &mut |_| (), &mut sink)
    }

    /// Works like [`Self::push`], and also calls `on_key` with the key of each item.
    pub(crate) fn push_keyed(
        &mut self,
        chunk: &[u8],
        on_key: &mut dyn FnMut(KeyRef<'_>),
        sink: &mut dyn FnMut(Update<'_, W::Record>),
    ) -> Result<(), Error> {
        self.pending.push(chunk, |input| {
            let step = match &mut self.framing {
                ListFraming::Json(list) => list.step(input)?,
                ListFraming::Protobuf(list) => list.step(input)?,
            };
            let Some((length, part)) = step else { return Ok(None) };
            match part {
                ListPart::Version(version) => self.version = Version::parse(&version),
                ListPart::Item(item) => {
                    self.newest_item = self.newest_item.max(item::put::<W>(self.encoding, item, on_key, sink)?);
                }
                ListPart::Other => {}
            }
            Ok(Some(length))
        })
    }

    /// Checks that the whole list has arrived, so that a truncated list is never mistaken for one with fewer items.
    pub fn finish(&self) -> Result<(), Error> {
        let complete = match &self.framing {
            ListFraming::Json(list) => list.is_complete(),
            ListFraming::Protobuf(list) => list.is_complete(),
        };
        if !complete {
            return Err(Error::malformed("the list was cut short"));
        }
        Ok(())
    }

    /// Checks that the list is complete, and returns its version, from which the next watch starts.
    pub(crate) fn final_version(&self) -> Result<Version, Error> {
        self.finish()?;
        self.version.ok_or_else(|| Error::malformed("the list has no numeric resourceVersion"))
    }

    /// The newest version in what has been decoded so far, even if the list is incomplete.
    pub(crate) fn newest(&self) -> Option<Version> {
        self.version.max(self.newest_item)
    }
}

/// Decodes one watch reply.
pub(crate) struct WatchDecoder<W> {
    encoding: Encoding,
    scanner: json::Scanner,
    pending: Pending,
    last_version: Option<Version>,
    wire: PhantomData<fn() -> W>,
}

impl<W: Wire> WatchDecoder<W> {
    pub(crate) fn new(encoding: Encoding) -> Self {
        Self {
            encoding,
            scanner: json::Scanner::default(),
            pending: Pending::default(),
            last_version: None,
            wire: PhantomData,
        }
    }

    pub(crate) fn push(&mut self, chunk: &[u8], sink: &mut dyn FnMut(Update<'_, W::Record>)) -> Result<(), Error> {
        self.pending.push(chunk, |input| {
            let step = match self.encoding {
                Encoding::Json => json::event(&mut self.scanner, input)?,
                Encoding::Protobuf => protobuf::event(input)?,
            };
            let Some((length, (event, object))) = step else { return Ok(None) };
            let version = match event {
                EventType::Added | EventType::Modified => item::put::<W>(self.encoding, object, &mut |_| (), sink)?,
                EventType::Deleted | EventType::Bookmark => {
                    let identity = item::identity(self.encoding, object)?;
                    if event == EventType::Deleted {
                        sink(Update::Remove(identity.key()));
                    }
                    Version::parse(&identity.resource_version)
                }
                EventType::Error => return Err(self.encoding.status(object).into()),
            };
            self.last_version = self.last_version.max(version);
            Ok(Some(length))
        })
    }

    /// The version of the last event that was delivered.
    pub(crate) fn last_version(&self) -> Option<Version> {
        self.last_version
    }

    /// Whether part of an event has arrived and the rest has not.
    pub(crate) fn is_mid_event(&self) -> bool {
        !self.pending.0.trim_ascii().is_empty()
    }
}

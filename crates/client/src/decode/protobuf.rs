//! Kubernetes' protobuf framing.
//!
//! An object is `k8s\0` and a `runtime.Unknown`, whose field 2 holds the payload. The payload of a list has its
//! metadata in field 1 and each bare item in a field 2. A watch is a series of frames: a big-endian `u32` length, then
//! a `WatchEvent` with its type in field 1, and in field 2 a message whose field 1 is an object.

use serde::{Deserialize, de::value::StrDeserializer};

use super::{EventType, ListPart, MAX_OBJECT_BYTES, Parsed, too_long};
use crate::Error;

const MAGIC: &[u8] = b"k8s\0";
const MAX_VARINT_BYTES: usize = 10;

/// The header of a protobuf field: its number, and the length of the content that follows.
struct Head {
    number: u64,
    length: u64,
}

fn varint(input: &[u8]) -> Parsed<u64> {
    let mut value = 0;
    for (at, byte) in input.iter().take(MAX_VARINT_BYTES).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * at);
        if byte & 0x80 == 0 {
            return Ok(Some((at + 1, value)));
        }
    }
    if input.len() >= MAX_VARINT_BYTES {
        return Err(Error::malformed(format_args!("a protobuf varint is longer than {MAX_VARINT_BYTES} bytes")));
    }
    Ok(None)
}

fn head(input: &[u8]) -> Parsed<Head> {
    let Some((key_size, key)) = varint(input)? else { return Ok(None) };
    let Some((value_size, value)) = varint(input.get(key_size..).unwrap_or_default())? else { return Ok(None) };
    // The low three bits of the key are the wire type: 0 is a varint, and 2 is length-delimited.
    let length = match key & 7 {
        0 => 0,
        2 => value,
        other => return Err(Error::malformed(format_args!("unexpected protobuf wire type {other}"))),
    };
    Ok(Some((key_size + value_size, Head { number: key >> 3, length })))
}

/// Parses the field at the start of `input`, and returns its number and content.
fn field(input: &[u8]) -> Parsed<(u64, &[u8])> {
    let Some((start, head)) = head(input)? else { return Ok(None) };
    let end = start + bounded(head.length)?;
    Ok(input.get(start..end).map(|content| (end, (head.number, content))))
}

/// Checks a length from the input against `MAX_OBJECT_BYTES`.
fn bounded(length: u64) -> Result<usize, Error> {
    usize::try_from(length).ok().filter(|length| *length <= MAX_OBJECT_BYTES).ok_or_else(too_long)
}

/// Returns the content of field number `wanted` in a complete message.
fn find(mut message: &[u8], wanted: u64) -> Result<&[u8], Error> {
    while let Some((length, (number, content))) = field(message)? {
        if number == wanted {
            return Ok(content);
        }
        message = message.get(length..).unwrap_or_default();
    }
    Err(Error::malformed(format_args!("protobuf field {wanted} is missing")))
}

fn not_kubernetes() -> Error {
    Error::malformed("the body is not in Kubernetes' protobuf format")
}

/// Returns the payload of a complete object, without its `runtime.Unknown` envelope.
pub(super) fn unwrap(object: &[u8]) -> Result<&[u8], Error> {
    find(object.strip_prefix(MAGIC).ok_or_else(not_kubernetes)?, 2)
}

/// The parser of a protobuf list reply.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum List {
    #[default]
    Start,
    BeforePayload,
    /// The parser is inside the payload, of which this many bytes remain.
    Payload(u64),
}

impl List {
    pub(super) fn step<'a>(&mut self, input: &'a [u8]) -> Parsed<ListPart<'a>> {
        let (length, next, part) = match *self {
            Self::Start if input.len() < MAGIC.len() => return Ok(None),
            Self::Start if input.starts_with(MAGIC) => (MAGIC.len(), Self::BeforePayload, ListPart::Other),
            Self::Start => return Err(not_kubernetes()),
            Self::BeforePayload if let Some((size, Head { number: 2, length })) = head(input)? => {
                (size, Self::Payload(length), ListPart::Other)
            }
            Self::BeforePayload | Self::Payload(0) => {
                return Ok(field(input)?.map(|(length, _)| (length, ListPart::Other)));
            }
            Self::Payload(left) => {
                let Some((length, (number, content))) = field(input)? else { return Ok(None) };
                let left = left
                    .checked_sub(length as u64)
                    .ok_or_else(|| Error::malformed("an item extends past the end of its list"))?;
                let part = match number {
                    1 => ListPart::Version(String::from_utf8_lossy(find(content, 2)?).into()),
                    2 => ListPart::Item(content),
                    _ => ListPart::Other,
                };
                (length, Self::Payload(left), part)
            }
        };
        *self = next;
        Ok(Some((length, part)))
    }

    pub(super) fn is_complete(&self) -> bool {
        *self == Self::Payload(0)
    }
}

/// Parses the watch event at the start of `input`, and returns its type and the payload of its object.
pub(super) fn event(input: &[u8]) -> Parsed<(EventType, &[u8])> {
    let Some((length, rest)) = input.split_first_chunk::<4>() else { return Ok(None) };
    let Some(frame) = rest.get(..bounded(u32::from_be_bytes(*length).into())?) else { return Ok(None) };
    let name = str::from_utf8(find(frame, 1)?).map_err(Error::malformed)?;
    let event =
        EventType::deserialize(StrDeserializer::<serde::de::value::Error>::new(name)).map_err(Error::malformed)?;
    let raw_extension = find(frame, 2)?;
    let object = unwrap(find(raw_extension, 1)?)?;
    Ok(Some((length.len() + frame.len(), (event, object))))
}

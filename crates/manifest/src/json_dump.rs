//! Reads a JSON dump through a window of bytes, because serde_json is much faster on a slice than on a reader. This
//! module reads only the punctuation of the outermost list. serde_json reads every key and value.

use std::io::Read;

use nodekeep_fleet::wire::{self, InlineString};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    assembly::{Assembly, DumpItem, Output, Stopped},
    documents::ParseError,
    scalars::KubectlValue,
};

const WINDOW_BYTES: usize = 256 << 10;
/// The window is refilled early enough to hold the whole of the next item, if that is no larger than this.
const USUAL_ITEM_BYTES: usize = 64 << 10;
const MAX_VALUE_BYTES: usize = 256 << 20;
const CUT_SHORT: &str = "the file ends in the middle of a value: make the dump again";

/// Reads a JSON document, which may hold several values in a row.
pub(crate) fn read(input: &mut dyn Read, output: &mut Output<'_>) -> Result<(), ParseError> {
    let mut window = Window { input, bytes: Vec::new(), start: 0, lines_before: 0, has_ended: false };
    while window.peek()?.is_some() {
        output.documents += 1;
        if window.skip(b'[')? {
            read_items(&mut window, &mut Assembly::of_array(output))?;
        } else if window.skip(b'{')? {
            read_map(&mut window, Assembly::of_map(output))?;
        } else if !window.value::<Value>()?.is_null() {
            return Err(window.error("expected a Kubernetes object or a list of them"));
        }
    }
    Ok(())
}

fn read_map(window: &mut Window<'_>, mut assembly: Assembly<'_, '_>) -> Result<(), ParseError> {
    let mut has_more = !window.skip(b'}')?;
    while has_more {
        let key: String = window.value()?;
        if !window.skip(b':')? {
            return Err(window.unexpected("expected `:`"));
        }
        let outcome = if key == "items" {
            if window.skip(b'[')? {
                read_items(window, &mut assembly)?;
            } else if !window.value::<Value>()?.is_null() {
                return Err(window.error("expected a list of Kubernetes objects"));
            }
            assembly.end_items()
        } else {
            assembly.add_field(key, window.value::<KubectlValue>()?.0)
        };
        outcome.map_err(|Stopped(message)| window.error(message))?;
        has_more = window.has_more_before(b'}')?;
    }
    assembly.finish().map_err(|Stopped(message)| window.error(message))
}

/// Reads the items of a list, whose `[` has been read.
///
/// kubectl groups items by kind, so an item that follows a Pod is first decoded as a Pod, and likewise for a Node. If
/// that fails for any reason, the item is read as a `Value`, which handles nulls and names an invalid field.
fn read_items(window: &mut Window<'_>, assembly: &mut Assembly<'_, '_>) -> Result<(), ParseError> {
    let list_kind = assembly.core_item_kind().map(InlineString::from);
    let mut previous_kind = InlineString::default();
    let mut has_more = !window.skip(b']')?;
    while has_more {
        if window.rest().len() < USUAL_ITEM_BYTES && !window.has_ended {
            window.refill()?;
        }
        let outcome = if let Some(item) = decode_directly(window, &previous_kind, list_kind.as_deref()) {
            assembly.add_decoded_item(item)
        } else {
            let KubectlValue(item) = window.value()?;
            previous_kind = item.get("kind").and_then(Value::as_str).or(list_kind.as_deref()).unwrap_or("").into();
            assembly.add_item(item)
        };
        outcome.map_err(|Stopped(message)| window.error(message))?;
        has_more = window.has_more_before(b']')?;
    }
    Ok(())
}

/// The top-level fields of a Node or a Pod.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Parts<Spec: Default, Status: Default> {
    api_version: Option<InlineString>,
    kind: Option<InlineString>,
    metadata: wire::Meta,
    spec: Spec,
    status: Status,
}

/// Decodes the next item if `kind` is Node or Pod, and the item is a valid one that lies wholly inside the window.
fn decode_directly(window: &mut Window<'_>, kind: &str, list_kind: Option<&str>) -> Option<DumpItem<'static>> {
    match kind {
        "Node" => {
            let Parts { metadata, spec, status, .. } = window.parts(kind, list_kind)?;
            Some(DumpItem::Node(Box::new(wire::Node { metadata, spec, status })))
        }
        "Pod" => {
            let Parts { metadata, spec, status, .. } = window.parts(kind, list_kind)?;
            Some(DumpItem::Pod(Box::new(wire::Pod { metadata, spec, status })))
        }
        _ => None,
    }
}

/// The part of the input that is in memory.
struct Window<'a> {
    input: &'a mut dyn Read,
    bytes: Vec<u8>,
    /// The position in `bytes` of the first byte that has not been parsed.
    start: usize,
    /// The number of lines that ended before `bytes`.
    lines_before: usize,
    has_ended: bool,
}

impl Window<'_> {
    fn rest(&self) -> &[u8] {
        self.bytes.get(self.start..).unwrap_or_default()
    }

    fn lines_parsed(&self) -> usize {
        self.lines_before + memchr::memchr_iter(b'\n', self.bytes.get(..self.start).unwrap_or_default()).count()
    }

    fn error(&self, message: &str) -> ParseError {
        ParseError { line: Some(self.lines_parsed() as u64 + 1), message: message.into() }
    }

    /// Returns the error for a byte that [`Self::skip`] did not find.
    fn unexpected(&self, message: &str) -> ParseError {
        self.error(if self.rest().is_empty() { CUT_SHORT } else { message })
    }

    /// Drops the parsed bytes, and at least doubles the rest, so that a large value is not parsed many times.
    fn refill(&mut self) -> Result<(), ParseError> {
        self.lines_before = self.lines_parsed();
        self.bytes.drain(..self.start);
        self.start = 0;
        if self.bytes.len() >= MAX_VALUE_BYTES {
            return Err(self.error("this value is larger than 256 MiB: make the dump with `kubectl get -o json`"));
        }
        let wanted = self.bytes.len().max(WINDOW_BYTES);
        let outcome = (&mut *self.input).take(wanted as u64).read_to_end(&mut self.bytes);
        self.has_ended = outcome.map_err(|error| self.error(&error.to_string()))? < wanted;
        Ok(())
    }

    /// Skips whitespace and returns the next byte, or `None` at the end of the input.
    fn peek(&mut self) -> Result<Option<u8>, ParseError> {
        loop {
            self.start = self.bytes.len() - self.rest().trim_ascii_start().len();
            if self.has_ended || !self.rest().is_empty() {
                return Ok(self.rest().first().copied());
            }
            self.refill()?;
        }
    }

    /// Skips `byte` if it comes next, and returns whether it did.
    fn skip(&mut self, byte: u8) -> Result<bool, ParseError> {
        let is_next = self.peek()? == Some(byte);
        self.start += usize::from(is_next);
        Ok(is_next)
    }

    /// Skips the comma or the `closing` bracket that follows a value, and returns whether it was a comma.
    fn has_more_before(&mut self, closing: u8) -> Result<bool, ParseError> {
        if self.skip(b',')? {
            return Ok(true);
        }
        if self.skip(closing)? {
            return Ok(false);
        }
        Err(self.unexpected(&format!("expected `,` or `{}`", char::from(closing))))
    }

    /// Parses the next value, and reads as much more input as that needs.
    fn value<T: DeserializeOwned>(&mut self) -> Result<T, ParseError> {
        loop {
            let mut values = serde_json::Deserializer::from_slice(self.rest()).into_iter();
            match values.next() {
                // A number at the very end of the window may go on beyond it.
                Some(Ok(value)) if self.has_ended || values.byte_offset() < self.rest().len() => {
                    self.start += values.byte_offset();
                    return Ok(value);
                }
                Some(Err(error)) if !error.is_eof() => {
                    return Err(ParseError::new((self.lines_parsed() + error.line()) as u64, &error));
                }
                _ if self.has_ended => {
                    self.start = self.bytes.len();
                    return Err(self.error(CUT_SHORT));
                }
                _ => self.refill()?,
            }
        }
    }

    /// Parses the next value if it is a valid core object of this kind. Otherwise it leaves the value unread.
    fn parts<Spec, Status>(&mut self, kind: &str, list_kind: Option<&str>) -> Option<Parts<Spec, Status>>
    where
        Spec: Default + DeserializeOwned,
        Status: Default + DeserializeOwned,
    {
        let mut values = serde_json::Deserializer::from_slice(self.rest()).into_iter::<Parts<Spec, Status>>();
        let parts = values.next()?.ok()?;
        let is_core = parts.api_version.as_ref().is_none_or(|version| version == "v1");
        if !is_core || parts.kind.as_deref().or(list_kind) != Some(kind) {
            return None;
        }
        self.start += values.byte_offset();
        Some(parts)
    }
}

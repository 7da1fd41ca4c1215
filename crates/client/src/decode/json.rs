//! Finds where the items of a JSON list, or the events of a JSON watch, begin and end.

use nodekeep_fleet::wire;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{EventType, ListPart, Parsed};
use crate::Error;

/// Finds the end of one JSON value. The scanner remembers its position, so a value that arrives in many chunks is
/// scanned only once.
#[derive(Default)]
pub(super) struct Scanner {
    read: usize,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Scanner {
    /// Returns the value at the start of `input`, or `None` if the value is incomplete. Until the value is returned,
    /// `input` must start at the same byte in every call.
    fn value<'a>(&mut self, input: &'a [u8]) -> Option<&'a [u8]> {
        let length = self.length(input);
        match length {
            Some(_) => *self = Self::default(),
            None => self.read = input.len(),
        }
        input.get(..length?)
    }

    fn length(&mut self, input: &[u8]) -> Option<usize> {
        for (at, byte) in input.iter().enumerate().skip(self.read) {
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' if self.in_string => self.escaped = true,
                b'"' if self.in_string && self.depth == 0 => return Some(at + 1),
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => {}
                b'{' | b'[' => self.depth += 1,
                // A number or a literal such as `null` has no closing character, so it ends at the next delimiter.
                b'}' | b']' | b',' if self.depth == 0 => return Some(at.max(1)),
                b'}' | b']' if self.depth == 1 => return Some(at + 1),
                b'}' | b']' => self.depth -= 1,
                _ => {}
            }
        }
        None
    }
}

/// What the parser of a list expects next.
#[derive(Clone, Copy, Default, PartialEq)]
enum ListState {
    #[default]
    Start,
    Key,
    ItemsValue,
    MetadataValue,
    OtherValue,
    Items,
    End,
}

/// The parser of a JSON list reply.
#[derive(Default)]
pub(super) struct List {
    state: ListState,
    scanner: Scanner,
    has_items: bool,
}

impl List {
    /// Parses the next part of the list from the start of `input`.
    pub(super) fn step<'a>(&mut self, input: &'a [u8]) -> Parsed<ListPart<'a>> {
        let separators =
            input.iter().take_while(|byte| byte.is_ascii_whitespace() || matches!(byte, b',' | b':')).count();
        if separators > 0 {
            return Ok(Some((separators, ListPart::Other)));
        }
        let Some(first) = input.first() else { return Ok(None) };
        self.state = match (self.state, first) {
            (ListState::Start, b'{') | (ListState::Items, b']') => ListState::Key,
            (ListState::Key, b'}') => ListState::End,
            (ListState::ItemsValue, b'[') => ListState::Items,
            (ListState::Key, b'"')
            | (ListState::ItemsValue, b'n')
            | (ListState::MetadataValue | ListState::OtherValue | ListState::Items, _) => {
                let Some(value) = self.scanner.value(input) else { return Ok(None) };
                return Ok(Some((value.len(), self.take(value)?)));
            }
            _ => return Err(Error::malformed("the body is not a JSON list")),
        };
        Ok(Some((1, ListPart::Other)))
    }

    /// Handles one complete JSON value, and moves to the next state.
    fn take<'a>(&mut self, value: &'a [u8]) -> Result<ListPart<'a>, Error> {
        let (state, part) = match (self.state, value) {
            (ListState::Items, _) => (ListState::Items, ListPart::Item(value)),
            (ListState::Key, b"\"items\"") => (ListState::ItemsValue, ListPart::Other),
            (ListState::Key, b"\"metadata\"") => (ListState::MetadataValue, ListPart::Other),
            (ListState::Key, _) => (ListState::OtherValue, ListPart::Other),
            (ListState::MetadataValue, _) => {
                let metadata: wire::Identity = serde_json::from_slice(value).map_err(Error::malformed)?;
                (ListState::Key, ListPart::Version(metadata.resource_version))
            }
            _ => (ListState::Key, ListPart::Other),
        };
        self.has_items |= state == ListState::ItemsValue;
        self.state = state;
        Ok(part)
    }

    pub(super) fn is_complete(&self) -> bool {
        self.state == ListState::End && self.has_items
    }
}

/// Parses the watch event at the start of `input`, and returns its type and the bytes of its object.
pub(super) fn event<'a>(scanner: &mut Scanner, input: &'a [u8]) -> Parsed<(EventType, &'a [u8])> {
    #[derive(Deserialize)]
    struct Event<'a> {
        r#type: EventType,
        #[serde(borrow)]
        object: &'a RawValue,
    }

    let Some(text) = scanner.value(input) else { return Ok(None) };
    let event: Event<'_> = serde_json::from_slice(text).map_err(Error::malformed)?;
    Ok(Some((text.len(), (event.r#type, event.object.get().as_bytes()))))
}

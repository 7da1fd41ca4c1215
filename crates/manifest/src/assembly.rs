//! Turns the top-level fields and items of one document into objects, in whichever order the fields come.

use nodekeep_fleet::wire;
use serde_json::{Map, Value};

use crate::{FieldError, error::PathSegment, objects::drop_nulls};

/// The limit on the items that wait for their list's `kind`, measured as compact JSON.
const MAX_WAITING_BYTES: usize = 1 << 30;

/// One thing that was found in a dump.
pub enum DumpItem<'a> {
    /// An object of any kind, which may also be a Node or a Pod.
    Object(&'a Value),
    /// A Node that has already been decoded.
    Node(Box<wire::Node>),
    /// A Pod that has already been decoded.
    Pod(Box<wire::Pod>),
    /// The end of a list of one kind, such as a PodList. The value is the kind of its items.
    EndOfList(&'a str),
}

/// Tells the parser to stop with this message. If [`Output::error`] is set, the caller reports that instead.
pub(crate) struct Stopped(pub(crate) &'static str);

/// Where the objects of a file go.
pub(crate) struct Output<'a> {
    sink: &'a mut dyn FnMut(DumpItem<'_>) -> Result<(), FieldError>,
    /// The error that `sink` returned. It is kept here because serde's error type cannot carry it.
    pub(crate) error: Option<FieldError>,
    /// The number of documents that have begun. Each top-level JSON value counts as one.
    pub(crate) documents: i64,
}

impl<'a> Output<'a> {
    pub(crate) fn new(sink: &'a mut dyn FnMut(DumpItem<'_>) -> Result<(), FieldError>) -> Self {
        Self { sink, error: None, documents: 0 }
    }

    /// Passes `item` to the sink. A List inside a list is passed item by item.
    fn send(&mut self, item: DumpItem<'_>) -> Result<(), FieldError> {
        let DumpItem::Object(object) = item else { return (self.sink)(item) };
        match (object.get("kind").and_then(Value::as_str), object.get("items")) {
            (None, _) => Err(FieldError::new("this is not a Kubernetes object: it has no `kind`")),
            (Some("List"), Some(Value::Array(items))) => (0..).zip(items).try_for_each(|(index, item)| {
                self.send(DumpItem::Object(item)).map_err(|error| error.at_index(index).under(&["items"]))
            }),
            (Some(_), _) => (self.sink)(item),
        }
    }
}

/// One document that is being read.
///
/// In a list such as a PodList, the items have no `kind`, and take it from the list. YAML has its keys sorted, so there
/// the list's `kind` follows the items, and they must wait for it.
pub(crate) struct Assembly<'o, 'a> {
    output: &'o mut Output<'a>,
    fields: Map<String, Value>,
    /// Whether the document is a bare array of objects.
    is_array: bool,
    has_items: bool,
    /// Whether `items` have ended whose list has not given its `kind` yet.
    awaits_kind: bool,
    next_index: usize,
    /// The items that wait for the list's `kind`, by index. JSON text takes far less memory than a `Value`.
    waiting: Vec<(usize, Box<str>)>,
    waiting_bytes: usize,
}

impl<'o, 'a> Assembly<'o, 'a> {
    pub(crate) fn of_map(output: &'o mut Output<'a>) -> Self {
        Self {
            output,
            fields: Map::new(),
            is_array: false,
            has_items: false,
            awaits_kind: false,
            next_index: 0,
            waiting: Vec::new(),
            waiting_bytes: 0,
        }
    }

    pub(crate) fn of_array(output: &'o mut Output<'a>) -> Self {
        Self { is_array: true, ..Self::of_map(output) }
    }

    /// The kind that the list gives to its items, if it has given one so far.
    fn item_kind(&self) -> Option<&str> {
        self.fields.get("kind")?.as_str()?.strip_suffix("List").filter(|kind| !kind.is_empty())
    }

    /// Works like [`Self::item_kind`], but only for a list of the core API group.
    pub(crate) fn core_item_kind(&self) -> Option<&str> {
        self.item_kind().filter(|_| self.fields.get("apiVersion").is_none_or(|version| version == "v1"))
    }

    /// Adds a top-level field other than `items`.
    pub(crate) fn add_field(&mut self, key: String, value: Value) -> Result<(), Stopped> {
        let is_kind = key == "kind";
        let follows_list = self.has_items && !self.awaits_kind && !is_list_kind(&value);
        let has_earlier_value = self.fields.insert(key, value).is_some();
        // A second object would silently replace the first. Lists may be joined, since the items of each are read.
        if is_kind && (has_earlier_value || follows_list) {
            return Err(Stopped("this is the document's second `kind`: put a line of --- between the two manifests"));
        }
        if is_kind && self.awaits_kind { self.end_list() } else { Ok(()) }
    }

    pub(crate) fn add_item(&mut self, item: Value) -> Result<(), Stopped> {
        let index = self.next_index;
        self.next_index += 1;
        if self.is_array || self.fields.contains_key("kind") || item.get("kind").is_some() {
            return self.send_item(index, item);
        }
        let text = item.to_string();
        self.waiting_bytes += text.len() + size_of::<(usize, Box<str>)>();
        if self.waiting_bytes > MAX_WAITING_BYTES {
            return Err(Stopped("over 1 GiB of items come before their list's `kind`: make the dump as JSON"));
        }
        self.waiting.push((index, text.into()));
        Ok(())
    }

    pub(crate) fn add_decoded_item(&mut self, item: DumpItem<'_>) -> Result<(), Stopped> {
        self.next_index += 1;
        self.send(Some(self.next_index - 1), item)
    }

    /// Marks the end of the value of `items`.
    pub(crate) fn end_items(&mut self) -> Result<(), Stopped> {
        self.has_items = true;
        self.awaits_kind = true;
        if self.fields.contains_key("kind") { self.end_list() } else { Ok(()) }
    }

    /// Marks the end of a document that is a map.
    pub(crate) fn finish(mut self) -> Result<(), Stopped> {
        if self.awaits_kind {
            self.end_list()?;
        }
        let has_only_lists = self.has_items && !self.fields.contains_key("kind");
        if has_only_lists || self.fields.is_empty() {
            return Ok(());
        }
        let mut object = std::mem::take(&mut self.fields).into();
        drop_nulls(&mut object);
        self.send(None, DumpItem::Object(&object))
    }

    /// Sends the waiting items, and forgets the list's `kind`, since another list may follow in the same document.
    fn end_list(&mut self) -> Result<(), Stopped> {
        for (index, text) in std::mem::take(&mut self.waiting) {
            self.send_item(index, serde_json::from_str(&text).map_err(|_| Stopped("an item is nested too deeply"))?)?;
        }
        if let Some(kind) = self.item_kind().map(str::to_owned) {
            self.send(None, DumpItem::EndOfList(&kind))?;
        }
        if self.fields.get("kind").is_some_and(is_list_kind) {
            self.fields.remove("kind");
        }
        self.awaits_kind = false;
        self.next_index = 0;
        self.waiting_bytes = 0;
        Ok(())
    }

    fn send_item(&mut self, index: usize, mut item: Value) -> Result<(), Stopped> {
        drop_nulls(&mut item);
        if let Some(kind) = self.item_kind()
            && let Some(fields) = item.as_object_mut()
        {
            fields.entry("kind").or_insert(kind.into());
            if let Some(version) = self.fields.get("apiVersion") {
                fields.entry("apiVersion").or_insert(version.clone());
            }
        }
        self.send(Some(index), DumpItem::Object(&item))
    }

    /// Sends the item at `index`, or the document itself if there is no index.
    fn send(&mut self, index: Option<usize>, item: DumpItem<'_>) -> Result<(), Stopped> {
        let Err(mut error) = self.output.send(item) else { return Ok(()) };
        if let Some(index) = index {
            error.path.insert(0, PathSegment::Index(index));
            error = if self.is_array { error } else { error.under(&["items"]) };
        }
        self.output.error = Some(error);
        Err(Stopped("an object is invalid"))
    }
}

fn is_list_kind(kind: &Value) -> bool {
    kind.as_str().is_some_and(|kind| kind.ends_with("List"))
}

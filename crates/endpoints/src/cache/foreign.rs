//! The EndpointSlices that others manage. Only the Service that such a slice sends traffic to is kept.

use std::collections::BTreeSet;

use k8s_openapi::api::discovery::v1::EndpointSlice;
use nodekeep_client::{Wire, protobuf_kind};
use nodekeep_fleet::{Entry, Key, Store, Text, Update, wire::Meta};
use prost::Message;
use serde::Deserialize;

use super::{
    object::{Content, MANAGER, compact_list},
    slice::{SERVICE_NAME, Slice},
};

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
pub(crate) struct WireForeignSlice {
    #[prost(message, required, tag = "1")]
    metadata: Meta,
    #[prost(message, repeated, tag = "2")]
    #[serde(deserialize_with = "compact_list")]
    endpoints: Vec<WireEndpoint>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
struct WireEndpoint {
    #[prost(message, required, tag = "2")]
    conditions: WireConditions,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
struct WireConditions {
    #[prost(bool, optional, tag = "1")]
    ready: Option<bool>,
}

/// A slice's key, with the name of its Service if the slice has a ready endpoint.
type ForeignSlice = Entry<Option<Text>>;

impl WireForeignSlice {
    /// Returns the label selector for the slices of any Service that this controller does not manage.
    pub(crate) fn selector() -> String {
        format!("{SERVICE_NAME},{}!={MANAGER}", Slice::MANAGED_BY)
    }
}

impl Wire for WireForeignSlice {
    type Record = ForeignSlice;
    protobuf_kind!(EndpointSlice);

    fn into_record(self) -> Result<ForeignSlice, String> {
        // An endpoint without the condition counts as ready.
        let sends_traffic = self.endpoints.iter().any(|endpoint| endpoint.conditions.ready != Some(false));
        let label = self.metadata.labels.iter().find(|label| label.key == SERVICE_NAME);
        let service = if sends_traffic { label.map(|label| Text::from(&label.value)) } else { None };
        Ok(Entry { key: self.metadata.key().into(), facts: service })
    }
}

#[derive(Default)]
pub(crate) struct ForeignSlices {
    all: Store<ForeignSlice>,
    /// Pairs of a Service's key and the name of a slice that sends traffic to that Service.
    by_service: BTreeSet<(Key, Box<str>)>,
}

impl ForeignSlices {
    /// Returns the names of the slices that have a ready endpoint for the Service.
    pub(crate) fn serving(&self, service: Key) -> impl Iterator<Item = &str> {
        let from_first = self.by_service.range((service.clone(), Box::default())..);
        from_first.take_while(move |(other, _)| *other == service).map(|(_, slice)| &**slice)
    }

    /// Applies a watch update, and calls `changed` with each Service that gains or loses such a slice.
    pub(crate) fn update(&mut self, update: Update<'_, ForeignSlice>, mut changed: impl FnMut(&Key)) {
        let index_entry = |slice: &ForeignSlice| {
            Some((Key::new(&slice.key.namespace, slice.facts.as_ref()?), slice.key.name.clone()))
        };
        self.all.update(update, |old, new| {
            if let Some(entry) = old.and_then(index_entry) {
                changed(&entry.0);
                self.by_service.remove(&entry);
            }
            if let Some(entry) = new.and_then(index_entry) {
                changed(&entry.0);
                self.by_service.insert(entry);
            }
        });
    }
}

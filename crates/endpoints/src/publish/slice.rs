//! Builds one desired EndpointSlice.

use std::collections::BTreeMap;

use super::{
    converge::{Desired, metadata_patch},
    groups::{AddressEntry, Addresses},
};
use crate::cache::{
    port::PortSet,
    slice::{Conditions, Family, SAVED_INFO, SERVICE_NAME, SavedInfo, Slice, SliceEndpoint},
};

/// kube-proxy ignores a slice that has this label.
const HEADLESS_LABEL: &str = "service.kubernetes.io/headless";

/// The addresses and ports that one slice should hold.
pub(super) struct PackedSlice {
    pub(super) family: Family,
    pub(super) ports: PortSet,
    pub(super) addresses: Addresses,
}

impl PackedSlice {
    pub(super) fn into_desired(self, name: String, service: &str, is_headless: bool) -> Desired<Slice> {
        let saved_info = self.saved_info_json();
        let endpoints = self.addresses.into_iter().map(|(ip, entry)| {
            let AddressEntry { ready, hostname, node, reference, .. } = entry;
            SliceEndpoint {
                addresses: [ip].into(),
                // All three conditions are written, because readers treat an absent `serving` as true.
                conditions: Conditions { ready: Some(ready), serving: Some(ready), terminating: Some(false) },
                hostname,
                node_name: node,
                target_ref: Some(reference),
            }
        });
        Desired {
            name,
            labels: metadata_patch([(SERVICE_NAME, Some(service)), (HEADLESS_LABEL, is_headless.then_some(""))]),
            annotations: metadata_patch([(SAVED_INFO, saved_info.as_deref())]),
            content: Slice { address_type: self.family, ports: self.ports, endpoints: endpoints.collect() },
        }
    }

    /// Returns the value of the [`SAVED_INFO`] annotation, or `None` if no address has anything to save.
    fn saved_info_json(&self) -> Option<String> {
        let saved = self.addresses.iter().map(|(ip, entry)| (ip, &entry.saved));
        let saved: BTreeMap<_, _> = saved.filter(|(_, saved)| **saved != SavedInfo::default()).collect();
        if saved.is_empty() {
            return None;
        }
        serde_json::to_string(&saved).ok()
    }
}

//! The Endpoints object.

use std::net::IpAddr;

use k8s_openapi::api::core::v1 as core;
use nodekeep_client::Kind;
use nodekeep_fleet::Text;
use serde::{Deserialize, Serialize};

use super::{
    Content, DOMAIN, Object, Reference,
    converge::{Desired, tags},
    groups::{Groups, PortSet},
    object::exact,
    service::ServiceLayout,
};

/// As many addresses as Kubernetes' own controller puts in one, and how that says that there are more.
const CAPACITY: usize = 1000;
const OVER_CAPACITY: &str = "endpoints.kubernetes.io/over-capacity";

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LegacyEndpoints {
    #[serde(deserialize_with = "exact")]
    subsets: Vec<Subset>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Subset {
    #[serde(deserialize_with = "exact")]
    addresses: Vec<Address>,
    #[serde(deserialize_with = "exact")]
    not_ready_addresses: Vec<Address>,
    #[serde(deserialize_with = "exact")]
    ports: PortSet,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Address {
    ip: IpAddr,
    #[serde(skip_serializing_if = "Option::is_none")]
    hostname: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    node_name: Option<Text>,
    target_ref: Option<Reference>,
}

impl LegacyEndpoints {
    /// It has the labels of its Service, and no others.
    pub(super) fn draft(
        name: &str,
        groups: &Groups,
        face: &ServiceLayout,
        domain: Option<&str>,
        existing: Option<&Object<Self>>,
    ) -> Desired<Self> {
        let subsets = groups.iter().map(|(ports, members)| {
            let addresses = |wanted: bool| {
                let members = members
                    .iter()
                    .filter(|(_, member)| member.ready == wanted)
                    .map(|(ip, member)| (*ip, member.clone()));
                members
                    .map(|(ip, it)| Address {
                        ip,
                        hostname: it.hostname,
                        node_name: it.node,
                        target_ref: Some(it.reference),
                    })
                    .collect()
            };
            Subset { addresses: addresses(true), not_ready_addresses: addresses(false), ports: ports.clone() }
        });
        let mut content = Self { subsets: subsets.collect() };
        let is_cut = content.truncate();
        let mut labels = tags(
            existing
                .into_iter()
                .flat_map(|existing| existing.header.labels.iter())
                .map(|(key, _)| (key.as_str(), None)),
        );
        labels.extend(face.labels.clone());
        // Otherwise the controller manager would copy it into a second set of slices.
        labels.extend(tags([("endpointslice.kubernetes.io/skip-mirror", Some("true"))]));
        Desired {
            name: name.into(),
            labels,
            annotations: tags([(DOMAIN, domain), (OVER_CAPACITY, is_cut.then_some("truncated"))]),
            content,
        }
    }

    /// Keeps ready addresses first, and some for every port. Returns whether any had to go.
    fn truncate(&mut self) -> bool {
        let size = |subset: &Subset| subset.addresses.len() + subset.not_ready_addresses.len();
        let total: usize = self.subsets.iter().map(size).sum();
        if total <= CAPACITY {
            return false;
        }
        for subset in &mut self.subsets {
            let share = (size(subset) * CAPACITY / total).max(1);
            subset.addresses.truncate(share);
            subset.not_ready_addresses.truncate(share - subset.addresses.len());
        }
        true
    }
}

impl Content for LegacyEndpoints {
    fn kind() -> Kind {
        Kind::of::<core::Endpoints>()
    }
}

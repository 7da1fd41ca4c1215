//! Builds the desired Endpoints object.

use super::{
    converge::{Desired, MetadataPatch, metadata_patch},
    groups::{Addresses, Groups},
    service::{DOMAIN, ServiceLayout},
};
use crate::cache::{
    legacy::{LegacyEndpoints, Subset, SubsetAddress},
    object::Object,
    port::PortSet,
};

/// The most addresses that Kubernetes' own controller puts in one Endpoints object.
const CAPACITY: usize = 1000;
/// The annotation with which Kubernetes marks an Endpoints object that was truncated.
const OVER_CAPACITY: &str = "endpoints.kubernetes.io/over-capacity";
/// Without this label, the controller manager would mirror the Endpoints object into a second set of slices.
const SKIP_MIRROR: &str = "endpointslice.kubernetes.io/skip-mirror";

/// Returns the Endpoints object of one Service. The object gets the Service's labels, and loses any others.
pub(super) fn desired_endpoints(
    name: &str,
    groups: &Groups,
    layout: &ServiceLayout,
    domain: Option<&str>,
    existing: Option<&Object<LegacyEndpoints>>,
) -> Desired<LegacyEndpoints> {
    let mut subsets: Vec<_> = groups.iter().map(|(ports, addresses)| subset(ports, addresses)).collect();
    let is_truncated = truncate(&mut subsets);
    let mut labels = MetadataPatch::new();
    if let Some(existing) = existing {
        labels.extend(existing.header.labels.iter().map(|(key, _)| (key.as_str().into(), None)));
    }
    labels.extend(layout.labels.clone());
    labels.insert(SKIP_MIRROR.into(), Some("true".into()));
    Desired {
        name: name.into(),
        labels,
        annotations: metadata_patch([(DOMAIN, domain), (OVER_CAPACITY, is_truncated.then_some("truncated"))]),
        content: LegacyEndpoints { subsets },
    }
}

fn subset(ports: &PortSet, addresses: &Addresses) -> Subset {
    let mut subset = Subset { ports: ports.clone(), ..Subset::default() };
    for (ip, entry) in addresses {
        let list = if entry.ready { &mut subset.addresses } else { &mut subset.not_ready_addresses };
        list.push(SubsetAddress {
            ip: *ip,
            hostname: entry.hostname.clone(),
            node_name: entry.node.clone(),
            target_ref: Some(entry.reference.clone()),
        });
    }
    subset
}

/// Cuts the subsets down to [`CAPACITY`] addresses, and returns whether there were more. Every subset keeps at least
/// one address, and ready addresses are kept first.
fn truncate(subsets: &mut [Subset]) -> bool {
    let size = |subset: &Subset| subset.addresses.len() + subset.not_ready_addresses.len();
    let total: usize = subsets.iter().map(size).sum();
    if total <= CAPACITY {
        return false;
    }
    for subset in subsets {
        let share = (size(subset) * CAPACITY / total).max(1);
        subset.addresses.truncate(share);
        subset.not_ready_addresses.truncate(share - subset.addresses.len());
    }
    true
}

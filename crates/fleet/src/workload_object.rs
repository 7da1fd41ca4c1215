//! The record of a Deployment, a StatefulSet or another workload, which says who is responsible for it.

use crate::{Entry, Labels, Owner, catalog::entry, wire};

/// The metadata of a workload.
#[derive(PartialEq)]
pub struct WorkloadObject {
    /// The workload's own labels, which its pods need not have.
    pub labels: Labels,
    /// The object that controls the workload, such as the Deployment of a ReplicaSet.
    pub controller: Option<Owner>,
}

impl From<wire::WorkloadObject> for Entry<WorkloadObject> {
    fn from(wire::WorkloadObject { metadata }: wire::WorkloadObject) -> Self {
        let controller = metadata.owner_references.iter().find(|owner| owner.controller).cloned().map(Owner::from);
        entry(&metadata, WorkloadObject { labels: metadata.labels.as_slice().into(), controller })
    }
}

//! Reads the Lease of a node that has stopped reporting, for `due.unhealthy`.

use nodekeep_client::{Permission, Wire};
use nodekeep_fleet::{Entry, KeyRef, wire};
use nodekeep_policy::{disruption::LeaseReading, garbage::NODE_LEASES};

use super::{ProviderError, Providers};

impl Providers {
    pub(crate) async fn read_node_lease(&self, node: &str) -> LeaseReading {
        match self.cluster.get::<wire::Lease>(&wire::Lease::kind(), KeyRef { namespace: NODE_LEASES, name: node }).await
        {
            Ok(Some(lease)) => LeaseReading::Found(Entry::from(lease).facts),
            Ok(None) => LeaseReading::Missing,
            Err(error) => {
                tracing::warn!(%error, "cannot read the node's Lease, so it is not known whether its kubelet is dead");
                LeaseReading::Failed
            }
        }
    }

    pub(super) async fn inspect_node_leases(&self) -> Result<(), ProviderError> {
        let any_lease = KeyRef { namespace: NODE_LEASES, name: "" };
        if self.cluster.may(&Permission::new("get", &wire::Lease::kind(), "", any_lease)).await? {
            return Ok(());
        }
        Err(ProviderError::Misconfigured(format!(
            "due.unhealthy needs the controller to read the Leases in {NODE_LEASES}: set the chart's value \
             disruption.allowRepair=true"
        )))
    }
}

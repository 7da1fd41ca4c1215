//! The four kinds of Cluster API that we read.

use std::marker::PhantomData;

use nodekeep_client::{Kind, Wire};
use nodekeep_fleet::{Entry, KeyRef};
use nodekeep_policy::disruption::cluster_api::Object;
use serde::Deserialize;

pub(super) trait CapiKind: Send + 'static {
    const NAME: &'static str;

    fn kind() -> Kind {
        let plural = Self::NAME.to_lowercase() + "s";
        Kind { api_version: "cluster.x-k8s.io/v1beta2".into(), name: Self::NAME.into(), plural }
    }
}

pub(super) struct Machines;
pub(super) struct MachineSets;
pub(super) struct MachineDeployments;
pub(super) struct Clusters;

impl CapiKind for Machines {
    const NAME: &'static str = "Machine";
}

impl CapiKind for MachineSets {
    const NAME: &'static str = "MachineSet";
}

impl CapiKind for MachineDeployments {
    const NAME: &'static str = "MachineDeployment";
}

impl CapiKind for Clusters {
    const NAME: &'static str = "Cluster";
}

/// Decodes an object of the kind `K`.
#[derive(Deserialize)]
#[serde(transparent, bound = "")]
pub(super) struct WireObject<K>(Object, #[serde(skip)] PhantomData<K>);

impl<K: CapiKind> Wire for WireObject<K> {
    type Record = Entry<Object>;

    fn kind() -> Kind {
        K::kind()
    }

    fn identity(&self) -> (KeyRef<'_>, &str) {
        (self.0.metadata.key(), &self.0.metadata.resource_version)
    }

    fn into_record(self) -> Result<Self::Record, String> {
        Ok(Entry { key: self.0.metadata.key().into(), facts: self.0.slimmed() })
    }
}

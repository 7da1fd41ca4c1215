//! The kinds that make up a [`Fleet`], for programs that load all of them in the same way.

use k8s_openapi::api::{
    admissionregistration::v1 as admission, apps::v1 as apps, autoscaling::v2 as autoscaling, batch::v1 as batch,
    coordination::v1 as coordination, core::v1 as core, node::v1 as node, policy::v1 as policy,
    scheduling::v1 as scheduling, storage::v1 as storage,
};
use nodekeep_fleet::{self as fleet, CatalogKind, Entry, Fleet, Update, wire};

use crate::{Health, Kind, Wire, json_kind, protobuf_kind};

/// A kind that a [`Fleet`] holds.
pub trait Source: Wire {
    /// The kind's place in the Fleet's catalog, whose kinds are optional. It is `None` for nodes and pods, which are
    /// required.
    const SECTION: Option<CatalogKind>;

    /// Applies an update to the Fleet.
    fn apply(fleet: &mut Fleet, update: Update<'_, Self::Record>);
}

/// A visitor that [`each_source`] calls once for each [`Source`].
pub trait EachSource {
    /// Handles the source `S`.
    fn visit<S: Source>(&mut self);
}

impl Source for wire::Node {
    const SECTION: Option<CatalogKind> = None;

    fn apply(fleet: &mut Fleet, update: Update<'_, fleet::Node>) {
        fleet.update_nodes(update, |_| ());
    }
}

impl Source for wire::Pod {
    const SECTION: Option<CatalogKind> = None;

    fn apply(fleet: &mut Fleet, update: Update<'_, fleet::Pod>) {
        fleet.update_pods(update, |_| ());
    }
}

macro_rules! entry_kind {
    ($wire:ty, $facts:ty, $($kind:tt)*) => {
        impl Wire for $wire {
            type Record = Entry<$facts>;
            $($kind)*

            fn into_record(self) -> Result<Self::Record, String> {
                Ok(self.into())
            }
        }
    };
}

entry_kind!(wire::DisruptionBudget, fleet::DisruptionBudget, json_kind!(Kind::of::<policy::PodDisruptionBudget>()););
entry_kind!(wire::DaemonSet, fleet::DaemonSet, json_kind!(Kind::of::<apps::DaemonSet>()););
entry_kind!(wire::Deployment, fleet::Deployment, json_kind!(Kind::of::<apps::Deployment>()););
entry_kind!(wire::Lease, fleet::Heartbeat, protobuf_kind!(coordination::Lease););
entry_kind!(wire::Job, fleet::JobState, protobuf_kind!(batch::Job););
entry_kind!(wire::RetriedJob, fleet::JobRetries, json_kind!(Kind::of::<batch::Job>()););
entry_kind!(wire::SelectingService, fleet::Labels, json_kind!(Kind::of::<core::Service>()););
// Each of these two decodes several kinds. `Feed::of_kind` chooses another.
entry_kind!(wire::WorkloadObject, fleet::WorkloadObject, json_kind!(Kind::of::<apps::Deployment>()););
entry_kind!(
    wire::WebhookConfiguration,
    Vec<fleet::Webhook>,
    json_kind!(Kind::of::<admission::ValidatingWebhookConfiguration>());
);

macro_rules! catalog {
    ($($section:ident: $wire:ty => $field:ident: $facts:ty, $kind:expr;)*) => {
        $(
            entry_kind!($wire, $facts, json_kind!($kind););

            impl Source for $wire {
                const SECTION: Option<CatalogKind> = Some(CatalogKind::$section);

                fn apply(fleet: &mut Fleet, update: Update<'_, Self::Record>) {
                    fleet.catalog.$field.update(update, |_, _| ());
                }
            }
        )*

        /// Visits nodes, pods, and each kind of the catalog.
        pub fn each_source(visitor: &mut impl EachSource) {
            visitor.visit::<wire::Node>();
            visitor.visit::<wire::Pod>();
            $(visitor.visit::<$wire>();)*
        }
    };
}

catalog! {
    Namespace: wire::Namespace => namespaces: fleet::Labels, Kind::of::<core::Namespace>();
    PersistentVolumeClaim: wire::VolumeClaim => volume_claims: fleet::VolumeClaim,
        Kind::of::<core::PersistentVolumeClaim>();
    PersistentVolume: wire::PersistentVolume => volumes: fleet::Volume, Kind::of::<core::PersistentVolume>();
    StorageClass: wire::StorageClass => storage_classes: fleet::StorageClass, Kind::of::<storage::StorageClass>();
    CSINode: wire::CsiNode => volume_limits: Vec<(fleet::Text, usize)>, Kind::of::<storage::CSINode>();
    VolumeAttachment: wire::Attachment => attachments: fleet::Attachment, Kind::of::<storage::VolumeAttachment>();
    ResourceClaim: wire::ResourceClaim => device_claims: fleet::DeviceClaim, dra_kind("ResourceClaim", "resourceclaims");
    RuntimeClass: wire::RuntimeClass => runtime_classes: fleet::RuntimeClass, Kind::of::<node::RuntimeClass>();
    LimitRange: wire::LimitRange => limit_ranges: Vec<wire::LimitRangeItem>, Kind::of::<core::LimitRange>();
    ResourceQuota: wire::ResourceQuota => quotas: fleet::Quota, Kind::of::<core::ResourceQuota>();
    PriorityClass: wire::PriorityClass => priority_classes: fleet::PriorityClass,
        Kind::of::<scheduling::PriorityClass>();
    HorizontalPodAutoscaler: wire::Autoscaler => autoscalers: fleet::Autoscaler,
        Kind::of::<autoscaling::HorizontalPodAutoscaler>();
    CSIDriver: wire::CsiDriverObject => csi_drivers: fleet::CsiDriver, Kind::of::<storage::CSIDriver>();
    DeviceClass: wire::DeviceClass => device_classes: fleet::DeviceClass, dra_kind("DeviceClass", "deviceclasses");
}

/// This version is newer than the oldest Kubernetes whose types we build with.
fn dra_kind(name: &str, plural: &str) -> Kind {
    Kind { api_version: "resource.k8s.io/v1".into(), name: name.into(), plural: plural.into() }
}

/// Returns the kinds in the catalog whose caches are not current.
pub fn unreadable_sections(health: &Health) -> Vec<CatalogKind> {
    struct Checker<'a> {
        health: &'a Health,
        unreadable: Vec<CatalogKind>,
    }

    impl EachSource for Checker<'_> {
        fn visit<S: Source>(&mut self) {
            if let Some(kind) = S::SECTION
                && !self.health.is_synced(&S::kind().name)
            {
                self.unreadable.push(kind);
            }
        }
    }

    let mut checker = Checker { health, unreadable: Vec::new() };
    each_source(&mut checker);
    checker.unreadable
}

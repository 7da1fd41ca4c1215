//! The other kinds that affect where a pod fits or whether it may be evicted. Their objects are few and small, so they
//! are decoded only from JSON.

use serde::Deserialize;

use super::{Amount, Condition, LabelSelector, Meta, NodeSelector, Pair, PodSpec, Toleration, amounts, pairs};

/// Kubernetes' `IntOrString`.
#[derive(Deserialize)]
#[serde(untagged, expecting = "write a whole number, or a percentage such as 10%")]
pub enum NumberOrText {
    Number(i64),
    Text(String),
}

json_structs! {
    Namespace { metadata: Meta }

    VolumeClaim { metadata: Meta, spec: VolumeClaimSpec, status: VolumeClaimStatus }
    VolumeClaimSpec { volume_name: String, storage_class_name: String, access_modes: Vec<String> }
    VolumeClaimStatus { phase: String }

    PersistentVolume { metadata: Meta, spec: PersistentVolumeSpec, status: PersistentVolumeStatus }
    PersistentVolumeStatus { phase: String }
    PersistentVolumeSpec { csi: Option<CsiSource>, node_affinity: VolumeAffinity, claim_ref: Option<ClaimRef> }
    ClaimRef { namespace: String, name: String }
    CsiSource { driver: String, volume_handle: String }
    VolumeAffinity { required: Option<NodeSelector> }

    StorageClass {
        metadata: Meta, provisioner: String, volume_binding_mode: String, allowed_topologies: Option<Vec<TopologyTerm>>
    }
    TopologyTerm { match_label_expressions: Vec<TopologyLabel> }
    TopologyLabel { key: String, values: Vec<String> }

    CsiNode { metadata: Meta, spec: CsiNodeSpec }
    CsiNodeSpec { drivers: Option<Vec<CsiDriver>> }
    CsiDriver { name: String, allocatable: CsiAllocatable }
    CsiAllocatable { count: Option<usize> }

    CsiDriverObject { metadata: Meta, spec: CsiDriverSpec }
    CsiDriverSpec { prevent_pod_scheduling_if_missing: bool }

    DeviceClass { metadata: Meta, spec: DeviceClassSpec }
    DeviceClassSpec { extended_resource_name: String }

    Attachment { metadata: Meta, spec: AttachmentSpec }
    AttachmentSpec { attacher: String, node_name: String, source: AttachmentSource }
    AttachmentSource { persistent_volume_name: String }

    ResourceClaim { metadata: Meta, status: ResourceClaimStatus }
    ResourceClaimStatus { allocation: Option<Allocation> }
    Allocation { node_selector: Option<NodeSelector> }

    DisruptionBudget { metadata: Meta, spec: DisruptionBudgetSpec, status: DisruptionBudgetStatus }
    DisruptionBudgetSpec {
        selector: Option<LabelSelector>, unhealthy_pod_eviction_policy: String,
        min_available: Option<NumberOrText>, max_unavailable: Option<NumberOrText>
    }
    DisruptionBudgetStatus {
        observed_generation: i64, disruptions_allowed: i64, current_healthy: i64, desired_healthy: i64,
        expected_pods: i64, conditions: Option<Vec<Condition>>
    }

    DaemonSet { metadata: Meta, spec: DaemonSetSpec }
    DaemonSetSpec { template: PodTemplate }
    PodTemplate { spec: PodSpec }

    RuntimeClass { metadata: Meta, overhead: Overhead, scheduling: Scheduling }
    Overhead { #[serde(deserialize_with = "amounts")] pod_fixed: Vec<Amount> }
    Scheduling { #[serde(deserialize_with = "pairs")] node_selector: Vec<Pair>, tolerations: Vec<Toleration> }
}

//! The annotations and local volumes that affect whether a pod may be evicted.

use jiff::Timestamp;

use super::Detachment;
use crate::{Labels, wire};

/// The key suffixes of the annotations that allow or forbid a pod's eviction. Each tool, such as Karpenter or
/// cluster-autoscaler, has its own prefix.
const ANNOTATION_SUFFIXES: [&str; 6] =
    ["/do-not-disrupt", "/do-not-evict", "/safe-to-evict", "/enable-ds-eviction", "/replace-first", "/detached-from"];

/// cluster-autoscaler's annotation that lists the volumes of a pod whose data may be lost.
const EXPENDABLE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

/// A pod's annotations that allow or forbid its eviction. Most pods have none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EvictionAnnotations {
    /// The annotations, by their full keys.
    pub annotations: Labels,
    /// The pod's start time, from which an annotation with a time limit is measured.
    pub started: Option<Timestamp>,
    /// When the pod was taken from its ReplicaSet, if it has been. See [`Detachment`].
    pub detached_at: Option<Timestamp>,
}

impl EvictionAnnotations {
    pub(super) fn new(metadata: &wire::Meta, status: &wire::PodStatus) -> Option<Box<Self>> {
        let is_about_eviction =
            |pair: &&wire::Pair| ANNOTATION_SUFFIXES.iter().any(|suffix| pair.key.ends_with(suffix));
        let mut pairs = metadata.annotations.iter().filter(is_about_eviction).peekable();
        // Most pods return here, without allocating.
        pairs.peek()?;
        let annotations = pairs.map(|pair| (&pair.key, &pair.value)).collect();
        let detached_at = Detachment::of(metadata).map(|detachment| detachment.at);
        Some(Box::new(Self { annotations, started: status.start_time.timestamp(), detached_at }))
    }
}

/// The kinds of volume through which a pod can write to its node's disk. Volumes that the pod lists as safe to evict do
/// not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LocalStorage {
    /// Whether the pod can write to an emptyDir on disk.
    pub empty_dir: bool,
    /// Whether the pod can write to a hostPath.
    pub host_path: bool,
}

impl LocalStorage {
    pub(super) fn new(metadata: &wire::Meta, spec: &wire::PodSpec) -> Self {
        let is_expendable = |volume: &wire::Volume| {
            let listed = metadata.annotation(EXPENDABLE_VOLUMES);
            listed.is_some_and(|listed| listed.split(',').any(|name| name.trim() == volume.name))
        };
        let is_writable = |volume: &wire::Volume| {
            let mounts = spec.containers.iter().chain(&spec.init_containers).flat_map(|each| &each.volume_mounts);
            let mut mounts = mounts.filter(|mount| mount.name == volume.name).peekable();
            // A volume with no known mount is assumed to be writable.
            mounts.peek().is_none() || mounts.any(|mount| !mount.read_only)
        };
        let has = |is_kind: fn(&wire::VolumeSource) -> bool| {
            spec.volumes.iter().any(|volume| is_kind(&volume.source) && is_writable(volume) && !is_expendable(volume))
        };
        Self {
            empty_dir: has(|source| source.empty_dir.as_ref().is_some_and(|empty_dir| !empty_dir.in_memory)),
            host_path: has(|source| source.host_path.is_some()),
        }
    }
}

//! What bears on whether a pod may be evicted.

use jiff::Timestamp;

use crate::{Labels, wire};

/// How the keys end of the annotations with which tools let a pod say whether it may be evicted.
const ANNOTATION_SUFFIXES: [&str; 4] = ["/do-not-disrupt", "/do-not-evict", "/safe-to-evict", "/enable-ds-eviction"];

/// cluster-autoscaler's annotation that lists the volumes of a pod whose data may be lost.
const EXPENDABLE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

/// What a pod says about being evicted. Most say nothing.
#[derive(Debug, PartialEq, Eq)]
pub struct EvictionAnnotations {
    /// Its annotations on the matter.
    pub annotations: Labels,
    /// When it started, from which a wish with a time limit counts.
    pub started: Option<Timestamp>,
}

impl EvictionAnnotations {
    pub(super) fn new(metadata: &wire::Meta, status: &wire::PodStatus) -> Option<Box<Self>> {
        let is_wish = |pair: &&wire::Pair| ANNOTATION_SUFFIXES.iter().any(|suffix| pair.key.ends_with(suffix));
        let mut wishes = metadata.annotations.iter().filter(is_wish).map(|pair| (&pair.key, &pair.value)).peekable();
        wishes.peek()?;
        Some(Box::new(Self { annotations: wishes.collect(), started: status.start_time.timestamp() }))
    }
}

/// Where on its node's disk a pod can write. Volumes that the pod has declared expendable do not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LocalStorage {
    /// To an emptyDir.
    pub empty_dir: bool,
    /// To a hostPath.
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
            let read_only = mounts.filter(|mount| mount.name == volume.name).map(|mount| mount.read_only);
            read_only.min() != Some(true)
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

//! Records of the other kinds that bear on where a pod fits.

use crate::{Key, Keyed, Labels, NodeSelector, Operator, Requirement, Selector, Store, Text, wire};

/// Everything beside nodes and pods that the scheduler's filters read.
#[derive(Default)]
pub struct Catalog {
    /// Namespaces.
    pub namespaces: Store<Entry<Labels>>,
    /// PersistentVolumeClaims.
    pub volume_claims: Store<Entry<VolumeClaim>>,
    /// PersistentVolumes.
    pub volumes: Store<Entry<Volume>>,
    /// StorageClasses.
    pub storage_classes: Store<Entry<StorageClass>>,
    /// CSINodes: how many volumes each driver can attach.
    pub volume_limits: Store<Entry<Vec<(Text, usize)>>>,
    /// VolumeAttachments.
    pub attachments: Store<Entry<Attachment>>,
    /// ResourceClaims.
    pub device_claims: Store<Entry<DeviceClaim>>,
    /// RuntimeClasses.
    pub runtime_classes: Store<Entry<RuntimeClass>>,
    /// The names of further scheduler profiles that, as the user has told us, run the default filters.
    pub scheduler_names: Vec<Text>,
}

/// One of the kinds in a [`Catalog`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "each is named as its kind")]
pub enum CatalogKind {
    Namespace,
    PersistentVolumeClaim,
    PersistentVolume,
    StorageClass,
    CSINode,
    VolumeAttachment,
    ResourceClaim,
    RuntimeClass,
}

/// A record with its key.
#[derive(PartialEq)]
pub struct Entry<T> {
    /// Its namespace and name.
    pub key: Key,
    /// What we keep of it.
    pub facts: T,
}

impl<T> Keyed for Entry<T> {
    fn key(&self) -> &Key {
        &self.key
    }
}

impl<T: PartialEq> Store<Entry<T>> {
    /// What we keep of an object. `namespace` is empty for a cluster-scoped one.
    pub fn facts(&self, namespace: &str, name: &str) -> Option<&T> {
        self.get(&Key::new(namespace, name)).map(|entry| &entry.facts)
    }
}

/// A PersistentVolumeClaim.
#[derive(PartialEq)]
pub struct VolumeClaim {
    /// The volume that it names.
    pub volume: Option<Text>,
    /// Whether the binding to that volume is complete.
    pub is_bound: bool,
    /// Whether it is being deleted, or its volume is lost.
    pub is_unusable: bool,
    /// Whether only one pod may use it.
    pub is_exclusive: bool,
    /// Whether a pod controls it, so that it is deleted with that pod.
    pub is_ephemeral: bool,
    /// Its StorageClass.
    pub class: Text,
}

/// A PersistentVolume.
#[derive(PartialEq)]
pub struct Volume {
    /// Whether a claim has it.
    pub is_bound: bool,
    /// The claim that it is bound to.
    pub claim: Option<Key>,
    /// Its CSI driver and handle.
    pub csi: Option<(Text, Box<str>)>,
    /// The nodes that can reach it.
    pub nodes: Option<NodeSelector>,
    /// Its zone and region labels, which say the same in an older way.
    pub topology: Labels,
}

/// The labels that confine a volume to a zone or region, each with the label that has succeeded it.
pub const TOPOLOGY_LABELS: [(&str, &str); 4] = [
    ("topology.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("topology.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
];

/// A StorageClass.
#[derive(PartialEq)]
pub struct StorageClass {
    /// Its driver.
    pub provisioner: Text,
    /// Whether its claims are bound only once a pod needs them.
    pub waits_for_pod: bool,
    /// Its volumes can be made for the nodes that match one of these selectors. With none, they can be made anywhere.
    pub allowed_topologies: Box<[Selector]>,
}

impl StorageClass {
    /// Whether a driver makes a volume for each new claim. Otherwise an administrator has made them in advance.
    pub fn provisions_on_demand(&self) -> bool {
        *self.provisioner != *"kubernetes.io/no-provisioner"
    }
}

/// A VolumeAttachment.
#[derive(PartialEq)]
pub struct Attachment {
    /// The node.
    pub node: Text,
    /// The driver.
    pub driver: Text,
    /// The PersistentVolume.
    pub volume: Text,
}

/// A ResourceClaim.
#[derive(PartialEq)]
pub enum DeviceClaim {
    /// It has no devices yet.
    Unallocated,
    /// It has devices, which these nodes can reach; or all can.
    Allocated(Option<NodeSelector>),
    /// It is being deleted.
    Terminating,
}

/// A RuntimeClass: what admission adds to a pod that names it.
#[derive(PartialEq)]
pub struct RuntimeClass {
    /// Its overhead.
    pub overhead: Vec<wire::Amount>,
    /// More of its node selector.
    pub node_selector: Vec<wire::Pair>,
    /// More tolerations.
    pub tolerations: Vec<wire::Toleration>,
}

impl RuntimeClass {
    /// Does to a pod what admission does, once.
    pub fn apply_to(&self, spec: &mut wire::PodSpec) {
        spec.runtime_class_name.clear();
        spec.overhead.clone_from(&self.overhead);
        spec.node_selector.extend_from_slice(&self.node_selector);
        spec.tolerations.extend_from_slice(&self.tolerations);
    }
}

fn entry<T>(metadata: &wire::Meta, facts: T) -> Entry<T> {
    Entry { key: metadata.key().into(), facts }
}

impl From<wire::Namespace> for Entry<Labels> {
    fn from(wire::Namespace { metadata }: wire::Namespace) -> Self {
        entry(&metadata, metadata.labels.as_slice().into())
    }
}

impl From<wire::VolumeClaim> for Entry<VolumeClaim> {
    fn from(wire::VolumeClaim { metadata, spec, status }: wire::VolumeClaim) -> Self {
        let completed = metadata.annotation("pv.kubernetes.io/bind-completed").is_some() || status.phase == "Bound";
        let claim = VolumeClaim {
            volume: Text::non_empty(&spec.volume_name),
            is_bound: completed && !spec.volume_name.is_empty(),
            is_unusable: status.phase == "Lost" || metadata.deletion_timestamp.timestamp().is_some(),
            is_exclusive: spec.access_modes.iter().any(|mode| mode == "ReadWriteOncePod"),
            is_ephemeral: metadata.owner_references.iter().any(|owner| owner.controller && owner.kind == "Pod"),
            class: metadata
                .annotation("volume.beta.kubernetes.io/storage-class")
                .unwrap_or(&spec.storage_class_name)
                .into(),
        };
        entry(&metadata, claim)
    }
}

impl From<wire::PersistentVolume> for Entry<Volume> {
    fn from(wire::PersistentVolume { metadata, spec, status }: wire::PersistentVolume) -> Self {
        let topology = metadata.labels.iter().filter(|label| TOPOLOGY_LABELS.iter().any(|(key, _)| *key == label.key));
        let volume = Volume {
            is_bound: status.phase == "Bound",
            claim: spec.claim_ref.map(|claim| Key::new(&claim.namespace, &claim.name)),
            csi: spec.csi.map(|csi| (Text::from(&csi.driver), csi.volume_handle.into())),
            nodes: spec.node_affinity.required.as_ref().map(NodeSelector::by_labels_alone),
            topology: topology.map(|label| (&label.key, &label.value)).collect(),
        };
        entry(&metadata, volume)
    }
}

impl From<wire::StorageClass> for Entry<StorageClass> {
    fn from(class: wire::StorageClass) -> Self {
        let waits_for_pod = class.volume_binding_mode == "WaitForFirstConsumer";
        let requirement = |label: &wire::TopologyLabel| Requirement {
            key: Text::from(&label.key),
            operator: Operator::In(label.values.iter().map(Text::from).collect()),
        };
        let terms = class.allowed_topologies.iter().flatten();
        let allowed_topologies = terms.map(|term| term.match_label_expressions.iter().map(requirement).collect());
        let facts = StorageClass {
            provisioner: Text::from(&class.provisioner),
            waits_for_pod,
            allowed_topologies: allowed_topologies.collect(),
        };
        entry(&class.metadata, facts)
    }
}

impl From<wire::CsiNode> for Entry<Vec<(Text, usize)>> {
    fn from(wire::CsiNode { metadata, spec }: wire::CsiNode) -> Self {
        let limits = spec
            .drivers
            .iter()
            .flatten()
            .filter_map(|driver| Some((Text::from(&driver.name), driver.allocatable.count?)));
        entry(&metadata, limits.collect())
    }
}

impl From<wire::Attachment> for Entry<Attachment> {
    fn from(wire::Attachment { metadata, spec }: wire::Attachment) -> Self {
        let [node, driver, volume] =
            [&spec.node_name, &spec.attacher, &spec.source.persistent_volume_name].map(Text::from);
        entry(&metadata, Attachment { node, driver, volume })
    }
}

impl From<wire::ResourceClaim> for Entry<DeviceClaim> {
    fn from(wire::ResourceClaim { metadata, status }: wire::ResourceClaim) -> Self {
        let claim = match status.allocation {
            _ if metadata.deletion_timestamp.timestamp().is_some() => DeviceClaim::Terminating,
            Some(allocation) => DeviceClaim::Allocated(allocation.node_selector.as_ref().map(NodeSelector::from)),
            None => DeviceClaim::Unallocated,
        };
        entry(&metadata, claim)
    }
}

impl From<wire::RuntimeClass> for Entry<RuntimeClass> {
    fn from(wire::RuntimeClass { metadata, overhead, scheduling }: wire::RuntimeClass) -> Self {
        let wire::Scheduling { node_selector, tolerations } = scheduling;
        entry(&metadata, RuntimeClass { overhead: overhead.pod_fixed, node_selector, tolerations })
    }
}

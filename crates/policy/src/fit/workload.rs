//! What there is to place.

use std::sync::Arc;

use nodekeep_fleet::{Claim, Pod, QuantityError, Section, Text, wire};

use super::{Reason, WhatIf, defaults};

/// The most replicas of one workload that can be asked for.
pub const MAX_REPLICAS: u32 = 100_000;

/// How many pods a workload has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replicas {
    /// So many.
    Count(u32),
    /// One on each node that it selects and tolerates, as a DaemonSet has.
    PerNode,
}

/// A workload as it was written, before the API server has seen it.
pub struct Manifest {
    /// Such as `Deployment`.
    pub kind: String,
    /// Its pod, under the workload's own namespace and name.
    pub pod: wire::Pod,
    /// How many.
    pub replicas: Replicas,
    /// The PersistentVolumeClaims that are made along with it, if they do not exist.
    pub new_claims: Vec<String>,
    /// The names of its `volumeClaimTemplates`.
    pub claim_templates: Vec<String>,
}

impl Manifest {
    /// About how many bytes bear on fit, once labels have been copied into the terms that ask for them.
    pub fn rule_bytes(&self) -> usize {
        let wire::Pod { metadata, spec, .. } = &self.pod;
        let terms = spec.affinity.pod_affinity.required.iter().chain(&spec.affinity.pod_anti_affinity.required);
        let copies = terms.filter(|term| !(term.match_label_keys.is_empty() && term.mismatch_label_keys.is_empty()));
        let names = metadata.namespace.len() + metadata.name.len();
        let labels: usize = metadata.labels.iter().map(|label| label.key.len() + label.value.len()).sum();
        let claims: usize = self.claim_templates.iter().map(|template| template.len() + names).sum();
        let copies = 1 + copies.count() + spec.topology_spread_constraints.len();
        spec.protobuf_size() + (names + labels) * copies + claims
    }
}

/// Identical pods to place.
pub struct Workload {
    pub(super) kind: Text,
    pub(super) pod: Arc<Pod>,
    pub(super) replicas: Replicas,
    /// Whether the pod exists already, and its owner would make another like it.
    pub(super) is_successor: bool,
    /// The only node that it may go to.
    pub(super) node_name: Option<Text>,
    /// What holds on every node.
    pub(super) reasons_for_all_nodes: Vec<Reason>,
}

impl Workload {
    /// The pod that its owner would make in place of this one.
    pub(super) fn successor_of(pod: &Arc<Pod>) -> Self {
        Self {
            kind: "Pod".into(),
            pod: Arc::clone(pod),
            replicas: Replicas::Count(1),
            is_successor: true,
            node_name: None,
            reasons_for_all_nodes: Vec::new(),
        }
    }

    /// Applies the defaults of the API server and of the workload's controller.
    pub(super) fn admit(manifest: Manifest, view: &WhatIf<'_>) -> Result<Self, QuantityError> {
        let Manifest { kind, pod: wire::Pod { mut metadata, mut spec, .. }, replicas, new_claims, claim_templates } =
            manifest;
        // A pod that was read back from a cluster names the node that it is on, and its reader asks where else it fits.
        let node_name = Text::non_empty(&std::mem::take(&mut spec.node_name)).filter(|_| metadata.uid.is_empty());
        metadata.deletion_timestamp = wire::Time::default();
        let (name, revision) = (metadata.name.clone(), format!("new-{}", metadata.name));
        let added = match kind.as_str() {
            "Deployment" => vec![("pod-template-hash", &revision)],
            "StatefulSet" | "DaemonSet" => vec![("controller-revision-hash", &revision)],
            "Job" | "CronJob" => {
                let name = if kind == "Job" { &name } else { &revision };
                let (job, uid) = (
                    ["job-name", "batch.kubernetes.io/job-name"],
                    ["controller-uid", "batch.kubernetes.io/controller-uid"],
                );
                job.map(|key| (key, name)).into_iter().chain(uid.map(|key| (key, &revision))).collect()
            }
            _ => Vec::new(),
        };
        metadata
            .labels
            .extend(added.into_iter().map(|(key, value)| wire::Pair { key: key.into(), value: value.into() }));
        if node_name.is_some() {
            // It passes the scheduler by, and a kubelet minds neither a cordon nor these taints.
            spec.tolerations.push(wire::Toleration {
                operator: "Exists".into(),
                effect: "NoSchedule".into(),
                ..Default::default()
            });
        }

        defaults::default_resources(&mut spec);
        defaults::merge_label_keys(&mut spec.affinity, &metadata.labels);
        defaults::tolerate(&mut spec, "NoExecute", &["not-ready", "unreachable"]);
        if replicas == Replicas::PerNode {
            let of_network = spec.host_network.then_some("network-unavailable");
            let conditions =
                ["unschedulable", "disk-pressure", "memory-pressure", "pid-pressure"].into_iter().chain(of_network);
            defaults::tolerate(&mut spec, "NoSchedule", &conditions.collect::<Vec<_>>());
        }
        let reasons_for_all_nodes = apply_runtime_class(&mut spec, view).err().into_iter().collect();

        let mut pod = Pod::try_from(wire::Pod { metadata, spec, status: wire::PodStatus::default() })?;
        for claim in pod.claims.iter_mut().flat_map(|claims| &mut claims.volumes) {
            let is_new = || view.catalog().volume_claims.facts(&pod.namespace, &claim.name).is_none();
            claim.is_generated |= new_claims.iter().any(|name| *name == *claim.name) && is_new();
        }
        for name in claim_templates {
            pod.claims
                .get_or_insert_default()
                .volumes
                .push(Claim { name: Text::from(&format!("{name}-{}", pod.name)), is_generated: true });
        }
        Ok(Self {
            kind: Text::from(&kind),
            pod: Arc::new(pod),
            replicas,
            is_successor: false,
            node_name,
            reasons_for_all_nodes,
        })
    }

    /// How many of its needs could each give a node a reason to refuse it.
    pub fn needs(&self) -> usize {
        let Pod { demand, placement, claims, .. } = &*self.pod;
        let claims = claims.as_ref().map_or(0, |claims| claims.volumes.len() + claims.devices.len());
        let terms = placement.affinity.len() + placement.anti_affinity.len() + placement.spread.len();
        demand.requests.iter().count() + placement.host_ports.len() + claims + terms
    }

    /// The most pods that it can come to on so many nodes.
    pub fn most_pods(&self, nodes: usize) -> usize {
        match self.replicas {
            Replicas::Count(count) => count as usize,
            Replicas::PerNode => nodes,
        }
    }
}

fn apply_runtime_class(spec: &mut wire::PodSpec, view: &WhatIf<'_>) -> Result<(), Reason> {
    let Some(name) = Text::non_empty(&spec.runtime_class_name) else { return Ok(()) };
    let Some(class) = view.catalog().runtime_classes.facts("", &name) else {
        let is_known = view.can_read(Section::RuntimeClass);
        return Err(if is_known {
            Reason::RuntimeClassMissing(name)
        } else {
            Reason::UnreadableKind(Section::RuntimeClass)
        });
    };
    class.apply_to(spec);
    Ok(())
}

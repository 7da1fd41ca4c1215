//! Workloads to place, and how a manifest becomes the pod that the scheduler would see.

use std::sync::Arc;

use nodekeep_fleet::{CatalogKind, Claim, Pod, QuantityError, Text, wire};

use super::{ClaimSpec, Details, Reason, Replaced, WhatIf, admission::QuotaCap, defaults, new_claims::NewClaim};

/// The highest replica count that a fit request may give one workload.
pub const MAX_REPLICAS: u32 = 100_000;

/// How many pods a workload has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replicas {
    /// A fixed number of pods.
    Count(u32),
    /// One pod on each node that the pod selects and tolerates, as for a DaemonSet.
    PerNode,
}

/// A workload as it was written, before the API server has seen it.
#[derive(Clone)]
pub struct Manifest {
    /// The workload's kind, such as `Deployment`.
    pub kind: String,
    /// The pod template, with the workload's own namespace and name.
    pub pod: wire::Pod,
    /// The number of pods.
    pub replicas: Replicas,
    /// What admission and upgrades need to know of the workload.
    pub details: Details,
    /// The names of the PersistentVolumeClaims that are applied with the workload, and so need not exist yet.
    pub new_claims: Vec<String>,
    /// The names of the workload's `volumeClaimTemplates`.
    pub claim_templates: Vec<String>,
    /// What the manifest says about those claims and templates, and about the pod's generic ephemeral volumes.
    pub claim_specs: Vec<ClaimSpec>,
}

impl Manifest {
    /// Estimates the size in bytes of the parts that affect fit, so that a caller can reject an oversized workload.
    /// The labels count once more for each term that may copy them through `matchLabelKeys`.
    pub fn rule_bytes(&self) -> usize {
        let wire::Pod { metadata, spec, .. } = &self.pod;
        let terms = spec.affinity.pod_affinity.required.iter().chain(&spec.affinity.pod_anti_affinity.required);
        let copying_terms =
            terms.filter(|term| !(term.match_label_keys.is_empty() && term.mismatch_label_keys.is_empty()));
        let names = metadata.namespace.len() + metadata.name.len();
        let labels: usize = metadata.labels.iter().map(|label| label.key.len() + label.value.len()).sum();
        let claims: usize = self.claim_templates.iter().map(|template| template.len() + names).sum();
        let copies = 1 + copying_terms.count() + spec.topology_spread_constraints.len();
        let classes: usize = self.claim_specs.iter().map(ClaimSpec::rule_bytes).sum();
        spec.protobuf_size() + (names + labels) * copies + claims + classes
    }
}

/// A set of identical pods to place.
#[derive(Clone)]
pub struct Workload {
    pub(super) kind: Text,
    pub(super) pod: Arc<Pod>,
    pub(super) replicas: Replicas,
    /// How many of the pods a ResourceQuota admits, if it does not admit them all.
    pub(super) quota_cap: Option<QuotaCap>,
    /// The running pods that the workload replaces, if the question is about an upgrade.
    pub(super) replaced: Option<Replaced>,
    /// Whether this is the replacement that an existing pod's owner would create.
    pub(super) is_successor: bool,
    /// The pod's `nodeName`, which rules out every other node.
    pub(super) node_name: Option<Text>,
    /// The reasons that do not depend on the node, such as a RuntimeClass that does not exist.
    pub(super) reasons_for_all_nodes: Vec<Reason>,
    /// The pod's claims that are created with the workload.
    pub(super) new_claims: Vec<NewClaim>,
}

impl Workload {
    /// The replacement that the owner of `pod` would create after an eviction.
    pub(super) fn successor_of(pod: &Arc<Pod>) -> Self {
        Self {
            kind: "Pod".into(),
            pod: Arc::clone(pod),
            replicas: Replicas::Count(1),
            quota_cap: None,
            replaced: None,
            is_successor: true,
            node_name: None,
            reasons_for_all_nodes: Vec::new(),
            new_claims: Vec::new(),
        }
    }

    /// Applies the defaults of the API server and of the workload's controller.
    pub(super) fn admit(manifest: Manifest, view: &WhatIf<'_>) -> Result<Self, QuantityError> {
        let Manifest {
            kind,
            pod: wire::Pod { mut metadata, mut spec, .. },
            replicas,
            details,
            new_claims,
            claim_templates,
            claim_specs,
        } = manifest;
        // A pod with a UID was exported from a cluster. Its `nodeName` says only where it runs now, and the user wants
        // to know where else it fits.
        let written_node_name = std::mem::take(&mut spec.node_name);
        let node_name = if metadata.uid.is_empty() { Text::non_empty(&written_node_name) } else { None };
        metadata.deletion_timestamp = wire::Time::default();
        add_controller_labels(&kind, &mut metadata);
        if node_name.is_some() {
            // A pod with `nodeName` bypasses the scheduler, and the kubelet ignores cordons and NoSchedule taints.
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
            add_daemon_set_tolerations(&mut spec);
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
            new_claims: NewClaim::all(claim_specs, &pod, view),
            pod: Arc::new(pod),
            replicas,
            quota_cap: None,
            replaced: details.replaced,
            is_successor: false,
            node_name,
            reasons_for_all_nodes,
        })
    }

    /// The number of requests, host ports, claims and terms. Each can add one reason to every node's verdict.
    pub fn needs(&self) -> usize {
        let Pod { demand, placement, claims, .. } = &*self.pod;
        let claims = claims.as_ref().map_or(0, |claims| claims.volumes.len() + claims.devices.len());
        let terms = placement.affinity.len() + placement.anti_affinity.len() + placement.spread.len();
        demand.requests.iter().count() + placement.host_ports.len() + claims + terms
    }

    /// The highest number of pods that the workload can have in a cluster of `nodes` nodes.
    pub fn most_pods(&self, nodes: usize) -> usize {
        match self.replicas {
            Replicas::Count(count) => count as usize,
            Replicas::PerNode => nodes,
        }
    }
}

/// Adds the labels that a workload's controller puts on its pods, with values that no existing pod has.
fn add_controller_labels(kind: &str, metadata: &mut wire::Meta) {
    let revision = format!("new-{}", metadata.name);
    let labels = &mut metadata.labels;
    let mut add = |key: &str, value: &String| labels.push(wire::Pair { key: key.into(), value: value.into() });
    match kind {
        "Deployment" => add("pod-template-hash", &revision),
        "StatefulSet" | "DaemonSet" => add("controller-revision-hash", &revision),
        "Job" | "CronJob" => {
            // A Job's own name is known. A CronJob generates a new name for each of its Jobs.
            let job_name = if kind == "Job" { &metadata.name } else { &revision };
            add("job-name", job_name);
            add("batch.kubernetes.io/job-name", job_name);
            add("controller-uid", &revision);
            add("batch.kubernetes.io/controller-uid", &revision);
        }
        _ => {}
    }
}

/// Adds the tolerations that the DaemonSet controller gives to its pods.
fn add_daemon_set_tolerations(spec: &mut wire::PodSpec) {
    defaults::tolerate(spec, "NoSchedule", &["unschedulable", "disk-pressure", "memory-pressure", "pid-pressure"]);
    if spec.host_network {
        defaults::tolerate(spec, "NoSchedule", &["network-unavailable"]);
    }
}

/// Adds the overhead, node selector and tolerations of the pod's RuntimeClass, or says why that class is unavailable.
fn apply_runtime_class(spec: &mut wire::PodSpec, view: &WhatIf<'_>) -> Result<(), Reason> {
    let Some(name) = Text::non_empty(&spec.runtime_class_name) else { return Ok(()) };
    let Some(class) = view.catalog().runtime_classes.facts("", &name) else {
        if !view.can_read(CatalogKind::RuntimeClass) {
            return Err(Reason::UnreadableKind(CatalogKind::RuntimeClass));
        }
        return Err(Reason::RuntimeClassMissing(name));
    };
    class.apply_to(spec);
    Ok(())
}

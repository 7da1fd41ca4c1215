//! Outages: nodes that stop answering, and stay in the cluster.
//!
//! Kubernetes taints such a node and evicts its pods. No kubelet confirms that they have stopped, so they stay
//! Terminating. The scheduler therefore still counts the node as a spread domain, and its pods for affinity.

use std::{collections::BTreeSet, sync::LazyLock};

use nodekeep_fleet::{Claim, ClaimAccess, Node, OwnerKind, Pod, Role, Selector, Taint, TaintEffect, Text};

use super::{
    Detail, NotCounted, QuestionError, Reason, WhatIf, Workload,
    what_if::{NodeInfo, SchedulingState, sort_by_priority},
};

static NO_SCHEDULE: LazyLock<Taint> = LazyLock::new(|| unreachable_taint(TaintEffect::NoSchedule));
static NO_EXECUTE: LazyLock<Taint> = LazyLock::new(|| unreachable_taint(TaintEffect::NoExecute));

fn unreachable_taint(effect: TaintEffect) -> Taint {
    Taint { key: "node.kubernetes.io/unreachable".into(), value: "".into(), effect }
}

/// What becomes of a pod whose node is unreachable.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PodFate {
    /// The pod tolerates the node's taint without a time limit, so it is never evicted or replaced.
    Stays,
    /// The pod is evicted and stays Terminating, while its owner creates a replacement.
    Terminating,
    /// The pod belongs to a StatefulSet, which creates the replacement only after someone has force-deleted the pod.
    ForceDeleted,
}

impl PodFate {
    pub(super) fn of(pod: &Pod) -> Self {
        let is_tolerant =
            pod.mirror || pod.role == Role::Daemon || pod.placement.tolerations.cover_forever(&NO_EXECUTE);
        if is_tolerant && !pod.terminating {
            return Self::Stays;
        }
        if pod.is_owned_by(&OwnerKind::StatefulSet) { Self::ForceDeleted } else { Self::Terminating }
    }
}

/// The first taint of an unreachable node that the pod does not tolerate.
pub(super) fn untolerated_taint(pod: &Pod) -> Option<&'static Taint> {
    [&*NO_SCHEDULE, &*NO_EXECUTE].into_iter().find(|taint| !pod.placement.tolerations.cover(taint))
}

/// Why the pod cannot run on an unreachable node.
pub(super) fn refusal(pod: &Pod) -> Reason {
    untolerated_taint(pod).map_or(Reason::Unreachable, |taint| Reason::Taint(taint.clone()))
}

/// Says that a manifest was placed without the pods of the nodes that are down or left out.
pub(super) fn unmoved_pods() -> NotCounted {
    let message = "the pods of the missing nodes need room too: ask again without a manifest to check them";
    NotCounted::new("Pod", "", "", message)
}

impl<'a> WhatIf<'a> {
    /// A copy of this view in which the nodes that `selector` matches are unreachable.
    pub fn with_outage(&self, selector: &Selector) -> Result<Self, QuestionError> {
        let view = self.with_unreachable(|node| selector.matches(&node.labels));
        if view.unreachable_count() == 0 {
            return Err(QuestionError::NothingInOutage);
        }
        Ok(view)
    }

    /// For each value of a node label, in order, a copy of this view in which the nodes with that value are
    /// unreachable.
    pub fn with_each_outage(&self, label: &str) -> Result<impl Iterator<Item = (Text, Self)>, QuestionError> {
        let key = Text::from(label);
        let values: BTreeSet<_> = self.nodes.iter().filter_map(|info| info.host.node.labels.get(&key)).collect();
        if values.is_empty() {
            return Err(QuestionError::NoSuchLabel(key));
        }
        let mut unlabelled =
            self.nodes.iter().map(|info| &info.host.node).filter(|node| node.labels.get(&key).is_none());
        let omission = unlabelled.next().map(|first| {
            let count = 1 + unlabelled.count();
            let message = format!("no outage includes it, or any node that lacks the label {key} ({count} in all)");
            NotCounted::new("Node", "", &first.name, message)
        });
        Ok(values.into_iter().map(move |value| {
            let mut view = self.with_unreachable(|node| node.labels.get(&key) == Some(value));
            view.not_counted.extend(omission.clone());
            (value.clone(), view)
        }))
    }

    /// How many pods of `workloads` would not fit if the left-out nodes were unreachable instead of deleted. Call it
    /// before any pod is placed. It returns `None` if no workload has a rule for which the two cases differ.
    pub fn misfits_in_outage(&self, workloads: &[Workload]) -> Option<usize> {
        let has_anti_affinity = |pod: &Pod| !pod.placement.anti_affinity.is_empty();
        let depends_on_other_pods = |pod: &Pod| {
            let placement = &pod.placement;
            !placement.spread.is_empty() || !placement.affinity.is_empty() || has_anti_affinity(pod)
        };
        let may_differ = workloads.iter().any(|it| depends_on_other_pods(&it.pod) || it.pod.claims.is_some())
            || self.left_out.iter().flat_map(|host| host.pods()).any(|pod| has_anti_affinity(pod));
        if self.left_out.is_empty() || !may_differ {
            return None;
        }
        let mut view = self.clone();
        for host in std::mem::take(&mut view.left_out) {
            view.push_node(NodeInfo::new(host, SchedulingState::Unreachable));
        }
        let is_created = |it: &&Workload| !it.is_successor || PodFate::of(&it.pod) != PodFate::Stays;
        let created: Vec<_> = workloads.iter().filter(is_created).cloned().collect();
        Some(view.place_all(&created, Detail::Never).map(|outcome| outcome.replicas - outcome.replicas_that_fit).sum())
    }

    /// How many nodes are unreachable.
    pub fn unreachable_count(&self) -> usize {
        self.unreachable_nodes().count()
    }

    /// The workloads to place in this view's outage: those of `manifest`, or else the replacements of the evicted pods.
    /// What the answer cannot show is added to `not_counted`.
    pub fn workloads_in_outage(&mut self, manifest: Option<&[Workload]>) -> Result<Vec<Workload>, QuestionError> {
        let pods = self.unreachable_nodes().flat_map(|info| info.host.pods());
        let mut pods: Vec<_> = pods.filter(|pod| pod.would_move()).cloned().collect();
        if let Some(workloads) = manifest {
            if !pods.is_empty() {
                self.not_counted.push(unmoved_pods());
            }
            return Ok(workloads.to_vec());
        }
        if let Some(pod) = self.unreachable_nodes().flat_map(|info| info.host.unreadable_pods()).next() {
            return Err(QuestionError::UnreadablePod(pod.key.to_string()));
        }
        let caveats: BTreeSet<_> = pods.iter().filter_map(|pod| self.caveat(pod)).collect();
        self.not_counted.extend(caveats);
        pods.retain(|pod| PodFate::of(pod) != PodFate::Stays);
        sort_by_priority(&mut pods);
        Ok(pods.iter().map(Workload::successor_of).collect())
    }

    /// Says why a pod of an unreachable node will not run again by itself, even if there is room for it.
    fn caveat(&self, pod: &Pod) -> Option<NotCounted> {
        let is_attached_to_one_node = |claim: &Claim| {
            let facts = self.catalog().volume_claims.facts(&pod.namespace, &claim.name);
            !claim.is_generated && facts.is_some_and(|facts| facts.access != ClaimAccess::ManyNodes)
        };
        let message = match PodFate::of(pod) {
            PodFate::Stays => {
                "its pods tolerate an unreachable node without a time limit, so they are not replaced: set \
                 tolerationSeconds"
            }
            PodFate::ForceDeleted => {
                "its pods are replaced only once the old ones are gone: taint the nodes \
                 node.kubernetes.io/out-of-service when they are powered off"
            }
            PodFate::Terminating if pod.volume_claims().iter().any(is_attached_to_one_node) => {
                "its ReadWriteOnce volume may stay attached to the old node: taint the nodes \
                 node.kubernetes.io/out-of-service when they are powered off"
            }
            PodFate::Terminating => return None,
        };
        let (kind, name) = pod.owner.as_ref().map_or(("Pod", &pod.name), |owner| (owner.kind.name(), &owner.name));
        Some(NotCounted::new(kind, &pod.namespace, name, message))
    }

    fn unreachable_nodes(&self) -> impl Iterator<Item = &NodeInfo<'a>> {
        self.nodes.iter().filter(|info| info.state == SchedulingState::Unreachable)
    }

    fn with_unreachable(&self, is_unreachable: impl Fn(&Node) -> bool) -> Self {
        let mut view = self.clone();
        for info in view.nodes.iter_mut().filter(|info| is_unreachable(info.host.node)) {
            info.state = SchedulingState::Unreachable;
        }
        view
    }
}

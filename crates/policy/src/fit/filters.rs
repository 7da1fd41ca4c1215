//! Runs every filter for one pod. What concerns the whole cluster is worked out once, before the nodes are visited.

use std::sync::Arc;

use nodekeep_api::marks::{CORDON_TAINT, DISRUPTED_TAINT};
use nodekeep_fleet::{Node, Pod, ResourceName, Taint, TaintEffect, Text};

use super::{
    Reason, WhatIf, Workload,
    affinity::Affinity,
    claims::ClaimRules,
    spread::Spreading,
    what_if::{NodeInfo, SchedulingState},
};

pub(super) struct Filters<'a> {
    workload: &'a Workload,
    ignores_cordon: bool,
    /// The pod's scheduler, unless that is known to run the default filters.
    unknown_scheduler: Option<&'a Text>,
    /// The cpu and memory that it asks for.
    size: [i64; 2],
    claims: ClaimRules<'a>,
    spreading: Spreading<'a>,
    affinity: Affinity<'a>,
}

impl<'a> Filters<'a> {
    pub(super) fn new(view: &'a WhatIf<'a>, workload: &'a Workload) -> Self {
        let pod = &workload.pod;
        let cordon = Taint { key: CORDON_TAINT.into(), value: "".into(), effect: TaintEffect::NoSchedule };
        let known_schedulers = &view.catalog().scheduler_names;
        Self {
            workload,
            unknown_scheduler: pod.placement.other_scheduler.as_ref().filter(|name| !known_schedulers.contains(name)),
            ignores_cordon: pod.placement.tolerations.cover(&cordon),
            size: [ResourceName::Cpu, ResourceName::Memory].map(|name| pod.demand.requests.get(&name)),
            claims: ClaimRules::new(view, workload),
            spreading: Spreading::new(view, pod),
            affinity: Affinity::new(view, pod),
        }
    }

    /// Whether the pod fits here. The cheapest tests come first, since a full cluster fails nearly all nodes.
    pub(super) fn admits(&self, info: &NodeInfo<'_>) -> bool {
        let has_room =
            || self.size.into_iter().zip(info.headroom().free).all(|(wanted, free)| wanted == 0 || wanted <= free);
        info.state.takes_pods()
            && has_room()
            && self.workload.pod.placement.selects(info.host.node)
            && self.reasons(info).is_empty()
    }

    /// Every reason why the pod may not fit here. With none, it fits.
    pub(super) fn reasons(&self, info: &NodeInfo<'_>) -> Vec<Reason> {
        let (pod, node) = (&self.workload.pod, &**info.host.node);
        // The scheduler keeps a node for the pods that it is making room for there, against all but more important
        // ones.
        let holds_room = |other: &&Pod| other.placement.priority >= pod.placement.priority && other.key() != pod.key();
        let nominated: Vec<_> = info.host.nominated_pods().map(Arc::as_ref).filter(holds_room).collect();

        let mut reasons = self.node_reasons(node);
        if info.state == SchedulingState::Reopened {
            reasons.retain(|reason| !is_of_our_cordon(reason));
        }
        for port in &pod.placement.host_ports {
            let mut taken = info.pods().chain(nominated.iter().copied()).flat_map(|other| &other.placement.host_ports);
            reasons.extend(taken.any(|other| port.conflicts_with(other)).then(|| Reason::HostPort(port.clone())));
        }
        for (resource, wanted) in [(&ResourceName::Pods, 1)].into_iter().chain(pod.demand.requests.iter()) {
            let held =
                |other: &&Pod| if *resource == ResourceName::Pods { 1 } else { other.demand.requests.get(resource) };
            let free = nominated.iter().map(held).fold(info.free(resource), i64::saturating_sub);
            reasons.extend((wanted > free).then(|| match resource {
                ResourceName::Pods => Reason::TooManyPods { allowed: node.allocatable.get(resource) },
                _ => Reason::Insufficient { resource: resource.clone(), wanted, free },
            }));
        }
        self.claims.check_volumes(info, &nominated, &mut reasons);
        self.spreading.check(node, &nominated, &mut reasons);
        self.affinity.check(node, &nominated, &mut reasons);
        self.claims.check_devices(node, &mut reasons);

        reasons.extend(self.workload.reasons_for_all_nodes.iter().cloned());
        reasons.extend(self.unknown_scheduler.cloned().map(Reason::OtherScheduler));
        reasons.extend(pod.placement.gate.clone().map(Reason::Gated));
        reasons.extend(info.host.unreadable_pods().map(|pod| Reason::UnreadablePod(pod.key.to_string())));
        reasons
    }

    /// The reasons that lie in the node itself, whatever runs on it.
    pub(super) fn node_reasons(&self, node: &Node) -> Vec<Reason> {
        let (placement, mut reasons) = (&self.workload.pod.placement, Vec::new());
        reasons.extend((node.unschedulable && !self.ignores_cordon).then_some(Reason::Cordoned));
        // A cordon brings this taint with it, which would say the same again.
        let says_more = |taint: &&Taint| !(node.unschedulable && !self.ignores_cordon && *taint.key == *CORDON_TAINT);
        reasons.extend(placement.tolerations.uncovered(node).filter(says_more).cloned().map(Reason::Taint));
        let is_named = self.workload.node_name.as_ref().is_none_or(|name| *name == node.name);
        reasons.extend((!(is_named && placement.selects(node))).then_some(Reason::NodeAffinity));
        reasons
    }
}

fn is_of_our_cordon(reason: &Reason) -> bool {
    match reason {
        Reason::Cordoned => true,
        Reason::Taint(taint) => [CORDON_TAINT, DISRUPTED_TAINT].contains(&taint.key.as_str()),
        _ => false,
    }
}

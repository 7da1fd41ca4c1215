//! Runs every filter for one pod. Like kube-scheduler's PreFilter step, [`Filters::new`] computes the cluster-wide
//! state once, before any node is checked.

use std::sync::Arc;

use nodekeep_api::marks::{CORDON_TAINT, DISRUPTED_TAINT};
use nodekeep_fleet::{Node, Pod, ResourceName, Taint, TaintEffect, Text};

use super::{
    Reason, WhatIf, Workload,
    affinity::Affinity,
    claims::ClaimRules,
    drivers::{RequiredDrivers, resources_from_dra},
    outage,
    spread::Spreading,
    what_if::{NodeInfo, SchedulingState},
};

pub(super) struct Filters<'a> {
    workload: &'a Workload,
    tolerates_cordon: bool,
    /// Why the API server would not create this pod, if the workload's placed pods have used up a quota.
    over_quota: Option<&'a Reason>,
    /// The name of the pod's scheduler, if that scheduler is not known to run the default filters.
    unknown_scheduler: Option<&'a Text>,
    /// The pod's cpu and memory requests.
    size: [i64; 2],
    /// The requested extended resources that a node without them in its allocatable may provide through DRA.
    from_dra: Vec<&'a ResourceName>,
    drivers: RequiredDrivers<'a>,
    claims: ClaimRules<'a>,
    spreading: Spreading<'a>,
    affinity: Affinity<'a>,
}

impl<'a> Filters<'a> {
    pub(super) fn new(view: &'a WhatIf<'a>, workload: &'a Workload) -> Self {
        let pod = &workload.pod;
        let cordon = Taint { key: CORDON_TAINT.into(), value: "".into(), effect: TaintEffect::NoSchedule };
        let known_schedulers = &view.catalog().scheduler_names;
        let claims = ClaimRules::new(view, workload);
        Self {
            workload,
            over_quota: workload
                .quota_cap
                .as_ref()
                .filter(|cap| view.placed_of(workload) >= cap.pods)
                .map(|cap| &cap.reason),
            unknown_scheduler: pod.placement.other_scheduler.as_ref().filter(|name| !known_schedulers.contains(name)),
            tolerates_cordon: pod.placement.tolerations.cover(&cordon),
            size: [ResourceName::Cpu, ResourceName::Memory].map(|name| pod.demand.requests.get(&name)),
            from_dra: resources_from_dra(view, pod),
            drivers: RequiredDrivers::new(view, claims.drivers()),
            claims,
            spreading: Spreading::new(view, pod),
            affinity: Affinity::new(view, pod),
        }
    }

    /// Whether the pod fits on the node. The cheapest checks come first, because in a full cluster nearly all nodes
    /// fail.
    pub(super) fn admits(&self, info: &NodeInfo<'_>) -> bool {
        let has_room =
            || self.size.into_iter().zip(info.headroom().free).all(|(wanted, free)| wanted == 0 || wanted <= free);
        info.state.takes_pods()
            && has_room()
            && self.workload.pod.placement.selects(info.host.node)
            && self.reasons(info).is_empty()
    }

    /// Every reason why the pod does not fit on the node, or may not. If there are none, the pod fits.
    pub(super) fn reasons(&self, info: &NodeInfo<'_>) -> Vec<Reason> {
        let pod = &self.workload.pod;
        if info.state == SchedulingState::Unreachable {
            return vec![outage::refusal(pod)];
        }
        let node = info.host.node;
        // After preemption, the scheduler reserves room for a nominated pod against all pods of equal or lower
        // priority.
        let holds_room = |other: &&Pod| other.placement.priority >= pod.placement.priority && other.key() != pod.key();
        let nominated: Vec<_> = info.host.nominated_pods().map(Arc::as_ref).filter(holds_room).collect();

        let mut reasons = self.node_reasons(node);
        if info.state == SchedulingState::Reopened {
            reasons.retain(|reason| !is_caused_by_cordon(reason));
        }
        self.check_host_ports(info, &nominated, &mut reasons);
        self.check_resources(info, &nominated, &mut reasons);
        self.claims.check_volumes(info, &nominated, &mut reasons);
        self.drivers.check(node, &mut reasons);
        self.spreading.check(node, &nominated, &mut reasons);
        self.affinity.check(node, &nominated, &mut reasons);
        self.claims.check_devices(node, &mut reasons);
        let undeclared = pod.placement.features.iter().filter(|feature| !feature.is_declared_by(node));
        reasons.extend(undeclared.copied().map(Reason::FeatureMissing));

        reasons.extend(self.workload.reasons_for_all_nodes.iter().chain(self.over_quota).cloned());
        if let Some(scheduler) = self.unknown_scheduler {
            reasons.push(Reason::OtherScheduler(scheduler.clone()));
        }
        if let Some(gate) = &pod.placement.gate {
            reasons.push(Reason::Gated(gate.clone()));
        }
        if let Some(group) = &pod.placement.group {
            reasons.push(Reason::SchedulingGroup(group.clone()));
        }
        reasons.extend(info.host.unreadable_pods().map(|pod| Reason::UnreadablePod(pod.key.to_string())));
        reasons
    }

    /// The reasons that depend only on the Node object, and not on its pods: a cordon, taints and node affinity.
    pub(super) fn node_reasons(&self, node: &Node) -> Vec<Reason> {
        let placement = &self.workload.pod.placement;
        let mut reasons = Vec::new();
        let is_cordoned = node.unschedulable && !self.tolerates_cordon;
        if is_cordoned {
            reasons.push(Reason::Cordoned);
        }
        for taint in placement.tolerations.uncovered(node) {
            // Kubernetes adds this taint to every cordoned node, so reporting it would repeat `Cordoned`.
            let repeats_cordon = is_cordoned && *taint.key == *CORDON_TAINT;
            if !repeats_cordon {
                reasons.push(Reason::Taint(taint.clone()));
            }
        }
        let names_other_node = self.workload.node_name.as_ref().is_some_and(|name| *name != node.name);
        if names_other_node || !placement.selects(node) {
            reasons.push(Reason::NodeAffinity);
        }
        reasons
    }

    fn check_host_ports(&self, info: &NodeInfo<'_>, nominated: &[&Pod], reasons: &mut Vec<Reason>) {
        for port in &self.workload.pod.placement.host_ports {
            let mut taken = info.pods().chain(nominated.iter().copied()).flat_map(|other| &other.placement.host_ports);
            if taken.any(|other| port.conflicts_with(other)) {
                reasons.push(Reason::HostPort(port.clone()));
            }
        }
    }

    fn check_resources(&self, info: &NodeInfo<'_>, nominated: &[&Pod], reasons: &mut Vec<Reason>) {
        let requests = self.workload.pod.demand.requests.iter();
        for (resource, wanted) in [(&ResourceName::Pods, 1)].into_iter().chain(requests) {
            if self.from_dra.contains(&resource) && info.host.node.allocatable.get(resource) == 0 {
                reasons.push(Reason::ResourceFromDra(resource.clone()));
                continue;
            }
            let request_of =
                |other: &&Pod| if *resource == ResourceName::Pods { 1 } else { other.demand.requests.get(resource) };
            let free = nominated.iter().map(request_of).fold(info.free(resource), i64::saturating_sub);
            if wanted <= free {
                continue;
            }
            reasons.push(match resource {
                ResourceName::Pods => Reason::TooManyPods { allowed: info.host.node.allocatable.get(resource) },
                _ => Reason::Insufficient { resource: resource.clone(), wanted, free },
            });
        }
    }
}

/// Whether the reason is the cordon or one of the taints that the disruption controller puts on a node.
fn is_caused_by_cordon(reason: &Reason) -> bool {
    match reason {
        Reason::Cordoned => true,
        Reason::Taint(taint) => [CORDON_TAINT, DISRUPTED_TAINT].contains(&taint.key.as_str()),
        _ => false,
    }
}

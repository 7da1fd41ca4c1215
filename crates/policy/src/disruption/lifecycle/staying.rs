//! The pods that come back to a node after their eviction, and are left to go down with it.

use nodekeep_api::{DueReason, NodePhase};
use nodekeep_fleet::{OwnerKind, Pod, Role};

use super::{LivePod, Transition, recovery::controls};
use crate::disruption::{
    CurrentBlocker,
    blockers::pdb::{Allowances, forbids_going_down},
    blockers::pods::{can_return, opted_out, returns_with_volume},
};

impl<'a> Transition<'a, '_> {
    /// Whether the pod was created after the drain began.
    pub(super) fn is_new(&self, live: &LivePod) -> bool {
        Some(live.created) > self.disruption.newest_pod
    }

    /// Whether the pod is left on the node, because evicting it would only bring on the next.
    pub(super) fn stays(&self, live: &LivePod) -> bool {
        let pod = &live.pod;
        if !self.is_new(live) || pod.terminating || pod.phase.is_finished() {
            return false;
        }
        match pod.role {
            // A node that goes for being empty is no longer empty with such a pod.
            Role::Workload => {
                can_return(pod) && self.disruption.reason != DueReason::Empty && self.follows_eviction(live)
            }
            // An agent's owner may bind it to the node directly. The DaemonSet controller never does.
            Role::Daemon => !pod.is_owned_by(&OwnerKind::DaemonSet),
            Role::OperatorPerNode => true,
        }
    }

    /// Whether the pod was created after another pod of its owner had its turn to be evicted from this node.
    fn follows_eviction(&self, live: &LivePod) -> bool {
        let mut owners = self.disruption.workloads.iter().filter(|workload| controls(workload, &live.pod));
        owners.any(|workload| workload.newest_evicted_pod.is_some_and(|newest| live.created > newest))
    }

    /// Records that the owners of `pods` now have their one eviction. Returns whether any was not on record yet.
    pub(super) fn note_only_eviction(&mut self, pods: &[(usize, &LivePod)]) -> bool {
        let mut has_changed = false;
        for workload in self.disruption.workloads.iter_mut().filter(|it| it.newest_evicted_pod.is_none()) {
            let newest = pods
                .iter()
                .map(|(_, live)| live)
                .filter(|live| controls(workload, &live.pod))
                .map(|live| live.created)
                .max();
            workload.newest_evicted_pod = newest;
            has_changed |= newest.is_some();
        }
        has_changed
    }

    /// Why the pods that stay may not go down with the node now.
    pub(super) fn staying_obstacles(&self) -> Vec<CurrentBlocker> {
        let flight = self.flight;
        let staying: Vec<&Pod> = flight.pods.iter().filter(|live| self.stays(live)).map(|live| &live.pod).collect();
        let mut obstacles = Vec::new();
        if staying.is_empty() || self.disruption.forced {
            return obstacles;
        }
        obstacles.extend(staying.iter().filter_map(|pod| returns_with_volume(pod)));
        obstacles.extend(staying.iter().filter_map(|pod| opted_out(pod, flight.clock.now)));

        let mut allowances = Allowances::new(flight.budgets, std::iter::empty());
        let elsewhere = allowances.charges(self.pods_going_down_elsewhere());
        for (key, charge) in allowances.charges(staying.into_iter()).budgets {
            let pods = charge.pods + elsewhere.budgets.get(key).map_or(0, |other| other.pods);
            if pods > charge.budget.facts.allowed {
                obstacles.push(forbids_going_down(charge.first_pod, charge.budget, pods));
            }
        }
        CurrentBlocker::arrange(&mut obstacles);
        obstacles
    }

    /// The pods that other nodes have left to go down with them. A budget still counts those as healthy.
    fn pods_going_down_elsewhere(&self) -> impl Iterator<Item = &'a Pod> {
        let fleet = self.flight.fleet;
        let doomed = self.flight.others.iter().filter(move |(name, record)| match record.status.phase {
            NodePhase::Removing => true,
            NodePhase::Recovering => !fleet.has_node(&(*name).into()),
            _ => false,
        });
        doomed.flat_map(move |(name, _)| fleet.pods_on(&(*name).into())).map(AsRef::as_ref).filter(|pod| pod.ready)
    }
}

//! What all pools share: free room, and the allowances of PodDisruptionBudgets.

use std::sync::Arc;

use jiff::Timestamp;
use nodekeep_api::{Blocker, BlockerCode, BlockerState, Drain, DueReason, LocalData};
use nodekeep_fleet::{Host, Node, Pod, Section};

use crate::disruption::{
    ClusterSnapshot, CurrentBlocker,
    blockers::availability,
    blockers::local_volumes::LocalVolumes,
    blockers::pdb::{Allowances, ClosedBudgets},
    blockers::pods::{Contents, is_running_job, may_force, pod_obstacles},
    planner::pool_nodes::earliest,
    planner::room::{FitRule, Room},
};
use crate::fit::Move;

/// At most this many of the nodes that something else blocks are also checked for room.
const MAX_ADVISORY_FIT_CHECKS: usize = 100;

pub(crate) struct SharedCapacity<'a, 's> {
    scene: &'s ClusterSnapshot<'a>,
    room: Room<'a, 's>,
    allowances: Allowances<'a>,
    local_volumes: LocalVolumes<'a>,
    advisory_fit_checks: usize,
    /// When an opt-out that we met lapses.
    pub(crate) changes_at: Option<Timestamp>,
}

/// A node that would go, under these rules.
#[derive(Clone, Copy)]
pub(crate) struct DrainRequest<'a, 'm> {
    pub(crate) host: Host<'a>,
    pub(crate) drain: &'a Drain,
    pub(crate) reason: DueReason,
    pub(crate) fit: FitRule,
    /// Whether the node will wait for its Jobs. Their pods are then expected to finish, and block nothing.
    pub(crate) ignores_job_pods: bool,
    /// The node's blockers of the last plan.
    pub(crate) previous: &'m [Blocker],
}

impl<'a> DrainRequest<'a, '_> {
    fn pods(self) -> impl Iterator<Item = &'a Arc<Pod>> + Clone + use<'a> {
        let ignores_job_pods = self.ignores_job_pods;
        self.host.pods().filter(move |pod| !(ignores_job_pods && is_running_job(pod)))
    }

    fn closed_budgets(self) -> ClosedBudgets {
        if self.drain.check_pdbs_first && !may_force(self.drain, self.reason) {
            ClosedBudgets::Block
        } else {
            ClosedBudgets::Try
        }
    }
}

impl<'a, 's> SharedCapacity<'a, 's> {
    /// The pods of the nodes that other tools are removing have first call on the room.
    pub(crate) fn new(scene: &'s ClusterSnapshot<'a>, is_going: impl Fn(&Node) -> bool) -> Self {
        let disruptions = scene.records.values().filter_map(|record| record.status.disruption.as_deref());
        let mut commons = Self {
            scene,
            room: Room::new(scene, &is_going),
            allowances: Allowances::new(scene.budgets, disruptions.flat_map(|disruption| &disruption.workloads)),
            local_volumes: LocalVolumes::find(scene.fleet),
            advisory_fit_checks: 0,
            changes_at: None,
        };
        for host in scene.fleet.hosts().filter(|host| availability::is_doomed(host.node) && !is_going(host.node)) {
            commons.commit(host);
        }
        commons
    }

    /// Sets aside what a node needs that goes in any case.
    pub(crate) fn commit(&mut self, host: Host<'a>) {
        let charges = self.allowances.charges(host.pods().map(Arc::as_ref));
        self.allowances.reserve(&charges);
        self.room.take(host, self.movers(host, host.pods()));
    }

    /// Adds what forbids a departure to `obstacles`. If there are still none, sets aside what it needs.
    pub(crate) fn request(&mut self, departure: DrainRequest<'a, '_>, obstacles: &mut Vec<CurrentBlocker>) {
        let DrainRequest { host, drain, reason, fit, previous, .. } = departure;
        let now = self.scene.clock.now;
        let pods = departure.pods().map(Arc::as_ref);
        let contents = Contents { node: host.node, pods: pods.clone(), unreadable: host.unreadable_pods().next() };
        obstacles.extend(contents.obstacles(drain, reason, now));
        self.changes_at = earliest([self.changes_at, contents.changes_at(now)]);
        if !drain.allow_local_data.contains(&LocalData::LocalVolume) {
            obstacles.extend(self.local_volumes.obstacles(host.node));
            obstacles.extend(self.volumes_that_may_be_local(host));
        }
        let charges = self.allowances.charges(pods);
        obstacles.extend(self.allowances.obstacles(&charges, departure.closed_budgets()));
        if !may_force(drain, reason) {
            obstacles.extend(self.allowances.returning_obstacles(&charges));
        }
        if !drain.check_pdbs_first && !host.node.unschedulable {
            obstacles.extend(self.allowances.obstacles_to_trying(&charges));
        }

        if !obstacles.is_empty() {
            if fit == FitRule::NotRequired || self.advisory_fit_checks >= MAX_ADVISORY_FIT_CHECKS {
                return;
            }
            self.advisory_fit_checks += 1;
        }
        let movers = self.movers(host, departure.pods());
        let Some(mut attempt) = self.room.attempt(host, &movers, fit, &mut self.allowances, previous) else { return };
        obstacles.append(&mut attempt.obstacles);
        if obstacles.is_empty() {
            self.room.keep();
            self.allowances.reserve(&charges);
        } else {
            self.room.give_back(&attempt);
        }
    }

    /// As [`Self::request`], for a node that would surge. Returns `spare` if the node's pods fit with no further machine.
    pub(crate) fn request_with_spare(
        &mut self,
        departure: DrainRequest<'a, '_>,
        spare: Option<&'a Node>,
        obstacles: &mut Vec<CurrentBlocker>,
    ) -> Option<&'a Node> {
        if spare.is_none() || !departure.drain.require_fit {
            self.request(departure, obstacles);
            return spare;
        }
        let known = obstacles.len();
        self.request(DrainRequest { fit: FitRule::RequiredAfterSurge, ..departure }, obstacles);
        if obstacles.iter().all(|obstacle| obstacle.code != BlockerCode::NoRoom) {
            return spare;
        }
        obstacles.truncate(known);
        self.request(departure, obstacles);
        None
    }

    /// Where each pod of a node would go, or why it would not. It sets nothing aside.
    pub(crate) fn rehearse(&mut self, departure: DrainRequest<'a, '_>) -> Vec<Move> {
        // Whoever asks about one node is owed the whole answer.
        self.advisory_fit_checks = 0;
        let host = departure.host;
        let mut moves = self.room.simulate(host, self.movers(host, departure.pods()));
        for next in &mut moves {
            let own = host.pods().find(|pod| Arc::ptr_eq(pod, &next.pod));
            if let Some(obstacle) = own.and_then(|pod| self.forbids_eviction(departure, pod)) {
                next.to = Err(obstacle.message);
            }
        }
        if departure.ignores_job_pods {
            let mut jobs: Vec<_> = host.pods().filter(|pod| is_running_job(pod)).collect();
            jobs.sort_by_key(|pod| pod.key());
            let why = "the node waits for this pod to finish, under drain.waitForJobs";
            moves.extend(jobs.into_iter().map(|pod| Move { pod: Arc::clone(pod), to: Err(why.into()) }));
        }
        moves
    }

    /// Why one pod cannot be evicted. A budget that other nodes are only using for now does not count.
    fn forbids_eviction(&mut self, departure: DrainRequest<'a, '_>, pod: &'a Pod) -> Option<CurrentBlocker> {
        let DrainRequest { drain, reason, .. } = departure;
        if let Some(obstacle) = pod_obstacles(pod, drain, reason, self.scene.clock.now).into_iter().next() {
            return Some(obstacle);
        }
        let charges = self.allowances.charges([pod].into_iter());
        let mut obstacles = self.allowances.obstacles(&charges, departure.closed_budgets());
        if !may_force(drain, reason) {
            obstacles.extend(self.allowances.returning_obstacles(&charges));
        }
        obstacles.into_iter().find(|obstacle| obstacle.state == BlockerState::Stuck)
    }

    /// A pod that is bound to a local volume can go nowhere, so that is a matter of data and not of room.
    fn movers(&self, host: Host<'a>, pods: impl Iterator<Item = &'a Arc<Pod>>) -> Vec<Arc<Pod>> {
        pods.filter(|pod| pod.would_move() && !self.local_volumes.hold(pod, host.node)).cloned().collect()
    }

    fn volumes_that_may_be_local(&self, host: Host<'a>) -> Vec<CurrentBlocker> {
        if !self.scene.unreadable.contains(&Section::PersistentVolume) {
            return Vec::new();
        }
        let has_volume = |pod: &&Arc<Pod>| pod.volume_claims().iter().any(|claim| !claim.is_generated);
        let obstacle = |pod: &Arc<Pod>| {
            let message =
                format!("pod {} has a volume that may be local: no PersistentVolume could be read", pod.key());
            CurrentBlocker::new(BlockerCode::LocalData, message).about_pod(pod)
        };
        host.pods().filter(|pod| pod.needs_a_node()).filter(has_volume).map(obstacle).collect()
    }
}

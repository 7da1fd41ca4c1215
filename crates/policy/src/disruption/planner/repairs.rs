//! The guards that keep repairs and reboots from making a shared fault worse.

use std::collections::BTreeMap;

use nodekeep_api::{
    BlockerCode, BlockerState, ConditionType, DueReason, Duration, Finding, Kubelet, LatestReplacement, Ledger,
    NodePhase, Reason, Reservation, whole_second,
};
use nodekeep_fleet::Node;

use super::{candidate::Candidate, pool_nodes::AssessedNode, reservations::Reservations};
use crate::disruption::{
    CurrentBlocker,
    reasons::{
        rules::PoolEffect,
        unhealthy::{REBOOT_PAUSE, bad_status},
    },
};

const POOL: &str = "the pool";
/// A replacement that turns unhealthy later than this is not taken to have been bad from the start.
const REPLACEMENT_IS_NEW_FOR: Duration = Duration::from_secs(86_400);
/// The policy halts once this many replacements in a row have turned unhealthy.
const BAD_REPLACEMENTS: usize = 2;

fn zone_of(node: &Node) -> Option<String> {
    node.zone().map(|zone| format!("zone {zone}"))
}

/// When the node's pool or zone last stopped having too many unhealthy nodes.
pub(crate) fn clocks_restarted_at(ledger: &Ledger, node: &Node) -> Option<jiff::Timestamp> {
    let times = &ledger.clocks_restarted_at;
    if times.is_empty() {
        return None;
    }
    times.get(POOL).max(zone_of(node).and_then(|zone| times.get(&zone))).copied()
}

/// The blocker for a repair of `node`, if its pool or its zone is among the `parts` that have too many unhealthy nodes.
pub(crate) fn too_many_unhealthy(parts: &[String], node: &Node) -> Option<CurrentBlocker> {
    let zone = zone_of(node);
    let part = parts.iter().find(|part| *part == POOL || Some(*part) == zone.as_ref())?;
    let message = format!(
        "{part} has more unhealthy nodes than spec.pace.maxUnhealthy allows, so no repair starts there: look for a shared \
         cause, such as the network or a faulty detector"
    );
    Some(CurrentBlocker::new(BlockerCode::TooManyUnhealthy, message))
}

impl Reservations<'_, '_> {
    /// Brings the ledger's record of unhealthy parts and of the latest replacements up to date.
    pub(super) fn watch_repairs(&self, ledger: &mut Ledger, freed: &[Reservation]) {
        let now = self.snapshot.clock.now;
        let stored = std::mem::replace(&mut ledger.too_unhealthy, self.parts_with_too_many());
        let recovered = stored.iter().filter(|part| !ledger.too_unhealthy.contains(part));
        ledger.clocks_restarted_at.extend(recovered.map(|part| (part.clone(), whole_second(now))));
        if self.policy.due.unhealthy.is_none() {
            return ledger.latest_replacements.clear();
        }
        let latest = &mut ledger.latest_replacements;
        for slot in freed.iter().filter(|slot| self.has_finished(slot)) {
            let was_in_place = self.holder(slot).is_some_and(|view| view.status.renewed_at > Some(slot.started_at));
            let node = if was_in_place { Some(slot.node.clone()) } else { slot.replacement.clone() };
            latest.extend(node.map(|node| LatestReplacement { node, at: now, turned_unhealthy: false }));
        }
        latest.drain(..latest.len().saturating_sub(BAD_REPLACEMENTS));
        latest.retain(|replacement| Some(replacement.at) > ledger.resumed_at);
        // A node that fails together with many others says nothing about the machines that the provider makes.
        let is_alone =
            |node: &Node| [&stored, &ledger.too_unhealthy].iter().all(|it| too_many_unhealthy(it, node).is_none());
        for node in self.nodes.iter().filter(|it| it.status.due == Some(DueReason::Unhealthy) && is_alone(it.host.node))
        {
            if let Some(replacement) = latest.iter_mut().rfind(|it| it.node == *node.host.node.name) {
                replacement.turned_unhealthy |= now < REPLACEMENT_IS_NEW_FOR.after(replacement.at);
            }
        }
    }

    /// A node counts from its first bad report. One that the provider is removing or rebooting is expected to be unready.
    fn parts_with_too_many(&self) -> Vec<String> {
        let (Some(settings), Ok(pace)) = (&self.policy.due.unhealthy, &self.policy.pace) else { return Vec::new() };
        let mut counts = BTreeMap::<String, (usize, usize)>::new();
        for AssessedNode { host, status, .. } in self.nodes {
            let has_bad_report = settings.conditions.iter().any(|rule| bad_status(rule, host.node).is_some());
            let is_bad =
                status.phase < NodePhase::Removing && (has_bad_report || status.due == Some(DueReason::Unhealthy));
            for part in zone_of(host.node).into_iter().chain([POOL.into()]) {
                let (bad, all) = counts.entry(part).or_default();
                (*bad, *all) = (*bad + usize::from(is_bad), *all + 1);
            }
        }
        counts.into_iter().filter(|(_, (bad, all))| *bad > pace.max_unhealthy.of(*all)).map(|(part, _)| part).collect()
    }

    /// The halt for replacements that keep turning unhealthy, or for a node that asks for a reboot again at once.
    pub(super) fn repeated_failure(&self, ledger: &Ledger) -> Option<Finding> {
        let latest = &ledger.latest_replacements;
        if latest.len() == BAD_REPLACEMENTS && latest.iter().all(|it| it.turned_unhealthy) {
            let names: Vec<_> = latest.iter().map(|it| it.node.as_str()).collect();
            return Some(Reason::RepairsFailing.because(format!(
                "the last two replacements, {}, have turned unhealthy, so the machines' image or the rule may be at fault; {}",
                names.join(" and "),
                self.advice()
            )));
        }
        // A detector such as node-problem-detector reports False when it starts, and the truth only after its first check.
        let timeout = self.policy.reboot_job()?.timeout;
        self.nodes.iter().find_map(|AssessedNode { host, status, .. }| {
            let rebooted_at = status.rebooted_at.filter(|at| Some(*at) > ledger.resumed_at)?;
            let need = status
                .conditions
                .get(ConditionType::RebootRequired)
                .filter(|it| it.reason == Reason::RebootSignalled)?;
            (status.phase == NodePhase::Active && need.last_transition_time < timeout.after(rebooted_at)).then(|| {
                let node = &host.node.name;
                let message =
                    format!("node {node} asks for a reboot within {timeout} of its last one: {}", need.message);
                Reason::RebootFailed.because(format!("{message}; {}", self.advice()))
            })
        })
    }

    /// What blocks only a repair or a reboot, or a removal under a policy that only reboots. `ledger` is up to date.
    pub(super) fn blockers_of_remedy(&self, candidate: &Candidate<'_, '_>, ledger: &Ledger) -> Vec<CurrentBlocker> {
        let AssessedNode { host, status, .. } = candidate.node;
        let mut blockers = Vec::new();
        let mut block =
            |code, state, message: String| blockers.push(CurrentBlocker::new(code, message).in_state(state));
        let stuck = BlockerState::Stuck;
        if PoolEffect::of(candidate.treated_as()) != PoolEffect::Reboot {
            if !self.policy.can_remove() {
                block(
                    BlockerCode::Provider,
                    stuck,
                    "the policy only reboots: set spec.provider.type to have it remove nodes".into(),
                );
            }
        } else if host.node.boot_id.is_empty() {
            block(
                BlockerCode::Provider,
                stuck,
                "the node reports no boot ID, so its reboot could not be confirmed".into(),
            );
        } else if candidate.is_dead() && self.policy.reboot_job().is_some_and(|job| job.on_node) {
            let message =
                "the node's kubelet is dead, so no Job can run on it: reboot it from outside, with onNode: false";
            block(BlockerCode::Provider, stuck, message.into());
        }
        if candidate.reason != DueReason::Unhealthy {
            return blockers;
        }
        match status.repair() {
            None => {
                let message =
                    "the node has stopped reporting, and its Lease has yet to show whether its kubelet is dead";
                block(BlockerCode::NodeBusy, BlockerState::Waiting, message.into());
            }
            Some(repair) => {
                let next_reboot_at = status.repair_reboot_at.map(|at| REBOOT_PAUSE.after(at));
                if let Some(at) = next_reboot_at.filter(|at| repair.reboots() && *at > self.snapshot.clock.now) {
                    let message =
                        format!("a reboot has not repaired the node, and it is not rebooted again until {at:.0}");
                    block(BlockerCode::Backoff, BlockerState::Waiting, message);
                }
            }
        }
        // The stored parts count too, so that no repair starts before the clocks have been restarted.
        let parts = [&ledger.too_unhealthy, &self.view.status.ledger.too_unhealthy];
        blockers.extend(parts.into_iter().find_map(|parts| too_many_unhealthy(parts, host.node)));
        blockers
    }
}

impl Candidate<'_, '_> {
    /// Whether the node is repaired without a drain.
    pub(super) fn is_dead(&self) -> bool {
        self.reason == DueReason::Unhealthy && self.node.status.repair().is_some_and(|it| it.kubelet == Kubelet::Dead)
    }
}

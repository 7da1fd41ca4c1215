//! Builds the status of a policy.

use jiff::Timestamp;
use nodekeep_api::{
    BlockerCode, ConditionType, DisruptionPolicyStatus, DueReason, Duration, Finding, Observed, Readiness, Reason,
};

use super::{
    budget::{PoolBudget, allowed_by_reason},
    pool_nodes::PoolNodes,
};
use crate::disruption::{ClusterSnapshot, PolicyView, spec::pace::Pace};

/// A write that is refused for less than this, as when an API server restarts, does not make the policy unready.
const REFUSAL_SHOWS_AFTER: Duration = Duration::from_secs(10);

/// What a policy's status is built from.
pub(super) struct PolicySummary<'s, 'a> {
    pub(super) snapshot: &'s ClusterSnapshot<'a>,
    pub(super) name: &'a str,
    pub(super) view: PolicyView<'a>,
    pub(super) nodes: &'s PoolNodes<'a>,
    /// This is `None` for a policy whose spec is invalid. Its stored ledger and halt are then kept.
    pub(super) budget: Option<&'s PoolBudget<'a>>,
}

fn as_i32(count: usize) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}

impl PolicySummary<'_, '_> {
    pub(super) fn status(&self) -> DisruptionPolicyStatus {
        let now = self.snapshot.clock.now;
        let observed = Observed { at: now, generation: self.view.generation };
        let pace = self.budget.and_then(PoolBudget::pace);
        let mut status = self.view.status.clone();
        status.observed_generation = self.view.generation;
        self.set_counts(&mut status);
        status.next_window =
            pace.and_then(|pace| pace.opens_at(now)).map(|at| if at == now { "open".into() } else { at.to_string() });

        let conditions = &mut status.conditions;
        conditions.set_or_clear(ConditionType::Unlimited, pace.and_then(|pace| pace.unlimited.clone()), observed);
        conditions.set_or_clear(
            ConditionType::NoDomains,
            pace.and_then(|pace| self.missing_domain_label(pace)),
            observed,
        );
        let warning = self.snapshot.pools.inspection(self.name).warning();
        conditions.set_or_clear(
            ConditionType::ProviderWarning,
            warning.map(|it| Reason::GroupEndsMachines.because(it)),
            observed,
        );
        let paused = self.view.pause(self.name).map(|message| Reason::Paused.because(message));
        conditions.set_or_clear(ConditionType::Paused, paused, observed);
        if let Some(budget) = self.budget {
            conditions.set_or_clear(ConditionType::Halted, budget.halt.clone(), observed);
            let nodes = self.nodes.members.iter().map(|member| member.host.node);
            let spares = nodes.filter(|node| budget.ledger.spares.iter().any(|uid| **uid == *node.uid));
            status.spares = spares.map(|node| node.name.to_string()).collect();
            status.ledger.clone_from(&budget.ledger);
            status.in_flight = as_i32(budget.in_flight.len());
        }
        conditions.set_ready(self.readiness(), observed);
        status
    }

    /// How many of the pool's nodes could be checked for every reason.
    pub(super) fn checked_nodes(&self) -> usize {
        self.count_with(ConditionType::Ready)
    }

    /// When a refused write will have lasted long enough to make the policy unready.
    pub(super) fn changes_at(&self) -> Option<Timestamp> {
        self.refused_writes().map(|(shows_at, _)| shows_at).filter(|at| *at > self.snapshot.clock.now).min()
    }

    fn count_with(&self, condition: ConditionType) -> usize {
        self.nodes.members.iter().filter(|member| member.status.conditions.holds(condition)).count()
    }

    fn set_counts(&self, status: &mut DisruptionPolicyStatus) {
        status.nodes = as_i32(self.nodes.members.len());
        status.due = as_i32(self.nodes.members.iter().filter(|member| member.status.due.is_some()).count());
        status.expired = as_i32(self.count_with(ConditionType::Expired));
        status.drifted = as_i32(self.count_with(ConditionType::Drifted));
        status.empty = as_i32(self.count_with(ConditionType::Empty));
        status.unhealthy = as_i32(self.count_with(ConditionType::Unhealthy));
        status.reboot_required = as_i32(self.count_with(ConditionType::RebootRequired));

        let allowed = allowed_by_reason(self.budget);
        status.allowed = allowed.iter().filter_map(|(reason, count)| Some((*reason, as_i32((*count)?)))).collect();
        let text = |reason| allowed.get(&reason).copied().flatten().map_or("any".into(), |count| count.to_string());
        let [expired, drifted, empty] = DueReason::ALL.map(text);
        status.allowance =
            if expired == drifted && drifted == empty { empty } else { format!("{expired}/{drifted}/{empty}") };
    }

    fn missing_domain_label(&self, pace: &Pace) -> Option<Finding> {
        let label = pace.domain_label.as_ref()?;
        let members = &self.nodes.members;
        if members.is_empty() || members.iter().any(|member| member.host.node.labels.value(label).is_some()) {
            return None;
        }
        Some(Reason::DomainLabelMissing.because(format!(
            "no node of the policy has the label {label}, so spec.pace.oneDomainAtATime limits nothing: check its spelling"
        )))
    }

    /// `Ready` names one problem. Those that need a person come before those that may pass by themselves.
    fn readiness(&self) -> Readiness {
        let spec_check = self.check_spec();
        if let Err(error) = &spec_check
            && error.reason == Reason::InvalidSpec
        {
            return Err(error.clone());
        }
        if let Some(blocker) = self.budget.and_then(PoolBudget::unreadable_status) {
            return Err(Reason::UnreadableStatus.because(&blocker.message));
        }
        if let Some(halt) = self.budget.and_then(|budget| budget.halt.clone()) {
            return Err(halt);
        }
        if let Some((_, message)) = self.refused_writes().filter(|(at, _)| *at <= self.snapshot.clock.now).min() {
            return Err(Reason::WriteRefused.because(message));
        }
        spec_check?;
        if let Some(error) = self.snapshot.pools.inspection(self.name).error() {
            return Err(Reason::ProviderUnavailable.because(error));
        }
        if let Some(overlap) = &self.nodes.overlap {
            return Err(Reason::Overlap.because(overlap));
        }
        if let Some(skew) = self.snapshot.clock.skew_finding() {
            return Err(skew);
        }
        if self.nodes.members.is_empty() {
            return Ok(Reason::Reconciled.because("spec.nodeSelector selects no node that may be adopted"));
        }
        Ok(Reason::Reconciled.because("the policy manages the nodes that it selects"))
    }

    /// Fails if the spec is invalid, or names a baseline that is missing or invalid.
    fn check_spec(&self) -> Result<(), Finding> {
        let Some(compiled) = self.snapshot.pools.policies.get(self.name) else { return Ok(()) };
        let policy = compiled.as_ref().map_err(Clone::clone)?;
        policy.pace.as_ref().map_err(|error| Reason::InvalidSpec.because(&error.message))?;
        policy.expectation.as_ref().map_err(Clone::clone)?;
        self.snapshot.pools.baseline_of(policy)?;
        Ok(())
    }

    /// The messages of the `WriteRefused` blockers of the nodes that hold a slot and of their surge nodes. Each comes with
    /// the time from which it shows.
    fn refused_writes(&self) -> impl Iterator<Item = (Timestamp, &str)> {
        let slots = self.budget.into_iter().flat_map(|budget| &budget.ledger.reservations);
        let surge_node = |name: &str| {
            let surge = self.snapshot.records.get(name)?.status.disruption.as_ref()?.surge.as_ref()?;
            Some(surge.machine.as_ref()?.node.as_str())
        };
        let names = slots.flat_map(move |slot| [Some(slot.node.as_str()), surge_node(&slot.node)]).flatten();
        let blockers =
            names.filter_map(|name| self.snapshot.records.get(name)).flat_map(|view| &view.status.blocked_by);
        let refusals = blockers.filter(|blocker| blocker.code == BlockerCode::WriteRefused);
        refusals.map(|blocker| (REFUSAL_SHOWS_AFTER.after(blocker.since), blocker.message.as_str()))
    }
}

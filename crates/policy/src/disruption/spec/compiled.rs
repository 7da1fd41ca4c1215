//! The spec of a DisruptionPolicy, validated and compiled.

use nodekeep_api::{
    BlockerState, DisruptionPolicySpec, Drain, Due, DueReason, Finding, Gate, Mode, Provider, RebootProvider,
    RepairAction,
};
use nodekeep_fleet::{Selector, check_label_key};

use crate::disruption::{
    CurrentBlocker,
    provider::capabilities::{Capabilities, Removal, missing_settings, terminates_machines},
    reasons::rules::PoolEffect,
    spec::expectation::Expectation,
    spec::pace::Pace,
};
use crate::selector::{self, invalid};

/// A policy whose spec is valid, except perhaps for the two fields that hold their own error.
pub(crate) struct CompiledPolicy {
    pub(crate) selector: Selector,
    pub(crate) due: Due,
    /// An error here stops only the check for drift.
    pub(crate) expectation: Result<Expectation, Finding>,
    pub(crate) mode: Mode,
    /// An error here blocks every node of the pool.
    pub(crate) pace: Result<Pace, CurrentBlocker>,
    pub(crate) drain: Drain,
    pub(crate) provider: Option<Provider>,
    pub(crate) gate: Option<Gate>,
}

impl CompiledPolicy {
    pub(crate) fn new(spec: &DisruptionPolicySpec) -> Result<Self, Finding> {
        let selector = selector::compile("spec.nodeSelector", &spec.node_selector)?;
        // The CRD's rules refuse the errors below too, but the plugin reads files that no API server has seen.
        let drain = &spec.drain;
        let provider = spec.provider.as_ref();
        let durations = [
            ("drain.timeout", Some(drain.timeout)),
            ("drain.forceAfter", drain.force_after),
            ("drain.waitForJobs", drain.wait_for_jobs),
            ("drain.replaceFirst.timeout", drain.replace_first.map(|it| it.timeout)),
            ("provider.timeout", provider.map(|it| it.timeout)),
            ("provider.reboot.timeout", provider.and_then(|it| it.reboot.as_ref()).map(|it| it.timeout)),
        ];
        if let Some((field, _)) =
            durations.into_iter().find(|(_, duration)| duration.is_some_and(|duration| duration.get().is_zero()))
        {
            return Err(invalid(&format!("spec.{field}"), "write a duration above zero"));
        }
        if spec.mode == Mode::Enforce && provider.is_none() {
            return Err(invalid("spec.provider", "mode Enforce needs a provider, such as provider: {type: DrainOnly}"));
        }
        if let Some((field, advice)) = provider.and_then(missing_settings) {
            return Err(invalid(field, advice));
        }
        check_repair(spec).and(check_reboot(spec))?;
        let expectation = Expectation::new(&spec.due.expect.clone().unwrap_or_default());
        Ok(Self {
            selector,
            due: spec.due.clone(),
            expectation,
            mode: spec.mode,
            pace: Pace::new(&spec.pace).map_err(|error| error.in_state(BlockerState::Stuck)),
            drain: spec.drain.clone(),
            provider: spec.provider.clone(),
            gate: spec.pace.gate.clone(),
        })
    }

    /// Whether a node that is disrupted for this reason gets its replacement before its drain.
    pub(crate) fn surges(&self, reason: DueReason) -> bool {
        let provider_surges = self.provider.as_ref().is_some_and(|provider| Capabilities::of(provider).surges);
        provider_surges && PoolEffect::of(reason) == PoolEffect::Replace
    }

    pub(crate) fn reboot_job(&self) -> Option<&RebootProvider> {
        self.provider.as_ref()?.reboot.as_ref()
    }

    /// Whether a node can be due for a reboot under this policy.
    pub(crate) fn uses_reboots(&self) -> bool {
        self.due.reboot.is_some() || self.reboot_job().is_some()
    }

    /// Whether the policy is not one that only reboots. One that observes, and has no provider yet, is taken to remove nodes.
    pub(crate) fn can_remove(&self) -> bool {
        self.provider.as_ref().is_none_or(|provider| Capabilities::of(provider).removal != Removal::Never)
    }

    /// The reasons that the policy's status and metrics report on. An earlier version cannot read a status with the newer
    /// reasons, so a policy that does not use them leaves them out.
    pub(crate) fn reported_reasons(&self) -> impl Iterator<Item = DueReason> {
        let repairs = self.due.unhealthy.is_some().then_some(DueReason::Unhealthy);
        DueReason::ALL.into_iter().chain(repairs).chain(self.uses_reboots().then_some(DueReason::RebootRequired))
    }

    /// Whether the controller must check some object or right before the policy can be used.
    pub(crate) fn needs_inspection(&self) -> bool {
        self.drain.replace_first.is_some()
            || self.gate.is_some()
            || self.due.unhealthy.is_some()
            || self.reboot_job().is_some()
            || self.provider.as_ref().is_some_and(terminates_machines)
    }

    /// The selector as `kubectl -l` takes it, which is how a status stores it.
    pub(crate) fn selector_text(&self) -> String {
        let requirements: Vec<_> = self.selector.requirements().iter().map(ToString::to_string).collect();
        requirements.join(",")
    }

    pub(crate) fn baseline(&self) -> Option<&str> {
        self.due.expect.as_ref()?.baseline.as_deref()
    }
}

fn check_repair(spec: &DisruptionPolicySpec) -> Result<(), Finding> {
    let Some(unhealthy) = &spec.due.unhealthy else { return Ok(()) };
    if unhealthy.conditions.is_empty() {
        return Err(invalid(
            "spec.due.unhealthy.conditions",
            "list a condition, such as {type: Ready, statuses: [Unknown], for: 10m}",
        ));
    }
    for (index, rule) in unhealthy.conditions.iter().enumerate() {
        let field = format!("spec.due.unhealthy.conditions[{index}].statuses");
        if rule.statuses.is_empty() {
            return Err(invalid(&field, "list the statuses that are bad"));
        }
        if rule.matches_healthy_node() {
            return Err(invalid(&field, "a healthy node has one of these statuses: list only the bad ones"));
        }
    }
    if unhealthy.action != RepairAction::Replace && spec.provider.as_ref().is_none_or(|it| it.reboot.is_none()) {
        return Err(invalid("spec.provider.reboot", "due.unhealthy.action reboots nodes, which needs this field"));
    }
    Ok(())
}

fn check_reboot(spec: &DisruptionPolicySpec) -> Result<(), Finding> {
    if let Some(signal) = &spec.due.reboot {
        match (signal.condition.as_deref(), &signal.label) {
            (Some("Ready"), None) => {
                return Err(invalid("spec.due.reboot.condition", "Ready is True on a healthy node: name another"));
            }
            (Some(_), None) => {}
            (None, Some(label)) => check_label_key(label).map_err(|error| invalid("spec.due.reboot.label", &error))?,
            _ => return Err(invalid("spec.due.reboot", "write exactly one of condition and label")),
        }
    }
    let Some(provider) = spec.provider.as_ref().filter(|_| spec.mode == Mode::Enforce) else { return Ok(()) };
    if spec.due.reboot.is_some() && provider.reboot.is_none() {
        return Err(invalid("spec.provider.reboot", "due.reboot needs this field in mode Enforce"));
    }
    let repairs_by_replacing = spec.due.unhealthy.as_ref().is_some_and(|it| it.action != RepairAction::Reboot);
    if Capabilities::of(provider).removal == Removal::Never && (spec.due.retires_nodes() || repairs_by_replacing) {
        return Err(invalid("spec.provider.type", "only a policy that just reboots may leave this out"));
    }
    Ok(())
}

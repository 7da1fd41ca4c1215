//! The spec of a DisruptionPolicy, validated and compiled.

use nodekeep_api::{BlockerState, DisruptionPolicySpec, Drain, Due, DueReason, Finding, Gate, Mode, Provider};
use nodekeep_fleet::Selector;

use crate::disruption::{
    CurrentBlocker,
    provider::capabilities::{Capabilities, missing_settings},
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

    /// The selector as `kubectl -l` takes it, which is how a status stores it.
    pub(crate) fn selector_text(&self) -> String {
        let requirements: Vec<_> = self.selector.requirements().iter().map(ToString::to_string).collect();
        requirements.join(",")
    }

    pub(crate) fn baseline(&self) -> Option<&str> {
        self.due.expect.as_ref()?.baseline.as_deref()
    }
}

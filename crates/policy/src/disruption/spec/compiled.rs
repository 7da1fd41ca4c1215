//! A DisruptionPolicy, checked and ready to apply to nodes.

use nodekeep_api::{
    BlockerState, DisruptionPolicySpec, Drain, Due, DueReason, Finding, Gate, Mode, Provider, ProviderType,
};
use nodekeep_fleet::Selector;

use crate::disruption::{CurrentBlocker, spec::expectation::Expectation, spec::pace::Pace};
use crate::selector::{self, invalid};

/// A policy whose selector is sound.
pub(crate) struct CompiledPolicy {
    pub(crate) selector: Selector,
    pub(crate) due: Due,
    /// A fault here stops only the drift check.
    pub(crate) expectation: Result<Expectation, Finding>,
    pub(crate) mode: Mode,
    /// A fault here stops every start.
    pub(crate) pace: Result<Pace, CurrentBlocker>,
    pub(crate) drain: Drain,
    pub(crate) provider: Option<Provider>,
    pub(crate) gate: Option<Gate>,
}

impl CompiledPolicy {
    pub(crate) fn new(spec: &DisruptionPolicySpec) -> Result<Self, Finding> {
        let selector = selector::compile("spec.nodeSelector", &spec.node_selector)?;
        // The API server refuses these, but has not seen a file that is only previewed.
        let (drain, provider) = (&spec.drain, spec.provider.as_ref());
        let lengths = [
            ("drain.timeout", Some(drain.timeout)),
            ("drain.forceAfter", drain.force_after),
            ("drain.waitForJobs", drain.wait_for_jobs),
            ("provider.timeout", provider.map(|it| it.timeout)),
        ];
        if let Some((field, _)) =
            lengths.into_iter().find(|(_, length)| length.is_some_and(|length| length.get().is_zero()))
        {
            return Err(invalid(&format!("spec.{field}"), "write a duration above zero"));
        }
        if spec.mode == Mode::Enforce && provider.is_none() {
            return Err(invalid("spec.provider", "mode Enforce needs one, such as provider: {type: DrainOnly}"));
        }
        if provider.is_some_and(|provider| provider.kind == ProviderType::Job && provider.job.is_none()) {
            return Err(invalid("spec.provider.job", "type Job needs one, such as job: {cronJobName: replace-node}"));
        }
        let expectation = Expectation::new(&spec.due.expect.clone().unwrap_or_default());
        Ok(Self {
            selector,
            due: spec.due.clone(),
            expectation,
            mode: spec.mode,
            pace: Pace::new(&spec.pace).map_err(|fault| fault.in_state(BlockerState::Stuck)),
            drain: spec.drain.clone(),
            provider: spec.provider.clone(),
            gate: spec.pace.gate.clone(),
        })
    }

    /// Whether a node that goes for this reason gets its replacement first.
    pub(crate) fn surges(&self, reason: DueReason) -> bool {
        reason != DueReason::Empty && self.provider.as_ref().and_then(Provider::jobs).is_some_and(|job| job.surge)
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

//! Tracks which targets one resource probes, and carries their results over when its probe is edited.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    check::Check,
    schedule::{FirstAttempt, Probers},
    target::Target,
};
use crate::{
    model::{backend::Backend, health::EndpointHealth},
    subscriber::Subscriber,
};

/// The latest result for each target. A target that has no result yet is absent.
pub(crate) type ProbeResults = BTreeMap<Target, EndpointHealth>;

/// One resource's subscriptions to probers.
#[derive(Default)]
pub(crate) struct ProbeSubscription {
    check: Option<Arc<Check>>,
    /// Each target, with the result to use until the target's prober has a result of its own.
    targets: Vec<(Target, Option<EndpointHealth>)>,
}

impl ProbeSubscription {
    /// Probes exactly these backends from now on, and returns the latest results.
    ///
    /// A target keeps its result when the check is edited. A target that is new to this process starts from
    /// `published_result`, so that a restart changes no readiness.
    pub(crate) fn update(
        &mut self,
        probers: &mut Probers,
        subscriber: &Arc<Subscriber>,
        check: &Arc<Check>,
        backends: &[Backend<'_>],
        published_result: impl Fn(&Backend<'_>) -> Option<EndpointHealth>,
    ) -> ProbeResults {
        let old_check = self.check.take();
        let is_same_check = old_check.as_ref().is_some_and(|old| old.settings == check.settings);
        let mut old_targets = BTreeMap::from_iter(std::mem::take(&mut self.targets));
        let mut targets = BTreeMap::new();
        let mut results = ProbeResults::new();
        for backend in backends {
            let target = check.target(backend);
            if targets.contains_key(&target) {
                continue;
            }
            let previous = match (&old_check, old_targets.get(&target)) {
                (Some(old_check), Some(fallback)) => probers.result(old_check, &target).or_else(|| fallback.clone()),
                _ => published_result(backend),
            };
            if is_same_check && old_targets.contains_key(&target) {
                old_targets.remove(&target);
            } else {
                let first_attempt = match previous {
                    Some(_) => FirstAttempt::WithinPeriod,
                    None => FirstAttempt::Soon { backends: backends.len() },
                };
                probers.subscribe(check, &target, subscriber, first_attempt);
            }
            if let Some(result) = probers.result(check, &target).or_else(|| previous.clone()) {
                results.insert(target.clone(), result);
            }
            targets.insert(target, previous);
        }
        if let Some(old_check) = &old_check {
            for target in old_targets.into_keys() {
                probers.unsubscribe(old_check, target, subscriber);
            }
        }
        // The running probers hold the old check. If it is unchanged, keeping it avoids a second copy in memory.
        self.check = if is_same_check { old_check } else { Some(Arc::clone(check)) };
        self.targets = targets.into_iter().collect();
        results
    }

    /// Ends every subscription.
    pub(crate) fn clear(&mut self, probers: &mut Probers, subscriber: &Arc<Subscriber>) {
        let Some(check) = self.check.take() else { return };
        for (target, _) in std::mem::take(&mut self.targets) {
            probers.unsubscribe(&check, target, subscriber);
        }
    }
}

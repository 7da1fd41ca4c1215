//! Tracks which targets each resource probes, and carries their results over when its probe is edited.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use super::{
    check::Check,
    prober::{FirstAttempt, Prober},
    schedule::Scheduler,
    target::Target,
};
use crate::{
    model::{backend::Backend, health::EndpointHealth},
    subscriber::Subscriber,
};

/// The latest result for each target. A target that has no result yet is absent.
pub(crate) type ProbeResults = BTreeMap<Target, EndpointHealth>;

/// The probers of all resources. Resources with the same check of a target share one prober.
pub(crate) struct Probers {
    running: HashSet<Arc<Prober>>,
    pub(crate) scheduler: Arc<Scheduler>,
}

impl Probers {
    pub(crate) fn new(scheduler: Arc<Scheduler>) -> Self {
        Self { running: HashSet::new(), scheduler }
    }

    /// Subscribes to the running prober that equals `wanted`, or else to `wanted` itself.
    fn subscribe(&mut self, wanted: Prober, subscriber: &Arc<Subscriber>) -> Arc<Prober> {
        let prober = self.running.get(&wanted).map_or_else(|| Arc::new(wanted), Arc::clone);
        self.running.insert(Arc::clone(&prober));
        prober.state.lock().subscribers.add(subscriber);
        prober
    }

    fn unsubscribe(&mut self, prober: &Arc<Prober>, subscriber: &Arc<Subscriber>) {
        let mut state = prober.state.lock();
        state.subscribers.remove(subscriber);
        if state.subscribers.is_empty() {
            self.running.remove(prober);
        }
    }
}

/// One resource's subscriptions to probers.
#[derive(Default)]
pub(crate) struct ProbeSubscription {
    check: Option<Arc<Check>>,
    /// This list is sorted by target.
    targets: Vec<ProbedTarget>,
}

struct ProbedTarget {
    prober: Arc<Prober>,
    /// The result to use until the prober has one of its own.
    earlier_result: Option<EndpointHealth>,
}

impl ProbedTarget {
    fn result(&self) -> Option<EndpointHealth> {
        self.prober.state.lock().result.clone().or_else(|| self.earlier_result.clone())
    }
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
        let mut wanted: Vec<_> = backends.iter().map(|backend| (check.target(backend), backend)).collect();
        wanted.sort_by(|(one, _), (other, _)| one.cmp(other));
        wanted.dedup_by(|(one, _), (other, _)| one == other);
        let is_same_check = self.check.as_ref().is_some_and(|old| old.settings == check.settings);
        let current_targets = self.targets.iter().map(|probed| &probed.prober.target);
        if !is_same_check || !current_targets.eq(wanted.iter().map(|(target, _)| target)) {
            let subscribe = |(target, backend): (Target, &Backend<'_>)| {
                let earlier_result = self.find(&target).map_or_else(|| published_result(backend), ProbedTarget::result);
                let first_attempt = match earlier_result {
                    Some(_) => FirstAttempt::WithinPeriod,
                    None => FirstAttempt::Soon { backends: backends.len() },
                };
                let prober = probers.subscribe(Prober::new(Arc::clone(check), target, first_attempt), subscriber);
                ProbedTarget { prober, earlier_result }
            };
            // The new subscriptions are made before the old ones end, so a prober that is in both keeps its state.
            let mut targets: Vec<_> = wanted.into_iter().map(subscribe).collect();
            targets.shrink_to_fit();
            for old in std::mem::replace(&mut self.targets, targets) {
                probers.unsubscribe(&old.prober, subscriber);
            }
            self.check = Some(Arc::clone(check));
            let running = self.targets.iter().map(|probed| &probed.prober);
            probers.scheduler.set_probers(&subscriber.key, check.period, running);
        }
        self.targets.iter().filter_map(|probed| Some((probed.prober.target.clone(), probed.result()?))).collect()
    }

    fn find(&self, target: &Target) -> Option<&ProbedTarget> {
        self.targets.get(self.targets.binary_search_by_key(&target, |probed| &probed.prober.target).ok()?)
    }

    /// Ends every subscription.
    pub(crate) fn clear(&mut self, probers: &mut Probers, subscriber: &Arc<Subscriber>) {
        if self.check.take().is_none() {
            return;
        }
        probers.scheduler.stop_probers(&subscriber.key);
        for old in std::mem::take(&mut self.targets) {
            probers.unsubscribe(&old.prober, subscriber);
        }
    }
}

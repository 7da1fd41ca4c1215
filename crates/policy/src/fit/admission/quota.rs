//! The ResourceQuota admission plugin, which refuses a pod that would take its namespace over a quota.

mod measure;
mod scope;

use std::{collections::BTreeMap, sync::Arc};

use nodekeep_fleet::{Entry, Fleet, Pod, Quota, wire::Amount};

use self::measure::Measure;
pub(in crate::fit) use self::scope::PodTraits;
use super::Admission;
use crate::fit::{Manifest, NotCounted, Reason};

/// The limit that a ResourceQuota puts on a workload that it does not wholly admit.
#[derive(Clone)]
pub(in crate::fit) struct QuotaCap {
    /// The number of pods that the API server would create.
    pub(in crate::fit) pods: usize,
    /// Why it would refuse the next one.
    pub(in crate::fit) reason: Reason,
}

/// The usage of each quota in the workloads' namespaces, as their pods are admitted.
pub(super) struct Ledger<'a> {
    accounts: BTreeMap<String, Vec<Account<'a>>>,
}

/// One quota and its usage.
struct Account<'a> {
    quota: &'a Entry<Quota>,
    lines: Vec<Line<'a>>,
    /// Whether the usage was summed from running pods whose records do not tell if the quota's scopes cover them.
    is_estimate: bool,
}

/// One limit of a quota that pods count against.
struct Line<'a> {
    name: &'a str,
    measure: Measure,
    hard: i64,
    used: i64,
    /// Whether `used` comes from the quota's status, and so includes the pods that are being replaced.
    is_recorded: bool,
}

impl<'a> Ledger<'a> {
    pub(super) fn new(admission: &Admission<'a>, fleet: &Fleet, manifests: &[Manifest]) -> Self {
        let mut namespaces: BTreeMap<&str, Vec<&Pod>> =
            manifests.iter().map(|manifest| (manifest.pod.metadata.namespace.as_str(), Vec::new())).collect();
        let quotas_of = |namespace: &str| admission.in_namespace(namespace, |catalog| &catalog.quotas);
        namespaces.retain(|namespace, _| !quotas_of(namespace).is_empty());
        if !namespaces.is_empty() {
            for pod in fleet.pods() {
                if let Some(pods) = namespaces.get_mut(pod.namespace.as_str()) {
                    pods.push(pod);
                }
            }
        }
        let mut accounts = BTreeMap::new();
        for (namespace, pods) in namespaces {
            let open = |quota| Account::new(admission, quota, &pods);
            accounts.insert(namespace.to_owned(), quotas_of(namespace).into_iter().map(open).collect());
        }
        Self { accounts }
    }

    /// Takes the pods that a workload replaces out of the recorded usage. They are assumed to be in the same scopes as
    /// the workload's new pods.
    pub(super) fn release(&mut self, replaced: &[Arc<Pod>], traits: &PodTraits) {
        for pod in replaced {
            let lines = self.covering(pod, traits).flat_map(|account| &mut account.lines);
            for line in lines.filter(|line| line.is_recorded) {
                line.used = line.used.saturating_sub(line.measure.of(pod)).max(0);
            }
        }
    }

    /// Charges up to `count` copies of `pod`. Returns the cap if the quotas admit fewer.
    pub(super) fn charge(&mut self, pod: &Pod, traits: &PodTraits, count: usize) -> Option<QuotaCap> {
        let caps = self.covering(pod, traits).flat_map(|account| {
            let account = &*account;
            account.lines.iter().filter_map(|line| line.cap(&account.quota.key.name, pod, traits))
        });
        let cap = caps.min_by_key(|cap| cap.pods).filter(|cap| cap.pods < count);
        let admitted = i64::try_from(cap.as_ref().map_or(count, |cap| cap.pods)).unwrap_or(i64::MAX);
        for line in self.covering(pod, traits).flat_map(|account| &mut account.lines) {
            line.used = line.used.saturating_add(line.measure.of(pod).saturating_mul(admitted));
        }
        cap
    }

    /// Returns an entry for each quota that was not checked in full.
    pub(super) fn not_counted(&self) -> Vec<NotCounted> {
        let mut entries = Vec::new();
        for Account { quota, is_estimate, .. } in self.accounts.values().flatten() {
            let entry = |message| NotCounted::new("ResourceQuota", &quota.key.namespace, &quota.key.name, message);
            let names = quota.facts.hard.iter().map(|hard| hard.name.as_str());
            let others: Vec<_> = names.filter(|name| Measure::parse(name).is_none()).collect();
            if !others.is_empty() {
                entries.push(entry(format!("only its limits on pods were checked, and not {}", others.join(", "))));
            }
            if *is_estimate {
                entries.push(entry("it has no recorded usage, so the running pods in its scopes are estimated".into()));
            }
        }
        entries
    }

    fn covering(&mut self, pod: &Pod, traits: &PodTraits) -> impl Iterator<Item = &mut Account<'a>> {
        let accounts = self.accounts.get_mut(pod.namespace.as_str()).into_iter().flatten();
        accounts.filter(|account| traits.is_in(&account.quota.facts.scopes))
    }
}

impl<'a> Account<'a> {
    /// Starts from the usage in the status of the cluster's quota. Without one, it sums the namespace's `pods`.
    fn new(admission: &Admission<'a>, quota: &'a Entry<Quota>, pods: &[&Pod]) -> Self {
        let scopes = &quota.facts.scopes;
        let stored = admission.cluster.quotas.get(&quota.key).filter(|stored| stored.facts.scopes == *scopes);
        let is_covered = |pod: &&Pod| scope::may_cover(scopes, pod, &admission.priority_classes);
        let covered: Vec<_> = pods.iter().copied().filter(is_covered).collect();
        let mut lines = Vec::new();
        for hard in &quota.facts.hard {
            let Some(measure) = Measure::parse(&hard.name) else { continue };
            let recorded = stored.and_then(|stored| Amount::find(&stored.facts.used, &hard.name));
            let used = match recorded {
                Some(used) => measure.amount(used),
                None => covered.iter().map(|pod| measure.of(pod)).fold(0, i64::saturating_add),
            };
            lines.push(Line {
                name: &hard.name,
                hard: measure.amount(hard),
                used,
                is_recorded: recorded.is_some(),
                measure,
            });
        }
        let has_summed_pods = !pods.is_empty() && lines.iter().any(|line| !line.is_recorded);
        Self { quota, lines, is_estimate: has_summed_pods && !scope::is_exact(scopes) }
    }
}

impl Line<'_> {
    /// Returns how many more copies of `pod` this limit admits, or `None` if the pod does not count against it.
    fn cap(&self, quota: &str, pod: &Pod, traits: &PodTraits) -> Option<QuotaCap> {
        let cap = |pods, fault| Some(QuotaCap { pods, reason: Reason::Quota { name: quota.into(), fault } });
        if let Some(container) = traits.container_without(&self.measure) {
            return cap(0, format!("container {container} must set {}", self.name));
        }
        let each = self.measure.of(pod);
        if each <= 0 {
            return None;
        }
        let pods = self.hard.saturating_sub(self.used).max(0) / each;
        let used = self.used.saturating_add(pods * each);
        let [hard, used, each] = [self.hard, used, each].map(|amount| self.measure.unit().exact(amount));
        let fault = format!("{} is limited to {hard}, with {used} used and {each} more needed", self.name);
        cap(usize::try_from(pods).unwrap_or(usize::MAX), fault)
    }
}

//! Finds what would slow a rotation down, or disturb the cluster's API during it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use nodekeep_api::{DueReason, Duration};
use nodekeep_fleet::Pod;

use super::{
    RelatedObjects,
    finding::{FindingCode, Findings, Problem, Severity, Subject},
    harms::sorted,
};
use crate::{
    disruption::{blockers::pdb::Allowances, forecast::Cluster, reconcile::Cache},
    protection::pods::must_leave,
};

/// A longer `terminationGracePeriodSeconds` than this gets a note.
const LONG_GRACE_SECONDS: u32 = 600;

pub(super) fn find_long_grace_periods(cluster: &Cluster, findings: &mut Findings<'_>) {
    for (host, policy) in cluster.selected_hosts() {
        let pods = host.pods().map(AsRef::as_ref);
        for pod in sorted(pods.filter(|pod| pod.placement.grace_seconds > LONG_GRACE_SECONDS && must_leave(pod))) {
            let grace = Duration::from_secs(pod.placement.grace_seconds.into());
            let drain = &policy.spec.drain;
            let mut message = format!("pod {} may take {grace} to stop, which the forecast does not count", pod.key());
            let mut fix = String::from("allow for that time on each of these nodes");
            if grace >= drain.timeout && drain.force_after.is_none() {
                message += &format!(", and a drain is aborted after {}", drain.timeout);
                fix = "raise drain.timeout above that".into();
            }
            fix += ", or lower terminationGracePeriodSeconds";
            let problem = Problem { severity: Severity::Note, code: FindingCode::LongGracePeriod, message, fix };
            findings.add(Subject::WorkloadOf(pod), [&host.node.name], problem);
        }
    }
}

/// Finds each PodDisruptionBudget that allows one disruption, and covers a pod on nine tenths of a pool whose own budget
/// would allow more.
pub(super) fn find_serial_drains(cluster: &Cluster, now: Timestamp, findings: &mut Findings<'_>) {
    let mut pools = BTreeMap::<_, Vec<_>>::new();
    for (host, policy) in cluster.selected_hosts() {
        pools.entry(policy.policy).or_default().push((host, policy.spec));
    }
    let mut allowances = Allowances::new(cluster.budgets(), std::iter::empty());
    for pool in pools.values() {
        let pace = pool.first().and_then(|(_, spec)| spec.pace.as_ref().ok());
        let limits = [DueReason::Expired, DueReason::Drifted].map(|reason| pace?.limit(reason, pool.len(), now));
        if pool.len() < 2 || limits.into_iter().flatten().any(|limit| limit.nodes < 2) {
            continue;
        }
        let mut covered = BTreeMap::<_, Vec<_>>::new();
        for (host, _) in pool {
            let charges = allowances.charges(host.pods().map(AsRef::as_ref)).budgets.into_iter();
            for (key, charge) in charges.filter(|(_, charge)| charge.budget.facts.allowed == 1) {
                covered.entry(key).or_default().push(charge.first_pod);
            }
        }
        for (key, pods) in covered.into_iter().filter(|(_, pods)| pods.len() * 10 >= pool.len() * 9) {
            let message = format!(
                "PodDisruptionBudget {key} allows one disruption, and covers pods on {} of the pool's {} nodes, so they \
                 drain one at a time",
                pods.len(),
                pool.len()
            );
            let fix = "raise its maxUnavailable, for example to 10%".into();
            let problem = Problem { severity: Severity::Note, code: FindingCode::OneNodeAtATime, message, fix };
            let Some(first) = pods.first() else { continue };
            findings.add(Subject::WorkloadOf(first), pods.iter().filter_map(|pod| pod.node.as_ref()), problem);
        }
    }
}

/// A webhook that fails closed, and whose Ready pods are all on selected nodes.
pub(super) struct WebhookAtRisk {
    /// The webhook's name, with the kind and name of its configuration.
    description: String,
    pub(super) pods: Vec<Pod>,
}

pub(super) fn webhooks_at_risk(cluster: &Cluster, related: &RelatedObjects) -> Vec<WebhookAtRisk> {
    let mut at_risk = Vec::new();
    let mut services = BTreeSet::new();
    for (kind, configuration) in related.webhooks.iter().flat_map(|(kind, all)| all.iter().map(move |it| (kind, it))) {
        for webhook in configuration.facts.iter().filter(|webhook| webhook.fails_closed) {
            let Some(service) = webhook.service.as_ref().and_then(|key| related.services.get(key)) else { continue };
            if service.facts.iter().next().is_none() || !services.insert(&service.key) {
                continue;
            }
            let is_selected = |pod: &Pod| service.facts.iter().all(|(key, value)| pod.labels.get(key) == Some(value));
            let nearby = cluster.fleet.pods().map(AsRef::as_ref).filter(|pod| pod.namespace == service.key.namespace);
            let pods = sorted(nearby.filter(|pod| pod.ready && is_selected(pod)));
            if pods.iter().all(|pod| pod.node.as_ref().is_some_and(|node| cluster.selected.binary_search(node).is_ok()))
            {
                let description = format!("webhook {} of {kind} {}", webhook.name, configuration.key);
                at_risk.push(WebhookAtRisk { description, pods: pods.into_iter().cloned().collect() });
            }
        }
    }
    at_risk
}

/// Call this after the outages have been added.
pub(super) fn add_webhooks(webhooks: &[WebhookAtRisk], findings: &mut Findings<'_>) {
    for WebhookAtRisk { description, pods } in webhooks {
        let Some(first) = pods.first() else { continue };
        let has_outage = |pod| findings.has(pod, |finding| finding.code == FindingCode::Outage);
        if pods.len() > 1 && !pods.iter().all(has_outage) {
            continue;
        }
        let cause = if pods.len() == 1 { "its only pod is evicted" } else { "none of its pods is Ready" };
        let message =
            format!("{description} fails closed, so the API server refuses the requests that it covers while {cause}");
        let fix = "run the webhook with two replicas and a PodDisruptionBudget".into();
        let problem = Problem { severity: Severity::Note, code: FindingCode::WebhookOutage, message, fix };
        findings.add(Subject::WorkloadOf(first), pods.iter().filter_map(|pod| pod.node.as_ref()), problem);
    }
}

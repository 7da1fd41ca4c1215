//! Says which workloads `drain.replaceFirst` covers or would cover, and why it does not cover the others.

use std::collections::BTreeSet;

use nodekeep_api::BlockerCode;
use nodekeep_fleet::Pod;

use super::{
    finding::{FindingCode, Findings, Problem, Severity, Subject},
    harms::sorted,
};
use crate::disruption::{forecast::Cluster, reconcile::Cache, replace_first::Replacements};

/// A pod that a plain eviction would hurt, or could not move.
pub(super) struct Candidate {
    pod: Pod,
    /// Whether the pod's policy has `drain.replaceFirst`.
    is_enabled: bool,
    coverage: Result<(), String>,
}

impl Candidate {
    /// The pod, if it is replaced first.
    pub(super) fn replaced_pod(&self) -> Option<&Pod> {
        (self.is_enabled && self.coverage.is_ok()).then_some(&self.pod)
    }
}

pub(super) fn candidates(cluster: &Cluster) -> Vec<Candidate> {
    let replacements = Replacements { fleet: &cluster.fleet, budgets: cluster.budgets() };
    let mut candidates = Vec::new();
    for (host, policy) in cluster.selected_hosts() {
        let is_enabled = policy.spec.drain.replace_first.is_some();
        for pod in sorted(host.pods().map(AsRef::as_ref)) {
            candidates.extend(replacements.coverage(pod).map(|coverage| Candidate {
                pod: pod.clone(),
                is_enabled,
                coverage,
            }));
        }
    }
    candidates
}

/// Call this after the blockers and the outages have been added.
pub(super) fn add(candidates: &[Candidate], findings: &mut Findings<'_>) {
    let mut explained = BTreeSet::new();
    for candidate @ Candidate { pod, is_enabled, coverage } in candidates {
        if candidate.replaced_pod().is_some() {
            let message = format!("drain.replaceFirst starts a new pod before pod {} is evicted", pod.key());
            let fix = "nothing is needed, unless two copies of the pod must never run at once".into();
            let problem = Problem { severity: Severity::Note, code: FindingCode::ReplacedFirst, message, fix };
            findings.add(Subject::WorkloadOf(pod), &pod.node, problem);
        } else if explained.insert(findings.related.workload_of(pod)) {
            findings.edit(pod, |finding| {
                let codes = [FindingCode::Outage, FindingCode::Blocker(BlockerCode::PodDisruptionBudget)];
                match coverage {
                    _ if !codes.contains(&finding.code) => {}
                    Ok(()) => finding.fix += ", or set drain.replaceFirst in a policy",
                    Err(why) if *is_enabled => {
                        finding.message += &format!("; drain.replaceFirst does not apply, because {why}")
                    }
                    Err(_) => {}
                }
            });
        }
    }
}

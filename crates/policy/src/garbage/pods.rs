//! The five rules that find garbage pods, and the guards that block the deletion of such a pod.

use jiff::Timestamp;
use nodekeep_fleet::{JobState, Node, Phase, Pod};

use super::{Action, Finding, GcSnapshot, Guard, GuardCode, Manner, Observations, Rule, external_tasks::LedgerStatus};
use crate::protection::opt_out;

/// A rule that a pod matches, perhaps not yet for long enough.
struct PodMatch {
    rule: Rule,
    since: Timestamp,
    message: &'static str,
}

impl GcSnapshot<'_> {
    /// The finding for a pod, if the pod is garbage.
    ///
    /// If the pod has matched several rules for long enough, the first rule that deletes is used, or else the first.
    pub(super) fn dead_pod(&self, pod: &Pod, observations: &mut Observations<'_>) -> Option<Finding> {
        let PodMatch { rule, since, message } = self
            .matching_rules(pod, observations)
            .into_iter()
            .filter(|found| self.config.action(found.rule) != Action::Ignore)
            .filter(|found| self.config.after(found.rule).after(found.since) <= self.now)
            .min_by_key(|found| self.config.action(found.rule) != Action::Delete)?;
        let manner = if self.may_have_kubelet(pod) { Manner::Graceful } else { Manner::Forced };
        Some(Finding {
            node: pod.node.clone(),
            blocked_by: self.pod_guards(pod, rule, manner),
            manner,
            created: pod.created(),
            ..Finding::new(rule, pod.key().into(), since, message.into())
        })
    }

    /// The rules that the pod matches now, in order of precedence.
    fn matching_rules(&self, pod: &Pod, observations: &mut Observations<'_>) -> Vec<PodMatch> {
        let mut matches = Vec::new();
        let mut add = |rule, since, message| matches.push(PodMatch { rule, since, message });
        let mut first_seen = |rule| observations.since(rule, pod.key(), pod.created());

        if pod.node.as_ref().is_some_and(|node| !self.fleet.has_node(node)) {
            add(Rule::OrphanedPod, first_seen(Rule::OrphanedPod), "the pod's node no longer exists");
        }
        if let Some(ending) = &pod.ending {
            if let Some(deleted) = ending.deleted {
                if pod.phase == Phase::Pending {
                    add(Rule::PendingDeletedPod, deleted, "the pod was deleted while Pending, and still exists");
                }
                add(Rule::StuckPod, deleted, "the pod still exists after its deletionTimestamp");
            } else if let Some(finished) = ending.finished {
                add(Rule::TerminalPod, finished, "the pod has finished");
            }
            return matches;
        }
        match self.ledger_status(pod) {
            LedgerStatus::Done => {
                add(Rule::TerminalPod, first_seen(Rule::TerminalPod), "the ledger lists the pod as Done");
            }
            LedgerStatus::Unknown => {
                add(Rule::UnknownPod, first_seen(Rule::UnknownPod), "the ledger does not list the pod");
            }
            LedgerStatus::Active | LedgerStatus::NotApplicable => {}
        }
        matches
    }

    /// Whether a kubelet may be running the pod, and so may confirm a graceful delete.
    fn may_have_kubelet(&self, pod: &Pod) -> bool {
        let Some(node) = &pod.node else { return false };
        match self.fleet.host(node) {
            Some(host) => !host.node.is_out_of_service(),
            // A node that exists but cannot be decoded may be healthy.
            None => self.fleet.has_node(node),
        }
    }

    fn pod_guards(&self, pod: &Pod, rule: Rule, manner: Manner) -> Vec<Guard> {
        let mut guards = Vec::new();
        if pod.mirror {
            guards.push(GuardCode::MirrorPod.because("the pod is the mirror of a static pod"));
        }
        // A force-deleted pod is left alone only once it has finished. Until then it must still be marked Failed, or
        // its Job would wait for it forever.
        if pod.ending.as_ref().is_some_and(|ending| ending.is_forced && ending.finished.is_some()) {
            let why = "the pod has already been deleted, and is waiting for its finalizers";
            guards.push(GuardCode::Finalizers.because(why));
        } else if pod.terminating
            && manner == Manner::Graceful
            && let Some(node) = &pod.node
        {
            let taint = Node::OUT_OF_SERVICE;
            let why = format!("the pod may still run until node {node} is deleted, or is unready and tainted {taint}");
            guards.push(GuardCode::MayStillRun.because(why));
        }
        if matches!(rule, Rule::TerminalPod | Rule::UnknownPod) {
            if let Some(opt_out) = opt_out::of_pod(pod, self.now) {
                guards.push(GuardCode::DoNotDisrupt.because(opt_out.message));
            }
            guards.extend(self.job_guard(pod));
            guards.extend(self.ledger_guard(pod));
        }
        guards
    }

    /// Blocks the delete of an unfinished Job's pod, because the Job counts its pods and would replace this one.
    fn job_guard(&self, pod: &Pod) -> Option<Guard> {
        let job = pod.job()?;
        let Some(jobs) = self.jobs else {
            return Some(GuardCode::Unreadable.because("Jobs cannot be read, so the pod's Job may not have finished"));
        };
        if jobs.facts(&pod.namespace, job) != Some(&JobState::Unfinished) {
            return None;
        }
        Some(GuardCode::UnfinishedJob.because(format!("the pod's Job {}/{job} has not finished", pod.namespace)))
    }
}

//! The five rules about pods.

use jiff::Timestamp;
use nodekeep_fleet::{JobState, Node, Phase, Pod};

use super::{Action, Finding, GcSnapshot, Guard, GuardCode, Manner, Observations, Rule, external_tasks::LedgerStatus};
use crate::disruption::opt_out;

impl GcSnapshot<'_> {
    /// Of the rules that a pod has met for long enough, the first that deletes, or else the first.
    pub(super) fn dead_pod(&self, pod: &Pod, observations: &mut Observations<'_>) -> Option<Finding> {
        let (ledger_status, ending) = (self.ledger_status(pod), pod.ending.as_deref());
        let (finished, deleted) = (ending.and_then(|it| it.finished), ending.and_then(|it| it.deleted));
        let is_orphan = pod.node.as_ref().is_some_and(|node| !self.fleet.has_node(node));
        let is_running = ending.is_none();
        let mut seen = |rule, holds: bool| holds.then(|| observations.since(rule, pod.key(), pod.created()));
        let rules: [(Rule, Option<Timestamp>, &str); 6] = [
            (Rule::OrphanedPod, seen(Rule::OrphanedPod, is_orphan), "its node is gone"),
            (Rule::PendingDeletedPod, deleted.filter(|_| pod.phase == Phase::Pending), "it was deleted while Pending"),
            (Rule::StuckPod, deleted, "it is past its deletionTimestamp"),
            (Rule::TerminalPod, finished.filter(|_| deleted.is_none()), "it has finished"),
            (
                Rule::TerminalPod,
                seen(Rule::TerminalPod, is_running && ledger_status == LedgerStatus::Done),
                "the ledger calls it Done",
            ),
            (
                Rule::UnknownPod,
                seen(Rule::UnknownPod, is_running && ledger_status == LedgerStatus::Unknown),
                "the ledger does not know it",
            ),
        ];
        let met = rules.into_iter().filter_map(|(rule, since, message)| Some((rule, since?, message)));
        let (rule, since, message) = met
            .filter(|(rule, ..)| self.config.action(*rule) != Action::Ignore)
            .filter(|(rule, since, _)| self.config.after(*rule).after(*since) <= self.now)
            .min_by_key(|(rule, ..)| self.config.action(*rule) != Action::Delete)?;

        let node = pod.node.as_ref().and_then(|node| self.fleet.host(node));
        let is_unattended = pod.node.is_none() || is_orphan || node.is_some_and(|host| host.node.is_out_of_service());
        let manner = if is_unattended { Manner::Forced } else { Manner::Graceful };
        Some(Finding {
            node: pod.node.clone(),
            blocked_by: self.pod_guards(pod, rule, manner),
            manner,
            created: pod.created(),
            ..Finding::new(rule, pod.key().into(), since, message.into())
        })
    }

    fn pod_guards(&self, pod: &Pod, rule: Rule, manner: Manner) -> Vec<Guard> {
        let mut guards = Vec::new();
        if pod.mirror {
            guards.push(GuardCode::MirrorPod.because("it mirrors a static pod"));
        }
        // One that has not finished still needs its last phase, or its Job would wait for it for good.
        if pod.ending.as_ref().is_some_and(|ending| ending.is_forced && ending.finished.is_some()) {
            guards.push(GuardCode::Finalizers.because("it has been deleted, and finalizers hold it"));
        } else if let Some(node) = pod.node.as_ref().filter(|_| pod.terminating && manner == Manner::Graceful) {
            let taint = Node::OUT_OF_SERVICE;
            let why = format!("it may still run until node {node} is gone, or is unready and tainted {taint}");
            guards.push(GuardCode::MayStillRun.because(why));
        }
        if matches!(rule, Rule::TerminalPod | Rule::UnknownPod) {
            guards.extend(opt_out::of_pod(pod, self.now).map(|it| GuardCode::DoNotDisrupt.because(it.message)));
            guards.extend(self.job_guard(pod));
            guards.extend(self.ledger_guard(pod));
        }
        guards
    }

    /// A Job counts its pods, and replaces one that goes.
    fn job_guard(&self, pod: &Pod) -> Option<Guard> {
        let job = pod.job()?;
        let Some(jobs) = self.jobs else { return Some(GuardCode::Unreadable.because("Jobs cannot be read")) };
        let is_unfinished = jobs.facts(&pod.namespace, job) == Some(&JobState::Unfinished);
        is_unfinished.then(|| GuardCode::UnfinishedJob.because(format!("Job {}/{job} has not finished", pod.namespace)))
    }
}

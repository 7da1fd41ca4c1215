//! Takes pods off a node, and tells each why.

use http::StatusCode;
use nodekeep_client::{Error, Event, Seen, Severity, Wire};
use nodekeep_fleet::{Node, wire};
use nodekeep_policy::disruption::{CurrentBlocker, LivePod, refused_eviction};

use super::job_loss::JobLosses;
use crate::controller::Controller;

impl Controller {
    /// Tries to evict every one of `pods`, and returns an obstacle for each refusal.
    pub(super) async fn evict(
        &self,
        node: &Node,
        pods: impl Iterator<Item = &LivePod>,
    ) -> Result<Vec<CurrentBlocker>, Error> {
        let mut refusals = Vec::new();
        let mut jobs = JobLosses::default();
        for live in pods {
            jobs.read_job_of(&self.shell.cluster, &live.pod).await;
            let outcome = self.shell.writer.evict(seen(live)).await;
            let code = match &outcome {
                Ok(()) => StatusCode::CREATED,
                Err(Error::Refused(refusal)) => refusal.code,
                Err(_) => return outcome.map(|()| Vec::new()),
            };
            self.counters.evictions.with_label_values(&[code.as_str()]).inc();
            match outcome {
                Ok(()) => {
                    let note = format!("Evicted, because node {} is being retired", node.name);
                    self.tell_of_removal(node, live, Removal::Eviction, note, &mut jobs);
                }
                Err(error) if error.is_stale() => {}
                Err(error) => {
                    let world = &self.state.lock().world;
                    let disruptions = world.records.iter().filter_map(|record| record.status.disruption.as_deref());
                    let evicted = disruptions.flat_map(|disruption| &disruption.workloads);
                    refusals.push(refused_eviction(&world.budgets, evicted, &live.pod, &error.to_string()));
                }
            }
        }
        CurrentBlocker::arrange(&mut refusals);
        Ok(refusals)
    }

    pub(super) async fn force(&self, node: &Node, pods: impl Iterator<Item = &LivePod>) -> Result<(), Error> {
        let mut jobs = JobLosses::default();
        for live in pods {
            jobs.read_job_of(&self.shell.cluster, &live.pod).await;
            // With no grace the pod would vanish from the API while it still runs.
            self.shell.writer.delete_within(&wire::Pod::kind(), seen(live), Some(live.grace_seconds.max(1))).await?;
            self.counters.evictions.with_label_values(&["forced"]).inc();
            let note = format!("Deleted, because the drain of node {} has outlasted forceAfter", node.name);
            self.tell_of_removal(node, live, Removal::Deletion, note, &mut jobs);
        }
        Ok(())
    }

    /// Publishes the pod's Event. If the pod's Job fails for it, the Job and the node get one too.
    fn tell_of_removal(&self, node: &Node, live: &LivePod, removal: Removal, mut note: String, jobs: &mut JobLosses) {
        let (mut severity, reason) = match removal {
            Removal::Eviction => (Severity::Normal, "Evicted"),
            Removal::Deletion => (Severity::Warning, "Forced"),
        };
        if let Some(lost) = jobs.count_removal(&live.pod, removal) {
            severity = Severity::Warning;
            note = format!("{note}. That ends Job {}, {}", lost.key, lost.why);
            let about_job = format!(
                "Pod {} had to leave node {}, which ends Job {}, {}. With drain.waitForJobs, a DisruptionPolicy lets \
                 running Jobs finish",
                live.pod.key(),
                node.name,
                lost.key,
                lost.why
            );
            self.tell_node(&node.name, &node.uid, severity, JOB_LOST, about_job.clone());
            let (kind, key, uid) = (wire::Job::kind(), lost.key, lost.uid);
            self.shell.events.publish(Event { kind, key, uid, severity, reason: JOB_LOST.into(), note: about_job });
        }
        let (kind, key, uid) = (wire::Pod::kind(), live.pod.key().into(), live.uid.clone());
        self.shell.events.publish(Event { kind, key, uid, severity, reason: reason.into(), note });
    }
}

const JOB_LOST: &str = "JobLost";

/// How a pod is taken off its node.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Removal {
    Eviction,
    Deletion,
}

fn seen(live: &LivePod) -> Seen<'_> {
    Seen { key: live.pod.key(), uid: &live.uid, version: &live.version }
}

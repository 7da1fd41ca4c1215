//! Evicts or deletes one pod, and tells its owner why in an Event.

use http::StatusCode;
use nodekeep_client::{Error, Event, Preconditions, Severity, Wire};
use nodekeep_fleet::{Node, wire};
use nodekeep_policy::disruption::{LivePod, reconcile::PodRemoval};

use super::job_loss::{JobLosses, LostJob};
use crate::controller::Controller;

const JOB_LOST: &str = "JobLost";

impl Controller {
    pub(super) async fn take_pod_off_node(
        &self,
        node: &Node,
        live: &LivePod,
        how: PodRemoval,
        jobs: &mut JobLosses,
    ) -> Result<(), Error> {
        jobs.read_job_of(&self.context.cluster, &live.pod).await;
        let preconditions = Preconditions { key: live.pod.key(), uid: &live.uid, version: &live.version };
        let (mut severity, reason, mut note) = match how {
            PodRemoval::Eviction => {
                self.evict(preconditions).await?;
                (
                    Severity::Normal,
                    "Evicted",
                    format!("The pod was evicted, because node {} is being drained", self.with_policy(&node.name)),
                )
            }
            PodRemoval::Deletion => {
                // With no grace period, the pod would vanish from the API while its containers still run.
                let grace_seconds = Some(live.grace_seconds.max(1));
                self.context.writer.delete_within(&wire::Pod::kind(), preconditions, grace_seconds).await?;
                self.counters.evictions.with_label_values(&["forced"]).inc();
                let note = format!(
                    "The pod was deleted, because the drain of node {} has outlasted forceAfter",
                    self.with_policy(&node.name)
                );
                (Severity::Warning, "Forced", note)
            }
        };
        if let Some(job) = jobs.count_removal(&live.pod, how) {
            severity = Severity::Warning;
            note = format!("{note}. That ends Job {}, {}", job.key, job.why);
            self.report_lost_job(node, live, job);
        }
        let key = live.pod.key().into();
        let event =
            Event { kind: wire::Pod::kind(), key, uid: live.uid.clone(), severity, reason: reason.into(), note };
        self.context.events.publish(event);
        Ok(())
    }

    pub(super) fn report_detached(&self, node: &Node, live: &LivePod) {
        let note = format!(
            "The pod's ReplicaSet starts a new pod before this one is evicted from node {}",
            self.with_policy(&node.name)
        );
        let (key, uid) = (live.pod.key().into(), live.uid.clone());
        let (severity, reason) = (Severity::Normal, "ReplacingFirst".into());
        self.context.events.publish(Event { kind: wire::Pod::kind(), key, uid, severity, reason, note });
    }

    /// Asks the Eviction API, and counts its answer.
    async fn evict(&self, pod: Preconditions<'_>) -> Result<(), Error> {
        let result = self.context.writer.evict(pod).await;
        let code = match &result {
            Ok(()) => StatusCode::CREATED,
            Err(Error::Refused(refusal)) => refusal.code,
            Err(_) => return result,
        };
        self.counters.evictions.with_label_values(&[code.as_str()]).inc();
        result
    }

    /// Publishes an Event on the Job and on the node.
    fn report_lost_job(&self, node: &Node, live: &LivePod, LostJob { key, uid, why }: LostJob) {
        let note = format!(
            "Pod {} had to leave node {}, which ends Job {key}, {why}. With drain.waitForJobs, a DisruptionPolicy lets \
             running Jobs finish",
            live.pod.key(),
            self.with_policy(&node.name),
        );
        let severity = Severity::Warning;
        self.publish_node_event(&node.name, &node.uid, severity, JOB_LOST, note.clone());
        self.context.events.publish(Event {
            kind: wire::Job::kind(),
            key,
            uid,
            severity,
            reason: JOB_LOST.into(),
            note,
        });
    }
}

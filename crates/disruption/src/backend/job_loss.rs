//! Whether taking a pod off its node makes that pod's Job fail for good.

use std::collections::BTreeMap;

use nodekeep_client::{Cluster, Wire};
use nodekeep_fleet::{Entry, JobRetries, Key, Pod, wire};
use nodekeep_policy::disruption::reconcile::PodRemoval;

/// The Jobs of the pods that one step removes.
#[derive(Default)]
pub(crate) struct JobLosses(BTreeMap<Key, Job>);

struct Job {
    uid: Box<str>,
    retries: JobRetries,
    /// How many of the Job's pods have been removed so far.
    removed: i32,
}

impl From<wire::RetriedJob> for Job {
    fn from(job: wire::RetriedJob) -> Self {
        Self { uid: job.metadata.uid.as_str().into(), retries: Entry::from(job).facts, removed: 0 }
    }
}

pub(super) struct LostJob {
    pub(super) key: Key,
    pub(super) uid: Box<str>,
    /// Why the Job fails, as a clause that begins with "whose".
    pub(super) why: String,
}

impl JobLosses {
    /// This must come before the eviction, since the Job controller counts a pod as failed once it is terminating.
    pub(super) async fn read_job_of(&mut self, cluster: &Cluster, pod: &Pod) {
        let Some(key) = key_of_job(pod).filter(|key| !self.0.contains_key(key)) else { return };
        match cluster.get::<wire::RetriedJob>(&wire::RetriedJob::kind(), key.borrowed()).await {
            Ok(job) => self.0.extend(job.map(|job| (key, job.into()))),
            Err(error) => tracing::warn!(%error, "cannot read Job {key}, to tell whether an eviction ends it"),
        }
    }

    /// Notes that `pod` has been taken off its node, and returns its Job if that will fail for it.
    pub(super) fn count_removal(&mut self, pod: &Pod, removal: PodRemoval) -> Option<LostJob> {
        let key = key_of_job(pod)?;
        let job = self.0.get_mut(&key)?;
        job.removed += 1;
        let why = match removal {
            PodRemoval::Eviction => job.retries.why_evictions_fail_it(job.removed),
            PodRemoval::Deletion => job.retries.why_deletions_fail_it(job.removed),
        };
        Some(LostJob { key, uid: job.uid.clone(), why: why? })
    }
}

fn key_of_job(pod: &Pod) -> Option<Key> {
    Some(Key::new(&pod.namespace, pod.job()?))
}

//! Whether taking a pod off its node makes that pod's Job fail for good.

use std::collections::BTreeMap;

use k8s_openapi::api::batch::v1::{Job, PodFailurePolicyRule};
use nodekeep_client::{Cluster, Kind};
use nodekeep_fleet::{Key, Pod};
use nodekeep_policy::disruption::reconcile::PodRemoval;

const DEFAULT_BACKOFF_LIMIT: i32 = 6;

/// The Jobs of the pods that one step removes, each with how many of its pods have been removed so far.
#[derive(Default)]
pub(crate) struct JobLosses(BTreeMap<Key, (Job, i32)>);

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
        match cluster.get(&Kind::of::<Job>(), key.borrowed()).await {
            Ok(job) => self.0.extend(job.map(|job| (key, (job, 0)))),
            Err(error) => tracing::warn!(%error, "cannot read Job {key}, to tell whether an eviction ends it"),
        }
    }

    /// Notes that `pod` has been taken off its node, and returns its Job if that will fail for it.
    pub(super) fn count_removal(&mut self, pod: &Pod, removal: PodRemoval) -> Option<LostJob> {
        let key = key_of_job(pod)?;
        let (job, removed) = self.0.get_mut(&key)?;
        *removed += 1;
        let why = why_it_fails(job, *removed, removal)?;
        Some(LostJob { key, uid: job.metadata.uid.as_deref()?.into(), why })
    }
}

fn key_of_job(pod: &Pod) -> Option<Key> {
    Some(Key::new(&pod.namespace, pod.job()?))
}

/// Rules about exit codes are left out, since we cannot know how a container will exit.
fn why_it_fails(job: &Job, removed: i32, removal: PodRemoval) -> Option<String> {
    let spec = job.spec.as_ref()?;
    // Only an eviction gives the pod the condition DisruptionTarget.
    let mut rules = spec.pod_failure_policy.iter().flat_map(|policy| &policy.rules);
    match rules.find(|rule| removal == PodRemoval::Eviction && matches_eviction(rule)).map(|rule| rule.action.as_str())
    {
        Some("Ignore") => return None,
        Some("FailJob" | "FailIndex") => return Some("whose podFailurePolicy fails it on an eviction".into()),
        _ => {}
    }
    if spec.backoff_limit_per_index == Some(0) {
        return Some("whose backoffLimitPerIndex of 0 allows no retry".into());
    }
    let limit = spec.backoff_limit.unwrap_or(DEFAULT_BACKOFF_LIMIT);
    let failed = job.status.as_ref().and_then(|status| status.failed).unwrap_or_default();
    (failed.saturating_add(removed) > limit).then(|| format!("whose backoffLimit of {limit} allows no further retry"))
}

fn matches_eviction(rule: &PodFailurePolicyRule) -> bool {
    rule.on_pod_conditions.iter().flatten().any(|pattern| pattern.type_ == "DisruptionTarget")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_job_is_lost_only_when_it_has_no_retry_left() {
        let on_eviction = |action: &str| json!({"rules": [{"action": action, "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]});
        for (spec, failed, removed, removal, is_lost) in [
            (json!({"backoffLimit": 0}), 0, 1, PodRemoval::Eviction, true),
            (json!({}), 5, 1, PodRemoval::Eviction, false),
            (json!({}), 5, 2, PodRemoval::Eviction, true),
            (json!({"backoffLimit": 0, "podFailurePolicy": on_eviction("Ignore")}), 0, 1, PodRemoval::Eviction, false),
            (json!({"backoffLimit": 0, "podFailurePolicy": on_eviction("Ignore")}), 0, 1, PodRemoval::Deletion, true),
            (json!({"podFailurePolicy": on_eviction("FailJob")}), 0, 1, PodRemoval::Eviction, true),
            (json!({"backoffLimit": i32::MAX, "backoffLimitPerIndex": 0}), 0, 1, PodRemoval::Eviction, true),
        ] {
            let job = serde_json::from_value(json!({"spec": spec, "status": {"failed": failed}})).unwrap();
            assert_eq!(why_it_fails(&job, removed, removal).is_some(), is_lost, "{spec} after {failed} + {removed}");
        }
    }
}

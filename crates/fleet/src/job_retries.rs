//! Whether taking pods off their nodes makes their Job fail for good.

use crate::{Entry, catalog::entry, wire};

const DEFAULT_BACKOFF_LIMIT: i32 = 6;

/// What a Job's `podFailurePolicy` does with an evicted pod.
#[derive(Clone, Copy, PartialEq)]
enum OnEviction {
    Count,
    Ignore,
    Fail,
}

/// A Job, reduced to how many more failed pods it takes.
///
/// Rules about exit codes are left out, since we cannot know how a container will exit.
#[derive(PartialEq)]
pub struct JobRetries {
    on_eviction: OnEviction,
    backoff_limit: i32,
    backoff_limit_per_index: Option<i32>,
    failed: i32,
}

impl JobRetries {
    /// Why the Job fails if this many of its pods are evicted, as a clause that begins with "whose".
    pub fn why_evictions_fail_it(&self, pods: i32) -> Option<String> {
        match self.on_eviction {
            OnEviction::Count => self.why_deletions_fail_it(pods),
            OnEviction::Ignore => None,
            OnEviction::Fail => Some("whose podFailurePolicy fails it on an eviction".into()),
        }
    }

    /// The same for pods that are deleted. Only an eviction gives a pod the condition DisruptionTarget.
    pub fn why_deletions_fail_it(&self, pods: i32) -> Option<String> {
        if self.backoff_limit_per_index == Some(0) {
            return Some("whose backoffLimitPerIndex of 0 allows no retry".into());
        }
        let limit = self.backoff_limit;
        (self.failed.saturating_add(pods) > limit)
            .then(|| format!("whose backoffLimit of {limit} allows no further retry"))
    }
}

impl From<wire::RetriedJob> for Entry<JobRetries> {
    fn from(wire::RetriedJob { metadata, spec, status }: wire::RetriedJob) -> Self {
        let matches_eviction = |rule: &&wire::PodFailureRule| {
            rule.on_pod_conditions.iter().flatten().any(|pattern| pattern.kind == "DisruptionTarget")
        };
        let on_eviction = match spec.pod_failure_policy.rules.iter().find(matches_eviction).map(|rule| &*rule.action) {
            Some("Ignore") => OnEviction::Ignore,
            Some("FailJob" | "FailIndex") => OnEviction::Fail,
            _ => OnEviction::Count,
        };
        let backoff_limit = spec.backoff_limit.unwrap_or(DEFAULT_BACKOFF_LIMIT);
        let backoff_limit_per_index = spec.backoff_limit_per_index;
        entry(&metadata, JobRetries { on_eviction, backoff_limit, backoff_limit_per_index, failed: status.failed })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_job_is_lost_only_when_it_has_no_retry_left() {
        let on_eviction = |action: &str| json!({"rules": [{"action": action, "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]});
        let [evict, delete] = [JobRetries::why_evictions_fail_it, JobRetries::why_deletions_fail_it];
        for (spec, failed, removed, remove, is_lost) in [
            (json!({"backoffLimit": 0}), 0, 1, evict, true),
            (json!({}), 5, 1, evict, false),
            (json!({}), 5, 2, evict, true),
            (json!({"backoffLimit": 0, "podFailurePolicy": on_eviction("Ignore")}), 0, 1, evict, false),
            (json!({"backoffLimit": 0, "podFailurePolicy": on_eviction("Ignore")}), 0, 1, delete, true),
            (json!({"podFailurePolicy": on_eviction("FailJob")}), 0, 1, evict, true),
            (json!({"backoffLimit": i32::MAX, "backoffLimitPerIndex": 0}), 0, 1, evict, true),
        ] {
            let job: wire::RetriedJob =
                serde_json::from_value(json!({"spec": spec, "status": {"failed": failed}})).unwrap();
            let job = Entry::from(job);
            assert_eq!(remove(&job.facts, removed).is_some(), is_lost, "{spec} after {failed} + {removed}");
        }
    }
}

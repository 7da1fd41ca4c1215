//! The objects that only a preflight reads, and how a pod leads to its workload.

use std::collections::BTreeMap;

use nodekeep_api::BlockingObject;
use nodekeep_fleet::{Entry, JobRetries, Labels, Owner, Pod, Store, Webhook, WorkloadObject};

/// The labels whose value ends the name of a ReplicaSet, each with the kind of the workload that sets it.
const REVISION_LABELS: [(&str, &str); 2] =
    [("pod-template-hash", "Deployment"), ("rollouts-pod-template-hash", "Rollout")];

/// Owner references can form a cycle, so no more than this many are followed.
const MAX_OWNERS: usize = 4;

/// The objects beside the Fleet that a preflight reads.
#[derive(Default)]
pub struct RelatedObjects {
    /// Deployments, StatefulSets and the other built-in workloads, by the name of their kind.
    pub workloads: BTreeMap<String, Store<Entry<WorkloadObject>>>,
    /// The Jobs.
    pub jobs: Store<Entry<JobRetries>>,
    /// The validating and the mutating webhook configurations, by the name of their kind.
    pub webhooks: BTreeMap<String, Store<Entry<Vec<Webhook>>>>,
    /// The selector of each Service.
    pub services: Store<Entry<Labels>>,
    /// The names of the kinds that could not be read, apart from those of the Fleet's catalog.
    pub unreadable: Vec<String>,
}

impl RelatedObjects {
    /// Whether the pod's workload can be found only by reading its ReplicaSet.
    pub fn needs_replica_set(pod: &Pod) -> bool {
        pod.owner.as_ref().is_some_and(|owner| owner.kind.name() == "ReplicaSet" && by_revision(pod, owner).is_none())
    }

    /// The object that someone would edit to change the pod: its Deployment, its other controller, or the pod itself.
    pub(crate) fn workload_of(&self, pod: &Pod) -> BlockingObject {
        let object = |kind: &str, name: &str| BlockingObject {
            kind: kind.into(),
            namespace: pod.namespace.to_string(),
            name: name.into(),
        };
        let Some(owner) = &pod.owner else { return object("Pod", &pod.name) };
        if owner.kind.name() == "ReplicaSet" {
            let replica_set = self.object("ReplicaSet", &pod.namespace, &owner.name);
            if let Some(controller) = replica_set.and_then(|it| it.controller.as_ref()) {
                return object(controller.kind.name(), &controller.name);
            }
            if let Some((kind, name)) = by_revision(pod, owner) {
                return object(kind, name);
            }
        }
        object(owner.kind.name(), &owner.name)
    }

    /// The value of a label on a workload, or else on its controller, such as the CronJob of a Job.
    pub(super) fn label_of(&self, workload: &BlockingObject, label: &str) -> Option<&str> {
        let first = self.object(&workload.kind, &workload.namespace, &workload.name);
        let controllers = std::iter::successors(first, |object| {
            let controller = object.controller.as_ref()?;
            self.object(controller.kind.name(), &workload.namespace, &controller.name)
        });
        controllers.take(MAX_OWNERS).find_map(|object| object.labels.value(label))
    }

    fn object(&self, kind: &str, namespace: &str, name: &str) -> Option<&WorkloadObject> {
        self.workloads.get(kind)?.facts(namespace, name)
    }
}

fn by_revision<'a>(pod: &Pod, replica_set: &'a Owner) -> Option<(&'static str, &'a str)> {
    REVISION_LABELS.into_iter().find_map(|(label, kind)| {
        Some((kind, replica_set.name.strip_suffix(pod.labels.value(label)?)?.strip_suffix('-')?))
    })
}

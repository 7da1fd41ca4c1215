//! Reads that go to the API server and not to a cache. They come before every destructive write.

use k8s_openapi::api::{batch::v1::Job, core::v1 as core};
use nodekeep_api::{EvictedWorkload, marks};
use nodekeep_client::{Cluster, Error, Feed, Kind, Preconditions, Wire, Writer};
use nodekeep_fleet::{KeyRef, Node, Pod, Unreadable, wire};
use nodekeep_policy::disruption::{LivePod, Marking, WantedPods};
use serde::Deserialize;
use serde_json::Value;

/// Reads a cluster-scoped object.
pub async fn get<W: Wire>(cluster: &Cluster, name: &str) -> Result<Option<W>, Error> {
    cluster.get(&W::kind(), KeyRef { namespace: "", name }).await
}

/// A Node as the API server has it now.
pub struct LiveNode {
    node: Node,
    version: String,
    /// The whole object is kept, because a patch of the taints must repeat those of others exactly.
    json: Value,
}

impl AsRef<Node> for LiveNode {
    fn as_ref(&self) -> &Node {
        &self.node
    }
}

impl LiveNode {
    /// Returns `None` if there is no Node of this name.
    pub async fn read(cluster: &Cluster, name: &str) -> Result<Option<Self>, Error> {
        let Some(json) = cluster.get::<Value>(&wire::Node::kind(), KeyRef { namespace: "", name }).await? else {
            return Ok(None);
        };
        let node = wire::Node::deserialize(&json).map_err(|error| Error::Malformed(error.to_string()))?;
        let version = node.metadata.resource_version.clone();
        Ok(Some(Self { node: node.into_record().map_err(Error::Malformed)?, version, json }))
    }

    /// The preconditions that make a write fail if the Node has changed since it was read.
    pub fn preconditions(&self) -> Preconditions<'_> {
        Preconditions {
            key: KeyRef { namespace: "", name: &self.node.name },
            uid: &self.node.uid,
            version: &self.version,
        }
    }

    /// Gives the Node this marking, unless it has it.
    pub async fn mark(&self, writer: &Writer, marking: Marking) -> Result<(), Error> {
        if !marking.is_on(&self.node) {
            writer.patch(&wire::Node::kind(), self.preconditions(), marking.patch(&self.json)).await?;
        }
        Ok(())
    }

    /// Replaces our marks with a plain cordon, which `kubectl uncordon` lifts.
    pub async fn leave_cordoned(&self, writer: &Writer, reason: Option<&str>) -> Result<(), Error> {
        let mut patch = Marking::None.patch(&self.json);
        let reason = reason.map(|reason| ("/metadata/annotations", marks::DRAIN_REASON, reason.into()));
        for (pointer, key, value) in reason.into_iter().chain([("/spec", "unschedulable", true.into())]) {
            patch.pointer_mut(pointer).and_then(Value::as_object_mut).map(|fields| fields.insert(key.into(), value));
        }
        writer.patch(&wire::Node::kind(), self.preconditions(), patch).await.map(drop)
    }
}

/// Decodes a pod into a [`LivePod`], which keeps the fields that an eviction needs.
#[derive(Deserialize)]
#[serde(transparent)]
struct Evictable(wire::Pod);

impl Wire for Evictable {
    type Record = LivePod;
    const PROTOBUF: Option<nodekeep_client::DecodeProtobuf<Self>> =
        Some(|bytes| prost::Message::decode(bytes).map(Self));

    fn kind() -> Kind {
        Kind::of::<core::Pod>()
    }

    fn identity(&self) -> (KeyRef<'_>, &str) {
        self.0.identity()
    }

    fn into_record(self) -> Result<LivePod, String> {
        let metadata = &self.0.metadata;
        Ok(LivePod {
            uid: metadata.uid.as_str().into(),
            version: metadata.resource_version.as_str().into(),
            created: metadata.creation_timestamp.timestamp().unwrap_or_default(),
            deadline: metadata.deletion_timestamp.timestamp(),
            grace_seconds: self.0.spec.termination_grace_period_seconds.try_into().unwrap_or(u32::MAX),
            pod: Pod::try_from(self.0).map_err(|error| error.to_string())?,
        })
    }
}

/// Reads the pods on a node. The second list holds those that cannot be decoded.
pub async fn pods_on(cluster: &Cluster, node: &str) -> Result<(Vec<LivePod>, Vec<Unreadable>), Error> {
    Feed::<Evictable>::new(cluster).on_node(node).list_live().await
}

/// Reads how many pods a workload wants. That is known for a Job, and for any kind that has a `/scale` subresource.
pub async fn wanted_by(cluster: &Cluster, workload: &EvictedWorkload) -> Result<WantedPods, Error> {
    let key = KeyRef { namespace: &workload.namespace, name: &workload.name };
    let job_kind = Kind::of::<Job>();
    if job_kind.is(&workload.api_version, &workload.kind) {
        return Ok(WantedPods::Pods(cluster.get(&job_kind, key).await?.map_or(0, wanted_by_job)));
    }
    Ok(match cluster.scalable_kind(&workload.api_version, &workload.kind).await? {
        Some(kind) => WantedPods::Pods(cluster.scale(&kind, key).await?.map_or(0, |scale| scale.spec.replicas)),
        None => WantedPods::Unknown,
    })
}

fn wanted_by_job(job: Job) -> i32 {
    const FINAL_CONDITIONS: [&str; 4] = ["Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"];
    let spec = job.spec.unwrap_or_default();
    let status = job.status.unwrap_or_default();
    let mut conditions = status.conditions.iter().flatten();
    let has_ended =
        conditions.any(|condition| condition.status == "True" && FINAL_CONDITIONS.contains(&&*condition.type_));
    if has_ended || spec.suspend == Some(true) {
        return 0;
    }
    let parallelism = spec.parallelism.unwrap_or(1);
    let succeeded = status.succeeded.unwrap_or_default();
    match spec.completions {
        Some(completions) => parallelism.min(completions.saturating_sub(succeeded)),
        // Once one pod of a work queue has succeeded, the Job starts no other.
        None if succeeded > 0 => 0,
        None => parallelism,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_job_wants_only_the_pods_that_it_would_start() {
        let wanted = |spec: &Value, status: Value| {
            wanted_by_job(serde_json::from_value(json!({"spec": spec, "status": status})).unwrap())
        };
        let batch = json!({"parallelism": 4, "completions": 10});
        assert_eq!(wanted(&batch, json!({"succeeded": 1})), 4);
        assert_eq!(wanted(&batch, json!({"succeeded": 8})), 2);
        assert_eq!(wanted(&batch, json!({"conditions": [{"type": "Failed", "status": "True"}]})), 0);
        assert_eq!(wanted(&json!({"parallelism": 4, "suspend": true}), json!({})), 0);
        assert_eq!([0, 1].map(|done| wanted(&json!({"parallelism": 4}), json!({"succeeded": done}))), [4, 0]);
    }
}

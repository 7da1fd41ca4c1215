//! Reads that pass every cache by, for what we are about to act on.

use k8s_openapi::api::{batch::v1::Job, core::v1 as core};
use nodekeep_api::EvictedWorkload;
use nodekeep_client::{Cluster, Error, Feed, Kind, Seen, Wire, Writer};
use nodekeep_fleet::{KeyRef, Node, Pod, Unreadable, wire};
use nodekeep_policy::disruption::{LivePod, Marking, WantedPods};
use serde::Deserialize;
use serde_json::Value;

pub(crate) async fn get<W: Wire>(cluster: &Cluster, name: &str) -> Result<Option<W>, Error> {
    cluster.get(&W::kind(), KeyRef { namespace: "", name }).await
}

pub(crate) struct LiveNode {
    pub(crate) node: Node,
    version: String,
    /// Whole, since a patch must give back the taints of others just as they are.
    json: Value,
}

impl LiveNode {
    pub(crate) async fn read(cluster: &Cluster, name: &str) -> Result<Option<Self>, Error> {
        let Some(json) = cluster.get::<Value>(&wire::Node::kind(), KeyRef { namespace: "", name }).await? else {
            return Ok(None);
        };
        let node = wire::Node::deserialize(&json).map_err(|error| Error::Malformed(error.to_string()))?;
        let version = node.metadata.resource_version.clone();
        Ok(Some(Self { node: node.into_record().map_err(Error::Malformed)?, version, json }))
    }

    pub(crate) fn seen(&self) -> Seen<'_> {
        Seen { key: KeyRef { namespace: "", name: &self.node.name }, uid: &self.node.uid, version: &self.version }
    }

    pub(crate) async fn mark(&self, writer: &Writer, marking: Marking) -> Result<(), Error> {
        if !marking.is_on(&self.node) {
            writer.patch(&wire::Node::kind(), self.seen(), marking.patch(&self.json)).await?;
        }
        Ok(())
    }
}

/// A pod whose record keeps what it takes to evict it.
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

pub(crate) async fn pods_on(cluster: &Cluster, node: &str) -> Result<(Vec<LivePod>, Vec<Unreadable>), Error> {
    Feed::<Evictable>::new(cluster).on_node(node).list_live().await
}

/// How many pods a Job wants, or any kind that has a `/scale`.
pub(crate) async fn wanted_by(cluster: &Cluster, workload: &EvictedWorkload) -> Result<WantedPods, Error> {
    let (key, job) = (KeyRef { namespace: &workload.namespace, name: &workload.name }, Kind::of::<Job>());
    if job.is(&workload.api_version, &workload.kind) {
        return Ok(WantedPods::Pods(cluster.get(&job, key).await?.map_or(0, wanted_by_job)));
    }
    Ok(match cluster.scalable_kind(&workload.api_version, &workload.kind).await? {
        Some(kind) => WantedPods::Pods(cluster.scale(&kind, key).await?.map_or(0, |scale| scale.spec.replicas)),
        None => WantedPods::Unknown,
    })
}

fn wanted_by_job(job: Job) -> i32 {
    let (spec, status) = (job.spec.unwrap_or_default(), job.status.unwrap_or_default());
    let ends = ["Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"];
    let has_ended =
        status.conditions.iter().flatten().any(|each| each.status == "True" && ends.contains(&&*each.type_));
    let succeeded = status.succeeded.unwrap_or_default();
    match spec.completions {
        _ if has_ended || spec.suspend == Some(true) => 0,
        Some(completions) => spec.parallelism.unwrap_or(1).min(completions.saturating_sub(succeeded)),
        // Once one pod of a work queue has succeeded, no other is started.
        None if succeeded > 0 => 0,
        None => spec.parallelism.unwrap_or(1),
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

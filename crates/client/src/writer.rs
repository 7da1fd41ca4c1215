//! Writes to the cluster, guarded by leadership and by preconditions.

use bytes::Bytes;
use k8s_openapi::api::core::v1::Pod;
use nodekeep_fleet::KeyRef;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    Cluster, Custom, CustomKind, Encoding, Error, Kind, Leadership,
    cluster::{CALL_DEADLINE, Call, Verb},
};

/// Writes to the cluster, but only while this process is the leader. A write that takes [`Preconditions`] fails if the
/// object no longer meets them.
#[derive(Clone)]
pub struct Writer {
    cluster: Cluster,
    leadership: Leadership,
    is_dry_run: bool,
}

/// The identity and version of an object when it was last read. A write uses them to fail if the object has changed
/// since.
#[derive(Clone, Copy, Debug)]
pub struct Preconditions<'a> {
    /// The object's namespace and name.
    pub key: KeyRef<'a>,
    /// The object's UID.
    pub uid: &'a str,
    /// The object's `resourceVersion`.
    pub version: &'a str,
}

/// The API server's reply to a write, which holds the updated object. Most callers ignore it and wait for their feed.
pub struct Written(Bytes);

impl Written {
    /// Decodes the updated object.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_slice(&self.0).map_err(Error::malformed)
    }
}

impl Writer {
    /// Creates a writer that writes only while `leadership` says that this process is the leader.
    pub fn new(cluster: Cluster, leadership: Leadership) -> Self {
        Self { cluster, leadership, is_dry_run: false }
    }

    /// Returns a writer that sends nothing, and reports each write as successful. Its replies are empty.
    pub fn dry_run(self) -> Self {
        Self { is_dry_run: true, ..self }
    }

    /// Creates or replaces a cluster-scoped object by server-side apply, with no preconditions. This is only for an object
    /// that no decision is made from.
    pub async fn apply(&self, kind: &Kind, name: &str, object: &impl Serialize) -> Result<(), Error> {
        let call = Call::to_object(Verb::Apply, kind, KeyRef { namespace: "", name }).with_body(object)?;
        self.send(Call { path: format!("{}?fieldManager=nodekeep&force=true", call.path), ..call }).await.map(drop)
    }

    /// Creates an object. `namespace` is empty for a cluster-scoped object.
    pub async fn create(&self, kind: &Kind, namespace: &str, object: &impl Serialize) -> Result<Written, Error> {
        self.send(Call::to_collection(Verb::Create, kind, namespace).with_body(object)?).await
    }

    /// Applies a JSON merge patch, if the object's `resourceVersion` is unchanged.
    pub async fn patch(&self, kind: &Kind, preconditions: Preconditions<'_>, patch: Value) -> Result<Written, Error> {
        let patch = with_resource_version(patch, preconditions)?;
        self.send(Call::to_object(Verb::MergePatch, kind, preconditions.key).with_body(&patch)?).await
    }

    /// Applies a strategic merge patch to the status of a built-in kind. Such a patch keeps the conditions that other
    /// controllers have set.
    pub async fn patch_status(&self, kind: &Kind, preconditions: Preconditions<'_>, patch: Value) -> Result<(), Error> {
        let patch = with_resource_version(patch, preconditions)?;
        let call = Call::to_object(Verb::StrategicPatch, kind, preconditions.key).for_subresource("status");
        // The reply is not read, so request the encoding that is cheaper for the API server.
        self.send(Call { accept: Encoding::Protobuf, ..call }.with_body(&patch)?).await.map(drop)
    }

    /// Replaces the status of a custom resource, unless `status` equals the cached one. If the stored status could not
    /// be decoded, this returns an error and does not overwrite it.
    pub async fn set_status<K: CustomKind>(&self, object: &Custom<K>, status: &K::Status) -> Result<(), Error> {
        let kind = Kind::of::<K>();
        let preconditions = object.header.seen();
        if let Some(error) = &object.status_error {
            let name = &kind.name;
            return Err(Error::Withheld(format!("the status of {name} {} cannot be read: {error}", preconditions.key)));
        }
        if object.status == *status {
            return Ok(());
        }
        let body = json!({
            "apiVersion": kind.api_version,
            "kind": kind.name,
            "metadata": {"name": preconditions.key.name},
            "status": status,
        });
        let call = Call::to_object(Verb::Update, &kind, preconditions.key).for_subresource("status");
        self.send(call.with_body(&with_resource_version(body, preconditions)?)?).await.map(drop)
    }

    /// Deletes an object if it meets `preconditions`. This fails while a cache is not current or the clock is skewed.
    pub async fn delete(&self, kind: &Kind, preconditions: Preconditions<'_>) -> Result<(), Error> {
        self.delete_within(kind, preconditions, None).await
    }

    /// Deletes a pod with no grace period. Use this only if the pod's containers are known to have stopped.
    pub async fn delete_without_grace(&self, kind: &Kind, preconditions: Preconditions<'_>) -> Result<(), Error> {
        self.delete_within(kind, preconditions, Some(0)).await
    }

    /// Evicts the pod with this UID through the Eviction API. This fails while a cache is not current or the clock is
    /// skewed.
    pub async fn evict(&self, preconditions: Preconditions<'_>) -> Result<(), Error> {
        self.check_doubt()?;
        let kind = Kind::of::<Pod>();
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": preconditions.key.namespace, "name": preconditions.key.name},
            // The resourceVersion is left out, because the API server checks it only after it has charged the
            // eviction to the PodDisruptionBudget.
            "deleteOptions": {"preconditions": {"uid": preconditions.uid}},
        });
        self.send(
            Call::to_object(Verb::Create, &kind, preconditions.key).for_subresource("eviction").with_body(&eviction)?,
        )
        .await
        .map(drop)
    }

    /// Sets an object's replicas through its `/scale` subresource, with no preconditions.
    pub async fn scale(&self, kind: &Kind, key: KeyRef<'_>, replicas: u32) -> Result<(), Error> {
        let call = Call::to_object(Verb::MergePatch, kind, key).for_subresource("scale");
        self.send(call.with_body(&json!({"spec": {"replicas": replicas}}))?).await.map(drop)
    }

    /// Sets an object's replicas through its `/scale` subresource, if the object's `resourceVersion` is unchanged.
    pub async fn rescale(&self, kind: &Kind, preconditions: Preconditions<'_>, replicas: u32) -> Result<(), Error> {
        let call = Call::to_object(Verb::MergePatch, kind, preconditions.key).for_subresource("scale");
        let patch = with_resource_version(json!({"spec": {"replicas": replicas}}), preconditions)?;
        self.send(call.with_body(&patch)?).await.map(drop)
    }

    /// Fails while a cache is not current or the clock is skewed. Call this before a write that leads up to a delete.
    pub fn check_doubt(&self) -> Result<(), Error> {
        match self.cluster.health().doubt() {
            Some(reason) => Err(Error::Withheld(reason)),
            None => Ok(()),
        }
    }

    /// Works like [`Self::delete`], with a grace period in seconds. With `None`, a pod gets its own grace period.
    /// Deleting an object that is already gone succeeds.
    pub async fn delete_within(
        &self,
        kind: &Kind,
        preconditions: Preconditions<'_>,
        grace_seconds: Option<u32>,
    ) -> Result<(), Error> {
        self.check_doubt()?;
        let options = json!({
            "preconditions": {"uid": preconditions.uid, "resourceVersion": preconditions.version},
            "gracePeriodSeconds": grace_seconds,
        });
        match self.send(Call::to_object(Verb::Delete, kind, preconditions.key).with_body(&options)?).await {
            Err(error) if error.is_object_not_found() => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    async fn send(&self, call: Call<'_>) -> Result<Written, Error> {
        if self.is_dry_run {
            return Ok(Written(Bytes::new()));
        }
        let deadline = self.leadership.remaining().min(CALL_DEADLINE);
        if deadline.as_millis() == 0 {
            return Err(Error::Withheld("this process is not the leader".into()));
        }
        // The `timeout` parameter makes the API server give up too, so the write cannot take effect after another
        // replica has become the leader.
        let separator = if call.path.contains('?') { '&' } else { '?' };
        let path = format!("{}{separator}timeout={}ms", call.path, deadline.as_millis());
        self.cluster.call(Call { path, deadline, ..call }).await.map(Written)
    }
}

/// Adds `metadata.resourceVersion` to `body`, so that the write fails if the object has changed.
fn with_resource_version(mut body: Value, preconditions: Preconditions<'_>) -> Result<Value, Error> {
    let metadata = body.as_object_mut().and_then(|body| body.entry("metadata").or_insert(json!({})).as_object_mut());
    let Some(metadata) = metadata else {
        return Err(Error::Withheld(format!("the body of the write to {} is not a JSON object", preconditions.key)));
    };
    metadata.insert("resourceVersion".into(), preconditions.version.into());
    Ok(body)
}

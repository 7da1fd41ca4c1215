//! Guarded writes.

use bytes::Bytes;
use k8s_openapi::api::core::v1::Pod;
use nodekeep_fleet::KeyRef;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    Cluster, Custom, CustomKind, Encoding, Error, Kind, Leadership,
    cluster::{CALL_DEADLINE, Call, Verb},
};

/// Changes the cluster, only while this process leads, and only objects that are still as we last saw them.
#[derive(Clone)]
pub struct Writer {
    cluster: Cluster,
    leadership: Leadership,
}

/// An object as we last saw it.
#[derive(Clone, Copy, Debug)]
pub struct Preconditions<'a> {
    /// Its namespace and name.
    pub key: KeyRef<'a>,
    /// Its UID.
    pub uid: &'a str,
    /// Its `resourceVersion`.
    pub version: &'a str,
}

/// An object as a write has left it. Most callers wait for their feed instead.
pub struct Written(Bytes);

impl Written {
    /// Decodes it.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_slice(&self.0).map_err(Error::malformed)
    }
}

impl Writer {
    /// A writer for the holder of `leadership`.
    pub fn new(cluster: Cluster, leadership: Leadership) -> Self {
        Self { cluster, leadership }
    }

    /// Creates an object. `namespace` is empty for a cluster-scoped one.
    pub async fn create(&self, kind: &Kind, namespace: &str, object: &impl Serialize) -> Result<Written, Error> {
        self.send(Call::to_collection(Verb::Create, kind, namespace).with_body(object)?).await
    }

    /// Applies a JSON merge patch.
    pub async fn patch(&self, kind: &Kind, preconditions: Preconditions<'_>, patch: Value) -> Result<Written, Error> {
        self.send(
            Call::to_object(Verb::MergePatch, kind, preconditions.key)
                .with_body(&with_resource_version(patch, preconditions)?)?,
        )
        .await
    }

    /// Applies a strategic merge patch to the status of a built-in kind, which leaves the conditions of others alone.
    pub async fn patch_status(&self, kind: &Kind, preconditions: Preconditions<'_>, patch: Value) -> Result<(), Error> {
        let call = Call::to_object(Verb::StrategicPatch, kind, preconditions.key).for_subresource("status");
        // We do not read the reply, so it may as well be the cheaper one to make.
        self.send(Call { accept: Encoding::Protobuf, ..call }.with_body(&with_resource_version(patch, preconditions)?)?)
            .await
            .map(drop)
    }

    /// Replaces the status of a custom resource, if that changes it. A status that we cannot decode is left as it is.
    pub async fn set_status<K: CustomKind>(&self, object: &Custom<K>, status: &K::Status) -> Result<(), Error> {
        let (kind, preconditions) = (Kind::of::<K>(), object.header.seen());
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

    /// Deletes an object, unless something casts doubt on what we know.
    pub async fn delete(&self, kind: &Kind, preconditions: Preconditions<'_>) -> Result<(), Error> {
        self.delete_within(kind, preconditions, None).await
    }

    /// Deletes a pod whose containers are known to have stopped.
    pub async fn delete_without_grace(&self, kind: &Kind, preconditions: Preconditions<'_>) -> Result<(), Error> {
        self.delete_within(kind, preconditions, Some(0)).await
    }

    /// Asks the Eviction API to delete the pod with this UID, unless something casts doubt on what we know.
    pub async fn evict(&self, preconditions: Preconditions<'_>) -> Result<(), Error> {
        self.check_doubt()?;
        let (kind, eviction) = (
            Kind::of::<Pod>(),
            json!({
                "apiVersion": "policy/v1",
                "kind": "Eviction",
                "metadata": {"namespace": preconditions.key.namespace, "name": preconditions.key.name},
                // Not the version too: a conflict there comes after the budget has been charged.
                "deleteOptions": {"preconditions": {"uid": preconditions.uid}},
            }),
        );
        self.send(
            Call::to_object(Verb::Create, &kind, preconditions.key).for_subresource("eviction").with_body(&eviction)?,
        )
        .await
        .map(drop)
    }

    /// Sets how many pods an object wants.
    pub async fn scale(&self, kind: &Kind, key: KeyRef<'_>, replicas: u32) -> Result<(), Error> {
        let call = Call::to_object(Verb::MergePatch, kind, key).for_subresource("scale");
        self.send(call.with_body(&json!({"spec": {"replicas": replicas}}))?).await.map(drop)
    }

    /// Sets how many replicas an object wants, if it is still as we saw it.
    pub async fn rescale(&self, kind: &Kind, preconditions: Preconditions<'_>, replicas: u32) -> Result<(), Error> {
        let call = Call::to_object(Verb::MergePatch, kind, preconditions.key).for_subresource("scale");
        self.send(call.with_body(&with_resource_version(json!({"spec": {"replicas": replicas}}), preconditions)?)?)
            .await
            .map(drop)
    }

    /// Fails if something casts doubt on what we know. For a write that leads up to a delete.
    pub fn check_doubt(&self) -> Result<(), Error> {
        self.cluster.health().doubt().map_or(Ok(()), |doubt| Err(Error::Withheld(doubt)))
    }

    /// Deletes a pod with so many seconds of grace, or its own.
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
        let deadline = self.leadership.remaining().min(CALL_DEADLINE);
        if deadline.as_millis() == 0 {
            return Err(Error::Withheld("this process does not lead".into()));
        }
        // With `timeout` the server gives up too, so the write cannot land in a successor's term.
        let path = format!("{}?timeout={}ms", call.path, deadline.as_millis());
        self.cluster.call(Call { path, deadline, ..call }).await.map(Written)
    }
}

/// Makes a write conditional on the version that we saw.
fn with_resource_version(mut body: Value, preconditions: Preconditions<'_>) -> Result<Value, Error> {
    let metadata = body.as_object_mut().and_then(|body| body.entry("metadata").or_insert(json!({})).as_object_mut());
    let metadata =
        metadata.ok_or_else(|| Error::Withheld(format!("the write to {} is not an object", preconditions.key)))?;
    metadata.insert("resourceVersion".into(), preconditions.version.into());
    Ok(body)
}

//! Guarded writes.

use http::StatusCode;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    Cluster, Custom, CustomKind, Error, Header, Kind, Leadership,
    cluster::{CALL_DEADLINE, Call, Verb},
};

/// Changes the cluster, only while this process leads, and only objects that are still as we last saw them.
#[derive(Clone)]
pub struct Writer {
    cluster: Cluster,
    leadership: Leadership,
}

impl Writer {
    /// A writer for the holder of `leadership`.
    pub fn new(cluster: Cluster, leadership: Leadership) -> Self {
        Self { cluster, leadership }
    }

    /// Creates an object. `namespace` is empty for a cluster-scoped one.
    pub async fn create(&self, kind: &Kind, namespace: &str, object: &impl Serialize) -> Result<(), Error> {
        self.send(Call::new(Verb::Create, kind, kind.collection_path(namespace)).with_body(object)?).await
    }

    /// Applies a JSON merge patch, if the object is still at the version in `header`.
    pub async fn patch(&self, kind: &Kind, header: &Header, mut patch: Value) -> Result<(), Error> {
        if let Some(metadata) =
            patch.as_object_mut().and_then(|patch| patch.entry("metadata").or_insert(json!({})).as_object_mut())
        {
            metadata.insert("resourceVersion".into(), header.version.as_ref().into());
            return self
                .send(Call::new(Verb::MergePatch, kind, kind.object_path(header.key.borrowed())).with_body(&patch)?)
                .await;
        }
        Err(Error::Withheld(format!("the patch for {} is not an object", header.key)))
    }

    /// Replaces the status of a custom resource if that changes it, and if the object is still at the version we hold.
    pub async fn set_status<K: CustomKind>(&self, object: &Custom<K>, status: &K::Status) -> Result<(), Error> {
        if object.status == *status {
            return Ok(());
        }
        let (kind, header) = (Kind::of::<K>(), &object.header);
        let body = json!({
            "apiVersion": kind.api_version,
            "kind": kind.name,
            "metadata": {"name": header.key.name, "resourceVersion": header.version},
            "status": status,
        });
        let path = format!("{}/status", kind.object_path(header.key.borrowed()));
        self.send(Call::new(Verb::Update, &kind, path).with_body(&body)?).await
    }

    /// Deletes an object, if it is still exactly the one in `header` and nothing casts doubt on what we know.
    pub async fn delete(&self, kind: &Kind, header: &Header) -> Result<(), Error> {
        if let Some(doubt) = self.cluster.health().doubt() {
            return Err(Error::Withheld(doubt));
        }
        let options = json!({"preconditions": {"uid": header.uid, "resourceVersion": header.version}});
        match self
            .send(Call::new(Verb::Delete, kind, kind.object_path(header.key.borrowed())).with_body(&options)?)
            .await
        {
            Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(()),
            outcome => outcome,
        }
    }

    async fn send(&self, call: Call<'_>) -> Result<(), Error> {
        let deadline = self.leadership.remaining().min(CALL_DEADLINE);
        if deadline.as_millis() == 0 {
            return Err(Error::Withheld("this process does not lead".into()));
        }
        // With `timeout` the server gives up too, so the write cannot land in a successor's term.
        let path = format!("{}?timeout={}ms", call.path, deadline.as_millis());
        self.cluster.call(Call { path, deadline, ..call }).await.map(drop)
    }
}

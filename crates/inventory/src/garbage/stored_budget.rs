//! The ConfigMap that counts the last hour's deletes, so that the hourly limit survives a restart or a new leader.
//! Each delete is recorded in it before the delete is sent.

use k8s_openapi::api::core::v1::ConfigMap;
use nodekeep_client::{Error, Header, Kind, WireHeader};
use nodekeep_fleet::Key;
use nodekeep_policy::garbage::DeleteBudget;
use nodekeep_runtime::ControllerContext;
use serde::Deserialize;
use serde_json::json;

const NAME: &str = "nodekeep-inventory-gc";

pub(super) struct StoredBudget {
    pub(super) budget: DeleteBudget,
    /// The ConfigMap's metadata, or `None` if it does not exist. The first delete creates it.
    header: Option<Header>,
}

#[derive(Deserialize)]
struct Stored {
    metadata: WireHeader,
    #[serde(default)]
    data: Data,
}

#[derive(Default, Deserialize)]
struct Data {
    deletes: Option<String>,
}

impl StoredBudget {
    /// Reads the ConfigMap. An error becomes the message of a guard that blocks every delete.
    pub(super) async fn read(context: &ControllerContext) -> Result<Self, String> {
        let key = Key::new(&context.namespace, NAME);
        let stored = context.cluster.get::<Stored>(&Kind::of::<ConfigMap>(), key.borrowed()).await;
        let stored =
            stored.map_err(|error| format!("ConfigMap {key}, which counts deletes, cannot be read: {error}"))?;
        let Some(Stored { metadata, data }) = stored else {
            return Ok(Self { budget: DeleteBudget::default(), header: None });
        };
        let Some(budget) = data.deletes.and_then(|deletes| serde_json::from_str(&deletes).ok()) else {
            return Err(format!("ConfigMap {key} holds no valid count of deletes: delete it to start a new count"));
        };
        Ok(Self { budget, header: Some(metadata.into()) })
    }

    /// Stores `budget`. It fails if someone else has written the ConfigMap since this process last read or wrote it.
    pub(super) async fn write(&mut self, context: &ControllerContext, budget: DeleteBudget) -> Result<(), Error> {
        let kind = Kind::of::<ConfigMap>();
        let labels = json!({"app.kubernetes.io/part-of": "nodekeep"});
        let body =
            json!({"metadata": {"name": NAME, "labels": labels}, "data": {"deletes": json!(budget).to_string()}});
        let written = match &self.header {
            Some(header) => context.writer.patch(&kind, header.seen(), body).await?,
            None => context.writer.create(&kind, &context.namespace, &body).await?,
        };
        *self = Self { budget, header: Some(written.read::<Stored>()?.metadata.into()) };
        Ok(())
    }
}

//! The ConfigMap that holds the last hour's deletes. Each is written there before it is made.

use k8s_openapi::api::core::v1::ConfigMap;
use nodekeep_client::{Error, Header, Kind, WireHeader};
use nodekeep_fleet::Key;
use nodekeep_policy::garbage::DeleteBudget;
use nodekeep_runtime::Shell;
use serde::Deserialize;
use serde_json::json;

const NAME: &str = "nodekeep-inventory-gc";

pub(super) struct StoredBudget {
    pub(super) budget: DeleteBudget,
    /// `None` until the first delete.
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
    /// An error says why nothing may be deleted.
    pub(super) async fn read(shell: &Shell) -> Result<Self, String> {
        let key = Key::new(&shell.namespace, NAME);
        let stored = shell.cluster.get::<Stored>(&Kind::of::<ConfigMap>(), key.borrowed()).await;
        let Some(Stored { metadata, data }) =
            stored.map_err(|error| format!("cannot read ConfigMap {key}: {error}"))?
        else {
            return Ok(Self { budget: DeleteBudget::default(), header: None });
        };
        let budget = data.deletes.and_then(|deletes| serde_json::from_str(&deletes).ok());
        let budget = budget.ok_or_else(|| format!("ConfigMap {key} holds no counts: delete it to count anew"))?;
        Ok(Self { budget, header: Some(metadata.into()) })
    }

    /// Fails if another has written since we read.
    pub(super) async fn write(&mut self, shell: &Shell, budget: DeleteBudget) -> Result<(), Error> {
        let (kind, labels) = (Kind::of::<ConfigMap>(), json!({"app.kubernetes.io/part-of": "nodekeep"}));
        let body =
            json!({"metadata": {"name": NAME, "labels": labels}, "data": {"deletes": json!(budget).to_string()}});
        let written = match &self.header {
            Some(header) => shell.writer.patch(&kind, header.seen(), body).await?,
            None => shell.writer.create(&kind, &shell.namespace, &body).await?,
        };
        *self = Self { budget, header: Some(written.read::<Stored>()?.metadata.into()) };
        Ok(())
    }
}

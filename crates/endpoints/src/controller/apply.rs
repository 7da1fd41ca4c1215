//! Carries out a plan.

use http::StatusCode;
use nodekeep_client::{Error, Header, Kind, Wire};
use nodekeep_fleet::Key;
use serde_json::{Value, json};

use crate::{
    cache::Resource,
    controller::Controller,
    publish::{Content, LegacyEndpoints, Plan, Slice, Write},
};

impl Controller {
    /// Tries every write, so that one that fails keeps no dead address ready, and gives the first error.
    pub(super) async fn apply(&self, key: &Key, resource: Option<&Resource>, plan: Plan) -> Result<(), Error> {
        if let Some(service) = plan.first_service {
            self.write(key, resource, service).await?;
        }
        let mut outcome = Ok(());
        for write in plan.writes {
            outcome = outcome.and(self.write(key, resource, write).await);
        }
        outcome
    }

    async fn write(&self, key: &Key, resource: Option<&Resource>, write: Write) -> Result<(), Error> {
        let writer = &self.shell.writer;
        match write {
            Write::Create { kind, name, body } => match (writer.create(&kind, &key.namespace, &body).await, resource) {
                (Err(taken), Some(resource)) if taken.is(StatusCode::CONFLICT) => {
                    self.reclaim(resource, &kind, &name, body).await?.then_some(()).ok_or(taken)
                }
                (outcome, _) => outcome.map(drop),
            },
            Write::Patch { kind, header, body } => {
                let subsets = body.get("subsets").cloned();
                let outcome = writer.patch(&kind, header.seen(), body).await.map(drop);
                // Labels that the API server refuses must not keep a dead address in the Endpoints.
                if let (Err(error), Some(subsets)) = (&outcome, subsets)
                    && error.is(StatusCode::UNPROCESSABLE_ENTITY)
                {
                    writer.patch(&kind, header.seen(), json!({"subsets": subsets})).await?;
                }
                outcome
            }
            Write::Delete { kind, header } => self.delete(key, resource, &kind, &header).await,
        }
    }

    /// A name is taken by an object that our cache lacks. Either the cache is behind, or the object lacks the label
    /// that we watch: then it is mended if it is ours. Returns whether it was.
    async fn reclaim(&self, resource: &Resource, kind: &Kind, name: &str, body: Value) -> Result<bool, Error> {
        let watched = [(Slice::kind(), Slice::MANAGED_BY), (LegacyEndpoints::kind(), LegacyEndpoints::MANAGED_BY)];
        let Some((_, label)) = watched.into_iter().find(|(watched, _)| watched == kind) else { return Ok(false) };
        let key = Key::new(&resource.header.key.namespace, name);
        let Some(live) = self.shell.cluster.header(kind, key.borrowed()).await? else { return Ok(false) };
        if live.owner.as_ref().is_none_or(|owner| *owner.uid != *resource.header.uid) {
            return Err(Error::Taken(format!("{} {name}", kind.name)));
        }
        let wanted = body.get("metadata").and_then(|metadata| metadata.get("labels")?.get(label)?.as_str());
        if live.labels.value(label) == wanted {
            return Ok(false);
        }
        self.shell.writer.patch(kind, live.seen(), body).await.map(|_| true)
    }

    async fn delete(&self, key: &Key, resource: Option<&Resource>, kind: &Kind, header: &Header) -> Result<(), Error> {
        // Withdrawing an address cannot wait until deleting is safe again.
        if let Some(doubt) = self.shell.cluster.health().doubt() {
            let holds_addresses = self
                .cache
                .lock()
                .slices
                .all
                .get(&header.key)
                .is_some_and(|slice| slice.content.addresses().next().is_some());
            if resource.is_some() && *kind == Slice::kind() && holds_addresses {
                self.shell.writer.patch(kind, header.seen(), json!({"endpoints": null})).await?;
            }
            return Err(Error::Withheld(doubt));
        }
        // Our cache of resources may be behind that of their objects.
        self.shell.cluster.confirm(&Resource::kind(), key.borrowed(), resource.map(|known| &known.header)).await?;
        self.shell.writer.delete(kind, header.seen()).await
    }
}

//! Sends the writes of a plan to the API server.

use http::StatusCode;
use nodekeep_client::{Error, Header, Kind, Wire};
use nodekeep_fleet::Key;
use serde_json::{Value, json};

use super::state::Controller;
use crate::{
    cache::{legacy::LegacyEndpoints, object::Content, resource::Resource, slice::Slice},
    publish::{converge::Write, plan::Plan},
};

/// Sends the writes and returns the first error. A failed write does not stop the later writes, because one of those
/// may withdraw a dead address. `resource` is `None` if the resource with this key is gone.
pub(super) async fn apply(
    controller: &Controller,
    key: &Key,
    resource: Option<&Resource>,
    plan: Plan,
) -> Result<(), Error> {
    let sender = WriteSender { controller, key, resource };
    if let Some(service) = plan.first_service {
        sender.send(service).await?;
    }
    let mut first_result = Ok(());
    for write in plan.writes {
        let result = sender.send(write).await;
        if first_result.is_ok() {
            first_result = result;
        }
    }
    first_result
}

/// Sends the writes of one resource.
struct WriteSender<'a> {
    controller: &'a Controller,
    key: &'a Key,
    resource: Option<&'a Resource>,
}

impl WriteSender<'_> {
    async fn send(&self, write: Write) -> Result<(), Error> {
        match write {
            Write::Create { kind, name, body } => self.create(&kind, &name, body()).await,
            Write::Patch { kind, header, body } => self.patch(&kind, &header, body()).await,
            Write::Delete { kind, header } => self.delete(&kind, &header).await,
        }
    }

    async fn create(&self, kind: &Kind, name: &str, body: Value) -> Result<(), Error> {
        let Err(error) = self.controller.shell.writer.create(kind, &self.key.namespace, &body).await else {
            return Ok(());
        };
        if error.is(StatusCode::CONFLICT) && self.restore_label(kind, name, body).await? {
            return Ok(());
        }
        Err(error)
    }

    /// Handles an object that exists but is not in the cache. Either the cache is stale, or someone has removed the
    /// label that the watch selects on. In the second case the object is patched, if it belongs to the resource.
    /// Returns whether the object was patched.
    async fn restore_label(&self, kind: &Kind, name: &str, body: Value) -> Result<bool, Error> {
        let Some(resource) = self.resource else { return Ok(false) };
        let label = if *kind == Slice::kind() {
            Slice::MANAGED_BY
        } else if *kind == LegacyEndpoints::kind() {
            LegacyEndpoints::MANAGED_BY
        } else {
            return Ok(false);
        };
        let shell = &self.controller.shell;
        let key = Key::new(&self.key.namespace, name);
        let Some(live) = shell.cluster.header(kind, key.borrowed()).await? else { return Ok(false) };
        if live.owner.as_ref().is_none_or(|owner| *owner.uid != *resource.header.uid) {
            return Err(Error::Taken(format!("{} {name}", kind.name)));
        }
        let wanted = body.get("metadata").and_then(|metadata| metadata.get("labels")?.get(label)?.as_str());
        if live.labels.value(label) == wanted {
            return Ok(false);
        }
        shell.writer.patch(kind, live.seen(), body).await?;
        Ok(true)
    }

    async fn patch(&self, kind: &Kind, header: &Header, body: Value) -> Result<(), Error> {
        let writer = &self.controller.shell.writer;
        let subsets = body.get("subsets").cloned();
        let Err(error) = writer.patch(kind, header.seen(), body).await else { return Ok(()) };
        // If the API server rejects the labels of an Endpoints object, its addresses must still be updated.
        if let Some(subsets) = subsets
            && error.is(StatusCode::UNPROCESSABLE_ENTITY)
        {
            writer.patch(kind, header.seen(), json!({"subsets": subsets})).await?;
        }
        Err(error)
    }

    async fn delete(&self, kind: &Kind, header: &Header) -> Result<(), Error> {
        let shell = &self.controller.shell;
        if let Some(doubt) = shell.cluster.health().doubt() {
            // Nothing is deleted while the caches or the clock are unreliable. Withdrawing an address cannot wait for
            // that to pass, so a slice is emptied instead.
            if self.resource.is_some() && *kind == Slice::kind() && self.slice_has_addresses(&header.key) {
                shell.writer.patch(kind, header.seen(), json!({"endpoints": null})).await?;
            }
            return Err(Error::Withheld(doubt));
        }
        // The cache of resources may be behind the cache of their objects, so the resource is read live first.
        let cached = self.resource.map(|resource| &resource.header);
        shell.cluster.confirm(&Resource::kind(), self.key.borrowed(), cached).await?;
        shell.writer.delete(kind, header.seen()).await
    }

    fn slice_has_addresses(&self, key: &Key) -> bool {
        let cache = self.controller.cache.lock();
        cache.slices.all.get(key).is_some_and(|slice| slice.content.addresses().next().is_some())
    }
}

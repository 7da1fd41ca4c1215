//! Computes the fewest writes that turn the existing objects of one kind into the desired objects.

use std::collections::BTreeMap;

use nodekeep_client::{Header, Kind};
use nodekeep_fleet::Labels;
use serde::Serialize;
use serde_json::{Value, json};

use crate::cache::{
    object::{Content, MANAGER, Object},
    owned::OwnedStore,
    resource::Resource,
};

/// One request to the API server.
pub(crate) enum Write {
    Create { kind: Kind, name: String, body: MakeBody },
    Patch { kind: Kind, header: Header, body: MakeBody },
    Delete { kind: Kind, header: Header },
}

/// Builds the body of a write just before it is sent. A JSON tree takes twenty times the memory of the typed object.
pub(crate) type MakeBody = Box<dyn FnOnce() -> Value>;

/// The labels or annotations that an object must have. A value of `None` means that the key must be absent. Keys that
/// are not in the map are left alone.
pub(super) type MetadataPatch = BTreeMap<String, Option<String>>;

pub(super) fn metadata_patch<'a>(pairs: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> MetadataPatch {
    pairs.into_iter().map(|(key, value)| (key.into(), value.map(Into::into))).collect()
}

/// The desired state of one object.
pub(super) struct Desired<C> {
    pub(super) name: String,
    pub(super) labels: MetadataPatch,
    pub(super) annotations: MetadataPatch,
    pub(super) content: C,
}

#[derive(Serialize)]
struct Body<C> {
    metadata: Value,
    #[serde(flatten)]
    content: C,
}

/// Returns the writes that create or patch the desired objects, followed by those that delete the resource's other
/// objects. An object that cannot be patched is deleted, and the next reconcile recreates it.
pub(super) fn converge<C: Content>(
    resource: &Resource,
    existing: &OwnedStore<C>,
    desired: impl IntoIterator<Item = Desired<C>>,
) -> Vec<Write> {
    // An orphan of an earlier resource of the same name is left alone.
    let owned = existing
        .owned_by(&resource.header.key)
        .filter(|object| object.header.owner.is_some() || object.belongs_to(resource));
    let mut remaining: BTreeMap<_, _> = owned.map(|object| (&*object.header.key.name, object)).collect();
    let mut writes = Vec::new();
    for desired in desired {
        writes.extend(match remaining.remove(desired.name.as_str()) {
            Some(object) if object.belongs_to(resource) && desired.content.can_patch(&object.content) => {
                patch(resource, object, desired)
            }
            Some(object) => deletion(object),
            None => Some(creation(resource, desired)),
        });
    }
    writes.extend(remaining.into_values().filter_map(|object| deletion(object)));
    writes
}

pub(super) fn creation<C: Content>(resource: &Resource, desired: Desired<C>) -> Write {
    let Desired { name, mut labels, mut annotations, content } = desired;
    labels.insert(C::MANAGED_BY.into(), Some(MANAGER.into()));
    labels.retain(|_, value| value.is_some());
    annotations.retain(|_, value| value.is_some());
    let owner = resource.as_owner();
    let own_name = name.clone();
    let body = move || {
        let metadata =
            json!({"name": own_name, "labels": labels, "annotations": annotations, "ownerReferences": [owner]});
        json!(Body { metadata, content })
    };
    Write::Create { kind: C::kind(), name, body: Box::new(body) }
}

/// Returns `None` if the object is already in the desired state.
fn patch<C: Content>(resource: &Resource, object: &Object<C>, desired: Desired<C>) -> Option<Write> {
    let Desired { mut labels, annotations, mut content, .. } = desired;
    let header = &object.header;
    labels.insert(C::MANAGED_BY.into(), Some(MANAGER.into()));
    content.keep_unowned_fields(&object.content);
    if content == object.content
        && header.owner.is_some()
        && is_applied(&labels, &header.labels)
        && is_applied(&annotations, &object.annotations)
    {
        return None;
    }
    let missing_owner = if header.owner.is_none() { Some(resource.as_owner()) } else { None };
    let body = move || {
        let mut metadata = vec![("labels", json!(labels)), ("annotations", json!(annotations))];
        metadata.extend(missing_owner.map(|owner| ("ownerReferences", json!([owner]))));
        json!(Body { metadata: Value::from_iter(metadata), content })
    };
    Some(Write::Patch { kind: C::kind(), header: header.clone(), body: Box::new(body) })
}

fn is_applied(patch: &MetadataPatch, actual: &Labels) -> bool {
    patch.iter().all(|(key, value)| actual.value(key) == value.as_deref())
}

/// Returns `None` if the object is already being deleted.
pub(super) fn deletion<C: Content>(object: &Object<C>) -> Option<Write> {
    if object.header.terminating {
        return None;
    }
    Some(Write::Delete { kind: C::kind(), header: object.header.clone() })
}

//! The fewest writes that turn the objects of one kind into those that are wanted.

use std::collections::BTreeMap;

use nodekeep_client::{Header, Kind};
use nodekeep_fleet::Labels;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Content, Object, object::MANAGER};
use crate::cache::{OwnedStore, Resource};

/// One write.
pub(crate) enum Write {
    Create { kind: Kind, name: String, body: Value },
    Patch { kind: Kind, header: Header, body: Value },
    Delete { kind: Kind, header: Header },
}

/// Labels or annotations that an object must have, or with `None`, must not. Others are left alone.
pub(super) type MetadataPatch = BTreeMap<String, Option<String>>;

pub(super) fn tags<'a>(pairs: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> MetadataPatch {
    pairs.into_iter().map(|(key, value)| (key.into(), value.map(Into::into))).collect()
}

/// An object as it should be.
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

/// Makes or mends what is wanted, and only then deletes the rest.
pub(super) fn converge<C: Content>(
    resource: &Resource,
    existing: &OwnedStore<C>,
    wanted: impl IntoIterator<Item = Desired<C>>,
) -> Vec<Write> {
    let owned =
        existing.of(&resource.header.key).filter(|object| object.header.owner.is_some() || object.belongs_to(resource));
    let mut unwanted: BTreeMap<_, _> = owned.map(|object| (&*object.header.key.name, object)).collect();
    let write = |draft: Desired<C>| match unwanted.remove(draft.name.as_str()) {
        Some(object) if object.belongs_to(resource) && draft.content.can_replace(&object.content) => {
            repair(resource, object, draft)
        }
        Some(in_the_way) => deletion(in_the_way),
        None => Some(creation(resource, draft)),
    };
    let mut writes: Vec<_> = wanted.into_iter().filter_map(write).collect();
    writes.extend(unwanted.into_values().filter_map(|object| deletion(object)));
    writes
}

pub(super) fn creation<C: Content>(resource: &Resource, draft: Desired<C>) -> Write {
    let Desired { name, mut labels, mut annotations, content } = draft;
    labels.insert(C::MANAGED_BY.into(), Some(MANAGER.into()));
    [&mut labels, &mut annotations].into_iter().for_each(|tags| tags.retain(|_, value| value.is_some()));
    let metadata =
        json!({"name": name, "labels": labels, "annotations": annotations, "ownerReferences": [resource.as_owner()]});
    Write::Create { kind: C::kind(), name, body: json!(Body { metadata, content }) }
}

fn repair<C: Content>(resource: &Resource, object: &Object<C>, draft: Desired<C>) -> Option<Write> {
    let (Desired { mut labels, annotations, mut content, .. }, header) = (draft, &object.header);
    labels.insert(C::MANAGED_BY.into(), Some(MANAGER.into()));
    content.inherit(&object.content);
    let has = |actual: &Labels, wanted: &MetadataPatch| {
        wanted.iter().all(|(key, value)| actual.value(key) == value.as_deref())
    };
    if content == object.content
        && header.owner.is_some()
        && has(&header.labels, &labels)
        && has(&object.annotations, &annotations)
    {
        return None;
    }
    let owners = header.owner.is_none().then(|| ("ownerReferences", json!([resource.as_owner()])));
    let metadata = [("labels", json!(labels)), ("annotations", json!(annotations))].into_iter().chain(owners).collect();
    Some(Write::Patch { kind: C::kind(), header: header.clone(), body: json!(Body { metadata, content }) })
}

pub(super) fn deletion<C: Content>(object: &Object<C>) -> Option<Write> {
    (!object.header.terminating).then(|| Write::Delete { kind: C::kind(), header: object.header.clone() })
}

//! Reads a manifest's LimitRanges, ResourceQuotas, PriorityClasses and autoscalers.

use nodekeep_fleet::{Autoscaler, Catalog, Entry, Key, Store, Update, wire};
use nodekeep_policy::fit::NotCounted;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{field, identity, kinds, replica_count};
use crate::{FieldError, decode};

/// Adds `object` to `catalog` if it is of one of these kinds, and returns whether it is.
pub(super) fn read(object: &Value, kind: &str, namespace: &str, catalog: &mut Catalog) -> Result<bool, FieldError> {
    let key = || identity(object, namespace).map(|identity| Key::from(identity.key()));
    match (kinds::group(object), kind) {
        ("", "LimitRange") => put::<wire::LimitRange, _>(&mut catalog.limit_ranges, key()?, object)?,
        ("", "ResourceQuota") => put::<wire::ResourceQuota, _>(&mut catalog.quotas, key()?, object)?,
        ("" | "scheduling.k8s.io", "PriorityClass") => {
            put::<wire::PriorityClass, _>(&mut catalog.priority_classes, Key::cluster(&key()?.name), object)?;
        }
        ("" | "autoscaling", "HorizontalPodAutoscaler") => {
            replica_count(object, &["spec", "minReplicas"])?;
            put::<wire::Autoscaler, _>(&mut catalog.autoscalers, key()?, object)?;
        }
        ("keda.sh", "ScaledObject") => {
            let Key { namespace, name } = key()?;
            // KEDA gives this name to the HorizontalPodAutoscaler that it creates for a ScaledObject.
            let key = Key::new(&namespace, &format!("keda-hpa-{name}"));
            catalog.autoscalers.update(Update::Put(Entry { key, facts: scaled_object(object)? }), |_, _| ());
        }
        _ => return Ok(false),
    }
    Ok(true)
}

fn put<W: DeserializeOwned + Into<Entry<T>>, T: PartialEq>(
    store: &mut Store<Entry<T>>,
    key: Key,
    object: &Value,
) -> Result<(), FieldError> {
    let Entry { facts, .. } = decode::<W>(object)?.into();
    store.update(Update::Put(Entry { key, facts }), |_, _| ());
    Ok(())
}

fn scaled_object(object: &Value) -> Result<Autoscaler, FieldError> {
    let wire::ScaleTarget { kind, name } = field(object, &["spec", "scaleTargetRef"])?.unwrap_or_default();
    Ok(Autoscaler {
        target_kind: if kind.is_empty() { "Deployment".into() } else { kind },
        target_name: name,
        min_replicas: replica_count(object, &["spec", "minReplicaCount"])?.unwrap_or_default(),
        scales_from_zero: true,
    })
}

/// Returns the entry for a VerticalPodAutoscaler, or `None` if it only recommends.
pub(super) fn vertical_autoscaler(object: &Value, namespace: &str) -> Result<Option<NotCounted>, FieldError> {
    if object.pointer("/spec/updatePolicy/updateMode").is_some_and(|mode| mode == "Off") {
        return Ok(None);
    }
    let identity = identity(object, namespace)?;
    let message = "it may raise the requests of its target's pods: leave room for that";
    Ok(Some(NotCounted::new("VerticalPodAutoscaler", &identity.namespace, &identity.name, message)))
}

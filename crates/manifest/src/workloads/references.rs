//! Workloads that take their pod template from another workload, as an Argo Rollout does with `workloadRef`.

use std::collections::BTreeMap;

use nodekeep_fleet::wire;
use nodekeep_policy::fit::{Details, Manifest, NotCounted, Replicas};
use serde::Deserialize;
use serde_json::Value;

use super::{count, details, field};
use crate::FieldError;

/// The most text that the references of one input may copy from the templates that they name.
const MAX_COPIED_BYTES: usize = 10 << 20;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkloadRef {
    kind: String,
    name: String,
    scale_down: String,
}

/// A workload whose template may be further on in the input.
pub(super) struct Reference {
    kind: String,
    identity: wire::Identity,
    target: WorkloadRef,
    replicas: u32,
    details: Details,
    /// The number of workloads with their own template that come before this one in the input.
    position: usize,
}

impl Reference {
    /// Returns `None` if `object` is not a Rollout with a `workloadRef`.
    pub(super) fn read(
        object: &Value,
        kind: &str,
        identity: &wire::Identity,
        position: usize,
    ) -> Result<Option<Self>, FieldError> {
        // The Rollout of OpenKruise has a `workloadRef` too, but the workload itself runs the pods.
        if kind != "Rollout" || super::kinds::group(object) == "rollouts.kruise.io" {
            return Ok(None);
        }
        let Some(target) = field(object, &["spec", "workloadRef"])? else { return Ok(None) };
        Ok(Some(Self {
            kind: kind.into(),
            identity: identity.clone(),
            target,
            replicas: count(object, &["spec", "workloadRef"])?,
            details: details::of_workload(object, kind, Details::default())?,
            position,
        }))
    }

    fn with_template_of(self, source: &Manifest) -> Manifest {
        let mut manifest = source.clone();
        manifest.kind = self.kind;
        manifest.pod.metadata.name = self.identity.name;
        manifest.replicas = Replicas::Count(self.replicas);
        manifest.details.keeps_scale = self.details.keeps_scale;
        manifest.details.surge = self.details.surge;
        manifest
    }

    fn unresolved(&self) -> NotCounted {
        let WorkloadRef { kind, name, .. } = &self.target;
        let message = format!("its workloadRef names {kind} {name}, which is not in the input: add that manifest");
        NotCounted::new(&self.kind, &self.identity.namespace, &self.identity.name, message)
    }
}

/// Returns `found` with a workload for each reference, in the input's order.
pub(super) fn resolve(
    references: Vec<Reference>,
    mut found: Vec<Manifest>,
    not_counted: &mut Vec<NotCounted>,
) -> Result<Vec<Manifest>, FieldError> {
    let key = |it: &Manifest| (it.pod.metadata.namespace.clone(), it.kind.clone(), it.pod.metadata.name.clone());
    let positions: BTreeMap<_, _> = found.iter().map(key).zip(0_usize..).collect();
    let mut ordered = Vec::new();
    let mut copied_bytes = 0;
    for reference in references {
        let WorkloadRef { kind, name, scale_down } = &reference.target;
        let position = positions.get(&(reference.identity.namespace.clone(), kind.clone(), name.clone()));
        let Some(source) = position.and_then(|position| found.get_mut(*position)) else {
            not_counted.push(reference.unresolved());
            continue;
        };
        let annotations = source.pod.metadata.annotations.iter().map(|pair| pair.key.len() + pair.value.len());
        copied_bytes += source.rule_bytes() + annotations.sum::<usize>();
        if copied_bytes > MAX_COPIED_BYTES {
            return Err(FieldError::new("the templates that workloadRef names exceed 10 MiB: split the manifest"));
        }
        // With any other setting, the source's pods run until all of the Rollout's pods are ready, or for good.
        if scale_down == "progressively" {
            source.replicas = Replicas::Count(0);
        }
        ordered.push((reference.position, reference.with_template_of(source)));
    }
    // The sort is stable, so a reference stays before the workload that follows it in the input.
    ordered.extend(found.into_iter().enumerate());
    ordered.sort_by_key(|(position, _)| *position);
    Ok(ordered.into_iter().map(|(_, manifest)| manifest).collect())
}

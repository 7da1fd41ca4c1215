//! Reads what a manifest says about the volumes of its workloads: claims, claim templates and StorageClasses.

use std::{collections::BTreeMap, sync::Arc};

use nodekeep_fleet::{ClaimAccess, Entry, StorageClass, wire};
use nodekeep_policy::fit::{ClaimClass, ClaimSource, ClaimSpec, Manifest};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use crate::{FieldError, decode};

/// A PersistentVolumeClaim, or the template of one.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Claim {
    metadata: wire::Meta,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    storage_class_name: Option<String>,
    volume_name: String,
    selector: Option<IgnoredAny>,
    access_modes: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodSpec {
    volumes: Vec<Volume>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Volume {
    name: String,
    ephemeral: Option<Ephemeral>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Ephemeral {
    volume_claim_template: Claim,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StatefulSetSpec {
    volume_claim_templates: Vec<Claim>,
    ordinals: Ordinals,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Ordinals {
    start: u32,
}

impl Claim {
    fn to_spec(&self, source: ClaimSource) -> ClaimSpec {
        let annotated = self.metadata.annotation("volume.beta.kubernetes.io/storage-class");
        let class = match annotated.or(self.spec.storage_class_name.as_deref()) {
            _ if !self.spec.volume_name.is_empty() || self.spec.selector.is_some() => ClaimClass::ExistingVolume,
            Some("") => ClaimClass::ExistingVolume,
            Some(name) => ClaimClass::Named(name.into()),
            None => ClaimClass::Default,
        };
        ClaimSpec { source, class, access: ClaimAccess::of(&self.spec.access_modes) }
    }
}

/// The claims that each pod of `object` gets from its `volumeClaimTemplates`.
pub(crate) fn templates(object: &Value) -> Result<Vec<ClaimSpec>, FieldError> {
    let Some(spec) = object.get("spec").filter(|spec| spec.get("volumeClaimTemplates").is_some()) else {
        return Ok(Vec::new());
    };
    let spec: StatefulSetSpec = decode(spec).map_err(|error| error.under(&["spec"]))?;
    let to_spec = |template: &Claim| {
        let name = template.metadata.name.clone();
        template.to_spec(ClaimSource::Template { name, first_ordinal: spec.ordinals.start })
    };
    Ok(spec.volume_claim_templates.iter().map(to_spec).collect())
}

/// The claims that each pod of a pod template gets from its generic ephemeral volumes.
pub(crate) fn ephemeral(template: &Value) -> Result<Vec<ClaimSpec>, FieldError> {
    let Some(spec) = template.get("spec") else { return Ok(Vec::new()) };
    let spec: PodSpec = decode(spec).map_err(|error| error.under(&["spec"]))?;
    let to_spec =
        |Volume { name, ephemeral }| Some(ephemeral?.volume_claim_template.to_spec(ClaimSource::Ephemeral(name)));
    Ok(spec.volumes.into_iter().filter_map(to_spec).collect())
}

/// The PersistentVolumeClaims and StorageClasses of a manifest, which would be created together with its workloads.
#[derive(Default)]
pub(crate) struct Storage {
    /// The claims, by namespace and name.
    claims: BTreeMap<(String, String), ClaimSpec>,
    classes: BTreeMap<String, Arc<StorageClass>>,
    /// The last class that is marked as the default. It would be the newest in the cluster.
    default_class: Option<Arc<StorageClass>>,
}

impl Storage {
    pub(crate) fn add_claim(&mut self, identity: wire::Identity, object: &Value) -> Result<(), FieldError> {
        let spec = decode::<Claim>(object)?.to_spec(ClaimSource::Object(identity.name.clone()));
        self.claims.insert((identity.namespace, identity.name), spec);
        Ok(())
    }

    pub(crate) fn add_class(&mut self, object: &Value) -> Result<(), FieldError> {
        let Entry { key, facts } = Entry::<StorageClass>::from(decode::<wire::StorageClass>(object)?);
        let class = Arc::new(facts);
        if class.is_default {
            self.default_class = Some(Arc::clone(&class));
        }
        self.classes.insert(key.name.into(), class);
        Ok(())
    }

    /// Gives a workload the claims that its pods use, and gives its claims their classes.
    pub(crate) fn apply_to(&self, Manifest { pod, new_claims, claim_specs, .. }: &mut Manifest) {
        for source in pod.spec.volumes.iter().filter_map(|volume| volume.source.persistent_volume_claim.as_ref()) {
            let key = (pod.metadata.namespace.clone(), source.claim_name.clone());
            let Some(spec) = self.claims.get(&key) else { continue };
            new_claims.push(source.claim_name.clone());
            claim_specs.push(spec.clone());
        }
        for spec in claim_specs {
            let class = match &spec.class {
                ClaimClass::Default => self.default_class.as_ref(),
                ClaimClass::Named(name) => self.classes.get(name),
                ClaimClass::InManifest(_) | ClaimClass::ExistingVolume => None,
            };
            if let Some(class) = class {
                spec.class = ClaimClass::InManifest(Arc::clone(class));
            }
        }
    }
}

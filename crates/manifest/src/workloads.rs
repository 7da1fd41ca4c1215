//! Finds the workloads in a manifest.

mod admission;
mod custom;
mod details;
mod kinds;
mod nested;
mod references;
#[cfg(test)]
mod tests;

use std::io::Read;

use nodekeep_fleet::{Entry, RuntimeClass, wire};
use nodekeep_policy::fit::{Companions, MAX_REPLICAS, Manifest, NotCounted, Replicas};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use self::references::Reference;
use crate::{
    FieldError, InputError,
    claims::{self, Storage},
    decode, lint,
    objects::read_with_limit,
    schema::SchemaCheck,
};

/// The size limit of a manifest.
pub const MAX_MANIFEST_BYTES: usize = 10 << 20;

/// The paths at which kinds keep their pod template. The first path that has containers is used.
const TEMPLATE_PATHS: [&[&str]; 3] =
    [&["spec", "template"], &["spec", "jobTemplate", "spec", "template"], &["template"]];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    metadata: wire::Meta,
    spec: wire::PodSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaimTemplate {
    metadata: wire::Identity,
}

/// Collects every Pod and every pod template, in the order of the input, and the other objects that matter to fit.
pub struct Workloads {
    default_namespace: String,
    found: Vec<Manifest>,
    references: Vec<Reference>,
    storage: Storage,
    runtime_classes: Vec<Entry<RuntimeClass>>,
    companions: Companions,
    /// The objects that run no pods, but may change those of the workloads in a way that fit cannot tell.
    caveats: Vec<NotCounted>,
    schema: SchemaCheck,
}

impl Workloads {
    /// Creates an empty collection. Objects with no namespace get `default_namespace`.
    pub fn new(default_namespace: &str) -> Self {
        Self {
            default_namespace: default_namespace.into(),
            found: Vec::new(),
            references: Vec::new(),
            storage: Storage::default(),
            runtime_classes: Vec::new(),
            companions: Companions::default(),
            caveats: Vec::new(),
            schema: SchemaCheck::default(),
        }
    }

    /// Reads one file and adds its workloads.
    pub fn read(mut self, input: impl Read) -> Result<Self, InputError> {
        let mut text = Vec::new();
        input.take(MAX_MANIFEST_BYTES as u64 + 1).read_to_end(&mut text).map_err(FieldError::new)?;
        if text.len() > MAX_MANIFEST_BYTES {
            return Err(FieldError::new(format!("the manifest is larger than {} MiB", MAX_MANIFEST_BYTES >> 20)).into());
        }
        read_with_limit(2 * MAX_MANIFEST_BYTES, text.as_slice(), || Some(text.as_slice()), |object| self.add(object))?;
        Ok(self)
    }

    /// Returns the warnings about unknown kinds and fields in the files that have been read since the last call.
    /// Warnings that are not taken are listed with the companions, as not counted.
    pub fn take_warnings(&mut self) -> Vec<NotCounted> {
        self.schema.take_warnings()
    }

    fn add(&mut self, object: &Value) -> Result<(), FieldError> {
        self.schema.check(object)?;
        match object.get("kind").and_then(Value::as_str) {
            Some("PersistentVolumeClaim") => {
                self.storage.add_claim(identity(object, &self.default_namespace)?, object)?
            }
            Some("StorageClass") => self.storage.add_class(object)?,
            Some("RuntimeClass") => self.runtime_classes.push(decode::<wire::RuntimeClass>(object)?.into()),
            kind => self.add_other(object, kind.unwrap_or_default())?,
        }
        Ok(())
    }

    fn add_other(&mut self, object: &Value, kind: &str) -> Result<(), FieldError> {
        if admission::read(object, kind, &self.default_namespace, &mut self.companions.catalog)? {
            return Ok(());
        }
        if kind == "Kustomization" && matches!(kinds::group(object), "" | "kustomize.config.k8s.io") {
            let advice = "a Kustomization may change the other files: use the output of `kubectl kustomize` instead";
            return Err(FieldError::new(advice).under(&["kind"]));
        }
        if kind == "VerticalPodAutoscaler" {
            self.caveats.extend(admission::vertical_autoscaler(object, &self.default_namespace)?);
            return Ok(());
        }
        if let Some(path) = template_path(object)? {
            return self.add_workload(object, kind, path);
        }
        if kind != "Rollout" && !kinds::operator_may_run_pods(kinds::group(object), kind) {
            return Ok(());
        }
        let identity = identity(object, &self.default_namespace)?;
        if let Some(reference) = Reference::read(object, kind, &identity, self.found.len())? {
            self.references.push(reference);
            return Ok(());
        }
        let (manifests, not_counted) = custom::read(object, kind, &identity);
        self.found.extend(manifests);
        self.companions.not_counted.extend(not_counted);
        Ok(())
    }

    /// Adds the workload whose pod template is at `path`. A custom resource may hold further templates.
    fn add_workload(&mut self, object: &Value, kind: &str, path: &[&str]) -> Result<(), FieldError> {
        let manifest = workload(object, kind, path, &self.default_namespace)?;
        if !kinds::group(object).contains('.') {
            self.found.push(manifest);
            return Ok(());
        }
        let identity = identity(object, &self.default_namespace)?;
        let (manifests, not_counted) = custom::read_around(manifest, path, object, &identity);
        self.found.extend(manifests);
        self.companions.not_counted.extend(not_counted);
        Ok(())
    }

    /// Works like [`Self::finish_with_companions`], and returns only the workloads.
    pub fn finish(self) -> Result<Vec<Manifest>, InputError> {
        self.finish_with_companions().map(|(manifests, _)| manifests)
    }

    /// Applies the input's claims and RuntimeClasses to the workloads, and returns the workloads with the other objects
    /// that matter to fit. It is an error if nothing in the input may run a pod.
    pub fn finish_with_companions(mut self) -> Result<(Vec<Manifest>, Companions), InputError> {
        self.found = references::resolve(self.references, self.found, &mut self.companions.not_counted)?;
        for manifest in &mut self.found {
            self.storage.apply_to(manifest);
            let pod = &mut manifest.pod;
            if let Some(class) =
                self.runtime_classes.iter().find(|class| *class.key.name == pod.spec.runtime_class_name)
            {
                class.facts.apply_to(&mut pod.spec);
            }
        }
        if self.found.is_empty() && self.companions.not_counted.is_empty() {
            return Err(FieldError::new("the input has no Pod, and no workload with a pod template").into());
        }
        self.companions.not_counted.extend(self.caveats);
        self.companions.not_counted.extend(self.schema.take_warnings());
        Ok((self.found, self.companions))
    }
}

fn at<'a>(object: &'a Value, path: &[&str]) -> Option<&'a Value> {
    path.iter().try_fold(object, |value, key| value.get(key))
}

/// Decodes the field at `path`, or returns `None` if the field is absent.
fn field<T: DeserializeOwned>(object: &Value, path: &[&str]) -> Result<Option<T>, FieldError> {
    at(object, path).map(decode).transpose().map_err(|error| error.under(path))
}

fn identity(object: &Value, default_namespace: &str) -> Result<wire::Identity, FieldError> {
    let mut identity: wire::Identity = field(object, &["metadata"])?.unwrap_or_default();
    if identity.namespace.is_empty() {
        identity.namespace = default_namespace.into();
    }
    if identity.name.is_empty() {
        identity.name = field(object, &["metadata", "generateName"])?.unwrap_or_default();
    }
    Ok(identity)
}

/// Returns the path of the object's pod template, or `None` if it has none in a usual place.
fn template_path(object: &Value) -> Result<Option<&'static [&'static str]>, FieldError> {
    let kind: String = field(object, &["kind"])?.unwrap_or_default();
    let has_containers = |path: &&[&str]| at(object, path).is_some_and(nested::is_template);
    // A custom resource may reuse a built-in kind's name, such as Job. Its API group has a dot, which the groups of
    // built-in workloads do not.
    let is_built_in = !field::<String>(object, &["apiVersion"])?.is_some_and(|version| version.contains('.'));
    let path: &[&str] = match kind.as_str() {
        "Pod" if is_built_in => &[],
        "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet" | "Job" if is_built_in => &["spec", "template"],
        "ReplicationController" if is_built_in => &["spec", "template"],
        "CronJob" if is_built_in => &["spec", "jobTemplate", "spec", "template"],
        // An operator may take its replicas as a map, such as `{min: 1, max: 5}`, which is no mistake.
        _ if !is_built_in && at(object, &["spec", "replicas"]).is_some_and(Value::is_object) => return Ok(None),
        _ => return Ok(TEMPLATE_PATHS.into_iter().find(has_containers)),
    };
    Ok(Some(path))
}

/// Returns the workload of `object`, whose pod template is at `path`.
fn workload(object: &Value, kind: &str, path: &[&str], default_namespace: &str) -> Result<Manifest, FieldError> {
    let spec_path = [path, &["spec"]].concat();
    if let Some(spec) = at(object, &spec_path) {
        lint::check(spec, "spec").map_err(|error| error.under(&spec_path))?;
    }
    let template = at(object, path).filter(|template| template.pointer("/spec/containers/0").is_some());
    let Some(template) = template else {
        return Err(FieldError::new("a pod needs at least one container").under(&["containers"]).under(&spec_path));
    };
    let is_per_node = kind.ends_with("DaemonSet") || kind == "BroadcastJob";
    let replicas = if is_per_node { Replicas::PerNode } else { Replicas::Count(count(object, path)?) };
    let identity = identity(object, default_namespace)?;
    let mut manifest = from_template(template, kind, identity, replicas).map_err(|error| error.under(path))?;
    manifest.details = details::of_workload(object, kind, manifest.details)?;
    let templates: Vec<ClaimTemplate> = field(object, &["spec", "volumeClaimTemplates"])?.unwrap_or_default();
    manifest.claim_templates = templates.into_iter().map(|claim| claim.metadata.name).collect();
    manifest.claim_specs.extend(claims::templates(object)?);
    Ok(manifest)
}

/// Returns the workload of one pod template, under the name in `identity`.
fn from_template(
    template: &Value,
    kind: &str,
    identity: wire::Identity,
    replicas: Replicas,
) -> Result<Manifest, FieldError> {
    let Template { metadata, spec } = decode(template)?;
    let wire::Identity { namespace, name, .. } = identity;
    Ok(Manifest {
        replicas,
        kind: kind.into(),
        pod: wire::Pod {
            metadata: wire::Meta { namespace, name, ..metadata },
            spec,
            status: wire::PodStatus::default(),
        },
        details: details::of_template(template),
        new_claims: Vec::new(),
        claim_templates: Vec::new(),
        claim_specs: claims::ephemeral(template)?,
    })
}

/// Decodes a number of pods, or returns `None` if the field is absent.
fn replica_count(object: &Value, path: &[&str]) -> Result<Option<u32>, FieldError> {
    let number: Option<u32> = field(object, path)?;
    if number > Some(MAX_REPLICAS) {
        return Err(FieldError::new(format!("the number is too large: write at most {MAX_REPLICAS}")).under(path));
    }
    Ok(number)
}

/// Returns how many pods run at once, from `replicas`, `parallelism` and `completions` next to the pod template.
fn count(object: &Value, template_path: &[&str]) -> Result<u32, FieldError> {
    let Some((_, parent)) = template_path.split_last() else { return Ok(1) };
    let number = |name| replica_count(object, &[parent, &[name]].concat());
    let completions: Option<u32> = field(object, &[parent, &["completions"]].concat())?;
    let replicas = number("replicas")?;
    let parallelism = number("parallelism")?;
    let at_once = replicas.or(parallelism).unwrap_or(1);
    Ok(at_once.min(completions.unwrap_or(u32::MAX)))
}

//! Finds the workloads in a manifest.

mod kinds;

use std::io::Read;

use nodekeep_fleet::{Entry, RuntimeClass, wire};
use nodekeep_policy::fit::{Companions, MAX_REPLICAS, Manifest, NotCounted, Replicas};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{FieldError, InputError, decode, lint, objects::read_with_limit};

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

/// Collects every Pod, and every object with a pod template, in the order of the input. Other kinds are not workloads,
/// and are skipped.
pub struct Workloads {
    default_namespace: String,
    found: Vec<Manifest>,
    /// The PersistentVolumeClaims in the input, which would be created together with the workloads.
    claims: Vec<wire::Identity>,
    runtime_classes: Vec<Entry<RuntimeClass>>,
    companions: Companions,
}

impl Workloads {
    /// Creates an empty collection. Objects with no namespace get `default_namespace`.
    pub fn new(default_namespace: &str) -> Self {
        Self {
            default_namespace: default_namespace.into(),
            found: Vec::new(),
            claims: Vec::new(),
            runtime_classes: Vec::new(),
            companions: Companions::default(),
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

    fn add(&mut self, object: &Value) -> Result<(), FieldError> {
        match object.get("kind").and_then(Value::as_str) {
            Some("PersistentVolumeClaim") => self.claims.push(identity(object, &self.default_namespace)?),
            Some("RuntimeClass") => self.runtime_classes.push(decode::<wire::RuntimeClass>(object)?.into()),
            kind => match workload(object, &self.default_namespace)? {
                Some(manifest) => self.found.push(manifest),
                None => self.note_operator(object, kind.unwrap_or_default())?,
            },
        }
        Ok(())
    }

    /// Lists an object with no pod template as not counted, if an operator may run pods for it.
    fn note_operator(&mut self, object: &Value, kind: &str) -> Result<(), FieldError> {
        if kinds::operator_may_run_pods(kinds::group(object), kind) {
            let wire::Identity { namespace, name, .. } = identity(object, &self.default_namespace)?;
            let message = "it has no pod template, and its operator may run pods: leave room for them";
            self.companions.not_counted.push(NotCounted::new(kind, &namespace, &name, message));
        }
        Ok(())
    }

    /// Works like [`Self::finish_with_companions`], and returns only the workloads.
    pub fn finish(self) -> Result<Vec<Manifest>, InputError> {
        self.finish_with_companions().map(|(manifests, _)| manifests)
    }

    /// Applies the input's claims and RuntimeClasses to the workloads, and returns the workloads with the other objects
    /// that matter to fit. It is an error if nothing in the input may run a pod.
    pub fn finish_with_companions(mut self) -> Result<(Vec<Manifest>, Companions), InputError> {
        for Manifest { pod, new_claims, .. } in &mut self.found {
            let used = pod.spec.volumes.iter().filter_map(|volume| volume.source.persistent_volume_claim.as_ref());
            let is_new = |name: &String| {
                self.claims.iter().any(|claim| claim.namespace == pod.metadata.namespace && claim.name == *name)
            };
            *new_claims = used.map(|source| source.claim_name.clone()).filter(is_new).collect();
            if let Some(class) =
                self.runtime_classes.iter().find(|class| *class.key.name == pod.spec.runtime_class_name)
            {
                class.facts.apply_to(&mut pod.spec);
            }
        }
        if self.found.is_empty() && self.companions.not_counted.is_empty() {
            return Err(FieldError::new("the input has no Pod, and no workload with a pod template").into());
        }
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

/// Returns the workload that `object` describes, or `None` if the object has no pod template.
fn workload(object: &Value, default_namespace: &str) -> Result<Option<Manifest>, FieldError> {
    let kind: String = field(object, &["kind"])?.unwrap_or_default();
    let has_containers =
        |path: &&[&str]| at(object, path).is_some_and(|template| template.pointer("/spec/containers").is_some());
    // A custom resource may reuse a built-in kind's name, such as Job. Its API group has a dot, which the groups of
    // built-in workloads do not.
    let is_built_in = !field::<String>(object, &["apiVersion"])?.is_some_and(|version| version.contains('.'));
    let path = match kind.as_str() {
        "Pod" if is_built_in => &[][..],
        "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet" | "Job" if is_built_in => &["spec", "template"],
        _ => match TEMPLATE_PATHS.into_iter().find(has_containers) {
            Some(path) => path,
            None => return Ok(None),
        },
    };
    let spec_path = [path, &["spec"]].concat();
    if let Some(spec) = at(object, &spec_path) {
        lint::check(spec, "spec").map_err(|error| error.under(&spec_path))?;
    }
    let Template { metadata, spec } = field(object, path)?.unwrap_or_default();
    if spec.containers.is_empty() {
        return Err(FieldError::new("a pod needs at least one container").under(&["containers"]).under(&spec_path));
    }

    let wire::Identity { namespace, name, .. } = identity(object, default_namespace)?;
    let templates: Vec<ClaimTemplate> = field(object, &["spec", "volumeClaimTemplates"])?.unwrap_or_default();
    Ok(Some(Manifest {
        replicas: if kind == "DaemonSet" { Replicas::PerNode } else { Replicas::Count(count(object, path)?) },
        kind,
        pod: wire::Pod {
            metadata: wire::Meta { namespace, name, ..metadata },
            spec,
            status: wire::PodStatus::default(),
        },
        new_claims: Vec::new(),
        claim_templates: templates.into_iter().map(|claim| claim.metadata.name).collect(),
    }))
}

/// Returns how many pods run at once, from `replicas`, `parallelism` and `completions` next to the pod template.
fn count(object: &Value, template_path: &[&str]) -> Result<u32, FieldError> {
    let Some((_, parent)) = template_path.split_last() else { return Ok(1) };
    let number = |name| {
        let path = [parent, &[name]].concat();
        let number: Option<u32> = field(object, &path)?;
        if number > Some(MAX_REPLICAS) {
            Err(FieldError::new(format!("the number is too large: write at most {MAX_REPLICAS}")).under(&path))
        } else {
            Ok(number)
        }
    };
    let completions: Option<u32> = field(object, &[parent, &["completions"]].concat())?;
    let replicas = number("replicas")?;
    let parallelism = number("parallelism")?;
    let at_once = replicas.or(parallelism).unwrap_or(1);
    Ok(at_once.min(completions.unwrap_or(u32::MAX)))
}

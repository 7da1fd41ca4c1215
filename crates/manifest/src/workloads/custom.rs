//! Counts the pods of the templates that are nested in a custom resource, or says why it cannot.

use std::ptr;

use nodekeep_fleet::wire;
use nodekeep_policy::fit::{Manifest, NotCounted, Replicas};
use serde_json::Value;

use super::{
    at, from_template, kinds,
    nested::{self, Part},
};

const NO_TEMPLATE: &str = "it has no pod template, and its operator may run pods: leave room for them";
const ON_DEMAND: &str = "it describes pods that run only when another object uses it: check that object instead";

/// Returns the workloads in a custom resource, and an entry for whatever else of it may run pods.
pub(super) fn read(object: &Value, kind: &str, identity: &wire::Identity) -> (Vec<Manifest>, Option<NotCounted>) {
    let entry = |message: &str| Some(NotCounted::new(kind, &identity.namespace, &identity.name, message));
    let parts = nested::parts(object);
    let templates = parts.iter().filter(|part| part.template.is_some()).count();
    if templates == 0 {
        return (Vec::new(), entry(NO_TEMPLATE));
    }
    if kinds::is_blueprint(kind) {
        return (Vec::new(), entry(ON_DEMAND));
    }
    read_parts(&parts, kind, identity, templates > 1)
}

/// Works like [`read`] for a custom resource whose template at `path` has been read as `main`. It returns `main` first,
/// raised to the replicas that the fields around that template ask for, and then the workloads of the other templates.
pub(super) fn read_around(
    mut main: Manifest,
    path: &[&str],
    object: &Value,
    identity: &wire::Identity,
) -> (Vec<Manifest>, Option<NotCounted>) {
    let mut others = Vec::new();
    for part in nested::parts(object) {
        // Beside a main template, a number of replicas with no template is a setting, such as a canary step's.
        let Some(template) = part.template else { continue };
        if !at(object, path).is_some_and(|main_template| ptr::eq(main_template, template)) {
            others.push(part);
        } else if let (Replicas::Count(read), Some(Replicas::Count(asked))) = (main.replicas, part.replicas) {
            main.replicas = Replicas::Count(read.max(asked));
        }
    }
    let (mut manifests, not_counted) = read_parts(&others, &main.kind, identity, true);
    manifests.insert(0, main);
    (manifests, not_counted)
}

/// Returns the workloads of `parts`. With `add_labels`, each is named as in `train/Worker`.
fn read_parts(
    parts: &[Part<'_>],
    kind: &str,
    identity: &wire::Identity,
    add_labels: bool,
) -> (Vec<Manifest>, Option<NotCounted>) {
    let mut manifests = Vec::new();
    let mut omissions = Vec::new();
    for part in parts {
        let mut identity = identity.clone();
        if add_labels {
            identity.name = format!("{:.253}/{:.63}", identity.name, part.label);
        }
        match workload(part, kind, identity) {
            Ok(manifest) => manifests.push(manifest),
            Err(why) => omissions.push(why),
        }
        if part.template.is_some_and(is_partial) {
            omissions.push(format!("its operator completes {}, and may add requests and containers", part.path));
        }
    }
    let entry = || NotCounted::new(kind, &identity.namespace, &identity.name, omissions.join("; "));
    (manifests, (!omissions.is_empty()).then(entry))
}

fn workload(part: &Part<'_>, kind: &str, identity: wire::Identity) -> Result<Manifest, String> {
    let path = &part.path;
    let template = part.template.ok_or_else(|| format!("{path} asks for replicas, and has no pod template"))?;
    let replicas = part.replicas.ok_or_else(|| format!("the replicas of {path} are not a number that fit accepts"))?;
    from_template(template, kind, identity, replicas)
        .map_err(|error| format!("{path}.{} cannot be read: {}", error.field(), error.message))
}

/// Whether the template only overrides parts of a pod that the operator builds. Such a container needs no image.
fn is_partial(template: &Value) -> bool {
    let mut containers = template.pointer("/spec/containers").and_then(Value::as_array).into_iter().flatten();
    containers.any(|container| container.get("image").is_none())
}

//! Finds the pod templates that are nested anywhere in a custom resource, with their replicas.

use nodekeep_policy::fit::{MAX_REPLICAS, Replicas};
use serde_json::{Map, Value};

/// The fields in which operators take a number of replicas. Of several in one map, the highest counts.
const REPLICA_FIELDS: [&str; 5] = ["replicas", "minReplicas", "replicaCount", "instances", "count"];

/// The fields in which KEDA's ScaledJob and GitHub's AutoscalingRunnerSet take the number of pods that always run. They
/// only raise a number, so that one pod is still checked if the object scales to zero.
const MINIMUM_FIELDS: [&str; 2] = ["minReplicaCount", "minRunners"];

/// The annotations of a template in which Knative takes such a minimum.
const MINIMUM_ANNOTATIONS: [&str; 2] = ["autoscaling.knative.dev/min-scale", "autoscaling.knative.dev/minScale"];

/// The keys that only wrap a template, and so do not tell one part of an object from another.
const WRAPPERS: [&str; 4] = ["spec", "template", "podTemplate", "podTemplateSpec"];

/// A pod template, or a number of replicas that has none.
pub(super) struct Part<'a> {
    /// The path of the part in its object, as in `spec.tasks[0].template`.
    pub(super) path: String,
    /// The name that tells the part from the object's other parts, such as `Worker`.
    pub(super) label: &'a str,
    pub(super) template: Option<&'a Value>,
    /// The number of pods, or `None` if the object gives it as something other than a number that fit accepts.
    pub(super) replicas: Option<Replicas>,
}

/// What the maps around a value say about the pod templates inside it.
#[derive(Clone, Copy)]
struct Context<'a> {
    label: &'a str,
    replicas: Option<u64>,
    /// The number of pods in each replica, such as a Job's `parallelism`.
    pods_per_replica: Option<u64>,
    is_per_node: bool,
}

/// Returns the parts of the object's `spec`.
pub(super) fn parts(object: &Value) -> Vec<Part<'_>> {
    let mut parts = Vec::new();
    let context = Context { label: "", replicas: Some(1), pods_per_replica: Some(1), is_per_node: false };
    if let Some(spec) = object.get("spec") {
        search(spec, &mut "spec".into(), context, &mut parts);
    }
    parts
}

/// Whether `value` is a pod template with at least one container.
pub(super) fn is_template(value: &Value) -> bool {
    value.pointer("/spec/containers").and_then(Value::as_array).is_some_and(|containers| !containers.is_empty())
}

fn search<'a>(value: &'a Value, path: &mut String, context: Context<'a>, parts: &mut Vec<Part<'a>>) {
    let length = path.len();
    match value {
        Value::Object(_) if is_template(value) => {
            let annotation = |name| value.pointer("/metadata/annotations")?.get(name)?.as_str()?.parse().ok();
            let minimum = MINIMUM_ANNOTATIONS.into_iter().find_map(annotation);
            parts.push(context.with_at_least(minimum).part(path, Some(value)));
        }
        Value::Object(fields) => {
            let context = context.within(fields);
            let before = parts.len();
            for (key, field) in fields {
                // Keys are shortened, because every part holds a copy of its path.
                path.push_str(&format!(".{key:.63}"));
                search(field, path, context.under(key, fields), parts);
                path.truncate(length);
            }
            let asks_for_pods = REPLICA_FIELDS.iter().any(|name| fields.get(*name).and_then(Value::as_u64) > Some(0));
            if parts.len() == before && asks_for_pods {
                parts.push(context.part(path, None));
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                let name = ["name", "groupName"].into_iter().find_map(|key| item.get(key)?.as_str());
                path.push_str(&format!("[{index}]"));
                search(item, path, Context { label: name.unwrap_or(context.label), ..context }, parts);
                path.truncate(length);
            }
        }
        _ => {}
    }
}

impl<'a> Context<'a> {
    /// The context inside a map. The counts that are nearest to a template override those further out.
    fn within(mut self, fields: &Map<String, Value>) -> Self {
        let given = REPLICA_FIELDS.iter().filter_map(|name| fields.get(*name)).map(Value::as_u64);
        if let Some(highest) = given.reduce(|a, b| Some(a?.max(b?))) {
            self.replicas = highest;
        }
        if let Some(pods) = fields.get("parallelism").or(fields.get("numOfHosts")) {
            let completions = fields.get("completions").and_then(Value::as_u64).unwrap_or(u64::MAX);
            self.pods_per_replica = pods.as_u64().map(|pods| pods.min(completions));
        }
        self.is_per_node |= fields.get("kind").is_some_and(|kind| kind == "DaemonSet");
        self.with_at_least(MINIMUM_FIELDS.into_iter().find_map(|name| fields.get(name)?.as_u64()))
    }

    fn with_at_least(self, minimum: Option<u64>) -> Self {
        Self { replicas: self.replicas.map(|replicas| replicas.max(minimum.unwrap_or_default())), ..self }
    }

    /// The context of the field `key` of the map `siblings`.
    fn under(mut self, key: &'a str, siblings: &Map<String, Value>) -> Self {
        if !WRAPPERS.contains(&key) {
            self.label = key;
        }
        // Each replica of a LeaderWorkerSet has `size` pods, of which one is the leader.
        if key == "workerTemplate"
            && let Some(size) = siblings.get("size")
        {
            let leaders = u64::from(siblings.contains_key("leaderTemplate"));
            self.pods_per_replica = size.as_u64().map(|size| size.saturating_sub(leaders));
        }
        self
    }

    fn part(self, path: &str, template: Option<&'a Value>) -> Part<'a> {
        Part { path: format!("{path:.250}"), label: self.label, template, replicas: self.pods() }
    }

    fn pods(self) -> Option<Replicas> {
        if self.is_per_node {
            return Some(Replicas::PerNode);
        }
        let pods = u32::try_from(self.replicas?.checked_mul(self.pods_per_replica?)?).ok()?;
        if pods <= MAX_REPLICAS { Some(Replicas::Count(pods)) } else { None }
    }
}

//! Creates Nodes, both for the names that the flags give and for SimulatedNodeGroups.

use std::time::Duration;

use nodekeep_api::marks;
use nodekeep_client::{Error, Next, Wire as _};
use serde_json::{Map, Value, json};

use crate::{controller::Controller, node};

impl Controller {
    /// Creates a node that the flags name. If its template fails, this publishes an Event and tries again later.
    pub(crate) async fn create_named(&self, name: &str) -> Result<Next, Error> {
        let input = json!({"metadata": {"name": name}});
        let rendered = self.templates.node.as_ref().map(|template| template.render(&input, self.flags.node_ip));
        let message = match rendered.transpose() {
            Ok(node) => match self.create_node(name, node.unwrap_or_default()).await {
                Err(error) if error.is_rejection() && self.templates.node.is_some() => error.to_string(),
                outcome => return outcome.map(|()| Next::OnChange),
            },
            Err(message) => message,
        };
        self.warn_about_node(name, "", "TemplateFailed", &message);
        Ok(Next::After(Duration::from_secs(300)))
    }

    /// Creates `node` under this name. It adds the annotation that marks the node as simulated, the kubelet's labels
    /// and, unless `--no-taint` is set, the simulator's taint.
    pub(crate) async fn create_node(&self, name: &str, mut node: Map<String, Value>) -> Result<(), Error> {
        let info = node.get("status").and_then(|status| status.get("nodeInfo")).cloned().unwrap_or_default();
        let platform = ["operatingSystem", "architecture"].map(|field| info.get(field).and_then(Value::as_str));
        edit(&mut node, "metadata", |metadata| {
            metadata.insert("name".into(), name.into());
            edit(metadata, "annotations", |annotations| {
                drop(annotations.insert(marks::SIMULATED.into(), "true".into()))
            });
            edit(metadata, "labels", |labels| {
                for (key, value) in node::kubelet_labels(name, platform) {
                    labels.entry(key).or_insert(value.into());
                }
            });
        });
        if !self.flags.no_taint {
            edit(&mut node, "spec", |spec| {
                let mut taints: Vec<Value> =
                    spec.remove("taints").and_then(|taints| serde_json::from_value(taints).ok()).unwrap_or_default();
                taints.retain(|taint| taint["key"] != marks::SIMULATED || taint["effect"] != "NoSchedule");
                taints.push(json!({"key": marks::SIMULATED, "effect": "NoSchedule"}));
                spec.insert("taints".into(), taints.into());
            });
        }
        self.shell.writer.create(&node::Wire::kind(), "", &node).await.map(drop)
    }
}

/// Applies `change` to the JSON object at `field`. If a template put another kind of value there, an empty object
/// replaces it first.
fn edit(parent: &mut Map<String, Value>, field: &str, change: impl FnOnce(&mut Map<String, Value>)) {
    let mut child = match parent.remove(field) {
        Some(Value::Object(child)) => child,
        _ => Map::new(),
    };
    change(&mut child);
    parent.insert(field.into(), child.into());
}

//! The marks that we put on a Node: a cordon, taints, a label and annotations.
//!
//! The annotation `nodekeep.dev/marks` lists the marks that we added, so that we never lift one that someone else set.

use nodekeep_api::marks::{DISRUPTED_TAINT, DUE_TAINT, MARKS, NO_LOAD_BALANCERS, NO_SCALE_DOWN, REQUESTED_BY, ROTATE};
use nodekeep_fleet::{Labels, Node, Taint};
use serde::Deserialize;
use serde_json::{Value, json};

/// The entries of the annotation. They are stored on users' nodes, so they never change.
mod entry {
    pub(super) const SURGE: &str = "surge";
    pub(super) const SCALE_DOWN_ANNOTATION: &str = "scale-down-annotation";
    pub(super) const CORDON: &str = "cordon";
    pub(super) const DISRUPTED_TAINT: &str = "disrupted-taint";
    pub(super) const DUE_TAINT: &str = "due-taint";
    pub(super) const REPAIR: &str = "repair";
    pub(super) const OUT_OF_SERVICE_TAINT: &str = "out-of-service-taint";
    pub(super) const MANUAL: &str = "manual";
    pub(super) const LOAD_BALANCER_LABEL: &str = "load-balancer-label";
}

/// A set of marks that a node should have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Marking {
    /// The node has none of our marks.
    None,
    /// The node has none of our marks, and no rotate annotation either, because its machine was replaced in place.
    Renewed,
    /// The node has only our annotation, which tells garbage collection that a policy repairs it.
    Repairable,
    /// The node is due, and has a `PreferNoSchedule` taint so that new pods avoid it.
    Due,
    /// The node was added by a surge, and has the annotation that keeps cluster-autoscaler from removing it.
    Shielded,
    /// The node has rebooted. It is still cordoned, and has lost our taint so that its DaemonSet pods can return.
    Cordoned,
    /// The node is cordoned, and has our `NoSchedule` taint.
    Disrupted,
    /// The node is cordoned and tainted, and has the label that takes it out of load balancers.
    Unlisted,
    /// The node is cordoned and tainted by `kubectl nodekeep drain`. The controller leaves it alone.
    Manual,
    /// The node is cordoned and tainted, and has the out-of-service taint because its machine is known to be off.
    OutOfService,
}

impl Marking {
    /// The strongest marking of which `node` has at least one mark. Each marking with a cordon is reported as `Disrupted`.
    pub fn trace_on(node: &Node) -> Self {
        if node.has_taint(DISRUPTED_TAINT) {
            return Self::Disrupted;
        }
        match node.annotations.value(MARKS) {
            Some(entries) if entries.starts_with(entry::SURGE) => Self::Shielded,
            Some(entry::REPAIR) if !node.has_taint(DUE_TAINT) => Self::Repairable,
            Some(entry::DUE_TAINT | entry::REPAIR) => Self::Due,
            Some(_) => Self::Disrupted,
            None if node.has_taint(DUE_TAINT) => Self::Due,
            None => Self::None,
        }
    }

    /// Whether `node` has this marking, so that no patch is needed.
    pub fn is_on(self, node: &Node) -> bool {
        match self {
            Self::Cordoned => node.unschedulable && !node.has_taint(DISRUPTED_TAINT),
            Self::OutOfService => Self::Disrupted.is_on(node) && node.has_taint(Node::OUT_OF_SERVICE),
            Self::None | Self::Repairable => Self::trace_on(node) == self,
            Self::Renewed => Self::None.is_on(node) && node.annotations.value(ROTATE).is_none(),
            Self::Shielded => Self::trace_on(node) == self && node.annotations.value(NO_SCALE_DOWN).is_some(),
            Self::Due => Self::trace_on(node) == self && node.has_taint(DUE_TAINT),
            Self::Disrupted => node.unschedulable && node.has_taint(DISRUPTED_TAINT),
            Self::Manual => {
                let mut entries = node.annotations.value(MARKS).unwrap_or_default().split(',');
                Self::Disrupted.is_on(node) && entries.any(|listed| listed == entry::MANUAL)
            }
            Self::Unlisted => Self::Disrupted.is_on(node) && node.labels.value(NO_LOAD_BALANCERS).is_some(),
        }
    }

    /// The merge patch that gives a Node this marking. It is made from the Node's whole JSON, and is valid only for
    /// that `resourceVersion`.
    pub fn patch(self, node: &Value) -> Value {
        let foreign = ForeignMarks::on(node);
        let cordons = self >= Self::Cordoned;
        let adds_taint = self >= Self::Disrupted;
        let is_out_of_service = |taint: &Value| taint.get("key").is_some_and(|key| key == Node::OUT_OF_SERVICE);
        let adds_out_of_service = self == Self::OutOfService && !foreign.taints.iter().any(is_out_of_service);
        let adds_label = self == Self::Unlisted && foreign.load_balancer_label.is_none();
        let adds_annotation = self == Self::Shielded && foreign.scale_down_annotation.is_none();

        let mut taints = foreign.taints;
        if self == Self::Due {
            taints.push(json!({"key": DUE_TAINT, "effect": "PreferNoSchedule"}));
        }
        if adds_taint {
            taints.push(json!({"key": DISRUPTED_TAINT, "effect": "NoSchedule"}));
        }
        if adds_out_of_service {
            taints.push(json!({"key": Node::OUT_OF_SERVICE, "value": "nodeshutdown", "effect": "NoExecute"}));
        }
        let entries = [
            (entry::SURGE, self == Self::Shielded),
            (entry::SCALE_DOWN_ANNOTATION, adds_annotation),
            (entry::CORDON, cordons && !foreign.cordon),
            (entry::DISRUPTED_TAINT, adds_taint),
            (entry::OUT_OF_SERVICE_TAINT, adds_out_of_service),
            (entry::REPAIR, self == Self::Repairable),
            (entry::DUE_TAINT, self == Self::Due),
            (entry::LOAD_BALANCER_LABEL, adds_label),
            (entry::MANUAL, self == Self::Manual),
        ];
        let entries: Vec<_> = entries.into_iter().filter(|(_, is_added)| *is_added).map(|(entry, _)| entry).collect();
        // In a merge patch, null removes a key.
        json!({
            "metadata": {
                "annotations": {
                    MARKS: if entries.is_empty() { None } else { Some(entries.join(",")) },
                    NO_SCALE_DOWN: if adds_annotation { Some("true".into()) } else { foreign.scale_down_annotation },
                    ROTATE: if self == Self::Renewed { None } else { annotation(node, ROTATE) },
                    REQUESTED_BY: if self == Self::Renewed { None } else { annotation(node, REQUESTED_BY) },
                },
                "labels": {
                    NO_LOAD_BALANCERS: if adds_label { Some("true".into()) } else { foreign.load_balancer_label },
                },
            },
            "spec": {"unschedulable": if cordons || foreign.cordon { Some(true) } else { None }, "taints": taints},
        })
    }

    /// The record of `node` after [`Self::patch`], for a cluster that is held in memory.
    pub(crate) fn applied_to(self, node: &Node) -> Node {
        let patch = self.patch(&json!({
            "metadata": {"annotations": node.annotations, "labels": node.labels},
            "spec": {"unschedulable": node.unschedulable, "taints": node.taints},
        }));
        let patched = |old: &Labels, pointer: &str| {
            let changes = patch.pointer(pointer).and_then(Value::as_object).into_iter().flatten();
            let kept = old.iter().filter(|(key, _)| !changes.clone().any(|(changed, _)| **changed == ***key));
            let set = changes.clone().filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)));
            kept.map(|(key, value)| (key.as_str(), value.as_str())).chain(set).collect()
        };
        let unschedulable = patch.pointer("/spec/unschedulable") == Some(&Value::Bool(true));
        let taint = |taint: &Value| {
            let text = |field| taint.get(field).and_then(Value::as_str).unwrap_or_default().into();
            Some(Taint {
                key: text("key"),
                value: text("value"),
                effect: Deserialize::deserialize(taint.get("effect")?).ok()?,
            })
        };
        let taints = patch.pointer("/spec/taints").and_then(Value::as_array).into_iter().flatten().filter_map(taint);
        Node {
            annotations: patched(&node.annotations, "/metadata/annotations"),
            labels: patched(&node.labels, "/metadata/labels"),
            // Kubernetes removes the taint of a cordon with the cordon.
            taints: taints.filter(|taint| unschedulable || *taint.key != *nodekeep_api::marks::CORDON_TAINT).collect(),
            unschedulable,
            ..node.clone()
        }
    }
}

/// What someone else has set on a Node, in the fields that we patch. A patch keeps all of it.
struct ForeignMarks {
    cordon: bool,
    taints: Vec<Value>,
    load_balancer_label: Option<Value>,
    scale_down_annotation: Option<Value>,
}

impl ForeignMarks {
    fn on(node: &Value) -> Self {
        let entries = annotation(node, MARKS).and_then(Value::as_str).unwrap_or_default();
        let is_ours = |entry: &str| entries.split(',').any(|listed| listed == entry);
        let unless_ours = |entry: &str, value: Option<&Value>| if is_ours(entry) { None } else { value.cloned() };
        let label = node.pointer("/metadata/labels").and_then(|labels| labels.get(NO_LOAD_BALANCERS));
        let is_our_key = |key: &Value| {
            key == DUE_TAINT
                || key == DISRUPTED_TAINT
                || (key == Node::OUT_OF_SERVICE && is_ours(entry::OUT_OF_SERVICE_TAINT))
        };
        let is_our_taint = |taint: &Value| taint.get("key").is_some_and(is_our_key);
        let taints = node.pointer("/spec/taints").and_then(Value::as_array).into_iter().flatten();
        Self {
            cordon: node.pointer("/spec/unschedulable") == Some(&Value::Bool(true)) && !is_ours(entry::CORDON),
            taints: taints.filter(|taint| !is_our_taint(taint)).cloned().collect(),
            load_balancer_label: unless_ours(entry::LOAD_BALANCER_LABEL, label),
            scale_down_annotation: unless_ours(entry::SCALE_DOWN_ANNOTATION, annotation(node, NO_SCALE_DOWN)),
        }
    }
}

fn annotation<'a>(node: &'a Value, key: &str) -> Option<&'a Value> {
    node.pointer("/metadata/annotations")?.get(key)
}

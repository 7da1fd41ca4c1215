//! The marks that we put on a Node, and the annotation that says which of them are ours to lift.

use nodekeep_api::marks::{DISRUPTED_TAINT, DUE_TAINT, MARKS, NO_LOAD_BALANCERS, NO_SCALE_DOWN, ROTATE};
use nodekeep_fleet::Node;
use serde_json::{Value, json};

// The words of the annotation. They are stored on nodes, so they never change.
const CORDON: &str = "cordon";
const DISRUPTED: &str = "disrupted-taint";
const DUE: &str = "due-taint";
const SHIELDED: &str = "surge";
const PINNED: &str = "scale-down-annotation";
const UNLISTED: &str = "load-balancer-label";

/// How a node is marked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Marking {
    /// Not at all.
    None,
    /// The same, and without the request to rotate it, which its new machine has met.
    Renewed,
    /// It waits its turn, so new pods avoid it.
    Due,
    /// A surge has added it, and cluster-autoscaler must not take it for being empty.
    Shielded,
    /// It is cordoned and tainted.
    Disrupted,
    /// It has left load balancers too.
    Unlisted,
}

impl Marking {
    /// The most that any of our marks on `node` amounts to.
    pub fn trace_on(node: &Node) -> Self {
        let listed = node.annotations.value(MARKS);
        let is_shield = listed.is_some_and(|listed| listed.starts_with(SHIELDED));
        if node.has_taint(DISRUPTED_TAINT) || listed.is_some_and(|listed| listed != DUE && !is_shield) {
            Self::Disrupted
        } else if is_shield {
            Self::Shielded
        } else if node.has_taint(DUE_TAINT) || listed.is_some() {
            Self::Due
        } else {
            Self::None
        }
    }

    /// Whether `node` is marked just so.
    pub fn is_on(self, node: &Node) -> bool {
        match self {
            Self::None => Self::trace_on(node) == self,
            Self::Renewed => Self::None.is_on(node) && node.annotations.value(ROTATE).is_none(),
            Self::Shielded => Self::trace_on(node) == self && node.annotations.value(NO_SCALE_DOWN).is_some(),
            Self::Due => Self::trace_on(node) == self && node.has_taint(DUE_TAINT),
            Self::Disrupted => node.unschedulable && node.has_taint(DISRUPTED_TAINT),
            Self::Unlisted => Self::Disrupted.is_on(node) && node.labels.value(NO_LOAD_BALANCERS).is_some(),
        }
    }

    /// The merge patch that marks a Node so, given its whole JSON. It holds only for that version of the Node.
    pub fn patch(self, node: &Value) -> Value {
        let field = |pointer| node.pointer(pointer).unwrap_or(&Value::Null);
        let listed = field("/metadata/annotations").get(MARKS).and_then(Value::as_str).unwrap_or_default();
        let is_theirs = |is_there: bool, word| is_there && !listed.split(',').any(|listed| listed == word);
        let label = field("/metadata/labels").get(NO_LOAD_BALANCERS);
        let (their_cordon, their_label) =
            (is_theirs(field("/spec/unschedulable") == true, CORDON), is_theirs(label.is_some(), UNLISTED));

        let is_ours = |taint: &&Value| taint.get("key").is_some_and(|key| key == DUE_TAINT || key == DISRUPTED_TAINT);
        let mut taints: Vec<_> =
            field("/spec/taints").as_array().into_iter().flatten().filter(|taint| !is_ours(taint)).cloned().collect();
        let (cordons, unlists) = (self >= Self::Disrupted, self == Self::Unlisted);
        taints.extend((self == Self::Due).then(|| json!({"key": DUE_TAINT, "effect": "PreferNoSchedule"})));
        taints.extend(cordons.then(|| json!({"key": DISRUPTED_TAINT, "effect": "NoSchedule"})));

        let annotation = |key| field("/metadata/annotations").get(key).cloned();
        let their_pin = annotation(NO_SCALE_DOWN).filter(|_| is_theirs(true, PINNED));
        let pins = self == Self::Shielded && their_pin.is_none();
        let words = [
            (SHIELDED, self == Self::Shielded),
            (PINNED, pins),
            (CORDON, cordons && !their_cordon),
            (DISRUPTED, cordons),
            (DUE, self == Self::Due),
            (UNLISTED, unlists && !their_label),
        ];
        let words: Vec<_> = words.into_iter().filter_map(|(word, is_added)| is_added.then_some(word)).collect();
        json!({
            "metadata": {
                "annotations": {
                    MARKS: (!words.is_empty()).then(|| words.join(",")),
                    NO_SCALE_DOWN: their_pin.or(pins.then(|| "true".into())),
                    ROTATE: annotation(ROTATE).filter(|_| self != Self::Renewed),
                },
                "labels": {
                    NO_LOAD_BALANCERS: if their_label { label.cloned() } else { unlists.then(|| "true".into()) },
                },
            },
            "spec": {"unschedulable": (cordons || their_cordon).then_some(true), "taints": taints},
        })
    }
}

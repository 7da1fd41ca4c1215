//! How nodes and pods ask to be left alone, with our annotation or with those of Karpenter and cluster-autoscaler.

use std::cmp::Reverse;

use jiff::Timestamp;
use nodekeep_api::{
    Duration,
    marks::{DO_NOT_DISRUPT, NO_SCALE_DOWN, SAFE_TO_EVICT, SKIP_UNTIL},
};
use nodekeep_fleet::{Labels, Node, Pod, Role};

const KARPENTER: &str = "karpenter.sh/do-not-disrupt";
const EVICT_DAEMON: &str = "cluster-autoscaler.kubernetes.io/enable-ds-eviction";

pub(crate) struct OptOut {
    /// A sentence that names the object and its annotation.
    pub(crate) message: String,
    /// When the opt-out ends by itself, if it does.
    pub(crate) until: Option<Timestamp>,
}

/// The value of our own key. Whoever wrote the key wanted protection, so it may be a label, with any value but `false`.
fn our_opt_out<'a>(annotations: Option<&'a Labels>, labels: &'a Labels) -> Option<&'a str> {
    let value = annotations.and_then(|annotations| annotations.value(DO_NOT_DISRUPT)).or(labels.value(DO_NOT_DISRUPT));
    value.filter(|value| *value != "false")
}

/// The node's opt-out that lasts longest, if it has one that has not ended.
pub(crate) fn of_node(node: &Node, now: Timestamp) -> Option<OptOut> {
    let for_ever = |message| Some(OptOut { message, until: None });
    if let Some(value) = our_opt_out(Some(&node.annotations), &node.labels) {
        return for_ever(endless_duration(node).unwrap_or(format!("the node has {DO_NOT_DISRUPT}: {value:.40}")));
    }
    if let Some(key) = [KARPENTER, NO_SCALE_DOWN].into_iter().find(|key| node.annotations.value(key) == Some("true")) {
        return for_ever(format!("the node has {key}: true"));
    }
    let value = node.annotations.value(SKIP_UNTIL)?;
    match value.parse::<Timestamp>() {
        Ok(until) if until <= now => None,
        Ok(until) => Some(OptOut { message: format!("the node is skipped until {until:.0}"), until: Some(until) }),
        // Whoever wrote the annotation wanted protection.
        Err(_) => for_ever(format!(
            "the node has {SKIP_UNTIL}: {value:.40}, which is not a time and so never ends: write a time such as \
             2027-01-04T09:00:00Z, or remove it"
        )),
    }
}

/// A warning, if the node's opt-out is a duration. Only a pod's opt-out ends after its duration.
pub(crate) fn endless_duration(node: &Node) -> Option<String> {
    let value = our_opt_out(Some(&node.annotations), &node.labels).filter(|value| duration_in(value).is_some())?;
    Some(format!(
        "the node has {DO_NOT_DISRUPT}: {value:.40}, and on a node a duration never ends: remove it, and run \
         `kubectl nodekeep skip {} --for {value:.40}`",
        node.name
    ))
}

/// The pod's opt-out that lasts longest, if it has one that has not ended.
pub(crate) fn of_pod(pod: &Pod, now: Timestamp) -> Option<OptOut> {
    if pod.phase.is_finished() || pod.terminating {
        return None;
    }
    let annotations = pod.wishes.as_deref().map(|it| &it.annotations);
    let started = pod.wishes.as_deref().and_then(|it| it.started);
    let ours = our_opt_out(annotations, &pod.labels).map(|value| (DO_NOT_DISRUPT, value));
    let all_annotations =
        annotations.into_iter().flat_map(Labels::iter).map(|(key, value)| (key.as_str(), value.as_str()));
    let of_other_tools = all_annotations.filter(|(key, value)| is_other_tools_opt_out(pod, key, value));
    let opt_outs = ours.into_iter().chain(of_other_tools).map(|(key, value)| OptOut {
        message: format!("pod {} has {key}: {value:.40}", pod.key()),
        until: duration_in(value).zip(started).map(|(duration, started)| duration.after(started)),
    });
    let current = opt_outs.filter(|opt_out| opt_out.until.is_none_or(|until| until > now));
    current.min_by_key(|opt_out| Reverse(opt_out.until.unwrap_or(Timestamp::MAX)))
}

fn is_other_tools_opt_out(pod: &Pod, key: &str, value: &str) -> bool {
    match key {
        KARPENTER => value == "true" || duration_in(value).is_some(),
        "karpenter.sh/do-not-evict" => value == "true",
        // cluster-autoscaler ignores this annotation on the pods that belong to their node.
        SAFE_TO_EVICT => ["false", "on-completion"].contains(&value) && pod.role != Role::Daemon && !pod.mirror,
        _ => false,
    }
}

fn duration_in(value: &str) -> Option<Duration> {
    value.parse::<Duration>().ok().filter(|duration| !duration.get().is_zero())
}

/// Whether the pod says that nothing is lost with it.
pub(crate) fn is_expendable(pod: &Pod) -> bool {
    pod.wishes.as_ref().is_some_and(|wishes| wishes.annotations.value(SAFE_TO_EVICT) == Some("true"))
}

/// Whether a DaemonSet's pod asks to run until its node is gone.
pub(crate) fn declines_eviction(pod: &Pod) -> bool {
    pod.wishes.as_ref().is_some_and(|wishes| wishes.annotations.value(EVICT_DAEMON) == Some("false"))
}

//! How nodes and pods ask to be left alone, in our words, Karpenter's and cluster-autoscaler's.

use std::cmp::Reverse;

use jiff::Timestamp;
use nodekeep_api::{
    Duration,
    marks::{DO_NOT_DISRUPT, NO_SCALE_DOWN, SAFE_TO_EVICT},
};
use nodekeep_fleet::{Labels, Node, Pod, Role};

const KARPENTER: &str = "karpenter.sh/do-not-disrupt";
const EVICT_DAEMON: &str = "cluster-autoscaler.kubernetes.io/enable-ds-eviction";

pub(crate) struct OptOut {
    /// Names the object and its mark.
    pub(crate) message: String,
    /// When it lapses by itself.
    pub(crate) until: Option<Timestamp>,
}

/// Whoever wrote our key wanted protection, so any value but `false` gives it, and a label will do.
fn ours<'a>(annotations: Option<&'a Labels>, labels: &'a Labels) -> Option<(&'static str, &'a str)> {
    let value = annotations.and_then(|annotations| annotations.value(DO_NOT_DISRUPT)).or(labels.value(DO_NOT_DISRUPT));
    Some((DO_NOT_DISRUPT, value.filter(|value| *value != "false")?))
}

pub(crate) fn of_node(node: &Node) -> Option<String> {
    let theirs = [KARPENTER, NO_SCALE_DOWN];
    let theirs = || theirs.into_iter().find(|key| node.annotations.value(key) == Some("true")).map(|key| (key, "true"));
    let (key, value) = ours(Some(&node.annotations), &node.labels).or_else(theirs)?;
    Some(format!("the node has {key}: {value:.40}"))
}

pub(crate) fn of_pod(pod: &Pod, now: Timestamp) -> Option<OptOut> {
    if pod.phase.is_finished() || pod.terminating {
        return None;
    }
    let wishes = pod.wishes.as_deref();
    let length = |value: &str| value.parse::<Duration>().ok().filter(|length| !length.get().is_zero());
    let theirs = wishes.into_iter().flat_map(|wishes| wishes.annotations.iter());
    let theirs = theirs.map(|(key, value)| (key.as_str(), value.as_str())).filter(|(key, value)| match *key {
        KARPENTER => *value == "true" || length(value).is_some(),
        "karpenter.sh/do-not-evict" => *value == "true",
        // cluster-autoscaler ignores this annotation on the pods that belong to their node.
        SAFE_TO_EVICT => ["false", "on-completion"].contains(value) && pod.role != Role::Daemon && !pod.mirror,
        _ => false,
    });
    let holding = |(key, value): (&str, &str)| {
        let until =
            length(value).zip(wishes.and_then(|wishes| wishes.started)).map(|(length, start)| length.after(start));
        let message = format!("pod {} has {key}: {value:.40}", pod.key());
        until.is_none_or(|until| until > now).then_some(OptOut { message, until })
    };
    let ours: Option<(&str, &str)> = ours(wishes.map(|wishes| &wishes.annotations), &pod.labels);
    // Of several opt-outs, the one that lasts longest counts.
    ours.into_iter().chain(theirs).filter_map(holding).min_by_key(|it| Reverse(it.until.unwrap_or(Timestamp::MAX)))
}

/// Whether the pod says that nothing is lost with it.
pub(crate) fn is_expendable(pod: &Pod) -> bool {
    pod.wishes.as_ref().is_some_and(|wishes| wishes.annotations.value(SAFE_TO_EVICT) == Some("true"))
}

/// Whether a DaemonSet's pod asks to run until its node is gone.
pub(crate) fn declines_eviction(pod: &Pod) -> bool {
    pod.wishes.as_ref().is_some_and(|wishes| wishes.annotations.value(EVICT_DAEMON) == Some("false"))
}

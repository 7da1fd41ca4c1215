//! Reads the fields of a workload that matter to admission and to upgrades.

use nodekeep_policy::fit::{Details, Portion, Surge};
use serde_json::Value;

use super::at;
use crate::FieldError;

const NONE: Portion = Portion::Pods(0);
const QUARTER: Portion = Portion::Percent(25);

/// The kinds that keep their current scale if they are applied with no `replicas`.
const SCALABLE_KINDS: [&str; 5] = ["Deployment", "ReplicaSet", "ReplicationController", "Rollout", "StatefulSet"];

/// Reads the details that a pod template holds.
pub(super) fn of_template(template: &Value) -> Details {
    let class = template.pointer("/spec/priorityClassName").and_then(Value::as_str);
    Details {
        priority_class: class.unwrap_or_default().into(),
        has_deadline: template.pointer("/spec/activeDeadlineSeconds").is_some(),
        ..Details::default()
    }
}

/// Adds the details that the workload itself holds to those of its template.
pub(super) fn of_workload(object: &Value, kind: &str, template: Details) -> Result<Details, FieldError> {
    let keeps_scale = SCALABLE_KINDS.contains(&kind) && object.pointer("/spec/replicas").is_none();
    Ok(Details { keeps_scale, surge: surge(object, kind)?, ..template })
}

/// Returns the limits of the workload's rolling update, or `None` if it stops each old pod before it starts a new one.
fn surge(object: &Value, kind: &str) -> Result<Option<Surge>, FieldError> {
    let is = |pointer: &str, value: Value| object.pointer(pointer) == Some(&value);
    let has = |pointer: &str| object.pointer(pointer).is_some();
    let keeps_stable_pods =
        has("/spec/strategy/canary/trafficRouting") && !is("/spec/strategy/canary/dynamicStableScale", true.into());
    let (path, default): (&[&str], _) = match kind {
        "Deployment" if is("/spec/strategy/type", "Recreate".into()) => return Ok(None),
        "Deployment" => (&["spec", "strategy", "rollingUpdate"], QUARTER),
        "Rollout" if has("/spec/strategy/blueGreen") || keeps_stable_pods => {
            return Ok(Some(Surge { max_surge: Portion::Percent(100), max_unavailable: NONE }));
        }
        "Rollout" => (&["spec", "strategy", "canary"], QUARTER),
        "DaemonSet" => (&["spec", "updateStrategy", "rollingUpdate"], NONE),
        "CloneSet" => (&["spec", "updateStrategy"], NONE),
        _ => return Ok(None),
    };
    let read = |name| {
        let path = [path, &[name]].concat();
        let Some(value) = at(object, &path) else { return Ok(default) };
        portion(value)
            .ok_or_else(|| FieldError::new("write a number of pods, or a percentage such as 25%").under(&path))
    };
    Ok(Some(Surge { max_surge: read("maxSurge")?, max_unavailable: read("maxUnavailable")? }))
}

fn portion(value: &Value) -> Option<Portion> {
    let Some(text) = value.as_str() else { return Some(Portion::Pods(value.as_u64()?.try_into().ok()?)) };
    match text.strip_suffix('%') {
        Some(percent) => percent.parse().ok().map(Portion::Percent),
        None => text.parse().ok().map(Portion::Pods),
    }
}

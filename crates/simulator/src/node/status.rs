//! The status that a kubelet would report for a node.

use std::{collections::BTreeMap, net::IpAddr};

use jiff::Timestamp;
use nodekeep_fleet::{ResourceName, Resources, wire::Time};
use serde_json::{Map, Value, json};

use super::{Fault, Node};

const DEFAULT_CAPACITY: [(ResourceName, &str); 3] =
    [(ResourceName::Cpu, "16"), (ResourceName::Memory, "64Gi"), (ResourceName::Pods, "110")];
const PRESSURES: [(&str, &str); 3] = [
    ("MemoryPressure", "KubeletHasSufficientMemory"),
    ("DiskPressure", "KubeletHasNoDiskPressure"),
    ("PIDPressure", "KubeletHasSufficientPID"),
];
const READY: &str = "KubeletReady";
const NOT_READY: &str = "KubeletNotReady";

/// Why the node must be unready, whatever a template says.
fn not_ready_message(node: &Node, now: Timestamp) -> Option<&'static str> {
    match node.fault {
        Some(Fault::NotReady) => Some("the node has a simulated fault"),
        _ => (now < node.boots_at).then_some("the node is booting"),
    }
}

/// Whether its `Ready` condition is wrong, or it lacks what every node has.
pub(super) fn needs_status(node: &Node, now: Timestamp) -> bool {
    let ready = node.condition("Ready").filter(|ready| ready.holds.is_some());
    let in_trouble = ready.map(|ready| ready.holds == Some(false) && *ready.reason == *NOT_READY);
    in_trouble != Some(not_ready_message(node, now).is_some())
        || node.ips.is_empty()
        || node.capacity.iter().next().is_none()
}

/// Whether anything differs from what [`report`] would give without templates.
pub(super) fn differs_from_defaults(node: &Node, now: Timestamp) -> bool {
    let pressed =
        PRESSURES.iter().any(|(kind, _)| node.condition(kind).is_none_or(|pressure| pressure.holds != Some(false)));
    pressed
        || node.is_ready() == not_ready_message(node, now).is_some()
        || !node.blank_info.is_empty()
        || missing_labels(node).next().is_some()
}

/// A strategic merge patch. What the node has, it keeps; `overlays` come from templates, and win over our defaults.
pub(super) fn report(node: &Node, ip: Option<IpAddr>, overlays: Vec<Map<String, Value>>, now: Timestamp) -> Value {
    let condition = |kind: &str, holds: bool, reason: &str, message: &str| {
        let since = node.condition(kind).filter(|old| old.holds == Some(holds)).and_then(|old| old.since);
        json!({
            "type": kind, "status": if holds { "True" } else { "False" }, "reason": reason, "message": message,
            "lastHeartbeatTime": Time::from(now), "lastTransitionTime": Time::from(since.unwrap_or(now)),
        })
    };
    let mut conditions: BTreeMap<String, Value> =
        PRESSURES.map(|(kind, reason)| (kind.into(), condition(kind, false, reason, ""))).into();
    conditions.insert("Ready".into(), condition("Ready", true, READY, "the simulator runs this node"));

    let mut status = Map::from_iter([
        ("capacity".into(), fill(&node.capacity, &node.allocatable)),
        ("allocatable".into(), fill(&node.allocatable, &node.capacity)),
        ("nodeInfo".into(), node.blank_info.iter().map(|field| (*field, default_info(node, field))).collect()),
    ]);
    if let Some(ip) = ip {
        let addresses = json!([{"type": "InternalIP", "address": ip}, {"type": "Hostname", "address": node.name}]);
        status.insert("addresses".into(), addresses);
    }
    for (field, value) in overlays.into_iter().flatten() {
        match (status.get_mut(&field), value) {
            (_, Value::Array(given)) if field == "conditions" => {
                conditions
                    .extend(given.into_iter().filter_map(|given| Some((given.get("type")?.as_str()?.into(), given))));
            }
            (Some(Value::Object(ours)), Value::Object(given)) => {
                ours.extend(given.into_iter().filter(|(_, value)| value != ""))
            }
            (_, Value::Null) => {}
            (_, value) => drop(status.insert(field, value)),
        }
    }
    if let Some(trouble) = not_ready_message(node, now) {
        conditions.insert("Ready".into(), condition("Ready", false, NOT_READY, trouble));
    }
    // The next heartbeat is timed from this.
    if let Some(Value::Object(ready)) = conditions.get_mut("Ready") {
        ready.insert("lastHeartbeatTime".into(), json!(Time::from(now)));
    }
    status.insert("conditions".into(), conditions.into_values().collect());
    json!({"metadata": {"labels": missing_labels(node).collect::<Value>()}, "status": status})
}

/// The standard resources that `own` lacks: as in `other` if that has them, else our defaults.
fn fill(own: &Resources, other: &Resources) -> Value {
    let has = |resources: &Resources, name: &ResourceName| resources.iter().any(|(other, _)| other == name);
    let amount = |name: &ResourceName, default: &str| match name {
        _ if !has(other, name) => default.into(),
        ResourceName::Cpu => format!("{}m", other.get(name)),
        _ => other.get(name).to_string(),
    };
    DEFAULT_CAPACITY
        .iter()
        .filter(|(name, _)| !has(own, name))
        .map(|(name, default)| (name.as_str(), amount(name, default)))
        .collect()
}

fn default_info(node: &Node, field: &str) -> String {
    match field {
        "machineID" => node.uid.replace('-', ""),
        "systemUUID" | "bootID" => node.uid.to_string(),
        "kernelVersion" => "6.12.0".into(),
        "osImage" => "Simulated Linux".into(),
        "containerRuntimeVersion" => concat!("simulator://", env!("CARGO_PKG_VERSION")).into(),
        "kubeletVersion" => "v1.34.0".into(),
        "operatingSystem" => node.labels.value("kubernetes.io/os").unwrap_or("linux").into(),
        _ => node.labels.value("kubernetes.io/arch").unwrap_or("amd64").into(),
    }
}

/// The labels that a kubelet sets, given the operating system and architecture that the node claims.
pub(crate) fn kubelet_labels<'a>(
    name: &'a str,
    [os, arch]: [Option<&'a str>; 2],
) -> impl Iterator<Item = (&'static str, &'a str)> {
    // A node's name may be too long for a label.
    let hostname = (name.len() <= 63).then_some(("kubernetes.io/hostname", name));
    [("kubernetes.io/os", os.unwrap_or("linux")), ("kubernetes.io/arch", arch.unwrap_or("amd64"))]
        .into_iter()
        .chain(hostname)
}

fn missing_labels(node: &Node) -> impl Iterator<Item = (&'static str, &str)> {
    kubelet_labels(&node.name, node.platform.each_ref().map(Option::as_deref))
        .filter(|(key, _)| node.labels.value(key).is_none())
}

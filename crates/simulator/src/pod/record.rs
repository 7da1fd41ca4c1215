//! The fields of a Pod that the simulator caches.

use std::{net::IpAddr, time::Duration};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1 as core;
use nodekeep_api::marks;
use nodekeep_client::{Preconditions, Wire, protobuf_kind};
use nodekeep_fleet::{self as fleet, Demand, Key, Keyed, Phase, Resources, Shared, Text, wire::Meta};

use super::{
    status::{CONDITIONS, fingerprint},
    timeline::{Deletion, Script},
    wire,
};
use crate::annotations;

/// How long a Job's pod runs if it has no run-time annotation.
const DEFAULT_RUN_TIME: Duration = Duration::from_secs(1);

/// A cached pod. It does not keep the whole status, but only the fields that the next status is built from, and a
/// fingerprint that shows whether the next status differs.
#[derive(PartialEq)]
pub(crate) struct Pod {
    pub(crate) key: Key,
    pub(crate) uid: Box<str>,
    version: Box<str>,
    pub(super) generation: i64,
    pub(crate) node: Option<Text>,
    pub(super) deletion: Option<Deletion>,
    pub(super) template: Shared<Template>,
    /// The resources that the pod's spec asks for.
    pub(super) desired: Shared<Size>,
    /// The resources that the pod has been given. They differ from `desired` only during an in-place resize.
    pub(super) allocated: Shared<Size>,
    pub(crate) phase: Phase,
    pub(super) started: Option<Timestamp>,
    pub(super) ips: Box<[IpAddr]>,
    /// Whether all of the pod's readiness gates are true.
    pub(super) gates_are_open: bool,
    /// The status and last transition time of each of [`CONDITIONS`], if the pod has that condition.
    pub(super) transitions: [Option<(bool, fleet::wire::Time)>; CONDITIONS.len()],
    /// The [`fingerprint`] of the pod's current status.
    pub(super) reported: u64,
}

/// The settings that the replicas of a workload share, apart from their resources. Equal values are stored once.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Template {
    pub(super) script: Script,
    pub(super) host_network: bool,
    /// A message for each of the pod's annotations that cannot be parsed.
    pub(super) annotation_errors: Vec<String>,
}

/// A pod's containers with their resources, and the pod's total requests.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Size {
    pub(super) init_containers: Vec<wire::Container>,
    pub(super) containers: Vec<wire::Container>,
    pub(super) requests: Resources,
}

fleet::pooled!(Template, Size);

impl Pod {
    pub(super) fn seen(&self) -> Preconditions<'_> {
        Preconditions { key: self.key.borrowed(), uid: &self.uid, version: &self.version }
    }

    /// Returns the addresses that this pod occupies, and that no other pod may be given.
    pub(crate) fn held_ips(&self) -> &[IpAddr] {
        if self.template.host_network || self.phase.is_finished() { &[] } else { &self.ips }
    }

    pub(crate) fn needs_ips(&self) -> bool {
        self.ips.is_empty() && !self.phase.is_finished()
    }
}

impl Keyed for Pod {
    fn key(&self) -> &Key {
        &self.key
    }
}

impl Wire for wire::Pod {
    type Record = Pod;
    protobuf_kind!(core::Pod);

    fn into_record(self) -> Result<Pod, String> {
        let Self { metadata, mut spec, status } = self;
        let condition = |kind: &str| status.conditions.iter().find(|condition| condition.kind == kind);
        let holds = |condition: &wire::Condition| condition.status == "True";
        let desired = size(&spec)?;
        let allocated = if take_reported_resources(&mut spec, &status) { size(&spec)? } else { desired.clone() };
        let deletion = metadata.deletion_timestamp.timestamp().map(|deadline| {
            let grace = SignedDuration::from_secs(metadata.deletion_grace_period_seconds);
            Deletion { asked: deadline.checked_sub(grace).unwrap_or(deadline), deadline }
        });
        Ok(Pod {
            key: metadata.key().into(),
            uid: metadata.uid.as_str().into(),
            version: metadata.resource_version.as_str().into(),
            generation: metadata.generation,
            node: Text::non_empty(&spec.node_name),
            deletion,
            template: Shared::new(template(&metadata, &spec)),
            desired,
            allocated,
            phase: Phase::from_wire(&status.phase),
            started: status.start_time.timestamp(),
            ips: status.pod_ips.iter().filter_map(|entry| entry.ip.parse().ok()).collect(),
            gates_are_open: spec.readiness_gates.iter().all(|gate| condition(&gate.condition_type).is_some_and(holds)),
            transitions: CONDITIONS.map(|kind| condition(kind).map(|found| (holds(found), found.last_transition_time))),
            reported: fingerprint(status),
        })
    }
}

fn template(metadata: &Meta, spec: &wire::Spec) -> Template {
    let mut annotation_errors = Vec::new();
    let [start_time, run_time, stop_time] = [marks::START_TIME, marks::RUN_TIME, marks::STOP_TIME]
        .map(|key| annotations::duration(metadata, key, &mut annotation_errors));
    let exit_code = annotations::exit_code(metadata, marks::EXIT_CODE, &mut annotation_errors);
    let fails = exit_code.is_some_and(|code| code != 0);
    let is_job =
        metadata.owner_references.iter().any(|owner| owner.kind == "Job" && owner.api_version.starts_with("batch/"));
    let is_service = !matches!(spec.restart_policy.as_str(), "Never" | "OnFailure");
    let exits = if is_service { fails } else { is_job || exit_code.is_some() || run_time.is_some() };
    let script = Script {
        start_time: start_time.unwrap_or_default(),
        run_time: if exits { Some(run_time.unwrap_or(DEFAULT_RUN_TIME)) } else { None },
        stop_time: stop_time.unwrap_or_default(),
        exit_code: exit_code.unwrap_or_default(),
        restarts: fails && spec.restart_policy != "Never",
        is_service,
    };
    Template { script, host_network: spec.host_network, annotation_errors }
}

/// Replaces the resources in `spec` with those that `status` reports. Returns whether any of them differed.
fn take_reported_resources(spec: &mut wire::Spec, status: &wire::Status) -> bool {
    let mut resized = false;
    for container in spec.containers.iter_mut().chain(&mut spec.init_containers) {
        let mut statuses = status.container_statuses.iter().chain(&status.init_container_statuses);
        let reported =
            statuses.find(|status| status.name == container.name).and_then(|status| status.resources.as_ref());
        if let Some(reported) = reported.filter(|reported| **reported != container.resources) {
            container.resources = reported.clone();
            resized = true;
        }
    }
    resized
}

fn size(spec: &wire::Spec) -> Result<Shared<Size>, String> {
    let counted = |containers: &[wire::Container]| {
        let count = |container: &wire::Container| fleet::wire::Container {
            resources: container.resources.clone(),
            restart_policy: container.restart_policy.as_str().into(),
            ..Default::default()
        };
        containers.iter().map(count).collect()
    };
    let pod = fleet::wire::PodSpec {
        containers: counted(&spec.containers),
        init_containers: counted(&spec.init_containers),
        overhead: spec.overhead.clone(),
        resources: spec.resources.clone(),
        ..Default::default()
    };
    let requests = Demand::of(&pod, &Default::default()).map_err(|error| error.to_string())?.requests;
    Ok(Shared::new(Size {
        init_containers: spec.init_containers.clone(),
        containers: spec.containers.clone(),
        requests,
    }))
}

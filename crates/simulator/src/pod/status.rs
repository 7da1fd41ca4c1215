//! The status that a kubelet would report for a pod.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    net::IpAddr,
};

use jiff::Timestamp;
use nodekeep_fleet::wire::Time;
use serde_json::{Value, json};

use super::{
    Pod,
    record::Size,
    timeline::{Run, Stage, Timeline},
    wire::{Condition, Container, ContainerStatus, Ip, Running, State, Status, Terminated, Waiting},
};

const RESIZE_PENDING: &str = "PodResizePending";
/// The conditions that are the kubelet's. We leave all others alone.
pub(super) const CONDITIONS: [&str; 5] =
    ["PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready", RESIZE_PENDING];

/// The same for two statuses whose kubelet-owned parts are.
pub(super) fn fingerprint(mut status: Status) -> u64 {
    status.conditions.retain(|condition| CONDITIONS.contains(&condition.kind.as_str()));
    status.conditions.sort_by(|a, b| a.kind.cmp(&b.kind));
    BuildHasherDefault::<DefaultHasher>::default().hash_one(status)
}

/// A strategic merge patch that gives the pod this status.
pub(super) fn patch(status: &Status) -> Value {
    let mut fields = json!(status);
    if let Some(Value::Array(conditions)) = fields.get_mut("conditions")
        && !status.conditions.iter().any(|condition| condition.kind == RESIZE_PENDING)
    {
        conditions.push(json!({"type": RESIZE_PENDING, "$patch": "delete"}));
    }
    json!({"status": fields})
}

/// A reason with its message.
pub(super) type ReasonAndMessage = (&'static str, String);

/// All that a pod's status is made from.
pub(super) struct StatusInput<'a> {
    pub(super) pod: &'a Pod,
    pub(super) size: &'a Size,
    /// Why a resize is not granted.
    pub(super) resize_pending: Option<ReasonAndMessage>,
    /// Its addresses, or why it has no sandbox.
    pub(super) sandbox: Result<Vec<IpAddr>, ReasonAndMessage>,
    pub(super) host_ips: &'a [IpAddr],
    pub(super) node_is_ready: bool,
    pub(super) timeline: &'a Timeline,
    pub(super) stage: Stage,
    pub(super) now: Timestamp,
}

impl StatusInput<'_> {
    pub(super) fn status(&self) -> Status {
        let ips = |ips: &[IpAddr]| ips.iter().map(|ip| Ip { ip: ip.to_string() }).collect::<Vec<_>>();
        let first = |ips: &[Ip]| ips.first().map(|entry| entry.ip.clone()).unwrap_or_default();
        let pod_ips = ips(self.sandbox.as_deref().unwrap_or_default());
        // The API server takes one address of each family.
        let other_family =
            self.host_ips.iter().find(|ip| self.host_ips.first().is_some_and(|first| first.is_ipv4() != ip.is_ipv4()));
        let host_ips = ips(&self.host_ips.first().into_iter().chain(other_family).copied().collect::<Vec<_>>());
        let phase = match self.stage {
            Stage::Starting { .. } => "Pending",
            Stage::Running { .. } | Stage::BackingOff { .. } => "Running",
            Stage::Ended { run: Run { exit_code: 0, .. }, .. } => "Succeeded",
            Stage::Ended { .. } => "Failed",
        };
        let inits =
            self.size.init_containers.iter().enumerate().map(|(step, container)| self.init_container(step, container));
        Status {
            phase: phase.into(),
            conditions: self.conditions(),
            host_ip: first(&host_ips),
            pod_ip: first(&pod_ips),
            // The script's clock starts once the pod has a sandbox.
            start_time: self.sandbox.as_ref().map_or(Time::default(), |_| self.timeline.origin.into()),
            container_statuses: self.size.containers.iter().map(|container| self.app_container(container)).collect(),
            init_container_statuses: inits.collect(),
            pod_ips,
            host_ips,
            observed_generation: self.pod.generation,
        }
    }

    /// How many init containers are done with, or for a sidecar, started.
    fn steps_done(&self) -> usize {
        match self.stage {
            _ if self.sandbox.is_err() => 0,
            Stage::Starting { step } => step,
            _ => self.size.init_containers.len(),
        }
    }

    fn conditions(&self) -> Vec<Condition> {
        let unless = |bad: bool, reason: &'static str| bad.then(|| (reason, String::new()));
        let containers = match self.stage {
            Stage::Running { .. } => None,
            Stage::Ended { run, .. } => unless(true, if run.exit_code == 0 { "PodCompleted" } else { "PodFailed" }),
            Stage::Starting { .. } | Stage::BackingOff { .. } => unless(true, "ContainersNotReady"),
        };
        let ready = (containers.clone())
            .or(unless(!self.node_is_ready, "NodeNotReady"))
            .or(unless(!self.pod.gates_are_open, "ReadinessGatesNotReady"));
        let sandbox = self.sandbox.clone().err().or(unless(matches!(self.stage, Stage::Ended { .. }), ""));
        let initialized = unless(self.steps_done() < self.size.init_containers.len(), "ContainersNotInitialized");
        let states =
            [sandbox, initialized, containers, ready].map(|trouble| (trouble.is_none(), trouble.unwrap_or_default()));
        let states = states.into_iter().chain(self.resize_pending.clone().map(|because| (true, because)));

        let conditions = CONDITIONS.into_iter().zip(self.pod.transitions).zip(states);
        let conditions = conditions.map(|((kind, before), (holds, (reason, message)))| Condition {
            kind: kind.into(),
            status: if holds { "True" } else { "False" }.into(),
            last_transition_time: before.filter(|(held, _)| *held == holds).map_or(self.now.into(), |(_, since)| since),
            reason: reason.into(),
            message,
        });
        conditions.collect()
    }

    fn app_container(&self, container: &Container) -> ContainerStatus {
        let (state, restarts, last) = match self.stage {
            Stage::Starting { .. } if self.steps_done() < self.size.init_containers.len() => {
                (waiting("PodInitializing"), 0, None)
            }
            Stage::Starting { .. } => (waiting("ContainerCreating"), 0, None),
            Stage::Running { since, restarts, last } => (running(since), restarts, last),
            Stage::BackingOff { restarts, last } => (waiting("CrashLoopBackOff"), restarts, Some(last)),
            Stage::Ended { restarts, run } => (terminated(run), restarts, None),
        };
        ContainerStatus {
            last_state: last.map(terminated).unwrap_or_default(),
            ..self.container(container, state, restarts)
        }
    }

    fn init_container(&self, step: usize, container: &Container) -> ContainerStatus {
        let (started, is_sidecar) = (self.timeline.step_begins(step), container.restart_policy == "Always");
        let is_done = step < self.steps_done();
        let state = match self.stage {
            Stage::Ended { run, .. } if is_sidecar || !is_done => {
                terminated(Run { started: started.min(run.finished), exit_code: 0, ..run })
            }
            _ if self.sandbox.is_err() || step > self.steps_done() => waiting("PodInitializing"),
            _ if is_sidecar || !is_done => running(started),
            _ => terminated(Run { started, finished: self.timeline.step_begins(step + 1), exit_code: 0 }),
        };
        let status = self.container(container, state, 0);
        // The kubelet calls a plain init container ready once it has completed.
        ContainerStatus { ready: if is_sidecar { status.ready } else { is_done }, ..status }
    }

    fn container(&self, container: &Container, state: State, restart_count: i32) -> ContainerStatus {
        let has_run = state.waiting.is_none() || restart_count > 0;
        let if_run = |text: String| if has_run { text } else { String::new() };
        ContainerStatus {
            name: container.name.clone(),
            ready: state.running.is_some(),
            started: state.running.is_some(),
            restart_count,
            image: container.image.clone(),
            image_id: if_run(container.image.clone()),
            container_id: if_run(format!("simulator://{}-{}-{restart_count}", self.pod.uid, container.name)),
            allocated_resources: container.resources.requests.clone(),
            resources: Some(container.resources.clone()),
            state,
            last_state: State::default(),
        }
    }
}

fn waiting(reason: &str) -> State {
    State { waiting: Some(Waiting { reason: reason.into() }), ..State::default() }
}

fn running(since: Timestamp) -> State {
    State { running: Some(Running { started_at: since.into() }), ..State::default() }
}

fn terminated(Run { started, finished, exit_code }: Run) -> State {
    let reason = if exit_code == 0 { "Completed" } else { "Error" }.into();
    let terminated =
        Terminated { exit_code: exit_code.into(), reason, started_at: started.into(), finished_at: finished.into() };
    State { terminated: Some(terminated), ..State::default() }
}

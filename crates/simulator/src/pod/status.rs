//! Builds the status that a kubelet would report for a pod.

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
/// The pod conditions that the kubelet owns. The simulator leaves all others unchanged.
pub(super) const CONDITIONS: [&str; 5] =
    ["PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready", RESIZE_PENDING];

/// Whether the stored status with this [`fingerprint`] is what the API server would make of `status`.
///
/// Before Kubernetes 1.33, the API server drops the resources from the status of each container.
pub(super) fn is_stored(status: &Status, stored: u64) -> bool {
    let without_resources = || {
        let mut status = status.clone();
        for container in status.container_statuses.iter_mut().chain(&mut status.init_container_statuses) {
            (container.allocated_resources, container.resources) = (Vec::new(), None);
        }
        status
    };
    fingerprint(status.clone()) == stored || fingerprint(without_resources()) == stored
}

/// Returns a hash of the parts of a status that the kubelet owns.
pub(super) fn fingerprint(mut status: Status) -> u64 {
    status.conditions.retain(|condition| CONDITIONS.contains(&condition.kind.as_str()));
    status.conditions.sort_by(|a, b| a.kind.cmp(&b.kind));
    BuildHasherDefault::<DefaultHasher>::default().hash_one(status)
}

/// Returns a strategic merge patch that gives the pod this status.
pub(super) fn patch(status: &Status) -> Value {
    let mut fields = json!(status);
    if let Some(Value::Array(conditions)) = fields.get_mut("conditions")
        && !status.conditions.iter().any(|condition| condition.kind == RESIZE_PENDING)
    {
        conditions.push(json!({"type": RESIZE_PENDING, "$patch": "delete"}));
    }
    json!({"status": fields})
}

/// The reason and the message of a pod condition.
pub(super) type ReasonAndMessage = (&'static str, String);

/// The inputs from which a pod's status is built.
pub(super) struct StatusInput<'a> {
    pub(super) pod: &'a Pod,
    pub(super) size: &'a Size,
    /// Why the pod's in-place resize is not granted, if one is pending.
    pub(super) resize_pending: Option<ReasonAndMessage>,
    /// The pod's addresses, or the reason why it has no sandbox.
    pub(super) sandbox: Result<Vec<IpAddr>, ReasonAndMessage>,
    pub(super) host_ips: &'a [IpAddr],
    pub(super) node_is_ready: bool,
    /// A condition that last changed before this time has changed again since, as the pod started anew.
    pub(super) node_rebooted_at: Option<Timestamp>,
    pub(super) timeline: &'a Timeline,
    pub(super) stage: Stage,
    pub(super) now: Timestamp,
}

impl StatusInput<'_> {
    pub(super) fn status(&self) -> Status {
        let ips = |ips: &[IpAddr]| ips.iter().map(|ip| Ip { ip: ip.to_string() }).collect::<Vec<_>>();
        let first = |ips: &[Ip]| ips.first().map(|entry| entry.ip.clone()).unwrap_or_default();
        let pod_ips = ips(self.sandbox.as_deref().unwrap_or_default());
        // The API server accepts at most one host address of each IP family.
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
            // The pod's script runs from its start time, which is set only once the pod has a sandbox.
            start_time: self.sandbox.as_ref().map_or(Time::default(), |_| self.timeline.origin.into()),
            container_statuses: self.size.containers.iter().map(|container| self.app_container(container)).collect(),
            init_container_statuses: inits.collect(),
            pod_ips,
            host_ips,
            observed_generation: self.pod.generation,
        }
    }

    /// Returns how many init containers have completed. A sidecar counts once it has started.
    fn steps_done(&self) -> usize {
        match self.stage {
            _ if self.sandbox.is_err() => 0,
            Stage::Starting { step } => step,
            _ => self.size.init_containers.len(),
        }
    }

    /// Returns why the pod has no running sandbox, or `None` if it has one.
    fn why_no_sandbox(&self) -> Option<ReasonAndMessage> {
        match (&self.sandbox, self.stage) {
            (Err(cause), _) => Some(cause.clone()),
            (Ok(_), Stage::Ended { .. }) => Some(ReasonAndMessage::default()),
            (Ok(_), _) => None,
        }
    }

    fn why_not_initialized(&self) -> Option<&'static str> {
        if self.steps_done() < self.size.init_containers.len() { Some("ContainersNotInitialized") } else { None }
    }

    fn why_containers_not_ready(&self) -> Option<&'static str> {
        match self.stage {
            Stage::Running { .. } => None,
            Stage::Ended { run: Run { exit_code: 0, .. }, .. } => Some("PodCompleted"),
            Stage::Ended { .. } => Some("PodFailed"),
            Stage::Starting { .. } | Stage::BackingOff { .. } => Some("ContainersNotReady"),
        }
    }

    fn why_not_ready(&self) -> Option<&'static str> {
        if let Some(reason) = self.why_containers_not_ready() {
            return Some(reason);
        }
        if !self.node_is_ready {
            return Some("NodeNotReady");
        }
        if !self.pod.gates_are_open {
            return Some("ReadinessGatesNotReady");
        }
        None
    }

    fn conditions(&self) -> Vec<Condition> {
        let without_message = |reason| (reason, String::new());
        // These are in the order of `CONDITIONS`. Each condition is true unless there is a reason against it.
        let reasons_against = [
            self.why_no_sandbox(),
            self.why_not_initialized().map(without_message),
            self.why_containers_not_ready().map(without_message),
            self.why_not_ready().map(without_message),
        ];
        let states = reasons_against.map(|cause| (cause.is_none(), cause.unwrap_or_default()));
        let states = states.into_iter().chain(self.resize_pending.clone().map(|cause| (true, cause)));

        let conditions = CONDITIONS.into_iter().zip(self.pod.transitions).zip(states);
        let conditions = conditions.map(|((kind, before), (holds, (reason, message)))| Condition {
            kind: kind.into(),
            status: if holds { "True" } else { "False" }.into(),
            last_transition_time: before
                .filter(|(held, since)| *held == holds && since.timestamp() >= self.node_rebooted_at)
                .map_or(self.now.into(), |(_, since)| since),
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
        let started = self.timeline.step_begins(step);
        let is_sidecar = container.restart_policy == "Always";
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
        // The kubelet reports an init container that is not a sidecar as ready once it has completed.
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

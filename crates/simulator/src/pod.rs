//! Reconciles a pod on a simulated node: writes the status that the kubelet would report, and completes its deletion.

mod record;
mod status;
mod timeline;
mod wire;

use std::{net::IpAddr, sync::Arc, time::Duration};

use jiff::Timestamp;
use nodekeep_client::{Error, Event, Next, Severity, Wire as _};
use nodekeep_fleet::{Key, Phase, ResourceName, wire::Time};
use serde_json::Value;

pub(crate) use self::{record::Pod, wire::Pod as Wire};
use self::{
    status::{ReasonAndMessage, StatusInput},
    timeline::{Stage, Timeline},
};
use crate::{
    controller::Controller,
    node::{Fault, Node},
    state::ClusterState,
    timing::plus,
};

/// How often a deferred resize is tried again.
const RESIZE_RETRY: Duration = Duration::from_secs(1);

/// What to do next for a pod. The timestamps say when to reconcile it again.
enum Action {
    /// Write nothing.
    Wait(Option<Timestamp>),
    /// Apply this patch to the pod's status.
    Report(Arc<Pod>, Value, Option<Timestamp>),
    /// Delete the pod without a grace period, because its containers have stopped.
    Remove(Arc<Pod>),
}

impl Controller {
    pub(crate) async fn reconcile_pod(&self, key: &Key) -> Result<Next, Error> {
        let action = self.next_action(&mut self.state.lock(), key, Timestamp::now());
        match action {
            Action::Wait(until) => Ok(Next::at(until)),
            Action::Report(pod, patch, until) => {
                self.shell.writer.patch_status(&Wire::kind(), pod.seen(), patch).await.map(|_| Next::at(until))
            }
            Action::Remove(pod) => {
                self.shell.writer.delete_without_grace(&Wire::kind(), pod.seen()).await.map(|()| Next::OnChange)
            }
        }
    }

    fn next_action(&self, state: &mut ClusterState, key: &Key, now: Timestamp) -> Action {
        let Some(pod) = state.pods.get(key).cloned() else { return Action::Wait(None) };
        let Some(node) = pod.node.as_ref().and_then(|name| state.controlled_node(name)).cloned() else {
            return Action::Wait(None);
        };
        // The status of a finished pod is never written, because the API server would let the pod run again. If its
        // grace period is already zero, only finalizers hold it, and their owners must remove those.
        if pod.phase.is_finished() {
            let in_grace_period = pod.deletion.is_some_and(|deletion| deletion.asked < deletion.deadline);
            return if in_grace_period { Action::Remove(pod) } else { Action::Wait(None) };
        }
        // A node that is not Ready and has no fault is still booting, or its status is about to be corrected.
        if !node.is_ready() && node.fault != Some(Fault::NotReady) && pod.deletion.is_none() {
            return Action::Wait(None);
        }
        pod.template.annotation_errors.iter().for_each(|error| self.warn_about_pod(&pod, "InvalidAnnotation", error));

        let origin = pod.started.or(Time::from(now).timestamp()).unwrap_or(now);
        let mut timeline =
            Timeline { script: pod.template.script, origin, init_containers: pod.desired.init_containers.len() };
        if pod.phase == Phase::Running && now < timeline.step_begins(timeline.init_containers + 1) {
            // The start-time annotation was raised after the pod had started. The pod must not become Pending again.
            timeline.script.start_time = Duration::ZERO;
        }
        let sandbox = self.sandbox(state, &pod, &node);
        let (stage, mut until) = match (&sandbox, pod.deletion) {
            (Ok(_), deletion) => timeline.at(now, deletion),
            (Err(_), Some(_)) => (Stage::killed(now), None),
            (Err(_), None) => (Stage::Starting { step: 0 }, None),
        };
        let has_ended = matches!(stage, Stage::Ended { .. });
        let resize_pending = if has_ended { None } else { resize_blocker(state, &pod, &node) };
        if resize_pending.is_some() {
            until = until.into_iter().chain([plus(now, RESIZE_RETRY)]).min();
        }
        let size = if resize_pending.is_some() { &pod.allocated } else { &pod.desired };
        let node_is_ready = node.fault.is_none() && node.is_ready();
        let report = StatusInput {
            pod: &pod,
            size,
            resize_pending,
            sandbox,
            host_ips: &node.ips,
            node_is_ready,
            node_rebooted_at: node.rebooted_at.filter(|at| *at <= now),
            timeline: &timeline,
            stage,
            now,
        };
        let status = report.status();
        if status::is_stored(&status, pod.reported) {
            return Action::Wait(until);
        }
        Action::Report(pod, status::patch(&status), until)
    }

    /// Returns the pod's addresses, and reserves them if it has none yet. The error says why it has no sandbox.
    fn sandbox(&self, state: &mut ClusterState, pod: &Pod, node: &Node) -> Result<Vec<IpAddr>, ReasonAndMessage> {
        if !pod.ips.is_empty() {
            return Ok(pod.ips.to_vec());
        }
        if pod.deletion.is_some() {
            return Err(ReasonAndMessage::default());
        }
        if node.fault.is_some() {
            return Err(("NodeNotReady", "the node has a simulated fault".into()));
        }
        if pod.template.host_network {
            return Ok(node.ips.iter().take(1).copied().collect());
        }
        let ranges = if node.pod_cidrs.is_empty() { std::slice::from_ref(&self.flags.cidr) } else { &node.pod_cidrs };
        state.addresses.reserve(&pod.uid, ranges).map_err(|range| {
            let message = format!("every address in {range} is taken: widen --cidr or the node's podCIDRs");
            state.awaiting_address.insert(pod.key.clone());
            self.warn_about_pod(pod, "NoPodIP", &message);
            ("NoPodIP", message)
        })
    }

    fn warn_about_pod(&self, pod: &Pod, reason: &str, note: &str) {
        self.shell.events.publish(Event {
            kind: Wire::kind(),
            key: pod.key.clone(),
            uid: pod.uid.clone(),
            severity: Severity::Warning,
            reason: reason.into(),
            note: note.into(),
        });
    }
}

/// Returns the reason why the node cannot grant the pod's in-place resize, if there is one.
fn resize_blocker(state: &ClusterState, pod: &Pod, node: &Node) -> Option<ReasonAndMessage> {
    let grows = |name: &&ResourceName| pod.desired.requests.get(name) > pod.allocated.requests.get(name);
    let growing = || [ResourceName::Cpu, ResourceName::Memory].iter().filter(grows);
    if let Some(name) = growing().find(|name| pod.desired.requests.get(name) > node.allocatable.get(name)) {
        return Some(("Infeasible", format!("the node does not have that much {name}")));
    }
    let lacks = |name: &&ResourceName| {
        let others = state.pods_on(&node.name).filter(|other| other.key != pod.key && !other.phase.is_finished());
        let held = others
            .map(|other| other.allocated.requests.get(name))
            .fold(pod.desired.requests.get(name), i64::saturating_add);
        held > node.allocatable.get(name)
    };
    growing().find(lacks).map(|name| ("Deferred", format!("the node does not have that much {name} free")))
}

//! Plays the kubelet for one pod.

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
    status::{Because, Report},
    timeline::{Stage, Timeline},
};
use crate::{
    controller::Controller,
    node::{Fault, Node},
    timing::plus,
    world::World,
};

/// How often a deferred resize is tried again.
const RESIZE_RETRY: Duration = Duration::from_secs(1);

enum Step {
    Wait(Option<Timestamp>),
    Report(Arc<Pod>, Value, Option<Timestamp>),
    Remove(Arc<Pod>),
}

impl Controller {
    pub(crate) async fn reconcile_pod(&self, key: &Key) -> Result<Next, Error> {
        let step = self.next_step(&mut self.world.lock(), key, Timestamp::now());
        match step {
            Step::Wait(until) => Ok(Next::at(until)),
            Step::Report(pod, patch, until) => {
                self.shell.writer.patch_status(&Wire::kind(), pod.seen(), patch).await.map(|_| Next::at(until))
            }
            Step::Remove(pod) => {
                self.shell.writer.delete_without_grace(&Wire::kind(), pod.seen()).await.map(|()| Next::OnChange)
            }
        }
    }

    fn next_step(&self, world: &mut World, key: &Key, now: Timestamp) -> Step {
        let pod = world.pods.get(key).cloned();
        let Some((node, pod)) = pod.and_then(|pod| Some((world.held(pod.node.as_ref()?)?.clone(), pod))) else {
            return Step::Wait(None);
        };
        // The API server would let a finished pod run again. Finalizers are for their owners to lift.
        if pod.phase.is_finished() {
            let awaits_us = pod.deletion.is_some_and(|deletion| deletion.asked < deletion.deadline);
            return if awaits_us { Step::Remove(pod) } else { Step::Wait(None) };
        }
        // The node is booting, or its own status is about to be mended.
        if !node.is_ready() && node.fault != Some(Fault::NotReady) && pod.deletion.is_none() {
            return Step::Wait(None);
        }
        pod.template.complaints.iter().for_each(|complaint| self.warn_of_pod(&pod, "InvalidAnnotation", complaint));

        let origin = pod.started.or(Time::from(now).timestamp()).unwrap_or(now);
        let mut timeline =
            Timeline { script: pod.template.script, origin, init_containers: pod.wanted.init_containers.len() };
        if pod.phase == Phase::Running && now < timeline.step_begins(timeline.init_containers + 1) {
            // Its start time was raised after it had started.
            timeline.script.start_time = Duration::ZERO;
        }
        let sandbox = self.sandbox(world, &pod, &node);
        let (stage, mut until) = match (&sandbox, pod.deletion) {
            (Ok(_), deletion) => timeline.at(now, deletion),
            (Err(_), Some(_)) => (Stage::killed(now), None),
            (Err(_), None) => (Stage::Starting { step: 0 }, None),
        };
        let resize_pending = resize_obstacle(world, &pod, &node).filter(|_| !matches!(stage, Stage::Ended { .. }));
        if resize_pending.is_some() {
            until = until.into_iter().chain([plus(now, RESIZE_RETRY)]).min();
        }
        let size = if resize_pending.is_some() { &pod.enacted } else { &pod.wanted };
        let node_is_ready = node.fault.is_none() && node.is_ready();
        let report = Report {
            pod: &pod,
            size,
            resize_pending,
            sandbox,
            host_ips: &node.ips,
            node_is_ready,
            timeline: &timeline,
            stage,
            now,
        };
        let status = report.status();
        if status::fingerprint(status.clone()) == pod.reported {
            return Step::Wait(until);
        }
        Step::Report(pod, status::patch(&status), until)
    }

    /// The pod's addresses, or why it has none.
    fn sandbox(&self, world: &mut World, pod: &Pod, node: &Node) -> Result<Vec<IpAddr>, Because> {
        match (pod.deletion, node.fault) {
            _ if !pod.ips.is_empty() => return Ok(pod.ips.to_vec()),
            (Some(_), _) => return Err(Because::default()),
            (_, Some(_)) => return Err(("NodeNotReady", "the node has a simulated fault".into())),
            _ if pod.template.host_network => return Ok(node.ips.iter().take(1).copied().collect()),
            _ => {}
        }
        let ranges = if node.pod_cidrs.is_empty() { std::slice::from_ref(&self.flags.cidr) } else { &node.pod_cidrs };
        world.addresses.reserve(&pod.uid, ranges).map_err(|range| {
            let message = format!("every address in {range} is taken: widen --cidr or the node's podCIDRs");
            world.awaiting_address.insert(pod.key.clone());
            self.warn_of_pod(pod, "NoPodIP", &message);
            ("NoPodIP", message)
        })
    }

    fn warn_of_pod(&self, pod: &Pod, reason: &str, note: &str) {
        let (kind, key, uid) = (Wire::kind(), pod.key.clone(), pod.uid.clone());
        self.shell.events.publish(Event {
            kind,
            key,
            uid,
            severity: Severity::Warning,
            reason: reason.into(),
            note: note.into(),
        });
    }
}

/// Why the pod cannot have the size that it asks for.
fn resize_obstacle(world: &World, pod: &Pod, node: &Node) -> Option<Because> {
    let grows = |name: &&ResourceName| pod.wanted.requests.get(name) > pod.enacted.requests.get(name);
    let growing = || [ResourceName::Cpu, ResourceName::Memory].iter().filter(grows);
    if let Some(name) = growing().find(|name| pod.wanted.requests.get(name) > node.allocatable.get(name)) {
        return Some(("Infeasible", format!("the node does not have that much {name}")));
    }
    let lacks = |name: &&ResourceName| {
        let others = world.pods_on(&node.name).filter(|other| other.key != pod.key && !other.phase.is_finished());
        let held = others
            .map(|other| other.enacted.requests.get(name))
            .fold(pod.wanted.requests.get(name), i64::saturating_add);
        held > node.allocatable.get(name)
    };
    growing().find(lacks).map(|name| ("Deferred", format!("the node does not have that much {name} free")))
}

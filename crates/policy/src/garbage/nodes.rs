//! Dead nodes.

use jiff::Timestamp;
use nodekeep_api::{Duration, marks};
use nodekeep_fleet::{Host, Key, Node};

use super::{Action, Finding, GcSnapshot, Guard, GuardCode, NODE_LEASES, Observations, Rule};
use crate::disruption::{foreign_label, opt_out};

/// How long a kubelet's renewal holds, for a Lease that does not say.
const LEASE_DURATION: Duration = Duration::from_secs(40);

impl GcSnapshot<'_> {
    pub(super) fn dead_node(&self, host: Host<'_>, observations: &mut Observations<'_>) -> Option<Finding> {
        let (node, rule) = (&**host.node, &self.config.dead_node);
        let condition = rule.conditions.iter().find(|condition| node.conditions.contains(condition));
        let is_wanted = self.config.action(Rule::DeadNode) != Action::Ignore && rule.selector.matches(&node.labels);
        if !is_wanted || node.ready && condition.is_none() {
            return None;
        }
        let key = Key::cluster(&node.name);
        let since = observations.since(Rule::DeadNode, key.borrowed(), node.created);
        let since = since.max(node.unready_since.unwrap_or(since));
        let (after, message) = match condition {
            Some(condition) => (Duration::default(), format!("its condition {condition} is True")),
            None => (self.config.after(Rule::DeadNode), "it is not Ready".into()),
        };
        (after.after(since) <= self.now).then(|| Finding {
            blocked_by: self.lease_guard(node, after).into_iter().chain(guards(host, self.now)).collect(),
            created: node.created,
            ..Finding::new(Rule::DeadNode, key, since, message)
        })
    }

    fn lease_guard(&self, node: &Node, after: Duration) -> Option<Guard> {
        let Some(heartbeats) = self.heartbeats else {
            return Some(GuardCode::Unreadable.because("the nodes' Leases cannot be read"));
        };
        let lease = heartbeats.facts(NODE_LEASES, &node.name)?;
        let silence = after.max(if lease.duration.is_zero() { LEASE_DURATION } else { lease.duration.into() });
        let why = || format!("its Lease must be silent for {silence} from {:.0}", lease.renewed);
        (self.now < silence.after(lease.renewed)).then(|| GuardCode::LiveLease.because(why()))
    }
}

fn guards(host: Host<'_>, now: Timestamp) -> impl Iterator<Item = Guard> {
    let node = host.node;
    let foreign = foreign_label(node).or(node.has_taint(marks::AUTOSCALER_TAINT).then_some(marks::AUTOSCALER_TAINT));
    let is_marked = node.annotations.value(marks::MARKS).is_some() || node.has_taint(marks::DISRUPTED_TAINT);
    let of_a_pod = || host.pods().filter_map(|pod| opt_out::of_pod(pod, now)).map(|opt_out| opt_out.message).min();
    let stateful = host.pods().filter(|pod| !pod.phase.is_finished() && pod.holds_state()).map(|pod| pod.key()).min();
    let stateful = stateful.filter(|_| !node.is_out_of_service()).map(|pod| {
        format!("pod {pod} may still run: once the machine is off, taint the node {}", Node::OUT_OF_SERVICE)
    });
    let unreadable = host.unreadable_pods().map(|pod| &pod.key).min();
    [
        (GuardCode::NotOurs, foreign.map(|mark| format!("it is marked {mark}"))),
        (GuardCode::Disrupting, is_marked.then(|| "the disruption controller has marked it".into())),
        (GuardCode::DoNotDisrupt, opt_out::of_node(node).or_else(of_a_pod)),
        (GuardCode::StatefulPod, stateful),
        (GuardCode::Unreadable, unreadable.map(|pod| format!("pod {pod} cannot be read"))),
        (GuardCode::Finalizers, node.terminating.then(|| "it has been deleted, and finalizers hold it".into())),
    ]
    .into_iter()
    .filter_map(|(code, why)| Some(code.because(why?)))
}

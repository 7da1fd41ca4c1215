//! Keeps the ManagedNode and the marks true of a node that is not going.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use nodekeep_api::{ManagedNode, ManagedNodeSpec, ManagedNodeStatus, marks};
use nodekeep_client::{Error, Event, Next, Severity, Wire};
use nodekeep_fleet::{Host, Key, Node, Text, wire};
use nodekeep_policy::disruption::{Adoption, Clock, CurrentBlocker, Marking, NodeContext, PolicyMatch, PolicySet};
use serde_json::json;

use crate::{
    controller::{Controller, State},
    live::{self, LiveNode},
    world::{Policy, Record, is_about, policy_of},
};

/// The next write. Each comes back through the feed, which brings on the one after.
enum Step {
    Nothing,
    Adopt { node: Arc<Node>, policy: String },
    Transfer { record: Arc<Record>, policy: String },
    Report { record: Arc<Record>, node: Arc<Node>, status: ManagedNodeStatus, changes_at: Option<Timestamp> },
    Forget(Arc<Record>),
}

impl State {
    fn next_step(&self, name: &Text, clock: Clock) -> Step {
        let (fleet, record) = (&self.world.fleet, self.world.records.get(&Key::cluster(name)).cloned());
        if fleet.unreadable_node(name).is_some() || record.as_ref().is_some_and(|record| record.header.terminating) {
            return Step::Nothing;
        }
        let host = fleet.host(name).filter(|host| record.as_ref().is_none_or(|record| is_about(record, host.node)));
        let Some(host) = host else { return record.map_or(Step::Nothing, Step::Forget) };
        match (self.pools.adopt(host.node, record.as_deref().and_then(policy_of)), record) {
            (Adoption::Undecided, _) | (Adoption::None, None) => Step::Nothing,
            (Adoption::None, Some(record)) => Step::Forget(record),
            (Adoption::By(claim), None) => Step::Adopt { node: Arc::clone(host.node), policy: claim.policy.into() },
            (Adoption::By(claim), Some(record)) if policy_of(&record) != Some(claim.policy) => {
                Step::Transfer { record, policy: claim.policy.into() }
            }
            (Adoption::By(claim), Some(record)) => self.report(host, &claim, record, clock),
        }
    }

    fn report(&self, host: Host<'_>, claim: &PolicyMatch<'_>, record: Arc<Record>, clock: Clock) -> Step {
        let policy = self.world.policies.get(&Key::cluster(claim.policy));
        let newcomers_after = policy.and_then(|policy| policy.status.ledger.newcomers_after);
        let (previous, generation) = (&record.status, record.header.generation);
        let assessment = NodeContext { host, claim, previous, generation, newcomers_after, clock }.assess();
        let mut status = assessment.status;
        let verdict = self.outlook.as_ref().and_then(|outlook| outlook.verdict(&host.node.name));
        // For a node that is due and not yet in the plan, the next plan brings us back here.
        if let Some(obstacles) =
            status.due.map_or(Some(&assessment.obstacles), |_| verdict.map(|verdict| &verdict.blocked_by))
        {
            status.blocked_by = CurrentBlocker::dated(obstacles, &previous.blocked_by, clock.now);
        }
        Step::Report { node: Arc::clone(host.node), status, changes_at: assessment.changes_at, record }
    }

    /// How the node should be marked, if it is not so already.
    fn remarking(&self, name: &Text) -> Option<Marking> {
        let (node, outlook) = (self.world.fleet.host(name)?.node, self.outlook.as_ref()?);
        let verdict = outlook.verdict(name);
        let marking = if verdict.is_some_and(|verdict| verdict.is_waiting) { Marking::Due } else { Marking::None };
        let marking = outlook.surges.markings.get(name).copied().unwrap_or(marking);
        let is_about_to_go = outlook.is_going(name) || verdict.is_some_and(|verdict| verdict.starts);
        (!is_about_to_go && !marking.is_on(node)).then_some(marking)
    }

    /// Marks of a disruption are never lifted on the word of a cache.
    fn may_be_going(&self, name: &Text) -> bool {
        let is_marked =
            self.world.fleet.host(name).is_some_and(|host| Marking::trace_on(host.node) == Marking::Disrupted);
        is_marked || self.world.is_going(name)
    }
}

impl Controller {
    pub(crate) async fn reconcile_node(&self, name: &Text) -> Result<Next, Error> {
        let may_be_going = {
            let state = self.state.lock();
            // We cannot know what has been done to such a node, so we leave it and its ManagedNode as they are.
            if state.world.records.get(&Key::cluster(name)).is_some_and(|record| record.status_error.is_some()) {
                return Ok(Next::OnChange);
            }
            state.may_be_going(name)
        };
        if may_be_going && let Some(next) = self.fly(name).await? {
            return Ok(next);
        }
        let (step, marking) = {
            let state = self.state.lock();
            (state.next_step(name, self.clock()), state.remarking(name))
        };
        // A ManagedNode that was deleted in mid-drain is made again, and then takes up its slot.
        let marking = marking.filter(|_| !matches!(step, Step::Adopt { .. }));
        // First, so that a Node that cannot be patched still has its status.
        let next = self.take(step).await;
        if let Some(marking) = marking
            && let Some(live) = LiveNode::read(&self.shell.cluster, name).await?
            && (may_be_going || Marking::trace_on(&live.node) < Marking::Disrupted)
        {
            live.mark(&self.shell.writer, marking).await?;
        }
        next
    }

    async fn take(&self, step: Step) -> Result<Next, Error> {
        let writer = &self.shell.writer;
        match step {
            Step::Nothing => {}
            Step::Adopt { node, policy } => {
                let mut record = ManagedNode::new(&node.name, ManagedNodeSpec { node_uid: node.uid.to_string() });
                record.metadata.labels = Some([(marks::POLICY.into(), policy)].into());
                writer.create(&Record::kind(), "", &record).await?;
            }
            Step::Transfer { record, policy } => {
                let patch = json!({"metadata": {"labels": {marks::POLICY: policy}}});
                writer.patch(&Record::kind(), record.header.seen(), patch).await?;
            }
            Step::Report { record, node, mut status, changes_at } => {
                let looks_again_at;
                (status.gate, looks_again_at) = self.gate_run(&record, &node).await;
                writer.set_status(&record, &status).await?;
                self.announce(&node, &record.status, &status);
                self.announce_stuck(&node, &record.status.blocked_by, &status.blocked_by).await;
                return Ok(Next::at(changes_at.into_iter().chain(looks_again_at).min()));
            }
            // Our caches are behind, and their feeds will bring us back here.
            Step::Forget(record) if self.is_still_adopted(&record).await? => {
                return Ok(Next::After(Duration::from_secs(5)));
            }
            Step::Forget(record) => writer.delete(&Record::kind(), record.header.seen()).await?,
        }
        Ok(Next::OnChange)
    }

    /// Asks the API server itself: a ManagedNode holds history that could not be had back.
    async fn is_still_adopted(&self, record: &Record) -> Result<bool, Error> {
        let cluster = &self.shell.cluster;
        let Some(name) = policy_of(record) else { return Ok(false) };
        let Some(LiveNode { node, .. }) = LiveNode::read(cluster, &record.header.key.name).await? else {
            return Ok(false);
        };
        let mut pools = PolicySet::default();
        live::get::<Policy>(cluster, name).await?.inspect(|policy| pools.add_policy(name, policy.spec.as_ref()));
        Ok(is_about(record, &node) && !matches!(pools.adopt(&node, Some(name)), Adoption::None))
    }

    fn announce(&self, node: &Node, old: &ManagedNodeStatus, new: &ManagedNodeStatus) {
        let tell = |reason: String, note| self.tell_node(&node.name, &node.uid, Severity::Normal, &reason, note);
        if let Some(cause) = new.cause().filter(|cause| old.cause().is_none_or(|before| before.reason != cause.reason))
        {
            tell(cause.reason.to_string(), format!("Due to be retired: {}", cause.message));
        }
    }

    pub(crate) fn tell_node(&self, name: &str, uid: &str, severity: Severity, reason: &str, note: String) {
        let (kind, key) = (wire::Node::kind(), Key::cluster(name));
        self.shell.events.publish(Event { kind, key, uid: uid.into(), severity, reason: reason.into(), note });
    }
}

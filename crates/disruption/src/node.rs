//! Keeps one node's ManagedNode true.

use std::{sync::Arc, time::Duration};

use nodekeep_api::{
    Condition, ConditionType, DisruptionPolicy, DueReason, ManagedNode, ManagedNodeSpec, ManagedNodeStatus, marks,
};
use nodekeep_client::{Custom, Error, Event, Kind, Next, Severity, Wire};
use nodekeep_fleet::{Key, Node, Text, wire};
use nodekeep_policy::disruption::{Adoption, Assessment, Clock, Pools};
use serde_json::json;

use crate::{
    controller::Controller,
    world::{self, Record, World, is_about, policy_of},
};

/// The next write. Each comes back through the feed, which brings on the one after.
enum Step {
    Nothing,
    Adopt { node: Arc<Node>, policy: String },
    Transfer { record: Arc<Record>, policy: String },
    Report { record: Arc<Record>, node: Arc<Node>, assessment: Assessment },
    Forget(Arc<Record>),
}

fn next_step(world: &World, name: &Text, clock: Clock) -> Step {
    let record = world.records.get(&Key::cluster(name)).cloned();
    if world.fleet.unreadable_node(name).is_some() || record.as_ref().is_some_and(|record| record.header.terminating) {
        return Step::Nothing;
    }
    let host = world.fleet.host(name).filter(|host| record.as_ref().is_none_or(|record| is_about(record, host.node)));
    let Some(host) = host else { return record.map_or(Step::Nothing, Step::Forget) };
    let node = Arc::clone(host.node);
    match (world.pools.adopt(&node, record.as_deref().and_then(policy_of)), record) {
        (Adoption::Undecided, _) | (Adoption::None, None) => Step::Nothing,
        (Adoption::None, Some(record)) => Step::Forget(record),
        (Adoption::By(claim), None) => Step::Adopt { node, policy: claim.policy.into() },
        (Adoption::By(claim), Some(record)) if policy_of(&record) != Some(claim.policy) => {
            Step::Transfer { record, policy: claim.policy.into() }
        }
        (Adoption::By(claim), Some(record)) => {
            Step::Report { assessment: world::assess(host, &claim, Some(&record), clock), record, node }
        }
    }
}

impl Controller {
    pub(crate) async fn reconcile_node(&self, name: &Text) -> Result<Next, Error> {
        let step = next_step(&self.world.lock(), name, self.clock());
        let writer = &self.shell.writer;
        match step {
            Step::Nothing => {}
            Step::Adopt { node, policy } => {
                let mut record = ManagedNode::new(name, ManagedNodeSpec { node_uid: node.uid.to_string() });
                record.metadata.labels = Some([(marks::POLICY.into(), policy)].into());
                writer.create(&Record::kind(), "", &record).await?;
            }
            Step::Transfer { record, policy } => {
                writer
                    .patch(
                        &Record::kind(),
                        record.header.seen(),
                        json!({"metadata": {"labels": {marks::POLICY: policy}}}),
                    )
                    .await?;
            }
            Step::Report { record, node, assessment } => {
                writer.set_status(&record, &assessment.status).await?;
                let before = cause(&record.status).map(|cause| cause.reason);
                if let Some(cause) = cause(&assessment.status).filter(|cause| Some(cause.reason) != before) {
                    self.announce(&node, cause);
                }
                return Ok(Next::at(assessment.changes_at));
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
        let Some(node) = cluster.get::<wire::Node>(&wire::Node::kind(), record.header.key.borrowed()).await? else {
            return Ok(false);
        };
        let node = node.into_record().map_err(Error::Malformed)?;
        let policy: Option<Custom<DisruptionPolicy>> =
            cluster.get(&Kind::of::<DisruptionPolicy>(), Key::cluster(name).borrowed()).await?;
        let mut pools = Pools::default();
        policy.inspect(|policy| pools.add_policy(name, policy.spec.as_ref()));
        Ok(is_about(record, &node) && !matches!(pools.adopt(&node, Some(name)), Adoption::None))
    }

    fn announce(&self, node: &Node, cause: &Condition) {
        self.shell.events.publish(Event {
            kind: wire::Node::kind(),
            key: Key::cluster(&node.name),
            uid: node.uid.clone(),
            severity: Severity::Normal,
            reason: cause.reason.to_string(),
            note: format!("Due to be retired: {}", cause.message),
        });
    }
}

/// The condition that makes the node due.
fn cause(status: &ManagedNodeStatus) -> Option<&Condition> {
    status.conditions.get(match status.due? {
        DueReason::Expired => ConditionType::Expired,
        DueReason::Drifted => ConditionType::Drifted,
        DueReason::Empty => ConditionType::Empty,
    })
}

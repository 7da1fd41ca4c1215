//! Deletes one piece of garbage, once a live read agrees with the cache.

use jiff::Timestamp;
use nodekeep_client::{Error, Event, Feed, Seen, Severity, Source, Wire};
use nodekeep_fleet::{Entry, Heartbeat, Key, KeyRef, Phase, Update, wire};
use nodekeep_policy::garbage::{DeleteKind, Finding, GcSnapshot, Manner, NODE_LEASES, Rule};
use serde_json::json;

use super::{Collector, StoredBudget};
use crate::state::Cache;

/// The object of a finding, as it was read live.
struct Target {
    metadata: wire::Meta,
    is_unfinished_pod: bool,
}

impl Collector {
    pub(super) async fn delete(&self, finding: &Finding, stored: &mut StoredBudget) -> Result<(), Error> {
        let (mut live, is_node) = (Cache::default(), finding.rule == Rule::DeadNode);
        let target = if is_node {
            self.read_node(&finding.key, &mut live).await?
        } else {
            self.read_pod(&finding.key, &mut live).await?
        };
        let snapshot = GcSnapshot {
            config: &self.config,
            fleet: &live.fleet,
            heartbeats: Some(&live.heartbeats),
            jobs: Some(&live.jobs),
            ledger: &self.ledger,
            doubt: None,
            now: Timestamp::now(),
        };
        if !snapshot.confirms(finding, &self.history) {
            return Err(Error::Outdated(finding.key.to_string()));
        }

        let unspent = stored.budget.clone();
        stored.write(&self.shell, unspent.with_delete(DeleteKind::of(finding.rule), Timestamp::now())).await?;
        let (kind, uid) = (if is_node { wire::Node::kind() } else { wire::Pod::kind() }, target.metadata.uid.clone());
        let Target { metadata, is_unfinished_pod } = &target;
        let must_fail = *is_unfinished_pod && finding.manner == Manner::Forced;
        let failed = if must_fail { self.mark_failed(finding, metadata).await } else { Ok(()) };
        // A pod that has been failed counts, even if its delete is then refused.
        let is_harmed = must_fail && failed.is_ok();
        let outcome = match (failed, finding.manner) {
            (Err(error), _) => Err(error),
            (Ok(()), Manner::Graceful) => self.shell.writer.delete(&kind, seen(metadata)).await,
            (Ok(()), Manner::Forced) if must_fail => self.force_delete_failed(metadata).await,
            (Ok(()), Manner::Forced) => self.shell.writer.delete_without_grace(&kind, seen(metadata)).await,
        };
        match &outcome {
            Ok(()) => {
                self.deleted.with_label_values(&[finding.rule.to_string()]).inc();
                self.shell.events.publish(Event {
                    kind,
                    key: finding.key.clone(),
                    uid: uid.into(),
                    severity: Severity::Normal,
                    reason: "GarbageCollected".into(),
                    note: format!("Deleted as {}: {}, since {}", finding.rule, finding.message, finding.since),
                });
            }
            Err(error) if error.has_changed_nothing() && !is_harmed => stored.write(&self.shell, unspent).await?,
            Err(_) => {}
        }
        outcome
    }

    /// A Job counts a pod only once it has a last phase, which no kubelet will write for this one.
    async fn mark_failed(&self, finding: &Finding, pod: &wire::Meta) -> Result<(), Error> {
        self.shell.writer.check_doubt()?;
        // With this reason, a Job's failure policy can tell that the pod was not at fault.
        let condition = json!({
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "DeletionByPodGC",
            "message": format!("nodekeep: {}", finding.message),
            "lastTransitionTime": wire::Time::from(Timestamp::now()),
        });
        let status = json!({"status": {"phase": Phase::Failed, "conditions": [condition]}});
        self.shell.writer.patch_status(&wire::Pod::kind(), seen(pod), status).await
    }

    /// Failing the pod has given it a new version.
    async fn force_delete_failed(&self, pod: &wire::Meta) -> Result<(), Error> {
        let kind = wire::Pod::kind();
        match self.shell.cluster.header(&kind, pod.key()).await?.filter(|failed| *failed.uid == pod.uid) {
            Some(failed) => self.shell.writer.delete_without_grace(&kind, failed.seen()).await,
            None => Ok(()),
        }
    }

    async fn read_node(&self, key: &Key, live: &mut Cache) -> Result<Target, Error> {
        let node: wire::Node = self.get(key.borrowed()).await?.ok_or_else(|| Error::Outdated(key.to_string()))?;
        let target = Target { metadata: node.metadata.clone(), is_unfinished_pod: false };
        add(live, node)?;
        let (pods, unreadable) = Feed::<wire::Pod>::new(&self.shell.cluster).on_node(&key.name).list_live().await?;
        for update in pods.into_iter().map(Update::Put).chain(unreadable.into_iter().map(Update::SetAside)) {
            live.fleet.update_pods(update, |_| ());
        }
        // Last, so that the least time passes between this read and the delete.
        let lease = Key::new(NODE_LEASES, &key.name);
        let current = self.get::<wire::Lease>(lease.borrowed()).await?.map(Entry::<Heartbeat>::from);
        let known = self.inventory.cache.read().heartbeats.get(&lease).map(|known| known.facts.clone());
        if current.map(|current| current.facts.version).as_ref() != known.as_ref().map(|known| &known.version) {
            return Err(Error::Outdated(format!("Lease {lease}")));
        }
        if let Some(facts) = known {
            live.heartbeats.update(Update::Put(Entry { key: lease, facts }), |_, _| ());
        }
        Ok(target)
    }

    async fn read_pod(&self, key: &Key, live: &mut Cache) -> Result<Target, Error> {
        let pod: wire::Pod = self.get(key.borrowed()).await?.ok_or_else(|| Error::Outdated(key.to_string()))?;
        let is_unfinished_pod = !Phase::from_wire(&pod.status.phase).is_finished();
        let target = Target { metadata: pod.metadata.clone(), is_unfinished_pod };
        add(live, pod)?;
        let pod = live.fleet.pod(key.borrowed());
        let (node, job) = (pod.and_then(|pod| pod.node.clone()), pod.and_then(|pod| pod.job()));
        if let Some(name) = job.filter(|_| self.inventory.health.is_synced(&wire::Job::kind().name))
            && let Some(job) = self.get::<wire::Job>(KeyRef { namespace: &key.namespace, name }).await?
        {
            live.jobs.update(Update::Put(job.into()), |_, _| ());
        }
        if let Some(name) = &node
            && let Some(node) = self.get::<wire::Node>(KeyRef { namespace: "", name }).await?
        {
            add(live, node)?;
        }
        Ok(target)
    }

    async fn get<W: Wire>(&self, key: KeyRef<'_>) -> Result<Option<W>, Error> {
        self.shell.cluster.get(&W::kind(), key).await
    }
}

fn add<S: Source>(live: &mut Cache, object: S) -> Result<(), Error> {
    S::apply(&mut live.fleet, Update::Put(object.into_record().map_err(Error::Malformed)?));
    Ok(())
}

fn seen(metadata: &wire::Meta) -> Seen<'_> {
    Seen { key: metadata.key(), uid: &metadata.uid, version: &metadata.resource_version }
}

//! Deletes one garbage node or pod, after an uncached read has confirmed the finding.

use jiff::Timestamp;
use nodekeep_client::{Error, Event, Feed, Kind, Preconditions, Severity, Source, Wire};
use nodekeep_fleet::{Entry, Heartbeat, Key, KeyRef, Phase, Update, wire};
use nodekeep_policy::garbage::{DeleteKind, Finding, GcSnapshot, Manner, NODE_LEASES, Rule};
use serde_json::json;

use super::{Collector, StoredBudget};
use crate::state::Cache;

/// The object to delete, as the uncached read returned it.
struct Target {
    kind: Kind,
    metadata: wire::Meta,
    is_unfinished_pod: bool,
}

impl Collector {
    /// Deletes the object of `finding`. The delete is charged to the budget first, and refunded if it changed nothing.
    pub(super) async fn delete(&self, finding: &Finding, stored: &mut StoredBudget) -> Result<(), Error> {
        let target = self.confirm(finding).await?;

        let uncharged = stored.budget.clone();
        stored.write(&self.context, uncharged.with_delete(DeleteKind::of(finding.rule), Timestamp::now())).await?;

        let Target { kind, metadata, is_unfinished_pod } = &target;
        let first_write = match finding.manner {
            Manner::Graceful => self.context.writer.delete(kind, preconditions(metadata)).await,
            Manner::Forced if *is_unfinished_pod => self.mark_failed(finding, metadata).await,
            Manner::Forced => self.context.writer.delete_without_grace(kind, preconditions(metadata)).await,
        };
        if let Err(error) = first_write {
            if error.has_changed_nothing() {
                stored.write(&self.context, uncharged).await?;
            }
            return Err(error);
        }
        if finding.manner == Manner::Forced && *is_unfinished_pod {
            // The pod has been marked Failed, so it stays charged to the budget even if this delete is refused.
            self.force_delete_failed(metadata).await?;
        }
        self.record_delete(finding, target);
        Ok(())
    }

    /// Reads the object and the inputs of its guards from the API server, and checks that it may still be deleted.
    async fn confirm(&self, finding: &Finding) -> Result<Target, Error> {
        let mut live = Cache::default();
        let target = if finding.rule == Rule::DeadNode {
            self.read_node(&finding.key, &mut live).await?
        } else {
            self.read_pod(&finding.key, &mut live).await?
        };
        let snapshot = GcSnapshot {
            config: &self.config,
            fleet: &live.fleet,
            heartbeats: Some(&live.heartbeats),
            jobs: Some(&live.jobs),
            ledger: &self.tasks,
            doubt: None,
            now: Timestamp::now(),
        };
        if !snapshot.confirms(finding, &self.history) {
            return Err(Error::Outdated(finding.key.to_string()));
        }
        Ok(target)
    }

    fn record_delete(&self, finding: &Finding, target: Target) {
        let Finding { rule, key, message, since, .. } = finding;
        self.deleted.with_label_values(&[rule.to_string()]).inc();
        self.context.events.publish(Event {
            kind: target.kind,
            key: key.clone(),
            uid: target.metadata.uid.into(),
            severity: Severity::Normal,
            reason: "GarbageCollected".into(),
            note: format!("The object was deleted because it had matched the rule {rule} since {since}: {message}"),
        });
    }

    /// Sets the pod's phase to Failed. A Job counts a pod only once it has finished, and no kubelet will report that.
    async fn mark_failed(&self, finding: &Finding, pod: &wire::Meta) -> Result<(), Error> {
        self.context.writer.check_doubt()?;
        // This condition lets a Job's pod failure policy see that the pod did not cause its own failure.
        let condition = json!({
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "DeletionByPodGC",
            "message": format!("nodekeep: {}", finding.message),
            "lastTransitionTime": wire::Time::from(Timestamp::now()),
        });
        let status = json!({"status": {"phase": Phase::Failed, "conditions": [condition]}});
        self.context.writer.patch_status(&wire::Pod::kind(), preconditions(pod), status).await
    }

    /// Deletes a pod that was just marked Failed. It reads the pod again, because that changed its resourceVersion.
    async fn force_delete_failed(&self, pod: &wire::Meta) -> Result<(), Error> {
        let kind = wire::Pod::kind();
        match self.context.cluster.header(&kind, pod.key()).await? {
            Some(current) if *current.uid == pod.uid => {
                self.context.writer.delete_without_grace(&kind, current.seen()).await
            }
            // The pod is gone, or a new pod has taken its name.
            _ => Ok(()),
        }
    }

    /// Reads a node, its pods and its Lease into `live`.
    async fn read_node(&self, key: &Key, live: &mut Cache) -> Result<Target, Error> {
        let node: wire::Node = self.get(key.borrowed()).await?.ok_or_else(|| Error::Outdated(key.to_string()))?;
        let target = Target { kind: wire::Node::kind(), metadata: node.metadata.clone(), is_unfinished_pod: false };
        add(live, node)?;
        let (pods, unreadable) = Feed::<wire::Pod>::new(&self.context.cluster).on_node(&key.name).list_live().await?;
        for update in pods.into_iter().map(Update::Put).chain(unreadable.into_iter().map(Update::SetAside)) {
            live.fleet.update_pods(update, |_| ());
        }
        // The Lease is read last, so that the kubelet has the least time to renew it unnoticed before the delete.
        self.read_lease(&key.name, live).await?;
        Ok(target)
    }

    /// Fails if the node's Lease differs from the cached one. Otherwise it copies the cached Lease into `live`, because
    /// only the cache knows when the inventory last saw it change.
    async fn read_lease(&self, node: &str, live: &mut Cache) -> Result<(), Error> {
        let key = Key::new(NODE_LEASES, node);
        let current = self.get::<wire::Lease>(key.borrowed()).await?.map(Entry::<Heartbeat>::from);
        let cached = self.inventory.cache.read().heartbeats.get(&key).map(|cached| cached.facts.clone());
        let current_version = current.as_ref().map(|current| &current.facts.version);
        let cached_version = cached.as_ref().map(|cached| &cached.version);
        if current_version != cached_version {
            return Err(Error::Outdated(format!("Lease {key}")));
        }
        if let Some(facts) = cached {
            live.heartbeats.update(Update::Put(Entry { key, facts }), |_, _| ());
        }
        Ok(())
    }

    /// Reads a pod, its Job and its node into `live`.
    async fn read_pod(&self, key: &Key, live: &mut Cache) -> Result<Target, Error> {
        let pod: wire::Pod = self.get(key.borrowed()).await?.ok_or_else(|| Error::Outdated(key.to_string()))?;
        let is_unfinished_pod = !Phase::from_wire(&pod.status.phase).is_finished();
        let target = Target { kind: wire::Pod::kind(), metadata: pod.metadata.clone(), is_unfinished_pod };
        add(live, pod)?;
        let pod = live.fleet.pod(key.borrowed());
        let node = pod.and_then(|pod| pod.node.clone());
        if let Some(name) = pod.and_then(|pod| pod.job())
            && self.inventory.health.is_synced(&wire::Job::kind().name)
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
        self.context.cluster.get(&W::kind(), key).await
    }
}

fn add<S: Source>(live: &mut Cache, object: S) -> Result<(), Error> {
    S::apply(&mut live.fleet, Update::Put(object.into_record().map_err(Error::Malformed)?));
    Ok(())
}

fn preconditions(metadata: &wire::Meta) -> Preconditions<'_> {
    Preconditions { key: metadata.key(), uid: &metadata.uid, version: &metadata.resource_version }
}

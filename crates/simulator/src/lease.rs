//! A node's Lease: its heartbeat, and the proof that nobody else runs it.
//!
//! A kubelet and we both hold it under the node's name. So each renewal of ours also writes its time into an
//! annotation, and a `renewTime` that differs from it is someone else's.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1 as coordination, apimachinery::pkg::apis::meta::v1::MicroTime};
use nodekeep_api::marks;
use nodekeep_client::{Error, Kind, Next, Seen};
use nodekeep_fleet::{Key, Keyed, Text, Update, wire::Meta};
use serde::Deserialize;
use serde_json::json;

use crate::{controller::Controller, node::Node, timing::next_renewal};

pub(crate) const NAMESPACE: &str = "kube-node-lease";
/// The kubelet's.
const DURATION_SECONDS: u64 = 40;

pub(crate) fn lease_key(node: &str) -> Key {
    Key::new(NAMESPACE, node)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Wire {
    metadata: Meta,
    spec: WireSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireSpec {
    renew_time: Option<Timestamp>,
    lease_duration_seconds: Option<u64>,
}

#[derive(PartialEq)]
pub(crate) struct Lease {
    pub(crate) key: Key,
    uid: Box<str>,
    version: Box<str>,
    pub(crate) is_ours: bool,
    renewed: Timestamp,
    duration: Duration,
    /// Another's Lease is judged by when we saw it change, and not by its holder's clock.
    seen: Instant,
}

impl nodekeep_client::Wire for Wire {
    type Record = Lease;
    nodekeep_client::json_kind!(Kind::of::<coordination::Lease>());

    fn into_record(self) -> Result<Lease, String> {
        Ok(self.into())
    }
}

impl From<Wire> for Lease {
    fn from(Wire { metadata, spec }: Wire) -> Self {
        let ours = metadata.annotation(marks::SIMULATED_RENEWAL).and_then(|time| time.parse().ok());
        Self {
            key: metadata.key().into(),
            uid: metadata.uid.into(),
            version: metadata.resource_version.into(),
            is_ours: ours.is_some() && ours == spec.renew_time,
            renewed: spec.renew_time.unwrap_or_default(),
            duration: Duration::from_secs(spec.lease_duration_seconds.unwrap_or(DURATION_SECONDS)),
            seen: Instant::now(),
        }
    }
}

impl Keyed for Lease {
    fn key(&self) -> &Key {
        &self.key
    }
}

impl Lease {
    /// Whether `other` is this version again, or one of our own renewals that this has overtaken.
    pub(crate) fn supersedes(&self, other: &Self) -> bool {
        let number = |lease: &Self| lease.version.parse::<u64>().ok();
        self.uid == other.uid && (self.version == other.version || (other.is_ours && number(other) < number(self)))
    }

    /// For how much longer someone else counts as renewing it.
    pub(crate) fn held_by_another_for(&self) -> Option<Duration> {
        self.duration.checked_sub(self.seen.elapsed()).filter(|_| !self.is_ours)
    }
}

impl Controller {
    pub(crate) async fn reconcile_lease(&self, name: &Text) -> Result<Next, Error> {
        let (node, lease) = {
            let state = self.state.lock();
            (state.reachable_node(name).cloned(), state.leases.get(&lease_key(name)).cloned())
        };
        let Some(node) = node else { return Ok(Next::OnChange) };
        let (now, period) = (Timestamp::now(), self.flags.heartbeat_interval);
        if let Some(lease) = &lease {
            if let Some(wait) = lease.held_by_another_for() {
                return Ok(Next::After(wait));
            }
            // If our clock has been put back, a renewal in the future must not silence the node.
            let due = next_renewal(name, lease.renewed, period);
            if lease.is_ours && (lease.renewed..due).contains(&now) {
                return Ok(Next::at(Some(due)));
            }
        }
        match self.renew(&node, lease.as_deref(), now).await {
            Ok(renewed) => self.lease_changed(Update::Put(renewed.into())),
            // What we hold is wrong, and after a restore of etcd it would pass for newer than the truth.
            Err(error) if error.is_stale() => {
                let key = lease_key(name);
                let live: Option<Wire> =
                    self.shell.cluster.get(&Kind::of::<coordination::Lease>(), key.borrowed()).await?;
                self.state.lock().leases.update(Update::Remove(key.borrowed()), |_, _| ());
                live.into_iter().for_each(|live| self.lease_changed(Update::Put(live.into())));
                return Err(error);
            }
            Err(error) => return Err(error),
        }
        Ok(Next::at(Some(next_renewal(name, now, period))))
    }

    async fn renew(&self, node: &Node, lease: Option<&Lease>, now: Timestamp) -> Result<Wire, Error> {
        let (kind, now) = (<Wire as nodekeep_client::Wire>::kind(), MicroTime(now));
        let annotations = json!({marks::SIMULATED_RENEWAL: now});
        let spec = json!({"holderIdentity": node.name, "leaseDurationSeconds": DURATION_SECONDS, "renewTime": now});
        let reply = match lease {
            Some(lease) => {
                let seen = Seen { key: lease.key.borrowed(), uid: &lease.uid, version: &lease.version };
                self.shell
                    .writer
                    .patch(&kind, seen, json!({"metadata": {"annotations": annotations}, "spec": spec}))
                    .await?
            }
            None => {
                let owner = json!({"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid});
                let metadata = json!({"name": node.name, "annotations": annotations, "ownerReferences": [owner]});
                self.shell.writer.create(&kind, NAMESPACE, &json!({"metadata": metadata, "spec": spec})).await?
            }
        };
        reply.read()
    }
}

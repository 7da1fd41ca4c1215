//! Renews the Leases of simulated nodes. A Lease is the node's heartbeat, and also shows whether a real kubelet runs
//! the node.
//!
//! A kubelet and the simulator both write the node's name as the holder, so the holder does not tell them apart.
//! Instead, the simulator copies the time of each of its renewals into an annotation. If `renewTime` differs from that
//! annotation, something else renewed the Lease.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1 as coordination, apimachinery::pkg::apis::meta::v1::MicroTime};
use nodekeep_api::marks;
use nodekeep_client::{Error, Kind, Next, Preconditions};
use nodekeep_fleet::{Key, Keyed, Text, Update, wire::Meta};
use serde::Deserialize;
use serde_json::json;

use crate::{controller::Controller, node::Node, timing::next_renewal};

pub(crate) const NAMESPACE: &str = "kube-node-lease";
/// The duration of a Lease, which is the same as the kubelet's default.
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
    /// Whether the simulator made the last renewal.
    pub(crate) is_ours: bool,
    renewed: Timestamp,
    duration: Duration,
    /// When the simulator saw this version. Another holder's Lease expires relative to this time, because that holder's
    /// clock may be wrong.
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
    /// Whether `other` can be ignored, because it is this same version or an older renewal by the simulator.
    pub(crate) fn supersedes(&self, other: &Self) -> bool {
        let number = |lease: &Self| lease.version.parse::<u64>().ok();
        self.uid == other.uid && (self.version == other.version || (other.is_ours && number(other) < number(self)))
    }

    /// Returns how much longer another holder's Lease is valid, or `None` if it has expired or is the simulator's own.
    pub(crate) fn held_by_another_for(&self) -> Option<Duration> {
        if self.is_ours {
            return None;
        }
        self.duration.checked_sub(self.seen.elapsed())
    }
}

impl Controller {
    pub(crate) async fn reconcile_lease(&self, name: &Text) -> Result<Next, Error> {
        let Some(node) = self.state.lock().reachable_node(name).cloned() else { return Ok(Next::OnChange) };
        let lease = self.state.lock().leases.get(&lease_key(name)).cloned();
        let now = Timestamp::now();
        let period = self.flags.heartbeat_interval;
        if let Some(lease) = &lease {
            if let Some(wait) = lease.held_by_another_for() {
                return Ok(Next::After(wait));
            }
            // If the clock has been set back, the last renewal lies in the future. The Lease is then renewed at once.
            let due = next_renewal(name, lease.renewed, period);
            if lease.is_ours && (lease.renewed..due).contains(&now) {
                return Ok(Next::at(Some(due)));
            }
        }
        match self.renew(&node, lease.as_deref(), now).await {
            Ok(renewed) => self.lease_changed(Update::Put(renewed.into())),
            // The cached Lease is out of date. It is removed before the live one is stored, because after a restore of
            // etcd it would have the higher resourceVersion and be kept.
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
        let kind = <Wire as nodekeep_client::Wire>::kind();
        let now = MicroTime(now);
        let annotations = json!({marks::SIMULATED_RENEWAL: now});
        let spec = json!({"holderIdentity": node.name, "leaseDurationSeconds": DURATION_SECONDS, "renewTime": now});
        let reply = match lease {
            Some(lease) => {
                let seen = Preconditions { key: lease.key.borrowed(), uid: &lease.uid, version: &lease.version };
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

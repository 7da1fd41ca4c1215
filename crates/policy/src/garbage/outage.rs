//! The outage guard. When most nodes of a zone or of the cluster are unready, the likely cause is a network or power
//! failure that they will recover from, so their garbage is not deleted.
//!
//! A zone's outage blocks only the nodes and pods in that zone. The cluster's outage blocks every delete.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use nodekeep_api::Duration;
use nodekeep_fleet::{Fleet, Text};

use super::{Finding, GcSnapshot, Guard, GuardCode, Rule};

/// The share of unready nodes that counts as an outage. It is kube-controller-manager's `--unhealthy-zone-threshold`.
const UNREADY_PERCENT: usize = 55;

/// The label that Kubernetes can copy from a node to the pods that are bound to it.
const POD_ZONE_LABEL: &str = "topology.kubernetes.io/zone";

/// The nodes that an outage covers. The cluster sorts before the zones.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Cluster,
    Zone(String),
}

#[derive(Clone, Copy, Default)]
struct NodeCount {
    unready: usize,
    total: usize,
}

/// The outages of the latest sweep, and those that ended recently.
#[derive(Default)]
pub(super) struct Outages {
    ongoing: BTreeMap<Scope, NodeCount>,
    /// The last sweep that saw each outage. An entry is kept until its nodes have had their time to recover.
    last_seen: BTreeMap<Scope, Timestamp>,
}

/// The zone of a finding's object.
enum Location<'a> {
    Zone(&'a str),
    /// The node has no zone, or the pod has no node. Only an outage of the cluster applies.
    NoZone,
    /// The pod is bound to a node that cannot be decoded, so it may be in any zone.
    UnreadableNode(&'a Text),
}

impl Outages {
    /// Replaces the ongoing outages with those of `fleet`, which must hold every node of the cluster.
    pub(super) fn update(&mut self, fleet: &Fleet, recovery_time: Duration, now: Timestamp) {
        let mut cluster = NodeCount::default();
        let mut zones = BTreeMap::<&str, NodeCount>::new();
        for host in fleet.hosts() {
            cluster.add(host.node.ready);
            if let Some(zone) = host.node.zone() {
                zones.entry(zone).or_default().add(host.node.ready);
            }
        }

        self.ongoing.clear();
        if cluster.is_outage() {
            self.ongoing.insert(Scope::Cluster, cluster);
        }
        for (zone, count) in zones {
            if count.is_outage() {
                self.ongoing.insert(Scope::Zone(zone.into()), count);
            }
        }

        self.last_seen.retain(|_, seen| now < recovery_time.after(*seen));
        self.last_seen.extend(self.ongoing.keys().map(|scope| (scope.clone(), now)));
    }

    /// The guard for a finding that an outage blocks. The object's zone is read from `snapshot`.
    pub(super) fn guard(&self, snapshot: &GcSnapshot<'_>, finding: &Finding) -> Option<Guard> {
        if self.last_seen.is_empty() {
            return None;
        }
        let mut scopes = vec![Scope::Cluster];
        match locate(snapshot.fleet, finding) {
            Location::Zone(zone) => scopes.push(Scope::Zone(zone.into())),
            Location::NoZone => {}
            Location::UnreadableNode(node) => {
                let (scope, count) = self.ongoing.first_key_value()?;
                let why =
                    format!("{}, and the pod's node {node} cannot be read to find its zone", count.describe(scope));
                return Some(GuardCode::Outage.because(why));
            }
        }

        for scope in &scopes {
            if let Some(count) = self.ongoing.get(scope) {
                let why = format!(
                    "{}, so no garbage in {scope} is deleted: repair those nodes, or delete the ones that are gone",
                    count.describe(scope)
                );
                return Some(GuardCode::Outage.because(why));
            }
        }
        if finding.rule == Rule::DeadNode { self.recovery_guard(snapshot, &scopes) } else { None }
    }

    /// Machines do not all boot at once, so an unready node gets a whole `deadNode.after` from the end of an outage.
    fn recovery_guard(&self, snapshot: &GcSnapshot<'_>, scopes: &[Scope]) -> Option<Guard> {
        let ended = scopes.iter().filter_map(|scope| self.last_seen.get_key_value(scope));
        let (scope, last_seen) = ended.max_by_key(|(_, seen)| **seen)?;
        let until = snapshot.config.after(Rule::DeadNode).after(*last_seen);
        if until <= snapshot.now {
            return None;
        }
        let why = format!("an outage in {scope} has ended, and the node has until {until:.0} to become Ready");
        Some(GuardCode::Outage.because(why))
    }
}

fn locate<'a>(fleet: &'a Fleet, finding: &'a Finding) -> Location<'a> {
    let host = match &finding.node {
        _ if finding.rule == Rule::DeadNode => fleet.host(&Text::from(&*finding.key.name)),
        Some(node) if fleet.unreadable_node(node).is_some() => return Location::UnreadableNode(node),
        Some(node) => fleet.host(node),
        None => return Location::NoZone,
    };
    let zone = match host {
        Some(host) => host.node.zone(),
        // The node of an orphaned pod is gone, so only the pod's own label can say where it ran.
        None => fleet.pod(finding.key.borrowed()).and_then(|pod| pod.labels.value(POD_ZONE_LABEL)),
    };
    zone.map_or(Location::NoZone, Location::Zone)
}

impl NodeCount {
    fn add(&mut self, is_ready: bool) {
        self.total += 1;
        self.unready += usize::from(!is_ready);
    }

    fn is_outage(self) -> bool {
        self.unready > 0 && self.unready * 100 >= self.total * UNREADY_PERCENT
    }

    fn describe(self, scope: &Scope) -> String {
        if self.total == 1 {
            format!("the only node in {scope} is not Ready")
        } else {
            format!("{} of {} nodes in {scope} are not Ready", self.unready, self.total)
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => write!(f, "the cluster"),
            Self::Zone(zone) => write!(f, "zone {zone}"),
        }
    }
}

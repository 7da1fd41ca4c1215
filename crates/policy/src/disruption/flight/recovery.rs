//! Recovering: the node has gone, and its replacement and its workloads are awaited.

use hashbrown::HashMap;
use nodekeep_api::{Disruption, Duration, EvictedWorkload, Probation, marks};
use nodekeep_fleet::{Fleet, OwnerKind, Phase, Pod};

use super::{Act, Leg, Retreat, Step, backed_out};
use crate::disruption::ledger::awaits_replacement;

/// A controller that wanted another pod would have made it by then.
const OWNER_REACTS_WITHIN: Duration = Duration::from_secs(60);

/// What the owner of an evicted pod asks for now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    /// So many pods: none if it is finished or gone.
    Pods(i32),
    /// Its kind does not say.
    Unknown,
}

#[derive(Clone, Copy, Default)]
struct Headcount {
    ready: i32,
    unready: i32,
}

type Identity<'a> = (&'a str, &'a str, &'a str);

fn identity(workload: &EvictedWorkload) -> Identity<'_> {
    (&workload.namespace, &workload.kind, &workload.name)
}

/// In one pass over all pods, but for those on the node `without`.
fn headcounts(fleet: &Fleet, workloads: &[EvictedWorkload], without: Option<&str>) -> Vec<Headcount> {
    let mut counts: HashMap<_, _> =
        workloads.iter().map(|workload| (identity(workload), Headcount::default())).collect();
    for pod in fleet.pods().take_while(|_| !workloads.is_empty()).filter(|pod| !pod.terminating) {
        if let Some(owner) = &pod.owner
            && let Some(count) = counts.get_mut(&(pod.namespace.as_str(), owner.kind.name(), &*owner.name))
            && without.is_none_or(|name| pod.node.as_deref() != Some(name))
        {
            count.ready += i32::from(pod.ready && pod.phase == Phase::Running);
            count.unready += i32::from(!pod.ready && !pod.phase.is_finished());
        }
    }
    workloads.iter().map(|workload| counts.get(&identity(workload)).copied().unwrap_or_default()).collect()
}

/// The owners of `pods` that are not `known` yet, each with how many Ready pods it has.
pub(super) fn owners_of<'p>(
    fleet: &Fleet,
    pods: impl Iterator<Item = &'p Pod>,
    known: &[EvictedWorkload],
) -> Vec<EvictedWorkload> {
    let owner = |pod: &Pod| {
        let owner = pod.owner.as_ref().filter(|owner| owner.kind != OwnerKind::DaemonSet)?;
        Some(EvictedWorkload {
            namespace: pod.namespace.to_string(),
            name: owner.name.to_string(),
            kind: owner.kind.name().into(),
            api_version: owner.api_version.to_string(),
            ready: 0,
        })
    };
    let mut owners: Vec<_> =
        pods.filter_map(owner).filter(|new| known.iter().all(|old| identity(old) != identity(new))).collect();
    owners.sort();
    owners.dedup();
    let counts = headcounts(fleet, &owners, None);
    owners.into_iter().zip(counts).map(|(owner, count)| EvictedWorkload { ready: count.ready, ..owner }).collect()
}

/// The node's own pods may linger in the cache, and so do not count, unless a new node has its name.
fn shortfalls<'d>(fleet: &Fleet, node: &str, disruption: &'d Disruption) -> Vec<(&'d EvictedWorkload, Headcount)> {
    let is_new = fleet.host(&node.into()).is_some_and(|host| !host.node.has_taint(marks::DISRUPTED_TAINT));
    let counts = headcounts(fleet, &disruption.workloads, (!is_new).then_some(node));
    disruption.workloads.iter().zip(counts).filter(|(workload, count)| count.ready < workload.ready).collect()
}

/// The evicted workloads of `node` that have fewer Ready pods than before.
pub fn short_of_pods(fleet: &Fleet, node: &str, disruption: &Disruption) -> Vec<EvictedWorkload> {
    shortfalls(fleet, node, disruption).into_iter().map(|(workload, _)| workload.clone()).collect()
}

impl Leg<'_, '_> {
    pub(super) fn recover(mut self) -> Step {
        let (flight, now) = (self.flight, self.flight.clock.now);
        let is_forgiven = self.disruption.late_at.is_some_and(|late| Some(late) <= self.resumed_at());
        let Some(reservation) = flight.reservation().filter(|_| !is_forgiven) else {
            return self.finish();
        };
        if self.status.mishap.as_ref().is_some_and(|mishap| Some(mishap.at) > self.resumed_at()) {
            return self.wait_for("a resume");
        }
        if self.disruption.in_place && self.disruption.replaced_at.is_none() {
            if !flight.node.is_some_and(|node| node.ready) || self.status.probation == Some(Probation::Pending) {
                let from = self.disruption.since;
                return self.timed(Act::Wait, "the node to be Ready and as expected".into(), from);
            }
            (self.disruption.replaced_at, self.disruption.late_at) = (Some(now), None);
        }
        if awaits_replacement(&self.disruption) && self.disruption.replaced_at.is_none() {
            if reservation.replacement.is_none() {
                let from = self.disruption.since;
                return self.timed(Act::Wait, "a new node to be Ready".into(), from);
            }
            (self.disruption.replaced_at, self.disruption.late_at) = (Some(now), None);
        }
        let has_reacted = OWNER_REACTS_WITHIN.after(self.disruption.since) <= now;
        let awaited =
            shortfalls(flight.fleet, &reservation.node, &self.disruption).into_iter().find_map(|(workload, count)| {
                let needed = match flight.wanted.get(workload) {
                    Some(Wanted::Pods(wanted)) => workload.ready.min(*wanted),
                    Some(Wanted::Unknown) if has_reacted && count.unready == 0 => 0,
                    Some(Wanted::Unknown) | None => workload.ready,
                };
                let EvictedWorkload { kind, namespace, name, .. } = workload;
                (count.ready < needed).then(|| format!("{kind} {namespace}/{name} to have {needed} pods Ready"))
            });
        let from = self.disruption.replaced_at.unwrap_or(self.disruption.since);
        match awaited {
            Some(awaited) => self.timed(Act::Wait, awaited, from),
            None => self.finish(),
        }
    }

    /// A node that was replaced in place keeps its ManagedNode, which holds its age.
    fn finish(self) -> Step {
        if !self.disruption.in_place || self.flight.node.is_none() {
            return Step::new(Act::Finish, self.status);
        }
        let why = Retreat::Blocked("its machine was replaced in place".into());
        Step::new(Act::Wait, backed_out(self.status, self.disruption.started_at, why, self.flight.clock.now))
    }
}

//! Recovering: the node has gone, and its replacement and its workloads are awaited.

use hashbrown::HashMap;
use nodekeep_api::{Disruption, Duration, EvictedWorkload, NodePhase, Probation, marks};
use nodekeep_fleet::{Fleet, Phase, Pod, Role, Selector};

use super::{AbortReason, Action, Step, Transition, backed_out};
use crate::disruption::{
    ManagedNodeView,
    lifecycle::replacement::{Requirements, is_newcomer},
    planner::reservations::awaits_replacement,
    reasons::empty::is_initialized,
};

/// A controller that wanted another pod would have made it by then.
const OWNER_REACTS_WITHIN: Duration = Duration::from_secs(60);

/// What the owner of an evicted pod asks for now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WantedPods {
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

pub(super) fn controls(workload: &EvictedWorkload, pod: &Pod) -> bool {
    let owner = pod.owner.as_ref();
    owner.is_some_and(|owner| identity(workload) == (pod.namespace.as_str(), owner.kind.name(), &*owner.name))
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

/// The workload that `pod` belongs to, with no count of Ready pods. A pod that belongs to its node has none.
pub(super) fn owner_of(pod: &Pod) -> Option<EvictedWorkload> {
    if pod.role != Role::Workload {
        return None;
    }
    let owner = pod.owner.as_ref()?;
    Some(EvictedWorkload {
        namespace: pod.namespace.to_string(),
        name: owner.name.to_string(),
        kind: owner.kind.name().into(),
        api_version: owner.api_version.to_string(),
        ready: 0,
        newest_evicted_pod: None,
    })
}

/// The owners of `pods` that are not `known` yet, each with how many Ready pods it has.
pub(super) fn owners_of<'p>(
    fleet: &Fleet,
    pods: impl Iterator<Item = &'p Pod>,
    known: &[EvictedWorkload],
) -> Vec<EvictedWorkload> {
    let mut owners: Vec<_> =
        pods.filter_map(owner_of).filter(|new| known.iter().all(|old| identity(old) != identity(new))).collect();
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

/// What a node waits for while its replacement is unusable for this reason.
pub(super) fn usable_replacement(why: &str) -> String {
    format!("a replacement that can do its work, since {why}")
}

impl Transition<'_, '_> {
    /// The slot is held even without a reservation, so that a policy which is created again finds it taken.
    pub(super) fn recover(mut self) -> Step {
        let (flight, now) = (self.flight, self.flight.clock.now);
        // With no policy there is nothing to halt, and nobody to resume it.
        let is_forgiven = |at| flight.policy.is_none() || Some(at) <= self.resumed_at();
        if self.disruption.late_at.is_some_and(is_forgiven) {
            return self.finish();
        }
        if self.status.mishap.as_ref().is_some_and(|mishap| !is_forgiven(mishap.at)) {
            return self.wait_for("a resume");
        }
        if (self.disruption.in_place || awaits_replacement(&self.disruption)) && self.disruption.replaced_at.is_none() {
            if let Some(awaited) = self.missing_replacement() {
                let from = self.disruption.since;
                return self.timed(Action::Wait, awaited, from);
            }
            (self.disruption.replaced_at, self.disruption.late_at) = (Some(now), None);
        }
        let has_reacted = OWNER_REACTS_WITHIN.after(self.disruption.since) <= now;
        let awaited =
            shortfalls(flight.fleet, flight.node_name, &self.disruption).into_iter().find_map(|(workload, count)| {
                let needed = match flight.wanted.get(workload) {
                    Some(WantedPods::Pods(wanted)) => workload.ready.min(*wanted),
                    Some(WantedPods::Unknown) if has_reacted && count.unready == 0 => 0,
                    Some(WantedPods::Unknown) | None => workload.ready,
                };
                let EvictedWorkload { kind, namespace, name, .. } = workload;
                (count.ready < needed).then(|| format!("{kind} {namespace}/{name} to have {needed} pods Ready"))
            });
        let from = self.disruption.replaced_at.unwrap_or(self.disruption.since);
        match awaited {
            Some(awaited) => self.timed(Action::Wait, awaited, from),
            None => self.finish(),
        }
    }

    /// What the node waits for, if it has no replacement yet that can do its work.
    fn missing_replacement(&self) -> Option<String> {
        let flight = self.flight;
        if self.disruption.in_place {
            let is_settled =
                flight.node.is_some_and(|node| node.ready) && self.status.probation != Some(Probation::Pending);
            return match flight.fleet.host(&flight.node_name.into()) {
                Some(host) if is_settled => self.requirements().unmet_by(host).map(|why| usable_replacement(&why)),
                _ => Some("the node to be Ready and as expected".into()),
            };
        }
        match flight.reservation() {
            Some(held) if held.replacement.is_some() => None,
            None if flight.policy.is_none() && self.is_replaced_without_policy() => None,
            held => Some(match held.and_then(|held| held.unusable_replacement.as_ref()) {
                Some(why) => usable_replacement(why),
                None => "a new node to be Ready".into(),
            }),
        }
    }

    fn requirements(&self) -> Requirements<'_> {
        let needs = self.disruption.replacement_needs.as_ref();
        Requirements { needs, pool: self.flight.pool(), daemon_sets: self.flight.daemon_sets }
    }

    /// No ledger says which new node replaces which, so there must be one for every node of the deleted policy.
    fn is_replaced_without_policy(&self) -> bool {
        let flight = self.flight;
        let Some(needs) = &self.disruption.replacement_needs else { return false };
        let Ok(selector) = needs.selector.parse::<Selector>() else { return false };
        let is_waiting_too = |record: &ManagedNodeView<'_>| {
            let disruption = record.status.disruption.as_deref();
            record.policy == Some(flight.policy_name)
                && record.status.phase >= NodePhase::Removing
                && disruption.is_some_and(awaits_replacement)
        };
        let wanted = 1 + flight.others.iter().filter(|(_, record)| is_waiting_too(record)).count();
        let newcomers = flight.fleet.hosts().filter(|host| is_newcomer(host.node, needs, &selector));
        let usable =
            newcomers.filter(|host| is_initialized(host.node) && self.requirements().unmet_by(*host).is_none());
        usable.count() >= wanted
    }

    /// A node that was replaced in place keeps its ManagedNode, which holds its age.
    fn finish(self) -> Step {
        if !self.disruption.in_place || self.flight.node.is_none() {
            return Step::new(Action::Finish, self.status);
        }
        let why = AbortReason::Blocked("its machine was replaced in place".into());
        Step::new(Action::Wait, backed_out(self.status, self.disruption.started_at, why, self.flight.clock.now))
    }
}

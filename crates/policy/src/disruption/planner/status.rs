//! The status of a policy.

use nodekeep_api::{ConditionType, DueReason, Finding, Observed, Readiness, Reason};

use crate::disruption::{
    ClusterSnapshot, PolicyView, PoolPlan,
    planner::budget::{PoolBudget, paused_message},
    planner::pool_nodes::PoolNodes,
    spec::pace::Pace,
};

/// `course` is `None` for a policy whose selector is faulty. Its ledger and any halt then stand.
pub(crate) fn fill(
    plan: &mut PoolPlan,
    scene: &ClusterSnapshot<'_>,
    (name, policy): (&str, PolicyView<'_>),
    roster: &PoolNodes<'_>,
    course: Option<&PoolBudget<'_>>,
) {
    let (now, mut status) = (scene.clock.now, policy.status.clone());
    let observed = Observed { at: now, generation: policy.generation };
    let number = |count: usize| count.try_into().unwrap_or(i32::MAX);
    let with = |kind| roster.members.iter().filter(|member| member.status.conditions.holds(kind)).count();
    status.observed_generation = policy.generation;
    status.nodes = number(roster.members.len());
    status.due = number(roster.members.iter().filter(|member| member.status.due.is_some()).count());
    [status.expired, status.drifted, status.empty] =
        [ConditionType::Expired, ConditionType::Drifted, ConditionType::Empty].map(with).map(number);

    let allowed = DueReason::ALL.map(|reason| course.map_or(Some(0), |course| course.allowed(reason)));
    status.allowed =
        DueReason::ALL.into_iter().zip(allowed).filter_map(|(reason, count)| Some((reason, number(count?)))).collect();
    let [expired, drifted, empty] = allowed.map(|count| count.map_or("any".into(), |count| count.to_string()));
    status.allowance =
        if expired == drifted && drifted == empty { empty } else { format!("{expired}/{drifted}/{empty}") };

    let pace = course.and_then(|course| course.pool.pace.as_ref().ok());
    status.next_window =
        pace.and_then(|pace| pace.opens_at(now)).map(|at| if at == now { "open".into() } else { at.to_string() });
    status.conditions.set_or_clear(ConditionType::Unlimited, pace.and_then(|pace| pace.unlimited.clone()), observed);
    let no_domains = pace.and_then(|pace| missing_domain_label(pace, roster));
    status.conditions.set_or_clear(ConditionType::NoDomains, no_domains, observed);
    let paused = policy.is_paused().then(|| Reason::Paused.because(paused_message(name)));
    status.conditions.set_or_clear(ConditionType::Paused, paused, observed);
    if let Some(course) = course {
        let nodes = roster.members.iter().map(|member| member.host.node);
        let spares = nodes.filter(|node| course.ledger.spares.iter().any(|uid| **uid == *node.uid));
        status.spares = spares.map(|node| node.name.to_string()).collect();
        status.conditions.set_or_clear(ConditionType::Halted, course.halt.clone(), observed);
        status.ledger.clone_from(&course.ledger);
        status.in_flight = number(course.going.len());
    }
    let unreadable = course.and_then(PoolBudget::unreadable_status);
    let unreadable = unreadable.map(|obstacle| Reason::UnreadableStatus.because(&obstacle.message));
    let halt = unreadable.or_else(|| course?.halt.clone());
    // A halt needs a person, which a fault that may pass must not hide.
    let readiness = match readiness(scene, name, roster) {
        Err(fault) if fault.reason == Reason::InvalidSpec => Err(fault),
        readiness => halt.map_or(readiness, Err),
    };
    status.conditions.set_ready(readiness, observed);
    (plan.status, plan.checked) = (status, with(ConditionType::Ready));
}

fn missing_domain_label(pace: &Pace, roster: &PoolNodes<'_>) -> Option<Finding> {
    let label = pace.domain_label.as_ref()?;
    if roster.members.is_empty() || roster.members.iter().any(|member| member.host.node.labels.value(label).is_some()) {
        return None;
    }
    Some(Reason::DomainLabelMissing.because(format!(
        "no node of the policy has the label {label}, so spec.pace.oneDomainAtATime limits nothing: check its spelling"
    )))
}

fn readiness(scene: &ClusterSnapshot<'_>, policy: &str, roster: &PoolNodes<'_>) -> Readiness {
    if let Some(pool) = scene.pools.policies.get(policy) {
        let pool = pool.as_ref().map_err(Clone::clone)?;
        pool.pace.as_ref().map_err(|fault| Reason::InvalidSpec.because(&fault.message))?;
        pool.expectation.as_ref().map_err(Clone::clone)?;
        scene.pools.baseline_of(pool)?;
        scene
            .pools
            .inspection(policy)
            .fault()
            .map_or(Ok(()), |fault| Err(Reason::ProviderUnavailable.because(fault)))?;
    }
    if let Some(fault) = roster.overlap.as_ref().map(|overlap| Reason::Overlap.because(overlap)).or(scene.clock.fault())
    {
        return Err(fault);
    }
    Ok(Reason::Reconciled.because(match roster.members.len() {
        0 => "spec.nodeSelector selects no node that may be adopted",
        _ => "the selected nodes are adopted",
    }))
}

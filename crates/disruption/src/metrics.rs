//! The controller's own metrics.

use jiff::Timestamp;
use nodekeep_api::{Blocker, BlockerCode, BlockerState, ConditionType, DueReason, NodePhase};
use nodekeep_client::Cluster;
use nodekeep_policy::disruption::{PoolPlan, Verdict};
use nodekeep_runtime::Exposition;
use prometheus::{HistogramVec, IntCounterVec, histogram_opts, opts};

use crate::{chronicle::Outcome, controller::Controller, world::policy_of};

pub(crate) struct Counters {
    pub(crate) evictions: IntCounterVec,
    pub(crate) outcomes: IntCounterVec,
    pub(crate) phase_seconds: HistogramVec,
}

impl Counters {
    pub(crate) fn new(cluster: &Cluster) -> prometheus::Result<Self> {
        let evictions =
            opts!("nodekeep_disruption_evictions_total", "Eviction requests, by reply, and forced deletes.");
        let outcomes = opts!("nodekeep_disruption_ended_total", "Disruptions that were completed or backed out.");
        let buckets = vec![1.0, 5.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0, 14_400.0];
        let seconds =
            histogram_opts!("nodekeep_disruption_phase_duration_seconds", "How long nodes stayed in a phase.", buckets);
        let counters = Self {
            evictions: IntCounterVec::new(evictions, &["code"])?,
            outcomes: IntCounterVec::new(outcomes, &["outcome"])?,
            phase_seconds: HistogramVec::new(seconds, &["phase"])?,
        };
        // `increase` misses the first of a series that does not begin at 0.
        Outcome::ALL.into_iter().for_each(|outcome| counters.outcomes.with_label_values(&[outcome.name()]).reset());
        cluster.registry().register(Box::new(counters.evictions.clone()))?;
        cluster.registry().register(Box::new(counters.outcomes.clone()))?;
        cluster.registry().register(Box::new(counters.phase_seconds.clone()))?;
        Ok(counters)
    }
}

type Samples = Vec<(String, f64)>;

fn samples<K: std::fmt::Debug + Copy>(keys: &[K], value: impl Fn(K) -> f64) -> Samples {
    keys.iter().map(|key| (format!("{key:?}"), value(*key))).collect()
}

/// Takes a name, a label, a help text, and what gives the samples of each pool.
type Family<'a> = dyn FnMut(&str, &str, &str, &dyn Fn(&str, &PoolPlan) -> Samples) + 'a;

fn of_plans(family: &mut Family<'_>) {
    use ConditionType::{Drifted, Empty, Expired, Ready};
    family("nodekeep_managed_nodes", "condition", "The adopted nodes that have a condition true.", &|_, pool| {
        let counts = [(Expired, pool.status.expired), (Drifted, pool.status.drifted), (Empty, pool.status.empty)];
        let counts = counts.map(|(kind, count)| (format!("{kind:?}"), count.into()));
        samples(&[Ready], |_| pool.checked as f64).into_iter().chain(counts).collect()
    });
    family("nodekeep_disruption_due_nodes", "reason", "The nodes that are due and have not started.", &|_, pool| {
        samples(&DueReason::ALL, |reason| pool.verdicts.iter().filter(|each| each.reason == reason).count() as f64)
    });
    family("nodekeep_disruption_blocked_nodes", "code", "The due nodes that have a blocker.", &|_, pool| {
        let has_code = |verdict: &Verdict, code| verdict.blocked_by.iter().any(|obstacle| obstacle.code == code);
        samples(BlockerCode::ALL, |code| pool.verdicts.iter().filter(|it| has_code(it, code)).count() as f64)
    });
    let help = "The due nodes that only wait, and those that are stuck until someone acts.";
    family("nodekeep_disruption_nodes_by_state", "state", help, &|_, pool| {
        let count = |state| pool.verdicts.iter().filter(|verdict| verdict.state == Some(state)).count();
        samples(&[BlockerState::Waiting, BlockerState::Stuck], |state| count(state) as f64)
    });
    family("nodekeep_disruption_allowed_nodes", "reason", "How many more the budgets let start.", &|_, pool| {
        samples(&DueReason::ALL, |reason| {
            pool.status.allowed.get(&reason).map_or(f64::INFINITY, |count| (*count).into())
        })
    });
}

fn is_stuck(blocker: &Blocker) -> bool {
    blocker.state == Some(BlockerState::Stuck)
}

/// The blockers of one node whose age the gauges report.
fn reported(blockers: &[Blocker]) -> impl Iterator<Item = &Blocker> {
    let is_policy_held = blockers.iter().any(|blocker| blocker.code.holds_policy());
    blockers.iter().filter(move |blocker| {
        if is_stuck(blocker) {
            // Nobody has to act for a node that its policy would not start anyway.
            return !is_policy_held || blocker.code == BlockerCode::Halted;
        }
        // In a long rotation some node is always using these, and the wait for them says nothing.
        ![BlockerCode::PodDisruptionBudget, BlockerCode::NoRoom, BlockerCode::ToleratesDrain].contains(&blocker.code)
    })
}

impl Controller {
    /// Only the leader reports, so that a sum over replicas counts no node twice.
    pub(crate) fn gauges(&self) -> Option<Exposition> {
        let (state, mut text) = (self.state.lock(), Exposition::default());
        let pools = &state.outlook.as_ref().filter(|_| self.shell.leadership.is_leader())?.pools;
        let mut family = |name: &str, label: &str, help: &str, values: &dyn Fn(&str, &PoolPlan) -> Samples| {
            text.gauge(name, help);
            for (policy, pool) in pools {
                for (key, value) in values(policy, pool) {
                    let value = if value.is_finite() { value.to_string() } else { "+Inf".into() };
                    text.sample(name, &[("policy", policy), (label, &key)], value);
                }
            }
        };
        of_plans(&mut family);
        let statuses = |policy: &str| -> Vec<_> {
            state.world.records.iter().filter(|record| policy_of(record) == Some(policy)).map(|it| &it.status).collect()
        };
        family("nodekeep_disruption_in_flight_nodes", "phase", "The nodes that hold a budget slot.", &|policy, _| {
            let statuses = statuses(policy);
            samples(&NodePhase::IN_FLIGHT, |phase| {
                statuses.iter().filter(|status| status.phase == phase).count() as f64
            })
        });
        let now = self.clock().now;
        let age = |since: Option<Timestamp>| since.map_or(0, |since| now.duration_since(since).as_secs().max(0)) as f64;
        let help =
            "The longest that a due node has had a blocker. Room and PDBs that nodes in flight use do not count.";
        family("nodekeep_disruption_longest_blocked_seconds", "code", help, &|policy, _| {
            let due = statuses(policy).into_iter().filter(|status| status.due.is_some());
            let blockers: Vec<_> = due.flat_map(|status| reported(&status.blocked_by)).collect();
            samples(BlockerCode::ALL, |code| age(blockers.iter().filter(|it| it.code == code).map(|it| it.since).min()))
        });
        let help = "The longest that a due node has been stuck on a blocker. A paused or observing policy has none.";
        family("nodekeep_disruption_longest_stuck_seconds", "code", help, &|policy, _| {
            let due = statuses(policy).into_iter().filter(|status| status.due.is_some());
            let blockers: Vec<_> =
                due.flat_map(|status| reported(&status.blocked_by)).filter(|it| is_stuck(it)).collect();
            samples(BlockerCode::ALL, |code| age(blockers.iter().filter(|it| it.code == code).map(|it| it.since).min()))
        });
        let mut each = |name: &str, help: &str, value: &dyn Fn(&str, &PoolPlan) -> f64| {
            text.gauge(name, help);
            pools.iter().for_each(|(policy, pool)| text.sample(name, &[("policy", policy)], value(policy, pool)));
        };
        each("nodekeep_disruption_halted", "Whether a policy has halted.", &|_, pool| {
            pool.status.conditions.holds(ConditionType::Halted).into()
        });
        each("nodekeep_disruption_paused", "Whether a policy is paused.", &|_, pool| {
            pool.status.conditions.holds(ConditionType::Paused).into()
        });
        each(
            "nodekeep_disruption_overdue_seconds",
            "How long ago the first node expired that is still there.",
            &|policy, _| {
                let present = statuses(policy).into_iter().filter(|status| status.phase != NodePhase::Recovering);
                age(present.filter_map(|status| status.expires_at).min())
            },
        );
        Some(text)
    }
}

#[cfg(test)]
mod tests {
    use super::{BlockerCode::*, BlockerState::*, *};

    #[test]
    fn a_stuck_blocker_is_timed_unless_the_policy_is_held() {
        let blocker = |(code, state)| Blocker {
            code,
            message: String::new(),
            state: Some(state),
            object: None,
            since: Timestamp::UNIX_EPOCH,
        };
        for (blockers, counted) in [
            ([(NoRoom, Waiting), (Budget, Waiting)], vec![Budget]),
            ([(NoRoom, Stuck), (Budget, Waiting)], vec![NoRoom, Budget]),
            ([(LocalData, Stuck), (ObserveMode, Waiting)], vec![ObserveMode]),
        ] {
            assert_eq!(reported(&blockers.map(blocker)).map(|it| it.code).collect::<Vec<_>>(), counted, "{blockers:?}");
        }
    }
}

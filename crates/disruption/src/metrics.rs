//! The controller's own metrics.

use jiff::Timestamp;
use nodekeep_api::{Blocker, BlockerCode, ConditionType, DueReason, NodePhase};
use nodekeep_client::Cluster;
use nodekeep_policy::disruption::PoolPlan;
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
        let obstacles = || pool.verdicts.iter().flat_map(|verdict| &verdict.blocked_by);
        samples(BlockerCode::ALL, |code| obstacles().filter(|obstacle| obstacle.code == code).count() as f64)
    });
    family("nodekeep_disruption_allowed_nodes", "reason", "How many more the budgets let start.", &|_, pool| {
        samples(&DueReason::ALL, |reason| {
            pool.status.allowed.get(&reason).map_or(f64::INFINITY, |count| (*count).into())
        })
    });
}

/// The blockers that only say that it is not a node's turn.
const OF_TURN: [BlockerCode; 9] = {
    use BlockerCode::*;
    [Budget, Rate, OtherDomain, OutsideWindow, Freeze, MinNodes, ObserveMode, Paused, Halted]
};

/// While it is not a node's turn, its other blockers may only be the doing of the node whose turn it is.
fn decisive(blockers: &[Blocker]) -> impl Iterator<Item = &Blocker> {
    let is_of_turn = |blocker: &Blocker| OF_TURN.contains(&blocker.code);
    let awaits_turn = blockers.iter().any(is_of_turn);
    blockers.iter().filter(move |blocker| is_of_turn(blocker) == awaits_turn)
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
        let help = "The longest wait of a due node for a blocker. One that awaits its turn counts only for that.";
        family("nodekeep_disruption_longest_blocked_seconds", "code", help, &|policy, _| {
            let due = statuses(policy).into_iter().filter(|status| status.due.is_some());
            let blockers: Vec<_> = due.flat_map(|status| decisive(&status.blocked_by)).collect();
            samples(BlockerCode::ALL, |code| age(blockers.iter().filter(|it| it.code == code).map(|it| it.since).min()))
        });
        let mut each = |name: &str, help: &str, value: &dyn Fn(&str, &PoolPlan) -> f64| {
            text.gauge(name, help);
            pools.iter().for_each(|(policy, pool)| text.sample(name, &[("policy", policy)], value(policy, pool)));
        };
        each("nodekeep_disruption_halted", "Whether a policy has halted.", &|_, pool| {
            pool.status.conditions.holds(ConditionType::Halted).into()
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
    use super::{BlockerCode::*, *};

    #[test]
    fn the_alert_on_blocked_nodes_spares_those_that_await_their_turn() {
        let spared = format!("code!~\"{}\"", OF_TURN.map(|code| format!("{code:?}")).join("|"));
        assert!(include_str!("../../../charts/nodekeep/files/alerts.yaml").contains(&spared), "{spared}");
    }

    #[test]
    fn a_node_that_awaits_its_turn_counts_as_blocked_by_nothing_else() {
        let blocker = |code| Blocker { code, message: String::new(), since: Timestamp::UNIX_EPOCH };
        for (codes, counted) in [([NoRoom, Budget], vec![Budget]), ([LocalData, NoRoom], vec![LocalData, NoRoom])] {
            assert_eq!(decisive(&codes.map(blocker)).map(|it| it.code).collect::<Vec<_>>(), counted);
        }
    }
}

//! Connects the feeds to the work queue, and the queue to the reconcilers.

use std::{collections::HashSet, fmt, sync::Arc, time::Duration};

use jiff::Timestamp;
use nodekeep_api::{BlockerCode, NodeBaseline, NodePhase};
use nodekeep_client::{Cluster, Custom, EachSource, Feed, Queue, Source, each_source};
use nodekeep_fleet::{DisruptionBudget, Entry, Pod, Section, Text, Update, wire};
use nodekeep_policy::disruption::{Clock, PolicySet};
use nodekeep_runtime::Shell;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    metrics::Counters,
    outlook::PlanIndex,
    provider::Providers,
    world::{Policy, Record, World, policy_of},
};

const WORKERS: usize = 8;
/// The changes within this time make one step of a node, or one plan and one write to each policy.
const GATHERING: Duration = Duration::from_millis(200);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Task {
    Node(Text),
    /// Policies share nodes, room and PodDisruptionBudgets, so they are planned together.
    Plan,
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(name) => write!(f, "node {name}"),
            Self::Plan => f.write_str("policies"),
        }
    }
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) world: World,
    /// Made from the world's policies and baselines.
    pub(crate) pools: PolicySet,
    /// From the latest plan of this term.
    pub(crate) outlook: Option<PlanIndex>,
    /// The first step of a node in this term, or after the latest doubt.
    pub(crate) sure_since: Option<Timestamp>,
    /// The UIDs and versions of the policies whose unreadable status has been told in an Event.
    pub(crate) told_unreadable: HashSet<(Box<str>, Box<str>)>,
}

pub(crate) struct Controller {
    pub(crate) shell: Shell,
    pub(crate) state: Mutex<State>,
    pub(crate) counters: Counters,
    pub(crate) providers: Providers,
    pub(crate) inspection_due: Notify,
    nodes: Queue<Task>,
    /// Apart from `nodes`, so that a plan never waits behind thousands of status writes.
    plans: Queue<Task>,
}

struct CatalogFeeds<'a>(&'a Cluster, &'a Arc<Controller>);

impl EachSource for CatalogFeeds<'_> {
    fn visit<S: Source>(&mut self) {
        let feed = match S::SECTION {
            // It bears only on pods that have not been admitted yet.
            None | Some(Section::RuntimeClass) => return,
            Some(Section::ResourceClaim) => Feed::<S>::new(self.0).optional(),
            Some(_) => Feed::new(self.0),
        };
        feed.spawn_for(self.1, |this, update| {
            let state = &mut *this.state.lock();
            S::apply(&mut state.world.fleet, update);
            this.replan_if_busy(state);
        });
    }
}

impl Controller {
    pub(crate) fn start(shell: Shell, scheduler_names: Vec<Text>) -> prometheus::Result<Arc<Self>> {
        let cluster = &shell.cluster.clone();
        let [nodes, plans] = [(); 2].map(|()| Queue::new("disruption", cluster));
        let this = Arc::new(Self {
            providers: Providers::new(&shell),
            inspection_due: Notify::new(),
            shell,
            state: Mutex::default(),
            counters: Counters::new(cluster)?,
            nodes,
            plans,
        });
        this.state.lock().world.fleet.catalog.scheduler_names = scheduler_names;
        Feed::<wire::Node>::new(cluster).spawn_for(&this, |this, update| {
            let state = &mut *this.state.lock();
            let delay = state.plan_delay();
            state.world.fleet.update_nodes(update, |name| {
                this.revisit(name);
                this.plans.add_within(Task::Plan, delay);
            });
        });
        Feed::<wire::Pod>::new(cluster).spawn_for(&this, Self::pod_changed);
        Feed::<wire::DisruptionBudget>::new(cluster).spawn_for(&this, Self::budget_changed);
        // Without the right to read DaemonSets, a replacement is judged by the DaemonSet pods that it has.
        Feed::<wire::DaemonSet>::new(cluster).optional().spawn_for(&this, |this, update| {
            let state = &mut *this.state.lock();
            let mut has_changed = false;
            state.world.daemon_sets.update(update, |_, _| has_changed = true);
            if has_changed {
                this.replan_if_busy(state);
            }
        });
        each_source(&mut CatalogFeeds(cluster, &this));
        Feed::<Record>::new(cluster).spawn_for(&this, |this, update| {
            let state = &mut *this.state.lock();
            let delay = state.plan_delay();
            state.world.records.update(update, |old, new| {
                new.or(old).inspect(|record| this.revisit(&Text::from(&*record.header.key.name)));
                this.plans.add_within(Task::Plan, delay);
            });
        });
        Feed::<Policy>::new(cluster).spawn_for(&this, Self::policy_changed);
        Feed::<Custom<NodeBaseline>>::new(cluster).spawn_for(&this, |this, update| {
            let (state, mut spec_changed) = (&mut *this.state.lock(), false);
            state
                .world
                .baselines
                .update(update, |old, new| spec_changed |= old.map(|old| &old.spec) != new.map(|new| &new.spec));
            this.rules_changed(state, spec_changed);
        });
        let exporter = Arc::clone(&this);
        this.shell.exporters.add(move || exporter.gauges());
        Ok(this)
    }

    pub(crate) async fn run(&self) {
        let health = self.shell.cluster.health();
        health.first_sync().await;
        let reconcile = async |task| match task {
            Task::Node(name) => self.reconcile_node(&name).await,
            Task::Plan => self.reconcile_policies().await,
        };
        let term = async || {
            self.state.lock().begin_term();
            self.inspect().await;
            tokio::join!(
                self.keep_inspecting(),
                self.plans.run(1, || self.plans.add(Task::Plan), reconcile),
                self.nodes.run(WORKERS, || self.revisit_all(&self.state.lock().world), reconcile),
            );
        };
        tokio::join!(
            self.shell.leadership.during_terms(term),
            health.on_change(|| {
                let state = &mut *self.state.lock();
                state.sure_since.take_if(|_| health.doubt().is_some());
                self.revisit_all(&state.world);
                self.plans.add_within(Task::Plan, GATHERING);
            }),
        );
    }

    pub(crate) fn clock(&self) -> Clock {
        // To the millisecond, which is enough to tell one start from the next.
        let now = Timestamp::now();
        let now = Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now);
        Clock { now, skewed: self.shell.cluster.health().clock_is_skewed() }
    }

    /// A pod bears on a node that is not going only by whether it keeps the node from being empty.
    fn pod_changed(&self, update: Update<'_, Pod>) {
        let state = &mut *self.state.lock();
        let (fleet, outlook) = (&mut state.world.fleet, state.outlook.as_ref());
        let bearing = |pod: &Pod| (pod.node.clone(), pod.nominated_node.clone(), pod.needs_a_node());
        let bears_alike =
            matches!(&update, Update::Put(pod) if fleet.pod(pod.key()).map(bearing) == Some(bearing(pod)));
        fleet.update_pods(update, |name| {
            if outlook.is_some_and(|outlook| outlook.is_going(name)) {
                self.nodes.add_within(Task::Node(name.clone()), GATHERING);
            } else if !bears_alike {
                self.revisit(name);
            }
        });
        self.replan_if_busy(state);
    }

    fn budget_changed(&self, update: Update<'_, Entry<DisruptionBudget>>) {
        let (state, mut has_eased) = (&mut *self.state.lock(), false);
        state.world.budgets.update(update, |old, new| {
            has_eased |= new.is_none_or(|new| old.is_some_and(|old| old.facts.allowed < new.facts.allowed));
        });
        let is_refused = |record: &&Arc<Record>| {
            let codes = [BlockerCode::PodDisruptionBudget, BlockerCode::ToleratesDrain];
            record.status.phase >= NodePhase::Draining
                && record.status.blocked_by.iter().any(|blocker| codes.contains(&blocker.code))
        };
        for record in state.world.records.iter().take_while(|_| has_eased).filter(is_refused) {
            self.nodes.add_within(Task::Node(Text::from(&*record.header.key.name)), GATHERING);
        }
        self.replan_if_busy(state);
    }

    fn policy_changed(&self, update: Update<'_, Policy>) {
        let (state, mut spec_changed) = (&mut *self.state.lock(), false);
        let records = &state.world.records;
        state.world.policies.update(update, |old, new| {
            spec_changed |= old.map(|old| &old.spec) != new.map(|new| &new.spec);
            let Some(Policy { header, status, status_error, .. }) = new else { return };
            let before = old.map(|old| &old.status.ledger);
            let fresh = status
                .ledger
                .reservations
                .iter()
                .filter(|held| before.is_none_or(|before| !before.reservations.contains(held)));
            fresh.for_each(|held| self.revisit(&Text::from(&held.node)));
            let has_turned_readable = old.is_some_and(|old| old.status_error.is_some() && status_error.is_none());
            if has_turned_readable || before.is_some_and(|before| before.resumed_at != status.ledger.resumed_at) {
                let own = records.iter().filter(|record| policy_of(record) == Some(&header.key.name));
                own.for_each(|record| self.revisit(&Text::from(&*record.header.key.name)));
            }
        });
        self.rules_changed(state, spec_changed);
        if spec_changed {
            self.inspection_due.notify_one();
        }
    }

    pub(crate) fn rules_changed(&self, state: &mut State, spec_changed: bool) {
        if spec_changed {
            state.pools = state.world.compile_pools();
            self.revisit_all(&state.world);
        }
        self.plans.add_within(Task::Plan, state.plan_delay());
    }

    /// While no node is due or going, only nodes and policies can change the plan.
    fn replan_if_busy(&self, state: &State) {
        if state.outlook.as_ref().is_some_and(PlanIndex::is_busy) {
            self.plans.add_within(Task::Plan, state.plan_delay());
        }
    }

    pub(crate) fn revisit(&self, node: &Text) {
        self.nodes.add(Task::Node(node.clone()));
    }

    fn revisit_all(&self, world: &World) {
        world.fleet.hosts().for_each(|host| self.revisit(&host.node.name));
        world.records.iter().for_each(|record| self.revisit(&Text::from(&*record.header.key.name)));
    }
}

impl State {
    fn begin_term(&mut self) {
        (self.outlook, self.sure_since) = (None, None);
    }

    /// Planning a large fleet may take a tenth of our time, and no more.
    fn plan_delay(&self) -> Duration {
        self.outlook.as_ref().map_or(GATHERING, |outlook| GATHERING.max(outlook.took * 10))
    }
}

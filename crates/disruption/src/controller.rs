//! The controller's state and work queues.

use std::{
    collections::HashMap,
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use nodekeep_api::{Observed, Reason};
use nodekeep_client::{Error, Next, Queue};
use nodekeep_fleet::{Key, Text};
use nodekeep_policy::disruption::{
    Clock,
    reconcile::{Memory, make_plan, reconcile_node, write_plan},
};
use nodekeep_runtime::ControllerContext;
use nodekeep_state::managed_node_view;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::Span;

use crate::{
    backend::Caches,
    history::{History, Retention},
    metrics::Counters,
    providers::Providers,
};

const WORKERS: usize = 8;
/// Changes that arrive within this time lead to one step of a node, or to one plan.
const BATCH_WINDOW: Duration = Duration::from_millis(100);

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

/// Makes the log lines in it name a node and its policy. Its level is that of errors, so that it is on at every log level.
pub(crate) fn node_span(node: &str, policy: &str) -> Span {
    tracing::error_span!("disruption", node, policy)
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) caches: Caches,
    pub(crate) memory: Memory,
    /// How long the latest plan took to make.
    plan_duration: Duration,
    /// By object UID, the reason of the latest Event about a status that could not be written.
    pub(crate) status_warnings: HashMap<Box<str>, Reason>,
}

pub(crate) struct Controller {
    pub(crate) context: ControllerContext,
    pub(crate) state: Mutex<State>,
    pub(crate) counters: Counters,
    pub(crate) providers: Providers,
    pub(crate) history: History,
    /// Starts the next inspection of the providers before it is due.
    pub(crate) inspect_now: Notify,
    /// Starts the watch of Deployments, which only `drain.replaceFirst` needs.
    pub(crate) needs_deployments: Notify,
    node_queue: Queue<Task>,
    /// Plans have their own queue, so that one never waits behind thousands of status writes.
    plan_queue: Queue<Task>,
}

impl Controller {
    pub(crate) fn start(
        context: ControllerContext,
        scheduler_names: Vec<Text>,
        retention: Retention,
        aws: nodekeep_aws::Flags,
    ) -> prometheus::Result<Arc<Self>> {
        let controller = Arc::new(Self {
            providers: Providers::new(&context, aws),
            history: History::new(&context, retention),
            inspect_now: Notify::new(),
            needs_deployments: Notify::new(),
            state: Mutex::default(),
            counters: Counters::new(&context.cluster)?,
            node_queue: Queue::new("disruption", &context.cluster),
            plan_queue: Queue::new("disruption", &context.cluster),
            context,
        });
        controller.state.lock().caches.cluster.fleet.catalog.scheduler_names = scheduler_names;
        controller.start_watches();
        let exporter = Arc::clone(&controller);
        controller.context.exporters.add(move || exporter.gauges());
        Ok(controller)
    }

    pub(crate) async fn run(&self) {
        let health = self.context.cluster.health();
        health.first_sync().await;
        let reconcile = async |task| match task {
            Task::Node(name) => self.reconcile_node(&name).await,
            Task::Plan => self.reconcile_policies().await,
        };
        let span_of = |task: &Task| match task {
            Task::Node(name) => node_span(name, &self.policy_of(name).unwrap_or_default()),
            Task::Plan => Span::none(),
        };
        let while_leader = async || {
            self.state.lock().memory = Memory::default();
            self.history.reset();
            self.providers.aws.begin_term();
            self.inspect().await;
            tokio::join!(
                self.keep_inspecting(),
                self.keep_history(),
                self.plan_queue.run(1, || self.plan_queue.add(Task::Plan), reconcile),
                self.node_queue.run_in_spans(
                    WORKERS,
                    || self.enqueue_all_nodes(&self.state.lock().caches),
                    span_of,
                    reconcile
                ),
            );
        };
        let on_health_change = || {
            let state = &mut *self.state.lock();
            if health.doubt().is_some() {
                state.memory.note_unreliable();
            }
            self.enqueue_all_nodes(&state.caches);
            self.plan_queue.add_within(Task::Plan, BATCH_WINDOW);
        };
        tokio::join!(self.context.leadership.during_terms(while_leader), health.on_change(on_health_change));
    }

    async fn reconcile_node(&self, name: &Text) -> Result<Next, Error> {
        let had_refusal = self.state.lock().memory.has_refusal(name);
        let result = reconcile_node(self, name).await;
        let state = self.state.lock();
        // No watch reports a refused write, and the policy's status must show it.
        if state.memory.has_refusal(name) != had_refusal {
            self.enqueue_plan(&state);
        }
        result.map(Next::at)
    }

    async fn reconcile_policies(&self) -> Result<Next, Error> {
        let started = Instant::now();
        let planned = make_plan(self);
        self.state.lock().plan_duration = started.elapsed();
        for node in &planned.changed_nodes {
            self.enqueue_node(node);
        }
        let again_at = write_plan(self, &planned).await;
        let baselines_written = self.write_baseline_statuses().await;
        baselines_written.and(again_at).map(Next::at)
    }

    async fn write_baseline_statuses(&self) -> Result<(), Error> {
        let baselines: Vec<_> = self.state.lock().caches.cluster.baselines.iter().cloned().collect();
        // One baseline that cannot be written does not hold up the others.
        let mut result = Ok(());
        for baseline in baselines {
            let observed = Observed { at: self.read_clock().now, generation: baseline.header.generation };
            let name = &baseline.header.key.name;
            let status = self.state.lock().caches.policy_set.baseline_status(name, &baseline.status, observed);
            let written = self.context.writer.set_status(&baseline, &status).await;
            match &written {
                Ok(()) => drop(self.state.lock().status_warnings.remove(&baseline.header.uid)),
                Err(error @ Error::Refused(_)) if !error.is_stale() => {
                    let message = format!("the baseline's status could not be written: {error}");
                    self.report_unwritten_status(&baseline, Reason::WriteRefused.because(message));
                }
                Err(_) => {}
            }
            result = result.and(written);
        }
        result
    }

    /// The name of a node's policy, if the node has a ManagedNode.
    pub(crate) fn policy_of(&self, node: &str) -> Option<String> {
        let state = self.state.lock();
        managed_node_view(state.caches.cluster.records.get(&Key::cluster(node))?).policy.map(String::from)
    }

    /// The time, to the millisecond. That is enough to tell one start from the next.
    pub(crate) fn read_clock(&self) -> Clock {
        let now = Timestamp::now();
        let now = Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now);
        Clock { now, skewed: self.context.cluster.health().clock_is_skewed() }
    }

    pub(crate) fn enqueue_node(&self, name: &str) {
        self.node_queue.add(Task::Node(name.into()));
    }

    /// Enqueues a node after a short wait, in which more changes to its pods may arrive.
    pub(crate) fn enqueue_node_soon(&self, name: &str) {
        self.node_queue.add_within(Task::Node(name.into()), BATCH_WINDOW);
    }

    pub(crate) fn enqueue_all_nodes(&self, caches: &Caches) {
        for host in caches.cluster.fleet.hosts() {
            self.enqueue_node(&host.node.name);
        }
        for managed_node in caches.cluster.records.iter() {
            self.enqueue_node(&managed_node.header.key.name);
        }
    }

    /// Enqueues a plan, after a wait that keeps planning to a tenth of the controller's time.
    pub(crate) fn enqueue_plan(&self, state: &State) {
        self.plan_queue.add_within(Task::Plan, BATCH_WINDOW.max(state.plan_duration * 10));
    }
}

//! Connects the feeds to the work queue, and the queue to the reconcilers.

use std::{fmt, sync::Arc, time::Duration};

use jiff::Timestamp;
use nodekeep_api::{DisruptionPolicy, NodeBaseline};
use nodekeep_client::{Custom, CustomKind, Feed, Queue};
use nodekeep_fleet::{Pod, Store, Text, Update, wire};
use nodekeep_policy::disruption::{Clock, Survey};
use nodekeep_runtime::Shell;
use parking_lot::Mutex;

use crate::world::{Record, World};

const WORKERS: usize = 8;
/// The changes of many nodes within this time make one survey, and one write to each policy.
const SURVEY_DELAY: Duration = Duration::from_millis(200);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Task {
    Node(Text),
    /// Policies share nodes, so their statuses are worked out together.
    Policies,
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(name) => write!(f, "node {name}"),
            Self::Policies => f.write_str("policies"),
        }
    }
}

pub(crate) struct Controller {
    pub(crate) shell: Shell,
    pub(crate) world: Mutex<World>,
    /// The latest survey of this term.
    pub(crate) survey: Mutex<Option<Survey>>,
    queue: Queue<Task>,
}

impl Controller {
    pub(crate) fn start(shell: Shell) -> Arc<Self> {
        let cluster = &shell.cluster.clone();
        let this = Arc::new(Self {
            shell,
            world: Mutex::default(),
            survey: Mutex::default(),
            queue: Queue::new("disruption", cluster),
        });
        Feed::<wire::Node>::new(cluster)
            .spawn_for(&this, |this, update| this.world.lock().fleet.update_nodes(update, |name| this.revisit(name)));
        Feed::<wire::Pod>::new(cluster).spawn_for(&this, Self::pod_changed);
        Feed::<Record>::new(cluster).spawn_for(&this, |this, update| {
            this.world.lock().records.update(update, |old, new| {
                new.or(old).inspect(|record| this.revisit(&Text::from(&*record.header.key.name)));
                this.queue.add_within(Task::Policies, SURVEY_DELAY);
            });
        });
        Feed::<Custom<DisruptionPolicy>>::new(cluster)
            .spawn_for(&this, |this, update| this.rules_changed(|world| &mut world.policies, update));
        Feed::<Custom<NodeBaseline>>::new(cluster)
            .spawn_for(&this, |this, update| this.rules_changed(|world| &mut world.baselines, update));
        let exporter = Arc::clone(&this);
        this.shell.exporters.add(move || exporter.gauges());
        this
    }

    pub(crate) async fn run(&self) {
        let health = self.shell.cluster.health();
        health.first_sync().await;
        let begin = || {
            *self.survey.lock() = None;
            self.revisit_all(&self.world.lock());
        };
        let reconcile = async |task| match task {
            Task::Node(name) => self.reconcile_node(&name).await,
            Task::Policies => self.reconcile_policies().await,
        };
        tokio::join!(
            self.shell.leadership.during_terms(|| self.queue.run(WORKERS, begin, reconcile)),
            health.on_change(|| self.revisit_all(&self.world.lock())),
        );
    }

    pub(crate) fn clock(&self) -> Clock {
        Clock { now: Timestamp::now(), skewed: self.shell.cluster.health().clock_is_skewed() }
    }

    /// A pod bears on its node only by whether it keeps the node from being empty.
    fn pod_changed(&self, update: Update<'_, Pod>) {
        let fleet = &mut self.world.lock().fleet;
        let bearing = |pod: &Pod| (pod.node.clone(), pod.nominated_node.clone(), pod.needs_a_node());
        let bears_alike =
            matches!(&update, Update::Put(pod) if fleet.pod(pod.key()).map(bearing) == Some(bearing(pod)));
        fleet.update_pods(update, |name| {
            if !bears_alike {
                self.revisit(name);
            }
        });
    }

    fn rules_changed<K: CustomKind>(
        &self,
        store: fn(&mut World) -> &mut Store<Custom<K>>,
        update: Update<'_, Custom<K>>,
    ) {
        let (world, mut spec_changed) = (&mut *self.world.lock(), false);
        store(world).update(update, |old, new| {
            spec_changed |= old.map(|old| &old.spec) != new.map(|new| &new.spec);
            self.queue.add_within(Task::Policies, SURVEY_DELAY);
        });
        if spec_changed {
            world.compile_pools();
            self.revisit_all(world);
        }
    }

    fn revisit(&self, node: &Text) {
        self.queue.add(Task::Node(node.clone()));
    }

    fn revisit_all(&self, world: &World) {
        world.fleet.hosts().for_each(|host| self.revisit(&host.node.name));
        world.records.iter().for_each(|record| self.revisit(&Text::from(&*record.header.key.name)));
        self.queue.add_within(Task::Policies, SURVEY_DELAY);
    }
}

//! Connects the feeds to the work queues, and the queues to the reconcilers.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use nodekeep_client::{Feed, Queue};
use nodekeep_fleet::{Key, Text, Update};
use nodekeep_runtime::{ControllerContext, Exposition};
use parking_lot::Mutex;

use crate::{
    Flags,
    lease::{self, Lease},
    node::{self, Node},
    pod::{self, Pod},
    state::{ClusterState, Group},
    templates::Templates,
};

/// A group is reconciled this long after one of its nodes changes, so that one pass handles many changes.
const GROUP_DELAY: Duration = Duration::from_millis(100);

pub(crate) struct Controller {
    pub(crate) shell: ControllerContext,
    pub(crate) flags: Flags,
    pub(crate) templates: Templates,
    /// The names of the nodes that `--node-name` and `--generate-node-name` ask for.
    pub(crate) named: BTreeSet<Text>,
    pub(crate) state: Mutex<ClusterState>,
    // Each queue has its own workers, so that a large number of pods cannot delay the renewal of a Lease.
    groups: Queue<Text>,
    leases: Queue<Text>,
    nodes: Queue<Text>,
    pods: Queue<Key>,
}

impl Controller {
    pub(crate) fn start(
        shell: ControllerContext,
        flags: Flags,
        templates: Templates,
        named: BTreeSet<Text>,
    ) -> Arc<Self> {
        let cluster = &shell.cluster.clone();
        let this = Arc::new(Self {
            state: Mutex::new(ClusterState { take_over: flags.take_over_selector.clone(), ..ClusterState::default() }),
            groups: Queue::new("groups", cluster),
            leases: Queue::new("leases", cluster),
            nodes: Queue::new("nodes", cluster),
            pods: Queue::new("pods", cluster),
            shell,
            flags,
            templates,
            named,
        });
        Feed::<Group>::new(cluster).spawn_for(&this, |this, update| {
            this.state.lock().groups.update(update, |old, new| {
                new.or(old).into_iter().for_each(|group| this.groups.add(Text::from(&*group.header.key.name)));
            });
        });
        Feed::<node::Wire>::new(cluster).spawn_for(&this, Self::node_changed);
        Feed::<lease::Wire>::new(cluster).in_namespace(lease::NAMESPACE).spawn_for(&this, Self::lease_changed);
        Feed::<pod::Wire>::new(cluster).spawn_for(&this, Self::pod_changed);
        let exporter = Arc::clone(&this);
        this.shell.exporters.add(move || exporter.gauges());
        this
    }

    pub(crate) async fn run(&self) {
        self.shell.cluster.health().first_sync().await;
        let workers = self.flags.workers.into();
        let term = async || {
            // A queue drops the keys that are added before it runs. The pod queue starts last, so it fills all four.
            tokio::join!(
                biased;
                self.leases.run(workers, || (), async |name| self.reconcile_lease(&name).await),
                self.nodes.run(workers, || (), async |name| self.reconcile_node(&name).await),
                self.groups.run(workers, || (), async |name| self.reconcile_group(&name).await),
                self.pods.run(workers, || self.requeue_all(), async |key| self.reconcile_pod(&key).await),
            );
        };
        self.shell.leadership.during_terms(term).await;
    }

    fn node_changed(&self, update: Update<'_, Node>) {
        let mut state = self.state.lock();
        let ClusterState { nodes, addresses, pending_creates, initialized, .. } = &mut *state;
        let mut nodes_with_affected_pods = Vec::new();
        nodes.update(update, |old, new| {
            let [before, after] = [old, new].map(|node| node.map(|node| node.ips.as_slice()).unwrap_or_default());
            addresses.exchange(before, after);
            if let Some(old) = old.filter(|old| new.is_none_or(|new| new.uid != old.uid || !new.ips.is_empty())) {
                addresses.release(&old.uid);
            }
            if let Some(gone) = old.filter(|old| new.is_none_or(|new| new.uid != old.uid)) {
                initialized.remove(&gone.uid);
            }
            let affects_group = old.zip(new).is_none_or(|(old, new)| !old.is_unchanged_for_group(new));
            for node in old.into_iter().chain(new) {
                pending_creates.remove(&node.name);
                if affects_group && let Some(group) = &node.group {
                    self.groups.add_within(group.name.clone(), GROUP_DELAY);
                }
                self.leases.add(node.name.clone());
                self.nodes.add(node.name.clone());
            }
            if let Some(new) = new
                && old.is_none_or(|old| !old.is_unchanged_for_pods(new))
            {
                nodes_with_affected_pods.push(new.name.clone());
            }
        });
        nodes_with_affected_pods.iter().for_each(|node| self.requeue_pods(&state, node));
    }

    pub(crate) fn lease_changed(&self, update: Update<'_, Lease>) {
        let mut state = self.state.lock();
        // The simulator sees each of its own renewals twice, in the reply and in the feed, in either order.
        if let Update::Put(lease) = &update
            && state.leases.get(&lease.key).is_some_and(|known| known.supersedes(lease))
        {
            return;
        }
        let mut holder_changed = Vec::new();
        state.leases.update(update, |old, new| {
            if old.map(|lease| lease.is_ours) != new.map(|lease| lease.is_ours) {
                holder_changed.extend(new.or(old).map(|lease| Text::from(&*lease.key.name)));
            } else if let Some(foreign) = new.filter(|lease| !lease.is_ours) {
                self.leases.add(Text::from(&*foreign.key.name));
            }
        });
        for node in holder_changed {
            self.requeue_pods(&state, &node);
            self.leases.add(node.clone());
            self.nodes.add(node);
        }
    }

    fn pod_changed(&self, update: Update<'_, Pod>) {
        let ClusterState { pods, pods_by_node, addresses, awaiting_address, .. } = &mut *self.state.lock();
        pods.update(update, |old, new| {
            let [before, after] = [old, new].map(|pod| pod.map(Pod::held_ips).unwrap_or_default());
            let mut freed_address = addresses.exchange(before, after);
            if let Some(old) = old.filter(|old| new.is_none_or(|new| new.uid != old.uid || !new.needs_ips())) {
                freed_address |= addresses.release(&old.uid);
                awaiting_address.remove(&old.key);
            }
            if freed_address {
                std::mem::take(awaiting_address).into_iter().for_each(|key| self.pods.add(key));
            }

            let [from, to] = [old, new].map(|pod| pod.and_then(|pod| Some((pod.node.as_ref()?, &pod.key))));
            if from != to
                && let Some((node, key)) = from
                && let Some(keys) = pods_by_node.get_mut(node)
            {
                keys.retain(|other| other != key);
                if keys.is_empty() {
                    pods_by_node.remove(node);
                }
            }
            if let Some((node, key)) = to {
                if from != to {
                    pods_by_node.entry(node.clone()).or_default().push(key.clone());
                }
                self.pods.add(key.clone());
            }
        });
    }

    fn requeue_pods(&self, state: &ClusterState, node: &Text) {
        state.pods_on(node).for_each(|pod| self.pods.add(pod.key.clone()));
    }

    fn requeue_all(&self) {
        let state = self.state.lock();
        state.groups.iter().for_each(|group| self.groups.add(Text::from(&*group.header.key.name)));
        self.named.iter().for_each(|name| self.nodes.add(name.clone()));
        for node in state.nodes.iter() {
            node.group.iter().for_each(|group| self.groups.add(group.name.clone()));
            self.leases.add(node.name.clone());
            self.nodes.add(node.name.clone());
            self.requeue_pods(&state, &node.name);
        }
    }

    fn gauges(&self) -> Option<Exposition> {
        if !self.shell.leadership.is_leader() {
            return None;
        }
        let state = self.state.lock();
        let controlled = || state.nodes.iter().filter(|node| state.controlled_node(&node.name).is_some());
        let running = controlled().flat_map(|node| state.pods_on(&node.name)).filter(|pod| !pod.phase.is_finished());
        let mut text = Exposition::default();
        for (name, help, count) in [
            ("nodekeep_simulated_nodes", "The number of nodes that the simulator runs.", controlled().count()),
            (
                "nodekeep_simulated_pods",
                "The number of unfinished pods on the nodes that the simulator runs.",
                running.count(),
            ),
        ] {
            text.gauge(name, help);
            text.sample(name, &[], count);
        }
        Some(text)
    }
}

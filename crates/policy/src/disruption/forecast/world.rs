//! Plays everything around the controller: the scheduler, the kubelets, the owners of pods, and the cloud.

use std::{collections::BTreeMap, sync::Arc};

use hashbrown::{HashMap, HashSet};
use jiff::Timestamp;
use nodekeep_api::{BlockingObject, Duration};
use nodekeep_fleet::{CatalogKind, Entry, Key, KeyRef, Node, Phase, Pod, Role, Text, Update};

use super::{
    availability::Availability,
    cluster::Cluster,
    setup::{Rotation, Timings, stays_unready},
};
use crate::{
    disruption::blockers::local_volumes::LocalVolumes,
    fit::{self, WhatIf},
};

/// A new Node exists for this much of its boot time. While it is not Ready, it counts against its pool's budget.
const UNREADY_FOR: Duration = Duration::from_secs(30);

enum Event {
    NodeRegisters(Box<Node>),
    NodeHasRebooted(Text),
    /// The pod becomes Ready, if it is still on this node.
    PodIsReady {
        pod: Key,
        node: Text,
    },
    NodeIsReady {
        node: Text,
        replaces: Text,
    },
}

/// What the replacement of a selected node is a copy of.
struct Template {
    node: Arc<Node>,
    /// The pods that belong to the node, such as those of DaemonSets.
    own_pods: Vec<Arc<Pod>>,
}

pub(super) struct World {
    pub(super) cluster: Cluster,
    pub(super) unreadable: Vec<CatalogKind>,
    pub(super) now: Timestamp,
    pub(super) timings: Timings,
    pub(super) availability: Availability,
    pub(super) pods_moved: usize,
    /// How many pods each Job has lost.
    pub(super) job_evictions: HashMap<Key, usize>,
    events: BTreeMap<Timestamp, Vec<Event>>,
    templates: HashMap<Text, Template>,
    /// The pods that have no node.
    pending: Vec<Key>,
    /// Whether anything has changed that could let a pending pod fit.
    may_schedule: bool,
    /// The pods that have long failed to become Ready. Their successors fail too.
    never_ready: HashSet<Key>,
    /// The pods whose volumes go with their node. Their successors are taken to get new volumes.
    with_local_volumes: HashSet<Key>,
    machines_added: usize,
}

impl World {
    pub(super) fn new(rotation: Rotation, workload_of: impl Fn(&Pod) -> BlockingObject) -> Result<Self, String> {
        let Rotation { starts_at, read_at, timings, .. } = rotation;
        let unreadable = rotation.unreadable.clone();
        let cluster = rotation.into_cluster()?;
        let mut world = Self {
            availability: Availability::new(&cluster.fleet, workload_of),
            templates: templates(&cluster),
            with_local_volumes: pods_with_local_volumes(&cluster),
            cluster,
            unreadable,
            now: starts_at,
            timings,
            pods_moved: 0,
            job_evictions: HashMap::new(),
            events: BTreeMap::new(),
            pending: Vec::new(),
            may_schedule: true,
            never_ready: HashSet::new(),
            machines_added: 0,
        };
        world.start_unready_pods(read_at);
        Ok(world)
    }

    fn start_unready_pods(&mut self, read_at: Timestamp) {
        let fleet = &self.cluster.fleet;
        let mut starting = Vec::new();
        for pod in fleet.pods().filter(|pod| !pod.ready && !pod.terminating) {
            let is_node_down = pod.node.as_ref().is_some_and(|node| fleet.host(node).is_none_or(|it| !it.node.ready));
            match &pod.node {
                Some(_) if is_node_down => {}
                Some(_) if stays_unready(pod, read_at) => drop(self.never_ready.insert(pod.key().into())),
                Some(node) => starting.push(Event::PodIsReady { pod: pod.key().into(), node: node.clone() }),
                None if pod.would_move() => self.pending.push(pod.key().into()),
                None => {}
            }
        }
        for event in starting {
            self.after(self.timings.ready, event);
        }
    }

    fn after(&mut self, delay: Duration, event: Event) {
        self.events.entry(delay.max(Duration::from_secs(1)).after(self.now)).or_default().push(event);
    }

    pub(super) fn next_event_at(&self) -> Option<Timestamp> {
        self.events.keys().next().copied()
    }

    /// Moves the clock, which must not pass the next event. Returns whether anything happens at that time.
    pub(super) fn advance_to(&mut self, time: Timestamp) -> bool {
        self.now = time;
        let Some(events) = self.events.remove(&time) else { return false };
        for event in events {
            match event {
                Event::PodIsReady { pod, node } => self.make_ready(pod.borrowed(), &node),
                Event::NodeRegisters(node) => self.put_node(Node { created: time, ready: false, ..*node }),
                Event::NodeHasRebooted(node) => self.end_reboot(&node),
                Event::NodeIsReady { node, replaces } => self.join(&node, &replaces),
            }
        }
        true
    }

    /// Whether the node is one of those that the rotation replaces.
    pub(super) fn is_selected(&self, node: &Text) -> bool {
        self.templates.contains_key(node)
    }

    pub(super) fn put_node(&mut self, node: Node) {
        self.may_schedule = true;
        self.cluster.fleet.update_nodes(Update::Put(node), |_| ());
    }

    fn put_pod(&mut self, pod: Pod) {
        self.cluster.fleet.update_pods(Update::Put(pod), |_| ());
    }

    fn make_ready(&mut self, key: KeyRef<'_>, node: &Text) {
        let pod = self.cluster.fleet.pod(key).filter(|pod| !pod.ready && pod.node.as_ref() == Some(node));
        let Some(mut pod) = pod.cloned() else { return };
        pod.become_ready(self.now);
        self.cluster.budgets.count_ready(&pod, 1);
        self.availability.gain(&pod, self.now);
        self.put_pod(pod);
    }

    /// Takes a pod off its node. It stops at once, and its owner creates its successor, which keeps its name.
    pub(super) fn remove_pod(&mut self, pod: &Pod) {
        self.delete_pod(pod);
        if !pod.would_move() || pod.owner.is_none() {
            return;
        }
        self.pods_moved += 1;
        if let Some(job) = pod.job() {
            *self.job_evictions.entry(Key::new(&pod.namespace, job)).or_default() += 1;
        }
        if pod.detached_at().is_none() {
            self.add_successor(pod, pod.name.clone());
        }
    }

    fn delete_pod(&mut self, pod: &Pod) {
        if pod.ready && !pod.terminating {
            self.cluster.budgets.count_ready(pod, -1);
            self.availability.lose(pod, self.now);
        }
        self.may_schedule = true;
        self.cluster.fleet.update_pods(Update::Remove(pod.key()), |_| ());
    }

    fn add_successor(&mut self, pod: &Pod, name: Box<str>) {
        let mut successor = pod.successor(self.now);
        successor.name = name;
        if self.with_local_volumes.contains(&Key::from(pod.key())) {
            successor.claims = None;
        }
        self.pending.push(successor.key().into());
        self.put_pod(successor);
        self.may_schedule = true;
    }

    /// Has the pod's ReplicaSet start a successor while the pod still runs.
    pub(super) fn detach_pod(&mut self, mut pod: Pod) {
        self.add_successor(&pod, name_beside(&pod));
        pod.wishes.get_or_insert_default().detached_at = Some(self.now);
        self.put_pod(pod);
    }

    /// The ReplicaSet then has one pod too many, and deletes the new one.
    pub(super) fn reattach_pod(&mut self, key: &Key) {
        let Some(mut pod) = self.cluster.fleet.pod(key.borrowed()).cloned() else { return };
        let successor = self.cluster.fleet.pod(KeyRef { namespace: &pod.namespace, name: &name_beside(&pod) });
        if let Some(successor) = successor.cloned() {
            self.delete_pod(&successor);
        }
        pod.wishes.iter_mut().for_each(|wishes| wishes.detached_at = None);
        self.put_pod(pod);
    }

    /// Binds each pending pod that fits on some node.
    pub(super) fn schedule(&mut self) {
        if !std::mem::take(&mut self.may_schedule) || self.pending.is_empty() {
            return;
        }
        let fleet = &self.cluster.fleet;
        let pods = self.pending.drain(..).filter_map(|key| Some(Arc::new(fleet.pod(key.borrowed())?.clone())));
        for (pod, node) in WhatIf::new(fleet, &self.unreadable, |_| false).schedule(pods.collect(), self.pods_moved) {
            match node {
                Some(node) => self.bind(Arc::unwrap_or_clone(pod), node),
                None => self.pending.push(pod.key().into()),
            }
        }
    }

    fn bind(&mut self, mut pod: Pod, node: Text) {
        let key = Key::from(pod.key());
        if self.never_ready.contains(&key) {
            pod.phase = Phase::Running;
        } else {
            self.after(self.timings.ready, Event::PodIsReady { pod: key, node: node.clone() });
        }
        (pod.node, pod.nominated_node) = (Some(node), None);
        self.put_pod(pod);
    }

    /// Deletes a Node with the pods that are left on it.
    pub(super) fn delete_node(&mut self, name: &Text) {
        for pod in self.cluster.fleet.pods_on(name).to_vec() {
            self.remove_pod(&pod);
        }
        self.may_schedule = true;
        self.cluster.fleet.update_nodes(Update::Remove(KeyRef { namespace: "", name }), |_| ());
    }

    /// Begins to boot a machine like the selected node `old`, and returns the machine's provider ID.
    pub(super) fn add_machine(&mut self, old: &Text) -> Option<String> {
        self.machines_added += 1;
        // No real node has this name, because it has a space.
        let name = Text::from(&format!("new node {}", self.machines_added));
        let mut node = fit::new_node_like(&self.templates.get(old)?.node, name.clone());
        (node.uid, node.provider_id) = (name.as_str().into(), name.as_str().into());
        self.after(self.timings.boot.get().saturating_sub(UNREADY_FOR.get()).into(), Event::NodeRegisters(node.into()));
        self.after(self.timings.boot, Event::NodeIsReady { node: name.clone(), replaces: old.clone() });
        Some(name.to_string())
    }

    /// Takes a node down for the boot time. The pods that are still on it go down with it.
    pub(super) fn reboot(&mut self, name: &Text) {
        let Some(node) = self.cluster.fleet.host(name).map(|host| Node::clone(host.node)) else { return };
        for pod in self.cluster.fleet.pods_on(name).to_vec() {
            self.remove_pod(&pod);
        }
        self.put_node(Node { ready: false, ..node });
        self.after(self.timings.boot, Event::NodeHasRebooted(name.clone()));
    }

    fn end_reboot(&mut self, name: &Text) {
        let Some(node) = self.cluster.fleet.host(name).map(|host| Node::clone(host.node)) else { return };
        self.put_node(Node { boot_id: format!("after {}", node.boot_id).into(), ..node });
        self.join(name, name);
    }

    fn join(&mut self, name: &Text, replaces: &Text) {
        let Some(node) = self.cluster.fleet.host(name).map(|host| Node::clone(host.node)) else { return };
        self.put_node(Node { ready: true, ready_since: Some(self.now), ..node });
        let volume_limits = &mut self.cluster.fleet.catalog.volume_limits;
        if let Some(facts) = volume_limits.facts("", replaces).cloned() {
            volume_limits.update(Update::Put(Entry { key: Key::cluster(name), facts }), |_, _| ());
        }
        for old in self.templates.get(replaces).map(|it| it.own_pods.clone()).unwrap_or_default() {
            let mut pod = old.successor(self.now);
            pod.name = format!("{} on {name}", old.name).into();
            if self.never_ready.contains(&Key::from(old.key())) {
                self.never_ready.insert(pod.key().into());
            }
            self.bind(pod, name.clone());
        }
    }
}

/// The name of a successor that runs beside its pod.
fn name_beside(pod: &Pod) -> Box<str> {
    format!("{}+", pod.name).into()
}

fn templates(cluster: &Cluster) -> HashMap<Text, Template> {
    let belongs_to_node = |pod: &&Arc<Pod>| (pod.role != Role::Workload || pod.mirror) && !pod.terminating;
    let templates = cluster.selected_hosts().map(|(host, _)| {
        let own_pods = host.pods().filter(belongs_to_node).cloned().collect();
        (host.node.name.clone(), Template { node: Arc::clone(host.node), own_pods })
    });
    templates.collect()
}

fn pods_with_local_volumes(cluster: &Cluster) -> HashSet<Key> {
    let volumes = &LocalVolumes::find(&cluster.fleet);
    let hosts = cluster.selected_hosts().filter(|(_, policy)| policy.spec.can_remove()).map(|(host, _)| host);
    let pods = hosts.flat_map(|host| host.pods().filter(move |pod| volumes.are_used_by(pod, host.node)));
    pods.map(|pod| pod.key().into()).collect()
}

//! Whether Cluster API may be asked to replace or remove a node's machine.

mod object;
mod surge;
#[cfg(test)]
mod tests;

use nodekeep_api::Machine;
use nodekeep_fleet::{Entry, Store};

#[doc(hidden)]
pub use self::{CapiObjects as Estate, OwnerChain as Lineage};
pub use self::{
    object::Object,
    surge::{SURGE, SurgeRecord, SurgeStep},
};
use crate::disruption::NodeReport;
#[doc(hidden)]
pub use crate::disruption::NodeReport as Report;

/// The annotation that puts a Machine first when its MachineSet shrinks.
pub const DELETE_FIRST: &str = "cluster.x-k8s.io/delete-machine";
/// The value that we give [`DELETE_FIRST`]. We remove the annotation only if it has this value.
pub const OURS: &str = "nodekeep";
const MIN_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";
const MAX_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size";

/// The objects of Cluster API that we read.
#[derive(Default)]
pub struct CapiObjects {
    /// The Machines.
    pub machines: Store<Entry<Object>>,
    /// The MachineSets.
    pub sets: Store<Entry<Object>>,
    /// The MachineDeployments.
    pub deployments: Store<Entry<Object>>,
    /// The Clusters.
    pub clusters: Store<Entry<Object>>,
}

/// A Machine that points back to its node, with its owners.
pub struct OwnerChain<'a> {
    objects: &'a CapiObjects,
    /// The Machine.
    pub machine: &'a Object,
    /// The MachineSet that controls the Machine.
    pub set: &'a Object,
    /// The MachineDeployment that controls that MachineSet, if there is one.
    pub deployment: Option<&'a Object>,
}

/// Whether a Machine's group can be made one smaller now, so that this Machine is the one that goes.
#[derive(Debug, PartialEq)]
pub enum Shrinking {
    /// The replicas can be lowered to this.
    To(u32),
    /// The replicas have been lowered, and the Machine is annotated to go first.
    UnderWay,
    /// Lowering the replicas now would remove another Machine, or none. The text says what is awaited.
    After(String),
}

/// Whether the Machine names this node. A node's own annotations are not enough, since its kubelet can change them.
pub fn points_back(machine: &Object, node: &Machine) -> bool {
    machine.status.node_ref.name == node.node
        && machine.spec.provider_id == node.provider_id
        && !node.provider_id.is_empty()
}

impl CapiObjects {
    /// Cluster API's report on one node.
    pub fn report(&self, node: &Machine) -> NodeReport {
        let owners = match self.lineage(node) {
            Ok(owners) => owners,
            Err(blocker) => return NodeReport { blocker: Some(blocker), ..NodeReport::default() },
        };
        NodeReport {
            drift: owners.drift(),
            group: Some(owners.group()),
            rollout: owners.rollout(),
            blocker: owners.blocker(),
            shrink_blocker: owners.shrink_blocker(),
            surge_blocker: owners.surge_blocker(),
            surge_room: owners.surge_room(),
            warning: None,
        }
    }

    /// Whether the Machine with this provider ID has gone, or is being deleted.
    pub fn has_lost(&self, provider_id: &str) -> bool {
        !self.machines.iter().any(|it| it.facts.spec.provider_id == provider_id && !it.facts.is_terminating())
    }

    /// Finds a node's Machine and its owners. An error says why we cannot retire that Machine.
    pub fn lineage(&self, node: &Machine) -> Result<OwnerChain<'_>, String> {
        let namespace = &*node.machine_namespace;
        let name = &*node.machine_name;
        if namespace.is_empty() || name.is_empty() {
            return Err("the node lacks the annotations cluster.x-k8s.io/machine and cluster-namespace".into());
        }
        let missing = |kind: &str, name: &str| format!("{kind} {namespace:.63}/{name:.253} does not exist");
        let machine = self.machines.facts(namespace, name).ok_or_else(|| missing("Machine", name))?;
        let set = match machine.owner() {
            _ if !points_back(machine, node) => Err("does not point back to this node by nodeRef and providerID"),
            _ if machine.has_label("cluster.x-k8s.io/control-plane") => {
                Err("belongs to the control plane: set spec.rollout.after on the control plane instead")
            }
            Some(("MachineSet", set)) => Ok(set),
            Some(("MachinePool", _)) => Err("belongs to a MachinePool, which cannot be told which machine to remove"),
            _ => Err("has no MachineSet, so nothing would replace it"),
        };
        let set = set.map_err(|why| format!("Machine {namespace}/{name} {why}"))?;
        let set = self.sets.facts(namespace, set).ok_or_else(|| missing("MachineSet", set))?;
        let deployment = match set.owner() {
            None => None,
            Some(("MachineDeployment", name)) => {
                Some(self.deployments.facts(namespace, name).ok_or_else(|| missing("MachineDeployment", name))?)
            }
            Some((_, name)) => return Err(missing("MachineDeployment", name)),
        };
        Ok(OwnerChain { objects: self, machine, set, deployment })
    }
}

impl<'a> OwnerChain<'a> {
    /// The object whose `replicas` sets the size of the group: the MachineDeployment, or else the MachineSet.
    pub fn scaled(&self) -> &'a Object {
        self.deployment.unwrap_or(self.set)
    }

    /// How the Machine differs from its template, if Cluster API leaves its replacement to us.
    fn drift(&self) -> Option<String> {
        if !self.deployment?.rolls_on_delete() {
            return None;
        }
        let name = &self.machine.metadata.name;
        let differences = self.machine.condition("UpToDate", "False")?.replace("* ", "").replace('\n', "; ");
        if differences.is_empty() {
            return Some(format!("Machine {name} is not up to date"));
        }
        Some(format!("Machine {name} is not up to date: {differences:.200}"))
    }

    fn group(&self) -> String {
        let kind = if self.deployment.is_some() { "MachineDeployment" } else { "MachineSet" };
        format!("{kind} {}", self.scaled().metadata.key())
    }

    fn blocker(&self) -> Option<String> {
        let cluster = self.objects.clusters.facts(&self.machine.metadata.namespace, self.machine.cluster_name());
        let chain = [
            ("Machine", Some(self.machine)),
            ("MachineSet", Some(self.set)),
            ("MachineDeployment", self.deployment),
            ("Cluster", cluster),
        ];
        chain.into_iter().find_map(|(kind, object)| {
            let object = object?;
            let key = object.metadata.key();
            if object.is_paused() {
                return Some(format!("{kind} {key} is paused"));
            }
            if object.is_terminating() { Some(format!("{kind} {key} is being deleted")) } else { None }
        })
    }

    /// The MachineSets of the group.
    fn sets(&self) -> impl Iterator<Item = &'a Object> + use<'a> {
        let (own, has_deployment) = (self.set, self.deployment.is_some());
        let all = self.objects.sets.in_namespace(&own.metadata.namespace).map(|set| &set.facts);
        all.filter(
            move |set| if has_deployment { set.owner() == own.owner() } else { set.metadata.name == own.metadata.name },
        )
    }

    fn sets_with_replicas(&self) -> usize {
        self.sets().filter(|set| set.has_replicas()).count()
    }

    /// Under `OnDelete`, lowering the replicas shrinks the oldest MachineSet that has any, whichever Machine is annotated.
    fn older_set(&self) -> Option<&'a Object> {
        let age = |set: &&'a Object| (set.metadata.creation_timestamp.timestamp(), &set.metadata.name);
        let oldest = self.sets().filter(|set| set.spec.replicas.unwrap_or_default() > 0).min_by_key(age);
        oldest.filter(|oldest| oldest.metadata.name != self.set.metadata.name)
    }

    fn rollout(&self) -> Option<String> {
        let deployment = self.deployment.filter(|deployment| !deployment.rolls_on_delete())?;
        let signs = [deployment.condition("RollingOut", "True"), self.machine.condition("UpToDate", "False")];
        let is_rolling = signs.iter().any(Option::is_some) || self.sets_with_replicas() > 1;
        if is_rolling { Some(format!("Cluster API is rolling out {} by itself", self.group())) } else { None }
    }

    fn shrink_blocker(&self) -> Option<String> {
        if self.sets_with_replicas() > 1 && !self.is_owned_by_topology() {
            let why = "several MachineSets have replicas, and the oldest would shrink";
            return Some(format!("{} cannot shrink: {why}", self.group()));
        }
        self.lowering_blocker()
    }

    fn is_owned_by_topology(&self) -> bool {
        self.scaled().has_label("topology.cluster.x-k8s.io/owned")
    }

    /// Why lowering the replicas now would not remove this Machine, or is not allowed.
    pub fn lowering_blocker(&self) -> Option<String> {
        let cannot = |why: &str| Some(format!("{} cannot shrink: {why}", self.group()));
        let scaled = self.scaled();
        if self.is_owned_by_topology() {
            return cannot("its Cluster's topology owns its replicas");
        }
        if let Some(older) = self.older_set() {
            return cannot(&format!("the older MachineSet {} would lose a Machine instead", older.metadata.name));
        }
        let is_marked_by_others = |it: &&Object| it.metadata.annotation(DELETE_FIRST).is_some_and(|by| by != OURS);
        if let Some(other) = self.siblings().filter(|other| !other.is_terminating()).find(is_marked_by_others) {
            return cannot(&format!("Machine {} is marked to go first", other.metadata.key()));
        }
        let bound = |key| scaled.metadata.annotation(key).map(str::parse::<u32>).transpose();
        let (Ok(min), Ok(max)) = (bound(MIN_SIZE), bound(MAX_SIZE)) else {
            return cannot("its autoscaler annotations are not whole numbers");
        };
        let min = min.unwrap_or(0);
        let replicas = scaled.spec.replicas.unwrap_or_default();
        if replicas <= min {
            return cannot(&format!("it is at its minimum size of {min}"));
        }
        let max = max.filter(|max| replicas - 1 > *max)?;
        cannot(&format!("it would still be over its maximum size of {max}"))
    }

    /// The other Machines of the group.
    fn siblings(&self) -> impl Iterator<Item = &Object> {
        let sets: Vec<_> = self.sets().map(|set| Some(("MachineSet", set.metadata.name.as_str()))).collect();
        let all = self.objects.machines.in_namespace(&self.machine.metadata.namespace).map(|machine| &machine.facts);
        all.filter(move |other| other.metadata.uid != self.machine.metadata.uid && sets.contains(&other.owner()))
    }

    /// Whether the group has as many Machines as it wants, and its MachineSets agree.
    fn is_at_size(&self) -> bool {
        let replicas = self.scaled().spec.replicas.unwrap_or_default();
        let of_sets: u64 = self.sets().map(|set| u64::from(set.spec.replicas.unwrap_or_default())).sum();
        replicas as usize == self.siblings().count() + 1 && of_sets == u64::from(replicas)
    }

    /// The objects must hold every Machine of the group. Comparing their number with the replicas shows whether the
    /// replicas have been lowered already, which makes a shrink safe to repeat.
    pub fn shrinking(&self) -> Shrinking {
        let is_marked = |machine: &Object| machine.metadata.annotation(DELETE_FIRST).is_some();
        let leaving = self.siblings().find(|other| other.is_terminating() || is_marked(other));
        let members = self.siblings().count() + 1;
        let replicas = self.scaled().spec.replicas.unwrap_or_default();
        match leaving {
            _ if is_marked(self.machine) && (replicas as usize) < members => Shrinking::UnderWay,
            Some(other) => Shrinking::After(format!("Machine {} to go first", other.metadata.key())),
            None if let Some(awaited) = self.unfinished_surge() => Shrinking::After(awaited),
            None if self.is_at_size() => Shrinking::To(replicas.saturating_sub(1)),
            None => Shrinking::After(format!("{} to reach its size", self.group())),
        }
    }
}

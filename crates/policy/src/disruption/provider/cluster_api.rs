//! Whether Cluster API may be asked to replace or remove a node's machine.

mod object;
#[cfg(test)]
mod tests;

use nodekeep_api::{DueReason, Machine};
use nodekeep_fleet::{Entry, Store};

pub use self::object::Object;
#[doc(hidden)]
pub use self::{CapiObjects as Estate, NodeReport as Report, OwnerChain as Lineage};

/// The annotation that puts a Machine first when its MachineSet shrinks.
pub const DELETE_FIRST: &str = "cluster.x-k8s.io/delete-machine";
/// The value of [`DELETE_FIRST`] that we may lift again.
pub const OURS: &str = "nodekeep";
const MIN_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";
const MAX_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size";

/// Cluster API's objects.
#[derive(Default)]
pub struct CapiObjects {
    /// Machines.
    pub machines: Store<Entry<Object>>,
    /// MachineSets.
    pub sets: Store<Entry<Object>>,
    /// MachineDeployments.
    pub deployments: Store<Entry<Object>>,
    /// Clusters.
    pub clusters: Store<Entry<Object>>,
}

/// What Cluster API says of one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeReport {
    /// How its Machine differs from a template that Cluster API leaves us to roll out.
    pub(crate) drift: Option<String>,
    /// The kind and name of what holds its replicas.
    pub(crate) group: Option<String>,
    rolling: Option<String>,
    objection: Option<String>,
    objection_to_shrinking: Option<String>,
}

/// A Machine that points back to its node, with its owners.
pub struct OwnerChain<'a> {
    estate: &'a CapiObjects,
    /// The Machine.
    pub machine: &'a Object,
    /// Its MachineSet.
    pub set: &'a Object,
    /// That one's MachineDeployment.
    pub deployment: Option<&'a Object>,
}

/// How a removal for good stands.
#[derive(Debug, PartialEq)]
pub enum Shrinking {
    /// The replicas can be lowered to this.
    To(u32),
    /// They have been, and our Machine is marked.
    UnderWay,
    /// Lowering them now would take another Machine, or none. This is awaited.
    After(String),
}

impl NodeReport {
    /// Why the node may not go for this reason.
    pub fn objection(&self, reason: DueReason) -> Option<&str> {
        let to_shrinking = self.objection_to_shrinking.as_ref().filter(|_| reason == DueReason::Empty);
        self.objection.as_ref().or(self.rolling.as_ref()).or(to_shrinking).map(String::as_str)
    }

    /// While Cluster API drains one node of a pool by itself, we start none of them.
    pub fn share_rollouts<'a>(reports: impl IntoIterator<Item = &'a mut Self>) {
        let mut reports: Vec<_> = reports.into_iter().collect();
        let rolling = reports.iter().find_map(|report| report.rolling.clone());
        reports.iter_mut().for_each(|report| report.rolling.clone_from(&rolling));
    }
}

/// Whether this is the Machine of that node, and not only one that the node names.
pub fn points_back(machine: &Object, ours: &Machine) -> bool {
    machine.status.node_ref.name == ours.node
        && machine.spec.provider_id == ours.provider_id
        && !ours.provider_id.is_empty()
}

impl CapiObjects {
    /// What it says of one node.
    pub fn report(&self, ours: &Machine) -> NodeReport {
        let lineage = match self.lineage(ours) {
            Ok(lineage) => lineage,
            Err(objection) => return NodeReport { objection: Some(objection), ..NodeReport::default() },
        };
        let outdated = lineage.machine.condition("UpToDate", "False");
        let drift = outdated.filter(|_| lineage.deployment.is_some_and(Object::rolls_on_delete)).map(|how| {
            let how = how.replace("* ", "").replace('\n', "; ");
            format!(
                "Machine {} is not up to date{}{how:.200}",
                ours.machine_name,
                if how.is_empty() { "" } else { ": " }
            )
        });
        NodeReport {
            drift,
            group: Some(lineage.group()),
            rolling: lineage.rolling(),
            objection: lineage.objection(),
            objection_to_shrinking: lineage.objection_to_shrinking(),
        }
    }

    /// An error says why the node's machine is not one that we can retire.
    pub fn lineage(&self, ours: &Machine) -> Result<OwnerChain<'_>, String> {
        let (namespace, name) = (&*ours.machine_namespace, &*ours.machine_name);
        if namespace.is_empty() || name.is_empty() {
            return Err("the node lacks the annotations cluster.x-k8s.io/machine and cluster-namespace".into());
        }
        let missing = |kind: &str, name: &str| format!("{kind} {namespace:.63}/{name:.253} does not exist");
        let machine = self.machines.facts(namespace, name).ok_or_else(|| missing("Machine", name))?;
        let set = match machine.owner() {
            _ if !points_back(machine, ours) => Err("does not point back to this node by nodeRef and providerID"),
            _ if machine.has_label("cluster.x-k8s.io/control-plane") => {
                Err("is of the control plane: set spec.rollout.after on that instead")
            }
            Some(("MachineSet", set)) => Ok(set),
            Some(("MachinePool", _)) => Err("is of a MachinePool, which cannot be told which machine to remove"),
            _ => Err("has no MachineSet, so nothing would replace it"),
        };
        let set = set.map_err(|why| format!("Machine {namespace}/{name} {why}"))?;
        let set = self.sets.facts(namespace, set).ok_or_else(|| missing("MachineSet", set))?;
        let deployment = set.owner().map(|(kind, name)| {
            let found = self.deployments.facts(namespace, name).filter(|_| kind == "MachineDeployment");
            found.ok_or_else(|| missing("MachineDeployment", name))
        });
        Ok(OwnerChain { estate: self, machine, set, deployment: deployment.transpose()? })
    }
}

impl<'a> OwnerChain<'a> {
    /// What holds the replicas.
    pub fn scaled(&self) -> &'a Object {
        self.deployment.unwrap_or(self.set)
    }

    fn group(&self) -> String {
        let kind = if self.deployment.is_some() { "MachineDeployment" } else { "MachineSet" };
        format!("{kind} {}", self.scaled().metadata.key())
    }

    fn objection(&self) -> Option<String> {
        let cluster = self.estate.clusters.facts(&self.machine.metadata.namespace, self.machine.cluster_name());
        let chain = [
            ("Machine", Some(self.machine)),
            ("MachineSet", Some(self.set)),
            ("MachineDeployment", self.deployment),
            ("Cluster", cluster),
        ];
        chain.into_iter().find_map(|(kind, object)| {
            let object = object?;
            let state =
                object.is_paused().then_some("paused").or(object.is_terminating().then_some("being deleted"))?;
            Some(format!("{kind} {} is {state}", object.metadata.key()))
        })
    }

    fn sets_with_replicas(&self) -> usize {
        let all = self.estate.sets.in_namespace(&self.set.metadata.namespace).map(|set| &set.facts);
        let siblings = all.filter(|set| self.deployment.is_some() && set.owner() == self.set.owner());
        siblings.filter(|set| set.has_replicas()).count()
    }

    fn rolling(&self) -> Option<String> {
        let deployment = self.deployment.filter(|deployment| !deployment.rolls_on_delete())?;
        let signs = [deployment.condition("RollingOut", "True"), self.machine.condition("UpToDate", "False")];
        let is_rolling = signs.iter().any(Option::is_some) || self.sets_with_replicas() > 1;
        is_rolling.then(|| format!("Cluster API is rolling out {} by itself", self.group()))
    }

    fn objection_to_shrinking(&self) -> Option<String> {
        let (scaled, replicas) = (self.scaled(), self.scaled().spec.replicas.unwrap_or_default());
        let bounds = [MIN_SIZE, MAX_SIZE].map(|key| scaled.metadata.annotation(key).map(str::parse::<u32>).transpose());
        let is_anothers = |machine: &&Object| machine.metadata.annotation(DELETE_FIRST).is_some_and(|by| by != OURS);
        let why = match (bounds, self.siblings().filter(|other| !other.is_terminating()).find(is_anothers)) {
            _ if scaled.has_label("topology.cluster.x-k8s.io/owned") => {
                "its Cluster's topology owns its replicas".into()
            }
            _ if self.sets_with_replicas() > 1 => {
                "several MachineSets have replicas, and the oldest would shrink".into()
            }
            (_, Some(other)) => format!("Machine {} is marked to go first", other.metadata.key()),
            ([Err(_), _] | [_, Err(_)], _) => "its autoscaler annotations are not whole numbers".into(),
            ([Ok(min), _], _) if replicas <= min.unwrap_or(0) => {
                format!("it is at its minimum size of {}", min.unwrap_or(0))
            }
            ([_, Ok(Some(max))], _) if replicas - 1 > max => {
                format!("it would still be over its maximum size of {max}")
            }
            _ => return None,
        };
        Some(format!("{} cannot shrink: {why}", self.group()))
    }

    /// The other Machines of its set.
    fn siblings(&self) -> impl Iterator<Item = &Object> {
        let all = self.estate.machines.in_namespace(&self.machine.metadata.namespace).map(|machine| &machine.facts);
        all.filter(|other| other.metadata.uid != self.machine.metadata.uid && other.owner() == self.machine.owner())
    }

    /// The estate must hold every Machine of the set. Their count is what makes this safe to repeat.
    pub fn shrinking(&self) -> Shrinking {
        let is_marked = |machine: &Object| machine.metadata.annotation(DELETE_FIRST).is_some();
        let going = self.siblings().find(|other| other.is_terminating() || is_marked(other));
        let members = self.siblings().count() + 1;
        let replicas = self.scaled().spec.replicas.unwrap_or_default();
        match going {
            _ if is_marked(self.machine) && (replicas as usize) < members => Shrinking::UnderWay,
            Some(other) => Shrinking::After(format!("Machine {} to go first", other.metadata.key())),
            None if replicas as usize == members && self.set.spec.replicas == Some(replicas) => {
                Shrinking::To(replicas.saturating_sub(1))
            }
            None => Shrinking::After(format!("{} to reach its size", self.group())),
        }
    }
}

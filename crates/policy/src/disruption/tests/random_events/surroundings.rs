//! Plays the scheduler, the cloud and cluster-autoscaler around the simulated controller.

use serde_json::json;

use super::{ProviderKind, Setup, Sim, repairs, single_replica};
use crate::disruption::{Operation, OperationStatus, ProviderReply};

pub(super) struct Surroundings {
    setup: Setup,
    pub(super) fails_next_job: bool,
    machines_added: usize,
    /// How many of the simulation's pod removals have been played out.
    removals_seen: usize,
    /// How many of the provider's operations had begun at the last call. Those are the ones that end at the next.
    operations_seen: usize,
}

impl Surroundings {
    pub(super) fn new(setup: Setup) -> Self {
        Self { setup, fails_next_job: false, machines_added: 0, removals_seen: 0, operations_seen: 0 }
    }

    pub(super) fn react(&mut self, sim: &mut Sim) {
        self.end_operations(sim);
        if self.setup.provider == ProviderKind::DrainOnly {
            let rebooting = repairs::rebooting_nodes(sim);
            let drained = sim
                .managed_nodes
                .iter()
                .filter(|(name, it)| it.status.phase == nodekeep_api::NodePhase::Removing && !rebooting.contains(name));
            for (node, _) in drained {
                sim.objects.remove(node);
            }
        }
        // Without Jobs, the group keeps its size by itself.
        let pool_size = sim.objects.values().filter(|it| it["metadata"]["labels"]["pool"] == "a").count();
        if matches!(self.setup.provider, ProviderKind::DrainOnly | ProviderKind::DeleteNode)
            && pool_size < self.setup.nodes
        {
            self.add_machine(sim);
        }
        self.move_pods(sim);
        single_replica::react(sim);
    }

    fn end_operations(&mut self, sim: &mut Sim) {
        for index in sim.provider.replies.len()..self.operations_seen {
            let mut reply = ProviderReply::from(OperationStatus::Done(sim.now));
            if std::mem::take(&mut self.fails_next_job) {
                reply.status = OperationStatus::Failed("the Job failed".into());
            } else if sim.provider.begun[index].operation == Operation::Reboot {
                repairs::reboot(sim, &sim.provider.begun[index].machine.node.clone());
            } else if matches!(sim.provider.begun[index].operation, Operation::Add | Operation::Replace) {
                let provider_id = self.add_machine(sim);
                if self.setup.names_machines {
                    reply.added_provider_id = Some(provider_id);
                }
            }
            sim.provider.replies.push((index, reply));
        }
        self.operations_seen = sim.provider.begun.len();
    }

    /// Returns the provider ID of the new machine.
    fn add_machine(&mut self, sim: &mut Sim) -> String {
        self.machines_added += 1;
        let name = format!("new{}", self.machines_added);
        let provider_id = format!("cloud://{name}");
        sim.join_as(&name, json!({"spec": {"providerID": provider_id}, "status": {"nodeInfo": {"bootID": "first"}}}));
        provider_id
    }

    /// Moves the pods that were removed, and those whose node is gone, to the schedulable node with the fewest pods.
    fn move_pods(&mut self, sim: &mut Sim) {
        let mut moving: Vec<_> =
            sim.history.pod_removals[self.removals_seen..].iter().map(|(pod, _)| pod.clone()).collect();
        self.removals_seen = sim.history.pod_removals.len();
        for (name, object) in &sim.objects {
            if object["spec"]["nodeName"].as_str().is_some_and(|node| !sim.objects.contains_key(node)) {
                moving.push(name.clone());
            }
        }
        for pod in moving {
            if single_replica::owns(&pod) {
                sim.objects.remove(&pod);
                continue;
            }
            let node = emptiest_node(sim);
            let moved = json!({"metadata": {"creationTimestamp": sim.now}, "spec": {"nodeName": node}});
            sim.patch(&pod, &moved);
        }
    }
}

/// The schedulable node with the fewest pods.
pub(super) fn emptiest_node(sim: &Sim) -> &str {
    let pods_on = |node: &str| sim.objects.values().filter(|it| it["spec"]["nodeName"] == node).count();
    let schedulable = sim.objects.iter().filter(|(_, it)| it["kind"] == "Node" && it["spec"]["unschedulable"] != true);
    schedulable.map(|(name, _)| name).min_by_key(|name| pods_on(name)).unwrap()
}

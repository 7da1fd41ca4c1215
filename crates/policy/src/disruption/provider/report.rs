//! What a provider says about one node before the node is disrupted.

use nodekeep_api::DueReason;

use crate::disruption::reasons::rules::PoolEffect;

/// A provider's report on one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeReport {
    /// How the node's machine differs from the template of its group, if the provider leaves that rollout to us.
    pub drift: Option<String>,
    /// The kind and name of the group that sets the number of such machines.
    pub group: Option<String>,
    /// A sentence about a rollout that the provider is doing by itself. It blocks every node of the pool.
    pub rollout: Option<String>,
    /// Why the provider cannot terminate the node's machine.
    pub blocker: Option<String>,
    /// Why the node's group cannot become smaller.
    pub shrink_blocker: Option<String>,
    /// Why no machine can be added for the node, apart from the size of its group.
    pub surge_blocker: Option<String>,
    /// How many machines can be added before the group is at its maximum size, if it has one.
    pub surge_room: Option<usize>,
    /// A sentence about a setting of the group that ends nodes without a drain.
    pub warning: Option<String>,
}

impl NodeReport {
    /// Why the provider blocks a disruption of the node for this reason.
    pub fn objection(&self, reason: DueReason) -> Option<&str> {
        self.blocker_for(PoolEffect::of(reason))
    }

    /// Why the provider cannot replace the node's machine.
    pub fn replacement_blocker(&self) -> Option<&str> {
        self.blocker_for(PoolEffect::Replace)
    }

    /// Why the provider cannot remove the node's machine and make its group smaller.
    pub fn removal_blocker(&self) -> Option<&str> {
        self.blocker_for(PoolEffect::Shrink)
    }

    fn blocker_for(&self, effect: PoolEffect) -> Option<&str> {
        let of_machine = self.blocker.as_deref().or(self.rollout.as_deref());
        match effect {
            PoolEffect::Replace => of_machine,
            PoolEffect::Shrink => of_machine.or(self.shrink_blocker.as_deref()),
            PoolEffect::Reboot => self.rollout.as_deref(),
        }
    }

    /// Copies a rollout to every report of a pool, because no node may start while the provider drains one by itself.
    pub fn share_rollouts<'a>(reports: impl IntoIterator<Item = &'a mut Self>) {
        let reports: Vec<_> = reports.into_iter().collect();
        let rollout = reports.iter().find_map(|report| report.rollout.clone());
        for report in reports {
            report.rollout.clone_from(&rollout);
        }
    }
}

//! Whether a policy's provider and gate can be used, as the controller last found out.

use std::collections::BTreeMap;

use nodekeep_api::{BlockerCode, BlockerState, DueReason, Gate, Provider};
use nodekeep_fleet::{Node, Text};

use crate::disruption::{CurrentBlocker, NodeReport};

/// The result of the latest inspection of one policy's provider and gate.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProviderStatus {
    /// The settings of the provider and of the gate that were inspected.
    pub subject: (Option<Provider>, Option<Gate>),
    /// Whether the rights for `drain.replaceFirst` were inspected too.
    pub replaces_first: bool,
    /// Whether the right that `due.unhealthy` needs was inspected too.
    pub repairs: bool,
    /// Why the provider or the gate cannot be used.
    pub fault: Option<String>,
    /// The provider's report on each node, by node name. It is `None` if the provider gives none, or cannot be read.
    pub machines: Option<BTreeMap<Text, NodeReport>>,
}

/// What the planner knows about a policy's provider and gate.
#[derive(Clone, Copy)]
pub(crate) enum Inspection<'a> {
    /// The policy has nothing to inspect, or this process inspects no providers, as in the plugin.
    NotNeeded,
    /// The policy's current settings have not been inspected yet.
    Pending,
    Done(&'a ProviderStatus),
}

impl<'a> Inspection<'a> {
    fn status(self) -> Option<&'a ProviderStatus> {
        match self {
            Self::Done(status) => Some(status),
            Self::NotNeeded | Self::Pending => None,
        }
    }

    pub(crate) fn report(self, node: &Node) -> Option<&'a NodeReport> {
        self.status()?.machines.as_ref()?.get(&node.name)
    }

    /// Whether the provider has yet to say if the node has drifted.
    pub(crate) fn lacks_report(self, node: &Node) -> bool {
        match self {
            Self::NotNeeded => false,
            Self::Pending => true,
            Self::Done(status) => {
                status.machines.as_ref().map_or(status.fault.is_some(), |it| !it.contains_key(&node.name))
            }
        }
    }

    /// The warning about the first node, by name, that has one.
    pub(crate) fn warning(self) -> Option<&'a str> {
        self.status()?.machines.as_ref()?.values().find_map(|report| report.warning.as_deref())
    }

    /// Why the provider or the gate cannot be used.
    pub(crate) fn error(self) -> Option<&'a str> {
        self.status()?.fault.as_deref()
    }

    /// Why the provider blocks a disruption of this node for this reason.
    pub(crate) fn blocker(self, node: &Node, reason: DueReason) -> Option<CurrentBlocker> {
        let blocker = |state, message: &str| Some(CurrentBlocker::new(BlockerCode::Provider, message).in_state(state));
        let status = match self {
            Self::NotNeeded => return None,
            Self::Pending => return blocker(BlockerState::Waiting, "the provider has not been checked yet"),
            Self::Done(status) => status,
        };
        if let Some(error) = &status.fault {
            return blocker(BlockerState::Stuck, error);
        }
        match status.machines.as_ref()?.get(&node.name) {
            Some(report) => blocker(BlockerState::Stuck, report.objection(reason)?),
            None => blocker(BlockerState::Waiting, "the provider has not looked up the node's machine yet"),
        }
    }
}

//! The state of a node's disruption, parsed from the stored status.
//!
//! The status stores a phase and several fields of the surge. This file alone says which state they stand for.

#![deny(clippy::wildcard_enum_match_arm)]

use jiff::Timestamp;
use nodekeep_api::{Machine, ManagedNodeStatus, NodePhase, Surge};

/// Where a node is in its disruption.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum State<'a> {
    /// The node is in service. If its policy has reserved a slot for it, the next step cordons it.
    Active,
    /// The node is cordoned, and will be checked again before its first eviction.
    Marked,
    /// The node is cordoned, and a machine is being added for it.
    Surging(SurgeState<'a>),
    /// The disruption was aborted and the node is back in service. The machine that was added is being removed.
    Undoing(UndoState<'a>),
    /// The node's pods are being evicted.
    Draining,
    /// The node is drained, and is being removed.
    Removing,
    /// The node has been removed. Its replacement and its evicted workloads are awaited.
    Recovering,
}

/// How far a surge has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SurgeState<'a> {
    /// The provider is asked to add a machine.
    Adding,
    /// The machine has been added, and no usable new node has been matched to it yet.
    AwaitingNode,
    /// This surge node has joined. The old node will be checked again, with the new room.
    Settling(&'a Machine),
}

/// How far the undoing of a surge has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum UndoState<'a> {
    /// The provider may still be adding the machine, which must finish before the machine can be removed.
    AwaitingAdd,
    /// The machine has been added, and it is not yet known which node it became.
    FindingNode,
    /// This surge node is checked for workloads.
    CheckingNode(&'a Machine),
    /// This surge node has run no workload since this time. It is cordoned, and then removed.
    RemovingNode(&'a Machine, Timestamp),
}

impl<'a> State<'a> {
    pub(crate) fn of(status: &'a ManagedNodeStatus) -> Self {
        match status.phase {
            NodePhase::Active => Self::Active,
            NodePhase::Marked => Self::Marked,
            NodePhase::Surging => match status.disruption.as_ref().and_then(|disruption| disruption.surge.as_ref()) {
                Some(surge) => Self::of_surge(surge),
                None => Self::Marked,
            },
            NodePhase::Draining => Self::Draining,
            NodePhase::Removing => Self::Removing,
            NodePhase::Recovering => Self::Recovering,
        }
    }

    fn of_surge(surge: &'a Surge) -> Self {
        let Some(undo) = &surge.undo else {
            return Self::Surging(match &surge.machine {
                Some(machine) => SurgeState::Settling(machine),
                None if surge.added => SurgeState::AwaitingNode,
                None => SurgeState::Adding,
            });
        };
        Self::Undoing(match (&surge.machine, undo.idle_since) {
            (Some(machine), Some(idle_since)) => UndoState::RemovingNode(machine, idle_since),
            (Some(machine), None) => UndoState::CheckingNode(machine),
            (None, _) if surge.added => UndoState::FindingNode,
            (None, _) => UndoState::AwaitingAdd,
        })
    }

    /// The surge node, in the states whose steps depend on it.
    pub(crate) fn surge_machine(self) -> Option<&'a Machine> {
        match self {
            Self::Surging(SurgeState::Settling(machine))
            | Self::Undoing(UndoState::CheckingNode(machine) | UndoState::RemovingNode(machine, _)) => Some(machine),
            Self::Surging(SurgeState::Adding | SurgeState::AwaitingNode)
            | Self::Undoing(UndoState::AwaitingAdd | UndoState::FindingNode)
            | Self::Active
            | Self::Marked
            | Self::Draining
            | Self::Removing
            | Self::Recovering => None,
        }
    }
}

//! What follows when the API server refuses a write.
//!
//! The step is decided again, with the refusal among its inputs. The decision that asked for the write then either waits
//! until its deadline or aborts, and the status shows the refusal as the blocker `WriteRefused`.

use jiff::Timestamp;
use nodekeep_api::{Blocker, BlockerCode, Duration, MachineFailure, ManagedNodeStatus, Reason};

use super::{AbortReason, Action, Step, StepInput, Transition};
use crate::disruption::{CurrentBlocker, Marking};

/// The writes that a step can ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Write {
    /// The patch that gives a Node a cordon, a taint, a label or an annotation of ours.
    AddMarks,
    /// The patch that removes our marks from a Node.
    LiftMarks,
    /// The deletion of the Node, or of the surge node.
    DeleteNode,
    /// The deletion of the ManagedNode.
    DeleteManagedNode,
    /// A write of the provider, such as the creation of a Job.
    OfProvider,
}

/// A write that the API server has refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefusedWrite {
    /// Which write it was.
    pub write: Write,
    /// A sentence that names the write and quotes the API server.
    pub message: String,
    /// Whether the request itself was rejected, as by RBAC or a webhook. Otherwise the server failed or was overloaded.
    pub is_rejection: bool,
}

impl Action {
    /// The single write that this action makes. Evictions are many writes, and each has its own blocker.
    pub(crate) fn write(&self) -> Option<Write> {
        match self {
            Self::Mark(Marking::None | Marking::Renewed | Marking::Cordoned) => Some(Write::LiftMarks),
            Self::Mark(
                Marking::Repairable
                | Marking::OutOfService
                | Marking::Due
                | Marking::Shielded
                | Marking::Disrupted
                | Marking::Unlisted
                | Marking::Manual,
            ) => Some(Write::AddMarks),
            Self::DeleteNode | Self::DeleteNewcomer => Some(Write::DeleteNode),
            Self::Finish => Some(Write::DeleteManagedNode),
            Self::Wait | Self::Evict(_) | Self::Force(_) | Self::Detach(_) | Self::Order(_) => None,
        }
    }
}

impl<'a> StepInput<'a> {
    pub(super) fn refusal_of(&self, write: Write) -> Option<&'a RefusedWrite> {
        self.refusal.filter(|refusal| refusal.write == write)
    }

    pub(super) fn is_refused(&self, write: Write) -> bool {
        self.refusal_of(write).is_some()
    }

    /// The reason to abort after the provider has rejected a request with the message `why`.
    pub(super) fn provider_rejection(&self, why: &str) -> AbortReason {
        match self.refusal {
            Some(refusal) => AbortReason::Refused(refusal.message.clone()),
            None => AbortReason::Failed(why.into()),
        }
    }

    pub(super) fn refusal_blocker(&self) -> Option<CurrentBlocker> {
        self.refusal.map(|refusal| CurrentBlocker::write_refused(&refusal.message))
    }

    /// The `WriteRefused` blocker that an earlier step has stored.
    pub(super) fn stored_refusal(&self) -> Option<&'a Blocker> {
        self.status.blocked_by.iter().find(|blocker| blocker.code == BlockerCode::WriteRefused)
    }

    /// Whether an earlier decision of this step aborted, and its uncordon was refused. The step must then abort again.
    pub(super) fn is_abort_refused(&self) -> bool {
        self.is_refused(Write::LiftMarks)
    }

    /// Halts the policy once this step's refusal has lasted for `timeout`. Until then, it returns that deadline.
    pub(super) fn halt_if_refusal_lasts(&self, status: &mut ManagedNodeStatus, timeout: Duration) -> Option<Timestamp> {
        let blocker = self.refusal_blocker()?;
        let stored = self.status.blocked_by.iter().find(|stored| blocker.continues(stored));
        let first_refused_at = stored.map_or(self.clock.now, |stored| stored.since);
        // A resume starts the wait again.
        let deadline = self.deadline(first_refused_at.max(self.resumed_at().unwrap_or_default()), timeout);
        if self.clock.now < deadline {
            return Some(deadline);
        }
        // An earlier failure has halted the policy already, and its message says what is left to do by hand.
        if self.unresumed_failure(status).is_none() {
            let failure = MachineFailure { at: self.clock.now, reason: Reason::WriteRefused, message: blocker.message };
            status.mishap = Some(failure.into());
        }
        None
    }
}

impl Transition<'_, '_> {
    /// Waits for a write that the node cannot do without. After `provider.timeout` of refusals, the policy halts.
    pub(super) fn await_refused_write(mut self, awaited: &str) -> Step {
        let deadline = self.input.halt_if_refusal_lasts(&mut self.status, self.disruption.provider.timeout);
        self.wait_for(awaited).until(deadline)
    }
}

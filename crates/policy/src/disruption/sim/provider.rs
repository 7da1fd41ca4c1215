//! A provider that records what it has begun, and answers as it is told to.

use super::{Faults, WriteKind};
use crate::disruption::{Operation, OperationStatus, ProviderReply, ProviderRequest, reconcile::ErrorKind};

#[derive(Default)]
pub(crate) struct SimProvider {
    /// The operations that have begun, in order.
    pub(crate) begun: Vec<ProviderRequest>,
    /// The answer for every operation of a kind. The last entry counts, and without one the operation is running.
    pub(crate) answers: Vec<(Operation, OperationStatus)>,
    /// The answer for one operation, by its index in `begun`. It comes before `answers`.
    pub(crate) replies: Vec<(usize, ProviderReply)>,
    /// Why the provider would not take any node.
    pub(crate) blocker: Option<&'static str>,
    /// Whether the provider fails when it is asked that.
    pub(crate) is_unreachable: bool,
}

impl SimProvider {
    /// Like the Job provider, this recognises a request by the values that a Job's name is made from.
    pub(super) fn call(&mut self, request: &ProviderRequest, faults: &mut Faults) -> ProviderReply {
        let identity =
            |it: &ProviderRequest| (it.operation, it.machine.node_uid.clone(), it.started_at, it.call.retries);
        let answer = self.answers.iter().rfind(|(operation, _)| *operation == request.operation);
        let answer = answer.map_or(OperationStatus::Running("the Job".into()), |(_, answer)| answer.clone());
        if let Some(index) = self.begun.iter().position(|other| identity(other) == identity(request)) {
            let reply = self.replies.iter().find(|(other, _)| *other == index);
            return reply.map_or(answer.into(), |(_, reply)| reply.clone());
        }
        if !request.may_begin {
            return OperationStatus::Idle("permission to begin".into()).into();
        }
        if matches!(answer, OperationStatus::Denied(_) | OperationStatus::Refused(_)) {
            return answer.into();
        }
        if let Err(error) = faults.admit(WriteKind::OfProvider, &request.machine.node) {
            let message = format!("the Job could not be created: {error}");
            let status = match error.kind {
                ErrorKind::Rejected => OperationStatus::Denied(message.clone()),
                ErrorKind::ServerError | ErrorKind::Stale | ErrorKind::Unanswered => {
                    OperationStatus::Unknown(message.clone())
                }
            };
            return ProviderReply { refusal: Some(message), ..status.into() };
        }
        self.begun.push(request.clone());
        answer.into()
    }
}

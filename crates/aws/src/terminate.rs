//! Terminates an instance through its group, at most once.
//!
//! The call has no idempotency token, and reads lag. So after a call that may have reached AWS, nothing is concluded from an
//! untouched instance until the lag has passed. The group's size is never written: the call names the instance, and AWS
//! lowers the size itself.

use jiff::{SignedDuration, Timestamp};
use nodekeep_api::AwsProvider;
use nodekeep_policy::disruption::{Operation, OperationStatus, ProviderReply, ProviderRequest, UNRELIABLE_STATE};

use crate::{
    Aws, Error,
    api::{Member, Present},
    client::{Call, Service},
    instance_id::InstanceId,
    reads::{in_no_group, refusal_of_group},
    writes::{Sent, Token},
};

/// EC2 lists a terminated instance for about this long.
const EC2_FORGETS_AFTER: SignedDuration = SignedDuration::from_hours(1);

/// The reply when AWS could not be read, so that nothing is known.
pub(crate) fn unknown(error: &Error) -> ProviderReply {
    OperationStatus::Unknown(format!("AWS, which could not be asked: {error}")).into()
}

fn running(id: &InstanceId) -> OperationStatus {
    OperationStatus::Running(format!("AWS to terminate instance {id}"))
}

impl Aws {
    /// Answers a request to replace or remove a machine. It is done once EC2 says that the instance is terminated.
    pub async fn terminate(&self, settings: &AwsProvider, request: &ProviderRequest) -> ProviderReply {
        self.try_terminate(settings, request).await.map_or_else(|error| unknown(&error), ProviderReply::from)
    }

    async fn try_terminate(&self, settings: &AwsProvider, request: &ProviderRequest) -> Result<OperationStatus, Error> {
        let client = self.client()?;
        let id = InstanceId::of(&request.machine.provider_id, &client.region).map_err(Error::Misconfigured)?;
        let token = Token::of(request);
        let sent = self.writes.lock().sent(&token, request.waiting_since);
        // This is taken before the reads, which must all come after the lag.
        let is_within_lag = matches!(sent, Some(Sent::Maybe(at)) if at.elapsed() < self.flags.aws_read_lag);
        let has_begun = request.call.begun || sent == Some(Sent::Accepted);
        let ids = std::slice::from_ref(&id);
        match client.instances(ids).await?.first().map(|instance| instance.instance_state.name.as_str()) {
            Some("terminated") => return Ok(OperationStatus::Done(Timestamp::now())),
            Some("shutting-down") => return Ok(running(&id)),
            Some(_) if has_begun => return Ok(running(&id)),
            Some(_) | None => {}
        }
        let member = client.members(ids).await?.pop();
        // An empty read shows nothing, until enough time has passed for EC2 to have forgotten the instance.
        if has_begun && member.is_none() && Timestamp::now().duration_since(request.waiting_since) > EC2_FORGETS_AFTER {
            return Ok(OperationStatus::Done(Timestamp::now()));
        }
        if has_begun || member.as_ref().is_some_and(Member::is_terminating) {
            return Ok(running(&id));
        }
        if is_within_lag {
            return Ok(OperationStatus::Unknown(format!(
                "AWS to show whether an earlier call has terminated instance {id}"
            )));
        }
        let Some(member) = member else { return Ok(OperationStatus::Refused(in_no_group(&id))) };
        if let Some(why) = refusal_of_group(settings, &id, &member.group) {
            return Ok(OperationStatus::Refused(why));
        }
        if member.is_starting() {
            return Ok(OperationStatus::Idle(format!("instance {id} to be InService")));
        }
        if !request.may_begin {
            return Ok(OperationStatus::Idle(UNRELIABLE_STATE.into()));
        }
        self.send_termination(request, &member, &token).await
    }

    async fn send_termination(
        &self,
        request: &ProviderRequest,
        member: &Member,
        token: &Token,
    ) -> Result<OperationStatus, Error> {
        let (client, id) = (self.client()?, &member.instance_id);
        let Some(state) = client.group_state(&member.group).await? else {
            return Ok(OperationStatus::Refused(in_no_group(id)));
        };
        // If someone has written the group's old size, the group is lowered enough already.
        let is_lowered = request.surge_provider_id.is_some() && state.group.is_over_its_size();
        let shrinks = request.operation == Operation::Remove && !is_lowered && !self.has_lost_surge(request).await?;
        let report = state.report(member, None);
        let blocker = match &request.surge_provider_id {
            _ if !shrinks => report.replacement_blocker().map(String::from),
            // A surge leaves the zones as even as they were.
            Some(_) => report.replacement_blocker().map(String::from).or_else(|| state.size_blocker(member)),
            None => report.removal_blocker().map(String::from),
        };
        if let Some(why) = blocker {
            return Ok(OperationStatus::Refused(why));
        }
        let call = Call::new(Service::AutoScaling, "TerminateInstanceInAutoScalingGroup")
            .with("InstanceId", id)
            .with("ShouldDecrementDesiredCapacity", &shrinks);
        Ok(match self.write::<Present>(&call, token, &member.group).await {
            Ok(_) => running(id),
            Err(Error::NotNow(why)) => OperationStatus::Idle(format!("another try, because {why}")),
            Err(Error::Misconfigured(why)) => OperationStatus::Denied(why),
            // AWS says the same of an instance that is leaving already and of a group at its minimum.
            Err(Error::Rejected(why)) => match client.members(std::slice::from_ref(id)).await?.pop() {
                Some(member) if !member.is_terminating() => OperationStatus::Refused(why),
                _ => OperationStatus::Unknown(format!("AWS to show what has become of instance {id}")),
            },
            Err(error @ (Error::Unanswered(_) | Error::NoSuchTemplate)) => return Err(error),
        })
    }

    /// Whether the instance that a surge added has left again, as when cluster-autoscaler has written the group's old size.
    /// The old instance is then replaced, since a removal would leave the group one short.
    async fn has_lost_surge(&self, request: &ProviderRequest) -> Result<bool, Error> {
        let client = self.client()?;
        let added = request.surge_provider_id.as_ref().filter(|added| **added != request.machine.provider_id);
        let Some(Ok(added)) = added.map(|added| InstanceId::of(added, &client.region)) else { return Ok(false) };
        Ok(client.members(&[added]).await?.first().is_none_or(Member::is_terminating))
    }
}

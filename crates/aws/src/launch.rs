//! Launches one instance beside a node's own, for a surge.
//!
//! The call has an idempotency token, so sending it again launches nothing more, and gives the same instance's ID.

use jiff::{SignedDuration, Timestamp};
use nodekeep_api::AwsProvider;
use nodekeep_policy::disruption::{OperationStatus, ProviderReply, ProviderRequest, UNRELIABLE_STATE};
use serde::Deserialize;

use crate::{
    Aws, Error,
    api::{List, Member},
    client::{Call, Service},
    instance_id::InstanceId,
    reads::{in_no_group, refusal_of_group},
    terminate::unknown,
    writes::Token,
};

/// AWS does not say for how long it remembers a token.
const TOKEN_LIFETIME: SignedDuration = SignedDuration::from_hours(1);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Launch {
    #[serde(default)]
    instances: List<Launched>,
    #[serde(default)]
    errors: List<LaunchError>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Launched {
    instance_ids: List<InstanceId>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct LaunchError {
    error_code: String,
    error_message: String,
}

impl Aws {
    /// Answers a request to add a machine. The reply names the new instance.
    pub async fn launch(&self, settings: &AwsProvider, request: &ProviderRequest) -> ProviderReply {
        self.try_launch(settings, request).await.unwrap_or_else(|error| unknown(&error))
    }

    async fn try_launch(&self, settings: &AwsProvider, request: &ProviderRequest) -> Result<ProviderReply, Error> {
        let (client, token) = (self.client()?, Token::of(request));
        if let Some(reply) = self.writes.lock().launches.get(&token) {
            return Ok(reply.clone());
        }
        // An abort begins a new wait, and may not begin a launch.
        let earliest = if request.may_begin { request.waiting_since } else { request.started_at };
        let sent = self.writes.lock().sent(&token, earliest);
        if !request.may_begin {
            // Auto Scaling tells the result of a token only to another launch with it.
            return Ok(match sent {
                Some(_) => OperationStatus::Unknown("proof of whether an earlier call has launched an instance".into()),
                None => OperationStatus::Idle(UNRELIABLE_STATE.into()),
            }
            .into());
        }
        let give_up =
            |why| Ok(if sent.is_some() { OperationStatus::Failed(why) } else { OperationStatus::Refused(why) }.into());
        if sent.is_some() && Timestamp::now().duration_since(request.waiting_since) > TOKEN_LIFETIME {
            return give_up("the launch is over an hour old, so AWS may have forgotten its token".into());
        }
        let id = InstanceId::of(&request.machine.provider_id, &client.region).map_err(Error::Misconfigured)?;
        let Some(member) = client.members(std::slice::from_ref(&id)).await?.pop() else {
            return give_up(in_no_group(&id));
        };
        if let Some(why) = refusal_of_group(settings, &id, &member.group) {
            return give_up(why);
        }
        match (self.obstacle_to_launch(&member).await?, sent) {
            // An earlier launch may be what has filled the group. Only another call can tell, and AWS guards the maximum.
            (None, _) | (Some(OperationStatus::Idle(_)), Some(_)) => {}
            (Some(OperationStatus::Refused(why)), Some(_)) => {
                return Ok(OperationStatus::Unknown(format!("this to be fixed: {why}")).into());
            }
            (Some(status), _) => return Ok(status.into()),
        }
        let call = Call::new(Service::AutoScaling, "LaunchInstances")
            .with("AutoScalingGroupName", &member.group)
            .with("RequestedCapacity", &1)
            .with("ClientToken", &token.0)
            .with_list("AvailabilityZones.member", &[&member.availability_zone]);
        match self.write::<Launch>(&call, &token, &member.group).await {
            Ok(launch) => Ok(self.writes.lock().launches.entry(token).or_insert(reply_to(&launch, &member)).clone()),
            Err(Error::NotNow(why)) if sent.is_none() => {
                Ok(OperationStatus::Idle(format!("another try, because {why}")).into())
            }
            Err(Error::Misconfigured(why) | Error::Rejected(why)) => give_up(why),
            Err(error @ Error::NoSuchTemplate) => give_up(error.to_string()),
            Err(error @ (Error::NotNow(_) | Error::Unanswered(_))) => Err(error),
        }
    }

    async fn obstacle_to_launch(&self, member: &Member) -> Result<Option<OperationStatus>, Error> {
        let Some(state) = self.client()?.group_state(&member.group).await? else {
            return Ok(Some(OperationStatus::Refused(in_no_group(&member.instance_id))));
        };
        let report = state.report(member, None);
        if let Some(why) = report.replacement_blocker().or(report.surge_blocker.as_deref()) {
            return Ok(Some(OperationStatus::Refused(why.into())));
        }
        let awaited = format!("Auto Scaling group {} to be below its maximum size", member.group);
        Ok((report.surge_room == Some(0)).then_some(OperationStatus::Idle(awaited)))
    }
}

/// A failed launch comes as a successful reply that lists errors.
fn reply_to(launch: &Launch, old: &Member) -> ProviderReply {
    if let Some(id) = launch.instances.items.iter().flat_map(|it| &it.instance_ids.items).next() {
        let added_provider_id = Some(id.provider_id(&old.availability_zone));
        return ProviderReply { added_provider_id, ..OperationStatus::Done(Timestamp::now()).into() };
    }
    match launch.errors.items.first() {
        Some(LaunchError { error_code, error_message }) => OperationStatus::Denied(format!(
            "AWS could not launch an instance in Auto Scaling group {}: {error_code:.64}: {error_message:.300}",
            old.group
        )),
        None => OperationStatus::Failed("the reply to LaunchInstances names neither an instance nor an error".into()),
    }
    .into()
}

//! The Job provider: it runs one of the user's Jobs for each operation.

mod added_machine;
mod runner;
mod template;

use std::collections::BTreeMap;

use nodekeep_api::{DueReason, Machine};
use nodekeep_fleet::Text;
use nodekeep_policy::disruption::{NodeReport, OperationStatus, ProviderReply, ProviderRequest};

pub(super) use self::runner::JobRunner;
use super::{Answer, MachineProvider, PoolToInspect};

pub(super) struct JobProvider<'a>(pub(super) JobRunner<'a>);

impl MachineProvider for JobProvider<'_> {
    fn inspect<'a>(&'a self, pool: &'a PoolToInspect) -> Answer<'a, Option<BTreeMap<Text, NodeReport>>> {
        Box::pin(async { self.0.inspect(pool).await.map(|()| None) })
    }

    fn check<'a>(&'a self, _: &'a Machine, _: DueReason) -> Answer<'a, Option<String>> {
        Box::pin(async {
            self.0.template().await?;
            self.0.check_rights().await?;
            Ok(None)
        })
    }

    fn replace<'a>(&'a self, request: &'a ProviderRequest) -> Answer<'a, ProviderReply> {
        Box::pin(self.0.run(request))
    }

    fn remove<'a>(&'a self, request: &'a ProviderRequest) -> Answer<'a, ProviderReply> {
        Box::pin(self.0.run(request))
    }

    fn add<'a>(&'a self, request: &'a ProviderRequest) -> Answer<'a, ProviderReply> {
        Box::pin(async {
            let mut reply = self.0.run(request).await?;
            if matches!(reply.status, OperationStatus::Done(_)) {
                reply.added_provider_id = added_machine::named_by(self.0.cluster(), &self.0.job_key(request)).await?;
            }
            Ok(reply)
        })
    }
}

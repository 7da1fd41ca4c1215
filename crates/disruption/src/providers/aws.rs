//! The AWS provider, which the crate `nodekeep-aws` implements.

use std::collections::BTreeMap;

use nodekeep_api::{AwsProvider as Settings, DueReason, Machine};
use nodekeep_aws::Aws;
use nodekeep_client::Error;
use nodekeep_fleet::Text;
use nodekeep_policy::disruption::{NodeReport, ProviderReply, ProviderRequest};

use super::{Answer, MachineProvider, PoolToInspect, ProviderError};

pub(super) struct AwsProvider<'a> {
    pub(super) aws: &'a Aws,
    pub(super) settings: &'a Settings,
}

impl MachineProvider for AwsProvider<'_> {
    fn inspect<'a>(&'a self, pool: &'a PoolToInspect) -> Answer<'a, Option<BTreeMap<Text, NodeReport>>> {
        Box::pin(async {
            let reports = self.aws.inspect(self.settings, &pool.machines).await;
            let mut reports = reports.map_err(|error| ProviderError::Misconfigured(error.to_string()))?;
            for (node, other) in &pool.shared_provider_ids {
                let blocker =
                    format!("node {other} has the same provider ID: find out which of the two is wrong, and delete it");
                reports.insert(node.clone(), NodeReport { blocker: Some(blocker), ..NodeReport::default() });
            }
            Ok(Some(reports))
        })
    }

    fn check<'a>(&'a self, machine: &'a Machine, reason: DueReason) -> Answer<'a, Option<String>> {
        Box::pin(async move {
            match self.aws.check(self.settings, machine).await {
                Ok(report) => Ok(report.objection(reason).map(String::from)),
                Err(error) if error.may_pass() => Err(Error::Withheld(error.to_string()).into()),
                Err(error) => Err(ProviderError::Misconfigured(error.to_string())),
            }
        })
    }

    fn replace<'a>(&'a self, request: &'a ProviderRequest) -> Answer<'a, ProviderReply> {
        Box::pin(async { Ok(self.aws.terminate(self.settings, request).await) })
    }

    fn remove<'a>(&'a self, request: &'a ProviderRequest) -> Answer<'a, ProviderReply> {
        self.replace(request)
    }

    fn add<'a>(&'a self, request: &'a ProviderRequest) -> Answer<'a, ProviderReply> {
        Box::pin(async { Ok(self.aws.launch(self.settings, request).await) })
    }
}

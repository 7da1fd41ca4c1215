//! Instance IDs, and the provider IDs that hold them.

use std::fmt;

use serde::Deserialize;

/// The ID of an EC2 instance, such as `i-0123456789abcdef0`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(transparent)]
pub(crate) struct InstanceId(String);

impl InstanceId {
    /// Parses `aws:///ZONE/i-ID` strictly, since a kubelet chooses its own provider ID. An error is a whole sentence.
    pub(crate) fn of(provider_id: &str, region: &str) -> Result<Self, String> {
        let is_id = |id: &str| {
            let digits = id.strip_prefix("i-").unwrap_or_default();
            [8, 17].contains(&digits.len()) && digits.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
        };
        let parts = provider_id.strip_prefix("aws:///").and_then(|rest| rest.split_once('/'));
        match parts.filter(|(_, id)| is_id(id)) {
            Some((zone, id)) if zone.starts_with(region) => Ok(Self(id.into())),
            Some((zone, _)) => Err(format!(
                "the node is in zone {zone:.32}, and the controller's AWS region is {region}: correct that region"
            )),
            None => Err(format!(
                "the node's provider ID \"{provider_id:.100}\" is not of the form aws:///ZONE/i-ID: leave the node out of this policy"
            )),
        }
    }

    pub(crate) fn provider_id(&self, zone: &str) -> String {
        format!("aws:///{zone}/{self}")
    }
}

impl fmt::Display for InstanceId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

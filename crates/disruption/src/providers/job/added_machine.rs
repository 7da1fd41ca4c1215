//! Which machine an `add` Job has added. A Job says so with the line `providerID=…` in its termination message.

use k8s_openapi::api::core::v1::Pod;
use nodekeep_client::{Cluster, Error, Feed, Kind, Wire};
use nodekeep_fleet::{Key, KeyRef};
use serde::Deserialize;

/// Decodes a pod into the provider ID that it names.
#[derive(Deserialize)]
#[serde(transparent)]
struct JobPod(Pod);

impl Wire for JobPod {
    type Record = Option<String>;

    fn kind() -> Kind {
        Kind::of::<Pod>()
    }

    fn identity(&self) -> (KeyRef<'_>, &str) {
        let metadata = &self.0.metadata;
        let [namespace, name, version] = [&metadata.namespace, &metadata.name, &metadata.resource_version]
            .map(|it| it.as_deref().unwrap_or_default());
        (KeyRef { namespace, name }, version)
    }

    fn into_record(self) -> Result<Option<String>, String> {
        let status = self.0.status.unwrap_or_default();
        if status.phase.as_deref() != Some("Succeeded") {
            return Ok(None);
        }
        let containers = status.container_statuses.into_iter().flatten();
        let mut messages = containers.filter_map(|container| container.state?.terminated?.message);
        Ok(messages.find_map(|message| provider_id_in(&message).map(String::from)))
    }
}

fn provider_id_in(message: &str) -> Option<&str> {
    let mut named = message.lines().filter_map(|line| line.trim().strip_prefix("providerID="));
    named.rfind(|provider_id| !provider_id.is_empty())
}

/// The provider ID that a succeeded pod of this Job names, if any does.
pub(super) async fn named_by(cluster: &Cluster, job: &Key) -> Result<Option<String>, Error> {
    let selector = format!("batch.kubernetes.io/job-name={}", job.name);
    let (pods, _) = Feed::<JobPod>::new(cluster).in_namespace(&job.namespace).labelled(&selector).list_live().await?;
    Ok(pods.into_iter().flatten().next())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_line_that_names_a_machine_counts() {
        for (message, expected) in [
            ("providerID=aws:///a/i-1", Some("aws:///a/i-1")),
            ("scaled to 4\r\nproviderID=old\r\n providerID=new \r\n", Some("new")),
            ("providerID=\n", None),
            ("added a machine with providerID=x", None),
        ] {
            assert_eq!(provider_id_in(message), expected, "{message:?}");
        }
    }
}

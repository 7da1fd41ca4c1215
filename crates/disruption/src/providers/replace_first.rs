//! Checks that the controller can carry out `drain.replaceFirst`. A policy that it cannot starts no node.

use k8s_openapi::api::apps::v1::ReplicaSet;
use nodekeep_client::{Kind, Permission, Wire};
use nodekeep_fleet::{KeyRef, wire};

use super::{PoolToInspect, ProviderError, Providers};

impl Providers {
    pub(super) async fn inspect_replace_first(
        &self,
        pool: &PoolToInspect,
        was_usable: bool,
    ) -> Result<(), ProviderError> {
        let missing = |what: String| {
            ProviderError::Misconfigured(format!(
                "drain.replaceFirst needs the controller to {what}: set the chart's value disruption.allowReplaceFirst=true"
            ))
        };
        let rights = [("patch", wire::Pod::kind()), ("get", wire::Pod::kind()), ("get", Kind::of::<ReplicaSet>())];
        // The chart grants these rights together, so the first is enough to notice that they have been taken away.
        let checked = if was_usable { 1 } else { rights.len() };
        for (verb, kind) in rights.into_iter().take(checked).filter(|_| pool.checks_rights) {
            if !self.cluster.may(&Permission::new(verb, &kind, "", KeyRef { namespace: "", name: "" })).await? {
                return Err(missing(format!("have the right to {verb} {}", kind.plural)));
            }
        }
        if !self.context.cluster.health().is_synced(&wire::Deployment::kind().name) {
            return Err(missing("list and watch Deployments, which it has not done yet".into()));
        }
        Ok(())
    }
}

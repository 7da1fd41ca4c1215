//! Checks which calls RBAC allows this process to make.

use std::{fmt, time::Duration};

use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use nodekeep_fleet::KeyRef;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{Cluster, Error, Kind};

const REVIEW_PERIOD: Duration = Duration::from_secs(5);

/// The permission to make one call, in the form of an access review's `resourceAttributes`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Permission {
    verb: &'static str,
    group: String,
    resource: String,
    subresource: &'static str,
    namespace: String,
    name: String,
}

impl Permission {
    /// Describes a permission. An empty `subresource` means the object itself, and an empty name in `key` means any
    /// object.
    pub fn new(verb: &'static str, kind: &Kind, subresource: &'static str, key: KeyRef<'_>) -> Self {
        let group = kind.api_version.split_once('/').map_or("", |(group, _)| group).into();
        Self {
            verb,
            group,
            resource: kind.plural.clone(),
            subresource,
            namespace: key.namespace.into(),
            name: key.name.into(),
        }
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.subresource.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.verb, self.resource, self.subresource)
    }
}

impl Cluster {
    /// Asks the API server whether this process has `permission`. The request changes nothing in the cluster.
    pub async fn may(&self, permission: &Permission) -> Result<bool, Error> {
        let review = json!({"spec": {"resourceAttributes": permission}});
        let reply: Value = self.review(&Kind::of::<SelfSubjectAccessReview>(), &review).await?;
        Ok(reply.pointer("/status/allowed") == Some(&Value::Bool(true)))
    }

    /// Checks each denied permission periodically, and clears the denial once the permission is granted. Without this
    /// the process could stay unready, because the denied call may never be made again. This function never returns.
    pub async fn review_denials(&self) {
        // The reviews use a separate `Health`. Otherwise a denied review would be recorded as a denial, be reviewed in
        // turn, and never expire.
        let reviewer = self.aside();
        loop {
            tokio::time::sleep(REVIEW_PERIOD).await;
            for permission in self.health().denials() {
                if reviewer.may(&permission).await.is_ok_and(|is_allowed| is_allowed) {
                    self.health().observe_permission(|| permission, false);
                }
            }
        }
    }
}

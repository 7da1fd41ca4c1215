//! What RBAC lets us do.

use std::{fmt, time::Duration};

use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use nodekeep_fleet::KeyRef;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{Cluster, Error, Kind};

const REVIEW_PERIOD: Duration = Duration::from_secs(5);

/// The right to make one call, as an access review spells it.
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
    /// An empty `subresource` means the object itself, and an empty name in `key` means any.
    pub fn new(verb: &'static str, kind: &Kind, subresource: &'static str, key: KeyRef<'_>) -> Self {
        let group = kind.api_version.split_once('/').map_or("", |(group, _)| group).into();
        let (resource, namespace, name) = (kind.plural.clone(), key.namespace.into(), key.name.into());
        Self { verb, group, resource, subresource, namespace, name }
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.subresource.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.verb, self.resource, self.subresource)
    }
}

impl Cluster {
    /// Whether we have this permission. Asking changes nothing.
    pub async fn may(&self, permission: &Permission) -> Result<bool, Error> {
        let question = json!({"spec": {"resourceAttributes": permission}});
        let answer: Value = self.review(&Kind::of::<SelfSubjectAccessReview>(), &question).await?;
        Ok(answer.pointer("/status/allowed") == Some(&Value::Bool(true)))
    }

    /// Notices when a denied permission is back, since the call itself may never be made again. Never returns.
    pub async fn review_denials(&self) {
        // Or a denied review would itself be reviewed, and never lapse.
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

//! The records that lead from an admission webhook to its pods.

use crate::{Entry, Key, Labels, catalog::entry, wire};

/// One webhook of a ValidatingWebhookConfiguration or a MutatingWebhookConfiguration.
#[derive(PartialEq)]
pub struct Webhook {
    /// The webhook's name.
    pub name: String,
    /// Whether the API server refuses a request when it cannot reach the webhook.
    pub fails_closed: bool,
    /// The Service that the API server calls. A webhook that has a URL has none.
    pub service: Option<Key>,
}

impl From<wire::WebhookConfiguration> for Entry<Vec<Webhook>> {
    fn from(wire::WebhookConfiguration { metadata, webhooks }: wire::WebhookConfiguration) -> Self {
        let webhook = |webhook: wire::Webhook| Webhook {
            name: webhook.name,
            fails_closed: webhook.failure_policy != "Ignore",
            service: webhook.client_config.service.map(|service| service.key().into()),
        };
        entry(&metadata, webhooks.into_iter().flatten().map(webhook).collect())
    }
}

impl From<wire::SelectingService> for Entry<Labels> {
    fn from(wire::SelectingService { metadata, spec }: wire::SelectingService) -> Self {
        entry(&metadata, spec.selector.as_slice().into())
    }
}

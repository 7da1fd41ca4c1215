//! The source that follows Consul's health API with blocking queries.

use std::{sync::Arc, time::Duration};

use http::HeaderName;
use nodekeep_api::ConsulSource;
use nodekeep_fleet::Key;
use url::Url;

use super::{
    context::SourceContext,
    entry::{Entry, Source, parse_registry_entry, short_name},
    json::Json,
    registry::{
        RegistryClient,
        reply::{Reply, ok_body},
        request::BlockingQuery,
    },
};
use crate::model::server::ServerInfo;

/// How long Consul may hold a blocking query. With Consul's jitter and the reply timeout added, a Consul that has gone
/// silent is noticed within a minute.
const WAIT_SECONDS: u64 = 45;
/// The shortest time between two queries. A blocking query can return when nothing has changed, and for a busy service
/// it returns all the time.
const MIN_INTERVAL: Duration = Duration::from_millis(500);
const NOT_CONSUL: &str = "the registry's reply is not a list of Consul instances";

pub(super) struct Consul {
    spec: ConsulSource,
    client: RegistryClient,
    /// The `X-Consul-Index` of the last reply. A query without an index does not block.
    index: Option<u64>,
}

impl Consul {
    pub(super) fn new(spec: &ConsulSource, secret: Option<&Key>, context: Arc<SourceContext>) -> Self {
        Self { spec: spec.clone(), client: RegistryClient::new(&spec.registry, secret, context), index: None }
    }
}

impl Source for Consul {
    async fn next(&mut self) -> Result<Vec<Entry>, String> {
        let spec = &self.spec;
        let sent_index = self.index.take();
        let mut request = self.client.request(&["v1", "health", "service", &spec.service])?;
        let filters = spec.datacenter.iter().map(|name| ("dc", name)).chain(spec.tags.iter().map(|tag| ("tag", tag)));
        request.url.query_pairs_mut().extend_pairs(filters);
        request.token_header = Some(HeaderName::from_static("x-consul-token"));
        request.blocking = sent_index.map(|index| blocking_query(request.url.clone(), index));
        let parse = |reply: &Reply| parse_reply(reply, spec.warning_is_ready);
        let (entries, index) = self.client.get(request, MIN_INTERVAL, parse).await?;
        self.index = next_index(sent_index, index);
        Ok(entries)
    }
}

fn blocking_query(mut url: Url, index: u64) -> BlockingQuery {
    url.query_pairs_mut().append_pair("index", &index.to_string()).append_pair("wait", &format!("{WAIT_SECONDS}s"));
    // Consul adds a jitter of up to a sixteenth of the wait.
    BlockingQuery { url, max_wait: Duration::from_secs(WAIT_SECONDS + WAIT_SECONDS / 16 + 1) }
}

/// Returns the index for the next query. Consul's index goes down when a snapshot is restored. The next query then has
/// no index, because a query with the old index would miss every change until its wait was over.
fn next_index(sent: Option<u64>, received: u64) -> Option<u64> {
    let received = received.max(1);
    if sent.is_some_and(|sent| received < sent) {
        return None;
    }
    Some(received)
}

/// Returns the instances in a reply, and the reply's index.
fn parse_reply(reply: &Reply, warning_is_ready: bool) -> Result<(Vec<Entry>, u64), String> {
    let header = |name: &str| reply.headers().get(name)?.to_str().ok();
    let items = Json::parse(ok_body(reply)?)?.items().ok_or(NOT_CONSUL)??;
    let entries = items.into_iter().map(|item| instance(item, warning_is_ready)).collect::<Result<Vec<_>, _>>()?;
    if entries.is_empty() && header("x-consul-results-filtered-by-acls") == Some("true") {
        return Err("Consul's ACLs hide every instance from this token: check the token's policies".into());
    }
    let index = header("x-consul-index").and_then(|index| index.parse().ok());
    Ok((entries, index.ok_or("the registry's reply has no X-Consul-Index header")?))
}

fn instance(item: Json<'_>, warning_is_ready: bool) -> Result<Entry, String> {
    let service = item.at("/Service").ok_or(NOT_CONSUL)?;
    let checks = match item.at("/Checks") {
        Some(checks) => checks.items().ok_or(NOT_CONSUL)??,
        None => Vec::new(),
    };
    let failing_status = |check: Json<'_>| match check.text_at("/Status").as_deref() {
        Some("passing") => None,
        Some("warning") if warning_is_ready => None,
        Some("warning") => Some("warning"),
        _ => Some("critical"),
    };
    let info = ServerInfo {
        // "critical" sorts before "warning", so the minimum is the worst status.
        down: checks.into_iter().filter_map(failing_status).min().map(Into::into),
        name: service.text_at("/ID").as_deref().and_then(short_name),
        ..ServerInfo::default()
    };
    let address = service.text_at("/Address").or_else(|| item.text_at("/Node/Address"));
    Ok(parse_registry_entry(&address.unwrap_or_default(), service.port_at("/Port"), info))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_index_is_never_zero_and_is_reset_when_it_goes_down() {
        let cases = [(None, 7), (Some(7), 7), (Some(7), 9), (Some(7), 3), (None, 0), (Some(1), 0)];
        assert_eq!(
            cases.map(|(sent, received)| next_index(sent, received)),
            [Some(7), Some(7), Some(9), None, Some(1), Some(1)]
        );
    }
}

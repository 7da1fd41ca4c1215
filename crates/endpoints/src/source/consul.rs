//! Consul's health API, with blocking queries.

use std::{sync::Arc, time::Duration};

use http::HeaderName;
use nodekeep_api::ConsulSource;
use nodekeep_fleet::Key;

use super::{
    Entry, ServerInfo, Source, SourceContext,
    json::Json,
    registry::{Registry, Reply, accepted},
    short_name, with_port,
};

/// With Consul's jitter and our patience, a silent one is noticed within a minute.
const WAIT_SECONDS: u64 = 45;
/// A blocking query may wake with nothing changed, and a busy service wakes it all the time.
const LEAST_GAP: Duration = Duration::from_millis(500);

pub(super) struct Consul {
    spec: ConsulSource,
    registry: Registry,
    /// Of the last reply. A query with none does not block.
    index: Option<u64>,
}

impl Consul {
    pub(super) fn new(spec: &ConsulSource, secret: Option<&Key>, context: Arc<SourceContext>) -> Self {
        Self { spec: spec.clone(), registry: Registry::new(&spec.registry, secret, context), index: None }
    }
}

impl Source for Consul {
    async fn next(&mut self) -> Result<Vec<Entry>, String> {
        let (spec, asked) = (&self.spec, self.index.take());
        let mut question = self.registry.question(&["v1", "health", "service", &spec.service])?;
        let filters = spec.datacenter.iter().map(|name| ("dc", name)).chain(spec.tags.iter().map(|tag| ("tag", tag)));
        question.url.query_pairs_mut().extend_pairs(filters);
        question.token_header = Some(HeaderName::from_static("x-consul-token"));
        question.blocking = asked.map(|index| {
            let mut url = question.url.clone();
            url.query_pairs_mut()
                .append_pair("index", &index.to_string())
                .append_pair("wait", &format!("{WAIT_SECONDS}s"));
            (url, Duration::from_secs(WAIT_SECONDS + WAIT_SECONDS / 16 + 1))
        });
        let read = |reply: &Reply| {
            let header = |name: &str| reply.headers().get(name)?.to_str().ok();
            let entries = instances(Json::parse(accepted(reply)?)?, spec.warning_is_ready)?;
            if entries.is_empty() && header("x-consul-results-filtered-by-acls") == Some("true") {
                return Err("its ACLs hide every instance from this token".into());
            }
            Ok((
                entries,
                header("x-consul-index").and_then(|index| index.parse().ok()).ok_or("it sent no X-Consul-Index")?,
            ))
        };
        let (entries, index) = self.registry.ask(question, LEAST_GAP, read).await?;
        self.index = next_index(asked, index);
        Ok(entries)
    }
}

/// After a restore it falls, and a query with the old one would miss changes until its wait was over.
fn next_index(asked: Option<u64>, given: u64) -> Option<u64> {
    Some(given.max(1)).filter(|given| Some(*given) >= asked)
}

fn instances(reply: Json<'_>, warning_is_ready: bool) -> Result<Vec<Entry>, String> {
    const NOT_CONSUL: &str = "its reply is not a list of Consul's instances";
    let instance = |item: Json<'_>| {
        let service = item.at("/Service").ok_or(NOT_CONSUL)?;
        let checks = item.at("/Checks").map_or(Some(Ok(Vec::new())), Json::items).ok_or(NOT_CONSUL)??;
        let trouble = |check: Json<'_>| match check.text_at("/Status").as_deref() {
            Some("passing") => None,
            Some("warning") => (!warning_is_ready).then_some("warning"),
            _ => Some("critical"),
        };
        let info = ServerInfo {
            down: checks.into_iter().filter_map(trouble).min().map(Into::into),
            name: service.text_at("/ID").as_deref().and_then(short_name),
            ..ServerInfo::default()
        };
        let address = service.text_at("/Address").or_else(|| item.text_at("/Node/Address"));
        Ok(with_port(&address.unwrap_or_default(), service.port_at("/Port"), info))
    };
    reply.items().ok_or(NOT_CONSUL)??.into_iter().map(instance).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_index_never_is_zero_and_starts_over_when_it_falls() {
        let cases = [(None, 7), (Some(7), 7), (Some(7), 9), (Some(7), 3), (None, 0), (Some(1), 0)];
        assert_eq!(
            cases.map(|(asked, given)| next_index(asked, given)),
            [Some(7), Some(7), Some(9), None, Some(1), Some(1)]
        );
    }
}

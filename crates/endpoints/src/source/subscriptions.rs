//! Starts and stops sources. Each source runs once, for all the resources that have its query.

use std::{collections::HashMap, sync::Arc};

use nodekeep_api::{DnsSource, DnsType, StaticEndpoint};
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

use super::{
    consul::Consul,
    context::SourceContext,
    entry::{Entry, Source, parse_entry, short_name},
    eureka::Eureka,
    http::Http,
    listing::SourceState,
    query::Query,
    service::ServiceEndpoints,
    srv::Srv,
    task::{Results, SourceTask, host_names},
};
use crate::{model::server::ServerInfo, subscriber::Subscriber};

/// The sources that are running.
#[derive(Default)]
pub(crate) struct Subscriptions(HashMap<Arc<Query>, RunningSource>);

struct RunningSource {
    results: Arc<Mutex<Results>>,
    _task: Option<AbortOnDropHandle<()>>,
}

impl Subscriptions {
    /// Subscribes to the source of this query, and starts that source if it is not running.
    pub(crate) fn subscribe(&mut self, query: &Arc<Query>, subscriber: &Arc<Subscriber>, context: &Arc<SourceContext>) {
        let source = self.0.entry(Arc::clone(query)).or_insert_with(|| RunningSource::start(query, context));
        source.results.lock().subscribers.add(subscriber);
    }

    /// Ends one subscription, and stops the source if that was its last subscriber.
    pub(crate) fn unsubscribe(&mut self, query: &Query, subscriber: &Arc<Subscriber>) {
        let Some(source) = self.0.get(query) else { return };
        source.results.lock().subscribers.remove(subscriber);
        if source.results.lock().subscribers.is_empty() {
            self.0.remove(query);
        }
    }

    pub(crate) fn state(&self, query: &Query) -> SourceState {
        self.0.get(query).map(|source| source.results.lock().state.clone()).unwrap_or_default()
    }
}

impl RunningSource {
    fn start(query: &Query, context: &Arc<SourceContext>) -> Self {
        let results = Arc::default();
        let task = SourceTask::new(Arc::clone(&results), Arc::clone(context));
        let context = Arc::clone(context);
        let handle = match query {
            Query::Static(list) => start_fixed(task, list.iter().map(static_entry).collect()),
            Query::Dns(DnsSource { name, kind: DnsType::Address }) => {
                start_fixed(task, vec![parse_entry(name, None, ServerInfo::default())])
            }
            Query::Dns(spec @ DnsSource { kind: DnsType::Srv, .. }) => Some(task.spawn(Srv::new(spec, context))),
            Query::Service(key) => Some(task.spawn(ServiceEndpoints::new(key, &context.cluster))),
            Query::Http(spec, secret) => Some(task.spawn(Http::new(spec, secret.as_ref(), context))),
            Query::Consul(spec, secret) => Some(task.spawn(Consul::new(spec, secret.as_ref(), context))),
            Query::Eureka(spec, secret) => Some(task.spawn(Eureka::new(spec, secret.as_ref(), context))),
        };
        Self { results, _task: handle.map(AbortOnDropHandle::new) }
    }
}

fn static_entry(endpoint: &StaticEndpoint) -> Entry {
    let name = endpoint.name.as_deref().and_then(short_name);
    let priority = endpoint.priority.unwrap_or_default();
    parse_entry(&endpoint.address, None, ServerInfo { name, priority, ..ServerInfo::default() })
}

/// Starts a source whose entries never change. It needs a task only if it has host names to keep resolved.
fn start_fixed(task: SourceTask, entries: Vec<Entry>) -> Option<JoinHandle<()>> {
    if host_names(&entries).next().is_none() {
        task.store(&entries, None);
        return None;
    }
    Some(task.spawn(Fixed(Some(entries))))
}

/// A source that returns its entries once, and then waits for ever.
struct Fixed(Option<Vec<Entry>>);

impl Source for Fixed {
    async fn next(&mut self) -> Result<Vec<Entry>, String> {
        match self.0.take() {
            Some(entries) => Ok(entries),
            None => std::future::pending().await,
        }
    }
}

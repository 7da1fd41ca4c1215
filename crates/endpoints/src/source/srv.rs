//! The source that lists the SRV records of a DNS name.

use std::{num::NonZeroU16, sync::Arc};

use hickory_resolver::proto::rr::{RData, RecordType};
use nodekeep_api::{DnsSource, Port};
use tokio::time::{Instant, sleep_until};

use super::{
    context::SourceContext,
    entry::{Entry, Source, parse_entry, short_name},
    resolver::Records,
};
use crate::model::server::ServerInfo;

pub(super) struct Srv {
    name: String,
    context: Arc<SourceContext>,
    /// The time of the next lookup.
    due: Instant,
}

impl Srv {
    pub(super) fn new(spec: &DnsSource, context: Arc<SourceContext>) -> Self {
        Self { name: spec.name.clone(), context, due: Instant::now() }
    }
}

impl Source for Srv {
    async fn next(&mut self) -> Result<Vec<Entry>, String> {
        sleep_until(self.due).await;
        let Records { found, due } = self.context.resolver.records(&self.name, RecordType::SRV, srv_entry).await;
        self.due = due;
        found.map_err(|error| format!("the name {} cannot be resolved: {error}", self.name))
    }
}

/// The record's weight is ignored, because an EndpointSlice has no field for it.
fn srv_entry(data: &RData) -> Option<Entry> {
    let RData::SRV(record) = data else { return None };
    // A target of `.` means that the service is not available under this name.
    if record.target.is_root() {
        return None;
    }
    let target = record.target.to_ascii();
    let name = target.split('.').next().and_then(short_name);
    let info = ServerInfo { priority: record.priority, name, ..ServerInfo::default() };
    Some(parse_entry(&target, NonZeroU16::new(record.port).map(Port), info))
}

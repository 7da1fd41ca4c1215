//! Loads the nodes' Leases and the Jobs, which only `garbage` reads.

use anyhow::{Context, Result};
use http::StatusCode;
use nodekeep_client::{Cluster, Feed, Wire};
use nodekeep_fleet::{Entry, Heartbeat, JobState, Store, Update, wire};
use nodekeep_manifest::{FieldError, decode};
use nodekeep_policy::garbage::NODE_LEASES;
use serde_json::Value;

use super::is_kind;
use crate::output::warn;

/// The objects that show whether a node or a Job is still alive. A field is `None` if the user may not list its kind,
/// or if the dump leaves that kind out.
#[derive(Default)]
pub(crate) struct Liveness {
    pub(crate) heartbeats: Option<Store<Entry<Heartbeat>>>,
    pub(crate) jobs: Option<Store<Entry<JobState>>>,
}

impl Liveness {
    pub(super) async fn load(cluster: &Cluster) -> Result<Self> {
        Ok(Self {
            heartbeats: list(Feed::<wire::Lease>::new(cluster).in_namespace(NODE_LEASES)).await?,
            jobs: list(Feed::<wire::Job>::new(cluster)).await?,
        })
    }

    /// Adds an object from a dump, if it is a Lease or a Job.
    pub(super) fn read(&mut self, object: &Value) -> Result<(), FieldError> {
        if is_kind(object, &wire::Lease::kind()) {
            let lease = decode::<wire::Lease>(object)?.into();
            self.heartbeats.get_or_insert_default().update(Update::Put(lease), |_, _| ());
        } else if is_kind(object, &wire::Job::kind()) {
            self.jobs.get_or_insert_default().update(Update::Put(decode::<wire::Job>(object)?.into()), |_, _| ());
        }
        Ok(())
    }
}

async fn list<T, W>(feed: Feed<W>) -> Result<Option<Store<Entry<T>>>>
where
    T: PartialEq + Send + Sync,
    W: Wire<Record = Entry<T>>,
{
    let mut store = Store::default();
    let resource = W::kind().resource();
    match feed.list_once(|update| store.update(update, |_, _| ())).await {
        Err(error) if error.is(StatusCode::FORBIDDEN) => {
            warn(&format!(
                "warning: you may not list {resource}, so the findings that depend on them have the blocker Unreadable"
            ));
            Ok(None)
        }
        outcome => outcome.map(|()| Some(store)).with_context(|| format!("cannot list {resource}")),
    }
}
